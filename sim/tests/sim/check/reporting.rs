//! How findings reach a test, and what they fail.

use verbsim_sim::{Rule, Severity, Sim, SimBuilder, SimError};
use verbsim_verbs::*;

use super::node::*;
use crate::fixture::{End, ms};

/// Makes the same error three times from one line and once from another. Gives the first line.
fn post_early(ctx: Context) -> u32 {
    let end = End::new(ctx, QpType::Rc);
    let line = line!() + 2;
    for _ in 0..3 {
        end.qp.post_send(SendRequest::send(Buffers::new())).unwrap_err();
    }
    end.qp.post_send(SendRequest::send(Buffers::new())).unwrap_err();
    line
}

fn run(builder: SimBuilder, program: fn(Context)) -> (Result<(), SimError>, Sim) {
    let mut sim = builder.build().unwrap();
    (sim.host("a", program).run(), sim)
}

#[test]
fn a_finding_points_at_the_users_line_and_counts_its_repeats() {
    let sim = Sim::builder().build().unwrap();
    let line = post_early(sim.context("a").unwrap());
    let findings = sim.findings();
    assert_eq!(findings.iter().map(|found| found.count).collect::<Vec<_>>(), [3, 1]);
    let rule = Rule::PostBeforeRts;
    let expected = format!(
        "error post_before_rts: a, ibv_post_send at {}:{line}: QP 0x11 is still in RESET (3 times)\n  \
         on hardware: {}\n  fix: {}",
        file!(),
        rule.on_hardware(),
        rule.fix()
    );
    assert_eq!(findings[0].to_string(), expected);
}

#[test]
fn an_error_fails_the_run_and_a_warning_only_a_strict_one() {
    let error: fn(Context) = |ctx| _ = post_early(ctx);
    let warning: fn(Context) = |ctx| std::mem::forget(ctx.alloc_pd());
    let (new, strict) = (Sim::builder, || Sim::builder().strict());
    let cases = [
        (new(), error, true, 2),
        (new(), warning, false, 1),
        (strict(), warning, true, 1),
        (strict().allow(&[Rule::Leak]), warning, false, 0),
        (strict().allow(&[Rule::Leak]), error, true, 2),
        (strict().allow(Rule::ALL), error, false, 0),
        (strict().unchecked(), error, false, 0),
    ];
    for (index, (builder, program, fails, findings)) in cases.into_iter().enumerate() {
        let (result, sim) = run(builder, program);
        assert_eq!(matches!(result, Err(SimError::Found { .. })), fails, "case {index}");
        assert_eq!(sim.findings().len(), findings, "case {index}");
    }
}

#[test]
fn a_programs_own_failure_comes_with_its_cause() {
    let program: fn(Context) = |ctx| {
        let [a, b] = [(); 2].map(|()| Node::new(ctx.clone(), QpType::Rc, 16));
        a.follow(a.plan(&b)).unwrap();
        a.post(SEND, a.sge(0, 8));
        ctx.sleep(ms(1)).unwrap();
        assert_eq!(a.poll(), [WcStatus::Success]);
    };
    let cause = "all 8 tries were dropped by a's port, because QP 0x12 there is in RESET";
    for (builder, explained) in
        [(Sim::builder().allow(Rule::ALL), true), (Sim::builder().unchecked(), false)]
    {
        let text = run(builder, program).0.unwrap_err().to_string();
        assert_eq!(text.contains(cause), explained, "{text}");
    }
}

#[test]
fn the_manual_has_every_rule_and_no_other() {
    let manual = include_str!("../../../../docs/reference/rules.md");
    let rows: Vec<_> = manual.lines().filter(|line| line.starts_with("| `")).collect();
    assert_eq!(rows.len(), Rule::ALL.len());
    for (row, rule) in rows.iter().zip(Rule::ALL) {
        let severity = if rule.severity() == Severity::Error { "error" } else { "warning" };
        assert!(row.starts_with(&format!("| `{rule}` | {severity} |")), "{row}");
        assert_eq!(rule.name().parse::<Rule>().unwrap(), *rule);
    }
}
