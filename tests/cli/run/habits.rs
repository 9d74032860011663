//! `init`, `bundled`, `completions`, and how every command treats its pipes.

use std::io;
use std::process::{Command, Stdio};

use crate::{Folder, VERBSIM};

#[test]
fn init_writes_a_scenario_that_passes_and_replaces_nothing() {
    let folder = Folder::new();
    assert!(folder.verbsim("init").exits(0).stdout.contains("verbsim run scenario.jsonc"));
    folder.verbsim("run scenario.jsonc --strict").exits(0);
    assert_eq!(folder.verbsim("init -").exits(0).stdout.as_bytes(), folder.read("scenario.jsonc"));

    folder.write("mine.json", "mine");
    folder.verbsim("init mine.json").refuses("mine.json exists already");
    assert_eq!(folder.read("mine.json"), b"mine");
    folder.verbsim("init no/folder.json").refuses("cannot write no/folder.json");
}

#[test]
fn what_the_starter_suggests_is_valid_once_uncommented() {
    let starter = Folder::new().verbsim("init -").stdout;
    let bolder = starter.replace("// {", "{").replace("// \"$schema", "\"$schema");
    let scenario = verbsim_scenarios::Scenario::parse("bolder", bolder.as_bytes()).unwrap();
    assert!(scenario.has_programs() && scenario.to_json()["faults"][2].is_object());
}

#[test]
fn bundled_scenarios_are_listed_and_printed() {
    let folder = Folder::new();
    let list = folder.verbsim("bundled").exits(0).stdout;
    let names = list.lines().map(|line| line.split(' ').next().unwrap());
    assert!(names.eq(verbsim_scenarios::Scenario::bundled()), "{list}");
    folder.write("copy.json", folder.verbsim("bundled boot-link").exits(0).stdout);
    assert_eq!(folder.verbsim("run copy.json").exits(0), folder.verbsim("run boot-link"));
    folder.verbsim("bundled boot-lnk").refuses("did you mean \"boot-link\"?");
}

#[test]
fn bash_completes_commands_and_options() {
    let folder = Folder::new();
    folder.write("script", folder.verbsim("completions bash").exits(0).stdout);
    for (words, completion) in [("swe", "sweep"), ("sweep --sha", "--shard")] {
        let script = format!(
            "source ./script; COMP_WORDS=(verbsim {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _verbsim verbsim ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(folder.execute("bash", &["-c", &script]).exits(0).stdout.trim(), completion);
    }
}

/// A use of each command, with its exit status.
const USES: &[(&str, i32)] = &[
    ("--help", 0),
    ("run --help", 0),
    ("rnu", 2),
    ("run boot-link", 0),
    ("run boot-link --json", 0),
    ("run failing.json", 1),
    ("run missing.json", 2),
    ("exec -- echo hello", 0),
    ("on host1 true", 2),
    ("fault loss", 2),
    ("sweep failing.json --seeds 2 --shard 1/1 --out results", 1),
    ("merge results", 1),
    ("explore boot-link --flip packets --sample 1 --safety", 0),
    ("shrink failing.json --out small.json", 0),
    ("info", 0),
    ("perf send --sizes 8 --messages 1 --samples 1", 0),
    ("conformance --list", 0),
    ("init -", 0),
    ("bundled", 0),
    ("schema", 0),
    ("completions zsh", 0),
];

fn folder_for_uses() -> Folder {
    let folder = Folder::new();
    let failing = r#"{"hosts": 2, "faults": [{"type": "loss", "packets": "data"}], "workloads":
        [{"type": "rc", "client": "host1", "server": "host2", "messages": 1, "retry_count": 0}]}"#;
    folder.write("failing.json", failing);
    folder
}

#[test]
fn closed_pipes_change_no_exit_status() {
    let folder = folder_for_uses();
    let closed = || Stdio::from(io::pipe().unwrap().1);
    for (line, code) in USES {
        let mut command = Command::new(VERBSIM);
        command.args(line.split(' ')).current_dir(&folder.0).stdout(closed()).stderr(closed());
        assert_eq!(command.status().unwrap().code(), Some(*code), "{line}");
    }
}

#[test]
fn a_pipe_gets_no_escape_codes() {
    let folder = folder_for_uses();
    for (line, code) in USES {
        let output = folder.verbsim(line).exits(*code);
        assert!(!(output.stdout + &output.stderr).contains(['\x1B', '\r']), "{line}");
    }
}

#[test]
#[ignore = "needs `script`, from Debian's bsdutils, for a terminal"]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let folder = folder_for_uses();
    let is_styled = |setting: &str, line: &str| {
        let line = format!("env -u NO_COLOR TERM=xterm {setting} '{VERBSIM}' {line}");
        let output = folder.execute("script", &["-qc", &line, "/dev/null"]).stdout;
        let is_style =
            |code: &str| code.trim_start_matches(|c| "0123456789;".contains(c)).starts_with('m');
        output.split("\x1B[").skip(1).any(is_style)
    };
    assert!(is_styled("", "--help"));
    for (line, _) in USES {
        assert!(!is_styled("NO_COLOR=1", line), "{line}");
    }
}
