//! The fabric's `devices` and `network`.

use serde_json::{Value, json};
use verbsim_scenarios::Scenario;

use crate::{pass, rc};

fn scenario(fabric: Value, hosts: Value) -> Value {
    let workload = rc(json!({ "client": "host1", "server": "host2" }));
    json!({ "fabric": fabric, "hosts": hosts, "workloads": [workload] })
}

#[test]
fn devices_count_on_from_the_first_unless_a_host_lists_its_own() {
    for (first, second) in [("mlx5_9", "mlx5_10"), ("hca", "hca1"), ("rdma00", "rdma01")] {
        let hosts = json!(["host1", { "name": "host2", "devices": ["own"] }]);
        let report = pass(scenario(json!({ "device_name": first, "devices": 2 }), hosts));
        let ports = Vec::from_iter(report["ports"].as_object().unwrap().keys().cloned());
        let own = "host2/own:1".into();
        assert_eq!(ports, [format!("host1/{first}:1"), format!("host1/{second}:1"), own]);
    }
}

#[test]
fn a_connection_is_made_on_any_network_that_has_room() {
    for link_layer in ["infiniband", "roce"] {
        for network in ["10.0.0.0/8", "192.0.2.252/30", "223.255.255.0/24", "128.0.0.0/2"] {
            pass(scenario(json!({ "link_layer": link_layer, "network": network }), json!(2)));
        }
    }
}

#[test]
fn what_cannot_be_is_refused_with_its_reason() {
    for (fabric, hosts, complaint) in [
        (json!({ "network": "10.0.0.0" }), 2, "such as 198.18.0.0/16"),
        (json!({ "network": "fd00::/64" }), 2, "should be an IPv4 network"),
        (json!({ "network": "10.0.0.0/33" }), 2, "more than 32 bits"),
        (json!({ "network": "10.1.2.3/16" }), 2, "did you mean 10.1.0.0/16?"),
        (json!({ "network": "10.0.0.0/29" }), 7, "has room for 6, not for 7 hosts; use /28"),
        (json!({ "network": "10.0.0.0/32" }), 2, "has room for 0, not for 2 hosts; use /30"),
        (json!({ "network": "0.0.0.0/0" }), 2, "overlaps 0.0.0.0/8"),
        (json!({ "network": "127.0.0.0/8" }), 2, "localhost"),
        (json!({ "network": "239.1.0.0/16" }), 2, "multicast"),
        (json!({ "network": "126.0.0.0/8", "devices": 2 }), 2, "those reach 127.0.0.1"),
        (json!({ "devices": 0 }), 2, "devices"),
        (json!({ "devices": 65 }), 2, "64"),
        (json!({ "devices": 64 }), 1000, "ports beyond each host's first"),
    ] {
        let text = scenario(fabric, json!(hosts)).to_string();
        let error = Scenario::parse("test", text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
