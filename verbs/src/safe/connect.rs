//! Bringing queue pairs up by hand, without the connection manager.

use crate::{
    Access, AckTimeout, Mtu, Psn, QKey, QpAddress, QpAttr, QpState, QpType, QueuePair, Result,
    RnrTimer,
};

/// The attributes that [`QueuePair::connect_with`] sets. UC uses only the first eight.
///
/// ```
/// # use verbsim_verbs::*;
/// # fn example(qp: &QueuePair, peer: QpAddress) -> Result<()> {
/// qp.connect_with(&peer, &ConnectOptions::default().timeout(AckTimeout(12)).retry_count(3))?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// The first PSN to send: the peer's `rq_psn`. 0 by default.
    pub sq_psn: Psn,
    /// The first PSN to expect: the peer's `sq_psn`. 0 by default.
    pub rq_psn: Psn,
    /// The path MTU. By default, the smaller of the two ports'.
    pub path_mtu: Option<Mtu>,
    /// The entry of the port's P_Key table. 0 by default.
    pub pkey_index: u16,
    /// What the peer may do. By default, whatever each memory region allows.
    pub access: Access,
    /// On InfiniBand, it picks the virtual lane. 0 by default.
    pub service_level: u8,
    /// On RoCE: the DSCP, times 4. It picks the priority. 0 by default.
    pub traffic_class: u8,
    /// On RoCE: one more than the routers that a packet may pass. 64 by default.
    pub hop_limit: u8,
    /// How long to wait for an acknowledgement. 14 by default, which is 67 ms.
    pub timeout: AckTimeout,
    /// Resends after timeouts and sequence errors. 7 by default.
    pub retry_count: u8,
    /// Resends after RNR NAKs. 7 by default, which is without end.
    pub rnr_retry: u8,
    /// The wait that this end's RNR NAKs ask for. 12 by default, which is 0.64 ms.
    pub min_rnr_timer: RnrTimer,
    /// READs and atomics at once, in each direction. 4 by default.
    pub max_rd_atomic: u8,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            sq_psn: Psn::new(0),
            rq_psn: Psn::new(0),
            path_mtu: None,
            pkey_index: 0,
            access: Access::REMOTE,
            service_level: 0,
            traffic_class: 0,
            hop_limit: 64,
            timeout: AckTimeout(14),
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: RnrTimer(12),
            max_rd_atomic: 4,
        }
    }
}

impl ConnectOptions {
    verbsim_abi::setters! {
        self:
        /// Sets [`sq_psn`](field@Self::sq_psn).
        sq_psn(sq_psn: Psn) => self.sq_psn = sq_psn;
        /// Sets [`rq_psn`](field@Self::rq_psn).
        rq_psn(rq_psn: Psn) => self.rq_psn = rq_psn;
        /// Sets [`path_mtu`](field@Self::path_mtu).
        path_mtu(path_mtu: Mtu) => self.path_mtu = Some(path_mtu);
        /// Sets [`pkey_index`](field@Self::pkey_index).
        pkey_index(pkey_index: u16) => self.pkey_index = pkey_index;
        /// Sets [`access`](field@Self::access).
        access(access: Access) => self.access = access;
        /// Sets [`service_level`](field@Self::service_level).
        service_level(service_level: u8) => self.service_level = service_level;
        /// Sets [`traffic_class`](field@Self::traffic_class).
        traffic_class(traffic_class: u8) => self.traffic_class = traffic_class;
        /// Sets [`hop_limit`](field@Self::hop_limit).
        hop_limit(hop_limit: u8) => self.hop_limit = hop_limit;
        /// Sets [`timeout`](field@Self::timeout).
        timeout(timeout: AckTimeout) => self.timeout = timeout;
        /// Sets [`retry_count`](field@Self::retry_count).
        retry_count(retry_count: u8) => self.retry_count = retry_count;
        /// Sets [`rnr_retry`](field@Self::rnr_retry).
        rnr_retry(rnr_retry: u8) => self.rnr_retry = rnr_retry;
        /// Sets [`min_rnr_timer`](field@Self::min_rnr_timer).
        min_rnr_timer(min_rnr_timer: RnrTimer) => self.min_rnr_timer = min_rnr_timer;
        /// Sets [`max_rd_atomic`](field@Self::max_rd_atomic).
        max_rd_atomic(max_rd_atomic: u8) => self.max_rd_atomic = max_rd_atomic;
    }
}

impl QueuePair {
    /// What a peer needs to reach it on the context's default port.
    pub fn address(&self) -> Result<QpAddress> {
        let context = self.context();
        let port = context.query_port(context.port())?;
        Ok(QpAddress { qpn: self.qpn(), lid: port.lid, gid: context.gid()?, mtu: port.active_mtu })
    }

    /// Takes an RC or UC queue pair from RESET or INIT to RTS, with the default options.
    #[track_caller]
    pub fn connect(&self, peer: &QpAddress) -> Result<()> {
        self.connect_with(peer, &ConnectOptions::default())
    }

    /// Takes an RC or UC queue pair from RESET or INIT to RTS.
    #[track_caller]
    pub fn connect_with(&self, peer: &QpAddress, options: &ConnectOptions) -> Result<()> {
        let context = self.context();
        let own_mtu = context.query_port(context.port())?.active_mtu;
        let mut path = context.path_to(peer)?;
        path.sl = options.service_level;
        if let Some(grh) = &mut path.grh {
            (grh.traffic_class, grh.hop_limit) = (options.traffic_class, options.hop_limit);
        }
        let mut rtr = QpAttr::new()
            .state(QpState::Rtr)
            .av(path)
            .path_mtu(options.path_mtu.unwrap_or(own_mtu.min(peer.mtu)))
            .dest_qpn(peer.qpn)
            .rq_psn(options.rq_psn);
        let mut rts = QpAttr::new().state(QpState::Rts).sq_psn(options.sq_psn);
        if self.qp_type() == QpType::Rc {
            rtr =
                rtr.min_rnr_timer(options.min_rnr_timer).max_dest_rd_atomic(options.max_rd_atomic);
            rts = rts
                .timeout(options.timeout)
                .retry_count(options.retry_count)
                .rnr_retry(options.rnr_retry)
                .max_rd_atomic(options.max_rd_atomic);
        }
        self.modify(&self.init_attr().pkey_index(options.pkey_index).access(options.access))?;
        self.modify(&rtr)?;
        self.modify(&rts)
    }

    /// Takes a UD queue pair from RESET or INIT to RTS, admitting datagrams that carry `qkey`.
    #[track_caller]
    pub fn activate(&self, qkey: QKey) -> Result<()> {
        self.modify(&self.init_attr().qkey(qkey))?;
        self.modify(&QpAttr::new().state(QpState::Rtr))?;
        self.modify(&QpAttr::new().state(QpState::Rts).sq_psn(Psn::new(0)))
    }

    fn init_attr(&self) -> QpAttr {
        QpAttr::new().state(QpState::Init).port(self.context().port()).pkey_index(0)
    }
}
