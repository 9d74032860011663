//! The kinds of packet: opcodes, described once, and the names by which faults pick them.

use std::str::FromStr;

use verbsim_verbs::QpType;

bitflags::bitflags! {
    /// What an operation is, and which extended headers it carries.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Traits: u16 {
        const SEND = 1;
        const WRITE = 1 << 1;
        const RESPONSE = 1 << 2;
        const FIRST = 1 << 3;
        const LAST = 1 << 4;
        const RETH = 1 << 5;
        const ATOMIC_ETH = 1 << 6;
        const AETH = 1 << 7;
        const ATOMIC_ACK_ETH = 1 << 8;
        const IMM = 1 << 9;
        const IETH = 1 << 10;
        const ONLY = Self::FIRST.bits() | Self::LAST.bits();
    }
}

macro_rules! operations {
    ($($operation:ident = $code:literal $name:literal $($traits:ident)|+;)*) => {
        /// The low five bits of an opcode.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Operation { $($operation = $code,)* }

        impl Operation {
            pub const ALL: &[Self] = &[$(Self::$operation),*];

            #[inline(always)]
            pub const fn traits(self) -> Traits {
                const BY_CODE: [Traits; 32] = {
                    let mut all = [Traits::empty(); 32];
                    $(all[Operation::$operation as usize] = Traits::empty()$(.union(Traits::$traits))+;)*
                    all
                };
                BY_CODE[self as usize]
            }

            fn name(self) -> &'static str {
                match self {
                    $(Self::$operation => $name,)*
                }
            }
        }
    };
}

operations! {
    SendFirst = 0x00 "send_first" SEND | FIRST;
    SendMiddle = 0x01 "send_middle" SEND;
    SendLast = 0x02 "send_last" SEND | LAST;
    SendLastImm = 0x03 "send_last_imm" SEND | LAST | IMM;
    SendLastInv = 0x16 "send_last_inv" SEND | LAST | IETH;
    SendOnly = 0x04 "send_only" SEND | ONLY;
    SendOnlyImm = 0x05 "send_only_imm" SEND | ONLY | IMM;
    SendOnlyInv = 0x17 "send_only_inv" SEND | ONLY | IETH;
    WriteFirst = 0x06 "write_first" WRITE | FIRST | RETH;
    WriteMiddle = 0x07 "write_middle" WRITE;
    WriteLast = 0x08 "write_last" WRITE | LAST;
    WriteLastImm = 0x09 "write_last_imm" WRITE | LAST | IMM;
    WriteOnly = 0x0A "write_only" WRITE | ONLY | RETH;
    WriteOnlyImm = 0x0B "write_only_imm" WRITE | ONLY | RETH | IMM;
    ReadRequest = 0x0C "read_request" ONLY | RETH;
    ReadResponseFirst = 0x0D "read_response_first" RESPONSE | FIRST | AETH;
    ReadResponseMiddle = 0x0E "read_response_middle" RESPONSE;
    ReadResponseLast = 0x0F "read_response_last" RESPONSE | LAST | AETH;
    ReadResponseOnly = 0x10 "read_response_only" RESPONSE | ONLY | AETH;
    Ack = 0x11 "ack" RESPONSE | ONLY | AETH;
    AtomicAck = 0x12 "atomic_ack" RESPONSE | ONLY | AETH | ATOMIC_ACK_ETH;
    CompareSwap = 0x13 "compare_swap" ONLY | ATOMIC_ETH;
    FetchAdd = 0x14 "fetch_add" ONLY | ATOMIC_ETH;
}

impl Operation {
    #[inline(always)]
    pub fn has(self, traits: Traits) -> bool {
        self.traits().contains(traits)
    }
}

/// The top three bits of an opcode.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Transport {
    Rc = 0x00,
    Uc = 0x20,
    Ud = 0x60,
    Xrc = 0xA0,
}

impl Transport {
    const ALL: [Self; 4] = [Self::Rc, Self::Uc, Self::Ud, Self::Xrc];

    pub fn of(qp_type: QpType) -> Option<Self> {
        let sender = if qp_type == QpType::XrcRecv { QpType::XrcSend } else { qp_type };
        Self::ALL.into_iter().find(|transport| transport.qp_type() == sender)
    }

    #[inline(always)]
    pub fn is_reliable(self) -> bool {
        !matches!(self, Self::Uc | Self::Ud)
    }

    pub fn qp_type(self) -> QpType {
        match self {
            Self::Rc => QpType::Rc,
            Self::Uc => QpType::Uc,
            Self::Ud => QpType::Ud,
            Self::Xrc => QpType::XrcSend,
        }
    }

    fn carries(self, operation: Operation) -> bool {
        match self {
            Self::Rc | Self::Xrc => true,
            Self::Uc => operation <= Operation::WriteOnlyImm,
            Self::Ud => matches!(operation, Operation::SendOnly | Operation::SendOnlyImm),
        }
    }
}

/// The connection manager's messages, by their attribute IDs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CmKind {
    Req = 0x10,
    Mra = 0x11,
    Rej = 0x12,
    Rep = 0x13,
    Rtu = 0x14,
    Dreq = 0x15,
    Drep = 0x16,
    SidrReq = 0x17,
    SidrRep = 0x18,
}

