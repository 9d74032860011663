//! The checker: it finds programs' mistakes, and the causes of failures.
//!
//! It reads the layers' [`Event`]s, with a [`View`] that lends it those layers to be read, so it can
//! change nothing. Each family of rules keeps its own notes, and no text is made for a repeat.
//!
//! A cause tells of its first time, and counts its repeats on that host. A run keeps up to 16 each
//! of failures, flushes and drops, and counts the rest together. The duplicates and out-of-order
//! packets that RC discards while it recovers are left out: the drop before them is listed. A hang
//! also says who waits for what.

mod address;
mod alike;
mod buffers;
mod clues;
mod connections;
mod destroyed;
mod drops;
mod ends;
mod failure;
mod flushes;
mod hang;
mod idle;
mod keys;
mod leak;
mod log;
mod mismatch;
mod multicast;
mod qkeys;
mod queues;
mod refused;
mod sleep;
mod switches;
mod view;

use std::borrow::Cow;

pub(crate) use alike::tokens;
pub use destroyed::CLOSED_CONTEXT;
pub(crate) use log::Checks;
use log::{Findings, Log};
pub(crate) use view::{Actor, Layers, View};

use crate::outbox::{Event, Why, WorkQueue};
use crate::wire::Discard;
use crate::{Diagnosis, Finding, Hang, RefusedCall, Rule, Severity};

#[derive(Default)]
pub(crate) struct Checker {
    log: Log,
    ends: ends::Ends,
    retired: keys::Retired,
    destinations: buffers::Destinations,
    qkeys: qkeys::QKeys,
    queues: queues::Queues,
    sleepers: sleep::Sleepers,
    moves: address::Moves,
    groups: multicast::Groups,
    openers: idle::Openers,
    leaks: leak::Leaks,
    refusals: refused::Refusals,
    destroyed: destroyed::Destroyed,
    flushes: flushes::Flushes,
    connections: connections::Connections,
    clues: clues::Clues,
}

impl Checker {
    pub fn new(checks: Checks) -> Self {
        Self { log: Log::new(checks), ..Self::default() }
    }

