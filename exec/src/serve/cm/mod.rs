//! Requests of librdmacm.

mod convert;
#[cfg(test)]
mod tests;

use verbsim_abi as c;
use verbsim_dropin::protocol::cm::*;

use verbsim_sim::guest::{Ece, Guest};
use verbsim_verbs::convert::qp_attr_to_c;
use verbsim_verbs::raw::{CmChannelHandle as Channel, CmIdHandle as Id, QpHandle};
use verbsim_verbs::{CmEvent, CmEventKind, Errno, Error, PortSpace, QpState, Result};

use self::convert::{addr, conn_param, qp_state, route, timeout};

/// A value of the program's that stands for nothing.
fn known<T>(value: Option<T>, what: &str) -> Result<T> {
    value.ok_or_else(|| Error::new(Errno::EINVAL, format!("there is no such {what}")))
}

handlers! { |(guest): &Guest|
    CreateChannel {} => Ok(guest.device().cm_create_channel()?.0),
    DestroyChannel { channel } => guest.cm_close_channel(Channel(channel)),
    GetEvent { channel, checked } => Ok(match guest.cm_get_event(Channel(channel), checked.map(Id))? {
        Ok(None) => Fetched::Nothing,
        Ok(Some(event)) => Fetched::Event(convert::event(guest, event)),
        Err(id) => Fetched::Check(id.0),
    }),
    AckEvent { receipt } => guest.device().cm_ack_event(&known(convert::acknowledged(receipt), "event")?),
    WriteEvent { id, kind, status, private_data } => {
        let mut event = CmEvent::new(Id(id), known(CmEventKind::from_raw(kind), "event")?);
        (event.status, event.private_data) = (status, private_data.into());
        guest.cm_write_event(event)
    },
    CreateId { channel, space } => {
        let space = known(PortSpace::from_raw(space), "port space")?;
        Ok(guest.device().cm_create_id(Channel(channel), space)?.0)
    },
    DestroyId { id } => guest.device().cm_destroy_id(Id(id)),
    MigrateId { id, channel } => guest.device().cm_migrate_id(Id(id), Channel(channel)),
    FinishMigration { id } => guest.cm_finish_migration(Id(id)),
    SetQp { id, qp } => guest.cm_set_qp(Id(id), qp.map(QpHandle)),
    SetOption { id, option } => guest.device().cm_set_option(Id(id), convert::option(option)),
    BindAddr { id, addr } => {
        guest.device().cm_bind_addr(Id(id), convert::addr(addr))?;
        route(guest, Id(id))
    },
    Listen { id, backlog } => {
        guest.device().cm_listen(Id(id), backlog.try_into().unwrap_or(0))?;
        route(guest, Id(id))
    },
    ResolveAddr { id, src, dst, timeout_ms } => {
        guest.device().cm_resolve_addr(Id(id), src.map(addr), addr(dst), timeout(timeout_ms))
    },
    ResolveRoute { id, timeout_ms } => guest.device().cm_resolve_route(Id(id), timeout(timeout_ms)),
    Connect { id, param, ece: (vendor_id, options), private_data } => {
        guest.cm_offer_ece(Id(id), Ece { vendor_id, options })?;
        guest.device().cm_connect(Id(id), &conn_param(param), private_data)
    },
    Accept { id, param, ece: (vendor_id, options), private_data } => {
        guest.cm_offer_ece(Id(id), Ece { vendor_id, options })?;
        guest.device().cm_accept(Id(id), &conn_param(param), private_data)
    },
    Reject { id, for_ece, private_data } => {
        let reason = if for_ece { CmEvent::REJECT_VENDOR_OPTION } else { CmEvent::REJECT_CONSUMER };
        guest.cm_reject(Id(id), reason, private_data)
    },
    InitQpAttr { id, state } => {
        let attr = guest.device().cm_init_qp_attr(Id(id), known(QpState::from_raw(state), "state")?)?;
        Ok((qp_attr_to_c(&attr), attr.mask().bits()))
    },
    Establish { id } => guest.device().cm_establish(Id(id)),
    Notify { id, event } => {
        known((event == c::IBV_EVENT_COMM_EST).then_some(()), "notification")?;
        guest.device().cm_notify_established(Id(id))
    },
    Disconnect { id } => guest.device().cm_disconnect(Id(id)),
    QpStateOf { id } => Ok(qp_state(guest, Id(id))),
    DestroyQpOf { id } => guest.device().cm_query_id(Id(id)).map(drop),
    Join { id, group, flags } => {
        guest.device().cm_join_multicast(Id(id), group, known(convert::join_mode(flags), "join")?)
    },
    Leave { id, group } => guest.device().cm_leave_multicast(Id(id), group),
}
