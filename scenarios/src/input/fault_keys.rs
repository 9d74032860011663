//! The keys of a fault.

use std::time::Duration;

use serde_json::{Value, json};
use verbsim_sim::{Call, Decision, Packets, Quirk, SimError};
use verbsim_verbs::Errno;

use super::error::Result;
use super::node::Node;
use super::object::{Inline, keys, types};
use super::scalars::{Bandwidth, Flag, Id, Integer, Ordinal, Reference, Share, Span, Time};
use super::schema::{self, Definitions};
use super::shape::{List, OneOrList, Placed, Shape, as_printed, keywords, shapes};
use super::suggest::unknown;
use super::units;

types! {
    pub(super) enum Type: "fault type" {
        /// Packets are dropped.
        "loss" => Loss(Loss),
        /// Packets arrive twice.
        "duplicate" => Duplicate(PerPacket),
        /// Packets are held back, and later ones pass them.
        "reorder" => Reorder(Reorder),
        /// Packets are late, and keep their order.
        "delay" => Delay(Delay),
        /// Packets fail their ICRC, and the receiver discards them.
        "corrupt" => Corrupt(PerPacket),
        /// No packets pass between the groups.
        "partition" => Partition(Partition),
        /// Ports go down, then up, with their events; or a link between switches does.
        "link_down" => LinkDown(LinkDown),
        /// All the links of a switch go down.
        "switch_down" => SwitchDown(SwitchDown),
        /// A link runs at a lower rate.
        "degrade" => Degrade(Degrade),
        /// Ports send pause frames without end.
        "pause_storm" => PauseStorm(PauseStorm),
        /// The subnet manager restarts, and multicast joins are lost. It never fires on RoCE.
        "sm_restart" => SmRestart(Nothing),
        /// A host's programs end, its adapter forgets everything, and nothing is sent.
        "crash" => Crash(Crash),
        /// Devices are unplugged.
        "device_remove" => DeviceRemove(Place),
        /// Devices fail with DEVICE_FATAL, and all their work is flushed.
        "device_fatal" => DeviceFatal(Place),
        /// A port gets a new LID, or on RoCE its GID moves to the next index.
        "address_change" => AddressChange(Place),
        /// A host's programs stop, and its adapter goes on.
        "pause" => Pause(Pause),
        /// Queue pairs fail with QP_FATAL, and their work is flushed.
        "qp_error" => QpError(QpError),
        /// Verbs or connection manager calls fail, and have no effect.
        "fail_call" => FailCall(FailCall),
        /// Legal but awkward timing.
        "timing" => Timing(Timing),
        /// Varies which thread runs next. `timing` includes it.
        "schedule" => Schedule(Schedule),
        /// A mix of faults, drawn from the seed, that a correct program survives.
        "chaos" => Chaos(Chaos),
    }
}

