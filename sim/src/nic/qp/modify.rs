//! Changing and reading a queue pair's attributes.

use verbsim_verbs::{
    Error, MigrationState, Mtu, PKey, QpAttr, QpAttrMask, QpState, QpType, Result,
};

use super::Qp;
use crate::decision::Series;
use crate::id::PortId;
use crate::nic::device::check_limit;
use crate::nic::{Io, Nic};
use crate::outbox::{Event, Modification};
use crate::profile::Feature;
use crate::topology::{Path, Target, Topology};
use crate::wire::Transport;

/// What a legal modification comes to.
struct Change {
    state: QpState,
    port: PortId,
    pkey: PKey,
    path: Path,
}

impl Qp {
    pub(in crate::nic) fn modify(&mut self, io: &mut Io<'_>, attr: &QpAttr) -> Result<()> {
        // As in uverbs' `modify_qp_mask`, each half of XRC ignores what is for the other.
        let ignored = match self.qp_type {
            QpType::XrcSend => QpAttrMask::MAX_DEST_RD_ATOMIC | QpAttrMask::MIN_RNR_TIMER,
            QpType::XrcRecv => {
                QpAttrMask::MAX_QP_RD_ATOMIC | QpAttrMask::RETRY_CNT | QpAttrMask::RNR_RETRY
            }
            _ => QpAttrMask::empty(),
        };
        let (from, attr) = (self.state, &attr.without(ignored));
        let change = self.check(&io.env.topology, attr).map_err(|error| {
            let (to, cause) = (attr.state.unwrap_or(from), error.message());
            Error::new(error.errno(), format!("modify_qp {from}→{to} on QP {}{cause}", self.qpn))
        })?;
        self.apply(io, attr, change);
        let (qp, states, attr, target) =
            (self.handle, (from, self.state), self.attr, self.path.target);
        io.env.emit(Event::QpModified(Box::new(Modification { qp, states, attr, target })));
        Ok(())
    }

    /// Its attributes and state. As on hardware, the PSNs are the next ones, and not the first.
    pub fn current_attr(&self) -> QpAttr {
        let mut attr = self.attr.state(self.state);
        attr.sq_psn = attr.sq_psn.map(|_| self.requester.next_fresh_psn(self));
        attr.rq_psn = attr.rq_psn.map(|_| self.responder.expected_psn);
        attr
    }

    /// Its errors continue a sentence that names the call: they start with a colon.
    fn check(&self, topology: &Topology, attr: &QpAttr) -> Result<Change> {
        let device = self.owner.device;
        topology.check_present(device, "")?;
        let state = attr.check_transition(self.qp_type, self.state);
        let state = state.map_err(|problem| error!(EINVAL, ": {problem}"))?;
        if state == QpState::Sqd {
            self.model.require(Feature::Sqd, "")?;
        }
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
        let limits = &topology[device].config.limits;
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
        let port = attr.port.map_or(Ok(self.port), |number| topology.port(device, number, ""))?;
        ensure!(
            port == self.port || state == QpState::Init,
            EINVAL,
            ": its port cannot change after INIT"
        );
        let pkey = attr
            .pkey_index
            .map_or(Ok(self.pkey), |index| Nic::pkey(topology, device, index, ""))?;
        let mut path = self.path;
        if let Some(av) = &attr.av {
            path = topology.resolve_path(device, av, "")?;
            let own = topology[port].number;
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

    fn apply(&mut self, io: &mut Io<'_>, attr: &QpAttr, change: Change) {
        let momentary = QpAttrMask::STATE | QpAttrMask::CUR_STATE | QpAttrMask::EN_SQD_ASYNC_NOTIFY;
        let qp = &mut self.context;
        qp.attr = qp.attr.with(attr).without(momentary);
        (qp.port, qp.pkey, qp.path) = (change.port, change.pkey, change.path);
        qp.mtu = qp.attr.path_mtu.unwrap_or(Mtu::Mtu4096).bytes() as u32;
        match (qp.state, change.state) {
            (_, QpState::Reset) => self.reset(io),
            (_, QpState::Error) => self.fail(io),
            (QpState::Init, QpState::Rtr) if qp.transport != Transport::Ud => {
                let host = |port: PortId| io.env.topology[port].host;
                let series = Series::ConnectionsTo(qp.path.target.port().map(host));
                (qp.connection, qp.messages) = (io.env.ordinals.next(host(qp.port), series), 0);
                self.responder.expected_psn = attr.rq_psn.unwrap_or_default();
            }
            (QpState::Rts, QpState::Sqd) => {
                self.requester.announces_drain = attr.sqd_notify == Some(true)
            }
            (QpState::Sqd, QpState::Rts) => self.requester.announces_drain = false,
            _ => {}
        }
        self.context.state = change.state;
        self.context.note_change(io);
        if attr.retry_count.is_some() || attr.rnr_retry.is_some() {
            self.requester.refill_retries(&self.context);
        }
        self.requester.announce_if_drained(&self.context, io);
    }
}
