//! What must give each program away.

use verbsim::Quirk::{self, *};
use verbsim::Rule::{self, *};

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    /// The rule that it breaks, and the host and call to blame. With none, it fails by itself.
    pub finding: Option<(Rule, &'static str, &'static str)>,
    /// Words of that finding, or else of the failure.
    pub words: &'static str,
    /// Each of these is enough to show its mistake. If it has any, it passes without `timing`.
    pub quirks: &'static [Quirk],
    /// For a finding in Rust, a part of the line that it must point at.
    pub line: &'static str,
    /// For a C program, a key of the scenario's `fabric` and its value.
    pub fabric: Option<(&'static str, &'static str)>,
}

const fn fails(name: &'static str, words: &'static str) -> Case {
    Case { name, finding: None, words, quirks: &[], line: "", fabric: None }
}

impl Case {
    const fn by(self, rule: Rule, host: &'static str, call: &'static str) -> Self {
        Self { finding: Some((rule, host, call)), ..self }
    }

    const fn at(self, line: &'static str) -> Self {
        Self { line, ..self }
    }

    const fn under(self, quirks: &'static [Quirk]) -> Self {
        Self { quirks, ..self }
    }

    const fn on(self, key: &'static str, value: &'static str) -> Self {
        Self { fabric: Some((key, value)), ..self }
    }
}

pub const RUST: &[Case] = &[
    fails("completion_order", "the reply is a SEND completion").under(&[LateSendCompletion]),
    fails("empty_event", "an event came, and the CQ is empty").under(&[EmptyEvent]),
    fails("paced_sender", "in use until completions are polled").under(&[LateAck]),
    fails("early_message", "a message came before ESTABLISHED").under(&[LateCmEvent]),
    fails("late_flush", "not yet flushed at DISCONNECTED").under(&[LateRecvCompletion]),
    fails("late_async_event", "a flush came before any asynchronous").under(&[LateAsyncEvent]),
    fails("sleep_for_peer", "had no receive posted, and rnr_retry is 0").under(&[Deschedule]),
    fails("one_per_event", "no event announced")
        .by(LateWakeup, "server", "ibv_get_cq_event")
        .at("host.wait(")
        .under(&[Stall, LateRecvCompletion]),
    fails("wrong_pd", "another PD").by(BadLocalKey, "client", "ibv_post_send").at("post_send("),
    fails("stale_rkey", "is stale").by(BadRemoteKey, "client", "ibv_post_send").at("post_send("),
    fails("cq_for_one_poll", "all 4 entries")
        .by(CqOverrun, "server", "ibv_create_cq")
        .at("create_cq("),
    fails("cq_for_sends", "16 entries, and its queues hold 32")
        .by(CqTooSmall, "client", "ibv_create_cq")
        .at("create_cq("),
    fails("unsignaled", "all 8 send slots")
        .by(NothingSignaled, "client", "ibv_post_send")
        .at("post_send("),
    fails("stale_lid", "LID_CHANGE").by(StaleAddress, "client", "ibv_create_ah").at("create_ah("),
    fails("long_datagram", "MTU is 1024")
        .by(DatagramTooLarge, "client", "ibv_post_send")
        .at("post_send("),
    fails("join_only", "no QP was ever attached")
        .by(JoinedNotAttached, "server", "rdma_join_multicast")
        .at("join_multicast("),
    fails("attach_only", "never joined")
        .by(AttachedNotJoined, "server", "ibv_attach_mcast")
        .at("attach_multicast("),
    fails("no_rejoin", "lost at 20ms")
        .by(NoRejoin, "server", "rdma_join_multicast")
        .at("let member = host.join_group("),
];

