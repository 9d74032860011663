//! Bad input is refused as it is read, with the place and the cause.

use verbsim_scenarios::Scenario;

fn refusal(bytes: &[u8]) -> String {
    match Scenario::parse("file.json", bytes) {
        Ok(_) => panic!("accepted: {}", String::from_utf8_lossy(bytes)),
        Err(error) => error.to_string(),
    }
}

/// Puts each fragment in place of the `@` on line 2, and expects its complaint about that line.
#[track_caller]
fn refuses(template: &str, mistakes: &[(&str, &str)]) {
    for (fragment, complaint) in mistakes {
        let error = refusal(template.replace('@', &format!("\n{fragment}\n")).as_bytes());
        let headline = error.lines().next().unwrap();
        assert!(headline.starts_with("file.json:2:") && headline.contains(complaint), "{error}");
    }
}

#[test]
fn an_error_shows_the_line_and_points_into_it() {
    let text =
        "{\r\n  \"hosts\": 2,\r\n  \"workloads\": [{ \"type\": \"rc\", \"cleint\": \"host1\" }]}";
    let expected = r#"file.json:3:33: unknown key "cleint"; did you mean "client"?
 3 |   "workloads": [{ "type": "rc", "cleint": "host1" }]}
   |                                 ^"#;
    assert_eq!(refusal(text.as_bytes()), expected);
}

