//! Between the C structures of a program and the simulator's values.

use std::ffi::c_char;

use verbsim_abi as c;
use verbsim_verbs::convert::count;
pub use verbsim_verbs::convert::{ah_attr, caps, caps_to_c, qp_attr_to_c};
use verbsim_verbs::*;

/// The simulator's enum for a number that a program gave as `what`.
pub fn known<T>(what: &str, raw: u32, from_raw: fn(u32) -> Option<T>) -> Result<T> {
    from_raw(raw).ok_or_else(|| Error::new(Errno::EINVAL, format!("{what} {raw} does not exist")))
}

/// The permissions of a region. Hints that a device is free to ignore are dropped, and any other
/// unknown flag is kept, for the simulator to refuse.
pub fn access(raw: u32) -> Access {
    let hints = c::IBV_ACCESS_OPTIONAL_RANGE | c::IBV_ACCESS_HUGETLB;
    Access::from_bits_retain(raw & !hints) | Access::from_bits_truncate(raw)
}

pub fn device_attr_to_c(attr: &DeviceAttr, pkeys: u16) -> c::ibv_device_attr {
    let (limits, guid) = (&attr.limits, attr.guid.0.to_be());
    let mut fw_ver = [0; 64];
    for (to, byte) in fw_ver[..63].iter_mut().zip(attr.firmware.bytes()) {
        *to = byte as c_char;
    }
    c::ibv_device_attr {
        fw_ver,
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: limits.max_mr_size,
        page_size_cap: !0xFFF,
        vendor_id: attr.vendor_id,
        vendor_part_id: attr.vendor_part_id,
        max_qp: count(limits.max_qp),
        max_qp_wr: count(limits.max_qp_wr),
        device_cap_flags: attr.caps.bits() | c::IBV_DEVICE_SYS_IMAGE_GUID,
        max_sge: count(limits.max_sge),
        max_sge_rd: count(limits.max_sge),
        max_cq: count(limits.max_cq),
        max_cqe: count(limits.max_cqe),
        max_mr: count(limits.max_mr),
        max_pd: count(limits.max_pd),
        max_qp_rd_atom: count(limits.max_qp_rd_atom),
        max_res_rd_atom: count(limits.max_qp_rd_atom.saturating_mul(limits.max_qp)),
        max_qp_init_rd_atom: count(limits.max_qp_init_rd_atom),
        atomic_cap: if attr.atomics { c::IBV_ATOMIC_HCA } else { c::IBV_ATOMIC_NONE },
        max_mw: count(limits.max_mw),
        max_mcast_grp: count(limits.max_mcast_grp),
        max_mcast_qp_attach: count(limits.max_mcast_qp_attach),
        max_total_mcast_qp_attach: count(
            limits.max_mcast_grp.saturating_mul(limits.max_mcast_qp_attach),
        ),
        max_ah: count(limits.max_ah),
        max_srq: count(limits.max_srq),
        max_srq_wr: count(limits.max_srq_wr),
        max_srq_sge: count(limits.max_srq_sge),
        max_pkeys: pkeys,
        phys_port_cnt: attr.ports,
        ..Default::default()
    }
}

pub fn port_attr_to_c(attr: &PortAttr) -> c::ibv_port_attr {
    const POLLING: u8 = 2;
    const DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    let roce = attr.link_layer == LinkLayer::Roce;
    let (active_width, active_speed) = link_codes(attr.bandwidth);
    let addressing = if roce { c::IBV_PORT_IP_BASED_GIDS } else { c::IBV_PORT_CLIENT_REG_SUP };
    c::ibv_port_attr {
        state: attr.state.to_raw(),
        max_mtu: attr.max_mtu.to_raw(),
        active_mtu: attr.active_mtu.to_raw(),
        gid_tbl_len: count(attr.gid_table_len),
        port_cap_flags: c::IBV_PORT_CM_SUP | addressing,
        max_msg_sz: attr.max_message,
        bad_pkey_cntr: attr.bad_pkeys,
        qkey_viol_cntr: attr.bad_qkeys,
        pkey_tbl_len: attr.pkey_table_len,
        lid: attr.lid.0,
        sm_lid: attr.sm_lid.0,
        max_vl_num: 1,
        active_width,
        active_speed,
        phys_state: match attr.state {
            PortState::Down if roce => DISABLED,
            PortState::Down => POLLING,
            _ => LINK_UP,
        },
        link_layer: attr.link_layer.to_raw() as u8,
        flags: if attr.grh_required { c::IBV_QPF_GRH_REQUIRED } else { 0 },
        ..Default::default()
    }
}