pub const C: &[Case] = &[
    fails("arm_race", "came before it was armed")
        .by(LostWakeup, "server", "ibv_get_cq_event")
        .under(&[LateArm]),
    fails("short_poll", "sleeps for ever")
        .by(LostWakeup, "server", "ibv_get_cq_event")
        .under(&[ShortPoll]),
    fails("early_reuse", "changed before their SEND")
        .by(BufferChanged, "client", "ibv_post_send")
        .under(&[LateRead]),
    fails("shared_slot", "two threads sent from one buffer").under(&[Preempt]),
    fails("flushed_opcode", "was taken for a send"),
    fails("grh_garbage", "a sender that is not the client").on("link_layer", "roce"),
    fails("one_receive_buffer", "overlap").by(BuffersOverlap, "server", "ibv_post_recv"),
    fails("freed_receive", "no longer mapped").by(MemoryUnmapped, "client", "munmap"),
    fails("stale_cache", "no longer mapped").by(MemoryUnmapped, "client", "munmap"),
    fails("early_dereg", "still needed it").by(MemoryDeregistered, "client", "ibv_dereg_mr"),
    fails("brief_region", "still needed it")
        .by(MemoryDeregistered, "client", "ibv_dereg_mr")
        .under(&[EarlyDereg]),
    fails("reply_in_rtr", "still in RTR").by(PostBeforeRts, "server", "ibv_post_send"),
    fails("unacked_events", "never acknowledged").by(BlockedDestroy, "server", "ibv_destroy_cq"),
    fails("own_psn", "rq_psn").by(MismatchedEnds, "client", "ibv_modify_qp"),
    fails("read_depth", "max_dest_rd_atomic 1").by(EndsDisagree, "client", "ibv_modify_qp"),
    fails("constant_mtu", "MTU is 1024")
        .by(PathMtuTooLarge, "client", "ibv_modify_qp")
        .on("mtu", "1024"),
    fails("lid_only", "GRH").by(BadAddress, "client", "ibv_modify_qp").on("link_layer", "roce"),
    fails("accept_first", "no receive posted").by(AcceptWithoutReceive, "server", "rdma_accept"),
    fails("slow_repost", "655 ms").by(RnrStall, "server", "rdma_accept"),
    fails("grh_room", "needs 104").by(NoRoomForGrh, "server", "ibv_post_recv"),
    fails("busy_pd", "3 PDs").by(Leak, "client", "ibv_alloc_pd"),
    fails("silent_fallback", "programs on 2 hosts")
        .by(IdleFabric, "server", "ibv_open_device")
        .on("link_layer", "roce"),
    fails("evicted_qp", "a double free").by(UseAfterDestroy, "client", "ibv_destroy_qp"),
    fails("early_ah", "before its SEND").by(AhDestroyed, "client", "ibv_destroy_ah"),
    fails("freed_request", "then filled it").by(BufferFreed, "client", "free"),
    fails("marked_receive", "written by the CPU").by(DestinationChanged, "server", "ibv_post_recv"),
    fails("early_look", "the CPU must not read it"),
    fails("retry_in_error", "it is in ERR").by(PostInError, "client", "ibv_post_send"),
    fails("undrained_qp", "1 completion(s)").by(OrphanedCompletions, "client", "ibv_destroy_qp"),
    fails("stale_timewait", "TIMEWAIT_EXIT").by(StaleCmEvent, "client", "rdma_disconnect"),
    fails("fork_neighbour", "region of 64 bytes").by(WithheldPage, "client", "fork"),
    fails("torn_record", "may be torn: the 256 bytes").under(&[TornRead]),
    fails("header_flag", "was torn: the first of its 512 bytes").under(&[TornWrite]),
    fails("relaxed_flag", "has RELAXED_ORDERING").under(&[ReorderedWrite]),
    fails("late_unreachable", "fetched a late").under(&[LateCmError]).on("link_layer", "roce"),
];

/// Checks every case, so that one run shows all that fail.
#[track_caller]
pub fn check_each<'a>(
    cases: impl IntoIterator<Item = &'a Case>,
    check: impl Fn(&Case) -> Result<(), String>,
) {
    let complaint = |case: &Case| check(case).err().map(|why| format!("{}: {why}", case.name));
    let complaints: Vec<_> = cases.into_iter().filter_map(complaint).collect();
    assert!(complaints.is_empty(), "{}", complaints.join("\n\n"));
}

/// Runs seeds until one fails as `is_expected` says. Otherwise it shows what did fail.
pub fn catch<Failure: std::fmt::Display>(
    run: impl Fn(u64) -> Option<Failure>,
    is_expected: impl Fn(&Failure) -> bool,
) -> Result<(), String> {
    let mut other = None;
    for failure in (1..=crate::SEEDS_TO_CATCH).filter_map(run) {
        if is_expected(&failure) {
            return Ok(());
        }
        other.get_or_insert(failure);
    }
    Err(other.map_or("no seed failed".into(), |other| format!("it failed only so: {other}")))
}
