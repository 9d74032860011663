//! What can differ between adapters, and the default device's side of each difference.

use verbsim_verbs::{DeviceLimits, Errno, Error, QpCaps, Result};

use super::QpOrder;

pub(crate) struct Model {
    pub name: &'static str,
    /// Changes the default device's.
    pub limits: fn(&mut DeviceLimits),
    pub max_inline: Option<u32>,
    /// What it cannot do, each with the errno of an attempt.
    pub lacks: &'static [(Feature, Errno)],
    pub habits: Habits,
    /// Whether it leaves the depth of a queue pair to `size_qp`, whatever `max_qp_wr` says.
    pub passes_max_qp_wr: bool,
    /// What a queue pair holds; or else why it is refused, although it is within the limits.
    pub size_qp: fn(&QpOrder) -> Result<QpCaps, String>,
    /// What a completion queue or a shared receive queue holds that was asked for so many entries.
    pub size_queue: fn(u32) -> u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feature {
    InfiniBand,
    RoceV1,
    Uc,
    Xrc,
    Atomics,
    Srq,
    SrqResize,
    Windows,
    Multicast,
    Sqd,
    Rereg,
    OnDemand,
    DmaBuf,
    DeviceMemory,
    ExtendedCq,
    ExtendedQp,
    Timestamps,
}

bitflags::bitflags! {
    /// What it does in another way than the default device.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Habits: u16 {
        /// A send gives ENOMEM until its queue pair has been in RTS, even in ERR.
        const NO_ROOM_BEFORE_RTS = 1;
        /// New keys come with a change of access that the adapter cannot make in place.
        const REREG_CHANGES_KEYS = 1 << 1;
        /// A SEND with invalidate is acknowledged before its key is looked at.
        const INVALIDATES_AFTER_ACK = 1 << 2;
        /// Binding a type 2 window stores the new key in `mw->rkey`.
        const BIND_UPDATES_RKEY = 1 << 3;
        /// Too many gather entries or inline bytes give EINVAL.
        const EXCESS_IS_INVALID = 1 << 4;
        /// A misaligned atomic is refused when it is posted.
        const CHECKS_ALIGNMENT = 1 << 5;
        /// A `retry_cnt` of 7 has no end.
        const RETRIES_FOR_EVER = 1 << 6;
        /// A failed send moves UC and UD to ERR.
        const NO_SQE = 1 << 7;
        /// A responder that refuses a request raises no event.
        const REFUSES_QUIETLY = 1 << 8;
        /// A receive that is posted in ERR is not flushed.
        const KEEPS_LATE_RECEIVES = 1 << 9;
        /// It does not promise to write a message's bytes in order.
        const PLACES_IN_ANY_ORDER = 1 << 10;
    }
}

impl Feature {
    fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::Uc => "UC QPs",
            Self::Xrc => "XRC",
            Self::Atomics => "atomics",
            Self::Srq => "shared receive queues",
            Self::SrqResize => "way to resize an SRQ",
            Self::Windows => "memory windows",
            Self::Multicast => "multicast",
            Self::Sqd => "SQD state",
            Self::Rereg => "re-registration",
            Self::OnDemand => "on-demand paging",
            Self::DmaBuf => "dma-buf regions",
            Self::DeviceMemory => "device memory",
            Self::ExtendedCq => "extended CQs",
            Self::Timestamps => "completion timestamps",
            Self::ExtendedQp => "send_ops_flags",
        }
    }
}

impl Model {
    /// It has every feature. Its queues hold exactly what was asked for, which is all that a
    /// program may count on.
    pub const DEFAULT: Self = Self {
        name: "the device",
        limits: |_| {},
        max_inline: None,
        lacks: &[],
        habits: Habits::empty(),
        passes_max_qp_wr: false,
        size_qp: |order| Ok(order.caps),
        size_queue: |entries| entries,
    };

    pub fn has(&self, feature: Feature) -> bool {
        self.lacks.iter().all(|(lacking, _)| *lacking != feature)
    }

    /// Refuses a call that needs what it lacks.
    pub fn require(&self, feature: Feature, call: &str) -> Result<()> {
        let Some((_, errno)) = self.lacks.iter().find(|it| it.0 == feature) else { return Ok(()) };
        Err(Error::new(*errno, format!("{call}: {} has no {}", self.name, feature.name())))
    }

    #[inline]
    pub fn does(&self, habit: Habits) -> bool {
        self.habits.contains(habit)
    }
}
