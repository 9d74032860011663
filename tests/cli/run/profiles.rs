//! `--profile`, and the keys that it stands for.

use serde_json::{Value, json};

use crate::Folder;

/// Only bnxt_re has no multicast.
fn with_multicast() -> Folder {
    let (folder, workload) = (Folder::new(), json!({ "type": "multicast" }));
    folder.write("group.json", json!({ "version": 1, "hosts": 2, "workloads": [workload] }));
    folder
}

#[test]
fn a_sweep_of_all_names_the_adapter_that_breaks_and_why() {
    let folder = with_multicast();
    let results =
        folder.verbsim("sweep group.json --profile all --seeds 3 --json --out out").exits(1).json();
    let tried = |failed| json!({ "runs": 3, "failed": failed });
    let expected =
        json!({ "bnxt_re": tried(3), "irdma": tried(0), "mlx5": tried(0), "rxe": tried(0) });
    assert_eq!(results["profiles"], expected);
    let failure = &results["failures"][0];
    assert!(
        failure["explanations"].to_string().contains("bnxt_re has no multicast"),
        "{failure:#}"
    );
    let replay = failure["replay"].as_str().unwrap().trim_start_matches("verbsim ");
    assert!(replay.ends_with("--profile bnxt_re"), "{replay}");
    folder.verbsim(replay).exits(1);
    folder.verbsim("run out/failures").exits(1);
}

#[test]
fn shards_of_such_a_sweep_add_up() {
    let folder = with_multicast();
    let sweep = "sweep group.json --profile all --seeds 3 --json --no-shrink";
    for shard in ["1", "2"] {
        folder.write(shard, folder.verbsim(&format!("{sweep} --shard {shard}/2")).stdout);
    }
    assert_eq!(folder.verbsim("merge --json 1 2").json(), folder.verbsim(sweep).json());
}

#[test]
fn run_gives_a_report_for_each() {
    let reports = with_multicast().verbsim("run group.json --profile ALL --json").exits(1).json();
    let failed = reports.as_array().unwrap().iter().filter(|it| it["passed"] == false);
    assert_eq!(Vec::from_iter(failed.map(|it| &it["name"])), [&Value::from("group on bnxt_re")]);
}

#[test]
fn what_cannot_be_is_refused() {
    let folder = with_multicast();
    folder.verbsim("run group.json --profile mlx6").refuses("mlx5");
    folder.verbsim("explore group.json --profile all").refuses("one profile at a time");
    folder
        .verbsim("exec --profile irdma --link-layer infiniband true")
        .refuses("irdma has no InfiniBand");
}
