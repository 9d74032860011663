//! The trace: every event as a line of JSON. `docs/reference/output.md` gives its format, which
//! only grows.

use std::fmt;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;
use verbsim_sim::{Adapter, Event, Nak, Observer, PacketView};
use verbsim_verbs::{Element, Instant, LinkLayer, WcStatus};

use crate::Setup;
use crate::Verdict;
use crate::words::{defined_len, fate_words, nak_word};

const VERSION: u32 = 1;

/// An observer that writes JSON Lines.
pub struct Trace {
    out: Box<dyn Write>,
    setup: Setup,
    line: Line,
    /// The last packet that was transmitted, which is the one whose fate is decided.
    packet: Option<u64>,
    /// An observer cannot fail, so the first error waits here.
    status: io::Result<()>,
}

impl Trace {
    /// Starts the trace of a run. It makes small writes, so buffer `out`.
    pub fn new(out: Box<dyn Write>, setup: &Setup) -> Self {
        let (is_roce, mut line) = (setup.link_layer == LinkLayer::Roce, Line::default());
        line.begin(Instant::ZERO, "start").put("version", VERSION);
        line.put("name", &setup.name).put("seed", setup.seed);
        line.put("link_layer", if is_roce { "roce" } else { "infiniband" });
        line.put("hosts", Vec::from_iter(setup.hosts.iter().map(|host| &host.name)));
        let mut trace = Self { out, setup: setup.clone(), line, packet: None, status: Ok(()) };
        trace.end_line();
        trace
    }

    /// Writes the last line, flushes the file, and gives the first error in writing it.
    pub fn finish(mut self, verdict: &Verdict) -> io::Result<()> {
        let faults = verdict.faults.iter().map(|fault| {
            let window = fault.window.as_ref();
            let until = window.map(|it| it.end).filter(|end| *end < Instant::MAX);
            json!({
                "id": fault.id,
                "type": fault.kind,
                "from_ns": window.map(|it| it.start.as_nanos()),
                "until_ns": until.map(Instant::as_nanos),
            })
        });
        let line = self.line.begin(verdict.ended_at, "end");
        line.put("faults", faults.collect::<Vec<_>>()).put("report", &verdict.report);
        self.end_line();
        self.status?;
        self.out.flush()
    }

    fn end_line(&mut self) {
        if self.status.is_ok() {
            self.line.0.extend(b"}\n");
            self.status = self.out.write_all(&self.line.0);
        }
    }

    /// Gives nothing for an event that has no line.
    fn describe(&mut self, at: Instant, event: &Event<'_>) -> Option<&mut Line> {
        let Self { line, setup, .. } = self;
        Some(match *event {
            Event::Transmitted(packet) => {
                self.packet = packet.number();
                line.begin(at, "packet").packet(&packet, setup)
            }
            Event::Unsent { packet, reason, .. } => {
                line.begin(at, "unsent").packet(&packet, setup).put("reason", reason)
            }
            Event::Discarded { packet, reason, .. } => {
                line.begin(at, "discard").packet(&packet, setup).put("reason", reason)
            }
            Event::Arrived(packet) => {
                let line = line.begin(at, "arrival").maybe("packet", packet.number());
                line.port(["to", "to_port"], packet.receiver(), setup);
                line.maybe("marked", packet.is_marked().then_some(true))
            }
            Event::Paused { ends: [from, to], priority, is_paused, .. } => {
                line.begin(at, if is_paused { "pause" } else { "resume" });
                line.put("from", from).put("to", to).put("priority", priority)
            }
            Event::Link { name, is_up, .. } => {
                line.begin(at, "link").put("link", name).put("up", is_up)
            }
            Event::Decided { key, fate, lost_to, .. } if !fate.is_empty() => {
                line.begin(at, "fate").maybe("packet", self.packet).put("to", setup.host(key.to));
                line.put("fate", fate_words(fate).collect::<Vec<_>>()).maybe("lost_to", lost_to)
            }
            Event::Offered { fault, decision, taken: true, .. } => {
                line.begin(at, "decision").put("host", decision.host()).put("fault", fault);
                line.put("decision", Text(decision))
            }
            Event::Switched(switch) => {
                line.begin(at, "switch").put("host", switch.decision.host());
                line.maybe("program", switch.program.as_ref());
                line.put("decision", Text(&switch.decision));
                line.put("duration_ns", switch.duration.as_nanos() as u64)
            }
            Event::TimedOut { host, adapter, qpn, .. } => {
                line.begin(at, "timeout").put("host", host).put("device", setup.device(adapter));
                line.put("qp", qpn.get())
            }
            Event::Completed { host, adapter, wc, .. } => {
                line.begin(at, "completion").put("host", host).put("device", setup.device(adapter));
                line.put("qp", wc.qpn.get()).put("wr_id", hex(wc.wr_id));
                let opcode = (wc.status == WcStatus::Success).then_some(Text(wc.opcode));
                line.put("status", Text(wc.status)).maybe("opcode", opcode);
                line.maybe("bytes", defined_len(wc)).maybe("imm", wc.imm())
            }
            Event::Cm { host, event, comm_id, .. } => {
                line.begin(at, "cm").put("host", host).put("kind", Text(event.kind));
                line.put("status", event.status).put("comm_id", comm_id)
            }
            Event::Async { host, event, .. } => {
                let port = if let Element::Port(port) = event.element { Some(port) } else { None };
                line.begin(at, "async").put("host", host).put("kind", Text(event.kind));
                line.maybe("port", port)
            }
            Event::Crashed { host, restarts, .. } => {
                line.begin(at, "crash").put("host", host).put("restarts", restarts)
            }
            Event::Restarted { host, .. } => line.begin(at, "restart").put("host", host),
            _ => return None,
        })
    }
}

