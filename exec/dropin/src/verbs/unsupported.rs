//! What the library lacks. Each call fails as its C function would, and is named in the report.
//!
//! One that does not look at its arguments does not declare them.

use std::sync::atomic::AtomicBool;

use crate::link::unsupported as errno;
use crate::prelude::*;

fn minus_one(call: &str) -> c_int {
    errno(call);
    -1
}

fn null(call: &str) -> *mut c_void {
    errno(call);
    ptr::null_mut()
}

fn nothing(call: &str) {
    errno(call);
}

macro_rules! functions {
    ($($failure:ident -> $result:ty: $($name:ident)*;)*) => {$($(
        exports! {
            pub extern "C" fn $name() -> $result {
                $failure(stringify!($name))
            }
        }
    )*)*};
}

functions! {
    null -> *mut c_void:
        ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm
        ibv_alloc_dmah ibv_create_comp_cntr;
    minus_one -> c_int:
        ibv_dm_export_dmabuf_fd;
    errno -> c_int:
        ibv_query_ece ibv_set_ece ibv_resolve_eth_l2_from_gid ibv_dealloc_dmah
        ibv_destroy_comp_cntr ibv_set_comp_cntr ibv_set_err_comp_cntr ibv_inc_comp_cntr
        ibv_inc_err_comp_cntr ibv_read_comp_cntr ibv_read_err_comp_cntr ibv_qp_attach_comp_cntr;
    nothing -> ():
        ibv_unimport_pd ibv_unimport_mr ibv_unimport_dm ibv_copy_ah_attr_from_kern
        ibv_copy_qp_attr_from_kern ibv_copy_path_rec_from_kern ibv_copy_path_rec_to_kern;
}

// The providers of real adapters link to these. They get no device, so they never call them.
functions! {
    null -> *mut c_void:
        _verbs_init_and_alloc_context verbs_open_device ibv_dmabuf_heap_cc_shared_init
        ibv_dmabuf_heap_alloc;
    minus_one -> c_int:
        ibv_read_ibdev_sysfs_file;
    nothing -> ():
        verbs_init_cq verbs_set_ops verbs_uninit_context ibv_dmabuf_heap_destroy
        ibv_dmabuf_heap_free;
    errno -> c_int:
        __ioctl_final_num_attrs execute_ioctl ibv_cmd_advise_mr ibv_cmd_alloc_dm ibv_cmd_alloc_dmah
        ibv_cmd_alloc_mw ibv_cmd_alloc_pd ibv_cmd_attach_mcast ibv_cmd_close_xrcd ibv_cmd_create_ah
        ibv_cmd_create_comp_cntr ibv_cmd_create_counters ibv_cmd_create_cq ibv_cmd_create_cq_ex
        ibv_cmd_create_cq_ex2 ibv_cmd_create_flow ibv_cmd_create_flow_action_esp ibv_cmd_create_qp
        ibv_cmd_create_qp_ex ibv_cmd_create_qp_ex2 ibv_cmd_create_rwq_ind_table ibv_cmd_create_srq
        ibv_cmd_create_srq_ex ibv_cmd_create_wq ibv_cmd_dealloc_mw ibv_cmd_dealloc_pd
        ibv_cmd_dereg_mr ibv_cmd_destroy_ah ibv_cmd_destroy_comp_cntr ibv_cmd_destroy_counters
        ibv_cmd_destroy_cq ibv_cmd_destroy_flow ibv_cmd_destroy_flow_action ibv_cmd_destroy_qp
        ibv_cmd_destroy_rwq_ind_table ibv_cmd_destroy_srq ibv_cmd_destroy_wq ibv_cmd_detach_mcast
        ibv_cmd_export_dmabuf_fd ibv_cmd_free_dm ibv_cmd_free_dmah ibv_cmd_get_context
        ibv_cmd_inc_comp_cntr ibv_cmd_inc_err_comp_cntr ibv_cmd_modify_cq
        ibv_cmd_modify_flow_action_esp ibv_cmd_modify_qp ibv_cmd_modify_qp_ex ibv_cmd_modify_srq
        ibv_cmd_modify_wq ibv_cmd_open_qp ibv_cmd_open_xrcd ibv_cmd_poll_cq ibv_cmd_post_recv
        ibv_cmd_post_send ibv_cmd_post_srq_recv ibv_cmd_qp_attach_comp_cntr
        ibv_cmd_query_comp_cntr_caps ibv_cmd_query_context ibv_cmd_query_device_any ibv_cmd_query_mr
        ibv_cmd_query_port ibv_cmd_query_port_speed ibv_cmd_query_qp ibv_cmd_query_srq
        ibv_cmd_read_comp_cntr ibv_cmd_read_counters ibv_cmd_read_err_comp_cntr ibv_cmd_reg_dm_mr
        ibv_cmd_reg_dmabuf_mr ibv_cmd_reg_mr ibv_cmd_reg_mr_ex ibv_cmd_req_notify_cq
        ibv_cmd_rereg_mr ibv_cmd_resize_cq ibv_cmd_set_comp_cntr ibv_cmd_set_err_comp_cntr;
}

/// A provider's constructor calls the one of its release.
macro_rules! registrations {
    ($($name:ident)*) => {
        exports! { $(pub extern "C" fn $name() {})* }
    };
}

registrations! {
    ibv_register_driver verbs_register_driver_34 verbs_register_driver_57 verbs_register_driver_59
    verbs_register_driver_64 verbs_register_driver_65
}

exports! {
    /// A device with no completion counters shows none, and fails the query.
    pub unsafe extern "C" fn _ibv_query_comp_cntr_caps(
        _context: *mut c::ibv_context,
        caps: *mut u8,
        size: usize,
    ) -> c_int {
        // SAFETY: the capabilities have that size.
        unsafe { caps.write_bytes(0, size) };
        errno("ibv_query_comp_cntr_caps")
    }

    /// A provider logs here that a device is not its own.
    pub extern "C" fn __verbs_log() {}

    #[allow(non_upper_case_globals)]
    pub static verbs_allow_disassociate_destroy: AtomicBool = AtomicBool::new(false);
}

/// The slots of a context for what it cannot do. The header would fail an empty one in silence.
pub fn slots() -> c::verbs_context {
    macro_rules! slots {
        ($($failure:ident -> $result:ty: $($slot:ident $call:literal)*;)*) => {
            c::verbs_context {
                $($($slot: {
                    extern "C" fn fail() -> $result {
                        $failure($call)
                    }
                    fail as *mut c_void
                },)*)*
                post_srq_ops: post_srq_ops as *mut c_void,
                ..Default::default()
            }
        };
    }
    slots! {
        null -> *mut c_void:
            alloc_null_mr "ibv_alloc_null_mr"
            create_counters "ibv_create_counters"
            create_flow_action_esp "ibv_create_flow_action_esp"
            create_rwq_ind_table "ibv_create_rwq_ind_table"
            create_wq "ibv_create_wq"
            ibv_create_flow "ibv_create_flow";
        errno -> c_int:
            modify_qp_rate_limit "ibv_modify_qp_rate_limit"
            modify_cq "ibv_modify_cq"
            query_rt_values "ibv_query_rt_values_ex";
    }
}

unsafe extern "C" fn post_srq_ops(
    _: *mut c::ibv_srq,
    first: *mut c_void,
    bad: *mut *mut c_void,
) -> c_int {
    // SAFETY: there is room for the pointer.
    unsafe { bad.write(first) };
    errno("ibv_post_srq_ops")
}
