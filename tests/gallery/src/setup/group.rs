//! Datagrams, and a multicast group.

use std::net::{IpAddr, Ipv4Addr};

use super::*;

pub const GROUP: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 1, 2, 3));

/// A UD queue pair that has joined [`GROUP`] and is attached to it, with one receive posted.
pub struct Member {
    qp: QueuePair,
    pd: ProtectionDomain,
    pub cq: CompletionQueue,
    pub id: CmId,
    pub events: CmChannel,
    pub group: UdParam,
}

impl Host {
    /// Makes a UD queue pair that is ready to send.
    #[track_caller]
    pub fn datagram_qp(
        &self,
        qkey: QKey,
    ) -> Result<(ProtectionDomain, CompletionQueue, QueuePair)> {
        let (pd, cq) = (self.alloc_pd()?, self.create_cq(CQ_SIZE)?);
        let qp = pd.create_qp(QpInit::new(QpType::Ud, &cq))?;
        qp.activate(qkey)?;
        Ok((pd, cq, qp))
    }

    /// Joins [`GROUP`].
    #[track_caller]
    pub fn join_group(&self) -> Result<Member> {
        let events = self.create_cm_channel()?;
        let (pd, cq) = (self.alloc_pd()?, self.create_cq(CQ_SIZE)?);
        let id = events.create_id(PortSpace::Udp)?;
        id.bind((self.ip()?, 0))?;
        let qp = id.create_qp(&pd, QpInit::new(QpType::Ud, &cq).block_self_multicast())?;
        qp.post_recv(pd.alloc_buffer(GRH_LEN + 64)?, 0)?;
        id.join_multicast(GROUP, JoinMode::Full)?;
        let group = events.expect(CmEventKind::MulticastJoin)?.ud.expect("a join has an address");
        Ok(Member { qp, pd, cq, id, events, group })
    }
}

impl Member {
    /// Sends the group one datagram, and waits until it has left.
    #[track_caller]
    pub fn publish(&self, message: &[u8]) -> Outcome {
        let UdParam { ah_attr, qpn, qkey } = self.group;
        let path = self.pd.create_ah(&ah_attr)?;
        self.qp.post_send(SendRequest::send(self.pd.buffer_from(message)?).to(&path, qpn, qkey))?;
        self.cq.wait()?.ok()?;
        Ok(())
    }
}
