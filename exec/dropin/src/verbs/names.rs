//! The calls that need no device: names of values, and link rates.

use crate::prelude::*;

/// Programs print these, and scripts look for them, so they are the real library's to the letter.
macro_rules! names {
    ($($function:ident from $first:literal: [$($name:literal,)*])*) => {$(
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        pub extern "C" fn $function(value: c_int) -> *const c_char {
            const NAMES: &[&CStr] = &[$($name),*];
            let name = NAMES.get((value as usize).wrapping_sub($first));
            name.unwrap_or(&c"unknown").as_ptr()
        }
    )*};
}

names! {
    ibv_node_type_str from 1: [
        c"InfiniBand channel adapter", c"InfiniBand switch", c"InfiniBand router", c"iWARP NIC",
        c"usNIC", c"usNIC UDP", c"unspecified",
    ]
    ibv_port_state_str from 0: [
        c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer",
    ]
    ibv_event_type_str from 0: [
        c"CQ error", c"local work queue catastrophic error",
        c"invalid request local work queue error", c"local access violation work queue error",
        c"communication established", c"send queue drained", c"path migrated",
        c"path migration request error", c"local catastrophic error", c"port active",
        c"port error", c"LID change", c"P_Key change", c"SM change", c"SRQ catastrophic error",
        c"SRQ limit reached", c"last WQE reached", c"client reregistration", c"GID table change",
        c"WQ fatal", c"Device link speed change",
    ]
    ibv_wr_opcode_str from 0: [
        c"rdma-write", c"rdma-write-with-imm", c"send", c"send-with-imm", c"rdma-read",
        c"atomic-cmp-and-swp", c"atomic-fetch-and-add", c"local-inv", c"bind-mw", c"send-with-inv",
        c"tso", c"driver1", c"unknown", c"unknown", c"flush", c"atomic-write",
    ]
    ibv_wc_status_str from 0: [
        c"success", c"local length error", c"local QP operation error",
        c"local EE context operation error", c"local protection error",
        c"Work Request Flushed Error", c"memory management operation error", c"bad response error",
        c"local access error", c"remote invalid request error", c"remote access error",
        c"remote operation error", c"transport retry counter exceeded",
        c"RNR retry counter exceeded", c"local RDD violation error", c"remote invalid RD request",
        c"aborted error", c"invalid EE context number", c"invalid EE context state",
        c"fatal error", c"response timeout error", c"general error", c"TM error",
        c"TM software rendezvous",
    ]
}

/// `IBV_RATE_MAX`, which also stands for a rate that has no code.
const NO_RATE: c_int = 0;
const FIRST_RATE: c_int = 2;
const NONE: c_int = -1;

/// For each `ibv_rate` from the first on: its multiple of 2.5 Gb/s, and its signalling rate in Mb/s.
#[rustfmt::skip]
const RATES: [(c_int, c_int); 23] = [
    (1, 2_500), (4, 10_000), (12, 30_000), (2, 5_000), (8, 20_000), (16, 40_000), (24, 60_000),
    (32, 80_000), (48, 120_000), (NONE, 14_062), (NONE, 56_250), (NONE, 112_500), (NONE, 168_750),
    (NONE, 25_781), (NONE, 103_125), (NONE, 206_250), (NONE, 309_375), (11, 28_125), (20, 53_125),
    (160, 425_000), (240, 637_500), (320, 850_000), (480, 1_275_000),
];

fn rate(code: c_int) -> (c_int, c_int) {
    *RATES.get(code.wrapping_sub(FIRST_RATE) as usize).unwrap_or(&(NONE, NONE))
}

fn code_where(matches: impl Fn((c_int, c_int)) -> bool) -> c_int {
    (FIRST_RATE..).zip(RATES).find(|(_, rate)| matches(*rate)).map_or(NO_RATE, |(code, _)| code)
}

exports! {
    pub extern "C" fn ibv_rate_to_mult(code: c_int) -> c_int {
        rate(code).0
    }

    pub extern "C" fn ibv_rate_to_mbps(code: c_int) -> c_int {
        rate(code).1
    }

    pub extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
        code_where(|rate| rate.0 == multiple && multiple != NONE)
    }

    pub extern "C" fn mbps_to_ibv_rate(megabits: c_int) -> c_int {
        code_where(|rate| rate.1 == megabits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_have_the_codes_of_the_header() {
        // IBV_RATE_5_GBPS is 5, IBV_RATE_100_GBPS 16 and IBV_RATE_1200_GBPS 24.
        assert_eq!([5, 16, 24, 25, -1].map(|code| ibv_rate_to_mult(code)), [2, -1, 480, -1, -1]);
        assert_eq!([2, 480, 3, -1].map(|multiple| mult_to_ibv_rate(multiple)), [5, 24, 0, 0]);
        assert_eq!((ibv_rate_to_mbps(16), mbps_to_ibv_rate(103_125)), (103_125, 16));
    }
}
