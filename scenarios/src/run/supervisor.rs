//! The `exec` workload: a participant that starts an outside program and waits for it.

use std::time::Duration;

use verbsim_exec::{Program, Status};
use verbsim_verbs::Context;

use super::programs::Programs;
use crate::Outcome;
use crate::scenario::{ExecSettings, Role};
use crate::workload::{Clock, ControlPlane, Ending, Failure, Participant, Stage};

/// How long a background program has to exit after SIGTERM, in simulated time.
const GRACE: Duration = Duration::from_secs(5);

/// Whether a program that ended by itself has passed.
fn judge(settings: &ExecSettings, status: Status) -> Result<(), Failure> {
    let (outcome, how) = match status {
        Status::Exited(code) if code == i32::from(settings.status) && !settings.background => {
            return Ok(());
        }
        Status::Exited(code) => (Outcome::Failed, format!("exited with status {code}")),
        Status::Signalled(signal) => (Outcome::Crashed, format!("was killed by signal {signal}")),
    };
    let context = match (settings.background, settings.status) {
        (true, _) => " before the other workloads had ended".into(),
        (false, 0) => String::new(),
        (false, wanted) => format!(", and status {wanted} was expected"),
    };
    Err(Failure { outcome, ..Failure::other(format!("{} {how}{context}", settings.argv[0])) })
}

/// Linux's SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, which no orderly end gives.
const FAULT_SIGNALS: [i32; 6] = [4, 5, 6, 7, 8, 11];

/// As [`participate`](crate::workload::participate), for an `exec` workload.
pub(super) fn supervise(
    control: &ControlPlane,
    role: Role,
    ctx: &Context,
    clock: Clock,
    programs: &Programs,
) -> Result<(), Failure> {
    let mut me = Participant::enter(control, role, ctx, clock)?;
    let Some(settings) = me.workload.exec() else { return Ok(()) };
    let mut program = None;
    let result = me.await_start().and_then(|go| match go {
        true => {
            let started = programs.start(role.workload, me.notifier())?;
            watch(&mut me, settings, program.insert(started))
        }
        false => Ok(()),
    });
    if let Err(failure) = &result {
        me.blame(failure);
    }
    if let Some(program) = program {
        program.terminate();
        let _ = me.wait_for(Some(ctx.now() + GRACE), |_| program.status().is_some());
        if let Some(Status::Signalled(signal)) = program.status()
            && FAULT_SIGNALS.contains(&signal)
        {
            let (host, name) = (&control.scenario.hosts[role.host].name, &settings.argv[0]);
            let cause = format!("on {host}, {name} was killed by signal {signal} as it shut down");
            let ending = Ending::failure(Outcome::Crashed, cause, ctx.now() - clock.epoch);
            control.overturn(role.workload, ending);
        }
        programs.retire(role.workload, program);
    }
    result
}

fn watch(
    me: &mut Participant<'_>,
    settings: &ExecSettings,
    program: &Program,
) -> Result<(), Failure> {
    me.reach(Stage::Ready);
    me.wait_for(None, |progress| progress.ended || program.status().is_some())?;
    if let Some(complaint) = program.complaint() {
        return Err(Failure::other(complaint));
    }
    if let Some(status) = program.status() {
        judge(settings, status)?;
        me.reach(Stage::Done);
    }
    Ok(())
}
