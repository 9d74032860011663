//! The ladder, what goes into the page, and JUnit XML.

use serde_json::{Value, json};

use crate::{Folder, VERBSIM};

/// Text that would be markup, an escape sequence or a command, if it were not kept as text.
pub const HOSTILE: &str = "</script><img src=x onerror=document.title='pwned'><!--]]>&amp;$(touch pwned)\x1b[2J\u{9b}\u{202e}\u{ffff}";
/// A host's name has no slash.
pub const HOSTILE_HOST: &str = "<img src=x onerror=alert(1)>&'\"\u{202e}";

/// A connection that is cut while another, with no trouble, goes on and on.
pub fn cut_off(busy_messages: u64) -> Value {
    json!({
        "hosts": ["a", "b", "c", "d"],
        "workloads": [
            { "id": "busy", "type": "rc", "client": "c", "server": "d", "messages": busy_messages, "interval": "1us" },
            { "id": "cut", "type": "rc", "client": "a", "server": "b", "messages": 1000, "size": 10000,
              "ack_timeout": 5, "retry_count": 2 },
        ],
        "faults": [{ "id": "knife", "type": "partition", "groups": [["a"], ["b"]],
                     "after": { "from": "a", "packets": "data", "nth": 900 } }],
    })
}

pub fn hostile() -> Value {
    json!({
        "name": HOSTILE,
        "hosts": [HOSTILE_HOST, "b"],
        "workloads": [{ "id": "<b>", "type": "rc", "client": HOSTILE_HOST, "server": "b", "retry_count": 0 }],
        "faults": [{ "id": "<i>&", "type": "loss", "packets": "data" }],
    })
}

