//! Refusing faults that make no sense.

use super::Fault;
use super::spec::{Effect, Harm, Picks, Start, Strike};
use crate::Decision;
use crate::decision::Subject;

impl Fault {
    /// Whether this is the kind of decision that it makes.
    pub fn could_take(&self, decision: &Decision) -> bool {
        match (decision.point.subject, &self.effect) {
            (Subject::Packet(_), effect) => {
                matches!(effect, Effect::Packets { .. } | Effect::Chaos { .. })
            }
            (Subject::Failure(_), effect) => matches!(effect, Effect::FailCall { .. }),
            (_, Effect::Timing { .. }) => true,
            (subject, effect) => subject.quirk().and_then(|quirk| effect.longest(quirk)).is_some(),
        }
    }

    /// Says what is wrong with it, leaving aside the places that it names.
    pub(super) fn check(&self) -> Result<(), String> {
        let (effect, choice) = (&self.effect, self.effect.choice());
        let duration = self.lasting.filter(|_| !effect.lasts()).map(|_| "a duration");
        let can_repeat = matches!(effect, Effect::Strike { .. }) && effect.lasts();
        let repeat = self.repeat.filter(|_| !can_repeat).map(|_| "a repeat");
        if let Some(setting) = self.misuse.or(duration).or(repeat) {
            return Err(format!("{setting} does not apply to {}", effect.name()));
        }
        if matches!(self.start, Start::Between(first, last) if first > last) {
            return Err("the range of its start ends before it begins".into());
        }
        match self.repeat {
            Some((_, 0)) => return Err("it is repeated 0 times".into()),
            Some((period, _)) if self.lasting.is_none_or(|lasting| lasting >= period) => {
                return Err("to repeat, it must last for less than its period".into());
            }
            _ => {}
        }
        let except = choice.into_iter().flat_map(|choice| &choice.except);
        let mut listed = self.decisions().into_iter().flatten().chain(except);
        if let Some(decision) = listed.find(|decision| !self.could_take(decision)) {
            return Err(format!("{decision:?} is not a decision that {} makes", effect.name()));
        }
        let nth_zero = match (choice.map(|choice| &choice.picks), effect) {
            (Some(Picks::Rate(rate)), _) if !(0.0..=1.0).contains(rate) => {
                return Err(format!("the rate {rate} is not between 0 and 1"));
            }
            (Some(Picks::Nth(nth)), _)
            | (_, Effect::Strike { strike: Strike::QpError { nth: Some(nth) }, .. }) => {
                nth.contains(&0)
            }
            _ => false,
        };
        if nth_zero || matches!(self.start, Start::After { nth: 0, .. }) {
            return Err("nth counts from 1".into());
        }
        effect.problem().map_or(Ok(()), Err)
    }
}

impl Effect {
    fn problem(&self) -> Option<String> {
        match self {
            Self::FailCall { errno: Some(errno), .. } if errno.0 <= 0 => {
                Some(format!("{errno} is not positive"))
            }
            Self::FailCall { calls, .. } => {
                let call = calls.iter().flatten().find(|call| !call.can_fail())?;
                Some(format!("{call} has no way to report a failure"))
            }
            Self::Packets { harm: Harm::Loss { burst }, .. } => {
                let burst = burst.filter(|burst| !(1.0..=1e9).contains(burst))?;
                Some(format!("the mean burst length {burst} is not between 1 and 1e9"))
            }
            Self::Strike { strike: Strike::Degrade { bandwidth: 0 }, .. } => {
                Some("the bandwidth is 0; use link_down".into())
            }
            Self::Partition { groups, .. }
                if groups.len() < 2 || groups.iter().any(Vec::is_empty) =>
            {
                Some("a partition needs at least two groups, none of them empty".into())
            }
            Self::Partition { groups, one_way: true } if groups.len() != 2 => {
                Some("a one-way partition needs exactly two groups".into())
            }
            _ => None,
        }
    }
}
