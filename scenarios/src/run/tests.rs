//! The barrier and the relay, with threads on loopback for processes. They need no device.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::mesh::Mesh;
use super::{Bootstrap, Peer, RunError, barrier};
use crate::report::Criteria;
use crate::{Outcome, Scenario};

const PATIENT: Duration = Duration::from_secs(30);

fn scenario(timeout: &str) -> Scenario {
    let workloads = r#"[{"type": "multicast", "members": ["a", "b", "c"]}]"#;
    let text = format!(
        r#"{{"timeout": "{timeout}", "hosts": ["a", "b", "c", "idle"], "workloads": {workloads}}}"#
    );
    Scenario::parse("test", text.as_bytes()).unwrap()
}

fn free_addresses() -> [SocketAddr; 3] {
    let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap())
}

fn gather(
    scenario: &Scenario,
    host: &str,
    addresses: [SocketAddr; 3],
    timeout: Duration,
) -> Result<Mesh, RunError> {
    let peers = ["a", "b", "c"].iter().zip(addresses).map(|(h, at)| format!("{h}={at}").parse());
    let bootstrap = Bootstrap::new(host, peers.map(Result::unwrap).collect(), timeout);
    barrier::gather(&bootstrap.addresses(scenario)?, scenario, || panic!("it has its own address"))
}

fn gather_all(
    scenarios: [&Scenario; 3],
    addresses: [SocketAddr; 3],
) -> Vec<Result<Mesh, RunError>> {
    thread::scope(|scope| {
        let start =
            |(host, scenario)| scope.spawn(move || gather(scenario, host, addresses, PATIENT));
        let threads: Vec<_> = ["a", "b", "c"].into_iter().zip(scenarios).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn the_processes_of_a_run_draw_one_number_that_the_next_run_does_not() {
    let scenario = scenario("1min");
    let [first, second] = [(); 2].map(|()| {
        let meshes = gather_all([&scenario; 3], free_addresses());
        meshes.into_iter().map(|mesh| mesh.unwrap().run).collect::<Vec<_>>()
    });
    assert_eq!(first, [first[0]; 3]);
    assert_ne!(first[0], second[0]);
}

#[test]
fn the_barrier_times_out_naming_who_is_missing_and_ignores_a_stray_caller() {
    let addresses = free_addresses();
    let waiter = thread::spawn(move || {
        gather(&scenario("1min"), "a", addresses, Duration::from_secs(1)).err()
    });
    while !waiter.is_finished() {
        if let Ok(mut stray) = TcpStream::connect(addresses[0]) {
            let _ = stray.write_all(b"hello?\n");
            break;
        }
    }
    let Some(RunError::Environment(message)) = waiter.join().unwrap() else { panic!() };
    assert!(message.contains("timed out after 1s"), "{message}");
    assert!(message.contains(&format!("\"b\" does not answer at {}", addresses[1])), "{message}");
}

#[test]
fn every_process_learns_that_one_has_another_seed() {
    let (ours, theirs) = (scenario("1min"), scenario("1min").with_seed(2));
    for result in gather_all([&ours, &ours, &theirs], free_addresses()) {
        let Err(RunError::Usage(message)) = result else { panic!() };
        assert!(message.contains("different scenario, seed"), "{message}");
    }
}

#[test]
fn a_process_that_goes_away_has_crashed_for_all_the_others() {
    let scenario = scenario("1min");
    let mut meshes = gather_all([&scenario; 3], free_addresses());
    meshes.pop();
    thread::scope(|scope| {
        for mesh in meshes {
            scope.spawn(|| {
                let workload = &scenario.run_parts(&[], mesh.unwrap()).unwrap().workloads[0];
                assert_eq!(workload.outcome, Outcome::Crashed);
                assert_eq!(workload.cause.as_deref(), Some("the process of c went away"));
            });
        }
    });
}

#[test]
fn one_process_that_is_stopped_interrupts_the_run_for_all() {
    let (running, stopped) = (scenario("1min"), scenario("1min").until(&Arc::new(true.into())));
    let meshes = gather_all([&running; 3], free_addresses());
    thread::scope(|scope| {
        for (scenario, mesh) in [&running, &stopped, &running].into_iter().zip(meshes) {
            scope.spawn(|| {
                let report = scenario.run_parts(&[], mesh.unwrap()).unwrap();
                let report = Criteria::of(scenario).judge(report);
                assert!(report.is_interrupted());
                assert_eq!(report.failures(), ["the run was interrupted"]);
            });
        }
    });
    assert!(gather(&stopped, "a", free_addresses(), PATIENT).is_ok());
}

#[test]
fn a_real_run_ends_at_its_timeout() {
    let report = scenario("50ms").run_parts(&[], Mesh::default()).unwrap();
    assert_eq!(report.workloads[0].outcome, Outcome::Timeout);
}

#[test]
fn a_meeting_must_place_each_participating_host_once() {
    let mistakes = [
        ("x", vec![], "unknown participating host \"x\"; use one of: a, b, c"),
        ("idle", vec![], "unknown participating host \"idle\""),
        ("a", vec!["b=127.0.0.1"], "host \"c\" needs an address"),
        ("a", vec!["b=127.0.0.1", "b=127.0.0.2"], "gives \"b\" twice"),
    ];
    for (host, peers, complaint) in mistakes {
        let peers = peers.iter().map(|peer| peer.parse().unwrap()).collect();
        let error =
            Bootstrap::new(host, peers, PATIENT).addresses(&scenario("1min")).err().unwrap();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[test]
fn a_peer_is_an_address_with_or_without_a_port() {
    let spellings = [
        ("b=127.0.0.1", "b=127.0.0.1:18530"),
        ("b=127.0.0.1:9", "b=127.0.0.1:9"),
        ("x=y=::1", "x=y=[::1]:18530"),
        ("b=[::1]:9", "b=[::1]:9"),
    ];
    for (text, meaning) in spellings {
        assert_eq!(text.parse::<Peer>().unwrap().to_string(), meaning);
    }
    for text in ["b", "b=127.0.0.1:0", "b=127.0.0.1:99999"] {
        assert!(text.parse::<Peer>().is_err(), "{text}");
    }
}
