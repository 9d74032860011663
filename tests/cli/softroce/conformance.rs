//! `verbsim conformance`, on Soft-RoCE.

use std::process::Command;

fn conformance(devices: &[&str], args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_verbsim"))
        .args(["conformance", "--backend", "ibverbs"])
        .args(devices.iter().flat_map(|device| ["--device", device]))
        .args(args)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn a_difference_shows_what_was_expected_and_seen_and_why() {
    let names = ["rc_error.receive_with_bad_lkey", "rc.empty_send", "request_unanswered"];
    let text = conformance(&["rxe0", "rxe1"], &names);
    for part in [
        "b's receive: expected LOC_PROT_ERR, saw LOC_QP_OP_ERR",
        "known of Soft-RoCE: ",
        "add --slow",
        "1 pass, 1 differ (1 in known ways), 1 not applicable",
    ] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn one_device_can_play_both_ends() {
    let text = conformance(&["rxe0"], &["--json", "rc.send_lengths", "cm.connects", "ud.empty"]);
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(report["target"], "rxe0:1 and rxe0:1");
    assert_eq!(report["totals"]["pass"], 3);
}
