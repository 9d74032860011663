//! Open devices, and the tables through which the header's inline functions reach the library.

use std::mem::offset_of;

use super::device::Device;
use super::object::Object;
use super::{cq, cq_ex, dm, memory, pd, post, qp, query, srq, unsupported, xrcd};
use crate::channel::Fd;
use crate::prelude::*;
use crate::protocol::system::Source;
use crate::protocol::verbs::{CLOSED, COMP_VECTORS, CloseDevice, OpenDevice};

/// Programs get a pointer to the `ibv_context` that ends the C part.
pub type Context = Object<c::verbs_context, Fd>;

fn start_of(context: *mut c::ibv_context) -> *mut c::verbs_context {
    context.wrapping_byte_sub(offset_of!(c::verbs_context, context)).cast()
}

/// # Safety
///
/// `context` must be open.
pub unsafe fn open<'a>(context: *mut c::ibv_context) -> &'a Context {
    // SAFETY: as the caller promises.
    unsafe { Context::of(start_of(context)) }
}

fn tables(device: *mut c::ibv_device, fd: c_int) -> c::verbs_context {
    let ops = c::ibv_context_ops {
        alloc_mw: Some(memory::alloc_mw),
        bind_mw: Some(post::bind_mw),
        dealloc_mw: Some(memory::dealloc_mw),
        poll_cq: Some(cq::poll_cq),
        req_notify_cq: Some(cq::req_notify_cq),
        post_srq_recv: Some(post::post_srq_recv),
        post_send: Some(post::post_send),
        post_recv: Some(post::post_recv),
        // Some programs make these two calls as the header once did.
        _compat_query_device: query::ibv_query_device as _,
        _compat_query_port: query::ibv_query_port as _,
        ..Default::default()
    };
    c::verbs_context {
        query_port: Some(query::query_port),
        query_device_ex: Some(query::query_device_ex),
        alloc_parent_domain: Some(pd::alloc_parent_domain),
        alloc_td: Some(pd::alloc_td),
        dealloc_td: Some(pd::dealloc_td),
        create_cq_ex: Some(cq_ex::create_cq_ex),
        create_qp_ex: Some(qp::create_qp_ex),
        create_srq_ex: Some(srq::create_srq_ex),
        advise_mr: Some(memory::advise_mr),
        alloc_dm: Some(dm::alloc_dm),
        free_dm: Some(dm::free_dm),
        reg_dm_mr: Some(dm::reg_dm_mr),
        open_xrcd: Some(xrcd::open_xrcd),
        close_xrcd: Some(xrcd::close_xrcd),
        open_qp: Some(qp::open_qp),
        get_srq_num: Some(srq::get_srq_num),
        sz: size_of::<c::verbs_context>(),
        context: c::ibv_context {
            device,
            ops,
            // No commands pass through it, but programs expect a descriptor.
            cmd_fd: fd,
            async_fd: fd,
            num_comp_vectors: COMP_VECTORS as c_int,
            abi_compat: ptr::without_provenance_mut(usize::MAX),
            ..Default::default()
        },
        ..unsupported::slots()
    }
}

exports! {
    pub unsafe extern "C" fn ibv_open_device(device: *mut c::ibv_device) -> *mut c::ibv_context {
        or_null(|| {
            // SAFETY: the device comes from a list.
            let name = &unsafe { Device::of(device) }.name;
            let mut turn = link::enter()?;
            let id = turn.call(&OpenDevice { name })?;
            let fd = Fd::new(&mut turn, Source::AsyncEvents(id.handle))?;
            let start = Context::give(tables(device, fd.raw), id, fd);
            Ok(start.wrapping_byte_add(offset_of!(c::verbs_context, context)).cast())
        })
    }

    pub unsafe extern "C" fn ibv_close_device(context: *mut c::ibv_context) -> c_int {
        // SAFETY: the context is open.
        let closed =
            unsafe { Context::destroy(start_of(context), |id| CloseDevice { context: id.context }) };
        or_minus_one(closed.and_then(|mut context| {
            context.id.context |= CLOSED;
            link::enter().map(|mut turn| context.own.close(&mut turn))
        }))
    }
}
