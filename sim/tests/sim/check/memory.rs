//! Buffers that are reused, memory that is gone, and bad keys.

use verbsim_sim::guest::{Machine, Memory, Span};
use verbsim_sim::{DeviceConfig, Fault, HostConfig, Rule, Sim};
use verbsim_verbs::raw::*;
use verbsim_verbs::*;

use super::node::*;
use super::*;
use crate::fixture::us;

#[test]
fn a_source_that_changes_before_its_completion() {
    for (len, offset) in [(64, 17), (MEMORY as u32, 0), (MEMORY as u32, MEMORY - 1)] {
        only_when_broken(Rule::BufferChanged, "changed before their WRITE on QP 0x11", |broken| {
            let (sim, a, b) = rc();
            a.post(write_to(b.remote()), a.sge(0, len));
            if !broken {
                assert_eq!(a.statuses(), [WcStatus::Success]);
            }
            a.poke(offset);
            a.statuses();
            sim
        });
    }
}

#[test]
fn a_source_is_the_adapters_until_a_late_completion_surfaces() {
    let mut caught = 0;
    for seed in 1..=40 {
        let (sim, a, b) = joined(Sim::builder().seed(seed).fault(Fault::timing()), QpType::Rc);
        a.post(write_to(b.remote()), a.sge(0, 8));
        a.ctx.sleep(us(30)).unwrap();
        let early = a.poll().is_empty();
        a.poke(0);
        a.statuses();
        assert!(early || sim.findings().is_empty(), "seed {seed}");
        caught += sim.findings().len();
    }
    assert!(caught > 0);
}

#[test]
fn a_receive_may_reach_into_a_header_that_its_message_leaves_alone() {
    // The length of the message, a byte that is the adapter's, and one that is not.
    for (len, inside, outside) in
        [(8, 0, 2199), (1944, 1943, 2199), (2000, 1943, 2199), (2108, 0, 2150), (2200, 2199, 2200)]
    {
        only_when_broken(Rule::DestinationChanged, "written by the CPU", |broken| {
            let (sim, a, b) = rc();
            b.receive(&[b.sge(0, 2200)]);
            b.poke(if broken { inside } else { outside });
            a.post(SEND, a.sge(0, len));
            assert_eq!(b.statuses(), [WcStatus::Success]);
            sim
        });
    }
}

#[test]
fn receives_and_reads_that_overlap() {
    let overlap = "which a receive or READ in flight will fill";
    for (first, second, apart) in [(100, 100, 200), (100, 163, 164), (100, 37, 36)] {
        only_when_broken(Rule::BuffersOverlap, overlap, |broken| {
            let (sim, a, _b) = rc();
            a.receive(&[a.sge(first, 64)]);
            a.receive(&[a.sge(if broken { second } else { apart }, 64)]);
            sim
        });
    }
    only_when_broken(Rule::BuffersOverlap, overlap, |broken| {
        let (sim, a, b) = rc();
        for len in [64, 8, 64] {
            a.post(SendOp::Read { remote: b.remote() }, a.sge(0, len));
            if !broken {
                a.statuses();
            }
        }
        sim
    });
}

#[test]
fn a_shared_header_and_a_buffer_that_a_reset_gave_back_overlap_nothing() {
    let (sim, a, b) = rc();
    for _ in 0..2 {
        assert!(a.receive(&[a.sge(0, 40), a.sge(100, 64)]));
        assert!(a.receive(&[a.sge(0, 40), a.sge(200, 64)]));
        a.modify(QpAttr::new().state(QpState::Reset)).unwrap();
        a.modify(a.plan(&b).init).unwrap();
    }
    assert_clean(&sim);
}

#[test]
fn a_region_that_is_deregistered_under_a_request() {
    let found =
        only_when_broken(Rule::MemoryDeregistered, "while a receive on QP 0x12", |broken| {
            let (sim, a, b) = rc();
            b.receive(&[b.sge(0, 8)]);
            b.device().dereg_mr(b.mr.handle).unwrap();
            if broken {
                a.post(SEND, a.sge(0, 8));
            }
            b.statuses();
            sim
        });
    assert_eq!((&*found.host, found.call), ("b", "ibv_dereg_mr"));
    assert!(found.detail.contains(&format!("posted at {}", file!())), "{found}");

    only_when_broken(Rule::MemoryDeregistered, "while a SEND on QP 0x11", |broken| {
        let (sim, a, _b) = rc();
        a.post(SEND, a.sge(0, 8));
        if !broken {
            a.modify(QpAttr::new().state(QpState::Error)).unwrap();
        }
        a.device().dereg_mr(a.mr.handle).unwrap();
        a.statuses();
        sim
    });
}