impl CmKind {
    pub const COUNT: usize = 9;
    pub const ALL: [Self; Self::COUNT] = {
        use CmKind::*;
        [Req, Mra, Rej, Rep, Rtu, Dreq, Drep, SidrReq, SidrRep]
    };

    pub fn index(self) -> usize {
        self as usize - Self::Req as usize
    }

    fn name(self) -> &'static str {
        ["req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep"][self.index()]
    }

    /// The size of the private data that ends the message.
    pub fn private_len(self) -> usize {
        [92, 222, 148, 196, 224, 220, 224, 216, 136][self.index()]
    }
}

/// One kind of packet, named as in `rc_send_middle`, `rc_nak` or `cm_rtu`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PacketKind(pub(crate) Kind);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Opcode(Transport, Operation),
    /// NAKs share the ACK's opcode, but are worth picking by themselves.
    Nak,
    RnrNak,
    Cm(CmKind),
    /// A congestion notification.
    Cnp,
    /// Unmodified programs' own traffic.
    Tcp,
    Udp,
}

impl PacketKind {
    /// Every kind.
    pub fn all() -> impl Iterator<Item = Self> {
        let opcodes = Transport::ALL.into_iter().flat_map(|t| {
            Operation::ALL
                .iter()
                .filter(move |op| t.carries(**op))
                .map(move |op| Kind::Opcode(t, *op))
        });
        let rdma = opcodes.chain([Kind::Nak, Kind::RnrNak]).chain(CmKind::ALL.map(Kind::Cm));
        rdma.chain([Kind::Tcp, Kind::Udp, Kind::Cnp]).map(Self)
    }

    /// Whether it is `tcp` or `udp`, and so not RDMA's.
    pub fn is_ip(self) -> bool {
        matches!(self.0, Kind::Tcp | Kind::Udp)
    }

    /// A number that no other kind has, for hashing.
    #[inline]
    pub(crate) fn code(self) -> u8 {
        match self.0 {
            Kind::Opcode(transport, operation) => transport as u8 | operation as u8,
            Kind::Cnp => 0x81,
            Kind::Nak => 0xC0,
            Kind::RnrNak => 0xC1,
            Kind::Tcp => 0xC2,
            Kind::Udp => 0xC3,
            Kind::Cm(kind) => 0xE0 | kind as u8,
        }
    }
}

verbsim_abi::prints!(Display for PacketKind: |it, f| match it.0 {
    Kind::Opcode(Transport::Rc, operation) => write!(f, "rc_{}", operation.name()),
    Kind::Opcode(Transport::Uc, operation) => write!(f, "uc_{}", operation.name()),
    Kind::Opcode(Transport::Ud, operation) => write!(f, "ud_{}", operation.name()),
    Kind::Opcode(Transport::Xrc, operation) => write!(f, "xrc_{}", operation.name()),
    Kind::Cnp => f.write_str("cnp"),
    Kind::Tcp => f.write_str("tcp"),
    Kind::Udp => f.write_str("udp"),
    Kind::Nak => f.write_str("rc_nak"),
    Kind::RnrNak => f.write_str("rc_rnr_nak"),
    Kind::Cm(kind) => write!(f, "cm_{}", kind.name()),
});

verbsim_abi::prints!(Debug for PacketKind as Display);

/// The packets that a fault considers. It parses from the name that it prints as.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Packets {
    /// `all`. Faults that count packets, by `nth` or to start after one, count only RDMA's.
    #[default]
    All,
    /// `cm`: the connection manager's messages.
    Cm,
    /// `ack`: ACKs, atomic ACKs and NAKs.
    Ack,
    /// `data`: all the rest of RDMA but CNPs, READ responses included.
    Data,
    /// One kind.
    Kind(PacketKind),
    /// `ip`: the TCP and UDP of unmodified programs.
    Ip,
}

impl Packets {
    /// Every choice.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::All, Self::Cm, Self::Ack, Self::Data, Self::Ip]
            .into_iter()
            .chain(PacketKind::all().map(Self::Kind))
    }

    /// Whether packets of this kind are among them.
    pub fn contains(self, kind: PacketKind) -> bool {
        let class = match kind.0 {
            Kind::Cm(_) => Self::Cm,
            Kind::Nak | Kind::RnrNak | Kind::Opcode(_, Operation::Ack | Operation::AtomicAck) => {
                Self::Ack
            }
            Kind::Opcode(..) => Self::Data,
            Kind::Cnp => Self::Kind(kind),
            Kind::Tcp | Kind::Udp => Self::Ip,
        };
        self == Self::All || self == class || self == Self::Kind(kind)
    }
}

verbsim_abi::prints!(Display for Packets: |it, f| match it {
    Self::All => f.write_str("all"),
    Self::Cm => f.write_str("cm"),
    Self::Ack => f.write_str("ack"),
    Self::Data => f.write_str("data"),
    Self::Ip => f.write_str("ip"),
    Self::Kind(kind) => kind.fmt(f),
});

impl FromStr for Packets {
    type Err = crate::SimError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::all().find(|packets| packets.to_string() == name).ok_or_else(|| {
            let known = "all, cm, ack, data, ip, or one kind such as rc_send_middle or cm_rtu";
            crate::SimError::Config(format!("no packets are called \"{name}\"; use {known}"))
        })
    }
}
