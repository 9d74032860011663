//! Every way in which the comparison gives in to a target. Each belongs to one quirk of the table.

use std::time::Duration;

use verbsim_verbs::raw::SendFlags;
use verbsim_verbs::{Errno, QpState, QpType, Result, WcStatus};

use super::executor::Executor;
use super::observation::Observation;
use super::sequence::{Flaw, Op, Side, Step, Work};
use crate::softroce::Quirk;

#[derive(Debug)]
pub struct Allowances<'a>(pub &'a [Quirk]);

impl Allowances<'_> {
    fn has(&self, quirk: Quirk) -> bool {
        self.0.contains(&quirk)
    }

    /// What remains of a step without all that a quirk would send down another path on the target.
    /// Adds to `left_out` the quirk behind each request that goes.
    pub fn trim(
        &self,
        step: &Step,
        executor: &Executor<'_>,
        left_out: &mut Vec<Quirk>,
    ) -> Option<Step> {
        let avoided = match step {
            Step::Post(side, list) => {
                let mut list = list.clone();
                // Whether a request is suspect depends on the others, so each cut starts afresh.
                while let Some((at, quirk)) = self.first_suspect(*side, &list, executor) {
                    list.remove(at);
                    left_out.push(quirk);
                }
                return (!list.is_empty()).then_some(Step::Post(*side, list));
            }
            Step::Receive(side, _) => {
                self.has(Quirk::NoFlushOfNewReceives) && executor[*side].state == QpState::Error
            }
            Step::Modify(_, None, _) => self.has(Quirk::UncheckedWithoutState),
            _ => false,
        };
        (!avoided).then(|| step.clone())
    }

    fn first_suspect(
        &self,
        side: Side,
        list: &[Work],
        executor: &Executor<'_>,
    ) -> Option<(usize, Quirk)> {
        (0..list.len()).find_map(|at| {
            let quirk = self.0.iter().find(|quirk| provokes(**quirk, at, side, list, executor))?;
            Some((at, *quirk))
        })
    }

    /// Turns what the simulator showed into what a device with these quirks shows.
    pub fn imitate(
        &self,
        step: &Step,
        executor: &mut Executor<'_>,
        seen: &mut Observation,
    ) -> Result<()> {
        for side in [Side::A, Side::B] {
            if self.has(Quirk::NoSqe) && executor[side].state == QpState::Sqe {
                executor[side].end.enter(QpState::Error)?;
                executor.observe_after(Duration::from_millis(1), seen)?;
            }
        }
        if let (Step::Post(..), Some((_, errno @ Errno::ENOMEM))) = (step, &mut seen.refusal)
            && self.has(Quirk::ExcessGivesEinval)
        {
            *errno = Errno::EINVAL;
        }
        self.imitate_sends(Side::A, executor, seen);
        self.imitate_sends(Side::B, executor, seen);
        self.imitate_receives(seen);
        Ok(())
    }

    fn imitate_sends(&self, side: Side, executor: &Executor<'_>, seen: &mut Observation) {
        let peers_receives = &seen.ends[side.peer() as usize].receives;
        let overflowed =
            peers_receives.iter().any(|done| done.status == WcStatus::LocalLengthError);
        for done in &mut seen.ends[side as usize].sends {
            let fetches = executor[side].posted[done.id as usize - 1].op.fetches();
            let (quirk, status) = match done.status {
                WcStatus::LocalProtectionError if fetches => continue,
                WcStatus::LocalProtectionError
                | WcStatus::LocalQpOperationError
                | WcStatus::MwBindError => (Quirk::LocalErrorsAreFlushes, WcStatus::Flushed),
                WcStatus::RemoteInvalidRequest if overflowed => {
                    (Quirk::ShortReceive, WcStatus::RemoteOperationError)
                }
                _ => continue,
            };
            if self.has(quirk) {
                done.status = status;
            }
        }
    }

    fn imitate_receives(&self, seen: &mut Observation) {
        for done in seen.ends.iter_mut().flat_map(|end| &mut end.receives) {
            done.invalidated &= !self.has(Quirk::NoInvalidateFlag);
            let (quirk, status) = match done.status {
                WcStatus::LocalLengthError => {
                    (Quirk::ShortReceive, WcStatus::LocalQpOperationError)
                }
                WcStatus::LocalProtectionError => {
                    (Quirk::BadReceiveKey, WcStatus::LocalQpOperationError)
                }
                WcStatus::LocalAccessError => {
                    (Quirk::WriteWithImmediateStatus, WcStatus::RemoteAccessError)
                }
                _ => continue,
            };
            if self.has(quirk) {
                done.status = status;
            }
        }
    }
}

/// Whether a request of `list` may run into a quirk in a way that cannot be imitated.
fn provokes(quirk: Quirk, at: usize, side: Side, list: &[Work], executor: &Executor<'_>) -> bool {
    let (own, peer, qp_type) = (&executor[side], &executor[side.peer()], executor.setup.qp_type);
    let (alone, mtu) = (executor.runs_alone(side, list), executor.setup.mtu.bytes());
    let work = &list[at];
    match quirk {
        Quirk::HeldSendsStall => own.state == QpState::Sqd,
        Quirk::FenceBlocksResending => {
            work.op.fetches()
                && list[..=at].iter().any(|work| work.flags.contains(SendFlags::FENCE))
        }
        // The failure would flush the requests before it too.
        Quirk::LocalErrorsAreFlushes => {
            let bad_source = work.local.flaw.is_some_and(|flaw| flaw != Flaw::Excess);
            let may_fail = bad_source && !work.op.fetches() || work.op == Op::Bind;
            !alone && (may_fail || !work.op.suits(qp_type))
        }
        Quirk::ShortReceive => {
            let reachable = if alone { 1 } else { usize::MAX };
            let short = peer.receives.iter().take(reachable).any(|room| room.len < work.local.len);
            qp_type == QpType::Uc && matches!(work.op, Op::Send(_)) && short
        }
        Quirk::UcStuckInWrite => {
            let long = matches!(work.op, Op::Write(Some(_))) && work.local.len > mtu;
            let wanted = list.iter().filter(|work| work.op.needs_receive()).count();
            qp_type == QpType::Uc && long && peer.receives.len() < wanted
        }
        Quirk::OversizedDatagram => {
            qp_type == QpType::Ud && work.local.len > own.end.host.port.active_mtu.bytes()
        }
        Quirk::AtomicsCheckedAtPost => {
            work.op.is_atomic() && (work.local.len != 8 || !work.remote.at.is_multiple_of(8))
        }
        Quirk::FailedBindLosesKey => work.op == Op::Bind && own.state != QpState::Rts,
        Quirk::NoInvalidateOnUc => qp_type == QpType::Uc && work.op == Op::Invalidate,
        Quirk::BindCheckedAtPost => qp_type == QpType::Ud && work.op == Op::Bind,
        Quirk::InvalidateCrashes => match work.op {
            Op::Invalidate => !(alone && own.window.bound),
            Op::SendInvalidate => !(alone && peer.window.bound),
            _ => false,
        },
        _ => false,
    }
}