#[test]
fn a_region_may_go_from_under_a_send_to_a_peer_that_has_left() {
    let (sim, a, b) = rc();
    b.device().destroy_qp(b.qp.handle).unwrap();
    a.post(SEND, a.sge(0, 8));
    a.device().dereg_mr(a.mr.handle).unwrap();
    assert_eq!(a.statuses(), [WcStatus::LocalProtectionError]);
    assert_clean(&sim);
    assert_cause(&sim, "while a SEND on QP 0x11 still needed it");
}

#[test]
fn memory_that_an_unmodified_program_has_unmapped() {
    struct Nothing;
    impl Memory for Nothing {
        fn gather(&self, _: &[Span], _: &mut Vec<u8>) {}
        fn scatter(&self, _: &[Span], _: &[u8]) {}
    }
    let sim = Sim::builder().host("a").build().unwrap();
    let guest = Machine::of(&sim).start("a", "server", Box::new(Nothing)).unwrap();
    assert_clean(&sim);
    guest.report_unmapped(Span { addr: 0x7000, len: 64 }, None);
    let [found] = &sim.findings()[..] else { panic!() };
    assert_eq!(found.rule, Rule::MemoryUnmapped);
    assert!(
        found.message().starts_with("a's server, munmap: the adapter needed 64 bytes at 0x7000")
    );
    assert!(found.detail.ends_with("no longer mapped, or no longer accessible"));
}

/// Ways to spoil a key of a node's memory: the key, address and length to use, and what is said.
type Spoiler = fn(&Node) -> (u32, u64, u32);
const SPOILERS: [(&str, Spoiler); 6] = [
    ("is unknown", |node| (0xDEAD_BE00, node.mr.iova, 8)),
    ("is stale", |node| {
        node.device().dereg_mr(node.mr.handle).unwrap();
        (node.mr.lkey.0, node.mr.iova, 8)
    }),
    ("is of another PD", |node| {
        let mr =
            node.register(node.device().alloc_pd().unwrap(), Access::LOCAL_WRITE | Access::REMOTE);
        (mr.lkey.0, mr.iova, 8)
    }),
    ("is of another device, second", |node| {
        let other = Node::new(node.ctx.open("second", None).unwrap(), QpType::Rc, 16);
        (other.mr.lkey.0, other.mr.iova, 8)
    }),
    ("is out of bounds: 9 bytes", |node| (node.mr.lkey.0, node.mr.iova + MEMORY as u64 - 8, 9)),
    ("lacks permission", |node| {
        let mr = node.register(node.pd, Access::empty());
        (mr.lkey.0, mr.iova, 8)
    }),
];

fn with_two_devices(qp_type: QpType) -> (Sim, Node, Node) {
    let host = |name| {
        HostConfig::new(name).device(DeviceConfig::new("first")).device(DeviceConfig::new("second"))
    };
    joined(Sim::builder().host(host("a")).host(host("b")), qp_type)
}

#[test]
fn a_bad_local_key_and_why() {
    for (why, spoil) in SPOILERS {
        let found = only_when_broken(Rule::BadLocalKey, why, |broken| {
            let (sim, a, b) = with_two_devices(QpType::Rc);
            let (key, addr, len) = if broken { spoil(&a) } else { (a.mr.lkey.0, a.mr.iova, 8) };
            a.post(SendOp::Read { remote: b.remote() }, Sge { addr, len, lkey: LKey(key) });
            assert_eq!(a.statuses() == [WcStatus::LocalProtectionError], broken);
            sim
        });
        assert_eq!(found.location.unwrap().file(), file!());
    }
}

#[test]
fn a_bad_remote_key_and_why() {
    for qp_type in [QpType::Rc, QpType::Uc] {
        for (why, spoil) in SPOILERS {
            let found = only_when_broken(Rule::BadRemoteKey, why, |broken| {
                let (sim, a, b) = with_two_devices(qp_type);
                let (key, addr, len) = if broken { spoil(&b) } else { (b.mr.rkey.0, b.mr.iova, 8) };
                a.post(write_to(RemoteAddr { addr, rkey: RKey(key) }), a.sge(0, len));
                a.statuses();
                sim
            });
            assert_eq!((&*found.host, found.location.unwrap().file()), ("a", file!()));
        }
    }
}

#[test]
fn a_queue_pair_that_grants_no_remote_access() {
    only_when_broken(Rule::BadRemoteKey, "qp_access_flags of QP 0x12 lack REMOTE_READ", |broken| {
        let (sim, a, b) = rc();
        if broken {
            b.modify(QpAttr::new().access(Access::REMOTE_WRITE)).unwrap();
        }
        a.post(SendOp::Read { remote: b.remote() }, a.sge(0, 8));
        a.statuses();
        sim
    });
}
