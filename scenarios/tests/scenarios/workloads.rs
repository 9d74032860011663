//! The workloads' own keys, on a healthy fabric.

use serde_json::{Value, json};

use crate::{pair, pass, rc, with};

fn finished(report: &Value, id: &str) -> u64 {
    report["workloads"][id]["finished_ns"].as_u64().unwrap()
}

#[test]
fn rc_echoes_messages_of_any_size_on_both_link_layers() {
    for link_layer in ["infiniband", "roce"] {
        for size in [0, 1, 7, 8, 4096, 4097, 100_000] {
            let count = if size < 4096 { 300 } else { 20 };
            let expect = json!({ "workloads.rc.delivered": count, "workloads.rc.echoed": count });
            let workload =
                rc(json!({ "size": size, "messages": count, "echo": true, "recv_depth": 8 }));
            let fabric = json!({ "fabric": { "link_layer": link_layer } });
            pass(with(pair(workload, json!([]), expect), fabric));
        }
    }
}

#[test]
fn a_host_can_be_its_own_server() {
    pass(pair(rc(json!({ "server": "a" })), json!([]), json!({ "workloads.rc.delivered": 100 })));
}

#[test]
fn a_window_of_one_costs_a_round_trip_a_message() {
    let time = |window: u32| {
        let workload = rc(json!({ "window": window, "messages": 50 }));
        let slow = json!({ "fabric": { "latency": "1ms" } });
        finished(&pass(with(pair(workload, json!([]), json!({})), slow)), "rc")
    };
    // Fifty round trips of 2 ms, against one.
    assert_eq!((time(1) - time(50) + 500_000) / 1_000_000, 98);
}

#[test]
fn an_interval_spaces_the_messages() {
    let expect = json!({ "workloads.rc.finished_ns": { "min": "99ms", "max": "101ms" } });
    pass(pair(rc(json!({ "interval": "1ms" })), json!([]), expect));
}

#[test]
fn the_slower_link_sets_the_pace() {
    // 1 MB at 100 Mb/s is 80 ms, and headers add under 2%.
    pass(json!({
        "hosts": ["a", { "name": "b", "bandwidth": "100Mbps" }],
        "workloads": [rc(json!({ "size": "10kB" }))],
        "expect": { "workloads.rc.finished_ns": { "min": "80ms", "max": "84ms" } },
    }));
}

#[test]
fn a_workload_starts_at_the_later_of_at_and_after() {
    let report = pass(json!({
        "hosts": ["a", "b"],
        "workloads": [
            rc(json!({ "id": "second", "after": "first", "at": "1s" })),
            rc(json!({ "id": "first", "at": "2s" })),
            rc(json!({ "id": "third", "after": "second", "at": "3s" })),
        ],
    }));
    let [first, second, third] = ["first", "second", "third"].map(|id| finished(&report, id));
    assert_eq!([first, second, third].map(|nanos| nanos / 10_000_000), [200, 200, 300]);
    assert!(second > first + (first - 2_000_000_000) / 2);
}

#[test]
fn every_multicast_member_hears_every_sender_and_only_its_own_group() {
    for (link_layer, size) in [("infiniband", 0), ("infiniband", 4096), ("roce", 1), ("roce", 300)]
    {
        pass(json!({
            "fabric": { "link_layer": link_layer },
            "hosts": 4,
            "workloads": [
                { "id": "all", "type": "multicast", "messages": 300, "size": size },
                { "id": "one", "type": "multicast", "members": ["host2", "host4"], "senders": ["host4"] },
            ],
            "expect": {
                "workloads.all.sent": 1200, "workloads.all.delivered": 4800, "workloads.all.lost": 0,
                "workloads.one.sent": 100, "workloads.one.delivered": 200,
            },
        }));
    }
}

#[test]
fn every_port_of_every_device_is_in_the_report() {
    let devices =
        json!([{ "name": "mlx5_0", "ports": 2, "pkeys": ["0xFFFF", "0x8001"] }, "mlx5_1"]);
    pass(json!({
        "fabric": { "device_name": "ib0" },
        "hosts": ["a", { "name": "b", "devices": devices }],
        "workloads": [rc(json!({}))],
        "expect": {
            "ports.a/ib0:1.sent": { "min": 100 }, "ports.b/mlx5_0:1.received": { "min": 100 },
            "ports.b/mlx5_0:2.received": 0, "ports.b/mlx5_1:1.received": 0,
        },
    }));
}

#[test]
fn by_gid_the_first_message_rides_in_the_request() {
    for (messages, echoed) in [(1, 0), (1, 1), (20, 0), (20, 20)] {
        let own = json!({ "connect": "gid", "size": 64, "messages": messages, "echo": echoed > 0 });
        let expect = json!({
            "workloads.rc.in_request": 1, "workloads.rc.delivered": messages, "workloads.rc.echoed": echoed,
        });
        pass(pair(rc(own), json!([]), expect));
    }
    // A request has 92 bytes of private data.
    let too_large = rc(json!({ "connect": "gid", "size": 93, "outcome": "message_too_large" }));
    pass(pair(too_large, json!([]), json!({ "fabric.packets": 0 })));
}

#[test]
fn rings_of_any_size_share_hosts() {
    for link_layer in ["infiniband", "roce"] {
        pass(json!({
            "fabric": { "link_layer": link_layer },
            "hosts": 3,
            "workloads": [
                { "id": "three", "type": "ring", "size": 1 },
                { "id": "two", "type": "ring", "members": ["host3", "host1"], "size": 4000 },
                { "id": "one", "type": "ring", "members": ["host2"] },
                { "id": "wide", "type": "ring", "size": 4096, "outcome": "mtu_too_small" },
            ],
            "expect": {
                "workloads.three.delivered": 900, "workloads.two.delivered": 400,
                "workloads.one.delivered": 100,
            },
        }));
    }
}

#[test]
fn rendezvous_is_eager_up_to_its_limit() {
    for completions in ["poll", "events"] {
        for (size, eager) in [(0, 30), (1000, 30), (1001, 0), (70_000, 0)] {
            let workload = rc(json!({
                "id": "w", "type": "rendezvous", "messages": 30, "size": size, "eager_limit": 1000,
                "completions": completions,
            }));
            let expect = json!({ "workloads.w.delivered": 30, "workloads.w.eager": eager, "fabric.retransmits": 0 });
            pass(pair(workload, json!([]), expect));
        }
    }
}

#[test]
fn multicast_loses_nothing_to_a_queue_that_other_traffic_fills() {
    pass(json!({
        "hosts": ["a", { "name": "b", "bandwidth": "1Gbps" }],
        "workloads": [
            { "type": "multicast", "size": 8, "senders": ["a"], "messages": 10, "at": "5ms" },
            rc(json!({ "size": 4096, "messages": 2000 })),
        ],
        "expect": { "workloads.multicast.delivered": 20, "workloads.multicast.lost": 0 },
    }));
}
