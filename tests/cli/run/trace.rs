//! The file that `--trace` writes, whose format is kept for good.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::Folder;

fn lines(folder: &Folder) -> Vec<Value> {
    let text = String::from_utf8(folder.read("t.jsonl")).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn it_agrees_with_the_report_and_the_manual_and_changes_nothing() {
    let (folder, mut words) = (Folder::new(), BTreeSet::new());
    for scenario in ["boot-link", "cm-lost-handshake", "rc-dead-peer", "rc-failover"] {
        let run = format!("run {scenario} --json --fault timing");
        let report = folder.verbsim(&run).json();
        let watched = folder.verbsim(&format!("{run} --trace t.jsonl --html p.html --pcap c.pcap"));
        let lines = lines(&folder);
        assert_eq!([&watched.json(), &lines.last().unwrap()["report"]], [&report, &report]);
        assert_eq!(json!([lines[0]["event"], lines[0]["version"]]), json!(["start", 1]));
        assert!(lines.is_sorted_by_key(|line| line["at_ns"].as_u64().unwrap()), "{scenario}");

        let of = |event: &'static str| lines.iter().filter(move |line| line["event"] == event);
        let counted = [
            ("packets", of("packet").count()),
            ("discarded", of("discard").count()),
            ("timeouts", of("timeout").count()),
            ("sequence_naks", of("packet").filter(|it| it["nak"] == "psn_sequence_error").count()),
        ];
        for (counter, count) in counted {
            assert_eq!(report["fabric"][counter], count, "{counter} of {scenario}");
        }
        assert!(of("packet").zip(1..).all(|(line, number)| line["packet"] == number));
        for line in &lines {
            words.extend(line.as_object().unwrap().keys().cloned());
            words.insert(line["event"].as_str().unwrap().into());
        }
    }
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/output.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    words.retain(|word| !manual.contains(&format!("`{word}`")));
    assert!(words.is_empty(), "the manual lacks {words:?}");
}

#[test]
fn a_loss_is_followed_by_a_nak_for_its_psn_and_a_resend() {
    let folder = Folder::new();
    let workload = json!({ "type": "rc", "client": "a", "server": "b", "messages": 10 });
    let fault = json!({ "id": "one", "type": "loss", "from": "a", "packets": "data", "nth": 3, "for": "1s" });
    folder.write(
        "s.json",
        json!({ "hosts": ["a", "b"], "workloads": [workload], "faults": [fault] }),
    );
    folder.verbsim("run s.json --trace t.jsonl").exits(0);
    let lines = lines(&folder);
    let find = |wanted: Value| {
        let has = |line: &&Value| wanted.as_object().unwrap().iter().all(|(k, v)| line[k] == *v);
        lines.iter().find(has).unwrap_or_else(|| panic!("no line has {wanted}"))
    };
    let fate = find(json!({ "event": "fate", "to": "b", "fate": ["dropped"], "lost_to": "one" }));
    let lost =
        find(json!({ "event": "packet", "packet": fate["packet"], "from_port": "verbsim0:1" }));
    let (request, reply) = (find(json!({ "kind": "cm_req" })), find(json!({ "kind": "cm_rep" })));
    assert_eq!([&lost["src_qp"], &lost["dest_qp"]], [&request["local_qp"], &reply["local_qp"]]);
    assert_eq!(reply["remote_comm_id"], request["comm_id"]);
    find(json!({ "kind": "ESTABLISHED", "host": "b", "comm_id": reply["comm_id"] }));
    find(json!({ "kind": "rc_nak", "from": "b", "nak": "psn_sequence_error", "psn": lost["psn"] }));
    let resent = find(json!({ "event": "packet", "from": "a", "psn": lost["psn"], "attempt": 1 }));
    let arrival = find(json!({ "event": "arrival", "packet": resent["packet"], "to": "b" }));
    // A microsecond of latency, and some 300 bytes at 100 Gb/s.
    let flight = arrival["at_ns"].as_u64().unwrap() - resent["at_ns"].as_u64().unwrap();
    assert!((1020..1040).contains(&flight), "{flight}");
    let window = json!({ "id": "one", "type": "loss", "from_ns": 0, "until_ns": 1_000_000_000 });
    find(json!({ "event": "end", "faults": [window] }));
}

#[test]
fn several_scenarios_follow_one_another() {
    let folder = Folder::new();
    folder.verbsim("run multicast-mtu cm-lost-handshake --trace t.jsonl").exits(0);
    let mut events: Vec<_> = lines(&folder).iter().map(|line| line["event"].clone()).collect();
    events.retain(|event| event == "start" || event == "end");
    assert_eq!(events, ["start", "end", "start", "end"]);
}
