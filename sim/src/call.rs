//! The calls of libibverbs and librdmacm, by their C names.

use std::str::FromStr;

use verbsim_verbs::{Errno, Instant};

use crate::SimError;

macro_rules! calls {
    ($($call:ident $name:literal $role:ident,)*) => {
        verbsim_abi::named! {
            /// A verbs or connection manager call. Its name is its C name, and it parses with or
            /// without the `ibv_` or `rdma_` in front.
            #[non_exhaustive]
            pub enum Call { $(#[doc = concat!("`", $name, "`.")] $call = $name,)* }
        }

        impl Call {
            pub(crate) fn role(self) -> Role {
                match self {
                    $(Self::$call => Role::$role,)*
                }
            }
        }
    };
}

/// What a call's failure would mean to a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It must be ready for one.
    Fallible,
    /// The object would leak, so it fails only if a fault names it.
    Releases,
    /// The C call has no way to report one.
    Infallible,
}

calls! {
    GetDeviceList "ibv_get_device_list" Fallible,
    OpenDevice "ibv_open_device" Fallible,
    QueryDevice "ibv_query_device" Fallible,
    QueryPort "ibv_query_port" Fallible,
    QueryGid "ibv_query_gid" Fallible,
    QueryPkey "ibv_query_pkey" Fallible,
    AllocPd "ibv_alloc_pd" Fallible,
    DeallocPd "ibv_dealloc_pd" Releases,
    RegMr "ibv_reg_mr" Fallible,
    ReregMr "ibv_rereg_mr" Fallible,
    DeregMr "ibv_dereg_mr" Releases,
    AllocMw "ibv_alloc_mw" Fallible,
    DeallocMw "ibv_dealloc_mw" Releases,
    CreateCompChannel "ibv_create_comp_channel" Fallible,
    DestroyCompChannel "ibv_destroy_comp_channel" Releases,
    CreateCq "ibv_create_cq" Fallible,
    ResizeCq "ibv_resize_cq" Fallible,
    DestroyCq "ibv_destroy_cq" Releases,
    PollCq "ibv_poll_cq" Fallible,
    ReqNotifyCq "ibv_req_notify_cq" Fallible,
    GetCqEvent "ibv_get_cq_event" Fallible,
    AckCqEvents "ibv_ack_cq_events" Infallible,
    CreateQp "ibv_create_qp" Fallible,
    ModifyQp "ibv_modify_qp" Fallible,
    QueryQp "ibv_query_qp" Fallible,
    DestroyQp "ibv_destroy_qp" Releases,
    PostSend "ibv_post_send" Fallible,
    PostRecv "ibv_post_recv" Fallible,
    CreateSrq "ibv_create_srq" Fallible,
    ModifySrq "ibv_modify_srq" Fallible,
    QuerySrq "ibv_query_srq" Fallible,
    DestroySrq "ibv_destroy_srq" Releases,
    PostSrqRecv "ibv_post_srq_recv" Fallible,
    CreateAh "ibv_create_ah" Fallible,
    DestroyAh "ibv_destroy_ah" Releases,
    AttachMcast "ibv_attach_mcast" Fallible,
    DetachMcast "ibv_detach_mcast" Releases,
    GetAsyncEvent "ibv_get_async_event" Fallible,
    AckAsyncEvent "ibv_ack_async_event" Infallible,
    CreateEventChannel "rdma_create_event_channel" Fallible,
    DestroyEventChannel "rdma_destroy_event_channel" Infallible,
    GetCmEvent "rdma_get_cm_event" Fallible,
    AckCmEvent "rdma_ack_cm_event" Infallible,
    CreateId "rdma_create_id" Fallible,
    DestroyId "rdma_destroy_id" Releases,
    MigrateId "rdma_migrate_id" Fallible,
    SetOption "rdma_set_option" Fallible,
    BindAddr "rdma_bind_addr" Fallible,
    ResolveAddr "rdma_resolve_addr" Fallible,
    ResolveRoute "rdma_resolve_route" Fallible,
    Listen "rdma_listen" Fallible,
    Connect "rdma_connect" Fallible,
    Accept "rdma_accept" Fallible,
    Reject "rdma_reject" Fallible,
    InitQpAttr "rdma_init_qp_attr" Fallible,
    Establish "rdma_establish" Fallible,
    Notify "rdma_notify" Fallible,
    Disconnect "rdma_disconnect" Fallible,
    JoinMulticast "rdma_join_multicast" Fallible,
    LeaveMulticast "rdma_leave_multicast" Releases,
    AdviseMr "ibv_advise_mr" Fallible,
    AllocDm "ibv_alloc_dm" Fallible,
    FreeDm "ibv_free_dm" Releases,
    OpenXrcd "ibv_open_xrcd" Fallible,
    CloseXrcd "ibv_close_xrcd" Releases,
    OpenQp "ibv_open_qp" Fallible,
}

/// Other C calls that come to one of these.
const ALIASES: [(&str, Call); 8] = [
    ("rdma_create_qp", Call::CreateQp),
    ("rdma_destroy_qp", Call::DestroyQp),
    ("rdma_create_srq", Call::CreateSrq),
    ("rdma_join_multicast_ex", Call::JoinMulticast),
    ("ibv_create_qp_ex", Call::CreateQp),
    ("ibv_create_cq_ex", Call::CreateCq),
    ("ibv_query_device_ex", Call::QueryDevice),
    ("ibv_query_gid_ex", Call::QueryGid),
];

impl Call {
    /// Whether the C call can report a failure.
    pub fn can_fail(self) -> bool {
        self.role() != Role::Infallible
    }
}

impl FromStr for Call {
    type Err = SimError;

    fn from_str(text: &str) -> Result<Self, SimError> {
        let is_it = |name: &str| name == text || name.split_once('_').is_some_and(|n| n.1 == text);
        let mut names = Self::ALL.iter().map(|call| (call.name(), *call)).chain(ALIASES);
        names.find(|(name, _)| is_it(name)).map(|(_, call)| call).ok_or_else(|| {
            let known = "a C name such as ibv_reg_mr or rdma_connect";
            SimError::Config(format!("no call is called \"{text}\"; use {known}"))
        })
    }
}

/// A call that failed, with the reason. A program that handles the failure has made no mistake.
///
/// It tells of the last time, and repeats on the same host are counted.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefusedCall {
    /// Where.
    pub host: String,
    /// Its C name.
    pub name: String,
    /// The same, unless it is one that the library answers by itself, such as `ibv_fork_init`.
    pub call: Option<Call>,
    /// What it gave.
    pub errno: Errno,
    /// Why.
    pub message: String,
    /// The program's stack at the call.
    pub stack: crate::Stack,
    /// When.
    pub at: Instant,
    /// How often.
    pub count: u64,
}
