//! The queue pair state machine: which attributes each transition needs, and which it allows.

use crate::{QpAttr, QpAttrMask as Mask, QpState, QpType};

impl QpAttr {
    /// Checks that these attributes are a legal change for a queue pair in state `from`, and
    /// returns the state that it leads to. The error lists what is missing and what is surplus.
    pub fn check_transition(&self, qp_type: QpType, from: QpState) -> Result<QpState, String> {
        let to = self.state.unwrap_or(from);
        let Some((required, optional)) = rule(qp_type, from, to) else {
            return Err("there is no such transition".into());
        };
        let given = self.mask() - Mask::STATE;
        if given.contains(required) && (required | optional).contains(given) {
            return Ok(to);
        }
        let problems: Vec<String> =
            [("missing", required - given), ("surplus", given - required - optional)]
                .into_iter()
                .filter(|(_, mask)| !mask.is_empty())
                .map(|(problem, mask)| format!("{problem} {}", names(mask)))
                .collect();
        Err(problems.join("; "))
    }
}

fn names(mask: Mask) -> String {
    mask.iter_names().map(|(name, _)| name).collect::<Vec<_>>().join(", ")
}

/// The required and the optional attributes of a transition, if it exists.
fn rule(qp_type: QpType, from: QpState, to: QpState) -> Option<(Mask, Mask)> {
    use QpState::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};

    let none = Mask::empty();
    let only = |applies: bool, mask: Mask| if applies { mask } else { none };
    let asks = |mask| only(matches!(qp_type, QpType::Rc | QpType::XrcSend), mask);
    let answers = |mask| only(matches!(qp_type, QpType::Rc | QpType::XrcRecv), mask);
    let reliable = |mask| asks(mask) | answers(mask);
    let connected = |mask| only(qp_type != QpType::Ud, mask);
    let admission = connected(Mask::ACCESS_FLAGS) | only(qp_type == QpType::Ud, Mask::QKEY);
    let identity = Mask::PKEY_INDEX | Mask::PORT | admission;
    let migration = connected(Mask::ALT_PATH | Mask::PATH_MIG_STATE);
    let requester =
        reliable(Mask::TIMEOUT) | asks(Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC);
    let responder = answers(Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER);
    let running = Mask::CUR_STATE | admission | migration | answers(Mask::MIN_RNR_TIMER);

    Some(match (from, to) {
        (_, Reset) => (none, none),
        (Reset, Init) => (identity, none),
        (Reset, _) => return None,
        (_, Error) => (none, none),
        (Init, Init) => (none, identity),
        (Init, Rtr) => (
            connected(Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN) | responder,
            Mask::PKEY_INDEX | admission | connected(Mask::ALT_PATH),
        ),
        (Rtr, Rts) => (Mask::SQ_PSN | requester, running),
        (Rts | Sqd, Rts) => (none, running),
        (Rts, Sqd) => (none, Mask::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => {
            let path = Mask::PKEY_INDEX | connected(Mask::AV) | reliable(Mask::PORT) | migration;
            (none, path | admission | requester | responder)
        }
        (Sqe, Rts) => (none, Mask::CUR_STATE | admission),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AhAttr, Mtu, Psn, QKey, Qpn};

    #[test]
    fn a_refusal_lists_what_is_missing_and_what_is_surplus() {
        let attr = QpAttr::new()
            .state(QpState::Rtr)
            .av(AhAttr::default())
            .path_mtu(Mtu::Mtu1024)
            .dest_qpn(Qpn::new(2))
            .rq_psn(Psn::new(0));
        assert_eq!(attr.check_transition(QpType::Uc, QpState::Init), Ok(QpState::Rtr));
        assert_eq!(
            attr.qkey(QKey(1)).check_transition(QpType::Rc, QpState::Init).unwrap_err(),
            "missing MIN_RNR_TIMER, MAX_DEST_RD_ATOMIC; surplus QKEY"
        );
    }

    #[test]
    fn a_mask_without_state_is_a_self_transition() {
        assert_eq!(QpAttr::new().check_transition(QpType::Rc, QpState::Rts), Ok(QpState::Rts));
        assert!(QpAttr::new().check_transition(QpType::Rc, QpState::Rtr).is_err());
    }
}
