//! MPI, UCX and a transfer engine, with only the settings that a real cluster needs.

mod outside;

use serde_json::Value;

use crate::fixture::{LINK_LAYERS, Output, Running, Sandbox, claims_replay};

const MIB: u64 = 1 << 20;
const DEBIANS_MPIRUN: &str =
    "mpirun.openmpi --mca plm_rsh_agent 'verbsim rsh' --mca pml ucx --bind-to none";

/// Commands for two hosts, the bytes that they must move, and what they print once they have.
struct Job<'a> {
    commands: &'a [&'a str],
    payload: u64,
    proof: &'a str,
}

impl Job<'_> {
    fn run(&self, sandbox: &Sandbox, options: &[&str]) -> Output {
        // A job that is killed leaves files there.
        Running::start(sandbox.command("sh").args(["-c", "rm -rf tmp/*"])).finish().exits(0);
        sandbox.exec(&[&["--hosts=2"], options, self.commands].concat())
    }

    /// It passes, sends its payload over the fabric, replays, and fails if no RDMA gets through.
    #[track_caller]
    fn crosses_the_fabric(&self, sandbox: &Sandbox) {
        for layer in LINK_LAYERS {
            let pass = || {
                let output = self.run(sandbox, &["--link-layer", layer]);
                assert!(output.stderr.contains(self.proof), "{layer}: {}", output.stderr);
                output.passes()
            };
            let (first, second) = (pass(), pass());
            assert!(count(&first["fabric"]["packets"]) >= self.payload / 4096, "{first:#}");
            if claims_replay(&first) & claims_replay(&second) {
                assert_eq!(first["trace_hash"], second["trace_hash"], "{layer}");
            }
            let ample = format!("--timeout={}ms", count(&first["simulated_ns"]) / 500_000 + 100);
            // With a seed of its own, the temporary files that it leaves are in no other run's way.
            let cut = ["--seed=99", "--link-layer", layer, &ample, "--fault=loss packets=data"];
            let dead = self.run(sandbox, &cut);
            assert_eq!(dead.json()["passed"], false, "{layer}");
        }
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// A sandbox with `allreduce`, which this command has compiled.
fn with_allreduce(compiler: &str) -> Sandbox {
    with_program(compiler, "allreduce", include_str!("allreduce.c"))
}

fn with_program(compiler: &str, name: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(&format!("{name}.c"), source);
    let build = format!("{compiler} -O1 {name}.c -o {name} -lmpi");
    Running::start(sandbox.command("sh").args(["-c", &build])).finish().exits(0);
    sandbox
}

fn allreduce_crosses_the_fabric(sandbox: &Sandbox, launcher: &str) {
    let commands = &[&*format!("{launcher} ./allreduce")];
    Job { commands, payload: 6 * MIB, proof: "2 ranks agree" }.crosses_the_fabric(sandbox);
}

fn under_debians_mpi(sandbox: &Sandbox, program: &str, payload: u64, proof: &str) {
    let commands = &[&*format!("{DEBIANS_MPIRUN} --host host1,host2 {program}")];
    Job { commands, payload, proof }.crosses_the_fabric(sandbox);
}

fn ucx_perftest_crosses_the_fabric(program: &str) {
    let commands = &[program, &format!("{program} host1 -t tag_bw -s 65536 -n 100 -w 1")];
    Job { commands, payload: 100 << 16, proof: "Final:" }.crosses_the_fabric(&Sandbox::new());
}

#[test]
#[ignore = "needs libopenmpi-dev"]
fn open_mpi() {
    let launcher = format!("{DEBIANS_MPIRUN} --host host1,host2");
    allreduce_crosses_the_fabric(&with_allreduce("mpicc.openmpi"), &launcher);
}

#[test]
#[ignore = "needs libopenmpi-dev"]
fn an_all_to_all_on_16_hosts_runs_over_routed_leaves_with_dcqcn_and_replays() {
    let sandbox = with_program("mpicc.openmpi", "alltoall", include_str!("alltoall.c"));
    let hosts = Vec::from_iter((1..=16).map(|number| format!("host{number}"))).join(",");
    let fabric = "--fabric=topology.type=leaf_spine topology.leaves=4 topology.spines=2 \
        subnets=per_leaf buffer=8MiB congestion_control=dcqcn";
    let command = format!("{DEBIANS_MPIRUN} --host {hosts} ./alltoall");
    let [first, second] = [(); 2].map(|()| {
        let output = sandbox.exec(&["--hosts=16", "--link-layer=roce", fabric, &command]);
        assert!(output.stderr.contains("16 ranks agree"), "{}", output.stderr);
        output.passes()
    });
    // Each rank has 12 peers on other leaves, and a block for one crosses two of these links.
    let bytes: u64 =
        first["links"].as_object().unwrap().values().map(|it| count(&it["bytes"])).sum();
    assert!(bytes > 16 * 12 * 2 * MIB / 4 && count(&first["fabric"]["cnps"]) > 0, "{first:#}");
    if claims_replay(&first) & claims_replay(&second) {
        assert_eq!(first["trace_hash"], second["trace_hash"]);
    }
}

#[test]
#[ignore = "needs ucx-utils"]
fn ucx_perftest() {
    ucx_perftest_crosses_the_fabric("ucx_perftest");
}

#[test]
#[ignore = "needs python3-pytest and rdmacm-utils"]
fn a_pytest_suite_that_starts_its_own_server() {
    let sandbox = Sandbox::new();
    let page = include_str!("../../../../docs/clusters.md");
    let suite = page.split("```python\n").nth(1).and_then(|it| it.split("```").next());
    sandbox.write("test_ping.py", suite.unwrap());
    let commands = &["python3 -B -m pytest -q -p no:cacheprovider test_ping.py"];
    Job { commands, payload: 20 * 60_000, proof: "1 passed" }.crosses_the_fabric(&sandbox);
}
