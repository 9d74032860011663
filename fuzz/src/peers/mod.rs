//! Hostile peers against each transport. Their bytes follow the formats in each module's rustdoc
//! closely enough to be let in, and no more.

mod datagrams;
mod frames;
mod victim;

use std::time::Duration;

use verbsim_transports::Transport;
use verbsim_verbs::{Context, Mtu};

use crate::input::Input;

const MOST_STEPS: usize = 100;
const MOMENT: Duration = Duration::from_micros(100);

/// Takes the bytes as a fabric, a transport, and then what it and its peer do.
pub fn run(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let sim = input.fabric().mtu(Mtu::Mtu1024).build().unwrap();
    let [peer, victim] = ["a", "b"].map(|host| sim.context(host).unwrap());
    let attacks: [fn(&Context, &Context, &mut Input<'_>); 5] = [
        frames::dial_rc,
        frames::answer_rc,
        frames::meet_rendezvous,
        datagrams::against_ring,
        datagrams::against_token,
    ];
    input.pick(&attacks)(&peer, &victim, input);
    assert_eq!(sim.stats().live_objects, 0);
}

/// Runs a transport for a while, and gives its events. No peer may stop it as a whole.
fn events<T: Transport>(transport: &mut T, duration: Duration) -> Vec<T::Event> {
    let until = transport.context().now() + duration;
    std::iter::from_fn(|| transport.wait_until(until).expect("the transport stopped")).collect()
}

/// Changes a few of the bytes.
fn garble(mut bytes: Vec<u8>, input: &mut Input<'_>) -> Vec<u8> {
    for _ in 0..input.pick(&[0, 0, 0, 0, 0, 1, 1, 3]) {
        let at = input.below(bytes.len() + 1);
        match bytes.get_mut(at) {
            Some(byte) => *byte = input.byte(),
            None => bytes.resize(input.below(56), 0),
        }
    }
    bytes
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