    /// Takes in an event of the step that has just ended.
    #[inline]
    pub fn read(&mut self, view: View<'_>, event: Event) {
        let Self { log, ends, retired, queues, sleepers, moves, groups, .. } = self;
        let to = &mut Findings::new(log, view);
        match event {
            Event::Dropped { packet, to: port, why } => {
                let detail = match (why, port) {
                    (Why::Undelivered(Discard::NoSuchLid), _) => {
                        Some(moves.blame_lid(to, ends, &packet))
                    }
                    (Why::Refused(Discard::WrongQkey), Some(port)) => {
                        self.qkeys.blame(to, ends, port, &packet)
                    }
                    (Why::Refused(reason), Some(port)) => {
                        ends.blame_refusal(to, port, &packet, reason)
                    }
                    _ => None,
                };
                ends.on_drop(to, &packet, port, why, detail);
            }
            Event::IpDropped { kind, ends, at, why } => drops::on_ip_drop(to, kind, ends, at, why),
            Event::Jammed(jam) => switches::on_jam(to, &jam),
            Event::ConnectionFailed { hosts: [host, peer], way, message } => {
                to.cause(host, log::Topic::Connection { to: peer, way }, || message);
            }
            Event::AddressChanged { port, lid, gid_index } => {
                moves.on_change(view, port, lid, gid_index)
            }
            Event::Refused(caller, call, error) => {
                self.refusals.on_refusal(view, caller, call.name(), &error);
                self.destroyed.on_refusal(to, caller.process, call.name(), &error);
            }
            Event::RefusedOutside(caller, call, error) => {
                self.refusals.on_refusal(view, caller, &call, &error);
                if let Cow::Borrowed(call) = call {
                    self.destroyed.on_refusal(to, caller.process, call, &error);
                }
            }
            Event::Destroyed(grave) => self.destroyed.on_destroyed(view, grave),
            Event::AhInUse(ah, qp, posted) => destroyed::on_ah_in_use(to, ah, qp, posted),
            Event::Orphaned(cq, qpn, count) => self.destroyed.on_orphaned(view, cq, qpn, count),
            Event::PolledAfterOrphans { cq, is_empty } => {
                self.destroyed.on_poll(to, &mut self.clues, cq, is_empty)
            }
            Event::Starved(cq, until) => self.clues.on_starved(view, cq, until),
            Event::PostedInError(queue, count) => {
                self.flushes.on_post(to, (ends, &mut self.clues), queue, count)
            }
            Event::Trespassed(request, how) => buffers::on_trespass(to, &request, how),
            Event::SourceFreed(request, by) => buffers::on_source_freed(to, &request, by),
            Event::Torn { qp, addr, len, how } => {
                self.clues.on_tear(view, ends, qp, (addr, len), how)
            }
            Event::CmIdCreated(id) => self.connections.on_created(view, id),
            Event::CmOver(id) => self.connections.on_over(view, id),
            Event::CmFetched(id, kind) => {
                self.connections.on_fetched(view, &mut self.clues, id, kind)
            }
            Event::HangingUp(process, id, peer) => {
                self.connections.on_hanging_up(to, process, id, peer)
            }
            Event::MissedPage { process, addr, region } => {
                buffers::on_missed_page(to, process, addr, region)
            }
            Event::PortQueried(port) => moves.on_query(view, port),
            Event::PathGiven(caller, attr) => moves.on_path(to, caller, &attr),

            // The connection manager destroys a queue pair at once if it cannot set it up.
            Event::QpCreated(qp) if view.nic.qps().get(qp).is_none() => {}
            Event::QpModified(change) if view.nic.qps().get(change.qp).is_none() => {}
            Event::QpCreated(qp) => ends.on_created(view, qp),
            Event::QpModified(change) => {
                self.flushes.forget(change.qp);
                queues.on_modified(to, &change);
                ends.on_modified(to, &change);
                self.qkeys.on_modified(log, view, &change);
            }
            Event::QpReset(qp) => {
                queues.on_reset(qp);
                ends.on_reset(qp);
            }
            Event::QpDestroyed(qp) => ends.on_destroyed(qp),
            Event::QpFailing(qp, why) => ends.on_failing(view, qp, why),
            Event::MtuChosen(process, mtu) => ends.on_cm_mtu(process, mtu),
            Event::PostedWithoutDepth(qp, op) => mismatch::on_fetch_without_depth(to, qp, &op),
            Event::RequestFailed(request, status, psn) => {
                ends.on_failed(to, retired, &request, status, psn)
            }
            Event::Flushed(qp) => ends.on_flush(to, qp),
            Event::RefusedForGood { qp, packet, reason } => {
                ends.on_refusal(view, qp, &packet, reason)
            }

            Event::KeyRetired { by, key, posts } => retired.on_retired(view, by, key, posts),
            Event::BadRemoteKey { qp, packet, at, len, access } => {
                let flaw = retired.rkey_flaw(view, qp, at, len, access);
                let key = retired.history(view, view.nic.qps().owner(qp), at.rkey.0);
                flaw.into_iter().for_each(|flaw| ends.blame_requester(to, qp, &packet, flaw, key));
            }
            Event::NotPermitted { qp, packet, access } => {
                let made = ("its peer's QP was made", view.nic.qps().site(qp));
                ends.blame_requester(to, qp, &packet, keys::not_permitted(view, qp, access), made);
            }
            Event::WillFill { queue, buffer, serial } => {
                self.destinations.on_post(to, queue, buffer, serial)
            }
            Event::SourceChanged { request, is_late } => {
                buffers::on_change(to, ends, &request, is_late)
            }
            Event::Unmapped { process, addr, len, stale } => {
                buffers::on_unmapped(to, process, (addr, len), stale.as_deref())
            }

            Event::Posted(queue) => {
                queues.on_posted(to, queue);
                log.acquit(|| match queue {
                    WorkQueue::Send(qp) | WorkQueue::Receive(qp) => {
                        view.nic.qps().get(qp).map(|qp| qp.owner.process)
                    }
                    WorkQueue::Shared(srq) => Some(view.nic.srqs().owner(srq).process),
                });
            }
            Event::Accepted(qp) => queues.on_accept(view, qp),
            Event::NotReady(qp) => {
                ends.on_not_ready(qp, false);
                queues.on_receive_needed(to, qp)
            }
            Event::PageFault(qp) => ends.on_not_ready(qp, true),
            Event::CqResized(cq) => queues.check_demand(to, cq),
            Event::CqOverrun(cq, status) => queues::on_overrun(to, cq, status),
            Event::PostedEarly(qp, call) => queues::on_early_post(to, qp, call),
            Event::NothingSignaled(qp) => queues::on_nothing_signaled(to, qp),
            Event::ReceiveTooShort(qp, len) => queues::on_short_receive(to, qp, len),
            Event::RnrWait(qp, timer) => queues::on_rnr_wait(to, ends, qp, timer),

            Event::CqArmed(cq) => sleepers.on_armed(view, cq),
            Event::CqFilled { cq, armed, has_event } => {
                sleepers.on_entry(view, cq, armed, has_event)
            }
            Event::CqPolled(cq) => sleepers.on_polled(to, cq),
            Event::Blocked { thread, has_deadline } => {
                sleepers.on_block(view, thread, has_deadline)
            }

            Event::Attached { by, group, port } => groups.on_attach(view, by, group, port),
            Event::Joined { by, group, port, mode } => groups.on_join(view, by, group, port, mode),
            Event::JoinLost { group, port } => groups.on_join_lost(view, group, port),
            Event::Left { group, port } => groups.on_left(group, port),
            Event::Multicast { group, from } => groups.on_datagram(view, group, from),

            Event::Opened(process, at) => {
                self.openers.on_open(view, process, at);
                self.clues.on_open(process);
            }
            Event::Exiting(process) => {
                self.leaks.on_exit(to, process);
                self.clues.on_exit(view, process);
            }
            Event::Closing(context) => self.leaks.on_close(to, context),
            Event::Failed(process) => {
                log.convict(|suspect| suspect == process);
                self.clues.on_failure(view, process);
            }
            Event::LeaksExcused(process) => self.leaks.excuse(process),
        }
    }

