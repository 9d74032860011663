//! Loads the two libraries, once, and never unloads them.
#![allow(unsafe_code)]

use std::error::Error as _;
use std::ptr::NonNull;
use std::sync::OnceLock;

use libloading::Library;
use verbsim_abi as c;

use crate::{Errno, Error, Result};

macro_rules! functions {
    ($($file:literal: $($name:ident)*;)*) => {
        pub struct Functions {
            $($(pub $name: c::$name,)*)*
        }

        fn load() -> Result<Functions> {
            $(
                let library = open($file)?;
                // SAFETY: `c` gives each function the type that its header declares.
                $(let $name = unsafe { symbol(library, $file, stringify!($name)) }?;)*
            )*
            Ok(Functions { $($($name,)*)* })
        }
    };
}

functions! {
    "libibverbs.so.1":
        ibv_get_device_list ibv_free_device_list ibv_query_device ibv_query_port _ibv_query_gid_ex
        ibv_query_pkey ibv_get_async_event ibv_ack_async_event ibv_alloc_pd ibv_dealloc_pd
        ibv_reg_mr_iova2 ibv_rereg_mr ibv_dereg_mr ibv_create_ah ibv_destroy_ah
        ibv_create_comp_channel ibv_destroy_comp_channel ibv_create_cq ibv_resize_cq ibv_destroy_cq
        ibv_get_cq_event ibv_ack_cq_events ibv_create_qp ibv_modify_qp ibv_query_qp ibv_destroy_qp
        ibv_attach_mcast ibv_detach_mcast ibv_create_srq ibv_modify_srq ibv_query_srq
        ibv_destroy_srq;
    "librdmacm.so.1":
        rdma_get_devices rdma_free_devices rdma_create_event_channel rdma_destroy_event_channel
        rdma_get_cm_event rdma_ack_cm_event rdma_create_id rdma_destroy_id rdma_migrate_id
        rdma_set_option rdma_bind_addr rdma_resolve_addr rdma_resolve_route rdma_create_qp_ex
        rdma_init_qp_attr rdma_listen rdma_connect rdma_accept rdma_reject rdma_establish
        rdma_notify rdma_disconnect rdma_join_multicast_ex rdma_leave_multicast;
}

/// The libraries' functions.
pub fn library() -> Result<&'static Functions> {
    static LOADED: OnceLock<Result<Functions>> = OnceLock::new();
    LOADED.get_or_init(load).as_ref().map_err(Error::clone)
}

fn open(file: &str) -> Result<&'static Library> {
    // SAFETY: rdma-core's initialisers ask nothing of the process that loads it.
    let library = unsafe { Library::new(file) }.map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let advice = "install rdma-core (on Debian: libibverbs1, librdmacm1 and ibverbs-providers)";
        Error::environment(Errno::ENOENT, format!("cannot load {file} ({cause}); {advice}"))
    })?;
    Ok(Box::leak(Box::new(library)))
}

/// # Safety
///
/// `F` must be the function's type.
unsafe fn symbol<F: Copy>(library: &'static Library, file: &str, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| {
        let message = format!("{file} has no {name}; install rdma-core 32 or later");
        Error::environment(Errno::ENOSYS, message)
    })
}

/// A function of a provider's own table, which may lack it.
#[inline]
pub fn provided<F>(function: Option<F>) -> Result<F> {
    function.ok_or_else(|| Error::new(Errno::EOPNOTSUPP, "the device's provider lacks the call"))
}

/// An object that one of the libraries made.
pub struct Ptr<T>(NonNull<T>);

// SAFETY: the libraries tie no object to a thread.
unsafe impl<T> Send for Ptr<T> {}
// SAFETY: sharing gives out only a raw pointer.
unsafe impl<T> Sync for Ptr<T> {}

impl<T> Ptr<T> {
    pub fn new(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}
