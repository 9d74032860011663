//! The cause of each error completion.

use verbsim_verbs::raw::{QpHandle, SendOp};
use verbsim_verbs::{Access, WcStatus};

use super::drops::explain_silence;
use super::log::{Topic, Way};
use super::mismatch::Setting;
use super::{Origin, POST_SEND, Rule};
use crate::adapter::{Discard, Qp, RecvWqe, SendWqe};
use crate::wire::{Packet, Transport};
use crate::world::Core;

/// Why something failed.
#[derive(Clone)]
pub(super) struct Reason {
    pub way: Way,
    pub text: String,
}

impl Reason {
    pub fn new(way: Way, text: impl Into<String>) -> Self {
        Self { way, text: text.into() }
    }

    fn plain(text: &'static str) -> Self {
        Self::new(text, text)
    }
}

/// An operation, as the field calls it.
pub(super) fn operation_name(op: &SendOp) -> &'static str {
    match op {
        SendOp::Send { .. } | SendOp::SendWithInvalidate { .. } => "SEND",
        SendOp::Write { .. } => "WRITE",
        SendOp::Read { .. } => "READ",
        SendOp::CompareSwap { .. } | SendOp::FetchAdd { .. } => "atomic",
        SendOp::BindMw(_) => "window bind",
        _ => "local invalidate",
    }
}

impl Core {
    /// The oldest request of a send queue is about to complete with an error.
    #[cold]
    pub fn note_failed_send(&mut self, qp: &Qp, wqe: &SendWqe, status: WcStatus) {
        if status == WcStatus::Flushed || !self.checker.checks.on {
            return self.note_flush(qp);
        }
        let reason = self.explain_send(qp, wqe, status);
        self.record_failure(qp, status, reason);
    }

    /// A receive is about to complete with an error.
    #[cold]
    pub fn note_failed_receive(&mut self, qp: &Qp, wqe: &RecvWqe, status: WcStatus) {
        if status == WcStatus::Flushed || !self.checker.checks.on {
            return self.note_flush(qp);
        }
        let reason = match status {
            WcStatus::LocalLengthError => {
                let len = wqe.sges.len;
                Reason::new(
                    "length",
                    format!("the message is longer than the receive's {len} bytes"),
                )
            }
            WcStatus::LocalProtectionError => {
                let pd = qp.srq.map_or(qp.pd, |srq| self.srqs[srq].pd);
                let user = (receive_origin(qp, wqe), "receive", pd);
                self.blame_lkey(qp, user, &wqe.sges, &wqe.notes, Access::LOCAL_WRITE)
            }
            _ => self.checker.refusal.take().unwrap_or_else(|| {
                Reason::plain("the key to invalidate is no type 2 window of this QP")
            }),
        };
        self.checker.refusal = (qp.transport == Transport::Rc).then(|| reason.clone());
        self.record_failure(qp, status, reason);
    }

    fn explain_send(&mut self, qp: &Qp, wqe: &SendWqe, status: WcStatus) -> Reason {
        let origin = Origin { process: qp.owner.process, call: POST_SEND, site: wqe.notes.site };
        let (what, len, qpn) = (operation_name(&wqe.op), wqe.len(), qp.qpn);
        match status {
            WcStatus::LocalProtectionError => {
                let access = if wqe.is_fetch() { Access::LOCAL_WRITE } else { Access::empty() };
                self.blame_lkey(qp, (origin, what, qp.pd), &wqe.sges, &wqe.notes, access)
            }
            WcStatus::LocalLengthError if qp.transport == Transport::Ud => {
                let mtu = self.ports[qp.port].link.mtu.bytes();
                let text =
                    format!("a datagram on QP {qpn} has {len} bytes, and the port's MTU is {mtu}");
                self.report(Rule::DatagramTooLarge, origin, "own port", |_| text.clone());
                Reason::new("MTU", text)
            }
            WcStatus::LocalLengthError => {
                let rule = if what == "atomic" { "takes exactly 8" } else { "has at most 2 GiB" };
                Reason::new(rule, format!("the {what} has {len} bytes, and one {rule}"))
            }
            WcStatus::LocalQpOperationError if what == "SEND" && qp.transport == Transport::Ud => {
                Reason::plain("its address handle is of another PD, or UD has no such SEND")
            }
            WcStatus::LocalQpOperationError => {
                Reason::new(what, format!("{} cannot carry this {what}", qp.transport.qp_type()))
            }
            WcStatus::MwBindError => Reason::new(what, self.explain_window(qp, &wqe.op)),
            WcStatus::BadResponse => match self.blame_setting(qp.handle, Setting::PathMtu) {
                Some(text) => Reason::new("path MTU", text),
                None => Reason::plain("the response does not suit the request"),
            },
            WcStatus::RetryExceeded => self.explain_retries(qp),
            WcStatus::RnrRetryExceeded => {
                let (peer, tries) = (self.peer_name(qp), qp.attr.rnr_retry.unwrap_or(0));
                let text = format!("{peer} had no receive posted, and rnr_retry is {tries}");
                Reason::new("no receive", text)
            }
            _ => {
                let refused =
                    self.checker.ends.get_mut(qp.handle).and_then(|end| end.refused.take());
                let Reason { way, text } =
                    refused.unwrap_or(Reason::plain("its rkey was revoked in mid-READ"));
                Reason::new(way, format!("{} refused the {what}: {text}", self.peer_name(qp)))
            }
        }
    }

