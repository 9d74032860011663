//! One end of the queue pairs that carry a step's messages.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use verbsim_verbs::*;

use crate::dial::{GREETING, Handshake, at_port, port_name};
use crate::pacing::Pacing;
use crate::plan::Step;
use crate::{Error, Operation, RETRY_COUNT, Result};

/// The most READs and atomics outstanding, if both devices allow as many.
const RD_ATOMIC: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// What the other end needs to know of a lane.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    qpn: u32,
    lid: u16,
    gid: [u8; 16],
    rd_atomic: u8,
    addr: u64,
    rkey: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<Listener>,
}

/// Where a server on iWARP awaits the lane's connection.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Listener {
    port: u16,
    receives: NonZeroU32,
}

pub struct Lane {
    step: Step,
    side: Side,
    /// On iWARP, the connection and its flow control.
    id: Option<CmId>,
    pacing: Option<Pacing>,
    receives: u32,
    cq: CompletionQueue,
    qp: QueuePair,
    /// What the peer's one-sided requests reach.
    region: Option<MemoryRegion>,
    remote: RemoteAddr,
    group: Option<(AddressHandle, UdParam)>,
    inline: Vec<u8>,
    spare: Vec<Buffer>,
    /// Free slots in the send queue.
    room: u32,
    batch: Vec<Completion>,
}

impl Lane {
    pub fn open(pd: &ProtectionDomain, step: Step, side: Side) -> Result<Self> {
        let Step { operation, size, .. } = step;
        let (context, size) = (pd.context(), size as usize);
        let device = context.query_device()?;
        if context.is_iwarp() && operation != Operation::Send {
            let name = context.name();
            return Err(Error::Environment(format!(
                "{name} is iWARP, on which only send can be measured"
            )));
        }
        if operation == Operation::Atomic && !device.atomics {
            return Err(Error::Environment(format!("{} has no atomics", context.name())));
        }
        let (sends, receives) = match side {
            Side::Client => (step.send_depth(), step.ping_depth()),
            Side::Server => (step.ping_depth(), step.recv_depth().min(device.limits.max_qp_wr)),
        };
        let inline = if step.inline { step.size } else { 0 };
        check_inline(context, operation, inline)?;
        let cq = context.create_cq(sends + receives)?;
        let init = |qp_type| QpInit::new(qp_type, &cq).depth(sends, receives).max_inline(inline);
        let (qp, group) = if operation == Operation::Multicast {
            let (qp, group) = join(pd, init(QpType::Ud), step.group, side)?;
            (qp, Some((pd.create_ah(&group.ah_attr)?, group)))
        } else {
            (pd.create_qp(init(QpType::Rc))?, None)
        };
        let access = match (operation, side) {
            (Operation::Write, _) => Some(Access::REMOTE_WRITE),
            (Operation::Read, Side::Server) => Some(Access::REMOTE_READ),
            (Operation::Atomic, Side::Server) => Some(Access::REMOTE_ATOMIC),
            _ => None,
        };
        let region = access.map(|access| pd.alloc_region(size, access)).transpose()?;
        let sources = !step.inline && (side == Side::Client || operation.is_one_way());
        let spare = if sources { pd.alloc_buffers(sends as usize, size)? } else { Vec::new() };
        if group.is_none() {
            let init = QpAttr::new().state(QpState::Init).port(context.port()).pkey_index(0);
            qp.modify(&init.access(Access::empty()))?;
        }
        // A WRITE with immediate consumes a receive, and needs no room in it.
        let room = match operation {
            Operation::Send => size,
            Operation::Multicast => GRH_LEN + size,
            _ => 0,
        };
        for buffer in pd.alloc_buffers(receives as usize, room)? {
            qp.post_recv(buffer, 0)?;
        }
        let (inline, remote) = (vec![0; inline as usize], RemoteAddr::default());
        Ok(Self {
            step,
            side,
            id: None,
            pacing: None,
            receives,
            cq,
            qp,
            region,
            remote,
            group,
            inline,
            spare,
            room: sends,
            batch: Vec::new(),
        })
    }