#[test]
fn top_level_and_fabric() {
    refuses(
        r#"{"hosts": 2, "workloads": [{"type": "multicast"}], @}"#,
        &[
            (r#""sead": 1"#, r#"did you mean "seed"?"#),
            (r#""colour": 1"#, "use one of: version, name,"),
            (r#""fault": [], "expect": {"faults.loss1.hits": 1}"#, r#"did you mean "faults"?"#),
            (r#""Hosts": 3"#, r#"duplicate key "Hosts""#),
            (r#""seed": -1"#, "may not be negative"),
            (r#""seed": 18446744073709551616"#, "out of range"),
            (r#""seed": 1.5"#, "not a whole number"),
            (r#""seed": null"#, "should be a whole number"),
            (r#""name": 5"#, "should be text"),
            (r#""version": 2"#, "not supported"),
            (r#""clock": "wall""#, "use one of: virtual, real"),
            (r#""timeout": 10"#, "has no unit"),
            (r#""timeout": "0s""#, "longer than 0"),
            (r#""timeout": "1,5s""#, "has a comma"),
            (r#""timeout": 10ms"#, "go in quotes"),
            (r#""allow": ["fault_never_fird"]"#, r#"did you mean "fault_never_fired"?"#),
            (r#""fabric": []"#, "should be an object"),
            (r#""fabric": {"mtu": 1500}"#, "use 256, 512"),
            (r#""fabric": {"link_layer": "ethernet"}"#, "use one of: infiniband, roce"),
            (r#""fabric": {"link-layer": "roce"}"#, r#"did you mean "link_layer"?"#),
            (r#""fabric": {"bandwidth": 100}"#, "needs one of the units"),
            (r#""fabric": {"bandwidth": "0Gbps"}"#, "out of range"),
            (r#""fabric": {"device_name": "a:1"}"#, "may not contain ':'"),
        ],
    );
}

#[test]
fn hosts() {
    refuses(
        r#"{"workloads": [{"type": "multicast"}], "hosts": @}"#,
        &[
            ("0", "use 1 to 16384"),
            ("1e9", "over the limit of 16384 hosts"),
            ("[]", "may not be empty"),
            (r#""a""#, "a list of hosts, or a count"),
            (r#"["a", {"name": "a"}]"#, r#"duplicate host "a""#),
            (r#"["a/b"]"#, "may not contain '/'"),
            (r#"["a\u001b"]"#, "may not contain"),
            (r#"[""]"#, "may not be empty"),
            (r#"["a" "b"]"#, "expected comma"),
            (r#"[{"mtu": 1024}]"#, r#"needs the key "name""#),
            (r#"[{"name": "a", "devices": ["x", "x"]}]"#, r#"duplicate device "x""#),
            (r#"[{"name": "a", "devices": [{"name": "x", "ports": 0}]}]"#, "use 1 to 64"),
            (
                r#"[{"name": "a", "devices": ["y", {"name": "x", "ports": 64}]}]"#,
                "limit of 64 ports",
            ),
            (r#"[{"name": "a", "devices": [{"name": "x", "pkeys": [65536]}]}]"#, "use 0 to 65535"),
            (
                r#"[{"name": "a", "devices": [{"name": "x", "limits": {"max_qps": 1}}]}]"#,
                "\"max_qp\"?",
            ),
        ],
    );
}

#[test]
fn workloads() {
    refuses(
        r#"{"hosts": ["alpha", "beta"], "workloads": [@]}"#,
        &[
            (r#"{"type": "multicats"}"#, r#"did you mean "multicast"?"#),
            (r#"{"typ": "multicast"}"#, r#"did you mean "type"?"#),
            (r#"{"type": "exec", "host": "alpha"}"#, r#"needs the key "command""#),
            (r#"{"type": "exec", "host": "alpha", "command": "a | b"}"#, "unquoted |"),
            (r#"{"type": "exec", "host": "alpha", "command": "A=1"}"#, "names no program"),
            (r#"{"type": "exec", "host": "alpha", "command": ["a", "\u0000"]}"#, "zero byte"),
            (r#"{"type": "exec", "host": "alpha", "command": "a", "size": 1}"#, "unknown key"),
            (r#"{"type": "exec", "host": "alpha", "command": "a", "status": 256}"#, "out of range"),
            (
                r#"{"type": "exec", "host": "alpha", "command": "a", "env": {"A=": ""}}"#,
                "cannot name",
            ),
            (
                r#"{"type": "exec", "host": "alpha", "command": "a", "background": true}"#,
                "every workload",
            ),
            (r#"{"type": "rc", "client": "alpha"}"#, r#"needs the key "server""#),
            (r#"{"type": "rc", "client": "alpha", "server": "Beta"}"#, r#"did you mean "beta"?"#),
            (r#"{"type": "multicast"}, {"type": "multicast"}"#, r#"duplicate id "multicast""#),
            (r#"{"type": "multicast", "id": "a.b"}"#, "may not contain '.'"),
            (r#"{"type": "multicast", "echo": true}"#, r#"unknown key "echo""#),
            (r#"{"type": "multicast", "members": ["beta", "beta"]}"#, "listed twice"),
            (r#"{"type": "multicast", "members": ["beta"], "senders": ["alpha"]}"#, "not among"),
            (r#"{"type": "multicast", "group": "10.0.0.1"}"#, "multicast address"),
            (r#"{"type": "multicast", "at": "10min"}"#, "is not before the \"timeout\""),
            (r#"{"type": "multicast", "after": "nobody"}"#, r#"unknown workload "nobody""#),
            (r#"{"type": "multicast", "after": "multicast"}"#, "makes a cycle"),
            (
                r#"{"type": "multicast", "id": "x", "after": "y"}, {"type": "multicast", "id": "y", "after": "x"}"#,
                "y after x after y",
            ),
            (
                r#"{"type": "multicast", "group": "239.1.1.1"}, {"type": "multicast", "id": "y", "group": "239.1.1.1"}"#,
                "another workload's group",
            ),
        ],
    );
    refuses(
        r#"{"hosts": ["a"], "workloads": [{"type": "rc", "client": "a", "server": "a", @}]}"#,
        &[
            (r#""mesages": 1"#, r#"did you mean "messages"?"#),
            (r#""messages": 0"#, "use 1 to"),
            (r#""messages": 1,000"#, "has a comma"),
            (r#""size": "4k""#, "is ambiguous"),
            (r#""size": "2GiB""#, "over the limit of 1073741824 bytes"),
            (r#""size": 1, "size": 2"#, r#"duplicate key "size""#),
            (r#""retry_count": 8"#, "use 0 to 7"),
            (r#""ack_timeout": 32"#, "use 0 to 31"),
            (r#""recv_depth": 1"#, "use 2 to"),
            (r#""window": 0"#, "use 1 to"),
            (r#""echo": "maybe""#, "true or false"),
            (r#""outcome": ["ok", "crash"]"#, "crashed"),
            (r#""outcome": []"#, "may not be empty"),
        ],
    );
}

#[test]
fn faults() {
    refuses(
        r#"{"hosts": ["a", "b"], "workloads": [{"type": "multicast"}], "faults": [@]}"#,
        &[
            (r#"{"type": "timing", "quirks": "stal"}"#, r#"did you mean "stall"?"#),
            (r#"{"type": "timing", "only": ["ibv_reg_mr host=a nth=1"]}"#, "not a decision that"),
            (r#"{"type": "loss", "only": ["rc_ack from=a to=c"]}"#, r#"there is no host "c""#),
            (r#"{"type": "loss", "only": ["rc_ack from=a"]}"#, "it needs to="),
            (r#"{"type": "loss", "rate": 0.1, "only": []}"#, "in place of"),
            (r#"{"type": "fail_call", "call": "ibv_regmr"}"#, r#"did you mean "ibv_reg_mr"?"#),
            (r#"{"type": "fail_call", "call": "ack_cq_events"}"#, "no way to report"),
            (r#"{"type": "fail_call", "errno": "ENOMEN"}"#, r#"did you mean "ENOMEM"?"#),
            (r#"{"type": "los"}"#, r#"did you mean "loss"?"#),
            (r#"{"type": "loss", "rate": 5}"#, r#"write 0.05 or "5%""#),
            (r#"{"type": "loss", "rate": 0,05}"#, "has a comma"),
            (r#"{"type": "loss", "rate": 0,5 }"#, "has a comma"),
            (r#"{"type": "loss", "rate": NaN}"#, "from 0 to 1"),
            (r#"{"type": "loss", "rate": 0.1, "nth": 1}"#, "not both"),
            (r#"{"type": "loss", "nth": [1, 0]}"#, "use 1 to"),
            (r#"{"type": "loss", "rate": 0.1, "burst": 0.5}"#, "out of range"),
            (r#"{"type": "loss", "nth": 1, "burst": 2}"#, r#"needs the key "rate""#),
            (r#"{"type": "loss", "packets": "cm_rut"}"#, r#"did you mean "cm_rtu"?"#),
            (r#"{"type": "loss", "from": "c"}"#, r#"unknown host "c"; use one of: a, b"#),
            (r#"{"type": "loss", "to": "a/mlx5_0"}"#, "use one of: verbsim0"),
            (r#"{"type": "loss", "to": "a/verbsim0:2"}"#, r#"unknown port "2""#),
            (r#"{"type": "loss", "at": "1ms", "after": {"nth": 1}}"#, "not both"),
            (r#"{"type": "loss", "after": "1ms"}"#, r#"for a time, use "at""#),
            (r#"{"type": "loss", "after": {"n": 1}}"#, r#"unknown key "n""#),
            (r#"{"type": "loss"}, {"type": "corrupt", "id": "loss1"}"#, r#"duplicate id "loss1""#),
            (r#"{"type": "duplicate", "burst": 2}"#, r#"unknown key "burst""#),
            (r#"{"type": "delay"}"#, r#"needs the key "by""#),
            (r#"{"type": "crash", "host": "a", "for": "1s"}"#, r#"unknown key "for""#),
            (r#"{"type": "partition", "groups": [["a", "b"]]}"#, "two groups"),
            (r#"{"type": "partition", "groups": [["a"], ["b", "a"]]}"#, "twice"),
            (r#"{"type": "partition", "groups": ["a", "b"]}"#, "should be a list"),
        ],
    );
}

#[test]
fn expectations() {
    refuses(
        r#"{"hosts": 2, "workloads": [{"type": "multicast", "id": "w"}], "expect": {@}}"#,
        &[
            (r#""workloads.w.deliverd": 1"#, r#"did you mean "workloads.w.delivered"?"#),
            (r#""workloads.w.echoed": 0"#, "unknown report path"),
            (r#""workloads.other.sent": 0"#, "unknown report path"),
            (r#""faults.loss1.hits": 0"#, "unknown report path"),
            (r#""ports.host3/verbsim0:1.sent": 0"#, "unknown report path"),
            (r#""fabric": {"packets": 1}"#, "use one of: fabric.cnps,"),
            (r#""passed": false"#, "give the workload an \"outcome\""),
            (r#""fabric.dropped": 0, "Fabric.Dropped": 0"#, "duplicate key"),
            (r#""fabric.dropped": {}"#, r#"needs "min""#),
            (r#""fabric.dropped": {"min": 2, "max": 1}"#, "min above its max"),
            (r#""fabric.dropped": {"min": 1, "mx": 2}"#, r#"did you mean "max"?"#),
            (r#""fabric.dropped": true"#, "should be a whole number"),
            (r#""workloads.w.outcome": "fine""#, "unknown outcome"),
            (r#""workloads.w.outcome": {"min": 1}"#, "should be text"),
        ],
    );
}

#[test]
fn limits() {
    let huge =
        r#"{"type": "rc", "client": "host1", "server": "host2", "size": "1GiB", "recv_depth": 64}"#;
    refuses(
        r#"{"hosts": 9000, "workloads": [@]}"#,
        &[
            (huge, "over the limit of 16 GiB"),
            (r#"{"type": "multicast"}"#, "over the limit of 16 GiB"),
            (
                r#"{"type": "multicast", "recv_depth": 1}, {"type": "multicast", "id": "y"}"#,
                "18000 participants",
            ),
        ],
    );
    assert!(refusal(&vec![b' '; (16 << 20) + 1]).contains("over the limit of 16 MiB"));
    assert!(refusal(&vec![b'['; 100_000]).contains("limit of 64 levels of nesting"));

    let list = |count, item: &dyn Fn(usize) -> String| {
        format!("[{}]", Vec::from_iter((0..count).map(item)).join(","))
    };
    let faults = format!(r#"2, "faults": {}"#, list(10_001, &|_| r#"{"type": "loss"}"#.into()));
    refuses(
        r#"{"workloads": [{"type": "ring"}], "hosts": @}"#,
        &[
            (&list(16_385, &|n| format!("\"h{n}\"")), "over the limit of 16384 hosts"),
            (&list(1, &|_| format!("{:?}", "é".repeat(128))), "over the limit of 255 bytes"),
            (&faults, "over the limit of 10000 faults"),
        ],
    );
}

#[test]
fn as_many_ports_as_the_limit_allows_all_get_a_lid() {
    // 520 × 63 + 7 further ports are 32,767.
    let host = |n| {
        let ports = if n == 0 { 8 } else { 64 };
        format!(r#"{{"name": "h{n}", "devices": [{{"name": "d", "ports": {ports}}}]}}"#)
    };
    let hosts = Vec::from_iter((0..=520).map(host)).join(",");
    let rc = r#"{"type": "rc", "client": "h0", "server": "h520", "messages": 1}"#;
    let text = format!(r#"{{"hosts": [{hosts}], "workloads": [{rc}]}}"#);
    assert!(Scenario::parse("ports", text.as_bytes()).unwrap().simulate().unwrap().passed());
    assert!(refusal(text.replace("\"ports\": 8", "\"ports\": 9").as_bytes()).contains("32767"));
}

#[test]
fn a_long_cycle_is_cut_short() {
    let link = |n| format!(r#"{{"type": "ring", "id": "{n}", "after": "{}"}}"#, (n + 1) % 20);
    let workloads = Vec::from_iter((0..20).map(link)).join(",");
    let error = refusal(format!(r#"{{"hosts": 1, "workloads": [{workloads}]}}"#).as_bytes());
    assert!(error.contains(": 19 after 0 after 1 after 2 after 3 after ... after 18 after 19\n"));
}

#[test]
fn files_that_are_no_scenario() {
    let files: [(&[u8], &str); 8] = [
        (b"```json\n{}\n```", "leave out the Markdown fence"),
        (b"", "the file is empty"),
        (b"// only a comment", "the file is empty"),
        (b"[]", "should be an object"),
        (b"{}", r#"needs the key "hosts""#),
        (b"{} {}", "more than one"),
        (b"{\n\"timeout\": \"10\xB5s\"}", "file.json:2:15: this is neither UTF-8 nor UTF-16"),
        (b"\xFF\xFE{\0\0\xD8", "neither UTF-8 nor UTF-16"),
    ];
    for (bytes, complaint) in files {
        assert!(refusal(bytes).contains(complaint), "{}", refusal(bytes));
    }
}

#[test]
fn no_cut_or_changed_byte_causes_a_panic() {
    let text = include_str!("../../bundled/rc-dead-peer.json").replace("\"a\"", "\"é\"");
    let text = text.trim_end().as_bytes();
    for index in 0..text.len() {
        assert!(refusal(&text[..index]).starts_with("file.json:"));
        for byte in *b"\0\",9e-[\\\xC3" {
            let changed = [&text[..index], &[byte], &text[index + 1..]].concat();
            if let Err(error) = Scenario::parse("file.json", &changed) {
                assert!(error.to_string().starts_with("file.json:"));
            }
        }
    }
}
