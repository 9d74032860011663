//! Test scripts and scenario files that start programs themselves.

use crate::fixture::{LINK_LAYERS, Sandbox, claims_replay};

#[test]
fn on_and_fault_pass_on_a_status_and_name_a_mistake() {
    let script = "
        verbsim on host2 -- sh -c 'exit 7'; echo on $?
        verbsim on host9 -- true; echo host $?
        verbsim on host2 -- no-such-program; echo program $?
        verbsim fault 'link_down host=host9'; echo fault $?
        verbsim fault link_down host=host2 for=1s && verbsim fault 'link_down host=host1'";
    let output = Sandbox::new().exec(&["--hosts=2", "--", "sh", "-c", script]);
    for part in ["on 7\n", "host9", "host 2\n", "no-such-program", "program 2\n", "fault 2\n"] {
        assert!(output.stderr.contains(part), "{part} is not in {}", output.stderr);
    }
    let faults = &output.passes()["faults"];
    assert_eq!([&faults["link_down1"]["hits"], &faults["link_down2"]["hits"]], [1, 1]);
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn a_script_cuts_the_link_in_mid_transfer() {
    let sandbox = Sandbox::new();
    // Each iteration takes two trips of 1 ms, so the transfer lasts for 200 ms.
    let script = r#"
        ibv_rc_pingpong -e -g 0 -s 1024 -n 100 & server=$!
        sleep 0.1
        verbsim on host2 -- ibv_rc_pingpong -e -g 0 -s 1024 -n 100 host1 & client=$!
        sleep 0.1
        verbsim fault "link_down host=host2 $1"
        sleep 10
        kill $server $client 2>/dev/null
        wait $server && wait $client"#;
    sandbox.write("test.sh", script);
    for layer in LINK_LAYERS {
        let run = |how_long| {
            let options = ["--link-layer", layer, "--latency=1ms", "--hosts=2"];
            sandbox.exec(&[&options[..], &["--", "sh", "test.sh", how_long]].concat())
        };
        let healed = run("for=100ms");
        assert_eq!(healed.stderr.matches("100 iters").count(), 2, "{}", healed.stderr);
        assert_ne!(healed.passes()["fabric"]["retransmits"], 0);
        let cut = run("");
        assert!(cut.stderr.contains("transport retry counter exceeded"), "{}", cut.stderr);
        let packets = cut.json()["fabric"]["packets"].as_u64().unwrap();
        // A whole transfer is 400 packets, with the ACKs.
        assert!(cut.code != Some(0) && (100..300).contains(&packets), "{cut:?}");
    }
}

#[test]
#[ignore = "needs rdmacm-utils"]
fn a_scenario_file_runs_rping_over_a_lossy_link() {
    let sandbox = Sandbox::new();
    sandbox.write("rping.json", include_str!("rping-lossy.json"));
    let report = sandbox.verbsim(&["run", "rping.json", "--json"]).passes();
    assert_ne!(report["fabric"]["dropped"], 0);
    claims_replay(&report);
}
