//! The C programs that test our drop-in libraries pass on the real ones too.

use std::process::Command;

fn passes(source: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("program.c"), source).unwrap();
    let script = "cc program.c -lrdmacm -libverbs && ./a.out 192.0.2.1";
    let output = Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn the_libraries_own_state() {
    passes(include_str!("../programs/libraries.c"));
}

#[test]
#[ignore = "needs Soft-RoCE: run .ci/guest"]
fn rsockets() {
    passes(include_str!("../programs/rsockets.c"));
}
