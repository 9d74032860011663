//! Decisions as text, which scenario files keep.

use std::str::FromStr;
use std::sync::Arc;

use verbsim_verbs::{AsyncEventKind, CmEventKind};

use super::{Decision, Point, Subject, SyncPoint};
use crate::{Call, PacketKind, Quirk, SimError};

verbsim_abi::prints!(Display for Decision: |it, f| {
    let Point { subject, numbers } = it.point;
    let (host, peer) = (escape(&it.host), escape(&it.peer));
    match subject {
        Subject::Packet(kind) => write!(f, "{kind} from={host} to={peer}"),
        Subject::Failure(call) => write!(f, "{call} host={host}"),
        Subject::AtCall(quirk, call) => write!(f, "{quirk} {call} host={host}"),
        Subject::AtQp(quirk) => write!(f, "{quirk} host={host}"),
        Subject::CmEvent(kind) => write!(f, "{} {kind} host={host}", Quirk::LateCmEvent),
        Subject::AsyncEvent(kind) => write!(f, "{} {kind} host={host}", Quirk::LateAsyncEvent),
        Subject::AtSync(point) => write!(f, "{} {point} host={host}", Quirk::Preempt),
        Subject::CmError => write!(f, "{} host={host}", Quirk::LateCmError),
    }?;
    let fields = subject.fields().iter().zip(numbers);
    let mut shown = fields.filter(|(name, value)| *value != 0 || **name == "message");
    shown.try_for_each(|(name, value)| write!(f, " {name}={value}"))
});

verbsim_abi::prints!(Debug for Decision: |it, f| write!(f, "{:?}", it.to_string()));

/// A host's name as one word.
fn escape(name: &str) -> String {
    name.replace('%', "%25").replace(' ', "%20")
}

fn unescape(name: &str) -> Arc<str> {
    name.replace("%20", " ").replace("%25", "%").into()
}

impl FromStr for Decision {
    type Err = SimError;

    fn from_str(text: &str) -> Result<Self, SimError> {
        parse(text).map_err(|problem| SimError::Config(format!("decision {text:?}: {problem}")))
    }
}

fn parse(text: &str) -> Result<Decision, String> {
    let mut words = text.split(' ').filter(|word| !word.is_empty());
    let subject = subject(&mut words)?;
    let ends: &[_] =
        if matches!(subject, Subject::Packet(_)) { &["from", "to"] } else { &["host"] };
    let names = [ends, subject.fields()].concat();
    let mut values = vec![None; names.len()];
    for word in words {
        let (name, value) = word.split_once('=').ok_or(format!("{word:?} should be KEY=VALUE"))?;
        let index = names.iter().position(|known| *known == name);
        let index = index.ok_or(format!("it has no {name:?}, only {}", names.join(", ")))?;
        if values[index].replace(value).is_some() {
            return Err(format!("{name} is given twice"));
        }
    }
    let end =
        |index: usize| values[index].map(unescape).ok_or(format!("it needs {}=", ends[index]));
    let (host, peer) = (end(0)?, end(ends.len() - 1)?);
    let mut numbers = [0; 6];
    for (index, name) in subject.fields().iter().enumerate() {
        let value = values[ends.len() + index].unwrap_or("0");
        numbers[index] = value.parse().map_err(|_| format!("{name}={value} is not a number"))?;
        if numbers[index] == 0 && matches!(*name, "nth" | "qp") {
            return Err(format!("it needs {name}=, which counts from 1"));
        }
    }
    Ok(Decision { host, peer, point: Point { subject, numbers } })
}

fn subject<'a>(words: &mut impl Iterator<Item = &'a str>) -> Result<Subject, String> {
    fn named<T: ToString>(mut all: impl Iterator<Item = T>, word: &str) -> Option<T> {
        all.find(|each| each.to_string().eq_ignore_ascii_case(word))
    }
    let first = words.next().unwrap_or_default();
    let Ok(quirk) = first.parse::<Quirk>() else {
        let packet = named(PacketKind::all(), first).map(Subject::Packet);
        let known = packet.or_else(|| first.parse().ok().map(Subject::Failure));
        return known.ok_or(format!("{first:?} is no kind of packet, call or timing"));
    };
    match quirk {
        Quirk::LateSendCompletion
        | Quirk::LateRecvCompletion
        | Quirk::LateAck
        | Quirk::TornRead
        | Quirk::TornWrite
        | Quirk::ReorderedWrite => return Ok(Subject::AtQp(quirk)),
        Quirk::LateCmError => return Ok(Subject::CmError),
        _ => {}
    }
    let second = words.next().unwrap_or_default();
    let subject = match quirk {
        Quirk::Preempt => {
            let point = named(SyncPoint::ALL.iter().copied(), second);
            return point.map(Subject::AtSync).ok_or_else(|| {
                let known: Vec<_> = SyncPoint::ALL.iter().map(ToString::to_string).collect();
                format!("{quirk} should be followed by one of {}, not {second:?}", known.join(", "))
            });
        }
        Quirk::LateCmEvent => {
            named((0..32).filter_map(CmEventKind::from_raw), second).map(Subject::CmEvent)
        }
        Quirk::LateAsyncEvent => {
            named((0..32).filter_map(AsyncEventKind::from_raw), second).map(Subject::AsyncEvent)
        }
        _ => second.parse::<Call>().ok().map(|call| Subject::AtCall(quirk, call)),
    };
    subject.ok_or(format!("{quirk} should be followed by its call or event, not {second:?}"))
}
