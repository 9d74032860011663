//! A Rust test records its simulation.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use serde_json::{Value, json};
use verbsim_sim::{DeviceConfig, Fault, HostConfig, Sim, SimBuilder, SimError};
use verbsim_verbs::{LinkLayer, QpInit, QpType, Result, SendRequest};
use verbsim_view::Recorder;

#[derive(Clone, Default)]
struct Bytes(Rc<RefCell<Vec<u8>>>);

impl Write for Bytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn fabric() -> SimBuilder {
    let devices = [DeviceConfig::new("dual").ports(2), DeviceConfig::new("spare")];
    let a = devices.into_iter().fold(HostConfig::new("a"), HostConfig::device);
    Sim::builder().host(a).host("b").fault(Fault::loss(1.0).nth([1]))
}

/// Sends one message from `a`. With `misuse`, it then posts to a queue pair that is not connected.
fn send(sim: &Sim, to: &str, misuse: bool) -> Result<()> {
    let (a, b) = (sim.context("a").unwrap(), sim.context(to).unwrap());
    let (a_pd, a_cq, b_pd, b_cq) = (a.alloc_pd()?, a.create_cq(8)?, b.alloc_pd()?, b.create_cq(8)?);
    let a_qp = a_pd.create_qp(QpInit::new(QpType::Rc, &a_cq))?;
    let b_qp = b_pd.create_qp(QpInit::new(QpType::Rc, &b_cq))?;
    a_qp.connect(&b_qp.address()?)?;
    b_qp.connect(&a_qp.address()?)?;
    b_qp.post_recv(b_pd.alloc_buffer(64)?, 0)?;
    a_qp.post_send(SendRequest::send(a_pd.buffer_from(b"hello")?))?;
    b_cq.wait()?.ok()?;
    if misuse {
        let unconnected = a_pd.create_qp(QpInit::new(QpType::Rc, &a_cq))?;
        assert!(unconnected.post_send(SendRequest::send(a_pd.alloc_buffer(1)?)).is_err());
    }
    Ok(())
}

#[test]
fn a_passing_run_is_unchanged_and_has_all_but_a_ladder() {
    let (pcap, jsonl) = (Bytes::default(), Bytes::default());
    let mut recorder = Recorder::new("hello").capture(pcap.clone()).trace(jsonl.clone());
    let roce = || fabric().seed(7).link_layer(LinkLayer::Roce);
    let (sim, unwatched) = (recorder.build(roce()).unwrap(), roce().build().unwrap());
    [&sim, &unwatched].into_iter().for_each(|sim| send(sim, "b", false).unwrap());
    assert_eq!(sim.stats(), unwatched.stats());

    let record = recorder.finish(&sim, &sim.verdict()).unwrap();
    assert_eq!(record.ladder(), None);
    assert!(record.page("cargo test").contains("RC a dual:1 QP "));
    // The header's last word is the link type, of which 1 is Ethernet.
    assert_eq!(pcap.0.borrow()[20..24], [1, 0, 0, 0]);
    let lines = String::from_utf8(jsonl.0.take()).unwrap();
    let lines: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!([&lines[0]["seed"], &lines[0]["hosts"]], [&json!(7), &json!(["a", "b"])]);
    let report = &lines.last().unwrap()["report"];
    assert_eq!([&report["passed"], &report["fabric"]["dropped"]], [&json!(true), &json!(1)]);
}

#[test]
fn a_finding_that_fails_the_run_is_in_its_ladder() {
    let mut recorder = Recorder::new("misuse");
    let sim = recorder.build(fabric().seed(3)).unwrap();
    send(&sim, "b", true).unwrap();
    let record = recorder.finish(&sim, &sim.verdict()).unwrap();
    let ladder = record.ladder().unwrap();
    assert!(ladder.contains("dropped by loss1") && ladder.contains("post_before_rts"), "{ladder}");
    let page = record.page("");
    assert!(page.contains(r#""seed":"3""#) && page.contains(r#""fails":true"#));
}

#[test]
fn with_no_seed_a_page_states_the_simulators_own() {
    let mut recorder = Recorder::new("unseeded");
    let sim = recorder.build(fabric()).unwrap();
    send(&sim, "b", true).unwrap();
    let Err(SimError::Found { seed, .. }) = sim.verdict() else { panic!("nothing was found") };
    let page = recorder.finish(&sim, &Ok(())).unwrap().page("");
    assert!(page.contains(&format!(r#""seed":"{seed}""#)));
}

#[test]
fn a_host_that_the_builder_lacks_and_a_file_that_is_full_are_errors() {
    let mut recorder = Recorder::new("late").trace(io::sink());
    let sim = recorder.build(fabric()).unwrap();
    send(&sim, "c", false).unwrap();
    let error = recorder.finish(&sim, &Ok(())).err().unwrap();
    assert_eq!(error.to_string(), "name the host c on the builder");

    let mut recorder = Recorder::new("full").capture(io::Cursor::new([0; 4]));
    let sim = recorder.build(fabric()).unwrap();
    assert!(recorder.finish(&sim, &Ok(())).is_err());
}
