//! What holds for every output file.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::{Folder, Output, VERBSIM};

const FILES: [&str; 4] = ["--pcap", "--trace", "--html", "--junit"];
const FAILING: &str = r#"{
    "hosts": 2,
    "workloads": [{ "type": "multicast", "messages": 20 }],
    "faults": [{ "type": "loss", "rate": 0.5 }],
    "expect": { "workloads.multicast.lost": 0 }
}"#;

impl Folder {
    /// Runs a script in which `verbsim` is the binary under test.
    pub fn bash(&self, script: &str) -> Output {
        let script = format!("set -o pipefail; verbsim() {{ \"$0\" \"$@\"; }}; {script}");
        self.execute("bash", &["-c", &script, VERBSIM])
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("")).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// Every command that writes a file, up to that file's name. Each would run for hours, or else
/// leave a file called `ran`.
fn writers() -> Vec<String> {
    let runs = FILES.iter().map(|option| format!("run endless.json {option}"));
    let execs = FILES.iter().chain(&["--save"]).map(|option| format!("exec 'touch ran' {option}"));
    let searches = [
        "exec 'touch ran' --seeds 2 --save",
        "exec 'touch ran' --seeds 2 --junit",
        "sweep endless.json --seeds 2 --junit",
        "explore endless.json --junit",
        "shrink endless.json --out",
    ];
    runs.chain(execs).chain(searches.map(String::from)).collect()
}

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("failing.json", FAILING);
    folder.write("endless.json", FAILING.replace("20", "1000000000"));
    folder.write("old", "the last good file");
    folder
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_run() {
    let folder = folder();
    let before = folder.names();
    for command in writers() {
        for path in ["missing/out", ".", "missing/", "old/out"] {
            folder.bash(&format!("verbsim {command} {path}")).refuses("cannot write");
        }
        folder.bash(&format!("ulimit -f 0; verbsim {command} old")).refuses("File too large");
        folder.bash(&format!("verbsim {command} /dev/stdout --json")).refuses("would both write");
    }
    assert_eq!((folder.names(), folder.read("old")), (before, "the last good file".into()));
}

#[test]
fn a_folder_that_cannot_take_the_results_is_refused_before_the_search() {
    for obstacle in ["touch d/failures", "mkdir d/sweep.json", "ulimit -f 0"] {
        let script = format!("mkdir d; {obstacle}; verbsim sweep endless.json --seeds 2 --out d");
        folder().bash(&script).refuses("cannot write d");
    }
}

#[test]
fn no_two_outputs_are_one_file_and_none_is_an_input() {
    let folder = folder();
    folder.write("test.sh", "touch ran");
    symlink("new", folder.path("dangling")).unwrap();
    symlink(".", folder.path("here")).unwrap();
    fs::hard_link(folder.path("failing.json"), folder.path("twin")).unwrap();
    let before = folder.names();
    for (args, complaint) in [
        ("run failing.json --html new --trace ./new", "--html and --trace would both write"),
        ("run failing.json --pcap here/new --junit dangling", "--pcap and --junit would both"),
        ("run failing.json --trace /dev/stdout --pcap /dev/fd/1", "would both write"),
        ("run failing.json --html twin", "would overwrite the scenario"),
        ("run . --junit failing.json", "would overwrite the scenario"),
        ("exec --save new --html new true", "--html and --save would both write"),
        ("exec --trace test.sh -- sh test.sh", "would overwrite a file that a command names"),
        ("exec --seeds 2 --save d/sweep.json --out d true", "--out may overwrite d/sweep.json"),
        ("exec --seeds 2 --save d/failures/seed-1-x.json --out here/d true", "may overwrite"),
        ("sweep failing.json --seeds 2 --junit d/sweep.json --out d", "may overwrite"),
        ("sweep failing.json --seeds 2 --junit d/failures --out d", "may overwrite"),
    ] {
        folder.verbsim(args).refuses(complaint);
    }
    assert_eq!(folder.names(), before);
    folder.verbsim("run failing.json --html /dev/null --trace /dev/null").exits(1);
    folder.verbsim("exec --seeds 2 --save d/mine.json --junit d/j.xml --out d true").exits(0);
    folder.verbsim("run d/mine.json").exits(0);
}

#[test]
fn a_file_that_runs_out_of_room_leaves_the_old_one_and_spares_the_rest() {
    let folder = folder();
    for option in ["--pcap", "--trace", "--html"] {
        let script = format!("ulimit -f 8; verbsim run rc-dead-peer {option} old --junit j.xml");
        let output = folder.bash(&script).exits(3);
        assert!(output.stderr.contains("cannot write old: File too large"), "{}", output.stderr);
        assert!(output.stdout.starts_with("PASS"), "{}", output.stdout);
        assert_eq!(folder.read("old"), b"the last good file");
        assert_eq!(folder.names(), ["endless.json", "failing.json", "j.xml", "old"]);
        fs::remove_file(folder.path("j.xml")).unwrap();
    }
    let full = folder.verbsim("run failing.json --html /dev/full").exits(3);
    assert!(full.stderr.contains("No space left"), "{}", full.stderr);
}

#[test]
fn a_run_that_is_killed_or_cannot_start_leaves_the_old_file() {
    let folder = folder();
    // Once much of the trace has come, the capture has begun too.
    let script = "mkfifo pipe
        \"$0\" run endless.json --pcap old --html new --trace pipe & pid=$!
        { head -c 500000 >/dev/null; kill -KILL $pid; wait $pid; } <pipe";
    folder.bash(script).exits(128 + 9);
    folder.verbsim("exec --html old --junit new ./no-such-program").refuses("no-such-program");
    assert_eq!(folder.read("old"), b"the last good file");
    assert_eq!(folder.names(), ["endless.json", "failing.json", "old", "pipe"]);
}

#[test]
fn pipes_and_standard_output_get_the_file_and_nothing_else() {
    let folder = folder();
    for option in ["--pcap", "--trace", "--html"] {
        let run = format!("verbsim run failing.json {option}");
        let script = format!(
            "{run} file; rm -f pipe; mkfifo pipe; cat pipe >piped & {run} pipe; wait
            {run} /dev/stdout | cat >printed; echo before >appended; {run} /dev/stdout >>appended"
        );
        assert!(folder.bash(&script).exits(1).stderr.contains("replay "));
        let file = folder.read("file");
        assert!(file == folder.read("piped") && file == folder.read("printed"), "{option}");
        assert!([b"before\n", &file[..]].concat() == folder.read("appended"), "{option}");
    }
    let saved = folder.bash("verbsim exec --save /dev/stdout -- echo hello").exits(0);
    assert_eq!(saved.json()["workloads"][0]["command"][1], "hello");
    let shrunk = folder.verbsim("shrink failing.json --out /dev/stdout").exits(0).stdout;
    folder.write("shrunk.json", shrunk);
    folder.verbsim("run shrunk.json").exits(1);
    folder.bash("verbsim run multicast-loss --trace /dev/stdout | head -1").exits(0);
}

#[test]
fn a_file_keeps_its_links_and_permissions() {
    let folder = folder();
    symlink("old", folder.path("link")).unwrap();
    symlink("new", folder.path("dangling")).unwrap();
    fs::set_permissions(folder.path("old"), fs::Permissions::from_mode(0o640)).unwrap();
    folder.bash("umask 022; verbsim run failing.json --pcap link --trace dangling").exits(1);
    for (link, name, mode) in [("link", "old", 0o640), ("dangling", "new", 0o644)] {
        assert!(folder.path(link).is_symlink() && folder.read(name).len() > 1000);
        assert_eq!(fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777, mode);
    }
}
