//! The kernel does with registered pages what the tests of `verbsim exec` expect.

#[path = "../exec/memory/pins.rs"]
mod cases;

use std::fs;
use std::process::Command;

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn regions_keep_their_pages() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pins.c"), cases::SOURCE).unwrap();
    let mut cc = Command::new("cc");
    assert!(cc.args(["pins.c", "-libverbs"]).current_dir(&folder).status().unwrap().success());
    for case in cases::STALE.iter().chain(&cases::CORRECT) {
        let output = Command::new(folder.path().join("a.out")).arg(case).output().unwrap();
        assert!(output.status.success(), "{case}: {output:?}");
    }
}
