//! The page, as a browser shows it.

use serde_json::{Value, json};

use crate::Folder;
use crate::seeing::{HOSTILE_HOST, cut_off, hostile};

/// Goes into a copy of the page: notes what it opens at, then works every control.
const PROBE: &str = r#"<script>
const all = selector => [...document.querySelectorAll(selector)];
const chosen = () => {
  const [row] = all('.chosen'), [scroller] = all('.scroller');
  if (!row) return null;
  const [inner, outer] = [row, scroller].map(it => it.getBoundingClientRect());
  return inner.top >= outer.top && inner.bottom <= outer.bottom ? row.textContent : 'out of view';
};
const seen = { title: document.title, text: document.body.innerText, opened: chosen(),
  columns: all('.column b').map(it => it.textContent), areas: all('svg .area').length,
  lost: all('.arrow.lost, .mark.lost').length, images: all('img').length, tabs: [], runs: [],
  red: all('.tab.failure').length, breaks: all('svg .break').length,
  nodes: all('svg .node').length, stuck: all('svg .cable polygon').length, series: all('svg .series').length };
all('.tools button')[1]?.click();
seen.previous = chosen();
for (const tab of all('.tab')) {
  tab.click();
  seen.tabs.push(all('.column b').map(it => it.textContent).join());
  all('.tools input, .tools button').forEach(it => it.click());
  for (const type of ['mousemove', 'click']) all('svg')[0]?.dispatchEvent(new MouseEvent(type, { clientX: 300 }));
}
all('option').forEach((_, index) => {
  const [picker] = all('select');
  picker.selectedIndex = index;
  picker.dispatchEvent(new Event('change'));
  seen.runs.push(document.title.slice(0, 4));
});
seen.errors = errors;
seen.fetched = performance.getEntriesByType('resource').length;
document.documentElement.textContent = 'SEEN' + encodeURIComponent(JSON.stringify(seen)).replace(/%/g, '=') + 'SEEN';
</script>"#;

fn browse(folder: &Folder) -> Value {
    let page = String::from_utf8(folder.read("p.html")).unwrap();
    let catcher = "<script>const errors = []; onerror = error => { errors.push(error) }</script>";
    let page = page.replacen("<title>", &format!("{catcher}<title>"), 1);
    folder.write("probed.html", page.replace("</body>", &format!("{PROBE}</body>")));
    let url = format!("file://{}", folder.path("probed.html").display());
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking \
        --disable-component-update --no-first-run --user-data-dir=profile --window-size=1400,1000";
    let mut args: Vec<_> = flags.split_whitespace().collect();
    args.extend(["--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", &url]);
    let dom = folder.execute("chromium", &args).exits(0).stdout;
    let mut pieces = dom.split("SEEN").nth(1).unwrap().split('=');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(&piece.as_bytes()[2..]);
    }
    let seen: Value = serde_json::from_slice(&bytes).unwrap();
    assert_eq!(json!([seen["errors"], seen["fetched"], seen["images"]]), json!([[], 0, 0]));
    seen
}

#[track_caller]
fn assert_has(text: &Value, parts: &[&str]) {
    for part in parts {
        assert!(text.as_str().unwrap().contains(part), "{part} is not in {text}");
    }
}

#[test]
#[ignore = "needs Debian's chromium"]
fn it_opens_at_the_first_failure_of_the_first_run_that_failed() {
    let folder = Folder::new();
    folder.write("s.json", cut_off(3000));
    folder.verbsim("run multicast-mtu s.json rc-failover boot-link --html p.html").exits(1);
    let seen = browse(&folder);
    assert_eq!(json!([seen["title"], seen["areas"]]), json!(["FAIL s", 2]));
    assert_has(&seen["text"], &["verbsim run s.json --seed 1", "3 of 4", "events left out"]);
    assert_has(&seen["opened"], &["CQE RETRY_EXC_ERR"]);
    assert_has(&seen["previous"], &["ACK timeout"]);
    assert_eq!(seen["tabs"], json!(["a,b", "c,d"]));
    assert_eq!(seen["runs"], json!(["PASS", "FAIL", "PASS", "PASS"]));
}

#[test]
#[ignore = "needs Debian's chromium"]
fn a_run_that_passes_shows_no_failure_and_its_waits_are_breaks() {
    let folder = Folder::new();
    let workload = json!({ "type": "rc", "client": "host1", "server": "host2", "messages": 500,
        "retry_count": 3, "outcome": "retry_exceeded" });
    let fault = json!({ "type": "loss", "packets": "data", "after": { "nth": 300 } });
    let scenario = json!({ "hosts": 2, "workloads": [workload], "faults": [fault] });
    folder.write("s.json", scenario);
    folder.verbsim("run s.json --html p.html").exits(0);
    let seen = browse(&folder);
    assert_has(&seen["text"], &["First error", "idle, not to scale", "Gb/s"]);
    assert!(seen["red"] == 0 && seen["breaks"].as_u64() >= Some(3), "{seen}");
}

#[test]
#[ignore = "needs Debian's chromium"]
fn names_are_shown_as_text() {
    let folder = Folder::new();
    folder.write("s.json", hostile());
    folder.verbsim("run s.json --html p.html").exits(1);
    let seen = browse(&folder);
    assert_has(&seen["title"], &["FAIL </script><img src=x"]);
    assert_has(&seen["text"], &["&amp;$(touch pwned)", "dropped by <i>&", "workload <b> ended"]);
    assert_eq!(seen["columns"][0], HOSTILE_HOST.replace('\u{202e}', " "));
}

#[test]
#[ignore = "needs Debian's chromium"]
fn a_large_group_shows_who_lost_a_copy() {
    let folder = Folder::new();
    let workload =
        json!({ "type": "multicast", "senders": ["host1"], "messages": 9, "recv_depth": 16 });
    let fault = json!({ "type": "loss", "to": "host37", "nth": 4 });
    folder.write("s.json", json!({ "hosts": 40, "workloads": [workload], "faults": [fault] }));
    folder.verbsim("run s.json --html p.html").exits(0);
    let seen = browse(&folder);
    assert_has(&seen["opened"], &["SEND_ONLY", "host37: dropped by loss1"]);
    assert_eq!(
        json!([seen["lost"], seen["columns"][8], seen["columns"][9]]),
        json!([1, "host37", "+31"])
    );
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs Debian's chromium"]
fn a_run_with_no_packets_shows_its_output() {
    let folder = Folder::new();
    folder.verbsim("exec --html p.html -- printf %s%s <h1>hel lo").exits(0);
    assert_has(&browse(&folder)["text"], &["PASS", "No packet was sent", "\n<h1>hello"]);
}

#[test]
#[ignore = "needs Debian's chromium"]
fn a_deadlock_is_drawn_on_the_topology_beside_its_queues_and_flows() {
    let folder = Folder::new();
    folder.write("s.json", crate::network::ring());
    folder.verbsim("run s.json --html p.html").exits(1);
    let seen = browse(&folder);
    assert_eq!(json!([seen["nodes"], seen["stuck"]]), json!([10, 5]));
    assert!(seen["series"].as_u64().unwrap() >= 10, "{}", seen["series"]);
    assert_has(&seen["text"], &["Queue depth", "d to <i>", "Flow rates"]);
}