    pub fn address(&self) -> Result<Address> {
        let QpAddress { qpn, lid, gid, .. } = self.qp.address()?;
        let limits = self.qp.context().query_device()?.limits;
        let rd_atomic = RD_ATOMIC.min(limits.max_qp_rd_atom).min(limits.max_qp_init_rd_atom) as u8;
        let RemoteAddr { addr, rkey } =
            self.region.as_ref().map(MemoryRegion::remote).unwrap_or_default();
        let (qpn, lid, gid, rkey) = (qpn.get(), lid.0, gid.0, rkey.0);
        Ok(Address { qpn, lid, gid, rd_atomic, addr, rkey, listener: None })
    }

    /// The address of a server's lane on iWARP, which listens on `port`.
    pub fn address_behind(&self, port: u16) -> Result<Address> {
        let listener = NonZeroU32::new(self.receives).map(|receives| Listener { port, receives });
        Ok(Address { listener, ..self.address()? })
    }

    /// Connects a client on iWARP to a listener at the IP address of `server`.
    pub fn dial(&mut self, server: CmAddr, Listener { port, receives }: Listener) -> Result<()> {
        let handshake = Handshake::start(&self.qp.context().create_cm_channel()?);
        let id = handshake.route(at_port(server, port))?;
        id.connect(&self.param(), GREETING)?;
        handshake.expect(CmEventKind::Established).map_err(|error| {
            Error::from(error).within(format_args!("cannot connect to the server's port {port}"))
        })?;
        (self.id, self.pacing) = (Some(id), Some(Pacing::new(&self.step, receives.get())));
        Ok(())
    }

    /// Connects a server on iWARP.
    pub fn accept(&mut self, request: CmId) -> Result<()> {
        let events = self.qp.context().create_cm_channel()?;
        request.migrate(&events)?;
        request.accept(&self.param(), &[])?;
        Handshake::start(&events).expect(CmEventKind::Established)?;
        (self.id, self.pacing) = (Some(request), Some(Pacing::new(&self.step, self.receives)));
        Ok(())
    }

    fn param(&self) -> ConnParam {
        ConnParam { qpn: self.qp.qpn(), ..ConnParam::default() }
    }

    pub fn connect(&mut self, peer: &Address, mtu: Mtu) -> Result<()> {
        if self.group.is_some() {
            return Ok(());
        }
        self.remote = RemoteAddr { addr: peer.addr, rkey: RKey(peer.rkey) };
        let options = ConnectOptions::default()
            .max_rd_atomic(self.address()?.rd_atomic.min(peer.rd_atomic))
            .retry_count(RETRY_COUNT);
        let (qpn, lid, gid) = (Qpn::new(peer.qpn), Lid(peer.lid), Gid(peer.gid));
        let own = self.qp.context().gid()?;
        check_families(own, gid)?;
        let connected = self.qp.connect_with(&QpAddress { qpn, lid, gid, mtu }, &options);
        connected.map_err(|error| Error::from(error).followed_by(gid_advice(own, gid)))
    }

    /// How many more requests may be posted.
    pub fn room(&self) -> u32 {
        self.room
    }

    /// How many more messages of the stream may be posted.
    pub fn window(&self) -> u32 {
        self.pacing.as_ref().map_or(self.room, |pacing| pacing.credits().min(self.room))
    }

    /// Whether the stream may still be on its way, although its requests have completed.
    pub fn awaits_confirmation(&self) -> bool {
        self.pacing.as_ref().is_some_and(|pacing| !pacing.is_confirmed())
    }

    /// Posts one message, for which there must be [room](Self::room). With `imm`, a SEND or WRITE
    /// is a ping or an echo.
    #[inline]
    pub fn post(&mut self, imm: Option<u32>, signaled: bool) -> Result<()> {
        if let (Some(pacing), None) = (&mut self.pacing, imm) {
            pacing.count_message();
        }
        let imm = imm.filter(|_| self.pacing.is_none());
        let mut buffer = || self.spare.pop().expect("each free slot has a buffer");
        let mut payload =
            || if self.step.inline { Payload::Inline(&self.inline) } else { buffer().into() };
        let mut request = match (self.step.operation, imm) {
            (Operation::Read, _) => SendRequest::read(buffer(), self.remote),
            (Operation::Atomic, _) => SendRequest::fetch_add(buffer(), self.remote, 1),
            (Operation::Write, None) => SendRequest::write(payload(), self.remote),
            (Operation::Write, Some(imm)) => {
                SendRequest::write_with_imm(payload(), self.remote, imm)
            }
            (_, None) => SendRequest::send(payload()),
            (_, Some(imm)) => SendRequest::send_with_imm(payload(), imm),
        };
        if let Some((path, group)) = &self.group {
            request = request.to(path, group.qpn, group.qkey);
        }
        self.qp.post_send(request.signaled(signaled))?;
        self.room -= 1;
        Ok(())
    }

