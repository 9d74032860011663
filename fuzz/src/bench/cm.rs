//! The connection manager's calls and events.

use std::net::IpAddr;
use std::time::Duration;

use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::*;

use super::control::GROUPS;
use super::objects::{Id, Kind};
use super::{Bench, Side};
use crate::input::Input;

const TIMEOUT: Duration = Duration::from_millis(10);

macro_rules! calls {
    ($($call:ident)*) => {
        #[derive(Clone, Copy)]
        enum Call {
            $($call,)*
        }

        impl Call {
            const ALL: &[Self] = &[$(Self::$call),*];
        }
    };
}

calls! {
    ResolveRoute CreateQp Connect Accept Establish Disconnect Reject Notify Bind
    Listen ResolveAddr Join Leave SetOption InitQpAttr Query Destroy Migrate
}

impl Bench {
    /// Has the other side listen, and sends it a request.
    pub fn dial(&mut self, side: Side, input: &mut Input<'_>) {
        let space = input.byte();
        let ids = [side, side.peer()]
            .map(|side| self.create_one(side, Kind::CmId, &mut Input::new(&[0, space])));
        let [Some(id), Some(listener)] = ids else { return };
        let (own, peer, to) =
            (self.host(side), self.host(side.peer()), self.address(side.peer(), input));
        let (handle, listener) = (self.objects.handle(id), self.objects.handle(listener));
        let backlog = input.number(&[0, 1]);
        let _ = peer
            .raw()
            .cm_bind_addr(listener, to)
            .and_then(|()| peer.raw().cm_listen(listener, backlog));
        let _ = own.raw().cm_resolve_addr(handle, None, to, TIMEOUT);
        for _ in 0..input.pick(&[2, 2, 2, 1, 0]) {
            self.sleep(Duration::from_micros(500));
            self.answer_cm_events(side, input);
        }
    }

    fn address(&self, side: Side, input: &mut Input<'_>) -> CmAddr {
        let (host, port) = (self.host(side).0, input.pick(&[7, 8, 9, 0]));
        match input.below(16) {
            ..12 => (host.ip().unwrap_or([0; 4].into()), port).into(),
            12 => ([0; 4], port).into(),
            13 => (GROUPS[0], port).into(),
            _ => CmAddr::Ib {
                gid: host.gid().unwrap_or_default(),
                service_id: PortSpace::Ib.service_id(port),
            },
        }
    }

    /// Fetches a channel's events, and mostly takes the usual next step for each.
    pub fn answer_cm_events(&mut self, side: Side, input: &mut Input<'_>) {
        let channel = self.objects.pick(side, Kind::CmChannel, input).expect("a first channel");
        let host = self.host(side);
        for _ in 0..4 {
            let event = host.raw().cm_get_event(self.objects.handle(channel));
            let Some(event) = self.objects.check_call(side, &[channel], event).flatten() else {
                return;
            };
            let id = self.cm_event_id(side, channel, &event);
            host.raw().cm_ack_event(&event).unwrap();
            if let (Some(UdParam { ah_attr, .. }), CmEventKind::MulticastJoin) =
                (event.ud, event.kind)
            {
                let group = (ah_attr.grh.expect("a group's GID").dgid, ah_attr.dlid);
                self.qps.values_mut().for_each(|qp| qp.joined.push(group));
            }
            let calls: &[Call] = match event.kind {
                _ if input.rarely() => &[],
                CmEventKind::AddrResolved => &[Call::ResolveRoute],
                CmEventKind::RouteResolved => &[Call::CreateQp, Call::Connect],
                CmEventKind::ConnectRequest => &[Call::CreateQp, Call::Accept],
                CmEventKind::ConnectResponse => &[Call::Establish],
                CmEventKind::Disconnected => &[Call::Disconnect],
                _ => &[],
            };
            calls.iter().for_each(|call| self.call_on(side, id, *call, input));
        }
        self.sleep(Duration::from_micros(50));
    }

