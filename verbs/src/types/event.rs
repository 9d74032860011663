//! Asynchronous events: what a device reports outside any completion queue.

use crate::handle::{CqHandle, QpHandle, SrqHandle};

/// Something that happened to a device, port or queue.
#[doc(alias = "ibv_async_event")]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AsyncEvent {
    /// What happened.
    pub kind: AsyncEventKind,
    /// What it happened to.
    pub element: Element,
}

/// The subject of an [`AsyncEvent`]. Compare it with the `handle()` of a safe object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// The whole device.
    Device,
    /// The port with this number.
    Port(u8),
    /// A completion queue.
    Cq(CqHandle),
    /// A queue pair.
    Qp(QpHandle),
    /// A shared receive queue.
    Srq(SrqHandle),
}

c_enum! {
    /// The kinds of [`AsyncEvent`].
    #[doc(alias = "ibv_event_type")]
    #[non_exhaustive]
    pub enum AsyncEventKind {
        /// A completion queue overran.
        CqError = 0 => "CQ_ERR",
        /// A queue pair failed in a way that no completion can report.
        QpFatal = 1 => "QP_FATAL",
        /// A responder got an invalid request.
        QpRequestError = 2 => "QP_REQ_ERR",
        /// A responder refused access.
        QpAccessError = 3 => "QP_ACCESS_ERR",
        /// A connected queue pair in RTR got its first packet.
        CommEstablished = 4 => "COMM_EST",
        /// A queue pair in SQD finished the messages that it had started.
        SqDrained = 5 => "SQ_DRAINED",
        /// A queue pair moved to its alternate path.
        PathMigrated = 6 => "PATH_MIG",
        /// A queue pair could not move to its alternate path.
        PathMigrationError = 7 => "PATH_MIG_ERR",
        /// The device failed.
        DeviceFatal = 8 => "DEVICE_FATAL",
        /// A port came up.
        PortActive = 9 => "PORT_ACTIVE",
        /// A port went down.
        PortError = 10 => "PORT_ERR",
        /// A port got a new LID.
        LidChange = 11 => "LID_CHANGE",
        /// A port's P_Key table changed.
        PKeyChange = 12 => "PKEY_CHANGE",
        /// Another subnet manager took over.
        SmChange = 13 => "SM_CHANGE",
        /// A shared receive queue failed.
        SrqError = 14 => "SRQ_ERR",
        /// A shared receive queue fell below its limit.
        SrqLimitReached = 15 => "SRQ_LIMIT_REACHED",
        /// A failed queue pair will take no more from its shared receive queue.
        QpLastWqeReached = 16 => "QP_LAST_WQE_REACHED",
        /// The subnet manager forgot this port's registrations, multicast joins among them.
        ClientReregister = 17 => "CLIENT_REREGISTER",
        /// A port's GID table changed.
        GidChange = 18 => "GID_CHANGE",
    }
}
