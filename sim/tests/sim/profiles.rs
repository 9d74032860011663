//! Devices that are like real adapters. The figures are worked out from their providers' sources.

use verbsim_sim::{DeviceConfig, Fault, HostConfig, Profile, Sim, SimBuilder};
use verbsim_verbs::*;

use crate::fixture::{End, ms, rc_pair};

fn fabric(profile: Profile) -> SimBuilder {
    let host = |name| HostConfig::new(name).device(DeviceConfig::like(profile, "nic"));
    Sim::builder().link_layer(LinkLayer::Roce).host(host("a")).host(host("b"))
}

/// The sends, receives and inline bytes that a queue pair is granted.
fn granted(
    profile: Profile,
    qp_type: QpType,
    [sends, receives, inline]: [u32; 3],
) -> Result<[u32; 3], Errno> {
    let sim = fabric(profile).build().unwrap();
    let ctx = sim.context("a").unwrap();
    let (pd, cq) = (ctx.alloc_pd().unwrap(), ctx.create_cq(1).unwrap());
    let qp = pd.create_qp(QpInit::new(qp_type, &cq).depth(sends, receives).max_inline(inline));
    let caps = qp.map_err(|error| error.errno())?.caps();
    Ok([caps.max_send_wr, caps.max_recv_wr, caps.max_inline_data])
}

#[test]
fn each_adapter_sizes_and_refuses_queue_pairs_in_its_own_way() {
    use Profile::*;
    use QpType::{Rc, Uc, Ud};
    for (profile, qp_type, asked, expected) in [
        (Mlx5, Rc, [100, 100, 0], Ok([128, 128, 60])),
        (Mlx5, Rc, [100, 1, 64], Ok([102, 4, 124])),
        (Mlx5, Rc, [8192, 1, 0], Ok([8192, 4, 60])),
        (Mlx5, Rc, [8193, 1, 0], Err(Errno::EINVAL)),
        (Mlx5, Ud, [8193, 1, 0], Ok([16384, 4, 60])),
        (Mlx5, Rc, [1, 1, 828], Ok([1, 4, 828])),
        (Mlx5, Rc, [1, 1, 829], Err(Errno::EINVAL)),
        (Irdma, Rc, [8, 8, 101], Ok([63, 15, 101])),
        (Irdma, Rc, [8, 8, 102], Err(Errno::EINVAL)),
        (Irdma, Rc, [8128, 8, 101], Err(Errno::EINVAL)),
        (Irdma, Uc, [8, 8, 0], Err(Errno::EOPNOTSUPP)),
        (BnxtRe, Rc, [100, 100, 96], Ok([100, 100, 96])),
        (BnxtRe, Rc, [100, 100, 97], Err(Errno::EINVAL)),
        (BnxtRe, Uc, [8, 8, 0], Err(Errno::EINVAL)),
        (Rxe, Uc, [128, 100, 0], Ok([255, 127, 16])),
    ] {
        assert_eq!(granted(profile, qp_type, asked), expected, "{profile} {qp_type} {asked:?}");
    }
}

#[test]
fn only_mlx5_has_infiniband() {
    let builds = |profile| fabric(profile).link_layer(LinkLayer::InfiniBand).build().is_ok();
    assert_eq!(Profile::ALL.map(builds), [true, false, false, false]);
}

#[test]
fn roce_v1_takes_every_other_gid_where_there_is_any() {
    let ipv4_index = |profile| fabric(profile).build().unwrap().context("a").unwrap().gid_index();
    assert_eq!(Profile::ALL.map(ipv4_index), [3, 1, 3, 1]);
}

#[test]
fn mlx5_has_no_sqd_and_no_room_to_drain_a_queue_that_never_sent() {
    let (sim, a, _b) = rc_pair(fabric(Profile::Mlx5));
    let enter = |end: &End, state| end.qp.modify(&QpAttr::new().state(state));
    assert_eq!(enter(&a, QpState::Sqd).unwrap_err().errno(), Errno::EINVAL);

    let idle = End::new(sim.context("a").unwrap(), QpType::Rc);
    let init = QpAttr::new().state(QpState::Init).port(1).pkey_index(0).access(Access::empty());
    idle.qp.modify(&init).unwrap();
    let drain = |end: &End| {
        enter(end, QpState::Error).unwrap();
        end.qp
            .post_send(SendRequest::send(Payload::Inline(&[])))
            .map_err(|it| Error::from(it).errno())
    };
    assert_eq!([drain(&idle), drain(&a)], [Err(Errno::ENOMEM), Ok(())]);
}

#[test]
fn only_mlx5_keeps_a_bad_invalidation_from_the_sender() {
    for (profile, succeeds) in [(Profile::Mlx5, true), (Profile::Irdma, false)] {
        let (_sim, a, b) = rc_pair(fabric(profile));
        b.expect_messages(1, 8);
        a.post(SendRequest::send_with_invalidate(Payload::Inline(b"hi"), RKey(0x1234)));
        assert_eq!(a.next().status() == WcStatus::Success, succeeds);
        assert_ne!(b.next().status(), WcStatus::Success);
    }
}

#[test]
fn only_rxe_retries_for_ever() {
    for (profile, completions) in [(Profile::Rxe, 0), (Profile::BnxtRe, 1)] {
        let (_sim, a, _b) = rc_pair(fabric(profile).fault(Fault::loss(1.0)));
        a.send(b"lost");
        assert_eq!(a.drain(ms(20_000)).len(), completions);
    }
}
