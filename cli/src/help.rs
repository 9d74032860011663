//! What `--help` says after the options: notes and examples.

use clap::Command;
use verbsim_scenarios::Scenario;

use crate::exit;

/// Adds them to the command and to each of its subcommands.
pub fn add_to(command: Command) -> Command {
    let add = |command: Command| {
        let name = command.get_name();
        let examples = format!("Examples:\n  {}", examples(name).join("\n  "));
        let text = Vec::from_iter(note(name).into_iter().chain([examples])).join("\n\n");
        command.after_help(text)
    };
    add(command).mut_subcommands(add)
}

fn note(command: &str) -> Option<String> {
    Some(match command {
        "verbsim" => exit::HELP.into(),
        "run" => format!("Bundled scenarios: {}", Vec::from_iter(Scenario::bundled()).join(", ")),
        "explore" => {
            "After a failed call a workload may fail, if it does so cleanly and leaks nothing."
                .into()
        }
        "shrink" => "Exit status: 0 the file was written; 1 the failure cannot be shrunk; 2 bad \
                     usage or input, or the seed passes."
            .into(),
        "doctor" => "Exit status: 0 unmodified programs run and replay; 1 they only run; 3 they \
                     cannot run."
            .into(),
        "rsh" => {
            "ssh's options are ignored, except that -n keeps standard input from the command.\n\
                  Exit status: the command's, or 255 if it could not be started."
                .into()
        }
        _ => return None,
    })
}

fn examples(command: &str) -> &'static [&'static str] {
    match command {
        "verbsim" => &[
            "verbsim run rc-lossy",
            "verbsim init",
            "verbsim exec --fault 'loss rate=1%' 'ibv_rc_pingpong' 'ibv_rc_pingpong host1'",
            "verbsim sweep scenario.jsonc --seeds 1000",
        ],
        "run" => &[
            "verbsim run rc-lossy --seed 7 --html lossy.html --pcap lossy.pcap",
            "verbsim run tests/scenarios --strict --json",
            "verbsim run rc-lossy --backend ibverbs --no-faults --as a --peer b=192.0.2.2",
        ],
        "exec" => &[
            "verbsim exec 'ibv_rc_pingpong' 'ibv_rc_pingpong host1'",
            "verbsim exec --fault 'loss rate=0.01 packets=data' --seeds 100 'rping -s -C 9' 'rping -c -a host1 -C 9'",
            "verbsim exec --hosts 2 -- sh test.sh",
        ],
        "on" => &["verbsim on host2 -- rping -c -a host1 -C 10"],
        "rsh" => &[
            "verbsim rsh host2 hostname",
            "verbsim rsh -x -o BatchMode=yes me@host2 'cd test && make'",
        ],
        "fault" => &["verbsim fault 'link_down host=host2 for=50ms'"],
        "sweep" => &[
            "verbsim sweep boot-link --seeds 1000 --out results",
            "verbsim sweep rc-lossy --seeds 1000 --fault timing --safety",
            "verbsim sweep mine.json --seeds 1000000 --shard 2/8 --out results",
        ],
        "explore" => &[
            "verbsim explore cm-lost-handshake --no-faults --flip packets --depth 2 --safety",
            "verbsim explore rc-lossy --flip calls --sample 10 --out results",
        ],
        "shrink" => &["verbsim shrink mine.json --seed 4711 --out small.json"],
        "merge" => &[
            "verbsim merge results --out results --junit sweep.xml",
            "verbsim merge a.json b.json",
        ],
        "info" => &[
            "verbsim info",
            "verbsim info --kind rc --capabilities read,write --message-size 1MiB --json",
            "verbsim info --backend ibverbs",
        ],
        "perf" => &[
            "verbsim perf write --sizes 64,4KiB..64KiB --messages 100 --samples 10",
            "verbsim perf send --backend ibverbs --listen :18515",
            "verbsim perf send --backend ibverbs --connect 192.0.2.1 --json",
        ],
        "conformance" => {
            &["verbsim conformance --list", "verbsim conformance --backend ibverbs --device rxe0"]
        }
        "doctor" => &["verbsim doctor", "verbsim doctor --json"],
        "man" => &["verbsim man ~/.local/share/man/man1"],
        "init" => &["verbsim init", "verbsim init flaky.jsonc"],
        "bundled" => &["verbsim bundled", "verbsim bundled rc-lossy > mine.json"],
        "schema" => &["verbsim schema > verbsim.schema.json"],
        "completions" => &[
            "verbsim completions bash > ~/.local/share/bash-completion/completions/verbsim",
            "verbsim completions zsh > ~/.zfunc/_verbsim",
            "verbsim completions fish > ~/.config/fish/completions/verbsim.fish",
        ],
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words before any redirection. Examples use only single quotes, around whole words.
    fn words(line: &str) -> Vec<&str> {
        let pieces = line.split(" > ").next().unwrap().split('\'').enumerate();
        let split = |(index, piece)| match index % 2 {
            0 => str::split_whitespace(piece).collect(),
            _ => vec![piece],
        };
        pieces.flat_map(split).collect()
    }

    #[test]
    fn every_command_has_examples_that_parse_and_faults_that_hold() {
        let command = crate::command();
        let hosts = br#"{"hosts": 2, "workloads": [{"type": "ring"}]}"#;
        let scenario = Scenario::parse("example", hosts).unwrap();
        for name in command.get_subcommands().chain([&command]).map(Command::get_name) {
            assert!(!examples(name).is_empty(), "{name} has no example");
            for line in examples(name) {
                let words = words(line);
                assert!(words[..2].contains(&name), "{line}");
                crate::command().try_get_matches_from(&words).unwrap_or_else(|e| panic!("{e}"));
                for pair in words.windows(2).filter(|pair| pair[0].ends_with("fault")) {
                    let _ = scenario.clone().with_fault(pair[1]).unwrap();
                }
            }
        }
    }
}
