//! Faults as Rust source, for pasting into a test.

use std::collections::BTreeSet;
use std::fmt::{self, Debug, Write};
use std::time::Duration;

use crate::fault::{Choice, Effect, Start};
use crate::{Decision, Fault, PacketFilter, Packets};

/// Prints as the expression that makes the fault.
pub(super) struct Source<'a>(pub &'a Fault);

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // With no `..`, a new setting cannot be forgotten here.
        let Fault {
            effect,
            id,
            start,
            lasting,
            filter,
            choice,
            except,
            burst,
            one_way,
            restart_after,
            on,
            calls,
            errno,
            quirks,
            by,
        } = self.0;
        let rate = if let Choice::Rate(rate) = choice { *rate } else { 1.0 };
        write!(f, "Fault::{}({})", effect.name(), arguments(effect, rate))?;
        let (at, after) = match start {
            Start::At(time) => (Some(*time).filter(|time| !time.is_zero()), None),
            Start::After { filter, nth } => (None, Some(format!("{}, {nth}", picker(filter)))),
        };
        let settings = [
            ("id", id.as_ref().map(debug)),
            ("on", on.as_ref().map(debug)),
            ("from", filter.from.as_ref().map(debug)),
            ("to", filter.to.as_ref().map(debug)),
            ("packets", (filter.packets != Packets::All).then(|| packets(filter.packets))),
            ("calls", calls.as_ref().map(|calls| variants("Call", calls))),
            ("errno", errno.map(|errno| format!("Errno({})", errno.0))),
            ("quirks", quirks.as_ref().map(|quirks| variants("Quirk", quirks))),
            ("by", by.map(duration)),
            ("burst", burst.map(debug)),
            ("one_way", one_way.then(String::new)),
            ("at", at.map(duration)),
            ("after", after),
            ("lasting", lasting.map(duration)),
            ("restart_after", restart_after.map(duration)),
            ("nth", if let Choice::Nth(all) = choice { Some(list(all, debug)) } else { None }),
            ("only", self.0.decisions().map(decisions)),
            ("except", (!except.is_empty()).then(|| decisions(except))),
        ];
        let mut given = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given.try_for_each(|(name, value)| write!(f, ".{name}({value})"))
    }
}

fn arguments(effect: &Effect, rate: f64) -> String {
    match effect {
        Effect::Loss | Effect::Duplicate | Effect::Corrupt | Effect::Hold | Effect::FailCall => {
            debug(rate)
        }
        Effect::Reorder { by } => format!("{rate:?}, {}", duration(*by)),
        Effect::Delay { by, jitter } => {
            format!("{rate:?}, {}, {}", duration(*by), duration(*jitter))
        }
        Effect::Partition { groups } => list(groups, |group| format!("vec!{group:?}")),
        Effect::Crash { host: place }
        | Effect::Pause { host: place }
        | Effect::LinkDown { place }
        | Effect::DeviceRemove { place }
        | Effect::DeviceFatal { place }
        | Effect::AddressChange { place }
        | Effect::QpError { place } => debug(place),
        Effect::SmRestart | Effect::Timing | Effect::Schedule => String::new(),
    }
}

fn debug(value: impl Debug) -> String {
    format!("{value:?}")
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    format!("[{}]", items.into_iter().map(show).collect::<Vec<_>>().join(", "))
}

fn variants(name: &str, set: &BTreeSet<impl Debug>) -> String {
    list(set, |variant| format!("{name}::{variant:?}"))
}

fn decisions(set: &BTreeSet<Decision>) -> String {
    if set.is_empty() {
        return "[]".into();
    }
    let mut text = String::from("[");
    for decision in set {
        let _ = write!(text, "\n            {:?},", decision.to_string());
    }
    text + "\n        ].map(|text| text.parse().unwrap())"
}

fn packets(packets: Packets) -> String {
    match packets {
        Packets::Kind(kind) => format!("{:?}.parse().unwrap()", kind.to_string()),
        class => format!("Packets::{class:?}"),
    }
}

fn picker(PacketFilter { from, to, packets: kind }: &PacketFilter) -> String {
    let settings = [
        from.as_ref().map(|place| format!(".from({place:?})")),
        to.as_ref().map(|place| format!(".to({place:?})")),
        (*kind != Packets::All).then(|| format!(".packets({})", packets(*kind))),
    ];
    format!("PacketFilter::default(){}", settings.into_iter().flatten().collect::<String>())
}

fn duration(time: Duration) -> String {
    let units = [("secs", 1_000_000_000), ("millis", 1_000_000), ("micros", 1000)];
    let nanos = time.as_nanos();
    let (unit, size) =
        units.into_iter().find(|(_, size)| nanos.is_multiple_of(*size)).unwrap_or(("nanos", 1));
    format!("Duration::from_{unit}({})", nanos / size)
}

#[cfg(test)]
mod tests {
    use verbsim_verbs::Errno;

    use super::*;
    use crate::{Call, Quirk};

    /// Each expression is compiled, so what prints as itself can be pasted.
    macro_rules! prints_as_written {
        ($($fault:expr;)*) => {$({
            let squeeze = |text: &str| text.split_whitespace().collect::<String>();
            assert_eq!(squeeze(&Source(&$fault).to_string()), squeeze(stringify!($fault)));
        })*};
    }

    #[test]
    fn faults_print_as_the_code_that_makes_them() {
        prints_as_written! {
            Fault::loss(0.02).id("a \"b\"").from("a").to("b").packets(Packets::Ack).burst(3.0);
            Fault::loss(1.0).only(["rc_send_only from=a to=b message=3",].map(|text| text.parse().unwrap()));
            Fault::duplicate(1.0).packets("cm_rtu".parse().unwrap()).nth([1, 5]);
            Fault::delay(0.5, Duration::from_micros(1500), Duration::from_nanos(7));
            Fault::partition([vec!["a"], vec!["b", "c"]]).one_way().lasting(Duration::from_secs(2));
            Fault::crash("b").at(Duration::from_millis(5)).restart_after(Duration::from_secs(1));
            Fault::link_down("a").after(PacketFilter::default().from("a"), 4);
            Fault::pause("a").after(PacketFilter::default().to("b").packets(Packets::Cm), 1);
            Fault::fail_call(0.1).on("a").calls([Call::RegMr]).errno(Errno(22));
            Fault::timing().quirks([Quirk::Stall]).by(Duration::from_micros(9)).only([]);
            Fault::schedule().on("a").by(Duration::from_micros(9));
            Fault::sm_restart();
        }
    }
}
