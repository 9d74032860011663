//! The kinds of argument that a system call has, and a value of each from a fuzzer's bytes.
//!
//! Whatever could reach beyond the puppet comes from a list: paths, socket addresses, process ids,
//! and ranges to map. The rest may be anything.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr};

use libc::*;

use super::script::{Area, FIRST_PID, IMAGE_END, LAST_FD, OWN_PID, OWN_TID, Script};
use crate::input::Input;

/// Memory that a script may map, unmap and register. It is above the image.
pub const PAGES: u64 = 0x7000_0000;
pub const PAGES_LEN: u64 = 16 * 4096;

const SMALL: [u64; 12] = [0, 1, 2, 3, 4, 8, 16, 64, 1000, 4096, 65_536, 1_000_000];
const EDGES: [u64; 14] = [
    u64::MAX,
    u64::MAX - 7,
    u64::MAX - 4095,
    1 << 63,
    (1 << 63) - 1,
    1 << 47,
    1 << 32,
    (1 << 32) - 1,
    1 << 31,
    (1 << 31) - 1,
    999_999_999,
    1_000_000_000,
    u64::MAX / 1_000_000_000,
    (1 << 63) / 1_000_000_000,
];
/// Nothing is mapped at these.
const WILD: [u64; 6] = [0, 1, u64::MAX, u64::MAX - 7, 1 << 63, IMAGE_END];
const PATHS: [&str; 9] = ["file", "fifo", "new", "folder", "folder/new", "new/", "socket", ".", ""];

#[derive(Clone, Copy)]
pub enum Arg {
    Fd,
    Number,
    OneOf(&'static [c_int]),
    /// Any of these flags.
    Bits(&'static [c_int]),
    /// The id of one of the puppet's own processes or threads, or of none.
    Pid,
    /// Somewhere in scratch.
    Out,
    /// So many numbers, in scratch.
    Words(usize),
    /// The same for `int`s.
    Ints(usize),
    /// A length in which to receive.
    Room,
    /// A name in the puppet's folder.
    Path,
    /// One of these texts.
    Text(&'static [&'static str]),
    /// A start for a range of pages.
    Page,
    /// A `sigaction`, whose handler is none that could run.
    Action,
    /// An `ifreq` or an `ifconf`.
    Interface,
    // Each of the following is two arguments, of which the second is a length.
    Data,
    Address,
    Buffers,
    Polled,
    /// `mmsghdr`s.
    Messages,
    /// One `msghdr`, with no length.
    Message,
}

/// Adds to a script what arguments point to.
pub struct Maker<'a, 'b> {
    pub script: &'a mut Script,
    pub input: &'a mut Input<'b>,
}

impl Maker<'_, '_> {
    pub fn make(&mut self, arg: Arg) -> Vec<u64> {
        let Self { script, input } = self;
        let pointers = match arg {
            Arg::Fd => return vec![self.descriptor()],
            Arg::Number => return vec![self.number()],
            Arg::OneOf(all) => return vec![input.pick(all) as u64],
            Arg::Bits(all) => {
                let count = input.below(4);
                return vec![(0..count).fold(0, |bits, _| bits | input.pick(all)) as u32 as u64];
            }
            Arg::Pid => return vec![input.pick(&[OWN_PID, OWN_TID, FIRST_PID, i32::MAX as u64])],
            Arg::Page => {
                let odd = [PAGES + 1, u64::MAX - 4095, 1 << 63, (1 << 47) - 4096];
                let page = PAGES + 4096 * input.below(18) as u64;
                return vec![if input.rarely() { input.pick(&odd) } else { page }];
            }
            Arg::Out => vec![self.out()],
            Arg::Words(count) => {
                let words = Vec::from_iter((0..count).map(|_| self.number()));
                vec![self.script.words(Area::Scratch, &words)]
            }
            Arg::Ints(count) => {
                let ints = (0..count).flat_map(|_| (self.number() as u32).to_ne_bytes());
                let ints = Vec::from_iter(ints);
                vec![self.script.put(Area::Scratch, &ints)]
            }
            Arg::Room => vec![script.words(Area::Scratch, &[input.pick(&[128, 4, 0, u64::MAX])])],
            Arg::Path if input.rarely() => vec![script.text(&"n".repeat(input.pick(&[300, 5000])))],
            Arg::Path => vec![script.text(input.pick(&PATHS))],
            Arg::Text(all) => vec![script.text(input.pick(all))],
            Arg::Action => {
                let action = [input.pick(&WILD), self.number(), 0, self.number()];
                vec![self.script.words(Area::Constants, &action)]
            }
            Arg::Interface => vec![self.interface()],
            Arg::Data => {
                let data = input.bytes();
                let len = if input.rarely() { self.number() } else { data.len() as u64 };
                vec![self.script.put(Area::Scratch, data), len]
            }
            Arg::Address => self.address().into(),
            Arg::Buffers => self.buffers().into(),
            Arg::Polled => {
                let count = input.below(4) as u64;
                let each = |_| self.input.below(20) as u64 | u64::from(self.input.byte()) << 32;
                let list = Vec::from_iter((0..count).map(each));
                let count = if self.input.rarely() { self.number() } else { count };
                vec![self.script.words(Area::Scratch, &list), count]
            }
            Arg::Message => vec![self.messages(1)],
            Arg::Messages => {
                let count = input.below(4);
                vec![self.messages(count), count as u64]
            }
        };
        self.perhaps_wild(pointers)
    }

