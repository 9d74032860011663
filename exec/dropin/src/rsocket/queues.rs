//! The verbs and CM objects beneath an rsocket, each destroyed when it is dropped.

use std::alloc::{self, Layout};
use std::ptr::null_mut;

use super::linux::{ENOMEM, set_nonblocking};
use crate::cm::{self, done};
use crate::prelude::*;
use crate::verbs;

/// Reads the result of a verb that gives an error number.
fn verb(status: c_int) -> Result<(), Errno> {
    if status == 0 { Ok(()) } else { Err(status) }
}

/// An event channel that never blocks. Its descriptor is the rsocket's.
pub struct Channel(pub *mut c::rdma_event_channel);

impl Channel {
    pub fn new() -> Result<Self, Errno> {
        let channel = Self(made(cm::rdma_create_event_channel())?);
        set_nonblocking(channel.fd()).map(|()| channel)
    }

    pub fn fd(&self) -> c_int {
        // SAFETY: it is live.
        unsafe { (*self.0).fd }
    }

    /// The next event, which is acknowledged already, and its private data.
    pub fn next_event(&self) -> Option<(c::rdma_cm_event, Vec<u8>)> {
        let mut event = null_mut();
        // SAFETY: the channel is live, and the event is not used after its acknowledgement.
        unsafe {
            done(cm::rdma_get_cm_event(self.0, &mut event)).ok()?;
            let (copy, conn) = (*event, (*event).param.conn);
            let data = match conn.private_data_len.into() {
                0 => Vec::new(),
                len => slice::from_raw_parts(conn.private_data.cast(), len).to_vec(),
            };
            cm::rdma_ack_cm_event(event);
            Some((copy, data))
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: it is live, and nothing uses it again.
        unsafe { cm::rdma_destroy_event_channel(self.0) }
    }
}

pub struct Id(pub *mut c::rdma_cm_id);

impl Id {
    pub fn new(channel: &Channel) -> Result<Self, Errno> {
        let mut id = null_mut();
        // SAFETY: the channel is live.
        done(unsafe { cm::rdma_create_id(channel.0, &mut id, null_mut(), c::RDMA_PS_TCP) })?;
        Ok(Self(id))
    }

    pub fn get(&self) -> &c::rdma_cm_id {
        // SAFETY: it is live, and changes only in calls that are made under its socket's lock.
        unsafe { &*self.0 }
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: it is live, and nothing uses it again.
        unsafe { cm::rdma_destroy_id(self.0) };
    }
}

/// A registration.
pub struct Region(*mut c::ibv_mr);

impl Region {
    /// # Safety
    ///
    /// The memory must outlive it, and the domain be live.
    pub unsafe fn new(
        pd: *mut c::ibv_pd,
        at: *mut u8,
        len: usize,
        is_open: bool,
    ) -> Result<Self, Errno> {
        let access =
            c::IBV_ACCESS_LOCAL_WRITE | if is_open { c::IBV_ACCESS_REMOTE_WRITE } else { 0 };
        // SAFETY: the caller vouches for both.
        made(unsafe { verbs::ibv_reg_mr(pd, at.cast(), len, access as c_int) }).map(Self)
    }

    pub fn get(&self) -> &c::ibv_mr {
        // SAFETY: it is live, and never changes.
        unsafe { &*self.0 }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is live, and nothing uses it again.
        unsafe { verbs::ibv_dereg_mr(self.0) };
    }
}

/// Whole pages, so that keeping them from a forked child takes nothing else from it.
struct Pages(*mut u8, Layout);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout.
        unsafe { alloc::dealloc(self.0, self.1) }
    }
}

/// Registered memory of the library's own. The adapter may write it, so it lends no reference.
pub struct Buffer {
    pub region: Region,
    pages: Pages,
}

impl Buffer {
    /// `len` is not 0. A peer may write to one that `is_open`.
    pub fn new(id: &Id, len: usize, is_open: bool) -> Result<Self, Errno> {
        let layout = Layout::from_size_align(len.max(1), 4096).or(Err(ENOMEM))?.pad_to_align();
        // SAFETY: the layout is not empty, the region goes before the pages, and the id has a domain.
        unsafe {
            let pages = Pages(made(alloc::alloc_zeroed(layout)).or(Err(ENOMEM))?, layout);
            Ok(Self { region: Region::new(id.get().pd, pages.0, len, is_open)?, pages })
        }
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.region.get().length);
        self.pages.0.wrapping_add(offset)
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the range is checked.
        unsafe { self.at(offset, into.len()).copy_to(into.as_mut_ptr(), into.len()) }
    }

    /// Gives the entry by which to send them.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> c::ibv_sge {
        let at = self.at(offset, bytes.len());
        // SAFETY: the range is checked.
        unsafe { at.copy_from(bytes.as_ptr(), bytes.len()) };
        c::ibv_sge {
            addr: at.addr() as u64,
            length: bytes.len() as u32,
            lkey: self.region.get().lkey,
        }
    }
}