    /// The findings that it has made since this was last called, and that are no repeats.
    #[inline]
    pub fn take_new(&mut self) -> impl Iterator<Item = &Finding> {
        self.log.take_new()
    }

    pub fn diagnosis(&self, view: View<'_>) -> Diagnosis {
        let mut diagnosis = self.log.diagnosis();
        let of_the_whole_run =
            self.groups.findings(view).into_iter().chain(self.openers.finding(view));
        diagnosis.findings.extend(of_the_whole_run.filter(|it| self.log.checks().wants(it.rule)));
        diagnosis.findings.sort_by_key(|found| (found.severity() != Severity::Error, found.at));
        diagnosis.causes.splice(..0, self.clues.causes());
        diagnosis
    }

    pub fn refused_calls(&self) -> Vec<RefusedCall> {
        self.refusals.list()
    }

    /// Explains a run that cannot go on.
    pub fn explain_hang(&mut self, view: View<'_>) -> Hang {
        self.log.convict(|_| true);
        self.clues.on_hang(view);
        self.sleepers.on_hang(&mut Findings::new(&mut self.log, view), &self.queues);
        hang::explain(view, self.diagnosis(view))
    }

    /// Whether a broken rule fails the run.
    pub fn is_failed_by(&self, rule: Rule) -> bool {
        self.log.checks().strict || rule.severity() == Severity::Error
    }

    pub fn is_strict(&self) -> bool {
        self.log.checks().strict
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        !self.log.checks().off
    }
}