    fn explain_retries(&mut self, qp: &Qp) -> Reason {
        if let Some(text) = self.blame_triangle(qp.handle) {
            return Reason::new("QPN", text);
        }
        if let Some(text) = self.blame_return_path(qp.handle) {
            return Reason::new("return path", text);
        }
        let retries = u32::from(qp.attr.retry_count.unwrap_or(0));
        let troubles = self.checker.ends.get(qp.handle).map_or(&[][..], |end| &end.troubles);
        explain_silence(troubles, qp.oldest_unacked_psn(), retries + 1).unwrap_or_else(|| {
            let timeout = qp.attr.timeout.and_then(|code| code.duration()).unwrap_or_default();
            let text = format!(
                "its retry count of {retries} was spent, though nothing was dropped: packets came \
                 out of order, or answers took longer than the ACK timeout of {timeout:?}"
            );
            Reason::new("late", text)
        })
    }

    fn peer_name(&self, qp: &Qp) -> String {
        let peer = self.checker.ends.get(qp.handle).and_then(|end| self.peer_of(end));
        peer.map_or("its peer".into(), |peer| self.name_of(peer))
    }

    fn record_failure(&mut self, qp: &Qp, status: WcStatus, reason: Reason) {
        self.record_cause(self.host_of(qp.owner), Topic::Completion(status, reason.way), |core| {
            format!("{}: {}", core.describe_status(qp, status), reason.text)
        });
        let Some(end) = self.checker.ends.get_mut(qp.handle) else { return };
        let earlier = format!("an earlier request failed with {status}");
        end.failure = Some(Reason::new("request", earlier));
    }

    fn describe_status(&self, qp: &Qp, status: WcStatus) -> String {
        let (code, host) = (status.to_raw(), self.host_name(qp.owner));
        format!("status {code} ({status}) on {host}'s QP {}", qp.qpn)
    }

    fn note_flush(&mut self, qp: &Qp) {
        let failure = |core: &Self| Some(core.checker.ends.get(qp.handle)?.failure.as_ref()?.way);
        let Some(way) = failure(self) else { return };
        let topic = Topic::Completion(WcStatus::Flushed, way);
        self.record_cause(self.host_of(qp.owner), topic, |core| {
            let failure = core.checker.ends.get(qp.handle).and_then(|end| end.failure.as_ref());
            let text = failure.map_or("", |reason| &reason.text);
            format!("{}: {text}", core.describe_status(qp, WcStatus::Flushed))
        });
    }

    /// A queue pair is about to go to ERR. Unless something has said why, a call or a fault does it.
    pub fn note_qp_error(&mut self, qp: QpHandle) {
        let reason = match (self.calls.current, self.checker.striking) {
            (Some((_, call)), _) => Reason::new(call.name(), format!("{call} moved the QP to ERR")),
            (None, Some(fault)) => {
                Reason::new("fault", format!("the fault {} failed the QP", self.faults.id(fault)))
            }
            (None, None) => Reason::plain("the QP has failed"),
        };
        if let Some(end) = self.checker.ends.get_mut(qp) {
            end.failure.get_or_insert(reason);
        }
    }

    /// Says why a queue pair is about to go to ERR.
    pub fn note_qp_failure(&mut self, qp: QpHandle, why: &'static str) {
        if let Some(end) = self.checker.ends.get_mut(qp) {
            end.failure.get_or_insert(Reason::plain(why));
        }
    }

    /// An RC responder refuses a request for good, and fails. Call it after any receive has failed.
    #[cold]
    pub fn note_fatal_refusal(&mut self, responder: &Qp, packet: &Packet, reason: Discard) {
        let detail = self.checker.refusal.take().unwrap_or_else(|| Reason::plain(reason));
        let text = format!("the QP refused a request from its peer: {}", detail.text);
        if let Some(end) = self.checker.ends.get_mut(responder.handle) {
            end.failure.get_or_insert(Reason::new(reason, text));
        }
        let requester = self.end_at(packet.from, packet.src_qpn).map(|end| end.handle);
        if let Some(end) = requester.and_then(|handle| self.checker.ends.get_mut(handle)) {
            end.refused = Some(detail);
        }
    }
}

/// The call that posted a receive.
pub(super) fn receive_origin(qp: &Qp, wqe: &RecvWqe) -> Origin {
    let call = if qp.srq.is_some() { "ibv_post_srq_recv" } else { "ibv_post_recv" };
    Origin { process: qp.owner.process, call, site: wqe.notes.site }
}
