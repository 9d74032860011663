//! Posting. A request that the simulator is sure to take is logged; any other is put to it at once.

use std::borrow::Cow;
use std::ffi::c_int;
use std::{ptr, slice};

use verbsim_abi as c;
use verbsim_abi::digest::{Destination, Digest};

use super::address::Ah;
use super::memory::{Mr, Mw};
use super::qp::Qp;
use super::srq::Srq;
use crate::ffi::or_errno;
use crate::link::{self, Turn};
use crate::lock::Lock;
use crate::mirror;
use crate::protocol::Request;
use crate::protocol::system::What;
use crate::protocol::verbs::{Bind, PostRecv, PostSend, Queue, Work};
use crate::sys;
use crate::sys::Errno;

const SGE: usize = size_of::<c::ibv_sge>();

/// The last buffer of inline data, for the next to use.
static INLINE: Lock<Vec<u8>> = Lock::new(Vec::new());

/// A send, less its data.
#[derive(Clone, Copy, Default)]
pub struct Send {
    pub work: Work,
    pub bind: Option<Bind>,
    /// Whether it has an address handle of its queue pair's context.
    addressed: bool,
}

impl Send {
    pub fn new(work: Work) -> Self {
        Self { work, ..Self::default() }
    }

    #[inline]
    fn is_inline(&self) -> bool {
        self.work.send_flags & c::IBV_SEND_INLINE != 0
    }

    #[inline]
    fn sends_bytes(&self) -> bool {
        matches!(
            self.work.opcode,
            c::IBV_WR_RDMA_WRITE..=c::IBV_WR_SEND_WITH_IMM | c::IBV_WR_SEND_WITH_INV
        )
    }

    /// # Safety
    ///
    /// The address handle must be live, or null.
    #[inline]
    pub unsafe fn address(&mut self, qp: &Qp, to: c::ibv_wr_ud) {
        // SAFETY: as the caller promises.
        let ah = unsafe { to.ah.cast::<Ah>().as_ref() }.map(|ah| ah.id);
        self.addressed = ah.is_some_and(|ah| ah.context == qp.id.context);
        self.work.ah = ah.map_or(0, |ah| ah.handle);
        (self.work.remote_qpn, self.work.remote_qkey) = (to.remote_qpn, to.remote_qkey);
    }

    /// # Safety
    ///
    /// The window and the region must be live, or null.
    pub unsafe fn bind(&mut self, to: c::ibv_wr_bind) {
        let c::ibv_mw_bind_info { mr, addr, length, mw_access_flags: access } = to.bind_info;
        // SAFETY: as the caller promises.
        let (mw, mr) = unsafe { (Mw::handle(to.mw).unwrap_or(0), Mr::handle(mr).unwrap_or(0)) };
        (self.work.rkey, self.bind) = (to.rkey, Some(Bind { mw, mr, addr, length, access }));
        // SAFETY: as the caller promises.
        let window = unsafe { to.mw.cast::<Mw>().as_mut() }.filter(|it| it.own.0);
        if let Some(window) = window.filter(|it| it.c.r#type == c::IBV_MW_TYPE_2) {
            window.c.rkey = window.c.rkey & !0xFF | to.rkey & 0xFF;
        }
    }

    /// Whether it is an atomic that some devices refuse.
    #[inline]
    fn is_doubtful(&self, qp: &Qp) -> bool {
        matches!(self.work.opcode, c::IBV_WR_ATOMIC_CMP_AND_SWP | c::IBV_WR_ATOMIC_FETCH_AND_ADD)
            && !(qp.own.has_atomics && self.work.remote_addr.is_multiple_of(8))
    }

    /// Whether a queue pair with room refuses it all the same.
    #[inline]
    pub fn is_malformed(&self, qp: &Qp, data: &[u8]) -> bool {
        let fits = match self.is_inline() {
            true => self.sends_bytes() && data.len() <= qp.own.cap.max_inline_data as usize,
            false => data.len() / SGE <= qp.own.cap.max_send_sge as usize,
        };
        let lost = qp.c.qp_base.qp_type == c::IBV_QPT_UD && !self.addressed;
        !fits || lost || self.work.opcode > c::IBV_WR_SEND_WITH_INV
    }

    /// `data` is as [`PostSend`] has it.
    #[inline]
    pub fn post(&self, turn: &mut Turn, qp: &Qp, data: &[u8], followers: u32) -> Result<(), Errno> {
        let Self { work, bind, .. } = *self;
        let digest = match (self.is_inline(), self.sends_bytes()) {
            (true, _) => None,
            (_, true) => source_digest(turn, data),
            _ => destination_digest(turn, data),
        };
        let request = PostSend { qp: qp.id, work, bind, data, digest, followers };
        let sound = bind.is_none() && !self.is_doubtful(qp) && !self.is_malformed(qp, data);
        submit(turn, Queue::Send(qp.id.handle), sound.then_some(followers + 1), &request)
    }
}

