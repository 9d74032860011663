//! What `ip` and `rdma` show of a host, against its files and its programs.

use serde_json::{Value, json};

use crate::fixture::{LINK_LAYERS, Sandbox};

fn run(options: &[&str], script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("script", format!("set -e; PATH=$PATH:/usr/sbin\n{script}"));
    sandbox.exec(&[options, &["--", "sh", "script"]].concat()).exits(0);
    sandbox
}

fn list(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    serde_json::from_str(&sandbox.read(file)).unwrap()
}

#[test]
#[ignore = "needs iproute2"]
fn sysfs_and_netlink_agree_on_every_interface() {
    let script = "ip -j link >links
        for it in /sys/class/net/*; do
            (cd $it; cat ifindex mtu address broadcast addr_len operstate) >${it##*/}
        done";
    for (layer, port, len) in [("infiniband", "ib1", 20), ("roce", "eth1", 6)] {
        let fault = "device_remove host=host1/verbsim0";
        let options = ["--link-layer", layer, "--devices", "2", "--management", "--fault", fault];
        let sandbox = run(&options, script);
        let links = list(&sandbox, "links");
        assert_eq!(links.len(), 3, "{links:?}");
        for (link, (name, index, len)) in
            links.iter().zip([("lo", 1, 6), (port, 3, len), ("mgmt0", 4, 6)])
        {
            assert_eq!((&link["ifname"], &link["ifindex"]), (&json!(name), &json!(index)));
            let [address, broadcast, state] = ["address", "broadcast", "operstate"]
                .map(|key| link[key].as_str().unwrap().to_lowercase());
            let shown =
                format!("{index}\n{}\n{address}\n{broadcast}\n{len}\n{state}\n", link["mtu"]);
            assert_eq!(sandbox.read(name), shown);
        }
    }
}

#[test]
#[ignore = "needs iproute2, ibverbs-utils and rdmacm-utils"]
fn rdma_resource_lists_what_a_hosts_programs_hold() {
    let script = "ibv_srq_pingpong -d verbsim1 -q 2 -s 1000 -r 50 & first=$!
        rping -s -p 7000 & second=$!
        echo [$first,$second] >pids
        sleep 1
        rdma -j resource >summary
        for it in qp cq mr pd srq ctx cm_id; do rdma -j resource show $it >$it; done
        rdma -j resource show pd dev verbsim1 pdn 1 >one
        verbsim on host2 rdma -j resource >other
        kill $first $second; wait
        rdma -j resource >after";
    let counts = |device: &Value| {
        ["pd", "cq", "qp", "cm_id", "mr", "ctx", "srq"].map(|key| device[key].as_u64().unwrap())
    };
    for layer in LINK_LAYERS {
        let sandbox = run(&["--link-layer", layer, "--devices", "2", "--hosts", "2"], script);
        let (pids, summary) = (list(&sandbox, "pids"), list(&sandbox, "summary"));
        // A wildcard listens on every device.
        assert_eq!(counts(&summary[0])[..5], [0, 0, 0, 1, 0]);
        assert_eq!(counts(&summary[1])[..5], [1, 1, 2, 1, 1]);
        for file in ["other", "after"] {
            assert_eq!(list(&sandbox, file).iter().map(counts).collect::<Vec<_>>(), [[0; 7]; 2]);
        }
        let qps = list(&sandbox, "qp");
        assert!(qps.len() == 2 && qps[0]["lqpn"] != qps[1]["lqpn"], "{qps:?}");
        for (file, wanted) in [
            ("qp", json!({ "ifname": "verbsim1", "port": 1, "type": "RC", "state": "INIT" })),
            ("qp", json!({ "pid": pids[0], "comm": "ibv_srq_pingpon" })),
            ("cq", json!({ "pid": pids[0], "users": 4 })),
            ("mr", json!({ "pid": pids[0], "mrlen": 1000 })),
            ("pd", json!({ "pid": pids[0], "users": 4 })),
            ("one", json!({ "pid": pids[0], "pdn": 1 })),
            ("srq", json!({ "pid": pids[0], "type": "BASIC" })),
            ("ctx", json!({ "pid": pids[0], "ifname": "verbsim1" })),
            ("cm_id", json!({ "pid": pids[1], "state": "LISTEN", "src-addr": "0.0.0.0:7000" })),
        ] {
            let matches = |it: &Value| {
                wanted.as_object().unwrap().iter().all(|(key, value)| it[key] == *value)
            };
            assert!(list(&sandbox, file).iter().any(matches), "{wanted}: {}", sandbox.read(file));
        }
        for (file, count) in
            ["pd", "cq", "qp", "cm_id", "mr", "ctx", "srq"].into_iter().zip(counts(&summary[1]))
        {
            let listed = list(&sandbox, file).into_iter().filter(|it| it["ifname"] == "verbsim1");
            assert_eq!(listed.count() as u64, count, "{file}");
        }
    }
}
