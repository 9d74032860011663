//! Who holds which port numbers of one host, for one transport.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::ops::Range;

use verbsim_verbs::Instant;

use super::Id;

/// Linux's default range.
const EPHEMERAL: Range<u16> = 32_768..61_000;

/// What a socket holds of a port.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    pub ip: IpAddr,
    /// Whether the IPv6 wildcard leaves IPv4 out.
    pub v6_only: bool,
    pub reuses_address: bool,
    pub reuses_port: bool,
}

/// Those of one role are neighbours, so that a listener is found at once among its connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Listening,
    Bound,
    TimeWait,
}

#[derive(Default)]
pub(super) struct Ports {
    claims: BTreeMap<(u16, Role, Id), Claim>,
    /// When each claim in TIME_WAIT ends, soonest first.
    expiries: VecDeque<(Instant, u16, Id)>,
    /// The place in the range of the next ephemeral port to try.
    next: usize,
}

impl Claim {
    fn covers(&self, ip: IpAddr) -> bool {
        match self.ip {
            own if !own.is_unspecified() => own == ip,
            IpAddr::V4(_) => ip.is_ipv4(),
            IpAddr::V6(_) => ip.is_ipv6() || !self.v6_only,
        }
    }

    fn conflicts_with(&self, other: &Self, role: Role) -> bool {
        let shares = self.reuses_port && other.reuses_port
            || self.reuses_address && other.reuses_address && role != Role::Listening;
        !shares && (self.covers(other.ip) || other.covers(self.ip))
    }
}

impl Ports {
    fn holders(&self, port: u16, role: Role) -> impl Iterator<Item = (Id, &Claim)> {
        let range = self.claims.range((port, role, Id::MIN)..=(port, role, Id::MAX));
        range.map(|((.., id), claim)| (*id, claim))
    }

    /// Whether a holder in this role stands in the way of a claim.
    pub fn is_held(&self, port: u16, claim: &Claim, role: Role) -> bool {
        self.holders(port, role).any(|(_, other)| claim.conflicts_with(other, role))
    }

    pub fn is_free(&mut self, port: u16, claim: &Claim, now: Instant) -> bool {
        self.expire(now);
        let roles = [Role::Listening, Role::Bound, Role::TimeWait];
        !roles.into_iter().any(|role| self.is_held(port, claim, role))
    }

    /// The next port that no socket has. Programs take almost no simulated time, and would soon
    /// have them all in TIME_WAIT, so those count as free.
    pub fn ephemeral(&mut self) -> Option<u16> {
        EPHEMERAL.into_iter().find_map(|_| {
            let port = EPHEMERAL.start + self.next as u16;
            self.next = (self.next + 1) % EPHEMERAL.len();
            let holders = (port, Role::Listening, Id::MIN)..=(port, Role::Bound, Id::MAX);
            self.claims.range(holders).next().is_none().then_some(port)
        })
    }

    pub fn claim(&mut self, port: u16, id: Id, claim: Claim, role: Role) {
        self.release(port, id);
        self.claims.insert((port, role, id), claim);
    }

    pub fn release(&mut self, port: u16, id: Id) {
        self.claims.remove(&(port, Role::Listening, id));
        self.claims.remove(&(port, Role::Bound, id));
    }

    /// Keeps a port for a connection that has closed.
    pub fn linger(&mut self, port: u16, id: Id, claim: Claim, time: Range<Instant>) {
        self.expire(time.start);
        self.claim(port, id, claim, Role::TimeWait);
        self.expiries.push_back((time.end, port, id));
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(_, port, id)) = self.expiries.front().filter(|first| first.0 <= now) {
            self.claims.remove(&(port, Role::TimeWait, id));
            self.expiries.pop_front();
        }
    }

    /// The socket that gets what is sent to this address: the one with the highest `score`, then
    /// with the narrowest address. `SO_REUSEPORT` spreads senders over equals by their `hash`.
    pub fn receiver(
        &self,
        (ip, port, role): (IpAddr, u16, Role),
        hash: usize,
        score: impl Fn(Id) -> Option<bool>,
    ) -> Option<Id> {
        let rank = |id, claim: &Claim| {
            Some((score(id)?, !claim.ip.is_unspecified(), claim.ip.is_ipv4(), !claim.reuses_port))
        };
        let able = self.holders(port, role).filter(|(_, claim)| claim.covers(ip));
        let mut ranked: Vec<_> = able.filter_map(|(id, it)| Some((rank(id, it)?, id))).collect();
        let (best, newest) = *ranked.iter().max()?;
        ranked.retain(|(rank, _)| *rank == best);
        Some(if best.3 { newest } else { ranked[hash % ranked.len()].1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(ip: &str, v6_only: bool) -> Claim {
        Claim { ip: ip.parse().unwrap(), v6_only, reuses_address: false, reuses_port: false }
    }

    #[test]
    fn binds_conflict_exactly_where_they_do_on_linux() {
        for (first, v6_only, second, conflict) in [
            ("0.0.0.0", false, "127.1.0.1", true),
            ("127.1.0.1", false, "0.0.0.0", true),
            ("127.1.0.1", false, "127.2.0.1", false),
            ("0.0.0.0", false, "::", true),
            ("0.0.0.0", false, "::1", false),
            ("::", false, "127.0.0.1", true),
            ("::", true, "0.0.0.0", false),
            ("::", true, "::1", true),
        ] {
            let mut ports = Ports::default();
            ports.claim(7, 0, claim(first, v6_only), Role::Bound);
            let is_free = ports.is_free(7, &claim(second, false), Instant::ZERO);
            assert_eq!(is_free, !conflict, "{first} and {second}");
        }
    }

    #[test]
    fn ephemeral_ports_skip_those_in_use_come_round_and_run_out() {
        let (mut ports, any) = (Ports::default(), claim("0.0.0.0", false));
        ports.claim(32_769, 0, any, Role::Listening);
        let taken: Vec<u16> = EPHEMERAL.map(|_| ports.ephemeral().unwrap()).collect();
        assert_eq!(taken[..2], [32_768, 32_770]);
        assert_eq!(taken[taken.len() - 2..], [60_999, 32_768]);
        taken.into_iter().for_each(|port| ports.claim(port, 1, any, Role::Bound));
        assert_eq!(ports.ephemeral(), None);
    }
}
