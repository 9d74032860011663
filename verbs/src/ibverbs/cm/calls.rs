//! What an id does: binding, resolving, connecting and joining.

use std::ffi::c_int;
use std::net::IpAddr;
use std::ptr;
use std::time::Duration;

use verbsim_abi as c;

use super::address::SockAddr;
use super::{CM, Id, event};
use crate::ibverbs::convert::{self, count};
use crate::ibverbs::failure::{Causes, check, invalid};
use crate::ibverbs::library::{Functions, library};
use crate::ibverbs::table::user_context;
use crate::raw::CmIdHandle;
use crate::safe::lock;

use crate::{CmAddr, CmOption, ConnParam, Errno, JoinMode, QpAttr, QpAttrMask, QpState, Result};

const WRONG_STATE: Causes<'_> = &[(Errno::EINVAL, "the id is not in a state for that")];
const WRONG_ANSWER: Causes<'_> = &[(
    Errno::EINVAL,
    "the id is in the wrong state, the private data is too long, or a depth is beyond the device",
)];
const WRONG_ADDRESS: Causes<'_> = &[
    (Errno::EINVAL, "the id is past that step, or the address does not suit it"),
    (Errno::EADDRINUSE, "the port is taken"),
    (Errno::EADDRNOTAVAIL, "the local address is not this host's, or its port is taken"),
    (Errno::ENODEV, "no RDMA device has the local address"),
];

const NEEDS_INFINIBAND: (Errno, &str) = (
    Errno::ENODEV,
    "a native address needs an InfiniBand port, and none has this one; on RoCE, use an IP address",
);
const WRONG_NATIVE_ADDRESS: Causes<'_> =
    &[WRONG_ADDRESS[0], WRONG_ADDRESS[1], WRONG_ADDRESS[2], NEEDS_INFINIBAND];

fn wrong_address(addr: CmAddr) -> Causes<'static> {
    if addr.ip().is_some() { WRONG_ADDRESS } else { WRONG_NATIVE_ADDRESS }
}

/// Whether librdmacm follows the id's device in a call.
#[derive(PartialEq)]
enum Needs {
    Nothing,
    Device,
}

/// Makes a call with the id live and the lock held, which is all that makes these calls safe.
fn call(
    name: &str,
    id: CmIdHandle,
    needs: Needs,
    causes: Causes<'_>,
    call: impl FnOnce(&Functions, *mut c::rdma_cm_id) -> c_int,
) -> Result<()> {
    let mut cm = lock(&CM);
    let id = cm.id(name, id)?;
    let raw = if needs == Needs::Device { id.with_device(name)? } else { id.raw.get() };
    check(call(library()?, raw), name, causes)
}

fn millis(timeout: Duration) -> c_int {
    count(timeout.as_nanos().div_ceil(1_000_000))
}

fn private_len(call: &str, data: &[u8]) -> Result<u8> {
    let too_long =
        |_| invalid(call, format_args!("{} bytes of private data is too long", data.len()));
    data.len().try_into().map_err(too_long)
}

fn conn_param(call: &str, param: &ConnParam, data: &[u8]) -> Result<c::rdma_conn_param> {
    Ok(c::rdma_conn_param {
        private_data: data.as_ptr().cast(),
        private_data_len: private_len(call, data)?,
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        flow_control: param.flow_control.into(),
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        srq: param.srq.into(),
        qp_num: param.qpn.get(),
    })
}

pub fn cm_set_option(id: CmIdHandle, option: CmOption) -> Result<()> {
    let (name, value): (_, &mut [u8]) = match option {
        CmOption::TypeOfService(tos) => (c::RDMA_OPTION_ID_TOS, &mut [tos]),
        CmOption::ReuseAddr(on) => {
            (c::RDMA_OPTION_ID_REUSEADDR, &mut c_int::from(on).to_ne_bytes())
        }
        CmOption::AfOnly(on) => (c::RDMA_OPTION_ID_AFONLY, &mut c_int::from(on).to_ne_bytes()),
        CmOption::AckTimeout(timeout) => (c::RDMA_OPTION_ID_ACK_TIMEOUT, &mut [timeout.0]),
    };
    // SAFETY: see `call`. The value has the length given.
    call("cm_set_option", id, Needs::Nothing, WRONG_STATE, |lib, id| unsafe {
        (lib.rdma_set_option)(id, c::RDMA_OPTION_ID, name, value.as_mut_ptr().cast(), value.len())
    })
}

pub fn cm_bind_addr(id: CmIdHandle, addr: CmAddr) -> Result<()> {
    // SAFETY: see `call`.
    call(
        &format!("cm_bind_addr to {addr}"),
        id,
        Needs::Nothing,
        wrong_address(addr),
        |lib, id| unsafe { (lib.rdma_bind_addr)(id, SockAddr::new(addr).as_ptr()) },
    )
}

pub fn cm_resolve_addr(
    id: CmIdHandle,
    src: Option<CmAddr>,
    dst: CmAddr,
    timeout: Duration,
) -> Result<()> {
    let mut src = src.map(SockAddr::new);
    let src = src.as_mut().map_or(ptr::null_mut(), SockAddr::as_ptr);
    // SAFETY: see `call`.
    call(
        &format!("cm_resolve_addr of {dst}"),
        id,
        Needs::Nothing,
        wrong_address(dst),
        |lib, id| unsafe {
            (lib.rdma_resolve_addr)(id, src, SockAddr::new(dst).as_ptr(), millis(timeout))
        },
    )
}

