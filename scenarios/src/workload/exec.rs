//! The `exec` workload: a participant that starts an outside program and waits for it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use verbsim_exec::{Command, Program, Status};
use verbsim_verbs::Context;

use super::board::Ending;
use super::{Board, Clock, Failure, Role, Seat, Stage};
use crate::Outcome;
use crate::run::Programs;

/// How long a background program has to exit after SIGTERM, in simulated time.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// Never empty.
    pub argv: Vec<String>,
    /// Added to verbsim's own.
    pub env: BTreeMap<String, String>,
    /// Taken from verbsim's own, to see whether a failure needs them.
    pub unset: Vec<String>,
    pub cwd: Option<PathBuf>,
    /// The exit status that passes.
    pub status: u8,
    pub background: bool,
}

impl Settings {
    pub fn command(&self) -> Command {
        Command {
            argv: self.argv.iter().map(Into::into).collect(),
            env: self.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            unset: self.unset.iter().map(Into::into).collect(),
            cwd: self.cwd.clone(),
            stdin: false,
        }
    }

    /// Whether a program that ended by itself has passed.
    fn judge(&self, status: Status) -> Result<(), Failure> {
        let (outcome, how) = match status {
            Status::Exited(code) if code == i32::from(self.status) && !self.background => {
                return Ok(());
            }
            Status::Exited(code) => (Outcome::Failed, format!("exited with status {code}")),
            Status::Signalled(signal) => {
                (Outcome::Crashed, format!("was killed by signal {signal}"))
            }
        };
        let context = match (self.background, self.status) {
            (true, _) => " before the other workloads had ended".into(),
            (false, 0) => String::new(),
            (false, wanted) => format!(", and status {wanted} was expected"),
        };
        Err(Failure { outcome, ..Failure::other(format!("{} {how}{context}", self.argv[0])) })
    }
}

/// Linux's SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, which no orderly end gives.
const FAULT_SIGNALS: [i32; 6] = [4, 5, 6, 7, 8, 11];

/// As [`play`](super::play), for an `exec` workload.
pub(crate) fn supervise(
    board: &Board,
    role: Role,
    ctx: &Context,
    clock: Clock,
    programs: &Programs,
) -> Result<(), Failure> {
    let mut seat = Seat::take(board, role, ctx, clock)?;
    let Some(settings) = seat.workload.exec() else { return Ok(()) };
    let mut program = None;
    let result = seat.await_start().and_then(|go| match go {
        true => {
            let started = programs.start(role.workload, seat.ringer())?;
            watch(&mut seat, settings, program.insert(started))
        }
        false => Ok(()),
    });
    if let Err(failure) = &result {
        seat.blame(failure);
    }
    if let Some(program) = program {
        program.terminate();
        let _ = seat.wait_for(Some(ctx.now() + GRACE), |_| program.status().is_some());
        if let Some(Status::Signalled(signal)) = program.status()
            && FAULT_SIGNALS.contains(&signal)
        {
            let (host, name) = (&board.scenario.hosts[role.host].name, &settings.argv[0]);
            let cause = format!("on {host}, {name} was killed by signal {signal} as it shut down");
            let ending = Ending::failure(Outcome::Crashed, cause, ctx.now() - clock.epoch);
            board.overturn(role.workload, ending);
        }
        programs.retire(role.workload, program);
    }
    result
}

fn watch(seat: &mut Seat<'_>, settings: &Settings, program: &Program) -> Result<(), Failure> {
    seat.reach(Stage::Ready);
    seat.wait_for(None, |progress| progress.ended || program.status().is_some())?;
    if let Some(complaint) = program.complaint() {
        return Err(Failure::other(complaint));
    }
    if let Some(status) = program.status() {
        settings.judge(status)?;
        seat.reach(Stage::Done);
    }
    Ok(())
}
