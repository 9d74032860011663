//! All that a real process shares with the scheduler: its mailbox, the page that holds the time,
//! and the doorbell.
//!
//! The program makes the honest requests of [`ring`](crate::ring). Then those come again, damaged,
//! among requests about the run, while it overwrites the shared memory and unmaps what it registered.

use std::mem::offset_of;

use libc::*;
use verbsim_dropin::protocol::doorbell::{PACE_OFFSET, REQUEST, Ring};
use verbsim_dropin::protocol::mailbox::{ANSWER, Entry, Header, LOG, MAGIC, SIZE};
use verbsim_dropin::protocol::pace::Pace;
use verbsim_dropin::protocol::system::{self, What};
use verbsim_dropin::protocol::{Put, net};

use crate::input::Input;
use crate::puppet::arguments::{Arg, Maker, PAGES, PAGES_LEN};
use crate::puppet::script::{Actor, Area, Script};
use crate::puppet::{self, calls};
use crate::ring::{self, Repertoire};

const MOST_STEPS: usize = 120;
const MAILBOX: u64 = 0x2000_0000;
const PACE: u64 = 0x3000_0000;

/// Takes the bytes as a fabric, and then as steps.
pub fn run(bytes: &[u8]) {
    let (mut input, mut script) = (Input::new(bytes), Script::new());
    let (logs, mut repertoire) = ring::rehearse(ring::fabric(&mut input));
    learn_others(&mut repertoire);
    join(&mut script, input.flag());
    for log in logs {
        hand_off(&mut script, &log);
        // The errno follows one flag.
        script.expect(MAILBOX + ANSWER.start as u64 + 1, &[0; 4]);
    }
    script.start_others();
    for _ in 0..MOST_STEPS {
        if input.is_empty() || script.is_full() {
            break;
        }
        script.actor =
            if input.rarely() { input.pick(&[Actor::Thread, Actor::Child]) } else { Actor::Main };
        misbehave(Maker { script: &mut script, input: &mut input }, &repertoire);
    }
    puppet::play(|| ring::fabric(&mut Input::new(bytes)), script, false);
}

fn learn_others(repertoire: &mut Repertoire) {
    for what in repertoire.waitable.clone() {
        repertoire.learn(system::Idle { what });
        if let What::Events(source) = what {
            repertoire.learn(system::Watch { source, fd: 5 });
            repertoire.learn(system::PutBack { source });
            repertoire.learn(system::Unwatch { source });
        }
    }
    puppet::FAULTS.into_iter().for_each(|text| repertoire.learn(system::InjectFault { text }));
    repertoire.learn(system::Flush {});
    repertoire.learn(system::Unsupported { call: "ibv_frob" });
    repertoire.learn(system::Refused { call: "ibv_frob", errno: EINVAL, why: "no" });
    repertoire.learn(system::Freed { addr: PAGES, len: 4096, is_realloc: false });
    repertoire.learn(system::Locate { path: "/sys/class/infiniband/verbsim0/ports/1" });
    repertoire.learn(system::MoveToHost { host: "b" });
    repertoire.learn(net::AddressOf { name: "b" });
    repertoire.learn(net::NameOf { ip: [127, 1, 0, 2].into() });
}

fn ring_bell(script: &mut Script, ring: u64, [a, b]: [u64; 2]) {
    script.call(SYS_ioctl, &[u64::MAX, REQUEST.into(), ring, a, b]);
}

/// As the library does. The mailbox is the descriptor 3, a pipe 4 and 5, and the pages' file 6.
fn join(script: &mut Script, shares_pages: bool) {
    let (name, ends) = (script.text("mailbox"), script.words(Area::Scratch, &[0]));
    let [shared, private] = [MAP_SHARED, MAP_PRIVATE].map(|kind| (kind | MAP_FIXED) as u64);
    ring_bell(script, Ring::Join as u64, [0, 0]);
    script.call(SYS_mmap, &[PACE, 4096, 3, shared, 3, PACE_OFFSET]);
    script.call(SYS_close, &[3]);
    script.call(SYS_memfd_create, &[name, MFD_ALLOW_SEALING.into()]);
    script.call(SYS_ftruncate, &[3, SIZE as u64]);
    script.call(SYS_fcntl, &[3, F_ADD_SEALS as u64, F_SEAL_SHRINK as u64]);
    script.call(SYS_mmap, &[MAILBOX, SIZE as u64, 3, shared, 3]);
    script.store(MAILBOX, &MAGIC.to_ne_bytes());
    ring_bell(script, Ring::OpenMailbox as u64, [3, 0]);
    script.call(SYS_pipe, &[ends]);
    script.call(SYS_memfd_create, &[name]);
    script.call(SYS_ftruncate, &[6, PAGES_LEN]);
    script.call(SYS_mmap, &[PAGES, PAGES_LEN, 3, if shares_pages { shared } else { private }, 6]);
}

fn hand_off(script: &mut Script, log: &[u8]) {
    script.store(MAILBOX + LOG.start as u64, log);
    script.store(MAILBOX + offset_of!(Header, log_len) as u64, &(log.len() as u32).to_ne_bytes());
    ring_bell(script, Ring::HandOff as u64, [0, 0]);
}

fn misbehave(mut maker: Maker<'_, '_>, repertoire: &Repertoire) {
    match maker.input.below(16) {
        0..9 => {
            let mut log = Vec::new();
            for _ in 0..maker.input.pick(&[1, 1, 2, 4]) {
                let (code, body) = repertoire.request(maker.input);
                Entry { code, at: maker.input.nearly(0), body: &body }.put(&mut log);
            }
            hand_off(maker.script, &log);
        }
        9..13 => maker.call(calls::MEMORY),
        13 => {
            let word = PACE + 8 * maker.input.below(size_of::<Pace>() / 8 + 5) as u64;
            let (at, value) = (maker.input.pick(&[word, word, word, MAILBOX + 12]), maker.number());
            maker.script.store(at, &value.to_ne_bytes());
        }
        14 => {
            let ring = maker.input.below(12) as u64;
            let args = [(); 2].map(|()| {
                let kind = maker.input.pick(&[Arg::Number, Arg::Out, Arg::Words(30)]);
                maker.make(kind)[0]
            });
            ring_bell(maker.script, ring, args);
        }
        _ => {
            let calls = maker.input.pick(&calls::ALL);
            maker.call(calls);
        }
    }
}
