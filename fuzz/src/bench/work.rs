//! Posting and polling.
#![allow(unsafe_code)]

use verbsim_verbs::raw::*;
use verbsim_verbs::{Access, LKey, QKey, Qpn, RKey, RemoteAddr, WcOpcode, WorkCompletion};

use super::ledger::{QueueId, Request};
use super::objects::{Id, Kind};
use super::qp::QKEY;
use super::{Bench, Side, memory};
use crate::input::Input;

const SEND_LENS: &[u32] = &[8, 8, 0, 1, 64, 255, 256, 257, 600, 1024, 4097];
const RECEIVE_LENS: &[u32] = &[4200, 4200, 1024, 300, 48, 8, 0];

fn total(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.len)).sum()
}

impl Bench {
    /// A place in one of a side's regions, with the region's keys.
    fn place(&self, side: Side, input: &mut Input<'_>) -> (u64, MrInfo) {
        let mr = self.objects.pick(side, Kind::Mr, input).expect("a first region");
        let region = &self.memory.regions[&mr];
        let offset = input.pick(&[0, 8, 512, 3, region.bytes.len().saturating_sub(8) as u64]);
        (input.nearly(region.info.iova + offset), region.info)
    }

    fn sges(&self, side: Side, lens: &[u32], input: &mut Input<'_>) -> Vec<Sge> {
        let count = input.pick(&[1, 1, 1, 1, 2, 3, 0, 4]);
        let sge = |_| {
            let (addr, mr) = self.place(side, input);
            Sge { addr, len: input.number(lens), lkey: LKey(input.nearly(mr.lkey.0.into()) as u32) }
        };
        (0..count).map(sge).collect()
    }

    fn window(&self, side: Side, input: &mut Input<'_>) -> (Id, RKey) {
        let mw = self.objects.pick(side, Kind::Mw, input).expect("a first window");
        (mw, RKey(input.nearly(self.window_keys[&mw].0.into()) as u32))
    }

    fn remote(&self, side: Side, input: &mut Input<'_>) -> RemoteAddr {
        let (addr, mr) = self.place(side.peer(), input);
        match input.below(4) {
            3 => RemoteAddr { addr, rkey: self.window(side.peer(), input).1 },
            _ => RemoteAddr { addr, rkey: RKey(input.nearly(mr.rkey.0.into()) as u32) },
        }
    }

    fn operation(&mut self, side: Side, input: &mut Input<'_>) -> SendOp {
        match input.below(12) {
            0..2 => SendOp::Send { imm: None },
            2 => SendOp::Send { imm: Some(7) },
            3 => SendOp::Write { remote: self.remote(side, input), imm: None },
            4 => SendOp::Write { remote: self.remote(side, input), imm: Some(7) },
            5..7 => SendOp::Read { remote: self.remote(side, input) },
            7 => SendOp::FetchAdd { remote: self.remote(side, input), add: u64::MAX / 3 },
            8 => SendOp::CompareSwap { remote: self.remote(side, input), compare: 0, swap: 1 },
            9 => SendOp::SendWithInvalidate { rkey: self.window(side.peer(), input).1 },
            10 => SendOp::LocalInvalidate { rkey: self.window(side, input).1 },
            _ => {
                let ((mw, rkey), (addr, mr)) = (self.window(side, input), self.place(side, input));
                let (rkey, len) = (rkey.next(), input.number(&[1024, 8, 0]).into());
                let access = memory::access(input) - Access::LOCAL_WRITE - Access::MW_BIND;
                self.window_keys.insert(mw, rkey);
                let mw = self.objects.handle(mw);
                SendOp::BindMw(MwBind { mw, rkey, mr: mr.handle, addr, len, access })
            }
        }
    }

    fn destination(&self, side: Side, input: &mut Input<'_>) -> Option<UdDest> {
        let ah = self.objects.handle(self.objects.pick(side, Kind::Ah, input)?);
        let peer = self.objects.pick(side.peer(), Kind::Qp, input).filter(|_| !input.rarely());
        let qpn = peer.map_or(Qpn::MULTICAST, |peer| self.qps[&peer].info.qpn);
        Some(UdDest { ah, qpn, qkey: QKey(input.nearly(QKEY.0.into()) as u32) })
    }