/// The runs that a page holds.
fn runs(folder: &Folder) -> Value {
    let page = String::from_utf8(folder.read("p.html")).unwrap();
    let (_, data) = page.split_once(r#"type="application/json">"#).unwrap();
    data.split_once("</script>").unwrap().0.parse().unwrap()
}

fn ladder(summary: &str) -> Vec<&str> {
    let lines = summary.lines().skip_while(|line| !line.starts_with("  events"));
    lines.take_while(|line| !line.starts_with("  replay")).collect()
}

#[test]
fn a_failure_shows_the_retries_of_its_own_connection() {
    let folder = Folder::new();
    folder.write("s.json", cut_off(3000));
    let summary = folder.verbsim("run s.json").exits(1).stdout;
    let rungs = ladder(&summary);
    assert!(rungs[0].contains("RC a QP 0x") && rungs.len() <= 16, "{summary}");
    // A retry count of 2 allows two resends, and the third timeout is the end.
    let mut rest = rungs.iter();
    let lost = |nth| format!("(resend {nth}; dropped by knife)");
    let timeout = "*       |  ACK timeout";
    for step in [timeout, &lost(1), timeout, &lost(2), timeout, "CQE RETRY_EXC_ERR", "cut ends"] {
        assert!(rest.any(|line| line.contains(step)), "{step} is out of place in\n{summary}");
    }
    // A recording that did not know where the run would fail has kept the same.
    assert_eq!(folder.verbsim("run s.json --html p.html").exits(1).stdout, summary);
    assert!(ladder(&folder.verbsim("run rc-dead-peer").exits(0).stdout).is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_is_not_run_again_for_its_ladder() {
    let folder = Folder::new();
    let mut scenario = cut_off(1);
    scenario["workloads"][0] =
        json!({ "type": "exec", "host": "c", "command": "sh -c 'echo ran >>log'" });
    folder.write("s.json", scenario);
    assert!(folder.verbsim("run s.json").exits(1).stdout.contains("CQE RETRY_EXC_ERR"));
    assert_eq!(folder.read("log"), b"ran\n");
}

#[test]
fn a_page_counts_what_it_leaves_out_and_opens_at_the_failure() {
    let folder = Folder::new();
    folder.write("s.json", cut_off(20_000));
    let report = folder.verbsim("run s.json --json --html p.html").exits(1).json();
    assert!(folder.read("p.html").len() < 400_000);
    let run = &runs(&folder)[0];
    let [cut, busy] = &run["diagrams"].as_array().unwrap()[..] else { panic!("{run}") };
    assert_eq!(cut["rows"][cut["focus"].as_u64().unwrap() as usize]["label"], "CQE RETRY_EXC_ERR");
    let number = |value: &Value| value.as_u64().unwrap();
    for (own, fabric) in [("packets", "packets"), ("lost", "dropped"), ("timeouts", "timeouts")] {
        assert_eq!(
            number(&cut["counts"][own]) + number(&busy["counts"][own]),
            report["fabric"][fabric]
        );
    }
    let rows = busy["rows"].as_array().unwrap();
    let events = |shape| {
        let rows = rows.iter().filter(|row| row["shape"] == shape);
        rows.map(|row| row["events"].as_u64().unwrap_or(1)).sum::<u64>()
    };
    assert!(events("packet") < 1000 && events("gap") + events("packet") > 20_000);
    assert!(rows.iter().any(|row| row["label"] == "CM REQ"));
    assert!(cut["rows"].as_array().unwrap().iter().any(|row| row["label"] == "fault knife begins"));
    // Each message is 256 bytes, and the transport adds less than a tenth.
    let payload: u64 = busy["bins"].as_array().unwrap().iter().map(|bin| number(&bin[0])).sum();
    assert!((20_000 * 256..20_000 * 280).contains(&payload), "{payload}");
}

#[test]
fn a_page_of_many_connections_puts_the_failed_one_first() {
    let folder = Folder::new();
    let workload = |n| {
        json!({ "id": format!("w{n}"), "type": "rc", "client": format!("host{n}"), "server": "host1",
                "messages": 5, "send_depth": 4, "recv_depth": 4 })
    };
    let fault = json!({ "type": "loss", "from": "host190", "packets": "data" });
    let workloads: Vec<_> = (2..=200).map(workload).collect();
    folder.write("s.json", json!({ "hosts": 200, "workloads": workloads, "faults": [fault] }));
    folder.verbsim("run s.json --html p.html").exits(1);
    let run = &runs(&folder)[0];
    let diagrams = run["diagrams"].as_array().unwrap();
    assert_eq!(diagrams[0]["columns"][0]["name"], "host190");
    assert_eq!(run["left_out"]["diagrams"], 199 - diagrams.len());
}

#[test]
fn a_large_group_shows_every_copy_in_every_column() {
    let folder = Folder::new();
    let workload = json!({ "type": "multicast", "senders": ["host1"], "messages": 9 });
    // With every copy delayed, host37's are not even among the harmed ones that are kept in full.
    let loss = json!({ "type": "loss", "to": "host37", "nth": 4 });
    for faults in [json!([loss]), json!([loss, { "type": "delay", "by": "1us" }])] {
        folder.write("s.json", json!({ "hosts": 40, "workloads": [workload], "faults": faults }));
        folder.verbsim("run s.json --html p.html").exits(0);
        let diagram = &runs(&folder)[0]["diagrams"][0];
        assert_eq!(diagram["columns"][8]["name"], "host37");
        let ends =
            diagram["rows"].as_array().unwrap().iter().filter_map(|it| it["ends"].as_array());
        let count = |end: Value| ends.clone().filter(|ends| ends.contains(&end)).count();
        let all = ends.clone().count();
        assert!(all >= 9);
        assert_eq!([count(json!([8, "arrives"])), count(json!([8, "lost"]))], [all - 1, 1]);
        assert_eq!(count(json!([9, "arrives"])), all);
    }
}

#[test]
fn only_a_connection_with_an_error_of_its_own_has_failed() {
    let folder = Folder::new();
    let workload = json!({ "type": "rc", "client": "host1", "server": "host2", "messages": 500 });
    let fault = json!({ "type": "qp_error", "host": "host1", "nth": 2, "after": { "nth": 300 } });
    let workloads = ["a", "b", "c"].map(|id| {
        let mut workload = workload.clone();
        workload["id"] = id.into();
        workload
    });
    folder.write("s.json", json!({ "hosts": 2, "workloads": workloads, "faults": [fault] }));
    folder.verbsim("run s.json rc-dead-peer ring-partition --html p.html").exits(1);
    let runs = runs(&folder);
    let diagrams = |run: usize| runs[run]["diagrams"].as_array().unwrap().iter();
    let health: Vec<_> = diagrams(0).map(|it| &it["health"]).collect();
    assert_eq!(health, ["failure", "fine", "fine"]);
    let told: Vec<_> = diagrams(0).map(|it| it["rows"].to_string().contains("QP_FATAL")).collect();
    assert_eq!(told, [true, false, false]);
    // These pass, although a connection breaks in one, and a group in the other.
    assert!(diagrams(1).any(|it| it["counts"]["errors"] != 0 && it["health"] == "warning"));
    assert!(diagrams(1).chain(diagrams(2)).all(|it| it["health"] != "failure"));
}

#[test]
fn junit_has_a_case_for_each_scenario() {
    let folder = Folder::new();
    folder.write("s.json", cut_off(1));
    folder.verbsim("run multicast-mtu s.json --junit j.xml").exits(1);
    let xml = String::from_utf8(folder.read("j.xml")).unwrap();
    for part in [
        r#"tests="2" failures="1""#,
        r#"<testcase name="s" classname="s.json""#,
        r#"<failure message="workload cut ended retry_exceeded"#,
        "CQE RETRY_EXC_ERR",
        "verbsim run s.json --seed 1",
    ] {
        assert!(xml.contains(part), "{part} is not in {xml}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn names_and_output_stay_text() {
    let folder = Folder::new();
    folder.write("s.json", hostile());
    let outputs = ["--html", "p.html", "--junit", "j.xml"];
    let program = ["--", "sh", "-c", "echo \"$0\"; false", HOSTILE];
    let pair = format!("sh -c 'printf %s \"$0\"; false' '{}'", HOSTILE.replace('\'', ""));
    let is_steering = |c: char| c != '\n' && c.is_control() || "\u{202e}\u{ffff}".contains(c);
    for (args, is_passed_on) in [
        ([&["run", "s.json"], &outputs[..]].concat(), false),
        ([&["exec", "true", &pair], &outputs[..]].concat(), false),
        ([&["exec"], &outputs[..], &program].concat(), true),
    ] {
        let output = folder.execute(VERBSIM, &args).exits(1);
        // A program that runs alone has the terminal, as it would without verbsim.
        let shown = output.stdout.strip_prefix(HOSTILE).unwrap_or(&output.stdout);
        assert_eq!(shown.len() < output.stdout.len(), is_passed_on);
        let [page, xml] = ["p.html", "j.xml"].map(|it| String::from_utf8(folder.read(it)).unwrap());
        for text in [shown, &output.stderr, &page, &xml] {
            assert!(!text.contains(is_steering), "{text:?}");
        }
        assert!(xml.contains("&lt;img src=x") && !xml.contains("<img") && !xml.contains("]]>"));
        assert!(!page.contains("<img") && !page.contains("<!--"));
        assert_eq!(page.matches("</script>").count(), 2);
        let replay = runs(&folder)[0]["replay"].as_str().unwrap().to_owned();
        assert_eq!(folder.bash(&replay), output);
        assert!(!folder.path("pwned").exists());
    }
    let error = folder.execute(VERBSIM, &["run", HOSTILE]).exits(2).stderr;
    assert!(!error.contains(is_steering), "{error:?}");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Debian's ibverbs-utils"]
fn a_page_opens_at_a_finding_that_came_before_any_packet() {
    // Both programs are on one host, and post all their receives into one buffer.
    let folder = Folder::new();
    let script = "ibv_rc_pingpong -n 3 & sleep 1; ibv_rc_pingpong -n 3 host1; wait";
    let args = ["exec", "--strict", "--html", "p.html", "--", "sh", "-c", script];
    assert!(ladder(&folder.execute(VERBSIM, &args).exits(1).stdout).is_empty());
    let diagram = &runs(&folder)[0]["diagrams"][0];
    let rows = diagram["rows"].as_array().unwrap();
    let focus = &rows[diagram["focus"].as_u64().unwrap() as usize];
    assert_eq!(focus["label"], "finding buffers_overlap on host1");
    for column in [0, 1] {
        let is_own = |row: &&Value| row["label"] == "SEND_FIRST" && row["column"] == column;
        assert_eq!(rows.iter().filter(is_own).count(), 3);
    }
}
