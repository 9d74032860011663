//! Faults as Rust source, for pasting into a test.

use std::collections::BTreeSet;
use std::fmt::{Debug, Write};
use std::time::Duration;

use super::spec::{Effect, Harm, Picks, Start, Strike};
use super::{Fault, PacketFilter};
use crate::{Decision, Packets};

/// Prints as the expression that makes the fault.
pub(crate) struct Source<'a>(pub &'a Fault);

/// A builder's method, and its argument if it is called.
type Setting = (&'static str, Option<String>);

verbsim_abi::prints!(Display for Source<'_>: |it, f| {
    let Fault { effect, id, start, lasting, repeat, misuse: _ } = it.0;
    let (picks, except) = effect.choice().map(|it| (&it.picks, &it.except)).unzip();
    let rate = if let Some(Picks::Rate(rate)) = picks { *rate } else { 1.0 };
    let (arguments, own) = parts(effect, rate);
    write!(f, "Fault::{}({arguments})", effect.name())?;
    let shared = [
        match start {
            Start::At(time) => ("at", (!time.is_zero()).then(|| duration(*time))),
            Start::Between(first, last) => ("between", Some(format!("{}, {}", duration(*first), duration(*last)))),
        Start::After { filter, nth } => (
                "after",
                Some(format!("PacketFilter::default(){}, {nth}", calls(picker(filter)))),
            ),
        },
        ("lasting", lasting.map(duration)),
        ("repeat", repeat.map(|(period, times)| format!("{}, {times}", duration(period)))),
        ("nth", if let Some(Picks::Nth(all)) = picks { Some(list(all, debug)) } else { None }),
        ("only", it.0.decisions().map(decisions)),
        ("except", except.filter(|except| !except.is_empty()).map(decisions)),
    ];
    f.write_str(&calls([("id", id.as_ref().map(debug))].into_iter().chain(own).chain(shared)))
});

/// The arguments of an effect's constructor, and the settings that are its own.
fn parts(effect: &Effect, rate: f64) -> (String, Vec<Setting>) {
    let on = ("on", effect.place().map(debug));
    match effect {
        Effect::Packets { harm, filter, .. } => {
            let (times, burst) = match *harm {
                Harm::Loss { burst } => (vec![], burst),
                Harm::Reorder { by } => (vec![by], None),
                Harm::Delay { by, jitter } => (vec![by, jitter], None),
                _ => (vec![], None),
            };
            let times: String = times.iter().map(|time| format!(", {}", duration(*time))).collect();
            (debug(rate) + &times, [&picker(filter)[..], &[("burst", burst.map(debug))]].concat())
        }
        Effect::Partition { groups, one_way } => {
            let groups = list(groups, |group| format!("vec!{group:?}"));
            (groups, vec![("one_way", one_way.then(String::new))])
        }
        Effect::FailCall { calls, errno, .. } => {
            let calls = ("calls", calls.as_ref().map(|calls| variants("Call", calls)));
            (debug(rate), vec![on, calls, ("errno", errno.map(|it| format!("Errno({})", it.0)))])
        }
        Effect::Timing { quirks, by, .. } => {
            let quirks = ("quirks", quirks.as_ref().map(|quirks| variants("Quirk", quirks)));
            (String::new(), vec![on, quirks, ("by", by.map(duration))])
        }
        Effect::Schedule { by, .. } | Effect::Chaos { by, .. } => {
            (String::new(), vec![on, ("by", by.map(duration))])
        }
        Effect::Strike { strike, .. } => {
            let own = match strike {
                Strike::Crash { restart_after } => {
                    vec![("restart_after", restart_after.map(duration))]
                }
                Strike::Degrade { bandwidth } => {
                    return (format!("{}, {bandwidth}", on.1.unwrap_or_default()), vec![]);
                }
                Strike::QpError { nth } => vec![("nth", nth.as_ref().map(|all| list(all, debug)))],
                _ => vec![],
            };
            (on.1.unwrap_or_default(), own)
        }
    }
}

fn calls(settings: impl IntoIterator<Item = Setting>) -> String {
    settings.into_iter().filter_map(|(name, value)| Some(format!(".{name}({})", value?))).collect()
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

fn picker(PacketFilter { from, to, link, packets: kind }: &PacketFilter) -> [Setting; 4] {
    let kind = (*kind != Packets::All).then(|| packets(*kind));
    let [from, to, link] = [from, to, link].map(|name| name.as_ref().map(debug));
    [("from", from), ("to", to), ("link", link), ("packets", kind)]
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
            Fault::crash("b").restart_after(Duration::from_secs(1)).at(Duration::from_millis(5));
            Fault::qp_error("b").nth([2]);
            Fault::link_down("a").after(PacketFilter::default().from("a"), 4);
            Fault::pause("a").after(PacketFilter::default().to("b").packets(Packets::Cm), 1);
            Fault::fail_call(0.1).on("a").calls([Call::RegMr]).errno(Errno(22));
            Fault::timing().quirks([Quirk::Stall]).by(Duration::from_micros(9)).only([]);
            Fault::schedule().on("a").by(Duration::from_micros(9));
            Fault::chaos().on("a").by(Duration::from_secs(1));
            Fault::sm_restart();
        }
    }
}