    fn perhaps_wild<T: AsMut<[u64]>>(&mut self, mut args: T) -> T {
        if self.input.rarely() {
            args.as_mut()[0] = self.input.pick(&WILD);
        }
        args
    }

    fn descriptor(&mut self) -> u64 {
        match self.input.byte() {
            0xF8.. => self.input.pick(&EDGES),
            0xC0.. => LAST_FD,
            byte => u64::from(byte) % 20,
        }
    }

    pub fn number(&mut self) -> u64 {
        match self.input.byte() {
            0xF0.. => self.input.u32().into(),
            0xC0.. => self.input.pick(&EDGES),
            0xA0.. => self.input.byte().into(),
            byte => SMALL[usize::from(byte) % SMALL.len()],
        }
    }

    /// Few, so that threads meet at a futex.
    fn out(&mut self) -> u64 {
        let shared = IMAGE_END - 0x2_0000;
        self.input.pick(&[shared, shared + 4, shared + 1, PAGES, IMAGE_END - 4, IMAGE_END - 24])
    }

    fn interface(&mut self) -> u64 {
        if self.input.flag() {
            let list = [self.number(), self.make(Arg::Out)[0], 0, 0, 0];
            return self.script.words(Area::Pointers, &list);
        }
        let mut request = self.input.pick(&["lo", "ib0", "eth0", "nnnnnnnnnnnnnnnn"]).to_owned();
        request.extend(std::iter::repeat_n('\0', IFNAMSIZ - request.len()));
        request.push(char::from(self.input.byte() % 4));
        request.extend(['\0'; 23]);
        self.script.put(Area::Pointers, request.as_bytes())
    }

    /// One of the two hosts, a name in the folder, or the simulated kernel.
    fn address(&mut self) -> [u64; 2] {
        let port = self.input.pick(&[7000, 7001, 0, 1, u16::MAX]);
        let hosts = [[127, 1, 0, 1], [127, 1, 0, 2], [127, 0, 0, 1], [0; 4]];
        let ip = Ipv4Addr::from(self.input.pick(&hosts));
        let v6 = |ip: Ipv6Addr| {
            let head = [(AF_INET6 as u16).to_ne_bytes(), port.to_be_bytes()].concat();
            [&head[..], &[0; 4], &ip.octets(), &[0; 4]].concat()
        };
        let of = |family: c_int, rest: &[u8]| [&(family as u16).to_ne_bytes(), rest].concat();
        let mut bytes = match self.input.below(10) {
            0..4 => inet(ip, port),
            4 => v6(ip.to_ipv6_mapped()),
            5 => v6(Ipv6Addr::LOCALHOST),
            6 => of(AF_UNIX, b"socket\0"),
            7 => of(AF_UNIX, b"\0puppet"),
            8 => of(AF_NETLINK, &[0; 10]),
            _ => of(AF_UNSPEC, &[0; 14]),
        };
        let len = if self.input.rarely() { self.number() } else { bytes.len() as u64 };
        bytes.resize(size_of::<sockaddr_storage>(), 0);
        [self.script.put(Area::Constants, &bytes), len]
    }

    /// A count that is wrong is more than the kernel takes, so no other bytes serve as pointers.
    fn buffers(&mut self) -> [u64; 2] {
        let count = self.input.below(4) as u64;
        let each = |_| match self.input.flag() {
            true => self.make(Arg::Data),
            false => vec![self.make(Arg::Out)[0], self.number()],
        };
        let list = Vec::from_iter((0..count).flat_map(each));
        let too_many = [1025, u64::MAX, u64::MAX / 16];
        let count = if self.input.rarely() { self.input.pick(&too_many) } else { count };
        [self.script.words(Area::Constants, &list), count]
    }

    fn messages(&mut self, count: usize) -> u64 {
        let mut words = Vec::new();
        for _ in 0..count {
            words.extend(match self.input.below(3) {
                0 => vec![0, 0],
                _ => self.make(Arg::Address),
            });
            words.extend(self.make(Arg::Buffers));
            let rights = [20, u64::from(SCM_RIGHTS as u32) << 32 | 1, self.input.below(20) as u64];
            words.extend(match self.input.below(4) {
                0 | 1 => [0, 0],
                2 => [self.script.words(Area::Scratch, &rights), 24],
                _ => [self.make(Arg::Out)[0], self.number()],
            });
            words.extend([0, 0]);
        }
        self.script.words(Area::Pointers, &words)
    }
}

/// A `sockaddr_in`.
pub fn inet(ip: Ipv4Addr, port: u16) -> Vec<u8> {
    [&(AF_INET as u16).to_ne_bytes()[..], &port.to_be_bytes(), &ip.octets(), &[0; 8]].concat()
}
