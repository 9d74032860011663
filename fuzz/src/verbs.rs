//! Sequences of verbs and connection manager calls, right and wrong, on a faulty fabric. Besides
//! what the bench checks, a second run with the checker off must be the same run.

use std::time::Duration;

use verbsim_sim::{Fault, Stats};

use crate::bench::{Bench, Side};
use crate::input::Input;

/// Takes the bytes as a fabric, its decisions, and then calls.
pub fn run(bytes: &[u8]) {
    assert_eq!(play(bytes, true), play(bytes, false), "the checker changed the run");
}

fn play(bytes: &[u8], checked: bool) -> Stats {
    let input = &mut Input::new(bytes);
    let faults = [
        Fault::loss(0.1),
        Fault::duplicate(0.1),
        Fault::reorder(0.1, Duration::from_micros(50)),
        Fault::timing(),
    ];
    let faults: Vec<_> = faults.into_iter().filter(|_| input.flag()).collect();
    let fabric = faults.into_iter().fold(input.fabric(), |fabric, fault| fabric.fault(fault));
    let mut bench = Bench::new(if checked { fabric } else { fabric.unchecked() });
    let decisions: Vec<_> = (0..input.below(16)).map(|_| input.byte()).collect();
    bench.injector().decide_from(&decisions);
    bench.play(input, step);
    bench.finish().stats()
}

fn step(bench: &mut Bench, input: &mut Input<'_>) {
    let choice = input.byte();
    let side = Side::BOTH[usize::from(choice % 2)];
    match choice / 2 % 32 {
        0..2 => bench.connect_pair(input),
        2..8 => bench.post_send(side, input),
        8..12 => bench.post_recv(side, input),
        12..14 => bench.poll(side, input),
        14..16 => bench.pass_time(input),
        16..18 => bench.modify_qp(side, input),
        18..21 => bench.create(side, input),
        21..23 => bench.destroy(side, input),
        23..25 => bench.adjust(side, input),
        25 => bench.fetch_events(side),
        26 => bench.dial(side, input),
        27..29 => bench.answer_cm_events(side, input),
        29..31 => bench.call_cm(side, input),
        _ => strike(bench, side.host(), input),
    }
}

fn strike(bench: &Bench, host: &str, input: &mut Input<'_>) {
    let lasting = input.micros(&[30, 1000, 100_000]);
    let fault = match input.below(5) {
        0 => Fault::loss(1.0).from(host).nth([1, 2, 3]),
        1 => Fault::link_down(host).lasting(lasting),
        2 => Fault::qp_error(host),
        3 => Fault::address_change(host),
        _ => Fault::sm_restart(),
    };
    bench.injector().inject(fault).unwrap();
}
