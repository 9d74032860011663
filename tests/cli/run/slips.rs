//! Slips on the command line, and what lies in a folder beside its scenarios.

use crate::{Folder, Output, VERBSIM};

/// Runs a line of shell, which calls verbsim `$0`.
fn shell(folder: &Folder, line: &str) -> Output {
    folder.execute("bash", &["-o", "pipefail", "-c", line, VERBSIM])
}

#[test]
fn a_forgotten_output_name_destroys_no_scenario() {
    let folder = Folder::new();
    let starter = folder.verbsim("init -").stdout;
    for (name, text) in [
        ("good.jsonc", &*starter),
        ("misspelt.json", r#"{"host": 2}"#),
        ("fenced", "```\n{ “Hosts”: 2,, "),
    ] {
        folder.write(name, text);
        for line in [
            "run boot-link --html",
            "run boot-link --pcap",
            "exec true --trace",
            "sweep boot-link --seeds 1 --junit",
            "explore boot-link --junit",
        ] {
            folder.verbsim(&format!("{line} {name}")).refuses("would overwrite the scenario");
            assert_eq!(folder.read(name), text.as_bytes());
        }
    }
    for _ in 0..2 {
        folder.verbsim("run boot-link --trace t.json --html h.json --junit j.json").exits(0);
    }
}

#[test]
fn a_folder_runs_only_its_scenarios_and_every_one() {
    let folder = Folder::new();
    let script = r#"set -e; "$0" bundled boot-link > a.json; "$0" schema > verbsim.schema.json
        echo junk > ._a.json; ln -s nowhere .#a.json; "$0" info --json > info.json
        "$0" run a.json --json --trace t.json --pcap p.json > one.json
        "$0" sweep a.json --seeds 1 --out . >&2
        "$0" run . --json > all.json; "$0" run . --json | tee last.json"#;
    assert_eq!(shell(&folder, script).exits(0).json().as_array().unwrap().len(), 1);
    for mistake in [r#"{"passed": true, "hosts": 2}"#, "{}", "hosts"] {
        folder.write("b.json", mistake);
        folder.verbsim("run .").refuses("b.json:1");
    }
    shell(&folder, r#"mkdir rc-lossy; "$0" run rc-lossy"#).refuses("verbsim bundled rc-lossy");
}

#[test]
fn a_dash_is_a_standard_stream() {
    let folder = Folder::new();
    let page = shell(&folder, r#""$0" bundled boot-link | "$0" run - --html -"#).exits(0);
    assert!(page.stdout.starts_with("<!doctype html>") && page.stderr.contains("PASS"));
    folder.verbsim("sweep boot-link --seeds 1 --out -").refuses("a folder cannot go");
    folder.verbsim("run boot-link --json --junit -").refuses("would both write");
    assert!(!folder.path("-").exists());
}

#[test]
fn endless_programs_end_once_nobody_reads_them() {
    let folder = Folder::new();
    let line = |args| format!(r#"timeout 60 "$0" exec --html run.html {args} | head -1"#);
    assert_eq!(shell(&folder, &line("-- yes")).exits(128 + 13).stdout, "y\n");
    assert!(folder.read("run.html").starts_with(b"<!doctype html>"));
    assert_eq!(shell(&folder, &line("yes true")).exits(1).stdout, "[host1] y\n");
}

#[test]
fn a_limit_on_file_size_is_named_and_still_holds_for_programs() {
    let folder = Folder::new();
    let output = shell(&folder, r#"ulimit -f 100; "$0" exec true"#).exits(3);
    assert!(output.stderr.contains("ulimit -f"), "{}", output.stderr);
    shell(&folder, r#""$0" exec -- sh -c 'ulimit -c 0; ulimit -f 0; echo x > x'"#).exits(128 + 25);
}

#[test]
fn too_little_memory_to_read_a_file_is_said_plainly() {
    let folder = Folder::new();
    folder.write("wide.json", format!("[{}0]", "[0],".repeat(450_000)));
    let output = shell(&folder, r#"ulimit -d 20000; "$0" run wide.json"#).exits(3);
    assert_eq!(output.stderr, "error: this machine has too little memory to read the input\n");
}
