//! Groups that a port is only half in.
//!
//! Joining and attaching are separate steps, and so are leaving and detaching. So a port is judged
//! by its whole run: whether it missed a datagram for want of a step that it never took.

use std::collections::BTreeMap;
use std::time::Duration;

use verbsim_verbs::{Gid, Instant, JoinMode};

use super::view::{Origin, View};
use crate::host::Ending;
use crate::id::{PortId, ProcessId};
use crate::{Call, Finding, Rule};

/// A program that ends this soon after losing a join had no time to make it again.
const GRACE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Groups(BTreeMap<Gid, Group>);

#[derive(Default)]
struct Group {
    members: BTreeMap<PortId, Member>,
    /// The members that lack a step, and have missed no datagram yet.
    watched: Vec<PortId>,
}

#[derive(Default)]
struct Member {
    /// Its latest join, and whether any was as a receiver.
    joined: Option<Origin>,
    receives: bool,
    attached: Option<Origin>,
    /// When the fabric forgot its join.
    lost_at: Option<Instant>,
    /// When a datagram first passed it by.
    missed_at: Option<Instant>,
}

impl Member {
    fn lacks(&self) -> Option<(Rule, Origin)> {
        match (self.joined, self.receives, self.attached) {
            (Some(join), ..) if self.lost_at.is_some() => Some((Rule::NoRejoin, join)),
            (Some(join), true, None) => Some((Rule::JoinedNotAttached, join)),
            (_, false, Some(attach)) => Some((Rule::AttachedNotJoined, attach)),
            _ => None,
        }
    }
}

impl Groups {
    pub fn on_left(&mut self, gid: Gid, port: PortId) {
        if let Some(group) = self.0.get_mut(&gid) {
            group.watched.retain(|other| *other != port);
        }
    }

    fn change_member(&mut self, gid: Gid, port: PortId, change: impl FnOnce(&mut Member)) {
        let group = self.0.entry(gid).or_default();
        let member = group.members.entry(port).or_default();
        let lacked = member.lacks().map(|(rule, _)| rule);
        change(member);
        let lacks = member.lacks().map(|(rule, _)| rule);
        if lacks != lacked {
            member.missed_at = None;
        }
        group.watched.retain(|other| *other != port);
        if lacks.is_some() && member.missed_at.is_none() {
            group.watched.push(port);
        }
    }

    pub fn on_join(
        &mut self,
        view: View<'_>,
        by: ProcessId,
        gid: Gid,
        port: PortId,
        mode: JoinMode,
    ) {
        let origin = view.origin(by, Call::JoinMulticast);
        self.change_member(gid, port, |member| {
            (member.joined, member.lost_at) = (Some(origin), None);
            member.receives |= mode == JoinMode::Full;
        });
    }

    pub fn on_attach(&mut self, view: View<'_>, by: ProcessId, gid: Gid, port: PortId) {
        let origin = view.origin(by, Call::AttachMcast);
        self.change_member(gid, port, |member| member.attached = Some(origin));
    }

    pub fn on_join_lost(&mut self, view: View<'_>, gid: Gid, port: PortId) {
        let now = view.now();
        self.change_member(gid, port, |member| member.lost_at = member.lost_at.or(Some(now)));
    }

    pub fn on_datagram(&mut self, view: View<'_>, gid: Gid, from: PortId) {
        let Some(Group { members, watched }) = self.0.get_mut(&gid) else { return };
        let now = view.now();
        watched.retain(|port| {
            let Some(member) = members.get_mut(port) else { return false };
            let missed = match member.lost_at {
                Some(at) => now > at + GRACE && view.env.topology[*port].is_link_up(),
                None => *port != from,
            };
            member.missed_at = missed.then_some(now);
            !missed
        });
    }

    pub fn findings(&self, view: View<'_>) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        let groups = self.0.iter();
        for (gid, member) in groups.flat_map(|(gid, it)| it.members.values().map(move |m| (gid, m)))
        {
            let (Some((rule, origin)), Some(at)) = (member.lacks(), member.missed_at) else {
                continue;
            };
            if view.hosts.process(origin.process).ended == Some(Ending::Crash) {
                continue;
            }
            let detail = match (member.lost_at, rule) {
                (Some(lost), _) => {
                    format!("the join of {gid} was lost at {lost}, and never made again")
                }
                (None, Rule::JoinedNotAttached) => {
                    format!("the port joined {gid}, and no QP was ever attached")
                }
                (None, _) => {
                    format!("a QP is attached to {gid}, and the port never joined as a full member")
                }
            };
            let found = Finding { at, ..view.finding(rule, origin, detail) };
            let repeats = |other: &&mut Finding| {
                (other.rule, &other.host, other.location) == (rule, &found.host, found.location)
            };
            match findings.iter_mut().find(repeats) {
                Some(first) => first.count += 1,
                None => findings.push(found),
            }
        }
        findings
    }
}
