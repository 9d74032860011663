//! Changing and reading a queue pair's attributes.

use verbsim_verbs::raw::QpHandle;
use verbsim_verbs::{Error, MigrationState, PKey, QpAttr, QpAttrMask, QpState, Result};

use super::Qp;
use crate::adapter::device::check_limit;
use crate::host::{Caller, Series};
use crate::net::{Path, PortId, Target};
use crate::wire::Transport;
use crate::world::{Core, World};

/// What a legal modification comes to.
struct Change {
    state: QpState,
    port: PortId,
    pkey: PKey,
    path: Path,
}

impl Qp {
    /// Its errors continue a sentence that names the call: they start with a colon.
    fn check(&self, core: &Core, attr: &QpAttr) -> Result<Change> {
        let device = self.owner.device;
        core.check_present(device, "")?;
        let state = attr.check_transition(self.transport.qp_type(), self.state);
        let state = state.map_err(|problem| error!(EINVAL, ": {problem}"))?;
        if let Some(believed) = attr.cur_state {
            ensure!(believed == self.state, EINVAL, ": CUR_STATE says {believed}");
        }
        let migrates = attr.path_mig_state.is_some_and(|state| state != MigrationState::Migrated);
        ensure!(
            attr.alt_path.is_none() && !migrates,
            EOPNOTSUPP,
            ": the device has no alternate paths"
        );
        if let Some(qkey) = attr.qkey {
            ensure!(
                !qkey.is_controlled(),
                EPERM,
                ": Q_Key {qkey} has bit 31 set, which takes privilege"
            );
        }
        let limits = core.limits(self.owner);
        for (what, value, most) in [
            ("timeout", attr.timeout.map(|code| code.0), 31),
            ("min_rnr_timer", attr.min_rnr_timer.map(|code| code.0), 31),
            ("retry_count", attr.retry_count, 7),
            ("rnr_retry", attr.rnr_retry, 7),
            ("max_rd_atomic", attr.max_rd_atomic, limits.max_qp_init_rd_atom),
            ("max_dest_rd_atomic", attr.max_dest_rd_atomic, limits.max_qp_rd_atom),
        ] {
            check_limit("", what, value.unwrap_or(0).into(), most)?;
        }
        let port = attr.port.map_or(Ok(self.port), |number| core.port(device, number, ""))?;
        ensure!(
            port == self.port || state == QpState::Init,
            EINVAL,
            ": its port cannot change after INIT"
        );
        let pkey = attr.pkey_index.map_or(Ok(self.pkey), |index| core.pkey(device, index, ""))?;
        let mut path = self.path;
        if let Some(av) = &attr.av {
            path = core.resolve_path(device, av, "")?;
            let own = core.ports[port].number;
            ensure!(
                av.port == own,
                EINVAL,
                ": the path leaves by port {}, and the QP is on {own}",
                av.port
            );
            ensure!(
                path.target != Target::Group,
                EINVAL,
                ": a connection cannot go to a multicast group"
            );
        }
        Ok(Change { state, port, pkey, path })
    }

    fn apply(&mut self, core: &mut Core, attr: &QpAttr, change: Change) {
        let momentary = QpAttrMask::STATE | QpAttrMask::CUR_STATE | QpAttrMask::EN_SQD_ASYNC_NOTIFY;
        self.attr = self.attr.with(attr).without(momentary);
        (self.port, self.pkey, self.path) = (change.port, change.pkey, change.path);
        match (self.state, change.state) {
            (_, QpState::Reset) => self.reset(core),
            (_, QpState::Error) => self.fail(core),
            (QpState::Init, QpState::Rtr) if self.transport != Transport::Ud => {
                let peer = match self.path.target {
                    Target::Port(port) => Some(core.ports[port].host),
                    _ => None,
                };
                let host = &mut core.hosts[core.ports[self.port].host];
                (self.connection, self.messages) =
                    (host.next_ordinal(Series::ConnectionsTo(peer)), 0);
                self.responder.expected_psn = attr.rq_psn.unwrap_or_default();
            }
            (QpState::Rts, QpState::Sqd) => {
                self.requester.announces_drain = attr.sqd_notify == Some(true)
            }
            (QpState::Sqd, QpState::Rts) => self.requester.announces_drain = false,
            _ => {}
        }
        self.state = change.state;
        self.note_change(core);
        if attr.retry_count.is_some() || attr.rnr_retry.is_some() {
            self.refill_retries();
        }
        self.announce_if_drained(core);
    }
}

impl World {
    pub fn modify_qp(&mut self, caller: Caller, handle: QpHandle, attr: &QpAttr) -> Result<()> {
        let qp = self.qps.check(caller, handle, "modify_qp")?;
        if let Some(av) = &attr.av {
            self.core.note_path(caller, "ibv_modify_qp", av);
        }
        let change = qp.check(&self.core, attr).map_err(|error| {
            let (from, to, cause) = (qp.state, attr.state.unwrap_or(qp.state), error.message());
            Error::new(error.errno(), format!("modify_qp {from}→{to} on QP {}{cause}", qp.qpn))
        })?;
        let from = qp.state;
        qp.apply(&mut self.core, attr, change);
        self.core.note_modified(qp, from);
        self.kick(handle);
        Ok(())
    }

    /// As on hardware, the PSNs are the next ones, and not the first.
    pub fn query_qp(&mut self, caller: Caller, handle: QpHandle) -> Result<QpAttr> {
        self.core.check_present(caller.device, "query_qp")?;
        Ok(self.qps.check(caller, handle, "query_qp")?.current_attr())
    }
}

impl super::Qp {
    /// Its attributes, with the state and the PSNs that it has reached.
    pub fn current_attr(&self) -> QpAttr {
        let mut attr = self.attr.state(self.state);
        attr.sq_psn = attr.sq_psn.map(|_| self.next_fresh_psn());
        attr.rq_psn = attr.rq_psn.map(|_| self.responder.expected_psn);
        attr
    }
}
