//! Turns steps into calls on one bench.

use std::collections::VecDeque;
use std::ops::Index;
use std::time::Duration;

use verbsim_verbs::raw::{MwBind, MwHandle, PostError, SendFlags, Sge, UdDest};
use verbsim_verbs::*;

use super::observation::{Done, Observation};
use super::sequence::{Buffer, Flaw, Op, Place, Setup, Side, Step, Work};
use crate::Difference;
use crate::fixture::*;

pub struct Executor<'t> {
    pub setup: Setup,
    peers: [Peer<'t>; 2],
}

/// One end and its memory. Sources are never written, so that no result hangs on a race.
pub struct Peer<'t> {
    /// Its own region is what the peer's requests aim at.
    pub end: End<'t>,
    pub state: QpState,
    /// What it has posted to its send queue, by id from 1.
    pub posted: Vec<Work>,
    /// Its unfinished receives.
    pub receives: VecDeque<Buffer>,
    pub window: Window,
    /// It has no permissions.
    source: Region<'t>,
    /// For receives and fetched data, and under the window. Route headers go to its start.
    sink: Region<'t>,
    /// In another protection domain.
    foreign: Region<'t>,
    deregistered: bool,
}

pub struct Window {
    mw: MwHandle,
    rkey: RKey,
    pub bound: bool,
}

/// Each region's name and contents.
pub struct Memories(Vec<(String, Vec<u8>)>);

impl<'t> Index<Side> for Executor<'t> {
    type Output = Peer<'t>;

    fn index(&self, side: Side) -> &Peer<'t> {
        &self.peers[side as usize]
    }
}

impl<'t> Executor<'t> {
    pub fn new(bench: &'t Bench, setup: &Setup, timeout: AckTimeout) -> Checked<Self> {
        let plan = QpAttr::new().path_mtu(setup.mtu).sq_psn(setup.psn).rq_psn(setup.psn);
        let plan = plan.timeout(timeout).retry_count(1).rnr_retry(1).min_rnr_timer(RnrTimer(1));
        let plan = plan.access(setup.access).sqd_notify(false);
        let peers = [Peer::new(&bench.a, setup, plan)?, Peer::new(&bench.b, setup, plan)?];
        connect(&peers[0].end, &peers[1].end)?;
        Ok(Self { setup: *setup, peers })
    }

    /// Whether a step has anything to do. No other may be executed.
    pub fn makes_a_call(&self, step: &Step) -> bool {
        match step {
            Step::Recover => self.peers.iter().any(|it| it.state != QpState::Rts),
            Step::Deregister(side) => !self[*side].deregistered,
            _ => true,
        }
    }

    /// Makes the step's call, and gives an observation that holds only its return code.
    pub fn execute(&mut self, step: &Step) -> Checked<Observation> {
        let whole = |error| PostError { index: 0, error };
        let result = match step {
            Step::Post(side, list) => self.post(*side, list),
            Step::Receive(side, buffer) => self.peers[*side as usize].receive(*buffer),
            Step::Modify(side, state, toggled) => {
                self[*side].modify(*state, *toggled).map_err(whole)
            }
            Step::Deregister(side) => self.peers[*side as usize].deregister().map_err(whole),
            Step::Recover => self.recover().map_err(whole),
        };
        let refusal = result.err().map(|refusal| (refusal.index, refusal.error.errno()));
        Ok(Observation { refusal, ..Observation::default() })
    }

    /// Whether a list starts alone, with nothing before or behind it in the send queue.
    pub fn runs_alone(&self, side: Side, list: &[Work]) -> bool {
        list.len() == 1 && self[side].state != QpState::Sqd
    }

    fn post(&mut self, side: Side, list: &[Work]) -> Result<(), PostError> {
        // What SQD holds will run behind requests of other lists.
        let held = self[side].state == QpState::Sqd;
        let fence = if held { SendFlags::FENCE } else { SendFlags::empty() };
        let requests: Vec<Request> =
            list.iter().map(|work| self[side].request(work, &self[side.peer()], fence)).collect();
        let result = self[side].end.post_list(&requests);
        let taken = result.as_ref().map_or_else(|refusal| refusal.index, |()| list.len());
        self.peers[side as usize].posted.extend(&list[..taken]);
        result
    }

