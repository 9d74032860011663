//! Each fault's keys reach the simulator, and workloads count what comes of them.

use serde_json::{Value, json};

use crate::{pair, pass, with};

/// 100 datagrams from a, one a millisecond from just after 0, to b and to a itself.
fn feed(fault: Value, expect: Value) -> Value {
    let workload = json!({ "id": "w", "type": "multicast", "senders": ["a"], "interval": "1ms" });
    pair(workload, json!([fault]), expect)
}

#[track_caller]
fn loses(fault: Value, lost: u64) {
    pass(feed(fault, json!({ "workloads.w.lost": lost, "workloads.w.delivered": 200 - lost })));
}

#[test]
fn loss_hits_what_its_filters_and_its_window_pick() {
    loses(
        json!({ "type": "loss", "packets": "ud_send_only", "from": "a", "to": "b/verbsim0:1" }),
        100,
    );
    loses(json!({ "type": "loss", "nth": [1, 50, 100, 101] }), 3);
    loses(json!({ "type": "loss", "at": "10ms", "for": "20ms" }), 20);
    loses(json!({ "type": "loss", "after": { "from": "a", "packets": "data", "nth": 90 } }), 10);
    loses(json!({ "type": "corrupt", "nth": 7 }), 1);
    let spared = feed(json!({ "type": "loss", "from": "b" }), json!({ "workloads.w.lost": 0 }));
    pass(with(spared, json!({ "allow": "all" })));
}

#[test]
fn a_partition_may_be_one_way() {
    loses(json!({ "type": "partition", "groups": [["b"], ["a"]], "at": "60ms" }), 40);
    loses(json!({ "type": "partition", "groups": [["a"], ["b"]], "one_way": true }), 100);
    let other_way = json!({ "type": "partition", "groups": [["b"], ["a"]], "one_way": true });
    pass(with(feed(other_way, json!({ "workloads.w.lost": 0 })), json!({ "allow": "all" })));
}

#[test]
fn duplicates_are_counted_apart_from_deliveries() {
    let expect = json!({ "workloads.w.duplicates": 100, "workloads.w.delivered": 200 });
    pass(feed(json!({ "type": "duplicate" }), expect));
}

#[test]
fn a_late_datagram_is_not_taken_for_lost() {
    let expect = json!({ "workloads.w.lost": 0, "workloads.w.out_of_order": 0 });
    pass(feed(json!({ "type": "delay", "by": "2s", "jitter": "1s" }), expect));
    let expect = json!({ "workloads.w.lost": 0, "workloads.w.out_of_order": { "min": 1 } });
    pass(feed(json!({ "type": "reorder", "by": "50ms", "rate": 0.5 }), expect));
}

#[test]
fn multicast_goes_on_after_a_member_loses_its_join() {
    let expect = json!({ "workloads.w.sent": 100, "workloads.w.lost": { "min": 10, "max": 60 } });
    pass(feed(json!({ "type": "link_down", "host": "b", "at": "10ms", "for": "10ms" }), expect));
    let expect = json!({ "workloads.w.sent": 100, "workloads.w.lost": { "max": 50 } });
    pass(feed(json!({ "type": "sm_restart", "at": "10ms" }), expect));
}
