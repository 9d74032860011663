//! Debian's RDMA programs, unmodified.

use crate::fixture::{LINK_LAYERS, Output, Sandbox, claims_replay};

/// A program's commands, one for each host.
#[derive(Debug, Clone)]
pub struct Tool {
    commands: Vec<String>,
    /// What each takes on RoCE besides.
    on_roce: &'static str,
    /// It prints this only once it has done its work.
    proof: &'static str,
}

impl Tool {
    pub fn new(commands: &[&str], proof: &'static str) -> Self {
        Self { commands: commands.iter().map(|&it| it.into()).collect(), on_roce: "", proof }
    }

    /// A server, and a client that differs only in being given the server's name.
    fn symmetric(command: &str, proof: &'static str) -> Self {
        Self::new(&[command, &format!("{command} host1")], proof)
    }

    pub fn pingpong(kind: &str, options: &str) -> Self {
        let command = format!("ibv_{kind}_pingpong -n 50 -s 8192 {options}");
        Self { on_roce: " -g 1", ..Self::symmetric(&command, "50 iters in") }
    }

    pub fn perftest(test: &str, options: &str) -> Self {
        Self::symmetric(&format!("ib_{test} -F {options}"), "#iterations")
    }

    pub fn rping() -> Self {
        let commands = ["rping -s -C 20 -S 60000 -V", "rping -c -a host1 -C 20 -S 60000 -V -v"];
        Self::new(&commands, "rdma-ping-19")
    }

    pub fn ucmatose() -> Self {
        Self::new(&["ucmatose -C 300", "ucmatose -C 300 -s host1"], "return status 0")
    }

    /// It must exit 0 on every host, with no finding that is an error.
    #[track_caller]
    pub fn run(&self, sandbox: &Sandbox, layer: &str, options: &[&str]) -> Output {
        let more = if layer == "roce" { self.on_roce } else { "" };
        let commands: Vec<_> = self.commands.iter().map(|it| format!("{it}{more}")).collect();
        let mut args = [&["--link-layer", layer], options].concat();
        args.extend(commands.iter().map(String::as_str));
        let output = sandbox.exec(&args);
        let worked = output.code == Some(0) && output.stderr.contains(self.proof);
        assert!(worked, "verbsim exec {args:?}\n{}", output.stderr);
        output
    }

    /// Two runs on each link layer must claim to replay, and be alike.
    #[track_caller]
    fn replays(&self, options: &[&str]) {
        let sandbox = Sandbox::new();
        for layer in LINK_LAYERS {
            let [first, second] = [(); 2].map(|()| self.run(&sandbox, layer, options).json());
            if claims_replay(&first) & claims_replay(&second) {
                assert_eq!(first["trace_hash"], second["trace_hash"], "{self:?}");
            }
        }
    }
}

/// Makes a test of each tool, with any more options for verbsim.
macro_rules! tools {
    ($($name:ident: $tool:expr $(, $option:literal)*;)*) => {$(
        #[test]
        #[ignore = "needs Debian's RDMA programs"]
        fn $name() {
            $tool.replays(&[$($option),*]);
        }
    )*};
}

const FIO: &str = "fio --name=job --ioengine=rdma --port=8999 --bs=64k --size=4m";
const RIOSTREAM: &str = "riostream -T verify -S 70000 -C 5 -I 2";
const UCX: &str = "UCX_TLS=rc_verbs,ud_verbs";

// The pingpongs, rping, ucmatose and perftest's plain runs are in `replay`.
tools! {
    ibv_devices: Tool::new(&["ibv_devices"], "verbsim0");
    ibv_devinfo: Tool::new(&["ibv_devinfo -v"], "PORT_ACTIVE");
    udaddy: Tool::new(&["udaddy", "udaddy -s host1"], "return status 0");
    mckey: Tool::new(
        &["mckey -m 239.1.1.1 -b 127.1.0.1", "mckey -m 239.1.1.1 -b 127.1.0.2 -s"],
        "[host1] return status 0",
    );
    rdma_server: Tool::new(&["rdma_server", "rdma_client -s host1"], "rdma_client: end 0");
    riostream: Tool::new(&[RIOSTREAM, &format!("{RIOSTREAM} -s host1")], "custom");
    perftest_for_a_duration: Tool::perftest("write_bw", "-D 2 -t 2"), "--bandwidth=20Mbps";
    qperf: Tool::new(&["qperf", "qperf host1 -t 1 -cm1 rc_bw"], "bw  ="),
        "--background=1", "--bandwidth=100Mbps";
    fio: Tool::new(
        &[
            &format!("{FIO} --rw=read --iodepth=16"),
            &format!("{FIO} --rw=write --iodepth=1 --verb=send --hostname=127.1.0.1"),
        ],
        "WRITE: bw=",
    );
    fi_info: Tool::new(&["fi_info -p verbs"], "domain: verbsim0");
    fi_pingpong: Tool::symmetric("fi_pingpong -p verbs -I 10 -S 1024", "usec/xfer");
    ucx_info: Tool::new(&["ucx_info -d"], "rc_verbs");
    ucx_perftest: Tool::new(
        &[
            &format!("{UCX} ucx_perftest"),
            &format!("{UCX} ucx_perftest host1 -t tag_bw -s 4096 -n 1000 -w 100"),
        ],
        "Final:",
    );
}

#[test]
#[ignore = "needs perftest"]
fn perftest_through_the_connection_manager() {
    for verb in ["send", "write", "read", "atomic"] {
        for measure in ["bw", "lat"] {
            Tool::perftest(&format!("{verb}_{measure}"), "-R -n 20").replays(&[]);
        }
    }
}

#[test]
#[ignore = "needs perftest"]
fn ib_write_bw_measures_the_modelled_link() {
    let sandbox = Sandbox::new();
    // The bytes that go with each 4096 of payload. InfiniBand: LRH, BTH, ICRC and VCRC. RoCE:
    // preamble, Ethernet, IPv4, UDP, BTH, ICRC, FCS and the gap between frames.
    for (layer, overhead) in [("infiniband", 26.0), ("roce", 82.0)] {
        for link in [100.0, 10.0] {
            let tool = Tool::perftest("write_bw", "-n 500 --report_gbits");
            let output = tool.run(&sandbox, layer, &[&format!("--bandwidth={link}Gbps")]);
            let mut rows = output.stderr.lines().map(|row| row.split_whitespace().collect());
            let row: Vec<_> =
                rows.find(|row: &Vec<_>| row.starts_with(&["[host2]", "65536"])).unwrap();
            let average: f64 = row[4].parse().unwrap();
            let payload_rate = link * 4096.0 / (4096.0 + overhead);
            assert!(
                (average / payload_rate - 1.0).abs() < 0.1,
                "{average} of {link} Gb/s, {layer}"
            );
        }
    }
}

#[test]
#[ignore = "needs rdmacm-utils"]
fn rstream_in_each_of_its_modes() {
    for mode in ["async", "blocking", "nonblocking", "fork", "resolve"] {
        let server = format!("rstream -T {mode} -T verify -S 70000 -C 5 -I 2");
        Tool::new(&[&server, &format!("{server} -s host1")], "custom").replays(&[]);
    }
}

#[test]
#[ignore = "needs rdmacm-utils"]
fn an_unsupported_call_fails_and_is_named_once() {
    let output = Sandbox::new().exec(&["udpong", "udpong"]);
    assert_eq!(output.stderr.matches("Operation not supported").count(), 2, "{}", output.stderr);
    assert_eq!(output.fails()["unsupported_calls"], serde_json::json!(["rsocket with SOCK_DGRAM"]));
}