    fn recover(&mut self) -> Result<()> {
        for it in &mut self.peers {
            it.end.reset()?;
            it.receives.clear();
        }
        self.peers.iter().try_for_each(|it| it.end.start())
    }

    pub fn observe_after(&mut self, time: Duration, seen: &mut Observation) -> Result<()> {
        self[Side::A].end.host.context.sleep(time)?;
        self.observe(seen)
    }

    /// Adds the new completions to `seen`, and brings its states up to date.
    pub fn observe(&mut self, seen: &mut Observation) -> Result<()> {
        for (it, seen) in self.peers.iter_mut().zip(&mut seen.ends) {
            let (host, init) = (it.end.host, it.end.init);
            while let Some(wc) = host.poll(init.send_cq, Duration::ZERO)? {
                seen.sends.push(Done::new(&wc));
            }
            while let Some(wc) = host.poll(init.recv_cq, Duration::ZERO)? {
                it.receives.pop_front();
                seen.receives.push(Done::new(&wc));
            }
            it.state = it.end.state()?;
            if it.state == QpState::Reset {
                it.receives.clear();
            }
            seen.state = Some(it.state);
        }
        self.follow_windows(seen);
        Ok(())
    }

    /// Requests that concern a window are always signaled, so its state follows from completions.
    fn follow_windows(&mut self, seen: &Observation) {
        for side in [Side::A, Side::B] {
            for done in seen.ends[side as usize].sends.iter().filter(|done| done.opcode.is_some()) {
                match self[side].posted.get(done.id as usize - 1).map(|work| work.op) {
                    Some(Op::Bind) => self.peers[side as usize].window.bound = true,
                    Some(Op::Invalidate) => self.peers[side as usize].window.bound = false,
                    Some(Op::SendInvalidate) => {
                        self.peers[side.peer() as usize].window.bound = false
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn memories(&self) -> Memories {
        let regions = self.peers.iter().flat_map(|it| {
            let regions = [&it.end.mem, &it.source, &it.sink, &it.foreign];
            ["target", "source", "sink", "foreign"].into_iter().zip(regions).map(
                |(name, region)| {
                    let bytes = region.read(GRH_LEN, Region::LEN - GRH_LEN);
                    (format!("{}'s {name} region", it.end.host.name), bytes)
                },
            )
        });
        Memories(regions.collect())
    }
}

impl<'t> Peer<'t> {
    fn new(host: &'t Host, setup: &Setup, plan: QpAttr) -> Checked<Self> {
        let end = host.end_with(setup.qp_type, |init| init.signal_all = setup.signal_all)?;
        end.plan(plan);
        let (mw, rkey) = host.new_mw(host.pd, MwType::Type2)?;
        Ok(Self {
            end,
            state: QpState::Rts,
            posted: Vec::new(),
            receives: VecDeque::new(),
            window: Window { mw, rkey: rkey.next(), bound: false },
            source: host.region(Access::empty())?,
            sink: host.region(Access::LOCAL_WRITE | Access::MW_BIND)?,
            foreign: host.region_in(host.new_pd()?, Region::OPEN)?,
            deregistered: false,
        })
    }

    fn modify(&self, state: Option<QpState>, toggled: QpAttrMask) -> Result<()> {
        let climbing = state.filter(|state| self.state < *state);
        let required = climbing.map_or(QpAttrMask::empty(), |state| self.end.required(state));
        let mut attr =
            self.end.plan(QpAttr::new().cur_state(self.state)).planned(required ^ toggled);
        attr.state = state;
        self.end.modify(attr)
    }

    fn deregister(&mut self) -> Result<()> {
        self.deregistered = true;
        self.end.host.destroy(self.end.mem.info)
    }

    fn receive(&mut self, buffer: Buffer) -> Result<(), PostError> {
        let mut sges = self.entries(buffer, &self.sink, self.end.caps.max_recv_sge);
        if self.end.init.qp_type == QpType::Ud {
            sges.insert(0, self.sink.sge(0, GRH_LEN));
        }
        self.end.recv_into(&sges)?;
        self.receives.push_back(buffer);
        Ok(())
    }

    /// A flaw strikes at the first byte: how much moves before a later one is undefined.
    fn entries(&self, buffer: Buffer, region: &Region<'_>, most: u32) -> Vec<Sge> {
        let Buffer { at, len, .. } = buffer;
        let whole = match buffer.flaw {
            None => region.sge(at, len),
            Some(Flaw::Key) => bad_lkey(region.sge(at, len)),
            Some(Flaw::Range) => region.sge(Region::LEN, len),
            Some(Flaw::Domain) => self.foreign.sge(at, len),
            Some(Flaw::Permission) => self.source.sge(at, len),
            Some(Flaw::Excess) => return vec![region.sge(at, 8); most as usize + 1],
        };
        let cut = if buffer.split { whole.len / 3 } else { 0 };
        let tail = Sge { addr: whole.addr + u64::from(cut) + 16, len: whole.len - cut, ..whole };
        [Sge { len: cut, ..whole }, tail].into_iter().filter(|sge| sge.len > 0).collect()
    }

    fn remote(&self, place: Place, len: usize) -> RemoteAddr {
        match place.flaw {
            None if place.window => RemoteAddr { rkey: self.window.rkey, ..self.sink.at(place.at) },
            None | Some(Flaw::Excess) => self.end.mem.at(place.at),
            Some(Flaw::Key) => bad_rkey(self.end.mem.at(place.at)),
            Some(Flaw::Range) => self.end.mem.at(Region::LEN + 8 - len),
            Some(Flaw::Domain) => self.foreign.at(place.at),
            Some(Flaw::Permission) => self.sink.at(place.at),
        }
    }

    fn request(&self, work: &Work, peer: &Self, fence: SendFlags) -> Request {
        let (local, remote) = (Sge::default(), peer.remote(work.remote, work.local.len));
        let with_imm =
            |request: Request, imm: Option<u32>| imm.into_iter().fold(request, Request::imm);
        let mut request = match work.op {
            Op::Send(imm) => with_imm(send(local), imm),
            Op::Write(imm) => with_imm(write(local, remote), imm),
            Op::Read => read(local, remote),
            Op::FetchAdd(add) => fetch_add(local, remote, add),
            Op::CompareSwap(matches) => {
                let word = std::array::from_fn(|i| peer.end.mem.original(work.remote.at, 8)[i]);
                compare_swap(local, remote, u64::from_ne_bytes(word) ^ u64::from(!matches), 42)
            }
            Op::SendInvalidate => send_invalidating(local, peer.window.rkey),
            Op::Invalidate => return invalidate(self.window.rkey),
            Op::Bind => return bind(self.whole_sink()),
        };
        request.flags = work.flags | fence;
        if work.op == Op::SendInvalidate {
            request.flags |= SendFlags::SIGNALED;
        }
        if let Some(dest) = self.end.dest.get().filter(|_| work.remote.flaw == Some(Flaw::Key)) {
            request = request.to(UdDest { qkey: QKey(1), ..dest });
        }
        self.with_data(request, work)
    }

    fn with_data(&self, request: Request, work: &Work) -> Request {
        let (buffer, caps) = (work.local, self.end.caps);
        if work.inline {
            let excess = buffer.flaw == Some(Flaw::Excess);
            let len = if excess { caps.max_inline_data as usize + 1 } else { buffer.len };
            return request.inline(self.source.original(buffer.at, len));
        }
        let region = if work.op.fetches() { &self.sink } else { &self.source };
        let buffer = Buffer { split: buffer.split && !work.op.is_atomic(), ..buffer };
        request.sges(&self.entries(buffer, region, caps.max_send_sge))
    }

    fn whole_sink(&self) -> MwBind {
        let (Window { mw, rkey, .. }, info) = (&self.window, self.sink.info);
        let (addr, len) = (info.iova, Region::LEN as u64);
        MwBind { mw: *mw, rkey: *rkey, mr: info.handle, addr, len, access: Access::REMOTE }
    }
}

impl Memories {
    pub fn compare(&self, expected: &Self) -> Checked {
        for ((name, seen), (_, expected)) in self.0.iter().zip(&expected.0) {
            if let Some(at) = seen.iter().zip(expected).position(|(seen, byte)| seen != byte) {
                let what = format!("byte {} of {name}", GRH_LEN + at);
                return Err(Stop::Differs(Difference::new(&what, expected[at], seen[at])));
            }
        }
        Ok(())
    }
}
