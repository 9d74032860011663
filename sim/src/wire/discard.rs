//! The reasons for discarding a packet.

macro_rules! reasons {
    ($($plain:ident $text:literal,)* ; $($about_qp:ident $predicate:literal,)*) => {
        /// Why a packet had no effect. It prints as the end of a sentence.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Discard {
            $($plain,)*
            $($about_qp,)*
        }

        impl Discard {
            pub fn text(self) -> &'static str {
                match self {
                    $(Self::$plain => $text,)*
                    $(Self::$about_qp => concat!("its QP ", $predicate),)*
                }
            }

            /// What it says of the receiving queue pair, if that is its subject.
            pub fn about_qp(self) -> Option<&'static str> {
                match self {
                    $(Self::$about_qp => Some($predicate),)*
                    _ => None,
                }
            }
        }
    };
}

reasons! {
    LinkDown "the link is down",
    HostCrashed "the host has crashed",
    DeviceRemoved "the device was removed",
    DeviceFailed "the device has failed",

    SourceGidMoved "its source GID has moved to another index",
    AboveOwnMtu "it is larger than its own port's MTU",
    NoSuchLid "no port has its destination LID",
    LidMoved "its destination has another LID now",
    BadIcrc "it failed its ICRC",
    AbovePortMtu "it is larger than the receiving port's MTU",
    OtherGid "its destination GID is not the port's",

    NotMulticastQpn "it is a multicast to a QP other than 0xffffff",
    NotAttached "its port has joined the group, but no QP is attached",
    NoSuchQp "no QP has its number",
    WrongPkey "its P_Key does not match its QP's",
    WrongQkey "its Q_Key does not match its QP's",
    NoRoomForGrh "it does not fit the receive buffer, whose first 40 bytes are for the GRH",

    PsnAhead "its PSN is ahead of the expected one",
    Duplicate "it is a duplicate",
    ForgottenFetch "its PSN is old, and its QP remembers no such READ or atomic",
    OpcodeOutOfOrder "it does not follow from the packet before it",
    MtusDiffer "its size shows that the two path MTUs differ",
    WrongLength "its packets do not add up to the length in its RETH",
    NotPermitted "its QP's access flags do not permit it",
    TooDeep "more READs and atomics are outstanding than max_dest_rd_atomic",
    Misaligned "its address is not aligned to 8 bytes",
    BadRemoteKey "its rkey, range or permission is wrong",
    ReceiveTooShort "it does not fit the receive buffer",
    BadReceiveKey "the receive's lkey, range or permission is wrong",
    NoSuchSrq "no SRQ of its QP's XRC domain has the number that it names",
    PageFault "its memory is paged on demand, and had to be faulted in",
    UnusableKey "the key that it names cannot be used",

    OldAnswer "it answers a packet that is already acknowledged",
    UnsentAnswer "it answers a packet that was never sent",
    MissingResponse "the response to an earlier READ or atomic is missing",

    NotCmMessage "it went to QP 1, and is not a CM message",
    UnknownPkey "its P_Key is not in the port's table",
    ConnectionGone "its connection is gone",
    OutOfTurn "its connection is past that step",
    BacklogFull "the listener's backlog is full",
    RepeatedLookup "it repeats a lookup that the program has not answered yet",
    ;
    InReset "is in RESET",
    InInit "is still in INIT",
    InError "is in ERR",
    OtherType "is of another type",
    OtherPort "is on another port",
    OtherPeer "is connected to another port",
    NoReceive "has no receive posted",
}

verbsim_abi::prints!(Display for Discard: |it, f| f.write_str(it.text()));
