//! One seed gives one trace, whatever else the machine is doing.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::Value;

use crate::fixture::{LINK_LAYERS, Sandbox, claims_replay};
use crate::tools::Tool;

const RUNS: usize = 20;
const LOSS: &str = "--fault=loss rate=0.01 packets=data";

/// Makes all the runs at once, while this process spins on every core.
fn under_load(run: impl Fn() -> Value + Sync) -> [Value; RUNS] {
    static ONE_LOAD: Mutex<()> = Mutex::new(());
    let (done, turn) = (AtomicBool::new(false), ONE_LOAD.lock());
    let reports = thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(2, usize::from) {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let reports = [(); RUNS].map(|()| scope.spawn(&run)).map(|thread| thread.join());
        done.store(true, Relaxed);
        reports
    });
    drop(turn);
    reports.map(Result::unwrap)
}

fn the_one_report(tool: &Tool, layer: &str, options: &[&str]) -> Value {
    let sandbox = Sandbox::new();
    let reports = under_load(|| tool.run(&sandbox, layer, options).json());
    let hashes: BTreeSet<_> = reports.iter().map(|it| it["trace_hash"].as_str().unwrap()).collect();
    if reports.iter().filter(|report| claims_replay(report)).count() > 0 {
        assert_eq!(hashes.len(), 1, "{tool:?} on {layer} with {options:?}");
    }
    reports[0].clone()
}

fn unreliable(tool: Tool) {
    for layer in LINK_LAYERS {
        assert_ne!(the_one_report(&tool, layer, &[])["fabric"]["packets"], 0);
    }
}

fn reliable(tool: Tool) {
    for layer in LINK_LAYERS {
        assert_eq!(the_one_report(&tool, layer, &[])["fabric"]["retransmits"], 0);
        assert_ne!(the_one_report(&tool, layer, &[LOSS])["fabric"]["retransmits"], 0);
    }
}

macro_rules! replays {
    ($($name:ident: $check:expr;)*) => {$(
        #[test]
        #[ignore = "needs Debian's RDMA programs"]
        fn $name() {
            $check;
        }
    )*};
}

replays! {
    rc_pingpong: reliable(Tool::pingpong("rc", ""));
    rc_pingpong_with_events: reliable(Tool::pingpong("rc", "-e"));
    rc_pingpong_with_the_new_interface: reliable(Tool::pingpong("rc", "-N"));
    srq_pingpong: reliable(Tool::pingpong("srq", ""));
    uc_pingpong: unreliable(Tool::pingpong("uc", ""));
    ud_pingpong: unreliable(Tool::pingpong("ud", "-s 1024"));
    rping: reliable(Tool::rping());
    ucmatose: reliable(Tool::ucmatose());
    ib_send_bw: reliable(Tool::perftest("send_bw", "-n 40"));
    ib_write_bw: reliable(Tool::perftest("write_bw", "-n 40"));
    ib_read_bw: reliable(Tool::perftest("read_bw", "-n 40"));
    ib_atomic_bw: reliable(Tool::perftest("atomic_bw", "-n 500"));
    ib_send_lat: reliable(Tool::perftest("send_lat", "-n 10 -s 131072"));
    ib_write_lat: reliable(Tool::perftest("write_lat", "-n 10 -s 131072"));
    ib_read_lat: reliable(Tool::perftest("read_lat", "-n 20 -s 131072"));
    ib_atomic_lat: reliable(Tool::perftest("atomic_lat", "-n 500"));
}

#[test]
#[ignore = "needs ibverbs-utils"]
fn eight_runs_side_by_side_give_what_each_gives_alone() {
    let (sandbox, tool) = (Sandbox::new(), Tool::pingpong("rc", ""));
    // Each listens on the same TCP port of the same address. Their seeds tell them apart.
    let run = |seed| tool.run(&sandbox, "infiniband", &[LOSS, &format!("--seed={seed}")]).json();
    let seeds = [1, 2, 3, 4, 5, 6, 7, 8];
    let together = thread::scope(|scope| {
        seeds.map(|seed| scope.spawn(move || run(seed))).map(|thread| thread.join().unwrap())
    });
    if claims_replay(&together[0]) {
        assert_eq!(together, seeds.map(run));
    }
    let hashes: BTreeSet<_> = together.iter().map(|it| it["trace_hash"].to_string()).collect();
    assert_eq!(hashes.len(), seeds.len());
}

#[test]
fn every_program_may_run_on_all_of_verbsims_processors() {
    let sandbox = Sandbox::new();
    let outside = String::from_utf8(sandbox.command("nproc").output().unwrap().stdout).unwrap();
    let command = format!("sh -c 'test $(nproc) = {}'", outside.trim());
    // The race that this guards against is with a thread that only a release build ends soon.
    for _ in 0..4 {
        under_load(|| sandbox.exec(&[&*command; 2]).passes());
    }
}