keys! {
    pub(super) struct Fault {
        effect: Inline<Type<'a>>,
        /// Its name in the report. By default its type and its number among that type: loss1.
        id: Option<Placed<Id>>,
        /// When it starts, or a range such as "0..5ms" from which each seed draws. By default, 0.
        at: Option<StartTime>,
        /// In place of `at`: it starts once this packet has been sent.
        after: Option<AfterPacket>,
    }

    pub(super) struct After {
        filter: Inline<Filter<'a>>,
        /// Which of the matching packets, from 1.
        nth: Ordinal = 1,
    }

    pub(super) struct Filter {
        /// The sender: host, host/device or host/device:port. By default, any.
        from: Option<Reference>,
        /// The receiver: host, host/device or host/device:port. By default, any.
        to: Option<Reference>,
        /// A link between switches that they cross, in either direction, such as leaf1-spine1.
        link: Option<Reference>,
        /// `all`, `cm`, `ack` (with NAKs), `data` (the rest), or one kind of packet.
        packets: PacketKind = "all",
    }

    pub(super) struct Choice {
        /// The share of the matches that it hits, as in 0.05 or "5%". By default, all.
        rate: Option<Placed<Share>>,
        /// In place of `rate`: the matches that it hits, from 1. Retransmissions count.
        nth: Option<Placed<OneOrList<Ordinal>>>,
        decisions: Inline<Decisions<'a>>,
    }

    pub(super) struct Decisions {
        /// The only decisions that it takes, as `shrink` writes them.
        only: Option<OneOrList<Placed<DecisionKey>, 0>>,
        /// The decisions that it leaves alone.
        except: OneOrList<Placed<DecisionKey>, 0> = [],
    }

    pub(super) struct Lasting {
        /// How long it lasts. By default, to the end.
        span as "for": Option<Span>,
    }

    pub(super) struct PerPacket {
        choice: Inline<Choice<'a>>,
        filter: Inline<Filter<'a>>,
        lasting: Inline<Lasting<'a>>,
    }

    pub(super) struct PerCall {
        /// Whose calls: host or host/device. By default, all hosts'.
        host: Option<Reference>,
        lasting: Inline<Lasting<'a>>,
    }

    pub(super) struct Place {
        /// Where it strikes: host, host/device or host/device:port.
        host: Reference,
    }

    pub(super) struct Nothing {}

    pub(super) struct Loss {
        shared: Inline<PerPacket<'a>>,
        /// With a `rate`: the mean number of packets lost in a row.
        burst: Option<Burst>,
    }

    pub(super) struct Reorder {
        shared: Inline<PerPacket<'a>>,
        /// The longest that a packet is held back.
        by: Span = "10us",
    }

    pub(super) struct Delay {
        shared: Inline<PerPacket<'a>>,
        /// How late a packet is.
        by: Option<Time>,
        /// The most that is added to `by` at random.
        jitter: Option<Time>,
    }

    pub(super) struct Partition {
        /// Two or more lists of places, as in [["a"], ["b", "c"]].
        groups: Placed<List<List<Reference>, 0>>,
        /// Whether only packets from the first group to the second are stopped.
        one_way: Flag = false,
        lasting: Inline<Lasting<'a>>,
    }

    pub(super) struct Rounds {
        lasting: Inline<Lasting<'a>>,
        /// With `for`: it strikes again this long after each start, so that a link flaps.
        every: Option<Placed<Span>>,
        /// With `every`: how often it strikes in all. By default, 10 times.
        times: Option<Placed<Integer<u32, 1, 1_000_000>>>,
    }

    pub(super) struct LinkDown {
        /// Whose links: host, host/device or host/device:port.
        host: Option<Reference>,
        /// In place of `host`: a link between switches, such as leaf1-spine1.
        link: Option<Reference>,
        rounds: Inline<Rounds<'a>>,
    }

    pub(super) struct SwitchDown {
        /// Its name, such as spine1.
        switch: Reference,
        rounds: Inline<Rounds<'a>>,
    }

    pub(super) struct Degrade {
        shared: Inline<LinkDown<'a>>,
        /// The rate that is left.
        bandwidth: Bandwidth,
    }

    pub(super) struct PauseStorm {
        place: Inline<Place<'a>>,
        rounds: Inline<Rounds<'a>>,
    }

    pub(super) struct Crash {
        /// The host that crashes.
        host: Reference,
        /// How long until its programs run anew. By default, they never do.
        restart_after: Option<Time>,
    }

    pub(super) struct Pause {
        /// The host whose programs stop.
        host: Reference,
        rounds: Inline<Rounds<'a>>,
    }

    pub(super) struct QpError {
        place: Inline<Place<'a>>,
        /// Which of the host's queue pairs, by creation, from 1. By default, all.
        nth: Option<OneOrList<Ordinal>>,
    }

    pub(super) struct FailCall {
        choice: Inline<Choice<'a>>,
        /// C names, such as ibv_reg_mr. By default, all that can fail and release nothing.
        call: Option<OneOrList<CallName>>,
        /// A name, or its number on Linux. By default, ENOMEM.
        errno: Option<ErrnoName>,
        shared: Inline<PerCall<'a>>,
    }

    pub(super) struct Timing {
        /// The kinds of awkward timing. By default, all but `late_cm_error`.
        quirks: Option<OneOrList<QuirkName>>,
        /// The longest that a thread is descheduled. By default, 1ms.
        by: Option<Span>,
        decisions: Inline<Decisions<'a>>,
        shared: Inline<PerCall<'a>>,
    }

    pub(super) struct Chaos {
        /// How long its losses may keep the run waiting in all. By default, 10s or a quarter of the timeout.
        by: Option<Time>,
        decisions: Inline<Decisions<'a>>,
        shared: Inline<PerCall<'a>>,
    }

    pub(super) struct Schedule {
        /// The longest that a thread loses the processor, if that is to be less than 200us.
        by: Option<Span>,
        decisions: Inline<Decisions<'a>>,
        shared: Inline<PerCall<'a>>,
    }
}

