//! Fetching and acknowledging the connection manager's events.

use std::net::IpAddr;
use std::{ptr, slice};

use verbsim_abi as c;

use super::{CM, Cm};
use crate::ibverbs::failure::{explain, status};
use crate::ibverbs::library::library;
use crate::ibverbs::unacked::Unacked;
use crate::ibverbs::{convert, os};
use crate::raw::{CmChannelHandle, CmIdHandle};
use crate::safe::lock;

use crate::{CmEvent, CmEventKind, ConnParam, Errno, QKey, Qpn, Result, UdParam};

static UNACKED: Unacked<Fetched> = Unacked::new();

#[derive(PartialEq)]
struct Fetched {
    /// For a connection request, the listener.
    id: CmIdHandle,
    kind: CmEventKind,
    group: Option<IpAddr>,
}

impl From<&CmEvent> for Fetched {
    fn from(event: &CmEvent) -> Self {
        Self { id: event.listener.unwrap_or(event.id), kind: event.kind, group: event.group }
    }
}

/// Blocks until the id's fetched events, or those about one of its groups, are acknowledged.
pub fn wait_for_acks(id: CmIdHandle, group: Option<IpAddr>) {
    UNACKED.wait_for(|event| event.id == id && (group.is_none() || event.group == group));
}

pub fn cm_ack_event(event: &CmEvent) -> Result<()> {
    UNACKED.acknowledge("cm_ack_event", &event.into(), 1)
}

pub fn cm_get_event(channel: CmChannelHandle) -> Result<Option<CmEvent>> {
    let (mut cm, lib) = (lock(&CM), library()?);
    let channel = cm.channel("cm_get_event", channel)?;
    loop {
        let mut raw = ptr::null_mut();
        // When librdmacm's own step fails it gives the status -1, with the cause in errno. If
        // errno stays as set here, the -1 is the kernel's own -EPERM.
        os::set_errno(Errno::EPERM);
        // SAFETY: the channel is live, and the lock keeps its ids so.
        match status(unsafe { (lib.rdma_get_cm_event)(channel, &mut raw) }) {
            Err(Errno::EAGAIN) => return Ok(None),
            result => result.map_err(|errno| explain(errno, "cm_get_event", &[]))?,
        }
        let errno = os::errno();
        // SAFETY: the event is fetched, and acknowledged once, after its last use.
        let event = unsafe {
            let event = translate(&mut cm, &*raw);
            (lib.rdma_ack_cm_event)(raw);
            event
        };
        if let Some(mut event) = event {
            if event.status == -1 {
                event.status = -errno.0;
            }
            UNACKED.fetched((&event).into());
            return Ok(Some(event));
        }
    }
}

/// Copies an event of a known kind, and adopts a connection request's id.
///
/// # Safety
///
/// The event must not be acknowledged yet.
unsafe fn translate(cm: &mut Cm, raw: &c::rdma_cm_event) -> Option<CmEvent> {
    use CmEventKind::*;

    let kind = CmEventKind::from_raw(raw.event)?;
    // SAFETY: the event's ids are live, and librdmacm zeroes what it does not set of the union.
    let (handle, datagram, conn, ud) = unsafe {
        // A request's new id starts with its listener's user context.
        let handle = CmIdHandle((*raw.id).context.addr() as u64);
        (handle, (*raw.id).qp_type == c::IBV_QPT_UD, raw.param.conn, raw.param.ud)
    };
    let mut event = CmEvent { status: raw.status, ..CmEvent::new(handle, kind) };
    if kind == ConnectRequest {
        // SAFETY: the request's id is live and new.
        (event.id, event.listener) = (unsafe { cm.adopt(raw.id) }, Some(handle));
    }
    // Both members of the union start with the private data.
    if matches!(kind, MulticastJoin | MulticastError) {
        let is_this = |(number, _): &&(u64, IpAddr)| *number == ud.private_data.addr() as u64;
        event.group = cm.ids.get(&handle)?.joins.iter().find(is_this).map(|(_, group)| *group);
    } else if !conn.private_data.is_null() {
        let (start, len) = (conn.private_data.cast(), conn.private_data_len.into());
        // SAFETY: the event holds this many bytes there.
        event.private_data = unsafe { slice::from_raw_parts(start, len) }.to_vec();
    }
    match kind {
        Established | MulticastJoin if datagram => {
            let ah_attr = convert::ah_attr(&ud.ah_attr);
            event.ud = Some(UdParam { ah_attr, qpn: Qpn::new(ud.qp_num), qkey: QKey(ud.qkey) });
        }
        // The acceptor's ESTABLISHED carries no parameters, and iWARP's events no QP number.
        ConnectRequest | ConnectResponse | Established
            if !datagram
                && (kind == ConnectRequest
                    || conn.qp_num != 0
                    || conn.initiator_depth | conn.responder_resources != 0) =>
        {
            event.conn = Some(ConnParam {
                responder_resources: conn.responder_resources,
                initiator_depth: conn.initiator_depth,
                retry_count: conn.retry_count,
                rnr_retry_count: conn.rnr_retry_count,
                qpn: Qpn::new(conn.qp_num),
                srq: conn.srq != 0,
                flow_control: conn.flow_control != 0,
            });
        }
        _ => {}
    }
    Some(event)
}
