//! `verbsim schema`, judged by a validator that we did not write.

use serde_json::{Value, json};
use verbsim_scenarios::Scenario;

use crate::Folder;

/// What the validator says of each document.
fn verdicts(folder: &Folder, documents: &[Value]) -> Vec<String> {
    folder.write("schema.json", folder.verbsim("schema").exits(0).stdout);
    let mut args = vec!["-c".into(), include_str!("validate.py").into(), "schema.json".into()];
    for (index, document) in documents.iter().enumerate() {
        folder.write(&index.to_string(), document);
        args.push(index.to_string());
    }
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    let output = folder.execute("/usr/bin/python3", &args).exits(0).stdout;
    assert_eq!(output.lines().count(), documents.len());
    output.lines().map(String::from).collect()
}

#[test]
fn every_key_has_a_description() {
    fn check(schema: &Value) -> usize {
        let keys = schema["properties"].as_object().into_iter().flatten();
        // A type's own schema only names the keys that all types share.
        let own = keys.filter(|(_, key)| **key != json!({}));
        let described = own.inspect(|(name, key)| {
            assert!(key["description"].as_str().is_some_and(|it| it.ends_with('.')), "{name}");
        });
        let types = schema["allOf"].as_array().into_iter().flatten();
        described.count() + types.map(|case| check(&case["then"])).sum::<usize>()
    }
    let schema = Folder::new().verbsim("schema").exits(0).json();
    assert_eq!(check(&schema), 15);
    assert!(schema["definitions"].as_object().unwrap().values().map(check).sum::<usize>() > 100);
    assert_eq!(schema["required"], json!(["hosts", "workloads"]));
    assert_eq!(schema["properties"]["timeout"]["default"], "10min");
}

#[test]
#[ignore = "needs Debian's python3-jsonschema"]
fn all_that_verbsim_ships_or_writes_is_valid() {
    let folder = Folder::new();
    folder.verbsim("init").exits(0);
    let save = "exec --save saved.json --link-layer RoCE --mtu 1KiB --latency 2µs --timeout 1e1s \
                --hosts müller,東京 --allow ALL --strict --fault TIMING --clock Virtual true true";
    folder.verbsim(save).exits(0);
    let fault = "LOSS Packets=Data rate=90 % after.nth=0x2 for=1e3 S";
    let shrink = ["shrink", "boot-link", "--fault", fault, "--out", "small.json"];
    folder.execute(crate::VERBSIM, &shrink).exits(0);

    let files = ["scenario.jsonc", "saved.json", "small.json"].map(|name| folder.path(name));
    let paths = Scenario::bundled().map(Into::into).chain(files);
    // Without their comments, which the validator does not read.
    let documents: Vec<_> = paths.map(|path| Scenario::load(path).unwrap().to_json()).collect();
    for (document, verdict) in documents.iter().zip(verdicts(&folder, &documents)) {
        assert_eq!(verdict, "valid", "{document}");
    }
}

#[test]
#[ignore = "needs Debian's python3-jsonschema"]
fn the_schema_and_the_parser_agree() {
    let device = |device| json!([{ "name": "a", "devices": [device] }, "b"]);
    // Each is a place, a value that is right there, and values that are wrong.
    let cases = [
        ("/$schema", json!("./verbsim.schema.json"), json!([1])),
        ("/seed", json!("1e3"), json!([-1, 1.5, "many", null])),
        ("/version", json!(1), json!([2])),
        ("/timeout", json!("1.5 MIN"), json!([10, "10", "10m", "1,5s", 0])),
        ("/allow", json!("all"), json!([["nothing"], true])),
        ("/strict", json!("True"), json!([1, "yes"])),
        ("/fabric", json!({ "mtu": 1024 }), json!([[], { "mtu": 1500 }, { "mut": 1024 }])),
        ("/fabric", json!({ "bandwidth": "2.5 Gb/s" }), json!([{ "bandwidth": 100 }])),
        ("/fabric", json!({ "link_layer": "RoCE" }), json!([{ "link_layer": "ethernet" }])),
        ("/fabric", json!({ "devices": 2 }), json!([{ "devices": 0 }, { "devices": ["a"] }])),
        ("/fabric", json!({ "network": "10.0.0.0/8" }), json!([{ "network": "10.0.0.0" }])),
        ("/fabric", json!({ "management": true }), json!([{ "management": "10.0.0.0/8" }])),
        ("/hosts", json!(["a", "b", "東京"]), json!([[], 0, 16385, "a", ["a", "b", "c/d"], [{}]])),
        (
            "/hosts",
            device(
                json!({ "name": "x", "pkeys": ["0xFFFF"], "limits": { "max_mr_size": "1GiB" } }),
            ),
            json!([
                device(json!({ "name": "x", "ports": 65 })),
                device(json!({ "name": "x", "limits": { "max_qps": 1 } })),
            ]),
        ),
        ("/workloads/0/type", json!("RENDEZVOUS"), json!(["tcp", "ring", "exec", 1])),
        ("/workloads/0/size", json!("4 kib"), json!(["4k", -1, 1_u64 << 31])),
        ("/workloads/0/retry_count", json!(0), json!([8])),
        ("/workloads/0/id", json!("x"), json!(["a.b", ""])),
        ("/workloads/0/outcome", json!(["ok", "timeout"]), json!([[], "fine"])),
        ("/faults/0/type", json!("corrupt"), json!(["los", "crash"])),
        ("/faults/0/rate", json!("5%"), json!([5, "0,5", "5 ms"])),
        ("/faults/0/nth", json!([1, 2]), json!([0, []])),
        ("/faults/0/after", json!({ "packets": "cm_rtu" }), json!(["1ms", { "packets": "x" }])),
        ("/faults/0/for", json!("10µs"), json!([10])),
        (
            "/faults",
            json!([{ "type": "fail_call", "call": "reg_mr", "errno": "enomem" }]),
            json!([[{ "type": "fail_call", "errno": "ENOMEN" }], [{ "rate": 1 }], [{ "type": "sm_restart", "for": "1s" }]]),
        ),
        (
            "/expect",
            json!({ "simulated_ns": { "max": "3s" }, "findings": [] }),
            json!([[], { "simulated_ns": { "most": 1 } }, { "findings": [1] }]),
        ),
    ];
    let mut documents = Vec::new();
    let mut expected = Vec::new();
    for (place, right, wrong) in cases {
        let wrong = wrong.as_array().unwrap().iter().map(|value| (value.clone(), false));
        for (value, is_right) in wrong.chain([(right, true)]) {
            let mut document = json!({
                "hosts": ["a", "b"],
                "workloads": [{ "type": "rc", "client": "a", "server": "b" }],
                "faults": [{ "type": "loss" }],
            });
            let (parent, key) = place.rsplit_once('/').unwrap();
            document.pointer_mut(parent).unwrap()[key] = value;
            let parsed = Scenario::parse("case", document.to_string().as_bytes());
            assert_eq!(parsed.is_ok(), is_right, "{document}: {:?}", parsed.err());
            documents.push(document);
            expected.push(is_right);
        }
    }
    for (index, verdict) in verdicts(&Folder::new(), &documents).iter().enumerate() {
        assert_eq!(verdict == "valid", expected[index], "{}: {verdict}", documents[index]);
    }
}
