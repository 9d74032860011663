//! One line of a diagram, in the words of the field.

mod packet;

use serde::Serialize;
use verbsim_sim::Fate;
use verbsim_verbs::{CmEvent, CmEventKind, Element, Errno, Instant, Psn, Qpn, WcStatus};

use crate::Setup;
use crate::recording::{Completion, Delivery, End, Entry, Packet, What};

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Row {
    pub at: u64,
    pub shape: Shape,
    pub tone: Tone,
    /// Where it happened; for a packet, its sender.
    pub column: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ends: Vec<(usize, End)>,
    pub label: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// What went wrong with it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remark: String,
    /// The rest, for whoever asks.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub more: String,
    /// How many events it stands for.
    #[serde(skip_serializing_if = "is_one")]
    pub events: u64,
    /// The first and the last.
    #[serde(skip)]
    pub psns: Option<(Psn, Psn)>,
}

fn is_one(count: &u64) -> bool {
    *count == 1
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shape {
    Packet,
    /// Something on one host.
    #[default]
    Note,
    /// Something about the whole run.
    Band,
    /// Events that were left out.
    Gap,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tone {
    Data,
    Ack,
    Cm,
    Resent,
    Nak,
    Completion,
    #[default]
    Event,
    Timing,
    Fault,
    Warning,
    Failure,
}

/// What tells one end of a connection from the other, even on one host.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub host: u16,
    pub qpn: Option<Qpn>,
    pub comm_id: Option<u32>,
}

impl Owner {
    pub fn host(host: u16) -> Self {
        Self { host, qpn: None, comm_id: None }
    }

    pub fn of(what: &What) -> Self {
        match what {
            What::Packet(Packet { from, headers, .. }) => Self {
                host: from.0.host,
                qpn: Some(headers.src_qpn),
                comm_id: headers.cm.map(|cm| cm.local_id),
            },
            What::Timeout(qp) | What::Completion(Completion { qp, .. }) => {
                Self { qpn: Some(qp.qpn), ..Self::host(qp.adapter.host) }
            }
            What::Cm { host, comm_id, .. } => Self { comm_id: Some(*comm_id), ..Self::host(*host) },
            What::Async { host, qpn, .. } => Self { qpn: *qpn, ..Self::host(*host) },
            What::Decision { host, .. }
            | What::Preemption { host, .. }
            | What::Crash { host }
            | What::Restart { host } => Self::host(*host),
        }
    }
}

impl Row {
    pub fn new(at: Instant, shape: Shape, tone: Tone, label: impl Into<String>) -> Self {
        let events = (shape != Shape::Band).into();
        Self { at: at.as_nanos(), shape, tone, events, label: label.into(), ..Self::default() }
    }

    /// An entry's row, with no columns yet.
    pub fn of(entry: &Entry, setup: &Setup) -> Self {
        let note = |tone, label: String, detail: String| {
            let tone = if entry.what.is_failure() { Tone::Failure } else { tone };
            Self { detail, ..Self::new(entry.at, Shape::Note, tone, label) }
        };
        match &entry.what {
            What::Packet(packet) => Self::of_packet(entry.at, packet, setup),
            What::Timeout(_) => note(Tone::Warning, "ACK timeout".into(), String::new()),
            What::Completion(Completion { qp, result, len, wr_id, count }) => {
                let times = if *count > 1 { format!(" ×{count}") } else { String::new() };
                let (tone, name) = match result {
                    Ok(opcode) => (Tone::Completion, opcode.to_string()),
                    Err(status @ WcStatus::Flushed) => (Tone::Event, status.to_string()),
                    Err(status) => (Tone::Failure, status.to_string()),
                };
                let detail = len.map(|len| format!("{len} B")).unwrap_or_default();
                let more = format!("QP {}, wr_id {wr_id:#x}", qp.qpn);
                Self { more, ..note(tone, format!("CQE {name}{times}"), detail) }
            }
            What::Cm { kind, status, comm_id, .. } => {
                let detail = match (kind, *status) {
                    (_, 0) => String::new(),
                    (_, ..0) => Errno(-status).to_string(),
                    (CmEventKind::Rejected, reason) => reject_reason(reason),
                    _ => format!("status {status}"),
                };
                let more = format!("RDMA_CM_EVENT_{kind}, communication ID {comm_id}");
                Self { more, ..note(Tone::Cm, kind.to_string(), detail) }
            }
            What::Async { event, .. } => {
                let detail = match event.element {
                    Element::Port(port) => format!("port {port}"),
                    _ => String::new(),
                };
                note(Tone::Warning, format!("async {}", event.kind), detail)
            }
            What::Decision { fault, decision, .. } => {
                let call = decision.call().map(|call| call.to_string()).unwrap_or_default();
                let row = match decision.quirk() {
                    Some(quirk) => note(Tone::Timing, quirk.to_string(), call),
                    None => note(Tone::Failure, format!("{call} fails"), format!("by {fault}")),
                };
                Self { more: format!("{fault}: {decision}"), ..row }
            }
            What::Preemption { switch, .. } => {
                let time = Instant::ZERO + switch.duration;
                let detail = format!("{} {}, for {time}", switch.thread(), switch.place());
                let more = switch.decision.to_string();
                Self { more, ..note(Tone::Timing, "preempt".into(), detail) }
            }
            What::Crash { .. } => note(Tone::Failure, "crashes".into(), String::new()),
            What::Restart { .. } => note(Tone::Event, "restarts".into(), String::new()),
        }
    }

    pub fn is_troubled(&self) -> bool {
        !self.remark.is_empty() || matches!(self.tone, Tone::Nak | Tone::Warning | Tone::Failure)
    }
}

impl End {
    pub fn of(delivery: &Delivery) -> Self {
        let is_refused = delivery.reason.is_some() && delivery.discards >= delivery.arrivals;
        if delivery.fate.contains(Fate::DROPPED) || is_refused && delivery.arrivals == 0 {
            Self::Lost
        } else if is_refused {
            Self::Discarded
        } else {
            Self::Arrives
        }
    }
}

fn reject_reason(reason: i32) -> String {
    let name = match reason {
        CmEvent::REJECT_TIMEOUT => ", timeout",
        CmEvent::REJECT_NO_LISTENER => ", invalid service ID",
        CmEvent::REJECT_STALE => ", stale connection",
        CmEvent::REJECT_CONSUMER => ", by the consumer",
        _ => "",
    };
    format!("reason {reason}{name}")
}
