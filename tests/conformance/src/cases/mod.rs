//! The cases, one module a subject.
//!
//! # Adding a case
//!
//! Add a function to the `cases!` block of its subject. Its name is the case's, and its doc comment
//! is the statement. A second parameter gives it a connected pair of that type. The fixture bounds
//! every wait, and destroys what the case made.
//!
//! `#[needs(Needs::Fault(...))]` gives the case a fabric with that fault, and makes it not
//! applicable to real devices. Prefer `one_way_pair`, or mismatched PSNs, which lose packets on any
//! device.
//!
//! # What is modelled, and the evidence for it
//!
//! | Mark | Meaning |
//! |---|---|
//! | **Both** | The checks for this claim agree on the simulator and on Soft-RoCE. A case that holds them may still differ on Soft-RoCE in its other checks |
//! | **Sim** | The checks for this claim pass on the simulator alone: Soft-RoCE differs, lacks the feature, or cannot be given the fault. This shows that the simulator does what we read, not that we read rightly |
//! | **Test** | The simulator's own tests in `sim/tests/sim` check it, or the capture tests in `tests/cli/run`. The same caveat holds |
//! | **Read** | It is implemented from reading, and nothing checks it |
//!
//! The names in the first column are the prefixes of the cases' names.
//!
//! | Cases | Behaviour | Evidence |
//! |---|---|---|
//! | `device` | Port attributes; limits on queue sizes, scatter entries, inline data and `max_rd_atomic` | Both |
//! | | Limits on object counts, region size and `max_dest_rd_atomic`; P_Key membership and its counter, and a P_Key changed after INIT; alternate paths refused; LIDs | Sim |
//! | | Several devices and ports in a host, each with its own limits | Test |
//! | `transition` | Every transition among RESET, INIT, RTR, RTS, SQD and ERR, with its required, optional and surplus attributes; a refusal changes nothing | Both |
//! | | A mask without STATE is checked as a self-transition; SQE to RTS | Sim |
//! | `state` | What RESET, INIT, RTR, RTS and ERR do with receives, sends and packets; flushing in order; receiving in SQD | Both |
//! | | COMM_EST; SQD holds new sends and finishes started ones; SQE; a receive posted in ERR is flushed | Sim |
//! | `post` | Full queues; `bad_wr`; keys checked at execution; unsignaled sends; inline data copied at posting, other buffers read at each transmission | Both |
//! | | Slots come free on polling, so unsignaled sends alone fill a queue for good; ENOMEM for excess entries or inline bytes | Sim |
//! | `cq` | Size, resizing, one-shot and solicited-only arming (on UD too), CQ_ERR on overrun | Both |
//! | | QP_FATAL after an overrun; a flush wakes solicited-only arming | Sim |
//! | | A failed completion's opcode, and unused header bytes of a datagram, are garbage | Test |
//! | `memory` | Permissions; zero-based regions; deregistration makes pending work fail | Both |
//! | | The status of that failure; re-registration of access, protection domain and memory. The safe API re-registers access only, and the raw layer the rest | Sim |
//! | | On-demand paging; no write access added to pages that were pinned for reading | Sim |
//! | | Pinned pages, protections, the locked-memory limit, `ibv_fork_init`, and what closing a device destroys, by C programs | Both |
//! | | Implicit paging, prefetching, dma-bufs, device memory, and XRC with domains that processes share, by `features.c` beside them | Test |
//! | `window` | Types 1 and 2: binding, which queue pairs they serve, permissions, zero-based addresses; no bind across protection domains; local invalidate; SEND with invalidate | Both |
//! | | A window's bounds; MW_BIND_ERR as the status of a refused bind; WC_WITH_INV; EBUSY for deregistering or re-registering the region beneath; no invalidation through another queue pair; local invalidate on UC | Sim |
//! | `srq` | Sharing, the limit event, QP_LAST_WQE_REACHED, resizing | Both |
//! | | Keys belong to the shared queue's protection domain | Sim |
//! | `teardown` | EBUSY for objects in use; RESET and destruction discard work; an idle peer notices nothing | Both |
//! | | They also remove unpolled completions, as mlx5 does | Sim |
//! | `rc` | SEND, WRITE and READ at every boundary; immediate data; empty messages; ordering; fences; PSNs across the wrap | Both |
//! | | AckReq, MSN, padding, and which packet carries each header; the 2 GiB limit | Test |
//! | `atomic` | Results; a duplicate is not executed; `max_rd_atomic` stalls the queue; a fence waits for them; a responder without resources refuses them | Both |
//! | | Replay of a saved result; misalignment; a buffer that is not 8 bytes | Sim |
//! | `rc_error` | The requester's status and both ends' states for a bad rkey, range, domain, permission, receive key, opcode sequence or path MTU; the order of completions around a remote error | Both |
//! | | The responder's events and the status of its receive; LOC_PROT_ERR for a bad source; a short receive; too many READs or atomics | Sim |
//! | `retry` | RNR timers and counts; the ACK timeout, 0 as never; duplicates; gaps; an old READ that was never seen gets no answer | Both |
//! | | Go-back-N, one NAK for each gap, cumulative ACKs, implied NAKs, resumed READs; `retry_cnt` 7 is finite; a fenced request is resent | Sim |
//! | | Exact numbers of resends; delivery under loss, reordering and duplication, with READ, atomics, UC and SRQ | Test |
//! | `uc` | Delivery; silent drops; resynchronising at any PSN | Both |
//! | | A gap abandons the message and its receive is reused; going on after a long WRITE with immediate finds no receive; a short receive; local errors | Sim |
//! | `ud` | The 40-byte header over IPv4 and IPv6; Q_Keys; silent drops | Both |
//! | | The GRH on InfiniBand; datagrams above the MTU; Q_Keys with bit 31; local errors, such as an address handle of another protection domain | Sim |
//! | `multicast` | Joining, attaching, one copy for each queue pair, the sender's own copy, send-only members | Both |
//! | | InfiniBand's group addresses and joins; BLOCK_SELF_MCAST_LB; joins lost with the subnet manager or the link | Sim |
//! | `cm` | The order of events; private data; the attributes that a connection sets; disconnection and timewait; UD lookup | Both |
//! | | Native InfiniBand addresses | Sim |
//! | `cm_address` | Which ids may share a port, and the errno if not; REUSEADDR and AFONLY; IPv4 requests to an IPv6 wildcard; link-local IPv6 and localhost on RoCE | Both |
//! | `cm_error` | Which refused accepts can be tried again; reject reasons 8, 10 and 28; ADDR_ERROR; backlog; MRA; unanswered requests, lookups and disconnections | Both |
//! | | Reject reason 4; ROUTE_ERROR; an unanswered reply; lost handshake messages | Sim |
//! | | Exit disconnects and a crash does not; a stale reply; device removal | Test |
//! | C programs | A queue pair stored in an id; ECE; migration waits for acknowledgements; an edge for each event; acknowledgement counts; a forked child's calls; ports below 1024; rsockets | Both |
//! | | Parent domains keep their objects busy | Test |
//! | | Header and CM message layouts, decoded by tshark on both link layers; RoCE's ICRC, against one computed vector | Test |
//! | | InfiniBand's ICRC and VCRC, which tshark does not verify | Read |
//!
//! A few cases pass on a real device because the `ibverbs` backend answers before the device does,
//! so they say nothing about it: sends posted below RTS, receives posted to a queue pair that has a
//! shared queue, XRC and raw packet queue pairs, and destruction that waits for acknowledgements.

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
