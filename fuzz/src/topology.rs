//! Scenarios with switches: each key of `fabric`, listed graphs, and faults on links and switches.
//!
//! What is accepted runs, corrupts nothing, keeps within its buffers, and replays. With no fault and no
//! extreme value, a lossless network drops nothing and delivers everything.

use serde_json::{Value, json};
use verbsim_scenarios::Scenario;

use crate::input::Input;
use crate::scenario::{ORIGIN, check_refusal, check_report};

const LISTED: [&str; 7] = ["s1", "s2", "s3", "s4", "s1-s2", "s2-s3", "host1"];

struct Writer<'a> {
    input: Input<'a>,
    hosts: usize,
    switches: Vec<String>,
    links: Vec<String>,
    /// Whether anything so far may keep a message from arriving in time.
    is_harsh: bool,
}

/// Takes the bytes as choices for a scenario.
pub fn run(bytes: &[u8]) {
    let mut input = Input::new(bytes);
    let (hosts, switches, links) = (2 + input.below(7), vec!["switch1".into()], Vec::new());
    let mut writer = Writer { input, hosts, switches, links, is_harsh: false };
    let file = writer.scenario();
    let scenario = match Scenario::parse(ORIGIN, file.to_string().as_bytes()) {
        Ok(scenario) => scenario,
        Err(error) => return check_refusal(&error),
    };
    let simulate = |it: &Scenario| it.simulate().unwrap_or_else(|error| panic!("{error}: {file}"));
    let report = simulate(&scenario);
    let (json, summary) = (report.to_json(), format!("{file}\n{report}"));
    check_report(&json, &summary);
    for switch in json["switches"].as_object().into_iter().flat_map(|all| all.values()) {
        let most = file["fabric"]["buffer"].as_u64().unwrap_or(u64::MAX);
        // On InfiniBand each link has one packet's credit, however small the buffer.
        let is_bounded = file["fabric"]["link_layer"] == "roce";
        assert!(!is_bounded || switch["peak_buffer"].as_u64().unwrap() <= most, "{summary}");
    }
    if !writer.is_harsh {
        assert_eq!(json["fabric"]["overflowed"], 0, "{summary}");
        assert_eq!(json["passed"], true, "{summary}");
    }
    if writer.input.rarely() {
        let again = Scenario::parse(ORIGIN, scenario.to_json().to_string().as_bytes()).unwrap();
        assert_eq!(simulate(&again).to_json(), json, "{file}");
    }
}

/// Leaves out the keys whose value is null.
fn sparse(mut object: Value) -> Value {
    object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    object
}

