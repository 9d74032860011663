//! The commands and transports on the kernel's Soft-iWARP. `.ci/guest` runs these tests.

#![cfg(all(target_os = "linux", feature = "ibverbs"))]

use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use verbsim_transports::rendezvous::{Address, Config, Endpoint, Event, PeerId};
use verbsim_transports::{Error, Transport};
use verbsim_verbs::ibverbs::Options;

const BOTH: [&str; 4] = ["--device", "siw0", "--device", "siw1"];

fn verbsim(args: &[&str], devices: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbsim"));
    command.args(args).args(["--backend", "ibverbs", "--json"]).args(devices).output().unwrap()
}

fn run(workloads: Value) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    let scenario = json!({ "timeout": "100s", "hosts": ["a", "b"], "workloads": workloads });
    std::fs::write(&file, scenario.to_string()).unwrap();
    verbsim(&["run", file.path().to_str().unwrap()], &BOTH)
}

#[track_caller]
fn report(output: Output) -> Value {
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest with SOFTROCE_IWARP"]
fn the_ports_are_iwarp() {
    let listed = report(verbsim(&["info"], &[])).to_string();
    assert_eq!(listed.matches(r#""link_layer":"iwarp""#).count(), 2, "{listed}");
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest with SOFTROCE_IWARP"]
fn every_case_passes_or_does_not_apply() {
    let report = report(verbsim(&["conformance"], &BOTH));
    let cases = report["cases"].as_array().unwrap();
    let outcome = |name: &str| &cases.iter().find(|case| case["name"] == name).unwrap()["outcome"];
    for name in ["cm.connects", "rc.send_lengths", "rc.write_lengths", "rc.read_lengths"] {
        assert_eq!(outcome(name), "pass", "{name}");
    }
    assert_eq!(outcome("ud.empty"), "not_applicable");
    eprintln!("{}", report["totals"]);
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest with SOFTROCE_IWARP"]
fn the_rc_transport_carries_messages_both_ways() {
    let rc = json!({
        "type": "rc", "client": "a", "server": "b", "messages": 500, "size": "10KiB", "echo": true,
    });
    assert_eq!(report(run(json!([rc])))["passed"], true);
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest"]
fn perf_send_streams_more_than_the_server_has_receives_for() {
    for (options, rows) in [
        ("--sizes 1,64,4KiB --messages 1500", 3),
        ("--sizes 1MiB --messages 9", 1),
        ("--sizes 32 --messages 50 --depth 1 --inline 32", 1),
        ("--sizes 8 --messages 1", 1),
    ] {
        let line = format!("perf send --samples 3 {options}");
        let args: Vec<&str> = line.split(' ').collect();
        let report = report(verbsim(&args, &BOTH));
        assert_eq!(report["complete"], true, "{report}");
        assert_eq!(report["rows"].as_array().unwrap().len(), rows, "{report}");
        for row in report["rows"].as_array().unwrap() {
            assert_eq!(row["messages"].to_string(), args[7], "{report}");
            assert_eq!((&row["lost"], &row["latency"]["samples"]), (&json!(0), &json!(3)));
        }
    }
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest"]
fn rendezvous_carries_eager_and_large_messages_whichever_end_dials() {
    for (client, server, completions) in [("a", "b", "events"), ("b", "a", "poll")] {
        let workload = |id: &str, messages: u32, size: &str| {
            json!({
                "id": id, "type": "rendezvous", "client": client, "server": server,
                "messages": messages, "size": size, "completions": completions,
            })
        };
        let report =
            report(run(json!([workload("small", 200, "32KiB"), workload("large", 80, "100KiB")])));
        assert_eq!(report["passed"], true, "{report}");
        for (id, delivered, eager) in [("small", 200, 200), ("large", 80, 0)] {
            let counted = &report["workloads"][id];
            assert_eq!(counted["delivered"], delivered, "{report}");
            assert_eq!(counted["eager"], eager, "{report}");
        }
    }
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest"]
fn what_iwarp_cannot_do_is_the_machines_lack() {
    let output = verbsim(&["perf", "write", "--sizes", "64"], &BOTH);
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert!(format!("{output:?}").contains("is iWARP"), "{output:?}");
}

/// A rendezvous endpoint on each device, with its peer and its own address.
fn rendezvous_ends(config: &Config) -> [(Endpoint, PeerId, Address); 2] {
    ["siw0", "siw1"].map(|device| {
        let mut end =
            Endpoint::new(&Options::new().device(device).open().unwrap(), config).unwrap();
        let (peer, address) = end.open().unwrap();
        (end, peer, address.to_string().parse().unwrap())
    })
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest"]
fn rendezvous_sends_both_ways_before_the_peer_connects_and_refuses_what_does_not_fit() {
    let config = Config::default().eager_limit(100).room(50_000).send_depth(1).recv_depth(2);
    let message = |len: usize| (0..len).map(|at| (at % 251) as u8).collect::<Vec<u8>>();
    for late in [0, 1] {
        let mut ends = rendezvous_ends(&config);
        let addresses = [ends[1].2, ends[0].2];
        let (mut heard, mut refused) = ([vec![], vec![]], [vec![], vec![]]);
        let (mut started, mut closed, start) = ([false; 2], 0, Instant::now());
        while closed < 2 {
            assert!(start.elapsed() < Duration::from_secs(60), "{heard:?}");
            for (at, (end, peer, _)) in ends.iter_mut().enumerate() {
                if !started[at] && (at != late || start.elapsed() > Duration::from_secs(1)) {
                    started[at] = true;
                    end.connect(*peer, &addresses[at]).unwrap();
                    for len in [40_000, 100, 60_000, 101] {
                        end.send(*peer, &message(len)).unwrap();
                    }
                    end.disconnect(*peer).unwrap();
                }
                match end.poll().unwrap() {
                    Some(Event::Message { message: got, .. }) => {
                        assert_eq!(*got, *message(got.len()));
                        heard[at].push(Ok(got.len()));
                    }
                    Some(Event::Skipped { len, .. }) => heard[at].push(Err(len)),
                    Some(Event::Refused { id, .. }) => refused[at].push(id.0),
                    Some(Event::Closed { reason, .. }) => {
                        reason.unwrap();
                        closed += 1;
                    }
                    _ => {}
                }
            }
        }
        assert_eq!(heard, [[Ok(40_000), Ok(100), Err(60_000), Ok(101)]; 2]);
        assert_eq!(refused, [[2]; 2]);
    }
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest"]
fn rendezvous_hears_of_a_peer_that_has_gone() {
    let [(mut end, peer, own), (other, _, gone)] = rendezvous_ends(&Config::default());
    drop(other);
    assert!(matches!(end.connect(peer, &own), Err(Error::Invalid(_))));
    end.connect(peer, &gone).unwrap();
    let start = Instant::now();
    let reason = loop {
        assert!(start.elapsed() < Duration::from_secs(60));
        if let Some(Event::Closed { reason, .. }) = end.poll().unwrap() {
            break reason;
        }
    };
    assert!(matches!(reason, Err(Error::Rejected { .. })), "{reason:?}");
}

#[test]
#[ignore = "needs Soft-iWARP: run .ci/guest"]
fn a_close_fails_if_the_peer_never_takes_the_last_message() {
    let [(mut end, peer, own), (mut other, its_peer, its_own)] =
        rendezvous_ends(&Config::default());
    end.connect(peer, &its_own).unwrap();
    other.connect(its_peer, &own).unwrap();
    let (mut other, start) = (Some(other), Instant::now());
    let mut step = 0;
    let reason = loop {
        match (step, start.elapsed().as_secs()) {
            (0, 2..) => other.as_mut().unwrap().disconnect(its_peer).map(|()| step = 1).unwrap(),
            (0, _) => drop(other.as_mut().unwrap().poll().unwrap()),
            // The other end posts its finish, and then polls no more.
            (1, _) => {
                other.as_mut().unwrap().poll().unwrap();
                end.send(peer, b"last").map(|_| step = 2).unwrap();
            }
            (_, 60..) => panic!("it never closed"),
            (_, 4..) => other = None,
            _ => {}
        }
        if let Some(Event::Closed { reason, .. }) = end.poll().unwrap() {
            break reason;
        }
    };
    assert!(reason.is_err());
}
