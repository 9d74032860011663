//! Switches with buffers and queues, which take a packet from its port hop by hop.

mod buffer;
mod calendar;
mod damage;
mod forward;
mod frame;
mod jam;
mod lane;
mod multicast;
mod prefetch;
mod routes;
mod send;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use buffer::Buffers;
use calendar::Calendar;
pub(super) use frame::{Frame, Receiver};
use lane::Lane;
use prefetch::{Pipeline, Sources};
use routes::Routes;
use verbsim_verbs::{Instant, Qpn};

use crate::clock::{After, Alarm, Timer};
use crate::decision::Draw;
use crate::env::Env;
use crate::id::{FaultId, LaneId, LinkId, PortId, SwitchId};
use crate::outbox::Jam;
use crate::topology::{End, Graph, Topology};
use crate::wire::PacketPool;
use crate::{Dcqcn, LinkStats, Routing, SwitchStats};

pub(crate) struct Network {
    lanes: Vec<Lane>,
    /// The number of the first port's link.
    trunks: u32,
    buffers: Buffers,
    routes: Routes,
    calendar: Calendar<Task>,
    pipeline: Pipeline,
    /// The clock's one timer for the whole calendar, and when it is due.
    alarm: Alarm,
    due: Instant,
    is_adaptive: bool,
    is_routed: bool,
    dcqcn: Option<Dcqcn>,
    draw: Draw,
    /// The faults that hold each link down, and that have each port storm.
    down: BTreeMap<LinkId, Vec<FaultId>>,
    storms: BTreeMap<PortId, Vec<FaultId>>,
    is_watching: bool,
    known_jams: BTreeSet<Jam>,
}

/// What the switches are lent, and where they leave what they have for the ports.
pub(super) struct Io<'a> {
    pub env: &'a mut Env,
    pub pool: &'a mut PacketPool,
    pub news: &'a mut PortNews,
}

#[derive(Default)]
pub(crate) struct PortNews {
    /// Packets that have reached their ports.
    pub(super) landings: Vec<Frame>,
    /// Ports whose links are free, as they asked to be told.
    pub freed: Vec<PortId>,
    /// Ports that flow control had stopped, and that may now send.
    pub resumed: Vec<PortId>,
}

impl PortNews {
    fn is_empty(&self) -> bool {
        self.landings.is_empty() && self.freed.is_empty() && self.resumed.is_empty()
    }

    /// The port and queue pair that each packet which has landed is for.
    pub fn addressees(&self) -> impl Iterator<Item = (PortId, Qpn)> {
        self.landings.iter().map(|frame| (frame.to, frame.packet.dest_qpn))
    }
}

enum Task {
    Arrive(SwitchId, Frame),
    /// A packet reaches its port.
    Land(Frame),
    /// A port's link is free.
    Free(PortId),
    /// The lane is free for its next packet.
    Turn(LaneId),
    /// A PFC frame reaches the lane's sender.
    Pause {
        lane: LaneId,
        priority: u8,
        is_paused: bool,
    },
    Credit {
        lane: LaneId,
        priority: u8,
        len: u16,
    },
    Reroute {
        link: LinkId,
        is_up: bool,
    },
    /// It is time to look for jams.
    Watch,
}

impl Network {
    pub fn new(env: &Env, graph: &Graph) -> Self {
        let config = &graph.config;
        let (alarm, down, storms, is_watching, known_jams) = Default::default();
        let mut network = Self {
            lanes: Vec::new(),
            trunks: graph.trunks.len() as u32,
            buffers: Buffers::new(config, env.topology.link_layer(), graph.names.len()),
            routes: Routes::new(graph),
            calendar: Calendar::new(),
            pipeline: Pipeline::default(),
            alarm,
            due: Instant::MAX,
            is_adaptive: config.routing == Routing::Adaptive,
            is_routed: config.subnet_per_leaf,
            dcqcn: config.dcqcn,
            draw: Draw::new(env.seed(), "switches"),
            down,
            storms,
            is_watching,
            known_jams,
        };
        for trunk in &graph.trunks {
            let [a, b] = trunk.ends.map(End::Switch);
            network.add_link([Lane::new(trunk.link, a, b), Lane::new(trunk.link, b, a)]);
        }
        network
    }

    /// Links the ports that the topology has gained.
    pub fn grow(&mut self, topology: &Topology) {
        for port in topology.port_ids().skip(self.lanes.len() / 2 - self.trunks as usize) {
            let (link, a, b) =
                (topology[port].link, End::Port(port), End::Switch(topology[port].leaf));
            self.add_link([Lane::new(link, a, b), Lane::new(link, b, a)]);
        }
    }

