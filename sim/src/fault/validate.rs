//! Refusing faults that make no sense.

use super::spec::{Choice, Effect, Start};
use crate::decision::Subject;
use crate::{Decision, Fault, PacketFilter};

impl Fault {
    /// Whether this is the kind of decision that it makes.
    #[doc(hidden)]
    pub fn could_take(&self, decision: &Decision) -> bool {
        match decision.point.subject {
            Subject::Packet(_) => self.effect.is_per_packet(),
            Subject::Failure(_) => self.effect == Effect::FailCall,
            subject => subject.quirk().is_some_and(|quirk| self.effect.has_quirk(quirk)),
        }
    }

    /// Says what is wrong with it, leaving aside the places that it names.
    pub(crate) fn check(&self) -> Result<(), String> {
        let effect = &self.effect;
        let (fails_calls, is_timing) = (*effect == Effect::FailCall, *effect == Effect::Timing);
        let has_quirks = is_timing || *effect == Effect::Schedule;
        let lasts = self.decides()
            || matches!(
                effect,
                Effect::Partition { .. } | Effect::LinkDown { .. } | Effect::Pause { .. }
            );
        let counts = self.decides() && !has_quirks || matches!(effect, Effect::QpError { .. });
        let settings = [
            ("a choice of packets", self.filter != PacketFilter::default(), effect.is_per_packet()),
            ("nth", matches!(self.choice, Choice::Nth(_)), counts),
            (
                "a list of decisions",
                self.decisions().is_some() || !self.except.is_empty(),
                self.decides(),
            ),
            ("on", self.on.is_some(), effect.touches_calls()),
            ("calls", self.calls.is_some(), fails_calls),
            ("errno", self.errno.is_some(), fails_calls),
            ("quirks", self.quirks.is_some(), is_timing),
            ("by", self.by.is_some(), has_quirks),
            ("a duration", self.lasting.is_some(), lasts),
            ("burst", self.burst.is_some(), *effect == Effect::Loss),
            ("one_way", self.one_way, matches!(effect, Effect::Partition { .. })),
            ("restart_after", self.restart_after.is_some(), matches!(effect, Effect::Crash { .. })),
        ];
        if let Some((setting, ..)) = settings.iter().find(|(_, given, applies)| *given && !applies)
        {
            return Err(format!("{setting} does not apply to {}", effect.name()));
        }
        let mut listed = self.decisions().into_iter().flatten().chain(&self.except);
        if let Some(decision) = listed.find(|decision| !self.could_take(decision)) {
            return Err(format!("{decision:?} is not a decision that {} makes", effect.name()));
        }
        if let Some(call) = self.calls.iter().flatten().find(|call| !call.can_fail()) {
            return Err(format!("{call} has no way to report a failure"));
        }
        if let Some(errno) = self.errno.filter(|errno| errno.0 <= 0) {
            return Err(format!("{errno} is not positive"));
        }
        let nth_zero = matches!(&self.choice, Choice::Nth(ordinals) if ordinals.contains(&0));
        if nth_zero || matches!(self.start, Start::After { nth: 0, .. }) {
            return Err("nth counts from 1".into());
        }
        if let Choice::Rate(rate) = self.choice
            && !(0.0..=1.0).contains(&rate)
        {
            return Err(format!("the rate {rate} is not between 0 and 1"));
        }
        if let Some(burst) = self.burst.filter(|burst| !(1.0..=1e9).contains(burst)) {
            return Err(format!("the mean burst length {burst} is not between 1 and 1e9"));
        }
        match effect {
            Effect::Partition { groups }
                if groups.len() < 2 || groups.iter().any(Vec::is_empty) =>
            {
                Err("a partition needs at least two groups, none of them empty".into())
            }
            Effect::Partition { groups } if self.one_way && groups.len() != 2 => {
                Err("a one-way partition needs exactly two groups".into())
            }
            _ => Ok(()),
        }
    }
}
