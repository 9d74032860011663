//! The end that echoes pings, counts messages and lends its memory.

use std::time::Duration;

use verbsim_verbs::{CmAddr, CmChannel, CmId, Context, Instant, Mtu, PortSpace, WaitSet, Waitable};

use crate::control::{Control, Message, path_mtu};
use crate::dial::{CONNECT_TIMEOUT, GREETING, at_port, port_name};
use crate::lane::{Address, Lane, Side};
use crate::plan::Step;
use crate::{Error, Operation, Report, Result};

/// How long the last messages of a stream may trail the news of its end.
const STRAGGLERS: Duration = Duration::from_millis(100);
/// How many polls a busy lane gets for each of the control connection. Strangers who send to the
/// group could keep it busy for good.
const BUSY_POLLS: u32 = 256;

/// A listener that will serve one client.
#[derive(Debug)]
pub struct Server {
    events: CmChannel,
    listener: CmId,
    address: CmAddr,
}

impl Server {
    /// Listens on an address of the context's port. Port number 0 picks a free one.
    pub fn listen(context: &Context, address: impl Into<CmAddr>) -> Result<Self> {
        let (address, events) = (address.into(), context.create_cm_channel()?);
        let listener = events.create_id(PortSpace::Tcp)?;
        listener.bind(address).map_err(|error| Error::Environment(error.to_string()))?;
        let info = listener.query()?;
        let owner = info.device.map(|(name, port)| format!("{name}:{port}"));
        if owner != Some(port_name(context)) {
            let (ours, owner) = (port_name(context), owner.as_deref().unwrap_or("no one port"));
            return Err(Error::Plan(format!("{address} belongs to {owner}, and not to {ours}")));
        }
        listener.listen(0)?;
        Ok(Self { events, listener, address: info.local.unwrap_or(address) })
    }

    /// Where it listens.
    pub fn address(&self) -> CmAddr {
        self.address
    }

    /// Waits for a client, serves its plan for `operation`, and gives the client's figures. After
    /// each size, `progress` gets the report so far.
    pub fn serve(self, operation: Operation, progress: impl FnMut(&Report)) -> Result<Report> {
        self.serve_unless(operation, None, progress)
    }

    /// Gives up if `stop` is ready before a client has come.
    pub(crate) fn serve_unless(
        self,
        operation: Operation,
        stop: Option<&WaitSet>,
        progress: impl FnMut(&Report),
    ) -> Result<Report> {
        let request = self.await_client(stop)?;
        drop(self.listener);
        let mut control = Control::accept(self.events.context(), request)?;
        let report = run(&mut control, operation, progress);
        if let Err(error) = &report {
            control.finish(&Message::Failed(error.clone()));
        }
        report
    }

    fn await_client(&self, stop: Option<&WaitSet>) -> Result<CmId> {
        let mut sources: Vec<&dyn Waitable> = vec![&self.events];
        sources.extend(stop.map(|stop| stop as &dyn Waitable));
        while self.events.context().wait(&sources, None)? == Some(0) {
            let Some(mut notice) = self.events.poll_event()? else { continue };
            match notice.request.take() {
                Some(request) if notice.private_data.starts_with(GREETING) => return Ok(request),
                // Dropping it turns away a stranger, or another version.
                Some(_) => {}
                None => return Err(notice.to_error().into()),
            }
        }
        Err(Error::Failed("no client came".into()))
    }
}

fn run(
    control: &mut Control,
    operation: Operation,
    mut progress: impl FnMut(&Report),
) -> Result<Report> {
    let context = control.pd.context().clone();
    let agree = |theirs| match theirs == operation {
        true => Ok(()),
        false => Err(Error::Plan(format!("one end measures {operation}, and the other {theirs}"))),
    };
    let (client, mtu) = match control.receive()? {
        Message::Hello { operation, port, mtu } => {
            (port, agree(operation).and(path_mtu(&context, mtu))?)
        }
        other => return Err(other.unexpected()),
    };
    control.send(&Message::hello(&context, operation)?)?;
    let mut report = Report::new(operation, client, port_name(&context), mtu.bytes());
    loop {
        match control.receive()? {
            Message::Open { step, address } => {
                agree(step.operation).and(step.check(mtu))?;
                run_step(control, step, &address, mtu).map_err(|error| control.diagnose(error))?;
            }
            Message::Measured(row) => {
                report.rows.push(row);
                progress(&report);
            }
            Message::Goodbye => return Ok(report),
            other => return Err(other.unexpected()),
        }
    }
}

fn run_step(control: &mut Control, step: Step, client: &Address, mtu: Mtu) -> Result<()> {
    let mut lane = Lane::open(&control.pd, step, Side::Server)?;
    let context = control.pd.context().clone();
    if context.is_iwarp() {
        let door = Server::listen(&context, control.own_address().map(|own| at_port(own, 0))?)?;
        control.send(&Message::Opened(lane.address_behind(door.address.port())?))?;
        let patience = context.create_wait_set(&[])?;
        patience.set_alarm(Some(context.now() + CONNECT_TIMEOUT))?;
        lane.accept(door.await_client(Some(&patience))?)?;
    } else {
        lane.connect(client, mtu)?;
        control.send(&Message::Opened(lane.address()?))?;
    }
    let mut sink = Sink { context, lane, ping: None, received: 0, span: None };
    let order = loop {
        if !step.operation.is_one_way() {
            break control.receive()?;
        }
        for _ in 0..BUSY_POLLS {
            if !sink.poll()? {
                break;
            }
        }
        if let Some(order) = control.poll()? {
            break order;
        }
    };
    if !matches!(order, Message::Close) {
        return Err(order.unexpected());
    }
    let mut deadline = sink.context.now() + STRAGGLERS;
    while step.operation.is_two_sided() && sink.received < step.messages {
        let now = sink.context.now();
        if sink.poll()? {
            deadline = now + STRAGGLERS;
        } else if now > deadline {
            break;
        }
    }
    let (received, span) = (sink.received, sink.span.map(|(first, last)| last - first));
    // Its memory and groups are free before the next step wants them.
    drop(sink);
    control.send(&Message::Closed { received, span: span.unwrap_or_default() })
}

struct Sink {
    context: Context,
    lane: Lane,
    /// The latest ping, until it is echoed. The client has given up on any before it.
    ping: Option<u32>,
    received: u32,
    /// When the first and the last message of the stream were seen.
    span: Option<(Instant, Instant)>,
}

impl Sink {
    /// Says whether anything completed.
    fn poll(&mut self) -> Result<bool> {
        let before = self.received;
        let busy = self.lane.poll(|imm| match imm {
            Some(ping) => self.ping = Some(ping),
            None => self.received = self.received.saturating_add(1),
        })?;
        if self.lane.room() > 0
            && let Some(ping) = self.ping.take()
        {
            self.lane.post(Some(ping), true)?;
        }
        if self.received > before {
            let now = self.context.now();
            self.span.get_or_insert((now, now)).1 = now;
        }
        Ok(busy)
    }
}
