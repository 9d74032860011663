//! rdma-core's pyverbs suite, through the drop-in libraries.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::fixture::Sandbox;

const SUITE: &str = "usr/share/doc/rdma-core/tests";

/// Tests that may fail, each through a race of its own.
const RACY: [&str; 1] = [
    // It shrinks a CQ straight after posting sends, and expects to be refused because of their
    // completions, which it has not waited for.
    "tests.test_cq.CQTest.test_resize_cq",
];

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|why| panic!("{command:?}: {why}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Where the suite is. Slim images install no documentation, so there it comes from the package.
fn debians_suite(scratch: &Path) -> PathBuf {
    let installed = Path::new("/").join(SUITE);
    if installed.join("run_tests.py").exists() {
        return installed;
    }
    let unpack = "apt-get download python3-pyverbs && dpkg-deb -x python3-pyverbs_*.deb .";
    run(Command::new("sh").args(["-c", unpack]).current_dir(scratch));
    scratch.join(SUITE)
}

/// Copies all but the tests of particular adapters.
fn copy_suite(sandbox: &Sandbox) {
    fs::create_dir(sandbox.path("tests")).unwrap();
    for file in fs::read_dir(debians_suite(&sandbox.path("tmp"))).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if file.path().is_file() && !name.starts_with("test_mlx5") && !name.starts_with("test_efa")
        {
            fs::copy(file.path(), sandbox.path("tests").join(name)).unwrap();
        }
    }
    run(Command::new("gunzip").arg("-r").arg(sandbox.path("tests")));
    run(Command::new("chmod").args(["-R", "a+rX"]).arg(sandbox.path("tests")));
}

#[test]
#[ignore = "needs Debian's python3-pyverbs"]
fn the_pyverbs_suite_passes_on_roce() {
    let sandbox = Sandbox::new();
    copy_suite(&sandbox);
    sandbox.write("run_pyverbs.py", include_str!("run_pyverbs.py"));
    // The suite breaks the rules on purpose, to see the errors.
    let options = ["--link-layer", "roce", "--allow", "all"];
    let output =
        sandbox.exec(&[&options[..], &["--", "/usr/bin/python3", "run_pyverbs.py"]].concat());
    let log = output.exits(0).stderr;

    let results: BTreeMap<String, String> =
        serde_json::from_str(&sandbox.read("results.json")).unwrap();
    let with =
        |result| results.iter().filter(move |(_, it)| *it == result).map(|(test, _)| &**test);
    let [passed, skipped, failed] = ["pass", "skip", "fail"].map(|it| with(it).collect::<Vec<_>>());
    println!("{} passed, {} skipped, failed: {failed:?}", passed.len(), skipped.len());
    assert!(failed.iter().all(|test| RACY.contains(test)), "{failed:?} failed:\n{log}");
    assert!(passed.len() >= 130, "only {} passed:\n{log}", passed.len());
    assert_eq!(passed.iter().filter(|test| test.contains(".test_rdmacm.")).count(), 10, "{log}");
}
