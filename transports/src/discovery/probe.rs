//! Asking a port what it is, and trying what it will do.

use std::net::IpAddr;

use verbsim_verbs::{
    CmEventKind, Context, DeviceAttr, GidEntry, PortAttr, PortSpace, QpCaps, QpInit, QpType, Result,
};

use super::{Capability, EndpointKind, Entry, Hints, Order};
use crate::RESOLVE_TIMEOUT;

/// What the probe asks for, unless the hints ask for more or the device admits to less.
const DEPTH: u32 = 384;
const SGE: u32 = 4;
const INLINE: u32 = 64;

#[derive(Debug)]
pub(super) struct Port {
    pub context: Context,
    pub attr: PortAttr,
    pub interface: Option<String>,
    pub ip: Option<IpAddr>,
    device: DeviceAttr,
    gids: Vec<(u8, GidEntry)>,
}

impl Port {
    /// Describes the context's default port.
    pub fn query(context: Context) -> Result<Self> {
        let attr = context.query_port(context.port())?;
        let mut gids = Vec::new();
        for index in (0..=u8::MAX).take(attr.gid_table_len as usize) {
            gids.extend(context.query_gid(context.port(), index)?.map(|entry| (index, entry)));
        }
        let (device, ip, interface) =
            (context.query_device()?, context.ip().ok(), context.interface()?);
        Ok(Self { context, attr, interface, ip, device, gids })
    }

    /// Gives an error unless the connection manager resolves `destination` from this port.
    pub fn reach(&self, destination: IpAddr) -> Result<()> {
        let channel = self.context.create_cm_channel()?;
        let id = channel.create_id(PortSpace::Tcp)?;
        id.bind((self.context.ip()?, 0))?;
        id.resolve_addr((destination, 0), RESOLVE_TIMEOUT)?;
        channel.expect(CmEventKind::AddrResolved).map(drop)
    }

    pub fn probe(&self, kind: EndpointKind, hints: &Hints) -> Result<Entry> {
        let name = self.context.name();
        let (qp_type, domain, max_message) = match kind {
            EndpointKind::Rc => (QpType::Rc, name.into(), self.attr.max_message as usize),
            EndpointKind::Ud => (QpType::Ud, format!("{name}-dgram"), self.attr.active_mtu.bytes()),
        };
        let prefix = self.gids.first().map_or(0, |(_, entry)| entry.gid.subnet_prefix());
        // Only a fence keeps a SEND or WRITE from changing what an earlier READ returns.
        let kept = |order: &Order| {
            kind == EndpointKind::Rc
                && !matches!(order, Order::SendAfterRead | Order::WriteAfterRead)
        };
        Ok(Entry {
            fabric: format!("IB-{prefix:#x}"),
            domain,
            device: name.into(),
            port: self.context.port(),
            link_layer: self.attr.link_layer,
            mtu: self.attr.active_mtu,
            interface: self.interface.clone(),
            ip: self.ip,
            lid: self.attr.lid,
            gids: self.gids.clone(),
            kind,
            capabilities: Capability::ALL.iter().copied().filter(|c| self.can(kind, *c)).collect(),
            order: Order::ALL.iter().copied().filter(kept).collect(),
            max_message,
            queues: self.probe_queues(qp_type, hints)?,
        })
    }

    fn can(&self, kind: EndpointKind, capability: Capability) -> bool {
        let (connected, limits) = (kind == EndpointKind::Rc, &self.device.limits);
        match capability {
            Capability::Send => true,
            Capability::Write => connected,
            Capability::Read => connected && limits.max_qp_init_rd_atom > 0,
            Capability::Atomic => connected && self.device.atomics,
            Capability::Multicast => !connected && limits.max_mcast_grp > 0,
        }
    }

    /// No query gives the inline limit, and adapters refuse some sizes that their queries allow.
    fn probe_queues(&self, qp_type: QpType, hints: &Hints) -> Result<QpCaps> {
        let (pd, cq) = (self.context.alloc_pd()?, self.context.create_cq(1)?);
        let limits = &self.device.limits;
        let depth = |wanted: u32| DEPTH.max(wanted).min(limits.max_qp_wr);
        let (send, recv) = (depth(hints.send_depth), depth(hints.recv_depth));
        let sge = SGE.min(limits.max_sge);
        let create = |depth: u32, sge, inline| {
            let init = QpInit::new(qp_type, &cq).depth(send.min(depth), recv.min(depth));
            pd.create_qp(init.max_sge(sge, sge).max_inline(inline)).map(|qp| qp.caps())
        };
        search(send.max(recv), sge, INLINE.max(hints.inject_size), create)
    }
}

/// What `create` gives for the largest depth that works, then the most scatter/gather entries, and
/// then the most inline bytes.
fn search<T>(
    depth: u32,
    sge: u32,
    inline: u32,
    create: impl Fn(u32, u32, u32) -> Result<T>,
) -> Result<T> {
    let fewest = sge.min(1);
    let (depth, _) = largest(1, depth, |depth| create(depth, fewest, 0))?;
    let (sge, _) = largest(fewest, sge, |sge| create(depth, sge, 0))?;
    largest(0, inline, |inline| create(depth, sge, inline)).map(|(_, created)| created)
}

/// The largest size from `least` to `most` for which `attempt` works, and what it gave.
fn largest<T>(least: u32, most: u32, attempt: impl Fn(u32) -> Result<T>) -> Result<(u32, T)> {
    if let Ok(result) = attempt(most) {
        return Ok((most, result));
    }
    let (mut best, mut refused) = ((least, attempt(least)?), most);
    while refused.saturating_sub(best.0) > 1 {
        let middle = best.0.midpoint(refused);
        match attempt(middle) {
            Ok(result) => best = (middle, result),
            Err(_) => refused = middle,
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use verbsim_verbs::{Errno, Error};

    use super::*;

    #[test]
    fn each_size_is_searched_downwards_on_a_device_that_grants_less_than_it_says() {
        for most in [(384, 4, 64), (384, 3, 64), (100, 1, 0), (1, 2, 63)] {
            let create = |depth, sge, inline| {
                let fits = depth <= most.0 && sge <= most.1 && inline <= most.2;
                fits.then_some((depth, sge, inline)).ok_or(Error::new(Errno::EINVAL, "too large"))
            };
            assert_eq!(search(DEPTH, SGE, INLINE, create), Ok(most));
        }
    }
}
