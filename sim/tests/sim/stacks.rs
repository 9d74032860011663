//! The stacks of Rust programs. Functions have names even where the build has no lines.

use verbsim_sim::search::Search;
use verbsim_sim::{Fault, Sim, SimBuilder, SimError, Stack};
use verbsim_verbs::{Context, Result};

#[inline(never)]
fn forgets_a_cq(ctx: &Context) -> Result<()> {
    ctx.create_cq(1).map(std::mem::forget)
}

#[inline(never)]
fn asks_too_much(ctx: &Context) {
    ctx.create_cq(u32::MAX).unwrap_err();
}

#[inline(never)]
fn waits_in_vain(ctx: &Context) -> Result<()> {
    ctx.create_cq(1)?.wait().map(drop)
}

#[inline(never)]
fn blunders(ctx: Context) -> Result<()> {
    asks_too_much(&ctx);
    forgets_a_cq(&ctx).and_then(|()| ctx.alloc_pd().map(drop))
}

fn start(builder: SimBuilder) -> Sim {
    let mut sim = builder.strict().build().unwrap();
    sim.host("a", blunders);
    sim
}

#[track_caller]
fn assert_starts_in(stack: &Stack, functions: &[&str]) {
    assert!(stack.len() >= functions.len(), "{stack:?}");
    for (frame, function) in stack.iter().zip(functions) {
        assert!(frame.function.as_ref().unwrap().ends_with(function), "{stack:?}");
        assert!(frame.file.as_ref().is_none_or(|file| file.ends_with("stacks.rs")), "{stack:?}");
    }
}

#[test]
fn a_run_takes_the_stacks_of_calls_only_if_asked_and_stays_the_same() {
    let [mut plain, mut asked] = [Sim::builder(), Sim::builder().stacks(true)].map(start);
    assert_eq!(plain.run(), asked.run());
    assert_eq!(plain.stats().trace_hash, asked.stats().trace_hash);
    assert!(plain.findings()[0].stack.is_empty());
    assert_starts_in(&asked.findings()[0].stack, &["forgets_a_cq", "blunders"]);
    assert_starts_in(&asked.refused_calls()[0].stack, &["asks_too_much", "blunders"]);
}

#[test]
fn a_search_replays_its_failure_for_them() {
    let found = Search::seeds(1..=2).fault(Fault::loss(0.1)).find(|builder| start(builder).run());
    let found = found.unwrap();
    let called = found.message().lines().find(|line| line.starts_with("  called at ")).unwrap();
    assert!(called.contains("forgets_a_cq, from "), "{found}");
}

#[test]
fn a_hang_says_where_each_thread_waits() {
    let mut sim = Sim::builder().build().unwrap();
    sim.host("a", |ctx| waits_in_vain(&ctx));
    let error = sim.run().unwrap_err();
    assert!(error.to_string().contains("waits_in_vain"), "{error}");
    let (SimError::Deadlock(hang) | SimError::Timeout(hang)) = error else { panic!("{error}") };
    assert_starts_in(hang.stacks(0)[0], &["waits_in_vain"]);
}
