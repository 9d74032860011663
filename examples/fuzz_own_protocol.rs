//! Fuzzing a protocol of your own: bytes choose the faults, and forge a packet.
//!
//! The protocol sends numbered datagrams, each until it is acknowledged, and promises to deliver
//! each once and in order. With `cargo fuzz`, the whole target is
//! `fuzz_target!(|bytes: &[u8]| check(bytes, Receiver::Careful).unwrap());`.

use std::cell::RefCell;
use std::error::Error;
use std::rc::Rc;
use std::time::Duration;

use verbsim::sim::Event;
use verbsim::{
    CompletionQueue, Context, Fault, GRH_LEN, ProtectionDomain, QKey, QpAddress, QpInit, QpType,
    QueuePair, SendRequest, Sim,
};

const QKEY: QKey = QKey(7);
const MESSAGES: u8 = 8;

#[derive(Clone, Copy)]
enum Receiver {
    Careful,
    /// It takes whatever comes for the next message.
    Careless,
}

struct Socket {
    qp: QueuePair,
    cq: CompletionQueue,
    pd: ProtectionDomain,
}

impl Socket {
    fn open(context: &Context) -> verbsim::Result<Self> {
        let (pd, cq) = (context.alloc_pd()?, context.create_cq(256)?);
        let qp = pd.create_qp(QpInit::new(QpType::Ud, &cq))?;
        qp.activate(QKEY)?;
        for buffer in pd.alloc_buffers(16, GRH_LEN + 8)? {
            qp.post_recv(buffer, 0)?;
        }
        Ok(Self { qp, cq, pd })
    }

    fn send(&self, number: u8, to: &QpAddress) -> verbsim::Result<()> {
        let path = self.pd.create_ah(&self.qp.context().path_to(to)?)?;
        let request = SendRequest::send(self.pd.buffer_from(&[number])?);
        Ok(self.qp.post_send(request.to(&path, to.qpn, QKEY))?)
    }

    /// The numbers that have arrived.
    fn receive(&self) -> verbsim::Result<Vec<u8>> {
        let mut numbers = Vec::new();
        while let Some(done) = self.cq.poll_one()? {
            if done.is_recv() {
                numbers.extend(done.bytes().get(GRH_LEN));
                self.qp.post_recv(done.buffers, 0)?;
            }
        }
        Ok(numbers)
    }
}

/// The first two bytes say where and how to damage a replay of the first packet. The rest are
/// decisions.
fn check(bytes: &[u8], receiver: Receiver) -> Result<(), Box<dyn Error>> {
    let Some((&[place, flip], decisions)) = bytes.split_first_chunk() else { return Ok(()) };
    let first = Rc::new(RefCell::new(Vec::new()));
    let tap = Rc::clone(&first);
    let observer = move |_, event: &Event<'_>| match event {
        Event::Transmitted(packet) if tap.borrow().is_empty() => {
            packet.encode(&mut tap.borrow_mut())
        }
        _ => {}
    };
    // The rates do not matter, since the bytes decide.
    let faults = Sim::builder().fault(Fault::loss(0.1)).fault(Fault::duplicate(0.1));
    let sim = faults.observer(observer).build()?;
    sim.injector().decide_from(decisions);

    let (a, b) = (Socket::open(&sim.context("a")?)?, Socket::open(&sim.context("b")?)?);
    let (mut delivered, mut acknowledged) = (Vec::new(), 0);
    while acknowledged < MESSAGES {
        a.send(acknowledged, &b.qp.address()?)?;
        a.qp.context().sleep(Duration::from_micros(10))?;
        for number in b.receive()? {
            if usize::from(number) == delivered.len() || matches!(receiver, Receiver::Careless) {
                delivered.push(number);
            }
            b.send(number + 1, &a.qp.address()?)?;
        }
        acknowledged = a.receive()?.into_iter().fold(acknowledged, u8::max);

        if acknowledged == MESSAGES / 2 {
            // Only the headers are damaged: this protocol believes any payload.
            let mut forged = first.borrow().clone();
            forged[usize::from(place) % 28] ^= flip;
            // Bytes that are no packet at all are refused.
            let _ = sim.injector().packet("b", &forged);
        }
    }
    if delivered.iter().copied().ne(0..MESSAGES) {
        return Err(format!("{bytes:?} made it deliver {delivered:?}").into());
    }
    Ok(sim.verdict()?)
}

/// Stands in for a fuzzer.
fn inputs() -> impl Iterator<Item = [u8; 4]> {
    (0..200u8).map(|n| [n, 1 << (n % 8), n % 23, n / 23])
}

fn main() -> Result<(), Box<dyn Error>> {
    inputs().try_for_each(|bytes| check(&bytes, Receiver::Careful))?;
    let mistake = inputs().find_map(|bytes| check(&bytes, Receiver::Careless).err());
    println!("the careful receiver passed; the careless one: {}", mistake.ok_or("it passed too")?);
    Ok(())
}

#[test]
fn the_careful_receiver_passes_and_the_careless_one_is_caught() {
    main().unwrap();
}

#[test]
fn a_decision_or_a_replay_alone_catches_it() {
    // Byte 13 is the top of the destination QPN, so that this forgery reaches nobody.
    let (astray, replayed) = ([13, 0xFF], [0, 0]);
    assert!(check(&astray, Receiver::Careless).is_ok());
    assert!(check(&[&astray[..], &[1]].concat(), Receiver::Careless).is_err());
    assert!(check(&replayed, Receiver::Careless).is_err());
}
