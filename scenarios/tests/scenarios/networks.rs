//! The limits of the keys that describe switches and their faults.

use serde_json::{Value, json};
use verbsim_scenarios::Scenario;

use crate::{pair, parse, rc, with};

fn scenario(fabric: Value, faults: Value) -> Value {
    let fabric = with(json!({ "link_layer": "roce" }), fabric);
    with(pair(rc(json!({})), faults, json!({})), json!({ "fabric": fabric }))
}

#[track_caller]
fn assert_refused(scenario: &Value, complaint: &str) {
    let error = Scenario::parse("test", scenario.to_string().as_bytes()).unwrap_err().to_string();
    assert!(error.contains(complaint), "{error}");
}

#[test]
fn a_topology_beyond_a_limit_is_refused_with_that_limit() {
    let tiers = |leaves: u64, spines: u64| json!({ "type": "leaf_spine", "leaves": leaves, "spines": spines });
    let names = Vec::from_iter((0..4097).map(|number| format!("s{number}")));
    for (topology, complaint) in [
        (tiers(u64::MAX, 1), "use 1 to 4096"),
        (tiers(1, 4097), "use 0 to 4096"),
        (tiers(4096, 1), "at most 4096 switches"),
        (tiers(363, 362), "at most 131072 links"),
        (json!({ "type": "fat_tree", "k": 58 }), "use 2 to 56"),
        (json!({ "type": "rail", "rails": 4097 }), "use 1 to 4096"),
        (json!({ "switches": names }), "limit of 4096 switches"),
        (json!({ "switches": ["s"], "links": vec![0; 131_073] }), "limit of 131072 links"),
        (json!({ "switches": ["s".repeat(256)] }), "limit of 255 bytes"),
        (json!({ "switches": ["s\u{1b}[31m"] }), "may not contain '\\u{1b}'"),
        (with(tiers(1, 1), json!({ "uplink_bandwidth": "1e7Gbps" })), "to 1000000000000000 bps"),
    ] {
        assert_refused(&scenario(json!({ "topology": topology }), json!([])), complaint);
    }
}

#[test]
fn a_switchs_setting_beyond_a_limit_is_refused_with_that_limit() {
    let dcqcn = |key: &str, value: Value| json!({ "congestion_control": { key: value } });
    for (fabric, complaint) in [
        (json!({ "buffer": 8191 }), "the least is 8 KiB"),
        (json!({ "buffer": "1025GiB" }), "limit of 1099511627776 bytes"),
        (json!({ "lossless": [8] }), "use 0 to 7"),
        (json!({ "reroute_after": "10001h" }), "limit of 10000 hours"),
        (json!({ "memlock": 1e30 }), "limit of 18446744073709551615 bytes"),
        (dcqcn("kmax", json!("1025GiB")), "limit of 1099511627776 bytes"),
        (dcqcn("kmin", json!("1MB")), "kmin is above its kmax"),
        (dcqcn("pmax", json!(2)), "more than 1"),
        (dcqcn("g", json!(0)), "between 0.0001 and 1"),
        (dcqcn("cnp_interval", json!("10001h")), "limit of 10000 hours"),
        (dcqcn("alpha_interval", json!("999ns")), "at least 1 µs"),
        (dcqcn("increase_interval", json!("999ns")), "at least 1 µs"),
        (dcqcn("additive_step", json!("999kbps")), "at least 1 Mb/s"),
        (dcqcn("min_rate", json!("999bps")), "use 1000 to"),
    ] {
        assert_refused(&scenario(fabric, json!([])), complaint);
    }
}

#[test]
fn a_faults_times_are_within_limits_and_have_one_meaning() {
    let fault =
        |more| json!([with(json!({ "type": "link_down", "host": "a", "for": "1us" }), more)]);
    for (more, complaint) in [
        (json!({ "every": "2us", "times": 1_000_001 }), "use 1 to 1000000"),
        (json!({ "at": "0..10001h" }), "limit of 10000 hours"),
        (json!({ "at": "0...5ms" }), "two dots"),
    ] {
        assert_refused(&scenario(json!({}), fault(more)), complaint);
    }
    let most = json!({ "at": "0..0.5ms", "every": "2us", "times": 1_000_000 });
    assert!(parse(&scenario(json!({}), fault(most))).has_faults());
}