impl Observer for Trace {
    fn observe(&mut self, at: Instant, event: &Event<'_>) {
        if self.status.is_ok() && self.describe(at, event).is_some() {
            self.end_line();
        }
    }
}

/// An object in the making, which lacks only its closing brace.
#[derive(Default)]
struct Line(Vec<u8>);

impl Line {
    fn begin(&mut self, at: Instant, event: &str) -> &mut Self {
        self.0.clear();
        self.0.push(b'{');
        self.put("at_ns", at.as_nanos()).put("event", event)
    }

    fn put(&mut self, key: &'static str, value: impl Serialize) -> &mut Self {
        let opening: &[u8] = if self.0.len() == 1 { b"\"" } else { b",\"" };
        [opening, key.as_bytes(), b"\":"].iter().for_each(|part| self.0.extend_from_slice(part));
        serde_json::to_writer(&mut self.0, &value).expect("every map has text for keys");
        self
    }

    fn maybe(&mut self, key: &'static str, value: Option<impl Serialize>) -> &mut Self {
        value.into_iter().fold(self, |line, value| line.put(key, value))
    }

    fn port(
        &mut self,
        [host_key, port_key]: [&'static str; 2],
        port: Option<(Adapter, u8)>,
        setup: &Setup,
    ) -> &mut Self {
        let Some((adapter, number)) = port else { return self };
        self.put(host_key, setup.host(adapter.host));
        self.put(port_key, Text(format_args!("{}:{number}", setup.device(adapter))))
    }

    fn packet(&mut self, packet: &PacketView<'_>, setup: &Setup) -> &mut Self {
        let it = packet.headers();
        self.maybe("packet", packet.number()).put("kind", Text(packet.kind()));
        self.port(["from", "from_port"], Some(packet.sender()), setup);
        self.port(["to", "to_port"], packet.receiver(), setup).maybe("group", it.group.map(Text));
        self.put("src_qp", it.src_qpn.get()).put("dest_qp", it.dest_qpn.get());
        self.put("psn", it.psn.get()).put("bytes", packet.payload().len());
        self.put("attempt", packet.attempt()).put("pkey", it.pkey.0);
        self.maybe("ack_request", it.ack_request.then_some(true));
        self.maybe("solicited", it.solicited.then_some(true));
        self.maybe("qkey", it.qkey.map(|key| key.0)).maybe("msn", it.msn);
        if let Some(remote) = it.remote {
            self.put("address", hex(remote.addr)).put("rkey", remote.rkey.0);
        }
        self.maybe("dma_length", it.dma_len).maybe("imm", it.imm);
        self.maybe("invalidate", it.invalidate.map(|key| key.0)).maybe("nak", it.nak.map(nak_word));
        if let Some(Nak::ReceiverNotReady(timer)) = it.nak {
            self.put("rnr_timer", timer.0);
        }
        let Some(cm) = it.cm else { return self };
        self.put("comm_id", cm.local_id).maybe("remote_comm_id", cm.remote_id);
        if let Some((qpn, psn)) = cm.offer {
            self.put("local_qp", qpn.get()).put("starting_psn", psn.get());
        }
        self.maybe("reject_reason", cm.reason)
    }
}

/// Serialises as the string that it prints as.
struct Text<T>(T);

impl<T: fmt::Display> Serialize for Text<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// Many readers of JSON round a number of 64 bits.
fn hex(value: u64) -> String {
    format!("{value:#x}")
}
