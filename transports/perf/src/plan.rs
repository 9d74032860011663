//! What to measure.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use verbsim_verbs::Mtu;

use crate::{Error, Result};

/// Untimed operations, which also wait out the setting up of a multicast route.
pub(crate) const WARM_UP: u32 = 8;
const MAX_SIZE: u32 = 1 << 30;
const MAX_DEPTH: u32 = 4096;
const MAX_SAMPLES: u32 = 100_000_000;
/// Every outstanding request has a buffer of its own. Queues shrink to keep them within this.
const QUEUE_BYTES: u32 = 2 << 20;

/// The kinds of request that can be measured.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    /// SEND on RC.
    Send,
    /// WRITE on RC.
    Write,
    /// READ on RC.
    Read,
    /// Fetch-and-add on RC.
    Atomic,
    /// SEND on UD, to a multicast group.
    Multicast,
}

impl Operation {
    /// Whether its latency is half of a ping-pong. The others' is the time from posting to
    /// completion: a round trip, in which the server's program has no part.
    pub const fn is_one_way(self) -> bool {
        !matches!(self, Self::Read | Self::Atomic)
    }

    /// Whether the server's program sees each message of a stream.
    pub(crate) const fn is_two_sided(self) -> bool {
        matches!(self, Self::Send | Self::Multicast)
    }

    fn sizes(self, mtu: Mtu) -> RangeInclusive<u32> {
        match self {
            Self::Atomic => 8..=8,
            Self::Multicast => 1..=mtu.bytes() as u32,
            _ => 1..=MAX_SIZE,
        }
    }
}

/// One operation, over a list of message sizes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    /// What to measure.
    pub operation: Operation,
    /// The sizes in bytes. If empty, the powers of two from 8 to 1 MiB that the operation allows.
    pub sizes: Vec<u32>,
    /// Messages in each size's stream. By default 10,000, or 128 MiB if that is fewer.
    pub messages: Option<u32>,
    /// Latency samples for each size. By default 1,000, or 32 MiB if that is fewer.
    pub samples: Option<u32>,
    /// The most requests outstanding in a stream. 128 by default.
    pub depth: u32,
    /// SENDs and WRITEs of at most this many bytes go inline. 0 by default.
    pub inline: u32,
    /// The multicast group that carries messages to the server. The address that differs from it in
    /// the lowest bit carries its answers. 239.192.86.0 by default.
    pub group: Ipv4Addr,
}

impl Plan {
    /// The default plan for an operation.
    pub fn new(operation: Operation) -> Self {
        let (sizes, group) = (Vec::new(), Ipv4Addr::new(239, 192, 86, 0));
        Self { operation, sizes, messages: None, samples: None, depth: 128, inline: 0, group }
    }

    /// One checked step for each size, on a path of this MTU.
    pub(crate) fn steps(&self, mtu: Mtu) -> Result<Vec<Step>> {
        let usual = (3..=20).map(|power| 1 << power);
        let usual: Vec<u32> = usual.filter(|it| self.operation.sizes(mtu).contains(it)).collect();
        let step = |&size: &u32| {
            let within = |bytes: u32, most| (bytes / size.max(1)).clamp(8, most);
            let step = Step {
                operation: self.operation,
                size,
                messages: self.messages.unwrap_or(within(128 << 20, 10_000)),
                samples: self.samples.unwrap_or(within(32 << 20, 1_000)),
                depth: self.depth,
                inline: self.operation.is_one_way() && size <= self.inline,
                group: self.group,
            };
            step.check(mtu).map(|()| step)
        };
        (if self.sizes.is_empty() { &usual } else { &self.sizes }).iter().map(step).collect()
    }
}

/// The part of a plan for one size.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Step {
    pub operation: Operation,
    pub size: u32,
    pub messages: u32,
    pub samples: u32,
    depth: u32,
    pub inline: bool,
    pub group: Ipv4Addr,
}

impl Step {
    pub fn check(&self, mtu: Mtu) -> Result<()> {
        let size = format!("the size of {} messages", self.operation);
        for (what, value, allowed) in [
            (&*size, self.size, self.operation.sizes(mtu)),
            ("the number of messages", self.messages, 1..=u32::MAX),
            ("the number of samples", self.samples, 1..=MAX_SAMPLES),
            ("the depth", self.depth, 1..=MAX_DEPTH),
        ] {
            if !allowed.contains(&value) {
                let (least, most) = allowed.into_inner();
                let range = if least == most { String::new() } else { format!("from {least} to ") };
                return Err(Error::Plan(format!("{what} must be {range}{most}, not {value}")));
            }
        }
        if !self.group.is_multicast() {
            return Err(Error::Plan(format!("{} is not a multicast address", self.group)));
        }
        Ok(())
    }

    /// The single operations that come before the stream, if none is lost.
    pub fn pings(&self) -> u32 {
        WARM_UP + self.samples
    }

    /// The most requests outstanding.
    pub fn send_depth(&self) -> u32 {
        self.depth.min((QUEUE_BYTES / self.size).max(2))
    }

    /// The depth of a queue that carries only pings, or their echoes. One is enough where two would
    /// take both ends together past 8 MiB, the usual limit on locked memory.
    pub fn ping_depth(&self) -> u32 {
        if self.size > QUEUE_BYTES / 4 { 1 } else { 2 }
    }

    /// More than can be outstanding, so that a receiver that lags a little stalls nobody.
    pub fn recv_depth(&self) -> u32 {
        (4 * self.depth).min((QUEUE_BYTES / self.size).max(2) + 1)
    }
}
