//! Making queue pairs, and moving them between states.

use verbsim_verbs::raw::{QpInfo, QpInitAttr};
use verbsim_verbs::{QpAttrMask as Mask, *};

use super::ledger::{QueueId, Terms};
use super::objects::{Id, Kind};
use super::{Bench, Side, memory};
use crate::input::Input;

pub const QKEY: QKey = QKey::CM_UDP;

pub struct Qp {
    pub info: QpInfo,
    pub init: QpInitAttr,
    /// The groups that the connection manager may have attached it to.
    pub joined: Vec<(Gid, Lid)>,
}

impl Bench {
    pub(super) fn create_qp(
        &mut self,
        side: Side,
        qp_type: Option<QpType>,
        cm_id: Option<Id>,
        input: &mut Input<'_>,
    ) -> Option<Id> {
        let (objects, qp_type) = (&self.objects, qp_type.unwrap_or_else(|| any_type(input)));
        let [pd, send_cq, recv_cq] =
            [Kind::Pd, Kind::Cq, Kind::Cq].map(|kind| objects.pick(side, kind, input));
        let (pd, send_cq, recv_cq) = (pd?, send_cq?, recv_cq?);
        let srq = objects.pick(side, Kind::Srq, input);
        let mut init = QpInitAttr::new(qp_type, objects.handle(send_cq), objects.handle(recv_cq));
        (init.srq, init.cm_id) =
            (srq.map(|id| objects.handle(id)), cm_id.map(|id| objects.handle(id)));
        let (depth, choices) = (input.number(&[16, 16, 4, 2, 1, 0]), input.byte());
        (init.signal_all, init.block_self_multicast) = (choices & 1 != 0, choices & 2 != 0);
        init.caps = QpCaps {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: 3,
            max_recv_sge: 3,
            max_inline_data: 64,
        };
        let parents: Vec<_> = [pd, send_cq, recv_cq].into_iter().chain(srq).collect();
        let info = self.host(side).raw().create_qp(objects.handle(pd), &init);
        let info = objects.check_call(side, &[&parents, cm_id.as_slice()].concat(), info)?;
        let taken = objects.live(side, Kind::Qp).iter().any(|qp| self.qps[qp].info.qpn == info.qpn);
        assert!(!taken, "two queue pairs have one number");

        let id = self.objects.add(side, Kind::Qp, info.handle.0, &parents);
        // After a failed send, the others can go from SQE back to RTS.
        let sends = Terms { qpn: info.qpn, cq: send_cq, depth, stops: qp_type == QpType::Rc };
        self.ledger.open(QueueId::Send(id), sends);
        self.ledger.open(QueueId::Receive(id), Terms { cq: recv_cq, stops: true, ..sends });
        self.qps.insert(id, Qp { info, init, joined: Vec::new() });
        Some(id)
    }

    /// Makes a queue pair on each side, and takes both to RTS.
    pub fn connect_pair(&mut self, input: &mut Input<'_>) {
        let qp_type = Some(any_type(input));
        let [Some(a), Some(b)] = Side::BOTH.map(|side| self.create_qp(side, qp_type, None, input))
        else {
            return;
        };
        let plan = plan(input);
        for (side, own, peer) in [(Side::A, a, b), (Side::B, b, a)] {
            let plan = plan.av(self.path(side, input)).dest_qpn(self.qps[&peer].info.qpn);
            for state in [QpState::Init, QpState::Rtr, QpState::Rts] {
                let required = required(self.qps[&own].init.qp_type, state);
                self.modify(side, own, plan.without(!required).state(state));
            }
        }
    }

    pub fn modify_qp(&mut self, side: Side, input: &mut Input<'_>) {
        let [own, peer] = [side, side.peer()].map(|side| self.objects.pick(side, Kind::Qp, input));
        let Some(own) = own else { return };
        let state = QpState::from_raw(input.below(8) as u32);
        let mut mask = match state {
            Some(state) if !input.flag() => required(self.qps[&own].init.qp_type, state),
            _ => Mask::empty(),
        };
        mask ^= Mask::from_bits_truncate(1 << input.below(32)) - Mask::STATE;
        let plan = plan(input).av(self.path(side, input)).cur_state(QpState::Sqd).sqd_notify(true);
        let mut attr = plan.dest_qpn(self.qps[&peer.unwrap_or(own)].info.qpn).without(!mask);
        attr.state = state;
        self.modify(side, own, attr);
    }

    fn modify(&mut self, side: Side, id: Id, attr: QpAttr) {
        let (host, qp) = (self.host(side), self.objects.handle(id));
        // The rest may move by itself while a call takes its time.
        let fleeting =
            Mask::STATE | Mask::CUR_STATE | Mask::EN_SQD_ASYNC_NOTIFY | Mask::SQ_PSN | Mask::RQ_PSN;
        let query = || host.raw().query_qp(qp).ok().map(|attr| attr.without(fleeting));
        let before = query();
        let changed =
            self.objects.check_call(side, &[id], host.raw().modify_qp(qp, &attr)).is_some();
        let expected = match (changed, attr.state) {
            (false, _) => before,
            (true, Some(QpState::Reset)) => {
                self.ledger.discard(id);
                Some(QpAttr::new())
            }
            (true, _) => before.map(|before| before.with(&attr).without(fleeting)),
        };
        assert_eq!(query(), expected, "after {attr:?}");
    }
}

fn any_type(input: &mut Input<'_>) -> QpType {
    input.pick(&[QpType::Rc, QpType::Uc, QpType::Ud, QpType::Rc])
}

/// A value for every attribute but those that name the peer.
fn plan(input: &mut Input<'_>) -> QpAttr {
    let psn = Psn::MAX - input.pick(&[1, 0x80_0000, 100]);
    let attr = QpAttr::new().port(1).pkey_index(0).qkey(QKEY).sq_psn(psn).rq_psn(psn);
    let attr = attr.access(memory::access(input) & Access::REMOTE).path_mtu(input.pick(&Mtu::ALL));
    let mut small = |usual: &[u32]| input.number(usual) as u8;
    attr.timeout(AckTimeout(small(&[6, 1, 14, 0])))
        .retry_count(small(&[7, 1, 0]))
        .rnr_retry(small(&[6, 7, 1, 0]))
        .min_rnr_timer(RnrTimer(small(&[4, 1, 0])))
        .max_rd_atomic(small(&[4, 1, 16, 0]))
        .max_dest_rd_atomic(small(&[4, 1, 16, 0]))
}

/// What `ibv_modify_qp(3)` requires on the way up to a state.
fn required(qp_type: QpType, state: QpState) -> Mask {
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
    let retries = Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
    match (qp_type, state) {
        (QpType::Ud, QpState::Init) => Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY,
        (_, QpState::Init) => Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS,
        (QpType::Rc, QpState::Rtr) => path | Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER,
        (QpType::Uc, QpState::Rtr) => path,
        (QpType::Rc, QpState::Rts) => Mask::SQ_PSN | Mask::MAX_QP_RD_ATOMIC | retries,
        (_, QpState::Rts) => Mask::SQ_PSN,
        _ => Mask::empty(),
    }
}