    fn add_link(&mut self, lanes: [Lane; 2]) {
        for lane in lanes {
            self.buffers.add_lane(&lane, lane.to.switch());
            self.lanes.push(lane);
        }
    }

    #[inline(always)]
    fn uplink(&self, port: PortId) -> LaneId {
        LaneId::uplink(self.trunks, port)
    }

    #[inline(always)]
    pub fn is_paused(&self, port: PortId, priority: u8) -> bool {
        self.lanes[self.uplink(port)].is_paused(priority)
    }

    /// The nanoseconds for which a port has been kept from sending.
    pub fn paused_for(&self, now: Instant, port: PortId) -> u64 {
        self.lanes[self.uplink(port)].paused_for(now)
    }

    pub fn headroom(&self, switch: SwitchId) -> u64 {
        self.buffers.headroom(switch)
    }

    #[inline(always)]
    fn schedule(&mut self, env: &mut Env, wait: u64, task: Task) {
        self.calendar.add(env.now(), wait, task);
        let at = env.now().after(wait);
        if at < self.due {
            self.due = at;
            self.alarm.set(&mut env.clock, at, Timer::Switches);
        }
    }

    #[inline]
    pub(super) fn announce_free(&mut self, env: &mut Env, port: PortId, at: Instant) {
        self.schedule(env, at.as_nanos() - env.now().as_nanos(), Task::Free(port));
    }

    /// Does what is due, and goes on in time until it has something for a port or the checker, or
    /// another layer's timer comes up.
    pub(super) fn on_timer(&mut self, io: &mut Io<'_>) {
        if !self.alarm.rings(&mut io.env.clock, Timer::Switches) {
            return;
        }
        loop {
            while let Some(mut tasks) = self.calendar.take(io.env.now()) {
                let Self { pipeline, calendar, lanes, buffers, routes, draw, trunks, .. } = self;
                let sources =
                    Sources { calendar, lanes, buffers, routes, draw: *draw, trunks: *trunks };
                pipeline.prefetch(io.env.now(), sources);
                tasks.drain(..).for_each(|task| self.carry_out(io, task));
                self.calendar.give_back(tasks);
            }
            let next = self.calendar.next_due(io.env.now()).unwrap_or(Instant::MAX);
            let is_quiet = io.news.is_empty() && io.env.outbox.events.is_empty();
            if !is_quiet || next >= io.env.time_limit() || !io.env.clock.skip_to(next) {
                self.due = next;
                return self.alarm.set(&mut io.env.clock, next, Timer::Switches);
            }
        }
    }

    #[inline(always)]
    fn carry_out(&mut self, io: &mut Io<'_>, task: Task) {
        match task {
            Task::Arrive(at, frame) => self.arrive(io, at, frame),
            Task::Land(frame) => io.news.landings.push(frame),
            Task::Free(port) => io.news.freed.push(port),
            Task::Turn(lane) => {
                self.lanes[lane].awaits_turn = false;
                self.serve(io, lane);
            }
            Task::Pause { lane, priority, is_paused } => {
                self.set_paused(io, lane, priority, is_paused)
            }
            Task::Credit { lane, priority, len } => self.spend(io, lane, priority, -i64::from(len)),
            Task::Reroute { link, is_up } => self.routes.set_usable(link, is_up),
            Task::Watch => self.look_for_jams(io.env),
        }
    }

    pub fn switch_stats(&self, graph: &Graph) -> Vec<SwitchStats> {
        let stats = |(id, name): (SwitchId, &String)| {
            let buffer = self.buffers.of(id);
            SwitchStats {
                name: name.clone(),
                peak_buffer: buffer.peak,
                overflowed: buffer.overflowed,
            }
        };
        (0..).map(SwitchId).zip(&graph.names).map(stats).collect()
    }

    pub fn link_stats(
        &self,
        env: &Env,
        full_rate: impl Fn(LinkId) -> Option<u64>,
    ) -> Vec<LinkStats> {
        let stats = |(id, lanes): (LinkId, &[Lane; 2])| {
            let lanes = lanes.each_ref();
            let ends = lanes.map(|lane| env.topology.end_name(lane.from));
            LinkStats {
                name: ends.join("-"),
                ends,
                is_between_switches: id.0 < self.trunks,
                bandwidth: full_rate(id).unwrap_or(lanes[0].link.bandwidth),
                packets: lanes.map(|lane| lane.sent),
                bytes: lanes.map(|lane| lane.sent_bytes),
                paused: lanes.map(|lane| Duration::from_nanos(lane.paused_for(env.now()))),
            }
        };
        (0..).map(LinkId).zip(self.lanes.as_chunks().0).map(stats).collect()
    }
}