/// `needs` is the room with which the request is sure to be taken, if any is enough.
#[inline]
fn submit(
    turn: &mut Turn,
    queue: Queue,
    needs: Option<u32>,
    request: &impl Request<Reply = ()>,
) -> Result<(), Errno> {
    let has_room = |slots| mirror::with(|mirror| mirror.has_room(queue, slots));
    // The slot is taken where no news can undo that: after a full log's hand-off, or before the
    // answer that counts it.
    if turn.may_log() && needs.is_some_and(has_room) {
        turn.log(request);
        mirror::with(|mirror| mirror.take_slot(queue));
    } else {
        mirror::with(|mirror| mirror.take_slot(queue));
        turn.call(request).inspect_err(|_| turn.idle(What::FullQueue))?;
    }
    turn.progress();
    Ok(())
}

/// Shows `look` an entry's memory, if all of it is registered, watched and mapped.
#[inline]
fn with_memory<T>(turn: &mut Turn, sge: &[u8; SGE], look: impl FnOnce(&[u8]) -> T) -> Option<T> {
    // SAFETY: these are the bytes of an entry.
    let sge = unsafe { sge.as_ptr().cast::<c::ibv_sge>().read_unaligned() };
    // Unless a post is logged, the simulator looks for itself before the program runs on.
    let start = turn.may_log().then(|| mirror::with(|mirror| mirror.regions.locate(&sge)))??;
    let len = sge.length as usize;
    // SAFETY: the bytes are mapped, and no other thread runs on virtual time.
    (len > 0 && sys::is_readable(start, len))
        .then(|| look(unsafe { slice::from_raw_parts(start, len) }))
}

/// The digest of what a gather list holds now.
#[inline]
fn source_digest(turn: &mut Turn, sges: &[u8]) -> Option<u64> {
    let mut digest = Digest::default();
    let mut entries = sges.as_chunks().0.iter();
    entries.try_for_each(|sge| with_memory(turn, sge, |bytes| digest.add(bytes)))?;
    Some(digest.finish())
}

/// The same for a scatter list, if it has one entry.
#[inline]
fn destination_digest(turn: &mut Turn, sges: &[u8]) -> Option<u64> {
    with_memory(turn, sges.try_into().ok()?, |bytes| Destination::of(bytes).0)
}

/// The bytes of a list of entries. One that is too long is not read: another takes its place.
///
/// # Safety
///
/// The list must have `count` entries, if that is at most `most`.
#[inline]
pub unsafe fn sge_bytes<'a>(list: *const c::ibv_sge, count: usize, most: u32) -> Cow<'a, [u8]> {
    match count {
        0 => Cow::Borrowed(&[]),
        _ if count > most as usize => vec![0; (most as usize + 1) * SGE].into(),
        // SAFETY: as the caller promises.
        _ => unsafe { slice::from_raw_parts(list.cast(), count * SGE) }.into(),
    }
}

/// Appends inline data. What is too long is not read: one byte too many takes its place.
///
/// # Safety
///
/// The parts must be readable, if they add up to at most `most`.
pub unsafe fn gather(
    parts: impl Iterator<Item = (usize, usize)> + Clone,
    most: u32,
    into: &mut Vec<u8>,
) {
    if parts.clone().fold(0, |sum, (_, len)| len.saturating_add(sum)) > most as usize {
        return into.resize(into.len() + most as usize + 1, 0);
    }
    for (addr, len) in parts.filter(|(_, len)| *len > 0) {
        // SAFETY: as the caller promises.
        into.extend_from_slice(unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(addr), len)
        });
    }
}

/// # Safety
///
/// The request must be valid, as must all that it points to.
#[inline]
unsafe fn post_one(turn: &mut Turn, qp: &Qp, wr: &c::ibv_send_wr) -> Result<(), Errno> {
    let c::ibv_send_wr { wr_id, opcode, send_flags, imm_data, .. } = *wr;
    let remote_qpn = if qp.c.qp_base.qp_type == c::IBV_QPT_XRC_SEND { wr.qp_type } else { 0 };
    let mut send =
        Send::new(Work { wr_id, opcode, send_flags, imm_data, remote_qpn, ..Work::default() });
    let (work, cap) = (&mut send.work, &qp.own.cap);
    // SAFETY: the opcode and the transport say which members of the unions are set.
    unsafe {
        match opcode {
            _ if qp.c.qp_base.qp_type == c::IBV_QPT_UD => send.address(qp, wr.wr.ud),
            c::IBV_WR_ATOMIC_CMP_AND_SWP | c::IBV_WR_ATOMIC_FETCH_AND_ADD => {
                let c::ibv_wr_atomic { remote_addr, compare_add, swap, rkey } = wr.wr.atomic;
                *work = Work { remote_addr, compare_add, swap, rkey, ..*work };
            }
            _ => (work.remote_addr, work.rkey) = (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey),
        }
        if opcode == c::IBV_WR_BIND_MW {
            send.bind(wr.bind_mw);
        }
    }
    if matches!(opcode, c::IBV_WR_BIND_MW | c::IBV_WR_LOCAL_INV) {
        send.work.send_flags &= !c::IBV_SEND_INLINE;
        return send.post(turn, qp, &[], 0);
    }
    let count = wr.num_sge as usize;
    // Inline or not, a list that is too long is refused unread.
    if count > cap.max_send_sge as usize {
        send.work.send_flags &= !c::IBV_SEND_INLINE;
    }
    if !send.is_inline() {
        // SAFETY: the list has that many entries.
        return send.post(turn, qp, &unsafe { sge_bytes(wr.sg_list, count, cap.max_send_sge) }, 0);
    }
    // SAFETY: the list has that many entries.
    let sges = (0..wr.num_sge).map(|index| unsafe { *wr.sg_list.offset(index as isize) });
    let mut bytes = INLINE.with(std::mem::take);
    bytes.clear();
    let parts = sges.map(|sge| (sge.addr as usize, sge.length as usize));
    // SAFETY: inline entries hold the program's own addresses.
    unsafe { gather(parts, cap.max_inline_data, &mut bytes) };
    let posted = send.post(turn, qp, &bytes, 0);
    INLINE.with(|spare| *spare = bytes);
    posted
}

