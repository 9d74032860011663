//! Address handles: the paths that datagrams take.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::owned::{Object, Owned};
use crate::raw::AhHandle;
use crate::{
    AhAttr, Completion, Context, Errno, Error, GRH_LEN, Gid, GlobalRoute, LinkLayer,
    ProtectionDomain, QpAddress, Result, WcFlags,
};

/// A path to a remote port or group. Clones share it, and requests keep it alive.
#[doc(alias = "ibv_ah")]
#[derive(Debug, Clone)]
pub struct AddressHandle(Arc<Owned<Ah>>);

#[derive(Debug)]
struct Ah {
    pd: ProtectionDomain,
    handle: AhHandle,
}

impl Object for Ah {
    fn context(&self) -> &Context {
        self.pd.context()
    }

    fn destroy(&self) -> Result<()> {
        self.context().device().destroy_ah(self.handle)
    }
}

impl AddressHandle {
    #[inline]
    pub(super) fn keep_alive(&self) -> super::ledger::KeepAlive {
        Some(self.0.clone())
    }

    pub(super) fn handle(&self) -> AhHandle {
        self.0.handle
    }

    pub(super) fn context(&self) -> &Context {
        self.0.context()
    }
}

impl ProtectionDomain {
    /// Creates an address handle.
    #[doc(alias = "ibv_create_ah")]
    #[track_caller]
    pub fn create_ah(&self, attr: &AhAttr) -> Result<AddressHandle> {
        let handle = self.context().device().create_ah(self.handle(), attr)?;
        Ok(AddressHandle(Arc::new(Owned::new(Ah { pd: self.clone(), handle }))))
    }
}

impl Context {
    /// The path from the default port to a peer: by LID on InfiniBand, and by GID on RoCE.
    pub fn path_to(&self, peer: &QpAddress) -> Result<AhAttr> {
        let global = self.query_port(self.port())?.link_layer == LinkLayer::Roce;
        let grh = global.then(|| GlobalRoute::new(peer.gid, self.gid_index()));
        Ok(AhAttr { port: self.port(), dlid: peer.lid, sl: 0, grh })
    }

    /// The path from the default port back to the sender of a received datagram.
    #[doc(alias = "ibv_init_ah_from_wc")]
    pub fn path_to_sender(&self, datagram: &Completion) -> Result<AhAttr> {
        let wc = &datagram.wc;
        let mut path = AhAttr { port: self.port(), dlid: wc.slid, sl: wc.sl, grh: None };
        if wc.flags.contains(WcFlags::GRH) {
            let header: Vec<u8> =
                datagram.buffers.iter().flat_map(|b| b.iter().copied()).take(GRH_LEN).collect();
            let header = header.try_into().map_err(|_| {
                Error::new(Errno::EINVAL, "path_to_sender: the completion holds no route header")
            })?;
            let ipv4 = self.gid()?.to_ipv4().is_some();
            path.grh = Some(GlobalRoute::new(source_gid(&header, ipv4), self.gid_index()));
        }
        Ok(path)
    }
}

/// An IPv4 header fills the last 20 of the 40 bytes. A GRH is laid out as an IPv6 header.
fn source_gid(header: &[u8; GRH_LEN], ipv4: bool) -> Gid {
    if ipv4 {
        let source = Ipv4Addr::new(header[32], header[33], header[34], header[35]);
        Gid(source.to_ipv6_mapped().octets())
    } else {
        Gid(std::array::from_fn(|i| header[8 + i]))
    }
}
