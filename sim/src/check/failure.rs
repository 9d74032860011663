//! The cause of each error completion.

use verbsim_verbs::raw::{QpHandle, SendOp};
use verbsim_verbs::{Psn, WcOpcode, WcStatus};

use super::drops::explain_silence;
use super::ends::{End, Ends};
use super::keys::{self, History, Retired};
use super::log::{Findings, Topic, Way};
use super::mismatch::Setting;
use super::switches::{explain_holdup, explain_lateness};
use super::view::{Actor, Origin, View};
use crate::id::Site;
use crate::nic::Qp;
use crate::outbox::{Failure, Header, Request};
use crate::wire::{Discard, Traits, Transport};
use crate::{Call, Rule};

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

/// What a request is, as the field calls it.
pub(super) fn operation_name(op: Option<SendOp>) -> &'static str {
    match op.map(|op| op.opcode()) {
        Some(WcOpcode::Send) => "SEND",
        Some(WcOpcode::Write) => "WRITE",
        Some(WcOpcode::Read) => "READ",
        Some(WcOpcode::CompareSwap | WcOpcode::FetchAdd) => "atomic",
        Some(WcOpcode::BindMw) => "window bind",
        Some(_) => "local invalidate",
        None => "receive",
    }
}

/// The call that posted a receive.
pub(super) fn receive_origin(qp: &Qp, site: Site) -> Origin {
    Origin::new(
        qp.addressee,
        if qp.srq.is_some() { Call::PostSrqRecv } else { Call::PostRecv },
        site,
    )
}

fn record(to: &mut Findings<'_>, qp: &Qp, site: Site, status: WcStatus, reason: &Reason) {
    let view = to.view;
    to.cause_of(site, view.host_of(qp.owner), Topic::Completion(status, reason.way), || {
        let (code, host) = (status.to_raw(), view.host_name(qp.owner));
        format!("status {code} ({status}) on {host}'s QP {}: {}", qp.qpn, reason.text)
    });
}

impl Ends {
    pub fn on_failed(
        &mut self,
        to: &mut Findings<'_>,
        keys: &Retired,
        request: &Request,
        status: WcStatus,
        unacked: Psn,
    ) {
        let qp = &to.view.nic.qps()[request.qp];
        let reason = match (request.op, status) {
            (_, WcStatus::LocalProtectionError) => keys.blame_lkey(to, self, request),
            (Some(op), _) => self.explain_send(to, request, op, status, unacked),
            (None, WcStatus::LocalLengthError) => {
                let text =
                    format!("the message is longer than the receive's {} bytes", request.len);
                Reason::new("length", text)
            }
            (None, _) => self.refusal.take().unwrap_or_else(|| {
                Reason::plain("the key to invalidate is no type 2 window of this QP")
            }),
        };
        record(to, qp, request.site, status, &reason);
        if request.op.is_none() {
            self.refusal = qp.transport.is_reliable().then_some(reason);
        }
        if let Some(end) = self.all.get_mut(request.qp) {
            let earlier = format!("an earlier request failed with {status}");
            end.failure = Some(Reason::new("request", earlier));
        }
    }

    fn explain_send(
        &mut self,
        to: &mut Findings<'_>,
        request: &Request,
        op: SendOp,
        status: WcStatus,
        unacked: Psn,
    ) -> Reason {
        let (view, qp) = (to.view, &to.view.nic.qps()[request.qp]);
        let (what, len, is_datagram) =
            (operation_name(request.op), request.len, qp.transport == Transport::Ud);
        let peer = self.peer_of(view, qp.handle).map_or("its peer".into(), |peer| peer.name(view));
        match (status, op.opcode()) {
            (WcStatus::LocalLengthError, _) if is_datagram => {
                let (qpn, mtu) = (qp.qpn, view.env.topology[qp.port].link.mtu.bytes());
                let text =
                    format!("a datagram on QP {qpn} has {len} bytes, and the port's MTU is {mtu}");
                let origin = Origin::new(qp.owner, Call::PostSend, request.site);
                to.report(Rule::DatagramTooLarge, origin, "own port", || text.clone());
                Reason::new("MTU", text)
            }
            (WcStatus::LocalLengthError, opcode) => {
                let is_atomic = matches!(opcode, WcOpcode::CompareSwap | WcOpcode::FetchAdd);
                let rule = if is_atomic { "takes exactly 8" } else { "has at most 2 GiB" };
                Reason::new(rule, format!("the {what} has {len} bytes, and one {rule}"))
            }
            (WcStatus::LocalQpOperationError, WcOpcode::Send) if is_datagram => {
                Reason::plain("its address handle is of another PD, or UD has no such SEND")
            }
            (WcStatus::LocalQpOperationError, _) => {
                Reason::new(what, format!("{} cannot carry this {what}", qp.transport.qp_type()))
            }
            (WcStatus::MwBindError, _) => Reason::new(what, keys::explain_window(view, qp, &op)),
            (WcStatus::BadResponse, _) => match self.blame_setting(to, qp.handle, Setting::PathMtu)
            {
                Some(text) => Reason::new("path MTU", text),
                None => Reason::plain("the response does not suit the request"),
            },
            (WcStatus::RetryExceeded, _) => self.explain_retries(to, qp, unacked),
            (WcStatus::RnrRetryExceeded, _) => {
                let tries = qp.attr.rnr_retry.unwrap_or(0);
                let why = self
                    .peer_of(view, qp.handle)
                    .map_or("had no receive posted", End::why_not_ready);
                Reason::new(why, format!("{peer} {why}, and rnr_retry is {tries}"))
            }
            _ => {
                let refused = self.all.get_mut(qp.handle).and_then(|end| end.refused.take());
                let Reason { way, text } =
                    refused.unwrap_or(Reason::plain("its rkey was revoked in mid-READ"));
                Reason::new(way, format!("{peer} refused the {what}: {text}"))
            }
        }
    }

