//! The kernel does with registered pages what the tests of `verbsim exec` expect.

#[path = "../exec/memory/cases.rs"]
mod cases;

use std::fs;
use std::process::Command;

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn regions_keep_their_pages() {
    let folder = tempfile::tempdir().unwrap();
    let mut failed = Vec::new();
    for program in cases::ALL {
        fs::write(folder.path().join("cases.c"), program.source).unwrap();
        let mut cc = Command::new("cc");
        assert!(cc.args(["cases.c", "-libverbs"]).current_dir(&folder).status().unwrap().success());
        let stale = program.stale.iter().map(|call| format!("stale_{call}"));
        for case in stale.chain(program.correct.iter().map(ToString::to_string)) {
            let mut program = Command::new(folder.path().join("a.out"));
            let output = program.arg(&case).current_dir(&folder).output().unwrap();
            failed.extend((!output.status.success()).then_some((case, output)));
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
