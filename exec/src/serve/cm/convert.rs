//! The protocol's values as the simulator's, and back.

use std::time::Duration;

use verbsim_abi as c;
use verbsim_dropin::protocol::cm::{Address, Event, IdOption, Param, Receipt, Route};
use verbsim_sim::guest::Guest;
use verbsim_verbs::convert::ah_attr_to_c;
use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{
    AckTimeout, CmAddr, CmEvent, CmEventKind, CmOption, ConnParam, Gid, JoinMode, Qpn, Result,
};

pub fn addr(addr: Address) -> CmAddr {
    match addr {
        Address::Ip(addr) => addr.into(),
        Address::Ib((gid, service_id)) => CmAddr::Ib { gid: Gid(gid), service_id },
    }
}

fn address(addr: CmAddr) -> Option<Address> {
    match addr {
        CmAddr::Ip(addr) => Some(Address::Ip(addr)),
        CmAddr::Ib { gid, service_id } => Some(Address::Ib((gid.0, service_id))),
        _ => None,
    }
}

pub fn timeout(millis: i32) -> Duration {
    Duration::from_millis(millis.cast_unsigned().into())
}

pub fn option(option: IdOption) -> CmOption {
    match option {
        IdOption::TypeOfService(tos) => CmOption::TypeOfService(tos),
        IdOption::ReuseAddr(on) => CmOption::ReuseAddr(on),
        IdOption::AfOnly(on) => CmOption::AfOnly(on),
        IdOption::AckTimeout(timeout) => CmOption::AckTimeout(AckTimeout(timeout)),
    }
}

pub fn join_mode(flags: u32) -> Option<JoinMode> {
    match flags {
        c::RDMA_MC_JOIN_FLAG_FULLMEMBER => Some(JoinMode::Full),
        c::RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER => Some(JoinMode::SendOnly),
        _ => None,
    }
}

pub fn conn_param(param: Option<Param>) -> ConnParam {
    param.map_or_else(ConnParam::default, |param| ConnParam {
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        qpn: Qpn::new(param.qpn),
        srq: param.srq,
        flow_control: param.flow_control,
    })
}

fn param(param: ConnParam) -> Param {
    Param {
        responder_resources: param.responder_resources,
        initiator_depth: param.initiator_depth,
        retry_count: param.retry_count,
        rnr_retry_count: param.rnr_retry_count,
        qpn: param.qpn.get(),
        srq: param.srq,
        flow_control: param.flow_control,
    }
}

pub fn route(guest: &Guest, id: CmIdHandle) -> Result<Route> {
    let route = guest.cm_route(id)?;
    let [local, peer] = [route.info.local, route.info.peer].map(|addr| addr.and_then(address));
    Ok(Route { device: route.info.device, local, peer, addr: route.addr, path: route.path })
}

pub fn qp_state(guest: &Guest, id: CmIdHandle) -> Option<u32> {
    guest.cm_qp_state(id).map(|state| state.to_raw())
}

pub fn event(guest: &Guest, event: CmEvent) -> Event {
    use CmEventKind::*;

    let CmEvent { id, listener, kind, status, group, .. } = event;
    let changes_route = matches!(kind, AddrResolved | RouteResolved | ConnectRequest);
    let moves_qp = matches!(kind, Established | Rejected | ConnectError);
    Event {
        receipt: Receipt {
            id: id.0,
            listener: listener.map(|id| id.0),
            kind: kind.to_raw(),
            group,
        },
        status,
        private_data: event.private_data,
        conn: event.conn.map(param),
        ud: event.ud.map(|ud| (ah_attr_to_c(&ud.ah_attr), ud.qpn.get(), ud.qkey.0)),
        route: changes_route.then(|| route(guest, id).ok()).flatten(),
        ece: guest.cm_peer_ece(id).map_or((0, 0), |ece| (ece.vendor_id, ece.options)),
        qp_state: moves_qp.then(|| qp_state(guest, id)).flatten(),
    }
}

/// As much of an event as acknowledging it takes.
pub fn acknowledged(receipt: Receipt) -> Option<CmEvent> {
    let mut event = CmEvent::new(CmIdHandle(receipt.id), CmEventKind::from_raw(receipt.kind)?);
    (event.listener, event.group) = (receipt.listener.map(CmIdHandle), receipt.group);
    Some(event)
}
