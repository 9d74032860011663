//! `--devices`, `--network`, and the warning that nothing crossed the fabric.

use serde_json::{Value, json};

use crate::fixture::{LINK_LAYERS, Sandbox};

#[test]
fn the_options_are_keys_of_the_fabric_and_part_of_a_replay() {
    let sandbox = Sandbox::new();
    let options = ["--devices", "2", "--network", "10.0.8.0/24", "--save", "saved.json"];
    let results = sandbox.exec(&[&options[..], &["--seeds", "1", "false"]].concat()).fails();
    let replay = results["failures"][0]["replay"].as_str().unwrap();
    assert!(replay.contains("--devices 2 --network 10.0.8.0/24"), "{replay}");
    let saved: Value = serde_json::from_str(&sandbox.read("saved.json")).unwrap();
    assert_eq!(saved["fabric"], json!({ "devices": 2, "network": "10.0.8.0/24" }));
    sandbox.exec(&["--network", "10.0.0.0/30", "true", "true", "true"]).refuses("use /29");
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn each_device_has_its_address_for_a_gid() {
    let options =
        ["--hosts", "2", "--link-layer", "roce", "--devices", "2", "--network", "10.0.8.0/24"];
    let command = ["--", "verbsim", "rsh", "10.0.8.2", "ibv_devinfo -v -d verbsim1"];
    let output = Sandbox::new().exec(&[&options[..], &command].concat()).exits(0);
    assert!(output.stderr.contains("::ffff:10.0.9.2"), "{output:?}");
}

#[test]
#[ignore = "needs rdmacm-utils"]
fn rdma_cm_connects_by_name_and_on_a_second_device() {
    for layer in LINK_LAYERS {
        for (server, device) in [("host1", "verbsim0"), ("198.19.0.1", "verbsim1")] {
            let options = ["--link-layer", layer, "--devices", "2", "--network", "198.18.0.0/16"];
            let commands = ["rping -s -C 3 -V", &format!("rping -c -a {server} -C 3 -V")];
            let report = Sandbox::new().exec(&[&options[..], &commands].concat()).passes();
            assert!(report["ports"][format!("host2/{device}:1")]["sent"].as_u64() > Some(0));
        }
    }
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn hosts_that_open_their_devices_and_send_nothing_are_warned() {
    let warns = |args: &[&str]| {
        let report = Sandbox::new().exec(args).json();
        report["findings"].as_array().unwrap().iter().any(|it| it["rule"] == "idle_fabric")
    };
    assert!(warns(&["ibv_devinfo", "ibv_devinfo"]));
    let alone = "sh -c 'ibv_rc_pingpong -n 5 & sleep 1; ibv_rc_pingpong -n 5 localhost'";
    assert!(warns(&[alone, alone]));
    assert!(!warns(&["--allow", "idle_fabric", "ibv_devinfo", "ibv_devinfo"]));
    assert!(!warns(&["ibv_devinfo", "true"]));
    assert!(!warns(&["--devices", "2", "ibv_devices", "ibv_devices"]));
    let pair = ["ibv_rc_pingpong -n 5", "ibv_rc_pingpong -n 5 host1"];
    assert!(!warns(&pair));
    assert!(!warns(&[&["--fault", "loss packets=data"], &pair[..]].concat()));
    Sandbox::new().exec(&["--strict", "ibv_devinfo", "ibv_devinfo"]).fails();
}
