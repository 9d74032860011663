//! What becomes of registered memory, and the features that only unmodified programs have.

mod cases;

use serde_json::Value;

use self::cases::{PINS, SHARED};
use crate::cm::compiled;
use crate::fixture::{LINK_LAYERS, Running, Sandbox};
use crate::tools::Tool;

const BUSY: &str = concat!(include_str!("rig.h"), include_str!("busy.c"));
const FEATURES: &str = concat!(include_str!("rig.h"), include_str!("features.c"));

/// The report of a case whose own checks hold.
#[track_caller]
fn run(sandbox: &Sandbox, options: &[&str], case: &str) -> Value {
    let output = sandbox.exec(&[options, &["--allow=leak", "--", "program", case]].concat());
    assert_eq!(output.json()["workloads"]["host1"]["status"], 0, "{case}: {}", output.stderr);
    output.json()
}

fn errors(report: &Value) -> Vec<&Value> {
    report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "error").collect()
}

#[track_caller]
fn assert_is_stale(sandbox: &Sandbox, call: &str) {
    let report = run(sandbox, &[], &format!("stale_{call}"));
    let [error] = errors(&report)[..] else { panic!("{call}: {report:#}") };
    assert_eq!(error["rule"], "memory_unmapped");
    assert_eq!(error["call"], call);
    assert!(error["message"].to_string().contains("stale registration"), "{error}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_stale_registration_has_the_old_pages_and_is_named() {
    for program in cases::ALL {
        let sandbox = compiled(program.source);
        program.stale.iter().for_each(|call| assert_is_stale(&sandbox, call));
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_busy_region_stays_private_memory() {
    let sandbox = compiled(BUSY);
    for case in ["forked", "discarded", "grown", "on_the_heap", "waited_on"] {
        let report = run(&sandbox, &[], case);
        assert!(errors(&report).is_empty(), "{case}: {report:#}");
    }
    assert_is_stale(&sandbox, "munmap");
}

/// Only private pages are moved, so shared ones take the slow way. The hash needs fixed addresses.
#[test]
#[ignore = "needs libibverbs-dev"]
fn outside_a_container_a_run_is_the_same_whether_pages_are_moved_or_not() {
    let sandbox = compiled(BUSY);
    for (seed, fault) in
        [(1, "--fault=loss rate=0.001"), (2, "--fault=chaos"), (3, "--fault=timing")]
    {
        let [quick, slow] = ["private_pages", "shared_pages"]
            .map(|case| run(&sandbox, &[&format!("--seed={seed}"), fault], case));
        for key in ["trace_hash", "fabric", "ports", "findings"] {
            assert_eq!(quick[key], slow[key], "{key} with {fault}");
        }
    }
}

#[test]
#[ignore = "needs librdmacm-dev"]
fn only_a_misuse_of_what_is_pending_or_gone_is_a_finding() {
    let sandbox = compiled(concat!(include_str!("rig.h"), include_str!("pending.c")));
    for (case, expected) in [
        ("fenced", None),
        ("beyond_the_message", None),
        ("early_in_a_long_message", Some("destination_changed")),
        ("at_the_end_of_a_full_message", Some("destination_changed")),
        ("shrunk", Some("buffer_freed")),
        ("disconnect_late", Some("use_after_destroy")),
        ("destroy_qp_late", Some("use_after_destroy")),
    ] {
        let report = run(&sandbox, &[], case);
        let found =
            report["findings"].as_array().unwrap().iter().map(|it| it["rule"].as_str().unwrap());
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{case}");
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_stray_copy_of_a_finished_read_is_no_error() {
    let late = "--fault=reorder packets=rc_read_request nth=1 by=99s";
    let report = run(&compiled(FEATURES), &[late], "freed_after_a_read");
    // The request and its resend were both answered.
    assert_eq!([&report["fabric"]["packets"], &report["fabric"]["retransmits"]], [4, 1]);
    assert!(errors(&report).is_empty(), "{report:#}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn outside_a_container_pages_that_a_list_of_advice_discards_are_stale() {
    assert_is_stale(&compiled(SHARED.source), "process_madvise");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn shared_pages_take_writes_on_the_real_clock() {
    let sandbox = compiled(SHARED.source);
    let report = run(&sandbox, &["--clock=real"], "protected_with_a_descriptor");
    assert_eq!(report["passed"], true, "{report:#}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn paging_on_demand_heeds_mprotect() {
    let sandbox = compiled(SHARED.source);
    for case in ["on_demand_shared", "on_demand_private"] {
        let findings = run(&sandbox, &[], case)["findings"].to_string();
        assert!(
            findings.contains("paged on demand") && !findings.contains("memory_unmapped"),
            "{findings}"
        );
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn correct_programs_draw_no_error() {
    for program in cases::ALL {
        let sandbox = compiled(program.source);
        for case in program.correct {
            let report = run(&sandbox, &["--link-layer=roce"], case);
            assert_eq!(report["passed"], true, "{case}: {report:#}");
        }
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn the_limit_on_locked_memory_is_the_hosts_and_not_the_machines() {
    let sandbox = compiled(PINS.source);
    let line = "ulimit -l 0 && verbsim exec -- sh -c 'ulimit -l && program protections'";
    let output = Running::start(sandbox.command("sh").args(["-c", line])).finish().exits(0);
    assert!(output.stdout.contains("unlimited"), "{output:?}");

    let output = sandbox.exec(&["--memlock=8KiB", "sh -c 'ulimit -l && program protections'"]);
    assert!(output.stderr.starts_with("8\n"), "{output:?}");
    let causes = output.fails()["refused_calls"].to_string();
    assert!(
        causes.contains("ENOMEM") && causes.contains("ibv_reg_mr") && causes.contains("ulimit -l"),
        "{causes}"
    );
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn paging_other_kinds_of_memory_and_xrc_work() {
    let sandbox = compiled(FEATURES);
    for case in ["explicit_paging", "implicit_paging", "dma_buf", "device_memory", "xrc"] {
        for layer in LINK_LAYERS {
            let report = run(&sandbox, &["--link-layer", layer], case);
            assert_eq!(report["passed"], true, "{case}: {report:#}");
        }
    }
    let findings = run(&sandbox, &[], "paging_without_memory")["findings"].to_string();
    assert!(findings.contains("paged on demand, whose 16 bytes"), "{findings}");
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn outside_a_container_a_cache_hears_of_unmapping_through_userfaultfd() {
    let report = run(&compiled(FEATURES), &[], "monitor");
    assert_eq!(report["passed"], true, "{report:#}");
}

#[test]
#[ignore = "needs libopenmpi-dev"]
fn the_registration_caches_of_ucx_and_libfabric_draw_no_finding() {
    let sandbox = Sandbox::new();
    sandbox.write("reuse.c", include_str!("reuse.c"));
    let mut cc = sandbox.command("mpicc.openmpi");
    Running::start(cc.args(["reuse.c", "-o", "reuse"])).finish().exits(0);
    let launcher =
        "mpirun.openmpi --mca plm_rsh_agent 'verbsim rsh' --bind-to none --host host1,host2";
    let libfabric = "--mca pml cm --mca mtl ofi --mca btl self \
                     --mca mtl_ofi_provider_include 'verbs;ofi_rxm' -x FI_MR_CACHE_MONITOR";
    for cache in
        ["--mca pml ucx", &format!("{libfabric}=userfaultfd"), &format!("{libfabric}=memhooks")]
    {
        let job = format!("{launcher} {cache} ./reuse");
        let output = sandbox.exec(&["--hosts=2", "--link-layer=roce", &job]);
        assert_eq!(output.stderr.matches("new bytes").count(), 2, "{cache}: {}", output.stderr);
        assert!(output.passes()["fabric"]["packets"].as_u64().unwrap() > 6 * 256);
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_sweep_of_all_profiles_tells_which_lack_a_feature() {
    let sandbox = compiled(FEATURES);
    for (case, lacking) in [
        ("xrc", &["bnxt_re", "irdma", "rxe"][..]),
        ("explicit_paging", &["bnxt_re", "irdma", "rxe"]),
        ("dma_buf", &["rxe"]),
    ] {
        let results =
            sandbox.exec(&["--profile=all", "--no-shrink", "--", "program", case]).fails();
        let failures = results["failures"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(failures.iter().map(|it| it["profile"].as_str().unwrap())),
            lacking
        );
        assert!(
            failures.iter().all(|it| it["explanations"].to_string().contains(" has no ")),
            "{results:#}"
        );
    }
}

#[test]
#[ignore = "needs ibverbs-utils and perftest"]
fn debians_programs_use_xrc_and_paging() {
    let sandbox = Sandbox::new();
    for tool in [
        Tool::new(&["ibv_xsrq_pingpong --odp", "ibv_xsrq_pingpong -e host1"], "[host1] success"),
        Tool::perftest("write_bw", "--odp -n 50"),
        Tool::perftest("send_bw", "--odp -n 50"),
        Tool::perftest("send_bw", "-c XRC -n 50"),
        Tool::perftest("read_bw", "-c XRC --odp -n 50"),
    ] {
        tool.run(&sandbox, "infiniband", &[]);
    }
}