impl Writer<'_> {
    /// Nothing, a usual value, or a harsh one.
    fn value(&mut self, usual: Value, harsh: Value) -> Value {
        let (choice, all) = (self.input.byte(), [usual, harsh]);
        let list = all[usize::from(choice >= 0xE0)].as_array().unwrap();
        if choice < 0x80 || list.is_empty() {
            return Value::Null;
        }
        self.is_harsh |= choice >= 0xE0;
        list[usize::from(choice) % list.len()].clone()
    }

    fn bandwidth(&mut self) -> Value {
        self.value(json!(["10Gbps", "400Gbps"]), json!(["1kbps", "100Mbps", "1000000Gbps"]))
    }

    fn time(&mut self) -> Value {
        self.value(json!(["1us", "20us"]), json!([0, "1ns", "1ms", "10000h"]))
    }

    fn host(&mut self) -> String {
        format!("host{}", 1 + self.input.below(self.hosts))
    }

    fn place(&mut self) -> String {
        self.host() + self.input.pick(&["", "", "", "/verbsim0", "/verbsim0:1", "/verbsim1"])
    }

    fn scenario(&mut self) -> Value {
        let fabric = self.fabric();
        let workloads = Vec::from_iter((0..=self.input.below(4)).map(|index| self.workload(index)));
        let faults = Vec::from_iter((0..self.input.below(4)).map(|_| self.fault()));
        // Members of a multicast listen for as long as full buffers could delay a packet.
        let timeout = if self.is_harsh { "30ms" } else { "10s" };
        json!({
            "seed": self.input.byte(), "timeout": timeout, "hosts": self.hosts,
            "fabric": fabric, "workloads": workloads, "faults": faults,
        })
    }

    fn fabric(&mut self) -> Value {
        let is_roce = self.input.below(3) > 0;
        let mut fabric = json!({
            "link_layer": if is_roce { "roce" } else { "infiniband" },
            "topology": self.topology(),
            "devices": self.value(json!([2, 3]), json!([])),
            "mtu": self.value(json!([1024]), json!([256])),
            "bandwidth": self.bandwidth(),
            "latency": self.time(),
            "routing": self.value(json!(["ecmp"]), json!(["adaptive"])),
            "reroute_after": self.time(),
            "buffer": self.value(json!([16 << 20]), json!([8192, 20_000, 100_000, 1u64 << 40])),
            "network": self.value(json!(["10.0.0.0/8", "10.0.8.0/24"]), json!(["10.0.0.0/28"])),
            "management": self.value(json!([true]), json!([])),
        });
        if is_roce {
            fabric["subnets"] = self.value(json!(["per_leaf"]), json!([]));
            fabric["gid_table"] = self.value(json!(["full", "minimal"]), json!([]));
            fabric["lossless"] = self.value(json!([[0, 3]]), json!([[], [3], [6]]));
            fabric["congestion_control"] = self.congestion_control();
        }
        sparse(fabric)
    }

    fn congestion_control(&mut self) -> Value {
        if !self.input.flag() {
            return Value::Null;
        }
        sparse(json!({
            "kmin": self.value(json!([5000]), json!([0, 1u64 << 40])),
            "kmax": self.value(json!([]), json!([0, 12_500, 1u64 << 40])),
            "pmax": self.value(json!([0]), json!([1])),
            "g": self.value(json!([0.01]), json!([0.0001, 1])),
            "cnp_interval": self.time(),
            "alpha_interval": self.time(),
            "increase_interval": self.time(),
            "additive_step": self.bandwidth(),
            "hyper_step": self.bandwidth(),
            "min_rate": self.bandwidth(),
        }))
    }

    fn topology(&mut self) -> Value {
        let (leaves, spines) = (1 + self.input.below(4), self.input.pick(&[1, 2, 3, 0]));
        let mut topology = match self.input.below(5) {
            0 => json!({ "type": "leaf_spine", "leaves": leaves, "spines": spines }),
            1 => json!({ "type": "fat_tree", "k": self.input.pick(&[4, 2, 6, 3]) }),
            2 => {
                let rails = self.value(json!([1, 2]), json!([]));
                json!({ "type": "rail", "rails": rails, "leaves": leaves, "spines": spines })
            }
            3 => self.listed(),
            _ => return Value::Null,
        };
        if topology.get("type").is_some() {
            self.switches = ["leaf1", "spine1", "leaf2", "spine2", "core1"].map(Into::into).into();
            let links = ["leaf1-spine1", "spine1-leaf2", "leaf1-spine2", "spine1-core1"];
            self.links = links.map(Into::into).into();
        }
        topology["uplink_bandwidth"] = self.bandwidth();
        sparse(topology)
    }

    /// A tree, some more links, and perhaps a link for each host.
    fn listed(&mut self) -> Value {
        let names = &LISTED[..1 + self.input.below(LISTED.len())];
        let mut ends: Vec<[String; 2]> = (1..names.len())
            .map(|at| [self.input.pick(&names[..at]), names[at]].map(Into::into))
            .collect();
        for _ in 0..self.input.below(4) {
            ends.push([(); 2].map(|()| self.input.pick(names).into()));
        }
        self.switches = names.iter().map(|name| (*name).into()).collect();
        self.links = ends.iter().map(|ends| ends.join("-")).collect();
        for host in 1..=if self.input.flag() { self.hosts } else { 0 } {
            let place = if self.input.rarely() { self.place() } else { format!("host{host}") };
            ends.push([place, self.input.pick(names).into()]);
        }
        let link = |ends| {
            sparse(json!({ "ends": ends, "bandwidth": self.bandwidth(), "latency": self.time() }))
        };
        json!({ "switches": names, "links": Vec::from_iter(ends.into_iter().map(link)) })
    }

    fn workload(&mut self, index: usize) -> Value {
        let (id, messages) = (format!("w{index}"), self.input.pick(&[4, 1, 12]));
        let (client, server) = (self.host(), self.host());
        let size = self.input.pick(&[4096, 8, 20_000]);
        let class = self.input.pick(&[None, None, None, Some(106)]);
        sparse(match self.input.below(6) {
            0..3 => json!({
                "type": "rc", "id": id, "client": client, "server": server, "messages": messages,
                "size": size, "ack_timeout": 9, "send_depth": 16, "recv_depth": 16, "traffic_class": class,
            }),
            3 => json!({
                "type": "rendezvous", "id": id, "client": client, "server": server, "size": size,
                "messages": messages, "eager_limit": 256, "hop_limit": self.value(json!([]), json!([1, 3])),
            }),
            4 => json!({ "type": "multicast", "id": id, "messages": messages, "recv_depth": 128 }),
            _ => json!({ "type": "ring", "id": id, "messages": 2, "size": 64 }),
        })
    }

    fn fault(&mut self) -> Value {
        self.is_harsh = true;
        let mut pick = |all: &[String]| all.get(self.input.below(all.len().max(1))).cloned();
        let (switch, link) = (pick(&self.switches), pick(&self.links));
        let link = link.filter(|_| self.input.flag());
        let host = link.is_none().then(|| self.place());
        let packets = ["loss", "duplicate", "reorder", "corrupt"];
        let (mut fault, can_flap) = match self.input.below(8) {
            0 => (json!({ "type": "link_down", "link": link, "host": host }), true),
            1 => (json!({ "type": "switch_down", "switch": switch }), true),
            2 => {
                let rate = self.input.pick(&["1Gbps", "1kbps", "1000000Gbps"]);
                (json!({ "type": "degrade", "link": link, "host": host, "bandwidth": rate }), true)
            }
            3 => (json!({ "type": "pause_storm", "host": self.place() }), true),
            4 => (json!({ "type": self.input.pick(&packets), "link": link, "rate": 0.2 }), false),
            5 => (
                json!({ "type": "delay", "link": link, "by": "30us", "jitter": self.time() }),
                false,
            ),
            6 => (json!({ "type": "chaos" }), false),
            _ => {
                let kind = self.input.pick(&["crash", "address_change", "device_remove"]);
                return json!({ "type": kind, "host": self.host(), "at": "0..300us" });
            }
        };
        fault["at"] = self.input.pick(&["0", "20us", "100us", "0..300us", "0..10000h"]).into();
        fault["for"] = self.time();
        if can_flap && !fault["for"].is_null() && self.input.flag() {
            fault["every"] = self.input.pick(&["50us", "2ms", "10000h"]).into();
            fault["times"] = self.input.pick(&[3, 1, 1_000_000]).into();
        }
        sparse(fault)
    }
}