    pub fn post_send(&mut self, side: Side, input: &mut Input<'_>) {
        let Some(qp) = self.objects.pick(side, Kind::Qp, input) else { return };
        let count = input.pick(&[1, 1, 2, 4]);
        let (init, mut parts) = (self.qps[&qp].init, Vec::new());
        for _ in 0..count {
            let (op, sges) = (self.operation(side, input), self.sges(side, SEND_LENS, input));
            let is_datagram = init.qp_type == verbsim_verbs::QpType::Ud;
            let dest = if is_datagram { self.destination(side, input) } else { None };
            parts.push((op, sges, dest, input.byte()));
        }
        let mut wrs = Vec::new();
        for (op, sges, dest, choices) in &parts {
            let data = match choices {
                0xE0.. => SendData::Inline(&[0xAB; 65][..total(sges).min(65) as usize]),
                _ => SendData::Sges(sges),
            };
            let flags = SendFlags::from_bits_truncate(*choices) ^ SendFlags::SIGNALED;
            wrs.push(SendWr { wr_id: self.ledger.next_wr_id(), op: *op, data, flags, dest: *dest });
        }
        // SAFETY: the simulator alone writes registered memory, on this thread.
        let result = unsafe { self.host(side).raw().post_send(self.objects.handle(qp), &wrs) };
        let requests = wrs.iter().zip(&parts).map(|(wr, (_, sges, ..))| Request {
            wr_id: wr.wr_id,
            opcode: wr.op.opcode(),
            signaled: init.signal_all || wr.flags.contains(SendFlags::SIGNALED),
            len: total(sges),
        });
        self.record(side, qp, QueueId::Send(qp), requests.collect(), result);
    }

    pub fn post_recv(&mut self, side: Side, input: &mut Input<'_>) {
        let kind = input.pick(&[Kind::Qp, Kind::Qp, Kind::Srq]);
        let Some(id) = self.objects.pick(side, kind, input) else { return };
        let sges = &self.sges(side, RECEIVE_LENS, input);
        let wrs =
            (0..input.pick(&[4, 1, 2])).map(|_| RecvWr { wr_id: self.ledger.next_wr_id(), sges });
        let (wrs, host) = (wrs.collect::<Vec<_>>(), self.host(side));
        // SAFETY: as in `post_send`.
        let (queue, result) = unsafe {
            match kind {
                Kind::Qp => {
                    (QueueId::Receive(id), host.raw().post_recv(self.objects.handle(id), &wrs))
                }
                _ => (QueueId::Shared(id), host.raw().post_srq_recv(self.objects.handle(id), &wrs)),
            }
        };
        let (opcode, len) = (WcOpcode::Recv, total(sges));
        let requests =
            wrs.iter().map(|wr| Request { wr_id: wr.wr_id, opcode, signaled: true, len });
        self.record(side, id, queue, requests.collect(), result);
    }

    fn record(
        &mut self,
        side: Side,
        owner: Id,
        queue: QueueId,
        requests: Vec<Request>,
        result: Result<(), PostError>,
    ) {
        let taken = result.as_ref().map_or_else(|refusal| refusal.index, |()| requests.len());
        assert!(result.is_ok() || taken < requests.len(), "a refusal names no request");
        assert!(taken == 0 || self.objects.is_usable(side, owner), "a void queue took a request");
        requests[..taken].iter().for_each(|request| self.ledger.posted(queue, *request));
    }

    pub fn poll(&mut self, side: Side, input: &mut Input<'_>) {
        let cq = self.objects.pick(side, Kind::Cq, input).expect("a first CQ");
        self.poll_one(side, cq, input.pick(&[16, 1, 2, 0]));
    }

    pub(super) fn poll_one(&mut self, side: Side, cq: Id, most: usize) -> usize {
        let mut entries = vec![WorkCompletion::default(); most];
        let count = self.host(side).raw().poll_cq(self.objects.handle(cq), &mut entries);
        let count = self.objects.check_call(side, &[cq], count).unwrap_or(0);
        entries[..count].iter().for_each(|wc| self.ledger.completed(cq, wc));
        count
    }
}
