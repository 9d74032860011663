//! Language runtimes, which go round libc and start threads of their own.

use std::collections::BTreeSet;

use crate::fixture::{Running, Sandbox, claims_replay};

/// The program prints an order of its threads, after a minute's sleep.
fn one_order_for_each_seed(sandbox: &Sandbox, command: &[&str]) {
    let run = |seed: u64| {
        let seed = format!("--seed={seed}");
        let output = sandbox.exec(&[&["--fault=schedule", &seed, "--"], command].concat());
        let order = output.stderr.lines().find(|line| line.starts_with("order ")).map(String::from);
        let report = output.passes();
        assert_eq!(report["simulated_ns"].as_u64().unwrap() / 10_000_000_000, 6);
        claims_replay(&report).then(|| (order.unwrap(), report["trace_hash"].to_string()))
    };
    let Some(first) = run(1) else { return };
    (1..20).for_each(|_| assert_eq!(run(1).as_ref(), Some(&first)));
    let orders: BTreeSet<_> = (1..=8).map(|seed| run(seed).unwrap().0).collect();
    assert!(orders.len() >= 3, "{orders:?}");
}

#[test]
#[ignore = "needs a JDK"]
fn a_racy_java_program_follows_the_seed() {
    let sandbox = Sandbox::new();
    sandbox.write("Race.java", include_str!("Race.java"));
    Running::start(sandbox.command("javac").arg("Race.java")).finish().exits(0);
    one_order_for_each_seed(&sandbox, &["java", "Race"]);
}

#[test]
#[ignore = "needs Go"]
fn a_racy_go_program_follows_the_seed() {
    let sandbox = Sandbox::new();
    sandbox.write("race.go", include_str!("race.go"));
    Running::start(sandbox.command("go").args(["build", "race.go"])).finish().exits(0);
    one_order_for_each_seed(&sandbox, &["./race"]);
}

/// Makes a test of each of CPython's own suites.
macro_rules! suites {
    ($($name:ident),*) => {$(
        #[test]
        #[ignore = "needs libpython3.11-testsuite"]
        fn $name() {
            let output = Sandbox::new().exec(&["--", "python3", "-m", "test", "-W", stringify!($name)]);
            assert!(output.stderr.contains("Tests result: SUCCESS"), "{}", output.stderr);
            output.passes();
        }
    )*};
}

suites!(test_threading, test_queue, test_select, test_signal, test_subprocess);