    /// Takes a batch of completions, and says whether there were any. `arrived` gets the immediate
    /// data of each message that came, whose receive is then posted again.
    #[inline]
    pub fn poll(&mut self, mut arrived: impl FnMut(Option<u32>)) -> Result<bool> {
        let count = self.cq.poll(&mut self.batch)?;
        for completion in self.batch.drain(..) {
            let mut completion = completion.ok()?;
            if completion.is_recv() {
                match &mut self.pacing {
                    None => arrived(completion.wc.imm()),
                    Some(pacing) => match (pacing.number(), self.side) {
                        (None, Side::Client) => pacing.count_note(),
                        (None, Side::Server) => {
                            pacing.count_message();
                            arrived(None);
                        }
                        (number, _) => arrived(number),
                    },
                }
                self.qp.post_recv(completion.buffers, 0)?;
            } else {
                self.spare.extend(completion.buffers.pop());
                self.room += 1;
            }
        }
        if let (Some(pacing), Side::Server) = (&mut self.pacing, self.side)
            && self.room > 0
            && pacing.owes_note()
        {
            self.qp.post_send(SendRequest::send(Buffers::new()))?;
            pacing.count_note();
            self.room -= 1;
        }
        Ok(count > 0)
    }
}

fn check_families(own: Gid, peer: Gid) -> Result<()> {
    if own.to_ipv4().is_some() == peer.to_ipv4().is_some() {
        return Ok(());
    }
    Err(Error::Plan("one GID is IPv4, and the other IPv6".into())
        .followed_by(gid_advice(own, peer)))
}

fn gid_advice(own: Gid, peer: Gid) -> String {
    format!("choose GIDs that reach each other with --gid-index: it has {own}, and its peer {peer}")
}

/// Refuses more inline data than the device takes. No query gives that limit, so this tries.
pub fn check_inline(context: &Context, operation: Operation, bytes: u32) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(2)?);
    let qp_type = if operation == Operation::Multicast { QpType::Ud } else { QpType::Rc };
    let create = |bytes| pd.create_qp(QpInit::new(qp_type, &cq).depth(1, 1).max_inline(bytes));
    if create(bytes).is_ok() {
        return Ok(());
    }
    // If this fails too, the inline data is not the cause.
    create(0)?;
    let (mut taken, mut refused) = (0, bytes);
    while refused - taken > 1 {
        let middle = taken.midpoint(refused);
        *(if create(middle).is_ok() { &mut taken } else { &mut refused }) = middle;
    }
    let port = port_name(context);
    Err(Error::Plan(format!(
        "{port} sends at most {taken} bytes inline, not {bytes}; lower --inline"
    )))
}

/// A queue pair that hears one group, and the address of the other, to which it sends. With a
/// group for each direction, neither end hears itself.
fn join(
    pd: &ProtectionDomain,
    init: QpInit<'_>,
    to_server: Ipv4Addr,
    side: Side,
) -> Result<(QueuePair, UdParam)> {
    let to_client = Ipv4Addr::from_bits(to_server.to_bits() ^ 1);
    let (inbound, outbound) =
        if side == Side::Server { (to_server, to_client) } else { (to_client, to_server) };
    let events = pd.context().create_cm_channel()?;
    let id = events.create_id(PortSpace::Udp)?;
    id.bind((pd.context().ip()?, 0))?;
    let qp = id.create_qp(pd, init)?;
    let join = |group: Ipv4Addr, mode| {
        id.join_multicast(IpAddr::V4(group), mode)?;
        events.expect(CmEventKind::MulticastJoin)
    };
    join(inbound, JoinMode::Full)?;
    let group = join(outbound, JoinMode::SendOnly)?.ud;
    Ok((qp, group.ok_or_else(|| Error::Failed(format!("joining {outbound} gave no address")))?))
}
