//! The numbers by which the layers name hosts, devices, ports and processes to each other.

use std::ops::{Index, IndexMut};
use std::panic::Location;

macro_rules! ids {
    ($($name:ident),*) => {$(
        /// Indexes a `Vec` whose entries are never removed.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(pub u32);

        impl<T> Index<$name> for Vec<T> {
            type Output = T;

            #[inline]
            fn index(&self, id: $name) -> &T {
                &self[id.0 as usize]
            }
        }

        impl<T> IndexMut<$name> for Vec<T> {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.0 as usize]
            }
        }
    )*};
}

ids!(HostId, DeviceId, PortId, ProcessId, FaultId, SwitchId, LinkId, LaneId);

impl HostId {
    /// The host's number, from 1.
    #[inline]
    pub fn number(self) -> u16 {
        self.0 as u16 + 1
    }
}

/// Who makes a call, and through which of its contexts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Caller {
    pub process: ProcessId,
    /// Counts the process's openings of any device, from 0.
    pub context: u32,
    pub device: DeviceId,
}

/// One call of a run.
#[derive(Debug, Clone, Copy)]
pub struct CallSite {
    /// The line of Rust that made it.
    pub(crate) line: &'static Location<'static>,
    /// Its place among all the run's calls, from 1. A replay knows it by this.
    pub(crate) number: u64,
}

/// The call that did something, if one did.
pub(crate) type Site = Option<CallSite>;

/// Names one opening of an XRC domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct XrcdHandle(pub u64);

/// Names a piece of an adapter's own memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DmHandle(pub u64);

impl From<u64> for XrcdHandle {
    fn from(bits: u64) -> Self {
        Self(bits)
    }
}

impl From<u64> for DmHandle {
    fn from(bits: u64) -> Self {
        Self(bits)
    }
}
