//! What the puppet is to do, as an image of its memory.
//!
//! The image has four areas: steps and constants, which are read-only; structures that hold
//! pointers; and scratch. Results go to scratch, and a length that is too great only runs on upwards.
//! So no call can change another's path, address or pointer.

use std::ffi::c_long;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const IMAGE: u64 = 0x1000_0000;
const AREA: u64 = 0x4_0000;
/// Nothing is mapped from here on.
pub const IMAGE_END: u64 = IMAGE + 4 * AREA;

/// As arguments, these stand for the ids of the host's first process, of the caller's process and of
/// its thread; and for its last result that looked like a descriptor.
pub const FIRST_PID: u64 = 0x4F57_4E00_0000_0000;
pub const OWN_PID: u64 = FIRST_PID + 1;
pub const OWN_TID: u64 = FIRST_PID + 2;
pub const LAST_FD: u64 = FIRST_PID + 3;

const END: c_long = -1;
const COPY: c_long = -2;
const START_OTHERS: c_long = -3;
const EXPECT: c_long = -4;

/// Who takes a step. All but `Peer` are on the host a.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    Main,
    Thread,
    Child,
    Peer,
    /// `Main` and `Peer`, before the others start.
    BothHosts,
}

#[derive(Clone, Copy)]
pub enum Area {
    Constants = 1,
    Pointers,
    Scratch,
}

pub struct Script {
    areas: [Vec<u8>; 4],
    /// Who takes the steps that are added next.
    pub actor: Actor,
    has_peer: bool,
}

impl Script {
    pub fn new() -> Self {
        Self { areas: Default::default(), actor: Actor::BothHosts, has_peer: false }
    }

    pub fn has_peer(&self) -> bool {
        self.has_peer
    }

    /// Whether one more call might not fit.
    pub fn is_full(&self) -> bool {
        self.areas.iter().any(|area| area.len() as u64 > AREA / 2)
    }

    /// Gives the bytes' address.
    pub fn put(&mut self, area: Area, bytes: &[u8]) -> u64 {
        let all = &mut self.areas[area as usize];
        let at = all.len();
        all.extend(bytes);
        all.resize(all.len().next_multiple_of(8), 0);
        assert!(all.len() as u64 <= AREA, "the script is too long");
        IMAGE + area as u64 * AREA + at as u64
    }

    pub fn words(&mut self, area: Area, words: &[u64]) -> u64 {
        self.put(area, &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())))
    }

    pub fn text(&mut self, text: &str) -> u64 {
        self.put(Area::Constants, &[text.as_bytes(), &[0]].concat())
    }

    pub fn call(&mut self, number: c_long, args: &[u64]) {
        let words = [self.actor as u64, number as u64].into_iter().chain(args.iter().copied());
        self.areas[0].extend(words.chain([0; 6]).take(8).flat_map(u64::to_ne_bytes));
        self.has_peer |= self.actor == Actor::Peer;
    }

    /// Has the actor write to its own memory.
    pub fn store(&mut self, at: u64, bytes: &[u8]) {
        let from = self.put(Area::Constants, bytes);
        self.call(COPY, &[at, from, bytes.len() as u64]);
    }

    /// Has it give up unless its memory holds these bytes.
    pub fn expect(&mut self, at: u64, bytes: &[u8]) {
        let wanted = self.put(Area::Constants, bytes);
        self.call(EXPECT, &[at, wanted, bytes.len() as u64]);
    }

    /// `Thread` and `Child` start here, if they have steps.
    pub fn start_others(&mut self) {
        self.actor = Actor::Main;
        self.call(START_OTHERS, &[]);
    }

    pub fn save(mut self, path: &Path) -> io::Result<()> {
        self.call(END, &[]);
        let file = File::create(path)?;
        file.set_len(4 * AREA)?;
        (0..).zip(&self.areas).try_for_each(|(index, bytes)| file.write_all_at(bytes, index * AREA))
    }
}
