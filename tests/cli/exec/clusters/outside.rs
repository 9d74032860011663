//! The rest of the list. `.ci/applications` installs and runs these.

use std::env;

use super::*;

/// The folder of one of the installations.
fn installed(name: &str) -> String {
    let folder = env::var("VERBSIM_APPLICATIONS").expect("run these through .ci/applications");
    format!("{folder}/{name}")
}

fn with_allreduce_of(prefix: &str) -> Sandbox {
    with_allreduce(&format!("cc -I{prefix}/include -L{prefix}/lib -Wl,-rpath,{prefix}/lib"))
}

#[test]
#[ignore = "needs .ci/applications"]
fn mooncake() {
    let sandbox = Sandbox::new();
    sandbox.write("transfer.py", include_str!("transfer.py"));
    let holder = format!("PYTHONPATH={} python3 -B transfer.py", installed("python"));
    let commands = &[&*holder, &format!("{holder} host1")];
    Job { commands, payload: 4 * MIB, proof: "the bytes arrived" }.crosses_the_fabric(&sandbox);
}

#[test]
#[ignore = "needs .ci/applications"]
fn open_mpi_5() {
    let prefix = installed("openmpi");
    let (sandbox, mpirun) = (with_allreduce_of(&prefix), format!("{prefix}/bin/mpirun"));
    for transport in ["--mca pml ucx", "--mca pml cm --mca mtl ofi -x FI_PROVIDER=verbs"] {
        let hosts = "--prtemca plm_ssh_agent 'verbsim rsh' --host host1,host2 --bind-to none";
        allreduce_crosses_the_fabric(&sandbox, &format!("{mpirun} {hosts} {transport}"));
    }
}

#[test]
#[ignore = "needs .ci/applications"]
fn mpich() {
    let prefix = installed("mpich");
    let sandbox = with_allreduce_of(&prefix);
    std::os::unix::fs::symlink("verbsim", sandbox.path("bin/ssh")).unwrap();
    let (ssh, mpiexec) =
        (sandbox.path("bin/ssh"), format!("{prefix}/bin/mpiexec -hosts host1,host2 -n 2"));
    for transport in ["ucx", "ofi -genv FI_PROVIDER verbs"] {
        let launcher = format!("{mpiexec} -launcher ssh -launcher-exec {}", ssh.display());
        allreduce_crosses_the_fabric(
            &sandbox,
            &format!("{launcher} -genv MPIR_CVAR_CH4_NETMOD {transport}"),
        );
    }
}

#[test]
#[ignore = "needs .ci/applications"]
fn current_ucx_perftest() {
    ucx_perftest_crosses_the_fabric(&installed("openmpi/bin/ucx_perftest"));
}

#[test]
#[ignore = "needs .ci/applications"]
fn mpi4py() {
    let ring = "python3 -B -m mpi4py.bench ringtest -n 65536 -l 20";
    under_debians_mpi(&Sandbox::new(), ring, 40 << 16, "time for 20 loops");
}

#[test]
#[ignore = "needs .ci/applications"]
fn netpipe() {
    let program = "NPopenmpi -i -l 65536 -u 1048576 -n 4 -p 0 -o /dev/null";
    under_debians_mpi(&Sandbox::new(), program, 4 * MIB, "Integrity check passed");
}

#[test]
#[ignore = "needs .ci/applications"]
fn hpcc() {
    // After two lines of comment, a value a line: a matrix of order 100 on a grid of 1 by 2.
    let input =
        "- - HPL.out 8 1 100 1 20 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0\n";
    let sandbox = Sandbox::new();
    sandbox.write("hpccinf.txt", input.replace(' ', "\n"));
    // It appends its results to a file.
    let program =
        "sh -c 'hpcc; [ $(hostname) = host2 ] || { grep Success= hpccoutf.txt; rm hpccoutf.txt; }'";
    under_debians_mpi(&sandbox, program, 100 * MIB, "Success=1");
}

#[test]
#[ignore = "needs .ci/applications"]
fn sixteen_hosts_survive_loss_and_not_a_crash() {
    let sandbox = with_allreduce("mpicc.openmpi");
    let hosts: Vec<_> = (1..=16).map(|number| format!("host{number}")).collect();
    let job = format!("{DEBIANS_MPIRUN} --host {} ./allreduce", hosts.join(","));
    let run = |fault| sandbox.exec(&["--hosts=16", "--fault", fault, &job]);

    let lossy = run("loss rate=0.001");
    assert!(lossy.stderr.contains("16 ranks agree"), "{}", lossy.stderr);
    assert_ne!(lossy.passes()["fabric"]["retransmits"], 0);

    // The launcher gives the job up. It neither hangs nor passes.
    let crashed = run("crash host=host7 after.packets=data after.nth=500");
    assert!(!crashed.stderr.contains("ranks agree"), "{}", crashed.stderr);
    assert_eq!(crashed.fails()["workloads"]["host1"]["outcome"], "failed");
}
