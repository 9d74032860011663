//! Between this crate's values and the C structures, for a backend or a stand-in for libibverbs.

use std::ffi::c_int;

use verbsim_abi as c;

use crate::types::*;

/// A count for a C call. One that is too large stays too large, for the device to refuse.
#[inline]
pub fn count(value: impl TryInto<c_int>) -> c_int {
    value.try_into().unwrap_or(c_int::MAX)
}

/// The GID in a C union.
#[allow(unsafe_code)]
pub fn gid(gid: &c::ibv_gid) -> Gid {
    // SAFETY: every member of the union is plain bytes that fill it.
    Gid(unsafe { gid.raw })
}

/// An entry of a GID table, unless it is empty or of an unknown type.
pub fn gid_entry(entry: &c::ibv_gid_entry) -> Option<GidEntry> {
    let entry = GidEntry { gid: gid(&entry.gid), gid_type: GidType::from_raw(entry.gid_type)? };
    (entry.gid != Gid::default()).then_some(entry)
}

/// What `ibv_query_device` gave.
pub fn device_attr(attr: &c::ibv_device_attr) -> DeviceAttr {
    macro_rules! limits {
        ($($name:ident)*) => {
            DeviceLimits { max_mr_size: attr.max_mr_size, $($name: attr.$name.max(0) as u32),* }
        };
    }
    let firmware = attr.fw_ver.map(|char| char.to_ne_bytes()[0]);
    let firmware = firmware.split(|&byte| byte == 0).next().unwrap_or_default();
    DeviceAttr {
        firmware: String::from_utf8_lossy(firmware).into(),
        guid: Guid(u64::from_be(attr.node_guid)),
        vendor_id: attr.vendor_id,
        vendor_part_id: attr.vendor_part_id,
        ports: attr.phys_port_cnt,
        // The backend creates no XRC queue pair, so it does not advertise them.
        caps: DeviceCaps::from_bits_truncate(attr.device_cap_flags) - DeviceCaps::XRC,
        atomics: attr.atomic_cap != c::IBV_ATOMIC_NONE,
        limits: limits!(
            max_pd max_mr max_mw max_cq max_cqe max_qp max_qp_wr max_sge max_qp_rd_atom
            max_qp_init_rd_atom max_ah max_srq max_srq_wr max_srq_sge max_mcast_grp
            max_mcast_qp_attach
        ),
    }
}

/// What `ibv_query_port` gave, for a device with this `transport_type`.
pub fn port_attr(attr: &c::ibv_port_attr, transport: i32) -> PortAttr {
    let link_layer = match transport {
        c::IBV_TRANSPORT_IWARP => LinkLayer::Iwarp,
        _ => LinkLayer::from_raw(attr.link_layer.into()).unwrap_or_default(),
    };
    PortAttr {
        state: PortState::from_raw(attr.state).unwrap_or_default(),
        link_layer,
        // EFA names no transport, and addresses by GID alone.
        grh_required: link_layer == LinkLayer::Roce
            || attr.flags & c::IBV_QPF_GRH_REQUIRED != 0
            || transport == c::IBV_TRANSPORT_UNSPECIFIED,
        max_mtu: Mtu::from_raw(attr.max_mtu).unwrap_or_default(),
        active_mtu: Mtu::from_raw(attr.active_mtu).unwrap_or_default(),
        lid: Lid(attr.lid),
        sm_lid: Lid(attr.sm_lid),
        gid_table_len: attr.gid_tbl_len.max(0) as u32,
        pkey_table_len: attr.pkey_tbl_len,
        max_message: attr.max_msg_sz,
        bandwidth: link_rate(attr.active_width, attr.active_speed),
        bad_pkeys: attr.bad_pkey_cntr,
        bad_qkeys: attr.qkey_viol_cntr,
    }
}

/// The nominal rate in bits a second, or 0 for a code that is not known.
fn link_rate(width: u8, speed: u8) -> u64 {
    const LANES: [u64; 5] = [1, 4, 8, 12, 2];
    /// SDR, DDR, QDR, FDR10, FDR, EDR, HDR and NDR.
    const MEGABITS: [u64; 8] = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    let decode = |table: &[u64], code: u8| table.get(code.trailing_zeros() as usize).copied();
    decode(&LANES, width).unwrap_or(0) * decode(&MEGABITS, speed).unwrap_or(0) * 1_000_000
}

/// A path, for a C call.
pub fn ah_attr_to_c(attr: &AhAttr) -> c::ibv_ah_attr {
    let route = attr.grh.unwrap_or_default();
    c::ibv_ah_attr {
        grh: c::ibv_global_route {
            dgid: c::ibv_gid { raw: route.dgid.0 },
            flow_label: route.flow_label,
            sgid_index: route.sgid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
        },
        dlid: attr.dlid.0,
        sl: attr.sl,
        is_global: attr.grh.is_some().into(),
        port_num: attr.port,
        ..Default::default()
    }
}

/// A path that C gave.
pub fn ah_attr(attr: &c::ibv_ah_attr) -> AhAttr {
    let grh = (attr.is_global != 0).then(|| GlobalRoute {
        dgid: gid(&attr.grh.dgid),
        sgid_index: attr.grh.sgid_index,
        hop_limit: attr.grh.hop_limit,
        traffic_class: attr.grh.traffic_class,
        flow_label: attr.grh.flow_label,
    });
    AhAttr { port: attr.port_num, dlid: Lid(attr.dlid), sl: attr.sl, grh }
}