pub fn cm_resolve_route(id: CmIdHandle, timeout: Duration) -> Result<()> {
    let native = (
        Errno::ENODEV,
        "the path has no network interface; a native address needs an InfiniBand port",
    );
    // SAFETY: see `call`.
    call("cm_resolve_route", id, Needs::Device, &[WRONG_STATE[0], native], |lib, id| unsafe {
        (lib.rdma_resolve_route)(id, millis(timeout))
    })
}

pub fn cm_listen(id: CmIdHandle, backlog: u32) -> Result<()> {
    // SAFETY: see `call`.
    call("cm_listen", id, Needs::Nothing, WRONG_ADDRESS, |lib, id| unsafe {
        (lib.rdma_listen)(id, count(backlog))
    })
}

pub fn cm_connect(id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()> {
    let mut param = conn_param("cm_connect", param, private_data)?;
    // SAFETY: see `call`. The private data has the length given.
    call("cm_connect", id, Needs::Device, WRONG_ANSWER, |lib, id| unsafe {
        (lib.rdma_connect)(id, &mut param)
    })
}

pub fn cm_accept(id: CmIdHandle, param: &ConnParam, private_data: &[u8]) -> Result<()> {
    let mut param = conn_param("cm_accept", param, private_data)?;
    // SAFETY: see `call`. The private data has the length given.
    call("cm_accept", id, Needs::Device, WRONG_ANSWER, |lib, id| unsafe {
        (lib.rdma_accept)(id, &mut param)
    })
}

pub fn cm_reject(id: CmIdHandle, private_data: &[u8]) -> Result<()> {
    let len = private_len("cm_reject", private_data)?;
    // SAFETY: see `call`. The private data has the length given.
    call("cm_reject", id, Needs::Nothing, WRONG_ANSWER, |lib, id| unsafe {
        (lib.rdma_reject)(id, private_data.as_ptr().cast(), len)
    })
}

pub fn cm_init_qp_attr(id: CmIdHandle, state: QpState) -> Result<QpAttr> {
    let (mut attr, mut mask) = (convert::qp_attr_to_c(&QpAttr::new().state(state)), 0);
    // SAFETY: see `call`.
    call("cm_init_qp_attr", id, Needs::Device, WRONG_STATE, |lib, id| unsafe {
        (lib.rdma_init_qp_attr)(id, &mut attr, &mut mask)
    })?;
    Ok(convert::qp_attr(&attr, QpAttrMask::from_bits_truncate(mask as u32)))
}

pub fn cm_establish(id: CmIdHandle) -> Result<()> {
    // SAFETY: see `call`.
    call("cm_establish", id, Needs::Device, WRONG_STATE, |lib, id| unsafe {
        (lib.rdma_establish)(id)
    })
}

pub fn cm_notify_established(id: CmIdHandle) -> Result<()> {
    // SAFETY: see `call`.
    call("cm_notify_established", id, Needs::Device, WRONG_STATE, |lib, id| unsafe {
        (lib.rdma_notify)(id, c::IBV_EVENT_COMM_EST)
    })
}

pub fn cm_disconnect(id: CmIdHandle) -> Result<()> {
    // SAFETY: see `call`.
    call("cm_disconnect", id, Needs::Device, WRONG_STATE, |lib, id| unsafe {
        (lib.rdma_disconnect)(id)
    })
}

pub fn cm_join_multicast(id: CmIdHandle, group: IpAddr, mode: JoinMode) -> Result<()> {
    let name = format!("cm_join_multicast of {group}");
    let mut addr = SockAddr::new((group, 0).into());
    let mut attr = c::rdma_cm_join_mc_attr_ex {
        comp_mask: c::RDMA_CM_JOIN_MC_ATTR_ADDRESS | c::RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
        join_flags: match mode {
            JoinMode::Full => c::RDMA_MC_JOIN_FLAG_FULLMEMBER,
            JoinMode::SendOnly => c::RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
        },
        addr: addr.as_ptr(),
    };
    let mut cm = lock(&CM);
    let (number, join) = (cm.next_number(), library()?.rdma_join_multicast_ex);
    let id = cm.id(&name, id)?;
    // SAFETY: the id is live, and the lock is held.
    let code = unsafe { join(id.with_device(&name)?, &mut attr, user_context(number)) };
    check(code, name, &[(Errno::EINVAL, "it needs a bound UD id, and a multicast address")])?;
    id.joins.push((number, group));
    Ok(())
}

pub fn cm_leave_multicast(id: CmIdHandle, group: IpAddr) -> Result<()> {
    lock(&CM).id("cm_leave_multicast", id)?.leave(group)?;
    event::wait_for_acks(id, Some(group));
    Ok(())
}

impl Id {
    /// Undoes the latest join of `group`. librdmacm forgets it even if the call fails.
    pub(super) fn leave(&mut self, group: IpAddr) -> Result<()> {
        if let Some(index) = self.joins.iter().rposition(|(_, joined)| *joined == group) {
            self.joins.remove(index);
        }
        let mut addr = SockAddr::new((group, 0).into());
        // SAFETY: the id is live, and `&mut self` came from the lock.
        let code = unsafe { (library()?.rdma_leave_multicast)(self.raw.get(), addr.as_ptr()) };
        let cause = (Errno::EADDRNOTAVAIL, "the id has not joined it");
        check(code, format_args!("cm_leave_multicast of {group}"), &[cause])
    }
}
