//! The hosts' TCP and UDP, and the netlink sockets by which programs learn of their network.
//!
//! A program's IP socket is one half of a Unix socket pair, so its reads, writes and polls stay
//! real. The [`Stack`] holds the other halves, and relays between them through the simulated network.
//! It knows a socket by its inode, which survives `dup`, `fork`, `exec` and `SCM_RIGHTS`.

mod hosts;
mod links;
mod netlink;
mod options;
mod pair;
mod ports;
mod queue;
mod socket;
mod stack;
mod stream;
mod tables;
mod wire;

use std::cell::{Cell, RefCell, RefMut};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use verbsim_sim::guest::Machine;

use self::hosts::Host;
pub(crate) use self::links::Link;
pub(crate) use self::netlink::{answer as answer_netlink, asks_for_device_file};
pub(crate) use self::options::Options;
pub(crate) use self::queue::Envelope;
pub(crate) use self::socket::{Family, Kind, Oddity, Socket, Status, Transport};
pub(crate) use self::stack::Stack;
pub(crate) use self::tables::proc_net;
use crate::wait::WaitQueue;

/// Numbers sockets in the order that they are made. Inodes differ from run to run.
pub(crate) type Id = u64;

pub(crate) struct Ip {
    stack: RefCell<Stack>,
    /// The threads that wait for a connection or a datagram.
    pub waiters: WaitQueue,
    /// Whether any program has made a socket.
    is_used: Cell<bool>,
    epoll: Rc<OwnedFd>,
}

impl Ip {
    pub fn new(machine: &Machine) -> io::Result<Self> {
        let epoll =
            Rc::new(rustix::event::epoll::create(rustix::event::epoll::CreateFlags::CLOEXEC)?);
        let stack = Stack::new(machine.clone(), Rc::clone(&epoll)).into();
        Ok(Self { stack, waiters: WaitQueue::default(), is_used: Cell::new(false), epoll })
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_used.get()
    }

    /// Notes that a program makes a socket, and says whether that is the run's first.
    pub fn begin_use(&self) -> bool {
        !self.is_used.replace(true)
    }

    /// No thread may give way while it has this.
    pub fn stack(&self) -> RefMut<'_, Stack> {
        self.stack.borrow_mut()
    }

    /// Acts on what programs have written, read and closed, and on what is due. Says whether any
    /// socket may have changed.
    #[inline]
    pub fn pump(&self) -> bool {
        self.is_used() && {
            let news = self.stack().pump();
            if news.ends_waits {
                self.waiters.wake_all();
            }
            news.is_any
        }
    }
}

/// It is readable when there is something to [pump](Ip::pump).
impl AsFd for Ip {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