macro_rules! copy_caps {
    ($from:expr => $($type:ident)::+) => {
        $($type)::+ {
            max_send_wr: $from.max_send_wr,
            max_recv_wr: $from.max_recv_wr,
            max_send_sge: $from.max_send_sge,
            max_recv_sge: $from.max_recv_sge,
            max_inline_data: $from.max_inline_data,
        }
    };
}

/// A queue pair's sizes, for a C call.
pub fn caps_to_c(caps: &QpCaps) -> c::ibv_qp_cap {
    copy_caps!(caps => c::ibv_qp_cap)
}

/// A queue pair's sizes that C gave.
pub fn caps(caps: &c::ibv_qp_cap) -> QpCaps {
    copy_caps!(caps => QpCaps)
}

/// The alternate path shares the P_Key and timeout that `attr` gives the primary one.
pub fn qp_attr_to_c(attr: &QpAttr) -> c::ibv_qp_attr {
    let alt_path = attr.alt_path.unwrap_or_default();
    let (pkey_index, timeout) = (attr.pkey_index.unwrap_or(0), attr.timeout.unwrap_or_default().0);
    c::ibv_qp_attr {
        qp_state: attr.state.map_or(0, QpState::to_raw),
        cur_qp_state: attr.cur_state.map_or(0, QpState::to_raw),
        path_mtu: attr.path_mtu.map_or(0, Mtu::to_raw),
        path_mig_state: attr.path_mig_state.map_or(0, MigrationState::to_raw),
        qkey: attr.qkey.unwrap_or_default().0,
        rq_psn: attr.rq_psn.map_or(0, Psn::get),
        sq_psn: attr.sq_psn.map_or(0, Psn::get),
        dest_qp_num: attr.dest_qpn.map_or(0, Qpn::get),
        qp_access_flags: attr.access.unwrap_or_default().bits(),
        ah_attr: ah_attr_to_c(&attr.av.unwrap_or_default()),
        alt_ah_attr: ah_attr_to_c(&alt_path),
        pkey_index,
        alt_pkey_index: pkey_index,
        en_sqd_async_notify: attr.sqd_notify.unwrap_or(false).into(),
        max_rd_atomic: attr.max_rd_atomic.unwrap_or(0),
        max_dest_rd_atomic: attr.max_dest_rd_atomic.unwrap_or(0),
        min_rnr_timer: attr.min_rnr_timer.unwrap_or_default().0,
        port_num: attr.port.unwrap_or(0),
        timeout,
        retry_cnt: attr.retry_count.unwrap_or(0),
        rnr_retry: attr.rnr_retry.unwrap_or(0),
        alt_port_num: alt_path.port,
        alt_timeout: timeout,
        ..Default::default()
    }
}

/// The attributes that `mask` names.
pub fn qp_attr(attr: &c::ibv_qp_attr, mask: QpAttrMask) -> QpAttr {
    let all = QpAttr {
        state: Some(QpState::from_raw(attr.qp_state).unwrap_or(QpState::Error)),
        cur_state: QpState::from_raw(attr.cur_qp_state),
        sqd_notify: Some(attr.en_sqd_async_notify != 0),
        access: Some(Access::from_bits_truncate(attr.qp_access_flags)),
        pkey_index: Some(attr.pkey_index),
        port: Some(attr.port_num),
        qkey: Some(QKey(attr.qkey)),
        av: Some(ah_attr(&attr.ah_attr)),
        path_mtu: Mtu::from_raw(attr.path_mtu),
        timeout: Some(AckTimeout(attr.timeout)),
        retry_count: Some(attr.retry_cnt),
        rnr_retry: Some(attr.rnr_retry),
        rq_psn: Some(Psn::new(attr.rq_psn)),
        max_rd_atomic: Some(attr.max_rd_atomic),
        alt_path: Some(ah_attr(&attr.alt_ah_attr)),
        min_rnr_timer: Some(RnrTimer(attr.min_rnr_timer)),
        sq_psn: Some(Psn::new(attr.sq_psn)),
        max_dest_rd_atomic: Some(attr.max_dest_rd_atomic),
        path_mig_state: MigrationState::from_raw(attr.path_mig_state),
        dest_qpn: Some(Qpn::new(attr.dest_qp_num)),
    };
    all.without(!mask)
}

/// A completion, with its immediate data in host byte order.
#[inline]
pub fn completion(wc: &c::ibv_wc) -> WorkCompletion {
    let flags = WcFlags::from_bits_truncate(wc.wc_flags as u8);
    let imm = flags.contains(WcFlags::WITH_IMM);
    WorkCompletion {
        wr_id: wc.wr_id,
        status: WcStatus::from_raw(wc.status).unwrap_or(WcStatus::GeneralError),
        opcode: WcOpcode::from_raw(wc.opcode).unwrap_or_default(),
        vendor_err: wc.vendor_err,
        byte_len: wc.byte_len,
        imm_or_rkey: if imm { u32::from_be(wc.imm_data) } else { wc.imm_data },
        qpn: Qpn::new(wc.qp_num),
        src_qpn: Qpn::new(wc.src_qp),
        flags,
        slid: Lid(wc.slid),
        sl: wc.sl,
        timestamp: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_rates_are_the_nominal_ones() {
        // 1X SDR, 4X FDR, 4X EDR, 2X HDR, 4X NDR, and a port with no link.
        let links = [(1, 1), (2, 16), (2, 32), (16, 64), (2, 128), (0, 0)];
        let megabits = links.map(|(width, speed)| link_rate(width, speed) / 1_000_000);
        assert_eq!(megabits, [2_500, 56_000, 100_000, 100_000, 400_000, 0]);
    }
}