/// An id's queue pair, and the one CQ of both its queues. It must not outlive the id.
pub struct Queues {
    id: *mut c::rdma_cm_id,
    is_armed: bool,
}

impl Queues {
    /// The `wr_id` of every receive.
    pub const RECEIVE: u64 = u64::MAX;

    /// The most requests that a queue of the id's device holds.
    pub fn most_requests(id: &Id) -> Result<u32, Errno> {
        let mut device = c::ibv_device_attr::default();
        // SAFETY: the id has a device.
        verb(unsafe { verbs::ibv_query_device(id.get().verbs, &mut device) })?;
        Ok(device.max_qp_wr.min(device.max_cqe / 2) as u32)
    }

    /// All of its receives are posted.
    pub fn new(id: &Id, cap: c::ibv_qp_cap) -> Result<Self, Errno> {
        let (queues, id) = (Self { id: id.0, is_armed: false }, id.0);
        let entries = (cap.max_send_wr + cap.max_recv_wr) as c_int;
        // SAFETY: the id has a device, and destroys what is put in it with its queue pair.
        unsafe {
            let channel = made(verbs::ibv_create_comp_channel((*id).verbs))?;
            (*id).recv_cq_channel = channel;
            set_nonblocking((*channel).fd)?;
            let cq = made(verbs::ibv_create_cq((*id).verbs, entries, null_mut(), channel, 0))?;
            ((*id).recv_cq, (*id).send_cq) = (cq, cq);
            let blank = c::ibv_qp_init_attr::default();
            let mut attr =
                c::ibv_qp_init_attr { cap, qp_type: c::IBV_QPT_RC, sq_sig_all: 1, ..blank };
            done(cm::rdma_create_qp(id, null_mut(), &mut attr))?;
        }
        (0..cap.max_recv_wr).try_for_each(|_| queues.post_receive()).map(|()| queues)
    }

    /// A receive takes only immediate data.
    pub fn post_receive(&self) -> Result<(), Errno> {
        let mut wr = c::ibv_recv_wr { wr_id: Self::RECEIVE, ..Default::default() };
        // SAFETY: the queue pair is live.
        verb(unsafe { verbs::post_recv((*self.id).qp, &mut wr, null_mut()) })
    }

    /// Posts a WRITE. An entry with no key is sent inline.
    pub fn write(
        &self,
        wr_id: u64,
        mut sge: c::ibv_sge,
        to: c::ibv_wr_rdma,
        immediate: Option<u32>,
    ) -> Result<(), Errno> {
        let mut wr = c::ibv_send_wr {
            wr_id,
            sg_list: &mut sge,
            num_sge: (sge.length > 0).into(),
            opcode: immediate.map_or(c::IBV_WR_RDMA_WRITE, |_| c::IBV_WR_RDMA_WRITE_WITH_IMM),
            send_flags: if sge.lkey == 0 { c::IBV_SEND_INLINE } else { 0 },
            imm_data: immediate.unwrap_or(0).to_be(),
            ..Default::default()
        };
        wr.wr.rdma = to;
        // SAFETY: the queue pair is live, and the entry is readable.
        verb(unsafe { verbs::post_send((*self.id).qp, &mut wr, null_mut()) })
    }

    pub fn poll<'a>(&self, into: &'a mut [c::ibv_wc]) -> Result<&'a [c::ibv_wc], Errno> {
        // SAFETY: the CQ is live, and there is that much room.
        let count =
            unsafe { verbs::poll_cq((*self.id).recv_cq, into.len() as c_int, into.as_mut_ptr()) };
        Ok(&into[..super::linux::checked(count)? as usize])
    }

    /// Has the next completion make a descriptor readable, and gives that.
    pub fn arm(&mut self) -> Result<c_int, Errno> {
        let (mut cq, mut context) = (null_mut(), null_mut());
        // SAFETY: the CQ and its channel are live.
        unsafe {
            let channel = (*self.id).recv_cq_channel;
            if self.is_armed && verbs::ibv_get_cq_event(channel, &mut cq, &mut context) == 0 {
                verbs::ibv_ack_cq_events(cq, 1);
                self.is_armed = false;
            }
            if !std::mem::replace(&mut self.is_armed, true) {
                verb(verbs::req_notify_cq((*self.id).recv_cq, 0))?;
            }
            Ok((*channel).fd)
        }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // SAFETY: the id is live.
        unsafe { cm::rdma_destroy_qp(self.id) }
    }
}
