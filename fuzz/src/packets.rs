//! Mutated packets into live RC, UC, UD and CM endpoints. Besides what the bench checks, the
//! adapters must still carry a new connection afterwards.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use verbsim_sim::{Event, Fault, Sim};
use verbsim_verbs::{QpInit, QpType, Result, SendRequest};

use crate::bench::{Bench, Side};
use crate::input::Input;

/// The packets that ports have sent, as bytes.
#[derive(Clone, Default)]
struct Tap(Rc<RefCell<Vec<Vec<u8>>>>);

/// Takes the bytes as a fabric, and then honest calls mixed with changes to their packets.
pub fn run(bytes: &[u8]) {
    let (input, tap) = (&mut Input::new(bytes), Tap::default());
    let sent = tap.clone();
    let mut bench = Bench::new(input.fabric().observer(move |_, event: &Event<'_>| {
        let mut sent = sent.0.borrow_mut();
        if let (Event::Transmitted(packet), ..256) = (event, sent.len()) {
            let mut bytes = Vec::new();
            packet.encode(&mut bytes);
            sent.push(bytes);
        }
    }));
    bench.play(input, |bench, input| step(bench, &tap, input));
    carry_a_message(&bench.finish()).expect("a new connection");
}

fn step(bench: &mut Bench, tap: &Tap, input: &mut Input<'_>) {
    let choice = input.byte();
    let side = Side::BOTH[usize::from(choice % 2)];
    match choice / 2 % 32 {
        0..2 => bench.connect_pair(input),
        2..6 => {
            bench.post_send(side, input);
            bench.sleep(Duration::from_micros(5));
        }
        6..8 => bench.post_recv(side, input),
        8 => bench.poll(side, input),
        9 => bench.pass_time(input),
        10..12 => bench.dial(side, input),
        12..15 => bench.answer_cm_events(side, input),
        15 => bench.call_cm(side, input),
        // A packet that is lost can be replaced, while its receiver still waits for it.
        16..19 => {
            let lost = Fault::loss(1.0).from(side.host()).nth(1..=input.pick(&[1, 2, 8]));
            bench.injector().inject(lost).unwrap();
        }
        _ => {
            // Bytes that are no packet at all are refused.
            let _ = bench.injector().packet(side.host(), &tap.mutant(input));
            bench.sleep(input.micros(&[3, 0]));
        }
    }
}

impl Tap {
    fn mutant(&self, input: &mut Input<'_>) -> Vec<u8> {
        let sent = self.0.borrow();
        let Some(newest) = sent.len().checked_sub(1) else { return Vec::new() };
        let mut packet = sent[newest - input.below(sent.len().min(16))].clone();
        // On InfiniBand, with and without a GRH, and on RoCE over IPv4.
        let bth = match packet[..2] {
            [0, next] if next % 4 == 2 => 8,
            [0, _] => 48,
            _ => 42,
        };
        for _ in 0..input.pick(&[1, 2, 0, 4]) {
            let at = match input.below(8) {
                0..2 => bth,
                2 => bth + 11,
                3..5 => bth + input.below(44),
                5..7 => bth + 44 + input.below(200),
                _ => input.below(bth),
            };
            match (input.below(4), packet.get_mut(at)) {
                (0, Some(byte)) => *byte = input.byte(),
                (1, Some(byte)) => *byte = byte.wrapping_add_signed(input.pick(&[1, -1, 2, 8])),
                (2, Some(byte)) => *byte ^= 1 << input.below(8),
                _ => {
                    let more = input.pick(&[4, -4, 16, -16, 28, 1, -1, 256, -256, 4096]);
                    packet.resize(packet.len().saturating_add_signed(more), input.byte());
                }
            }
        }
        packet
    }
}

fn carry_a_message(sim: &Sim) -> Result<()> {
    let [a, b] = Side::BOTH.map(|side| sim.context(side.host()).unwrap());
    let (a_pd, a_cq, b_pd, b_cq) = (a.alloc_pd()?, a.create_cq(1)?, b.alloc_pd()?, b.create_cq(1)?);
    let a_qp = a_pd.create_qp(QpInit::new(QpType::Rc, &a_cq))?;
    let b_qp = b_pd.create_qp(QpInit::new(QpType::Rc, &b_cq))?;
    a_qp.connect(&b_qp.address()?)?;
    b_qp.connect(&a_qp.address()?)?;
    b_qp.post_recv(b_pd.alloc_buffer(8)?, 0)?;
    // Losses that were injected may be waiting still.
    sim.stats().faults.iter().for_each(|fault| sim.injector().heal(&fault.id).unwrap());
    a_qp.post_send(SendRequest::send(a_pd.buffer_from(b"still on")?))?;
    assert_eq!(b_cq.wait()?.ok()?.bytes(), b"still on");
    Ok(())
}