    fn explain_retries(&self, to: &mut Findings<'_>, qp: &Qp, unacked: Psn) -> Reason {
        if let Some(text) = self.blame_triangle(to, qp.handle) {
            return Reason::new("QPN", text);
        }
        if let Some(text) = self.blame_return_path(to, qp.handle) {
            return Reason::new("return path", text);
        }
        if let Some(reason) = explain_holdup(to.view, qp) {
            return reason;
        }
        let retries = u32::from(qp.attr.retry_count.unwrap_or(0));
        let troubles = self.get(qp.handle).map_or(&[][..], |end| &end.troubles);
        explain_silence(troubles, unacked, retries + 1).unwrap_or_else(|| {
            let timeout = qp.attr.timeout.and_then(|code| code.duration()).unwrap_or_default();
            let text = format!(
                "its retry count of {retries} was spent, though nothing was dropped: packets came \
                 out of order, or answers took longer than the ACK timeout of {timeout:?}"
            );
            let why = explain_lateness(to.view, qp).map(|why| format!("; {why}"));
            Reason::new("late", text + &why.unwrap_or_default())
        })
    }

    pub fn on_flush(&self, to: &mut Findings<'_>, qp: QpHandle) {
        if let Some(reason) = self.get(qp).and_then(|end| end.failure.as_ref()) {
            record(to, &to.view.nic.qps()[qp], to.view.env.site, WcStatus::Flushed, reason);
        }
    }

    /// The first reason that a queue pair's failure is given stands.
    pub fn on_failing(&mut self, view: View<'_>, qp: QpHandle, why: Option<Failure>) {
        let Some(end) = self.all.get_mut(qp) else { return };
        end.failure.get_or_insert_with(|| match (why, view.actor) {
            (Some(Failure::CqOverran), _) => Reason::plain("its CQ overran"),
            (Some(Failure::KeyRevoked), _) => {
                Reason::plain("a key was revoked while its peer read with it")
            }
            (Some(Failure::Rejected), _) => Reason::plain(
                "the connection was rejected, so rdma_get_cm_event moved the QP to ERR",
            ),
            (None, Actor::Call(call)) => {
                Reason::new(call.name(), format!("{call} moved the QP to ERR"))
            }
            (None, Actor::Fault(fault)) => Reason::new(
                "fault",
                format!("the fault {} failed the QP", view.env.faults.id(fault)),
            ),
            (None, _) => Reason::plain("the QP has failed"),
        });
    }

    /// A responder refuses the key or the access of a request, for this reason.
    pub fn blame_requester(
        &mut self,
        to: &mut Findings<'_>,
        qp: QpHandle,
        packet: &Header,
        reason: Reason,
        (what_of_key, key_site): History,
    ) {
        let (view, qp) = (to.view, &to.view.nic.qps()[qp]);
        if let Some(requester) = self.sender_of(view, packet) {
            let what = match packet.traits {
                traits if traits.contains(Traits::WRITE) => "a WRITE",
                traits if traits.contains(Traits::RETH) => "a READ",
                _ => "an atomic",
            };
            let blame = requester.posted(packet).and(what_of_key, key_site);
            to.report(Rule::BadRemoteKey, blame, reason.way, || {
                let (host, from) = (view.host_name(qp.owner), packet.src_qpn);
                format!("{host}'s QP {} refused {what} from QP {from}: {}", qp.qpn, reason.text)
            });
        }
        self.refusal = qp.transport.is_reliable().then_some(reason);
    }

    pub fn on_refusal(
        &mut self,
        view: View<'_>,
        responder: QpHandle,
        packet: &Header,
        reason: Discard,
    ) {
        let detail = self.refusal.take().unwrap_or_else(|| Reason::plain(reason.text()));
        let text = format!("the QP refused a request from its peer: {}", detail.text);
        if let Some(end) = self.all.get_mut(responder) {
            end.failure.get_or_insert(Reason::new(reason.text(), text));
        }
        let requester = self.sender_of(view, packet).map(|end| end.handle);
        if let Some(end) = requester.and_then(|handle| self.all.get_mut(handle)) {
            end.refused = Some(detail);
        }
    }
}
