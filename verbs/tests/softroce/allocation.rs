//! Posting and polling allocate nothing.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use verbsim_verbs::*;

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it is the system's allocator. Growing and zeroing go through `alloc` by default.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations_in(body: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    body();
    ALLOCATIONS.get() - before
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn posting_and_polling_allocate_nothing() {
    let (a, b) = End::both();
    let (rc_a, rc_b) = rc_pair(&a, &b);
    let srq = b.pd.create_srq(4, 1).unwrap();
    let (ud_a, ud_b) = (a.qp(QpType::Ud), b.pd.create_qp(b.init(QpType::Ud).srq(&srq)).unwrap());
    for qp in [&ud_a, &ud_b] {
        qp.activate(QKey(1)).unwrap();
    }
    let path = a.pd.create_ah(&a.context.path_to(&ud_b.address().unwrap()).unwrap()).unwrap();
    let region = b.pd.alloc_region(8, Access::REMOTE).unwrap();
    let mut batch = Vec::with_capacity(4);

    let mut round = |(mut ours, mut theirs): (Buffer, Buffer)| {
        let mut run = |request| {
            rc_a.post_send(request).unwrap();
            while a.cq.poll(&mut batch).unwrap() == 0 {}
            batch.pop().unwrap().ok().unwrap().buffers.pop()
        };
        rc_b.post_recv(theirs, 0).unwrap();
        ours = run(SendRequest::send(ours)).unwrap();
        theirs = b.success().buffers.pop().unwrap();
        run(SendRequest::write(Payload::Inline(b"inline"), region.remote()));
        ours = run(SendRequest::read(ours, region.remote())).unwrap();
        ours = run(SendRequest::fetch_add(ours, region.remote(), 1)).unwrap();
        srq.post_recv(theirs, 0).unwrap();
        ud_a.post_send(SendRequest::send(ours).to(&path, ud_b.qpn(), QKey(1))).unwrap();
        (a.success().buffers.pop().unwrap(), b.success().buffers.pop().unwrap())
    };
    // The first round sizes the safe layer's ledgers, and shows that the counter counts.
    let mut buffers = Some((a.buffer(&[0; 8]), b.buffer(&[0; 64])));
    assert!(allocations_in(|| buffers = buffers.take().map(&mut round)) > 0);
    assert_eq!(
        allocations_in(|| (0..200).for_each(|_| buffers = buffers.take().map(&mut round))),
        0
    );
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_request_of_many_buffers_allocates_nothing() {
    let (a, b) = End::both();
    let srq = b.pd.create_srq(4, 8).unwrap();
    let qp_a = a.pd.create_qp(a.init(QpType::Rc).max_sge(8, 8)).unwrap();
    let qp_b = b.pd.create_qp(b.init(QpType::Rc).max_sge(8, 8).srq(&srq)).unwrap();
    connect(&qp_a, &qp_b);
    let round = |(ours, theirs): (Buffers, Buffers)| {
        srq.post_recv(theirs, 0).unwrap();
        qp_a.post_send(SendRequest::send(ours)).unwrap();
        let (ours, theirs) = (a.success().buffers, b.success().buffers);
        qp_a.post_recv(ours, 0).unwrap();
        qp_b.post_send(SendRequest::send(theirs)).unwrap();
        (a.success().buffers, b.success().buffers)
    };
    let eight = |end: &End| Buffers::from(end.pd.alloc_buffers(8, 16).unwrap());
    let mut buffers = Some(round((eight(&a), eight(&b))));
    assert_eq!(allocations_in(|| (0..50).for_each(|_| buffers = buffers.take().map(round))), 0);
    assert_eq!(buffers.map(|(ours, theirs)| (ours.len(), theirs.len())), Some((8, 8)));
}
