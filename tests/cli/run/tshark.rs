//! Wireshark's own dissectors read the captures, and find what the protocol says should be there.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::Folder;

const CM: &str = "infiniband.mad.mgmtclass == 7";
const RC_REQUEST: &str = "infiniband.bth.opcode <= 5";
const ACK: &str = "infiniband.bth.opcode == 17";
const MULTICAST: &str = "infiniband.bth.destqp == 0xffffff";

struct Capture {
    folder: Folder,
    report: Value,
}

impl Capture {
    /// Three messages of three packets each from a to b, of which the second packet is lost. Then
    /// five datagrams from c to a group.
    fn new(link_layer: &str) -> Self {
        let scenario = json!({
            "fabric": { "link_layer": link_layer, "mtu": 1024 },
            "hosts": ["a", "b", "c"],
            "workloads": [
                {
                    "type": "rc", "client": "a", "server": "b", "messages": 3, "size": 2501,
                    "window": 1, "retry_count": 5, "ack_timeout": 12,
                },
                {
                    "type": "multicast", "at": "1.5s", "group": "239.1.2.3", "senders": ["c"],
                    "messages": 5, "size": 200, "interval": "10ms",
                },
            ],
            "faults": [{ "type": "loss", "packets": "rc_send_middle", "nth": 1 }],
        });
        let folder = Folder::new();
        folder.write("s.json", scenario);
        let report = folder.verbsim("run s.json --strict --json --pcap out.pcap").exits(0).json();
        Self { folder, report }
    }

    /// A line for each packet that `filter` picks. A field with no protocol is InfiniBand's.
    fn lines(&self, filter: &str, fields: &str) -> Vec<String> {
        let foreign = ["frame.", "eth.", "ip.", "udp.", "data."];
        let field = |name: &str| match foreign.iter().any(|protocol| name.starts_with(protocol)) {
            true => format!("-e{name}"),
            false => format!("-einfiniband.{name}"),
        };
        let fields: Vec<_> = fields.split(' ').map(field).collect();
        let mut args = vec!["-n", "-r", "out.pcap", "-Y", filter, "-Tfields", "-Eseparator=/s"];
        // These two guess at payloads, and take random bytes for their own protocols.
        args.extend(["--disable-protocol", "rpcordma", "--disable-heuristic", "eth_over_ib"]);
        args.extend(["-o", "ip.check_checksum:TRUE"]);
        args.extend(fields.iter().map(String::as_str));
        self.folder.execute("tshark", &args).exits(0).stdout.lines().map(String::from).collect()
    }

    fn numbers(&self, filter: &str, fields: &str) -> Vec<Vec<u64>> {
        let number = |word: &str| match word.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).unwrap(),
            None => word.parse().unwrap_or_else(|_| panic!("{word:?} among {fields}")),
        };
        self.lines(filter, fields)
            .iter()
            .map(|line| line.split(' ').map(number).collect())
            .collect()
    }

    fn check_transport(&self) {
        assert_eq!(self.report["fabric"]["packets"], self.lines("infiniband.bth", "bth.psn").len());
        let faulty = self.lines("_ws.malformed || _ws.expert.severity >= warning", "frame.number");
        assert!(faulty.is_empty(), "faulty packets: {faulty:?}");
        self.check_handshake();
        self.check_messages();
        self.check_datagrams();
    }

    fn check_handshake(&self) {
        let mads = self.numbers(CM, "mad.attributeid bth.destqp deth.q_key mad.classversion");
        assert!(mads.iter().all(|mad| mad[1..] == [1, 0x8001_0000, 2]), "{mads:x?}");
        let kinds: Vec<_> = mads.iter().map(|mad| mad[0]).collect();
        // REQ, REP and RTU; then DREQ and DREP, from one end or from both.
        assert_eq!(kinds[..3], [0x10, 0x13, 0x14]);
        assert_eq!(BTreeSet::from_iter(&kinds[3..]), BTreeSet::from([&0x15, &0x16]));
        let req = "infiniband.cm.req";
        let terms = "cm.req.serviceid.protocol cm.req.retrcount cm.req.pppmtu cm.req.pkey";
        assert_eq!(self.numbers(req, terms), [[6, 5, 3, 0xFFFF]]);
        assert_eq!(self.lines(req, "cm.req.ip_cm.sip4 cm.req.ip_cm.dip4"), ["127.1.0.1 127.1.0.2"]);
    }

    fn check_messages(&self) {
        let reply = &self.numbers("infiniband.cm.rep", "cm.rep.localqpn cm.rep.startpsn")[0];
        let to_server = format!("{RC_REQUEST} && infiniband.bth.destqp == {}", reply[0]);
        let packets = self.numbers(&to_server, "bth.opcode bth.psn bth.padcnt");
        let relative = |p: &Vec<u64>| (p[0], p[1].wrapping_sub(reply[1]) & 0xFF_FFFF, p[2]);
        let seen: Vec<_> = packets.iter().map(relative).collect();
        // FIRST, MIDDLE, LAST with immediate, whose 453 bytes need 3 of padding; then go-back-N.
        let message = |psn| [(0, psn, 0), (1, psn + 1, 0), (3, psn + 2, 3)];
        assert!(seen.len() >= 11, "{seen:?}");
        assert_eq!(
            seen[..11],
            [&message(0)[..], &message(0)[1..], &message(3), &message(6)].concat()
        );
        let naks = self.numbers(
            &format!("{ACK} && infiniband.aeth.syndrome >= 0x20"),
            "aeth.syndrome bth.psn",
        );
        assert_eq!(naks, [[0x60, (reply[1] + 1) & 0xFF_FFFF]]);
    }

    fn check_datagrams(&self) {
        assert_eq!(self.numbers(MULTICAST, "bth.opcode deth.q_key"), [[0x64, 0x0123_4567]; 5]);
        let times = self.lines(MULTICAST, "frame.time_epoch");
        let times: Vec<_> = times.iter().map(|time| &time[..4]).collect();
        assert_eq!(times, ["1.50", "1.51", "1.52", "1.53", "1.54"]);
    }
}