keywords! {
    PacketKind: Packets = "kind of packet", as_printed(Packets::all());
    QuirkName: Quirk = "kind of timing", as_printed(Quirk::ALL.iter().copied());
}

shapes! {
    DecisionKey: Decision = decision, json!({ "type": "string" });
    Burst: f64 = burst, json!({ "anyOf": [
        { "type": "number", "minimum": 1, "maximum": LONGEST_BURST }, schema::quoted_number(),
    ] });
    /// A call has other names too, such as one without its prefix.
    CallName: Call = call, json!({ "type": "string", "examples": Vec::from_iter(call_names()) });
    ErrnoName: Errno = errno, json!({ "anyOf": [
        schema::words(named_errnos().map(|errno| errno.to_string())),
        { "type": "integer", "minimum": 1, "maximum": LAST_ERRNO },
        schema::quoted_number(),
    ] });
}

const LONGEST_BURST: f64 = 1e9;
const LAST_ERRNO: i32 = 4095;

/// An [`After`], with advice for those who write a time.
pub(super) enum AfterPacket {}

impl<'a> Shape<'a> for AfterPacket {
    type Value = After<'a>;

    fn read(node: Node<'a>) -> Result<After<'a>> {
        let advice = "should name a packet, as in {\"nth\": 5}; for a time, use \"at\"";
        if node.is_object() { After::read(node) } else { Err(node.invalid(advice)) }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        After::schema(definitions)
    }
}

/// A time or a range, as the first and the last time that it may be.
pub(super) enum StartTime {}

impl Shape<'_> for StartTime {
    type Value = [Duration; 2];

    fn read(node: Node<'_>) -> Result<Self::Value> {
        start_time(node)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let range = json!({ "type": "string", "pattern": r"\.\.", "examples": ["0..5ms"] });
        json!({ "anyOf": [Time::schema(definitions), range] })
    }
}

fn start_time(node: Node<'_>) -> Result<[Duration; 2]> {
    let Some((first, last)) = node.text().ok().and_then(|text| text.split_once("..")) else {
        return Time::read(node).map(|time| [time; 2]);
    };
    if last.starts_with('.') {
        // The third could be a decimal point.
        return Err(
            node.invalid("is ambiguous; a range has two dots, as in \"0..5ms\" or \"0..0.5ms\"")
        );
    }
    match [first, last].map(|text| super::parse_time(text.trim())) {
        [Ok(first), Ok(last)] if first <= last => Ok([first, last]),
        [Ok(_), Ok(_)] => Err(node.invalid("ends before it begins")),
        [Err(why), _] | [_, Err(why)] => Err(node.problem(format!("in this range, {why}"))),
    }
}

fn decision(node: Node<'_>) -> Result<Decision> {
    node.text()?.trim().parse().map_err(|error: SimError| node.problem(error.to_string()))
}

fn burst(node: Node<'_>) -> Result<f64> {
    match node.quantity(units::number)? {
        length @ 1.0..=LONGEST_BURST => Ok(length),
        _ => Err(node.invalid("is out of range; use a mean length of 1 to 1e9 packets")),
    }
}

fn call_names() -> impl Iterator<Item = &'static str> {
    Call::ALL.iter().filter(|call| call.can_fail()).map(|call| call.name())
}

fn call(node: Node<'_>) -> Result<Call> {
    let name = node.text()?.trim();
    match name.to_lowercase().parse::<Call>() {
        Ok(call) if call.can_fail() => Ok(call),
        Ok(_) => Err(node.invalid("has no way to report a failure")),
        Err(_) => Err(node.problem(unknown("call", name, call_names()))),
    }
}

/// Linux has no name for any above 133.
fn named_errnos() -> impl Iterator<Item = Errno> {
    (1..=133).map(Errno).filter(|errno| errno.to_string().starts_with('E'))
}

fn errno(node: Node<'_>) -> Result<Errno> {
    if node.text().is_ok_and(|text| text.trim().starts_with(char::is_alphabetic)) {
        return node.one_of("errno", named_errnos());
    }
    node.within(node.quantity(units::integer)?, 1..=LAST_ERRNO, "").map(Errno)
}
