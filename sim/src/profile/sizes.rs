//! How much the queues of each kind of adapter come to hold.

use verbsim_abi as c;
use verbsim_verbs::{QpCaps, QpType};

/// The bytes of a scatter or gather entry.
const SGE: u32 = 16;
/// The largest request of a ConnectX-5's send queue, in bytes.
pub(super) const MLX5_REQUEST: u32 = 1024;

/// What a program asks of a new queue pair. Its entries and inline bytes are within the limits.
pub(crate) struct QpOrder {
    pub qp_type: QpType,
    pub caps: QpCaps,
    /// Its `send_ops_flags`, if it promises to post nothing else.
    pub operations: Option<u64>,
    /// The device's limit.
    pub max_qp_wr: u32,
}

/// A ring whose size is a power of two, and in which one slot stays empty.
pub(super) fn ring_with_a_gap(entries: u32) -> u32 {
    entries.saturating_add(1).checked_next_power_of_two().map_or(entries, |slots| slots - 1)
}

/// The bytes before the data in the largest request, as in `_sq_overhead`.
fn mlx5_headers(order: &QpOrder) -> u32 {
    const WINDOWS: u64 = c::IBV_QP_EX_WITH_BIND_MW | c::IBV_QP_EX_WITH_LOCAL_INV;
    const ATOMICS: u64 =
        c::IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | c::IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    const RDMA: u64 = c::IBV_QP_EX_WITH_RDMA_WRITE
        | c::IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
        | c::IBV_QP_EX_WITH_RDMA_READ;
    let operations = order.operations.unwrap_or(u64::MAX);
    let needs = [(WINDOWS, 192), (ATOMICS, 48), (RDMA, 32)];
    let largest = needs.iter().find(|(kinds, _)| operations & kinds != 0).map_or(16, |it| it.1);
    match order.qp_type {
        QpType::Ud => 64,
        QpType::XrcSend => largest + 16,
        _ => largest,
    }
}

/// As in `mlx5_calc_sq_size` and `mlx5_calc_rq_size`. For sends, `max_qp_wr` counts blocks.
pub(super) fn mlx5(order: &QpOrder) -> Result<QpCaps, String> {
    const BLOCK: u32 = 64;
    const INLINE_HEADER: u32 = 4;
    let (mut caps, headers) = (order.caps, mlx5_headers(order));
    if caps.max_send_wr > 0 {
        let inline =
            if caps.max_inline_data > 0 { INLINE_HEADER + caps.max_inline_data } else { 0 };
        let data = inline.max(caps.max_send_sge.saturating_mul(SGE));
        if data > MLX5_REQUEST - headers {
            let most = MLX5_REQUEST - headers - INLINE_HEADER;
            return Err(format!("has room for {most} bytes of inline data or gather entries"));
        }
        let request = (headers + data).next_multiple_of(BLOCK);
        let bytes = (u64::from(caps.max_send_wr) * u64::from(request)).next_power_of_two();
        let most = u64::from(order.max_qp_wr) * u64::from(BLOCK);
        if bytes > most {
            return Err(too_deep("send", caps.max_send_wr, (most / u64::from(request)) as u32));
        }
        caps.max_send_wr = (bytes / u64::from(request)) as u32;
        caps.max_inline_data = (request - headers).saturating_sub(INLINE_HEADER);
    }
    if caps.max_recv_wr > 0 {
        caps.max_recv_sge = caps.max_recv_sge.next_power_of_two();
        let least = BLOCK / SGE / caps.max_recv_sge;
        caps.max_recv_wr = caps.max_recv_wr.next_power_of_two().max(least);
    }
    Ok(caps)
}

/// As in `irdma_get_wqe_shift`, `irdma_get_sqdepth` and `irdma_get_rqdepth`.
pub(super) fn irdma(order: &QpOrder) -> Result<QpCaps, String> {
    const MOST_QUANTA: u32 = 1 << 15;
    const FEWEST_REQUESTS: u32 = 8;
    let quanta_each = |sges, inline| match (sges, inline) {
        (..2, ..9) => 1,
        (..4, ..40) => 2,
        (..8, _) => 4,
        _ => 8,
    };
    let size = |queue, asked: u32, each: u32, reserved: u32| {
        let most = (MOST_QUANTA - reserved) / each;
        if asked > most {
            return Err(too_deep(queue, asked, most));
        }
        let quanta = (asked * each + reserved).next_power_of_two().max(FEWEST_REQUESTS * each);
        Ok((quanta - reserved) / each)
    };
    let caps = order.caps;
    // Immediate data takes the place of an entry.
    let each_send = quanta_each(caps.max_send_sge + 1, caps.max_inline_data);
    Ok(QpCaps {
        max_send_wr: size("send", caps.max_send_wr, each_send, 258)?,
        max_recv_wr: size("recv", caps.max_recv_wr, quanta_each(caps.max_recv_sge, 0), 1)?,
        ..caps
    })
}

/// As in `rxe_init_sq` and `rxe_init_rq`. Gather entries and inline data share their room.
pub(super) fn rxe(QpOrder { caps, .. }: &QpOrder) -> Result<QpCaps, String> {
    let room = caps.max_inline_data.max(caps.max_send_sge.saturating_mul(SGE));
    Ok(QpCaps {
        max_send_wr: ring_with_a_gap(caps.max_send_wr),
        max_recv_wr: ring_with_a_gap(caps.max_recv_wr),
        max_send_sge: room / SGE,
        max_inline_data: room,
        ..*caps
    })
}

fn too_deep(queue: &str, asked: u32, most: u32) -> String {
    format!("holds {most} requests of this size, and max_{queue}_wr is {asked}")
}
