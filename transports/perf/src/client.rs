//! The end that sends, and holds the stopwatch.

use std::time::Duration;

use verbsim_verbs::{CmAddr, Context, Instant, Mtu};

use crate::control::{Control, Message, path_mtu};
use crate::dial::port_name;
use crate::lane::{Address, Lane, Side, check_inline};
use crate::plan::{Step, WARM_UP};
use crate::{Error, Latency, Operation, PATIENCE, Plan, Report, Result, Row, Server};

/// When a multicast ping is taken for lost, and sent again.
const PING_TIMEOUT: Duration = Duration::from_millis(200);
/// How often a step looks at the control connection. Completions prove nothing: a datagram
/// completes whether or not anyone hears it.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// The most requests that share one completion entry.
const SIGNAL_INTERVAL: u32 = 64;

/// Measures `plan` from `context` against the [`Server`] at `server`. After each size, `progress`
/// gets the report so far, which is all that remains if a later size fails.
pub fn measure(
    context: &Context,
    server: impl Into<CmAddr>,
    plan: &Plan,
    progress: impl FnMut(&Report),
) -> Result<Report> {
    let server = server.into();
    // A plan that no path allows should not cost the server its one client.
    plan.steps(Mtu::Mtu4096)?;
    check_inline(context, plan.operation, plan.inline)?;
    let mut control = Control::connect(context, server)
        .map_err(|error| error.within(format_args!("cannot connect to {server}")))?;
    let report = run(&mut control, plan, progress);
    control.finish(
        &report.as_ref().map_or_else(|it| Message::Failed(it.clone()), |_| Message::Goodbye),
    );
    report
}

/// Measures `plan` within one program: the server runs on a thread of `server`.
pub fn between(
    client: &Context,
    server: &Context,
    plan: &Plan,
    progress: impl FnMut(&Report),
) -> Result<Report> {
    let listener = Server::listen(server, (server.ip()?, 0))?;
    let (address, operation) = (listener.address(), plan.operation);
    let stop = server.create_wait_set(&[])?;
    let stopped = stop.clone();
    let serving = server.spawn(move || listener.serve_unless(operation, Some(&stopped), |_| {}))?;
    let report = measure(client, address, plan, progress);
    stop.set_alarm(Some(Instant::ZERO))?;
    match (report, serving.join()?) {
        // It may have failed before it had a connection to say so on.
        (Err(Error::Failed(_)), Err(error @ Error::Environment(_))) => Err(error),
        (report, _) => report,
    }
}

fn run(control: &mut Control, plan: &Plan, mut progress: impl FnMut(&Report)) -> Result<Report> {
    let context = control.pd.context().clone();
    let (server, mtu) = match control.ask(&Message::hello(&context, plan.operation)?)? {
        Message::Hello { port, mtu, .. } => (port, path_mtu(&context, mtu)?),
        other => return Err(other.unexpected()),
    };
    let mut report = Report::new(plan.operation, port_name(&context), server, mtu.bytes());
    for step in plan.steps(mtu)? {
        let row = run_step(control, step, mtu).map_err(|error| {
            control.diagnose(error).within(format_args!("at {} bytes", step.size))
        })?;
        report.rows.push(row);
        progress(&report);
        control.send(&Message::Measured(row))?;
    }
    Ok(report)
}

fn run_step(control: &mut Control, step: Step, mtu: Mtu) -> Result<Row> {
    let mut lane = Lane::open(&control.pd, step, Side::Client)?;
    match control.ask(&Message::Open { step, address: lane.address()? })? {
        Message::Opened(Address { listener: Some(listener), .. }) => {
            lane.dial(control.peer_address()?, listener)?
        }
        Message::Opened(peer) => lane.connect(&peer, mtu)?,
        other => return Err(other.unexpected()),
    }
    let context = control.pd.context().clone();
    let now = context.now();
    let mut run = Run { heard: now, looked: now, context, control, step, lane };
    let (latency, elapsed) = (run.latency()?, run.stream()?);
    let (received, span) = match run.control.ask(&Message::Close)? {
        Message::Closed { received, span } => (received, span),
        other => return Err(other.unexpected()),
    };
    let arrived = match step.operation {
        // The fabric may have duplicated some.
        Operation::Multicast => received.min(step.messages),
        Operation::Send if received != step.messages => {
            let sent = step.messages;
            return Err(Error::Failed(format!(
                "the server received {received} messages of {sent}"
            )));
        }
        _ => step.messages,
    };
    Ok(Row::new(&step, arrived, elapsed.max(span), latency))
}