/// Posts a chain of requests up to the first that is refused, which `bad` then points to.
///
/// # Safety
///
/// The chain must be valid, and `post` give each request's successor.
#[inline]
unsafe fn post_chain<Wr>(
    mut next: *mut Wr,
    bad: *mut *mut Wr,
    mut post: impl FnMut(&mut Turn, &Wr) -> Result<*mut Wr, Errno>,
) -> c_int {
    let posted = link::enter().and_then(|mut turn| {
        // SAFETY: as the caller promises.
        while let Some(wr) = unsafe { next.as_ref() } {
            next = post(&mut turn, wr)?;
        }
        Ok(())
    });
    // SAFETY: there is room for the pointer, unless the program does not want it.
    if let (Err(_), Some(bad)) = (posted, unsafe { bad.as_mut() }) {
        *bad = next;
    }
    or_errno(posted)
}

pub unsafe extern "C" fn post_send(
    qp: *mut c::ibv_qp,
    first: *mut c::ibv_send_wr,
    bad: *mut *mut c::ibv_send_wr,
) -> c_int {
    // SAFETY: the queue pair is live, and the chain is valid.
    unsafe { post_chain(first, bad, |turn, wr| post_one(turn, Qp::of(qp), wr).map(|()| wr.next)) }
}

/// Binds a window of type 1, whose keys the library chooses.
pub unsafe extern "C" fn bind_mw(
    qp: *mut c::ibv_qp,
    mw: *mut c::ibv_mw,
    bind: *mut c::ibv_mw_bind,
) -> c_int {
    // SAFETY: the queue pair and the window are live, and the request is valid.
    unsafe {
        let c::ibv_mw_bind { wr_id, send_flags, bind_info } = *bind;
        let rkey = (*mw).rkey & !0xFF | (*mw).rkey.wrapping_add(1) & 0xFF;
        let (opcode, bind_mw) = (c::IBV_WR_BIND_MW, c::ibv_wr_bind { mw, rkey, bind_info });
        let wr = c::ibv_send_wr { wr_id, opcode, send_flags, bind_mw, ..Default::default() };
        let posted = link::enter().and_then(|mut turn| post_one(&mut turn, Qp::of(qp), &wr));
        or_errno(posted.map(|()| (*mw).rkey = rkey))
    }
}

/// # Safety
///
/// The chain must be valid.
#[inline]
unsafe fn post_receives(
    (context, queue, max_sge): (u64, Queue, u32),
    first: *mut c::ibv_recv_wr,
    bad: *mut *mut c::ibv_recv_wr,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        post_chain(first, bad, |turn, wr| {
            let sges = sge_bytes(wr.sg_list, wr.num_sge as usize, max_sge);
            let needs = (sges.len() / SGE <= max_sge as usize).then_some(1);
            let (wr_id, digest) = (wr.wr_id, destination_digest(turn, &sges));
            submit(turn, queue, needs, &PostRecv { context, queue, wr_id, sges: &sges, digest })?;
            Ok(wr.next)
        })
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut c::ibv_qp,
    first: *mut c::ibv_recv_wr,
    bad: *mut *mut c::ibv_recv_wr,
) -> c_int {
    // SAFETY: the queue pair is live, and the chain is valid.
    unsafe {
        let Qp { id, own, .. } = Qp::of(qp);
        post_receives((id.context, Queue::Receive(id.handle), own.cap.max_recv_sge), first, bad)
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut c::ibv_srq,
    first: *mut c::ibv_recv_wr,
    bad: *mut *mut c::ibv_recv_wr,
) -> c_int {
    // SAFETY: the queue is live, and the chain is valid.
    unsafe {
        let Srq { id, own, .. } = Srq::of(srq);
        post_receives((id.context, Queue::Shared(id.handle), own.max_sge), first, bad)
    }
}
