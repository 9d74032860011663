//! An id's route, as librdmacm shows it to a program.

use verbsim_abi as c;
use verbsim_verbs::CmIdInfo;

use super::address::{gid_index_of, port_at};
use super::{Id, Io};
use crate::id::PortId;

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

impl CmRoute {
    pub(crate) fn of(id: &Id, io: &Io<'_>) -> Self {
        let (info, topology) = (id.info(io), &io.env.topology);
        let peer = id.peer.and_then(|peer| port_at(topology, id.host, peer));
        let gid = |port: Option<PortId>| {
            let port = port.map(|port| &topology[port]);
            let gid = port.and_then(|port| port.gid(gid_index_of(port, id.peer.or(id.local))));
            c::ibv_gid { raw: gid.unwrap_or_default().0 }
        };
        let pkey = id.port.map_or(0, |port| topology.default_pkey(port).0.to_be());
        let addr = c::rdma_ib_addr { sgid: gid(id.port), dgid: gid(peer), pkey };
        let grh = id.link.av.grh.unwrap_or_default();
        let path = id.port.zip(id.link.mtu).map(|(port, mtu)| c::ibv_sa_path_rec {
            dgid: addr.dgid,
            sgid: addr.sgid,
            dlid: id.link.av.dlid.0.to_be(),
            slid: topology[port].lid.0.to_be(),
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
        Self { info, addr, path }
    }
}
