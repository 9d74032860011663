//! Unmodified programs on a routed fabric.

use crate::fixture::{Output, Sandbox};

fn routed(args: &[&str]) -> Output {
    let fabric =
        "--fabric=topology.type=leaf_spine topology.leaves=2 topology.spines=2 subnets=per_leaf";
    Sandbox::new().exec(&[&["--link-layer=roce", fabric], args].concat())
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn ibv_rc_pingpong_works_within_a_leaf_and_fails_across_with_the_reason() {
    for (index, reason) in [
        (0, "a link-local GID of RoCE v1, which is not routed"),
        (1, "a link-local GID is not routed"),
        (2, "RoCE v1, which is not routed"),
        (3, "all 8 tries died at leaf2: hop limit 1, and host1 is 3 hops away"),
        (5, "hop limit 1"),
    ] {
        let server = format!("ibv_rc_pingpong -n 10 -g {index}");
        let commands = [&*server, &format!("{server} host1")];
        routed(&[&["--hosts=4"][..], &commands].concat()).passes();
        let report = routed(&commands).fails();
        assert!(
            format!("{}{}", report["causes"], report["findings"]).contains(reason),
            "{report:#}"
        );
    }
}

#[test]
#[ignore = "needs rdmacm-utils and perftest"]
fn programs_that_use_rdma_cm_cross_the_routers() {
    routed(&["--background=1", "rping -s -C 3", "rping -c -a host1 -C 3"]).passes();
    let report = routed(&["ib_write_bw -R -n 20", "ib_write_bw -R -n 20 host1"]).passes();
    let uplinks = ["leaf2-spine1", "leaf2-spine2"]
        .map(|link| report["links"][link]["bytes"].as_u64().unwrap());
    assert!(uplinks[0] + uplinks[1] > 20 << 16, "{report:#}");
}

#[test]
#[ignore = "needs iproute2 and rdmacm-utils"]
fn a_host_has_its_subnet_a_gateway_and_counters() {
    let script = "ip route get 127.1.1.1; ip -brief address show eth0; \
        verbsim on host2 rping -s -C 1 & sleep 1; rping -c -a host2 -C 1; \
        grep . /sys/class/infiniband/verbsim0/ports/1/hw_counters/local_ack_timeout_err /dev/null";
    let output = routed(&[
        "--hosts=2",
        "--fault=loss from=host1 packets=data nth=1",
        "--",
        "sh",
        "-c",
        script,
    ]);
    for words in ["127.1.1.1 via 127.1.0.254 dev eth0", "127.1.0.1/24", "local_ack_timeout_err:1"] {
        assert!(output.stderr.contains(words), "no {words} in {}", output.stderr);
    }
    output.passes();
}
