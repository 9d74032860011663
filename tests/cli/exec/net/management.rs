//! `--management`, the network that outlives the RDMA links.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::{Value, json};

use super::ROLE;
use crate::fixture::{LINK_LAYERS, Sandbox, claims_replay};
use crate::guest;

const NAMES: [&str; 2] = ["host1", "host1-mgmt"];
const PATIENCE: Option<Duration> = Some(Duration::from_secs(1));

fn echo() {
    let (listener, socket) =
        (TcpListener::bind("0.0.0.0:7").unwrap(), UdpSocket::bind("0.0.0.0:7").unwrap());
    thread::spawn(move || {
        let mut byte = [0];
        while let Ok((_, from)) = socket.recv_from(&mut byte) {
            socket.send_to(&byte, from).unwrap();
        }
    });
    for mut stream in listener.incoming().flatten() {
        thread::spawn(move || {
            let mut byte = [0];
            while stream.read_exact(&mut byte).is_ok() && stream.write_all(&byte).is_ok() {}
        });
    }
}

/// Connects over both networks after 1 s, and says what still answers after 3 s.
fn probe() {
    thread::sleep(Duration::from_secs(1));
    let streams = NAMES.map(|name| TcpStream::connect((name, 7)).unwrap());
    thread::sleep(Duration::from_secs(2));
    for (name, mut stream) in NAMES.into_iter().zip(streams) {
        let (socket, start) = (UdpSocket::bind("0.0.0.0:0").unwrap(), Instant::now());
        stream.set_read_timeout(PATIENCE).and(socket.set_read_timeout(PATIENCE)).unwrap();
        let tcp = stream.write_all(b"?").and_then(|()| stream.read_exact(&mut [0])).is_ok();
        let millis = start.elapsed().as_millis();
        let udp = socket.send_to(b"?", (name, 7)).and_then(|_| socket.recv(&mut [0])).is_ok();
        let from = stream.local_addr().unwrap().ip();
        match (tcp, udp) {
            (true, true) => eprintln!("{name} answers {from} in {millis} ms"),
            (false, false) => eprintln!("{name} is silent"),
            _ => panic!("TCP and UDP differ: {tcp}, {udp}"),
        }
    }
}

#[test]
fn a_connection_goes_on_when_the_rdma_link_does_not() {
    match env::var(ROLE).as_deref() {
        Ok("echo") => return echo(),
        Ok("probe") => return probe(),
        _ => {}
    }
    let entry = "net::management::a_connection_goes_on_when_the_rdma_link_does_not";
    let [echo, probe] =
        ["echo", "probe"].map(|role| format!("{ROLE}={role} guest --exact {entry} --nocapture"));
    let sandbox = guest::sandbox();
    let run = |more: &[&str], outcomes: [&str; 2]| {
        let options = ["--management", "--latency", "5ms", "--background", "1"];
        let output = sandbox.exec(&[&options[..], more, &[&echo, &probe]].concat());
        for (name, outcome) in NAMES.into_iter().zip(outcomes) {
            assert!(output.stderr.contains(&format!("{name} {outcome}")), "{more:?}: {output:?}");
        }
        output.json()
    };
    let (silent, spared) = ("is silent", "answers 127.2.0.2 in 10 ms");
    run(&[], ["answers 127.1.0.2 in 10 ms", spared]);
    for (fault, outcome) in [
        ("link_down host=host1", spared),
        ("device_remove host=host1", spared),
        ("loss", spared),
        (r#"partition groups=[["host1"],["host2"]]"#, silent),
        ("crash host=host1", silent),
    ] {
        run(&["--fault", &format!("{fault} at=2s")], [silent, outcome]);
    }
    let of_ports = r#"partition groups=[["host1/verbsim0"],["host2"]] at=2s"#;
    let options = ["--network", "10.0.8.0/24", "--devices", "2", "--fault", of_ports];
    let [first, again] = [(); 2].map(|()| run(&options, [silent, "answers 10.0.10.2 in 10 ms"]));
    assert!(!claims_replay(&first) || first["trace_hash"] == again["trace_hash"]);
}

#[test]
fn a_host_has_a_second_name_only_with_the_option() {
    let script = "verbsim rsh host2-mgmt hostname; verbsim on 127.2.0.2 hostname; \
                  cat /proc/net/route /sys/class/net/mgmt0/ifindex";
    let command = ["--hosts", "2", "--", "sh", "-c", script];
    let shown = Sandbox::new().exec(&[&["--management"], &command[..]].concat()).exits(0).stderr;
    assert_eq!(shown.lines().filter(|line| line.ends_with("host2")).count(), 2, "{shown}");
    assert!(shown.contains("mgmt0\t0000027F\t"), "{shown}");
    let shown = Sandbox::new().exec(&command).exits(1).stderr;
    assert!(shown.contains("no host \"host2-mgmt\"") && !shown.contains("mgmt0\t"), "{shown}");
}

#[test]
fn the_option_is_a_key_and_what_cannot_be_is_refused() {
    let sandbox = Sandbox::new();
    let results =
        sandbox.exec(&["--management", "--save", "saved.json", "--seeds", "1", "false"]).fails();
    assert!(results["failures"][0]["replay"].as_str().unwrap().contains(" --management "));
    let saved: Value = serde_json::from_str(&sandbox.read("saved.json")).unwrap();
    assert_eq!(saved["fabric"], json!({ "management": true }));
    for (options, complaint) in [
        (["--hosts", "a,a-mgmt"], "another's name on the management network"),
        (["--network", "126.0.0.0/8"], "the management network after it overlaps 127.0.0.1"),
    ] {
        sandbox.exec(&[&options[..], &["true"]].concat()).passes();
        sandbox.exec(&[&options[..], &["--management", "true"]].concat()).refuses(complaint);
    }
}

#[test]
#[ignore = "needs a C compiler and librdmacm-dev"]
fn the_c_library_knows_it_and_rdma_cm_finds_no_device_on_it() {
    let sandbox = crate::cm::compiled(include_str!("management.c"));
    for layer in LINK_LAYERS {
        let options = ["--link-layer", layer, "--management", "--network", "10.0.8.0/24"];
        let output = sandbox.exec(&[&options[..], &["--hosts", "2", "program"]].concat());
        assert!(output.exits(0).stderr.contains("done"));
    }
}
