//! An id's route, as librdmacm shows it to a program.

use verbsim_abi as c;
use verbsim_verbs::raw::CmIdHandle;
use verbsim_verbs::{CmIdInfo, QpState, Result};

use crate::host::Caller;
use crate::net::PortId;
use crate::world::World;

/// A path record's selector for "exactly this value".
const EXACTLY: u8 = 2;

/// All that `rdma_cm_id` says of where an id is.
#[allow(missing_debug_implementations)]
pub struct CmRoute {
    /// Its device and addresses.
    pub info: CmIdInfo,
    /// The GIDs and the P_Key, with zeros for what is not known yet.
    pub addr: c::rdma_ib_addr,
    /// The path, once it is known.
    pub path: Option<c::ibv_sa_path_rec>,
}

impl World {
    /// The state of the id's queue pair, if it has one.
    pub fn cm_qp_state(&self, id: CmIdHandle) -> Option<QpState> {
        self.cm.ids.get(id)?;
        self.qp_of(id).map(|qp| self.qps[qp].state)
    }

    pub fn cm_route(&mut self, caller: Caller, handle: CmIdHandle) -> Result<CmRoute> {
        let info = self.cm_query_id(caller, handle)?;
        let (core, id) = (&self.core, &self.cm.ids[handle]);
        let peer = id.peer.and_then(|peer| core.port_at(self.host_of(handle), peer));
        let gid = |port: Option<PortId>| {
            let port = port.map(|port| &core.ports[port]);
            let gid = port.and_then(|port| port.gid(core.link_layer(), port.ip_gid_index));
            c::ibv_gid { raw: gid.unwrap_or_default().0 }
        };
        let pkey = id.port.map_or(0, |port| core.default_pkey(port).0.to_be());
        let addr = c::rdma_ib_addr { sgid: gid(id.port), dgid: gid(peer), pkey };
        let grh = id.link.av.grh.unwrap_or_default();
        let path = id.port.zip(id.link.mtu).map(|(port, mtu)| c::ibv_sa_path_rec {
            dgid: addr.dgid,
            sgid: addr.sgid,
            dlid: id.link.av.dlid.0.to_be(),
            slid: core.ports[port].lid.0.to_be(),
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            reversible: 1,
            numb_path: 1,
            pkey,
            sl: id.link.av.sl,
            mtu_selector: EXACTLY,
            mtu: mtu.to_raw() as u8,
            rate_selector: EXACTLY,
            packet_life_time_selector: EXACTLY,
            packet_life_time: id.link.lifetime,
            ..Default::default()
        });
        Ok(CmRoute { info, addr, path })
    }
}
