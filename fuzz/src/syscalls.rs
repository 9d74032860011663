//! The arguments of the system calls that the scheduler serves, from two threads and a child on one
//! host, and a process on another.

use std::net::Ipv4Addr;

use libc::*;
use verbsim_sim::Fault;

use crate::input::Input;
use crate::puppet::arguments::{Maker, PAGES, PAGES_LEN, inet};
use crate::puppet::script::{Actor, Area, Script};
use crate::puppet::{self, calls};

const MOST_CALLS: usize = 120;

/// Takes the bytes as a fabric, and then as calls.
pub fn run(bytes: &[u8]) {
    let (mut input, mut script) = (Input::new(bytes), Script::new());
    let (settings, twice) = ([(); 4].map(|()| input.byte()), input.below(4) == 3);
    let fabric = || {
        let mut input = Input::new(&settings);
        let fabric = input.fabric();
        if input.flag() { fabric.fault(Fault::schedule()) } else { fabric }
    };
    open_one_of_each(&mut script);
    script.start_others();
    for _ in 0..MOST_CALLS {
        if input.is_empty() || script.is_full() {
            break;
        }
        let actors = [Actor::Main, Actor::Main, Actor::Thread, Actor::Child, Actor::Peer];
        script.actor = input.pick(&actors);
        let calls = input.pick(&calls::ALL);
        Maker { script: &mut script, input: &mut input }.call(calls);
    }
    puppet::play(fabric, script, twice);
}

/// Fills the descriptors from 3 to 15, and sets a timer that ends waits.
fn open_one_of_each(script: &mut Script) {
    let [file, fifo] = ["file", "fifo"].map(|name| script.text(name));
    let [any, own] = [Ipv4Addr::UNSPECIFIED, Ipv4Addr::LOCALHOST]
        .map(|ip| script.put(Area::Constants, &inet(ip, 7000)));
    let ends = script.words(Area::Scratch, &[0]);
    let every_second = script.words(Area::Constants, &[1, 0, 1, 0]);
    let int = |value: c_int| value as u64;
    let [stream, datagram] = [SOCK_STREAM, SOCK_DGRAM].map(|kind| [int(AF_INET), int(kind)]);
    let steps: [(c_long, &[u64]); 18] = [
        (SYS_mmap, &[PAGES, PAGES_LEN, 3, int(MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED)]),
        (SYS_mknod, &[fifo, u64::from(S_IFIFO | 0o600)]),
        (SYS_pipe, &[ends]),
        (SYS_socketpair, &[int(AF_UNIX), int(SOCK_STREAM), 0, ends]),
        (SYS_open, &[file, int(O_RDWR | O_CREAT), 0o600]),
        (SYS_socket, &datagram),
        (SYS_bind, &[8, any, 16]),
        (SYS_socket, &stream),
        (SYS_bind, &[9, any, 16]),
        (SYS_listen, &[9, 1]),
        (SYS_socket, &stream),
        (SYS_connect, &[10, own, 16]),
        (SYS_accept, &[9]),
        (SYS_socket, &[int(AF_NETLINK), int(SOCK_RAW), int(NETLINK_ROUTE)]),
        (SYS_timerfd_create, &[int(CLOCK_MONOTONIC)]),
        (SYS_epoll_create1, &[]),
        (SYS_eventfd2, &[]),
        (SYS_setitimer, &[int(ITIMER_REAL), every_second]),
    ];
    steps.into_iter().for_each(|(number, args)| script.call(number, args));
}