#[test]
#[ignore = "needs tshark"]
fn tshark_decodes_infiniband() {
    let capture = Capture::new("infiniband");
    capture.check_transport();
    assert_eq!(capture.numbers("infiniband.cm.req", "lrh.slid lrh.dlid"), [[1, 2]]);
    // In words: LRH 2, GRH 10, BTH 3, DETH 2, payload 50, ICRC 1.
    assert_eq!(capture.numbers(MULTICAST, "lrh.slid lrh.lnh lrh.pktlen"), [[3, 3, 68]; 5]);
    assert_eq!(capture.lines(MULTICAST, "grh.dgid"), ["ff12:4001:ffff::f01:203"; 5]);
}

#[test]
#[ignore = "needs tshark"]
fn tshark_decodes_roce() {
    let capture = Capture::new("roce");
    capture.check_transport();
    let request = capture.lines("infiniband.cm.req", "ip.src ip.dst udp.dstport");
    assert_eq!(request, ["127.1.0.1 127.1.0.2 4791"]);
    // In bytes: Ethernet 14, IP 20, UDP 8, BTH 12, DETH 8, payload 200, ICRC 4.
    let datagrams = capture.lines(MULTICAST, "ip.src ip.dst eth.dst frame.len");
    assert_eq!(datagrams, ["127.1.0.3 239.1.2.3 01:00:5e:01:02:03 266"; 5]);
}

#[test]
#[ignore = "needs Debian's tshark"]
fn marks_cnps_and_pause_frames_are_those_that_the_report_counts() {
    let folder = Folder::new();
    let command = "run incast --json --pcap out.pcap --fabric congestion_control=dcqcn";
    let capture = Capture { report: folder.verbsim(command).exits(0).json(), folder };
    let count = |filter| json!(capture.lines(filter, "frame.number").len());
    let counted = |name| &capture.report["fabric"][name];
    assert_eq!(count("ip.dsfield.ecn == 3"), *counted("ecn_marks"));
    // Annex A17 gives a CNP this opcode, and 16 reserved bytes between its BTH and its ICRC.
    let cnps =
        "infiniband.bth.opcode == 0x81 && ip.dsfield.dscp == 48 && udp.length == 8 + 12 + 16 + 4";
    assert_eq!(count(cnps), *counted("cnps"));
    assert_eq!(
        count("macc.cbfc.enbv == 8 && macc.cbfc.pause_time.c3 == 65535"),
        *counted("pauses")
    );
    assert_eq!(count("macc.cbfc.pause_time.c3 == 0"), *counted("pauses"));
    assert!(["ecn_marks", "cnps", "pauses"].into_iter().all(|name| *counted(name) != 0));
    assert_eq!(count("_ws.malformed || ip.checksum.status == 0"), 0);
}