struct Run<'a> {
    context: Context,
    control: &'a mut Control,
    step: Step,
    lane: Lane,
    /// When the step last moved on.
    heard: Instant,
    /// When it last looked at the control connection.
    looked: Instant,
}

impl Run<'_> {
    fn latency(&mut self) -> Result<Latency> {
        let wanted = self.step.pings() as usize;
        let mut nanos = Vec::with_capacity(wanted);
        let mut number = 0u32;
        while nanos.len() < wanted {
            number = number.wrapping_add(1);
            let time = match self.step.operation.is_one_way() {
                true => self.ping(number)?.map(|round_trip| round_trip / 2),
                false => Some(self.fetch()?),
            };
            nanos.extend(time.map(|time| time.as_nanos() as u64));
        }
        Ok(Latency::of(nanos.split_off(WARM_UP as usize)))
    }

    /// The time until the server's echo, or `None` if a datagram was lost.
    fn ping(&mut self, number: u32) -> Result<Option<Duration>> {
        self.drain()?;
        let (start, lossy) = (self.context.now(), self.step.operation == Operation::Multicast);
        self.lane.post(Some(number), true)?;
        loop {
            let mut echoed = None;
            self.lane.poll(|imm| {
                if imm == Some(number) {
                    echoed = Some(self.context.now());
                }
            })?;
            if let Some(end) = echoed {
                self.heard = end;
                return Ok(Some(end - start));
            }
            if self.check_patience()? - start > PING_TIMEOUT && lossy {
                return Ok(None);
            }
        }
    }

    fn fetch(&mut self) -> Result<Duration> {
        let start = self.context.now();
        self.lane.post(None, true)?;
        self.drain()?;
        self.heard = self.context.now();
        Ok(self.heard - start)
    }

    /// Keeps the send queue full until all messages have completed, and gives the time taken.
    fn stream(&mut self) -> Result<Duration> {
        self.drain()?;
        let interval = (self.step.send_depth() / 2).clamp(1, SIGNAL_INTERVAL);
        let (start, mut left) = (self.context.now(), self.step.messages);
        while left > 0 {
            for _ in 0..self.lane.window().min(left) {
                left -= 1;
                self.lane.post(None, left.is_multiple_of(interval))?;
            }
            self.advance()?;
        }
        while self.lane.room() < self.step.send_depth() || self.lane.awaits_confirmation() {
            self.advance()?;
        }
        Ok(self.context.now() - start)
    }

    fn advance(&mut self) -> Result<()> {
        match self.lane.poll(drop)? {
            true => {
                self.heard = self.context.now();
                self.watch_server(self.heard)
            }
            false => self.check_patience().map(drop),
        }
    }

    /// Waits for all that was posted to complete.
    fn drain(&mut self) -> Result<()> {
        while self.lane.room() < self.step.send_depth() {
            if !self.lane.poll(drop)? {
                self.check_patience()?;
            }
        }
        Ok(())
    }

    /// Gives the time, or an error if the server has failed or been silent for too long.
    fn check_patience(&mut self) -> Result<Instant> {
        let now = self.context.now();
        self.watch_server(now)?;
        if now - self.heard > PATIENCE {
            let what = self.step.operation;
            return Err(Error::Failed(format!("no {what} got through in {PATIENCE:?}")));
        }
        Ok(now)
    }

    fn watch_server(&mut self, now: Instant) -> Result<()> {
        if now - self.looked < LOOK_INTERVAL {
            return Ok(());
        }
        self.looked = now;
        self.control.poll()?.map_or(Ok(()), |message| Err(message.unexpected()))
    }
}
