//! A file as people save and type it means what the clean one does.

use verbsim_scenarios::{Report, Scenario};

const CLEAN: &str = r#"{
  "name": "spellings",
  "fabric": { "link_layer": "roce", "latency": "10us" },
  "hosts": ["müller", "東京.example"],
  "workloads": [
    { "type": "rc", "client": "müller", "server": "東京.example", "messages": 20, "size": 4096, "echo": true }
  ],
  "faults": [{ "type": "loss", "packets": "data", "rate": 0.05, "for": "10ms" }],
  "expect": {
    "workloads.rc.outcome": "ok",
    "ports.東京.example/verbsim0:1.received": { "min": 20 },
    "simulated_ns": { "max": 60000000000 }
  }
}"#;

fn report(bytes: &[u8]) -> Report {
    Scenario::parse("test", bytes).unwrap_or_else(|e| panic!("{e}")).simulate().unwrap()
}

#[test]
fn any_encoding_and_line_ending() {
    let clean = report(CLEAN.as_bytes());
    assert!(clean.passed(), "{clean}");
    let marked = format!("\u{FEFF}{CLEAN}");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let files: [Vec<u8>; 7] = [
        marked.clone().into(),
        CLEAN.replace('\n', " // note\r\n").into(),
        CLEAN.replace('\n', " // note\r").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
    ];
    for (index, file) in files.iter().enumerate() {
        assert_eq!(report(file), clean, "file {index}");
    }
}

#[test]
fn any_spelling_of_keys_words_and_numbers() {
    let clean = report(CLEAN.as_bytes());
    let changes = [
        (r#""name""#, r#"/* note */ "$schema": "x.json", "NAME""#),
        ("true }", r#""True", },"#),
        ("true }", "True, failover: FALSE}"),
        (r#""link_layer": "roce""#, r#""Link_Layer": " RoCE ""#),
        (r#""type": "rc""#, "type: 'RC'"),
        ("\"data\"", "\"DATA\""),
        (r#"["müller","#, r#"[" müller ","#),
        ("10us", "10µs"),
        ("10ms", "10 ms"),
        ("10ms", "0.01S"),
        ("20,", "\"20\","),
        ("20,", "2e1,"),
        ("4096", "\"4KiB\""),
        ("4096", "\"4 kib\""),
        ("0.05", "\"5%\""),
        ("0.05", "\"0.05\""),
        (r#""workloads.rc.outcome": "ok""#, r#""Workloads.RC.Outcome": "OK""#),
        ("60000000000", "\"1min\""),
    ];
    for (from, to) in changes {
        assert!(CLEAN.contains(from), "{from}");
        assert_eq!(report(CLEAN.replace(from, to).as_bytes()), clean, "{to}");
    }
}

fn with_fault(text: &str) -> Result<Scenario, String> {
    Scenario::parse("test", CLEAN.as_bytes()).unwrap().with_fault(text)
}

#[test]
fn any_spelling_of_a_fault_on_one_line() {
    let report = |text| with_fault(text).unwrap().simulate().unwrap();
    let clean = report("delay rate=0.5 by=10us from=müller after.nth=10");
    assert_ne!(clean, report("delay rate=0.5 by=11us from=müller after.nth=10"));
    for text in [
        " DELAY  Rate=50% BY=10µs From=müller After.Nth=1e1 ",
        "delay rate=50 % by=10 us from=müller after.nth=0xA",
        "delay rate = 0.5 by= 0.01 MS from =müller after.nth=10",
        "delay rate=\"0.5\" by='10 us' from='müller' after={ NTH: \"10\", /* note */ }",
        "delay\r\n\trate=5e-1\r\n\tby=10us from=müller/verbsim0:1 after.nth=10\r\n",
    ] {
        assert_eq!(report(text), clean, "{text}");
    }
}

#[test]
fn an_ambiguous_fault_on_one_line_is_refused() {
    for (text, cause) in [
        ("delay by=10", "has no unit"),
        ("delay by=10 m", "\"m\" should be KEY=VALUE"),
        ("loss nth=1 000", "\"000\" should be KEY=VALUE"),
        ("loss rate=5", "write 0.05 or \"5%\""),
        ("loss rate=0,05", "has a comma"),
        ("loss rate=0.1 Rate=0.2", "duplicate key"),
        ("loss after={nth:1,Nth:2}", "duplicate key"),
        ("loss after={nth:1} after.nth=2", "duplicate key"),
    ] {
        let error = with_fault(text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
