//! A message costs no allocation once the queues have grown. The test has a binary to itself,
//! because it replaces the allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::rc::Rc;

use verbsim_sim::Sim;
use verbsim_verbs::*;

const WINDOW: u64 = 16;
const WARM_UP: u64 = 500;
const MEASURED: u64 = 1000;
const QKEY: QKey = QKey(1);

thread_local! {
    /// A simulation and all its programs run on one thread, and other tests on others.
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: `System` does all the work. The trait's own `realloc` and `alloc_zeroed` call `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    Stream,
    PingPong,
    Write,
    Read,
    /// Each is answered, since datagrams have no flow control.
    Datagrams,
}

struct End {
    pd: ProtectionDomain,
    cq: CompletionQueue,
    qp: QueuePair,
    /// For datagrams.
    to: Option<(AddressHandle, Qpn)>,
}

impl End {
    fn send(&self, buffers: Buffers) -> Result<(), Refused> {
        let request = SendRequest::send(buffers);
        self.qp.post_send(match &self.to {
            Some((path, qpn)) => request.to(path, *qpn, QKEY),
            None => request,
        })
    }
}

fn connected(sim: &Sim, qp_type: QpType, size: usize) -> Result<[End; 2]> {
    let end = |host| -> Result<End> {
        let (ctx, depth) = (sim.context(host).unwrap(), 4 * WINDOW as u32);
        let (pd, cq) = (ctx.alloc_pd()?, ctx.create_cq(2 * depth)?);
        Ok(End {
            qp: pd.create_qp(QpInit::new(qp_type, &cq).depth(depth, depth))?,
            pd,
            cq,
            to: None,
        })
    };
    let mut ends = [end("client")?, end("server")?];
    let peers = [ends[1].qp.address()?, ends[0].qp.address()?];
    for (end, peer) in ends.iter_mut().zip(peers) {
        if qp_type == QpType::Ud {
            end.qp.activate(QKEY)?;
            end.to = Some((end.pd.create_ah(&end.pd.context().path_to(&peer)?)?, peer.qpn));
        } else {
            end.qp.connect(&peer)?;
        }
        for buffer in end.pd.alloc_buffers(4 * WINDOW as usize, GRH_LEN + size)? {
            end.qp.post_recv(buffer, 0)?;
        }
    }
    Ok(ends)
}

/// Reposts receives for ever, and answers each if it `echoes`.
fn serve(end: &End, size: usize, echoes: bool) -> Result<()> {
    let mut idle = end.pd.alloc_buffers(4 * WINDOW as usize, size)?;
    loop {
        let mut done = end.cq.wait()?.ok()?;
        if !done.is_recv() {
            idle.extend(done.buffers.pop());
            continue;
        }
        end.qp.post_recv(done.buffers, 0)?;
        if echoes {
            end.send(idle.pop().unwrap().into())?;
        }
    }
}

/// The allocations of the whole simulation over `MEASURED` messages, after `WARM_UP` others.
fn allocations(traffic: Traffic, size: usize) -> u64 {
    let mut sim = Sim::builder().build().unwrap();
    let qp_type = if traffic == Traffic::Datagrams { QpType::Ud } else { QpType::Rc };
    let [client, server] = connected(&sim, qp_type, size).unwrap();
    let region = server.pd.alloc_region(size, Access::REMOTE).unwrap();
    let echoes = matches!(traffic, Traffic::PingPong | Traffic::Datagrams);
    let window = if traffic == Traffic::PingPong { 1 } else { WINDOW };
    let (counted, remote) = (Rc::new(Cell::new(None)), region.remote());
    let result = Rc::clone(&counted);
    sim.host("server", move |_| serve(&server, size, echoes));
    sim.host("client", move |_| -> Result<()> {
        let mut idle = client.pd.alloc_buffers(2 * WINDOW as usize, size)?;
        let (mut posted, mut finished, mut before) = (0, 0, 0);
        while finished < WARM_UP + MEASURED {
            while posted < finished + window
                && let Some(buffer) = idle.pop()
            {
                match traffic {
                    Traffic::Write => client.qp.post_send(SendRequest::write(buffer, remote))?,
                    Traffic::Read => client.qp.post_send(SendRequest::read(buffer, remote))?,
                    _ => client.send(buffer.into())?,
                }
                posted += 1;
            }
            let mut done = client.cq.wait()?.ok()?;
            finished += u64::from(done.is_recv() == echoes);
            match done.is_recv() {
                true => client.qp.post_recv(done.buffers, 0)?,
                false => idle.extend(done.buffers.pop()),
            }
            if finished < WARM_UP {
                before = ALLOCATIONS.get();
            }
        }
        assert!(before > 0, "the allocator counts");
        result.set(Some(ALLOCATIONS.get() - before));
        Ok(())
    });
    sim.run_until(|| counted.get().is_some()).unwrap();
    counted.get().unwrap()
}

/// Messages of one packet, and of several.
fn assert_none(traffic: Traffic) {
    let large = if traffic == Traffic::Datagrams { 4096 } else { 10_000 };
    assert_eq!([64, large].map(|size| allocations(traffic, size)), [0, 0]);
}

#[test]
fn a_stream_of_sends_allocates_nothing() {
    assert_none(Traffic::Stream);
}

#[test]
fn a_ping_pong_allocates_nothing() {
    assert_none(Traffic::PingPong);
}

#[test]
fn writes_allocate_nothing() {
    assert_none(Traffic::Write);
}

#[test]
fn reads_allocate_nothing() {
    assert_none(Traffic::Read);
}

#[test]
fn datagrams_allocate_nothing() {
    assert_none(Traffic::Datagrams);
}