    /// Checks that an event came on its id's channel. A request brings a new id.
    fn cm_event_id(&mut self, side: Side, channel: Id, event: &CmEvent) -> Id {
        assert_eq!(
            event.listener.is_some(),
            event.kind == CmEventKind::ConnectRequest,
            "{event:?}"
        );
        let known = self.objects.find(side, Kind::CmId, event.listener.unwrap_or(event.id).0);
        assert_eq!(self.objects[known].parents, [channel], "{event:?}");
        match event.listener {
            Some(_) => self.objects.add(side, Kind::CmId, event.id.0, &[channel]),
            None => known,
        }
    }

    pub fn call_cm(&mut self, side: Side, input: &mut Input<'_>) {
        if let Some(id) = self.objects.pick(side, Kind::CmId, input) {
            self.call_on(side, id, input.pick(Call::ALL), input);
        }
    }

    fn call_on(&mut self, side: Side, id: Id, call: Call, input: &mut Input<'_>) {
        let (host, handle): (_, CmIdHandle) = (self.host(side), self.objects.handle(id));
        let device = host.raw();
        let group = |input: &mut Input<'_>| IpAddr::from(input.pick(&GROUPS));
        let data = |input: &mut Input<'_>| vec![9; input.pick(&[0, 8, 56, 57, 148, 196, 197])];
        let result = match call {
            Call::ResolveRoute => device.cm_resolve_route(handle, TIMEOUT),
            Call::CreateQp => {
                let qp_type = input.pick(&[QpType::Rc, QpType::Ud, QpType::Rc, QpType::Uc]);
                self.create_qp(side, Some(qp_type), Some(id), input);
                return;
            }
            Call::Connect => device.cm_connect(handle, &param(input), &data(input)),
            Call::Accept => device.cm_accept(handle, &param(input), &data(input)),
            Call::Establish => device.cm_establish(handle),
            Call::Disconnect => device.cm_disconnect(handle),
            Call::Reject => device.cm_reject(handle, &data(input)),
            Call::Notify => device.cm_notify_established(handle),
            Call::Bind => device.cm_bind_addr(handle, self.address(side, input)),
            Call::Listen => device.cm_listen(handle, input.number(&[0, 1])),
            Call::ResolveAddr => {
                let from = input.flag().then(|| self.address(side, input));
                let to = self.address(input.pick(&Side::BOTH), input);
                device.cm_resolve_addr(handle, from, to, TIMEOUT)
            }
            Call::Join => {
                let mode = input.pick(&[JoinMode::Full, JoinMode::SendOnly]);
                device.cm_join_multicast(handle, group(input), mode)
            }
            Call::Leave => device.cm_leave_multicast(handle, group(input)),
            Call::SetOption => {
                let timeout = CmOption::AckTimeout(AckTimeout(input.byte()));
                let options = [timeout, CmOption::ReuseAddr(true), CmOption::TypeOfService(255)];
                device.cm_set_option(handle, input.pick(&options))
            }
            Call::InitQpAttr => {
                let state = QpState::from_raw(input.below(7) as u32).expect("a state");
                device.cm_init_qp_attr(handle, state).map(drop)
            }
            Call::Query => device.cm_query_id(handle).map(drop),
            Call::Destroy => return self.destroy_one(side, id),
            Call::Migrate => {
                let to = self.objects.pick(side, Kind::CmChannel, input).expect("a first channel");
                let moved = device.cm_migrate_id(handle, self.objects.handle(to));
                if self.objects.check_call(side, &[id, to], moved).is_some() {
                    self.objects[id].parents = vec![to];
                }
                return;
            }
        };
        self.objects.check_call(side, &[id], result);
    }
}

fn param(input: &mut Input<'_>) -> ConnParam {
    if !input.rarely() {
        return ConnParam::default();
    }
    let [responder_resources, initiator_depth, retry_count, rnr_retry_count] =
        input.u32().to_be_bytes();
    let qpn = Qpn::new(input.u32());
    let rest = ConnParam::default();
    ConnParam { responder_resources, initiator_depth, retry_count, rnr_retry_count, qpn, ..rest }
}
