//! The cases, one module a subject.

use crate::Case;

macro_rules! subjects {
    ($($subject:ident),*) => {
        /// Every case, by subject.
        pub fn cases() -> impl Iterator<Item = &'static Case> {
            [$($subject::CASES),*].into_iter().flatten()
        }
    };
}

mod atomic;
mod cm;
mod cm_address;
mod cm_error;
mod cq;
mod device;
mod memory;
mod multicast;
mod post;
mod rc;
mod rc_error;
mod retry;
mod srq;
mod state;
mod teardown;
mod transition;
mod uc;
mod ud;
mod window;

subjects!(
    device, transition, state, post, cq, memory, window, srq, teardown, rc, atomic, rc_error,
    retry, uc, ud, multicast, cm, cm_address, cm_error
);

/// What every subject imports.
mod prelude {
    pub use std::time::Duration;

    pub use verbsim_sim::Fault;
    pub use verbsim_verbs::AsyncEventKind as Event;
    pub use verbsim_verbs::QpState::{Init, Reset, Rtr, Rts, Sqd, Sqe};
    pub use verbsim_verbs::QpType::{Rc, Uc, Ud};
    pub use verbsim_verbs::WcStatus::*;
    pub use verbsim_verbs::raw::*;
    pub use verbsim_verbs::*;

    pub use crate::fixture::*;
    pub(crate) use crate::target::Needs;

    pub const ERR: QpState = QpState::Error;
    pub const EINVAL: &[Errno] = &[Errno::EINVAL];
    pub const ENOMEM: &[Errno] = &[Errno::ENOMEM];
    pub const EBUSY: &[Errno] = &[Errno::EBUSY];
    pub const ANY_ERRNO: &[Errno] = &[];
    pub const REREG: &str = "re-registration";

    pub fn attr() -> QpAttr {
        QpAttr::new()
    }

    /// A requester that gives up after two timeouts of 17 ms.
    pub fn impatient() -> QpAttr {
        attr().timeout(AckTimeout(12)).retry_count(1)
    }

    /// A requester that never retransmits.
    pub fn without_timer() -> QpAttr {
        attr().timeout(AckTimeout(0))
    }

    /// Loses every packet of a kind, such as `cm_rtu`.
    pub fn lose(kind: &str) -> Fault {
        Fault::loss(1.0).packets(kind.parse().expect("a kind of packet"))
    }
}