/// The width and speed whose nominal rate is nearest. Of equals, the commoner width wins.
fn link_codes(bits_a_second: u64) -> (u8, u8) {
    /// 4X, 1X, 2X, 8X and 12X.
    const LANES: [(u8, u64); 5] = [(2, 4), (1, 1), (16, 2), (4, 8), (8, 12)];
    /// SDR, DDR, QDR, FDR, EDR, HDR and NDR.
    const MEGABITS: [(u8, u64); 7] = [
        (1, 2_500),
        (2, 5_000),
        (4, 10_000),
        (16, 14_000),
        (32, 25_000),
        (64, 50_000),
        (128, 100_000),
    ];
    let links = LANES.iter().flat_map(|&(width, lanes)| {
        MEGABITS.map(|(speed, megabits)| ((width, speed), lanes * megabits * 1_000_000))
    });
    links.min_by_key(|(_, rate)| rate.abs_diff(bits_a_second)).unwrap_or_default().0
}

/// The attributes that `mask` picks. A C program may leave garbage in the others.
pub fn qp_attr(attr: &c::ibv_qp_attr, mask: u32) -> Result<QpAttr> {
    let picked = QpAttrMask::from_bits(mask).ok_or_else(|| {
        let errno = match mask & !QpAttrMask::all().bits() {
            c::IBV_QP_CAP => Errno::EINVAL,
            _ => Errno::EOPNOTSUPP,
        };
        Error::new(errno, format!("modify_qp: the device cannot set all of the mask {mask:#x}"))
    })?;
    if picked.contains(QpAttrMask::STATE) {
        known("the state", attr.qp_state, QpState::from_raw)?;
    }
    let converted = convert::qp_attr(attr, picked);
    match picked - converted.mask() {
        lost if lost.is_empty() => Ok(converted),
        lost => Err(Error::new(Errno::EINVAL, format!("modify_qp: no such value of {lost:?}"))),
    }
}

pub fn srq_attr_to_c(SrqAttr { max_wr, max_sge, limit }: SrqAttr) -> c::ibv_srq_attr {
    c::ibv_srq_attr { max_wr, max_sge, srq_limit: limit }
}

#[inline]
pub fn completion_to_c(wc: &WorkCompletion) -> c::ibv_wc {
    let imm = wc.flags.contains(WcFlags::WITH_IMM);
    c::ibv_wc {
        wr_id: wc.wr_id,
        status: wc.status.to_raw(),
        opcode: wc.opcode.to_raw(),
        vendor_err: wc.vendor_err,
        byte_len: wc.byte_len,
        imm_data: if imm { wc.imm_or_rkey.to_be() } else { wc.imm_or_rkey },
        qp_num: wc.qpn.get(),
        src_qp: wc.src_qpn.get(),
        wc_flags: wc.flags.bits().into(),
        slid: wc.slid.0,
        sl: wc.sl,
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bandwidth_is_shown_as_the_link_that_has_it() {
        // 1X SDR, 1X EDR, 4X QDR, 4X FDR, 4X EDR, 4X HDR and 4X NDR.
        let megabits = [1_000, 25_000, 40_000, 56_000, 100_000, 200_000, 400_000];
        let codes = [(1, 1), (1, 32), (2, 4), (2, 16), (2, 32), (2, 64), (2, 128)];
        assert_eq!(megabits.map(|megabits| link_codes(megabits * 1_000_000)), codes);
    }

    #[test]
    fn only_the_attributes_in_the_mask_must_make_sense() {
        let attr = c::ibv_qp_attr { qp_state: 99, path_mtu: 99, qkey: 7, ..Default::default() };
        assert_eq!(qp_attr(&attr, c::IBV_QP_QKEY), Ok(QpAttr::new().qkey(QKey(7))));
        for mask in [c::IBV_QP_STATE, c::IBV_QP_PATH_MTU, c::IBV_QP_CAP] {
            assert_eq!(qp_attr(&attr, mask).unwrap_err().errno(), Errno::EINVAL);
        }
    }
}
