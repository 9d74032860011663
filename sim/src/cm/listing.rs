//! The ids on a device, as Linux lists them.

use verbsim_verbs::raw::CmIdHandle;

use super::State;
use crate::guest::Object;
use crate::host::DeviceId;
use crate::world::World;

impl State {
    /// Its number in `enum rdma_cm_state`, which has one state for all of a handshake.
    fn in_linux(self) -> u8 {
        match self {
            Self::Idle => 0,
            Self::ResolvingAddr => 1,
            Self::AddrResolved => 2,
            Self::ResolvingRoute => 3,
            Self::RouteResolved => 4,
            Self::ReqSent
            | Self::ReqReceived
            | Self::RepSent
            | Self::RepReceived
            | Self::Established
            | Self::DreqSent
            | Self::LookupSent
            | Self::LookupReceived => 5,
            Self::DreqReceived | Self::Timewait | Self::Closed => 6,
            Self::Bound => 7,
            Self::Listening => 8,
            Self::Removed => 9,
        }
    }
}

impl World {
    /// Each comes with its port's number. One that listens on a wildcard is on all of its host's
    /// devices.
    pub fn cm_ids_on(
        &self,
        device: DeviceId,
    ) -> impl Iterator<Item = (CmIdHandle, Option<u8>, Object)> {
        let host = self.core.devices[device].host;
        self.cm.ids.iter().filter_map(move |(handle, id)| {
            let port = id.port.map(|port| &self.core.ports[port]);
            let is_everywhere = id.state == State::Listening && self.host_of(handle) == host;
            port.map_or(is_everywhere, |port| port.device == device).then(|| {
                let qp = id
                    .qp
                    .and_then(|qp| self.qps.get(qp))
                    .map(|qp| (qp.qpn, qp.transport.qp_type()));
                let (state, ends) = (id.state.in_linux(), [id.local, id.peer]);
                (
                    handle,
                    port.map(|port| port.number),
                    Object::CmId { state, space: id.space, qp, ends },
                )
            })
        })
    }
}
