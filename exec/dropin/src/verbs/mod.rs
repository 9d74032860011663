//! libibverbs.
//!
//! Each entry point is as unsafe as the C function of its name, and asks the same of its caller:
//! pointers to live objects that this library made, and to structures of the size declared.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod address;
mod buffer;
mod context;
mod cq;
mod cq_ex;
mod device;
mod dm;
mod event;
mod files;
mod fork;
mod memory;

mod names;
mod object;
mod pd;
mod post;
mod qp;
mod qp_ex;
mod query;
mod srq;
mod unsupported;
mod xrcd;

pub use self::context::{ibv_close_device, ibv_open_device};
pub use self::cq::{ibv_create_cq, ibv_destroy_cq, poll_cq, req_notify_cq};
pub use self::device::{ibv_free_device_list, ibv_get_device_list};
pub use self::event::{
    ibv_ack_cq_events, ibv_create_comp_channel, ibv_destroy_comp_channel, ibv_get_cq_event,
};
pub use self::memory::{ibv_dereg_mr, ibv_reg_mr};
pub use self::pd::{ibv_alloc_pd, ibv_dealloc_pd};
pub use self::post::{post_recv, post_send};
pub use self::qp::{create_qp, extend_init_attr, handle_of_qp, ibv_destroy_qp};
pub use self::query::ibv_query_device;
pub use self::srq::{ibv_create_srq, ibv_destroy_srq};
