//! Running on all cores.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use verbsim_sim::search::minimise::Recorder;

use super::Search;
use crate::{Report, RunError, Scenario};

/// As much as a main thread has, so that a run needs no less here than under `run`.
const STACK: usize = 8 << 20;

impl Search<'_> {
    /// Does the tasks on several threads, and gathers their results on this one, in any order.
    /// Tasks are drawn as they are needed and results queue only briefly, so memory stays flat.
    ///
    /// A task gives `None` if the search was stopped under it. The first error ends them all.
    pub(super) fn in_parallel<T, R: Send>(
        &self,
        tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<Option<R>, RunError> + Sync,
        mut gather: impl FnMut(R),
    ) -> Result<(), RunError> {
        let jobs = self.jobs.get().min(tasks.size_hint().1.unwrap_or(usize::MAX));
        let (tasks, broken) = (Mutex::new(tasks), AtomicBool::new(false));
        let next = || match self.is_stopped() || broken.load(Ordering::Relaxed) {
            true => None,
            false => tasks.lock().unwrap_or_else(PoisonError::into_inner).next(),
        };
        let (sender, results) = crossbeam::channel::bounded(4 * jobs);
        let ended = crossbeam::scope(|scope| {
            let mut error = None;
            for _ in 0..jobs {
                let (sender, next, work) = (sender.clone(), &next, &work);
                let worker = scope.builder().stack_size(STACK).spawn(move |_| {
                    std::iter::from_fn(next).try_for_each(|task| sender.send(work(task)).ok())
                });
                if let Err(why) = worker {
                    broken.store(true, Ordering::Relaxed);
                    error = Some(RunError::Environment(format!("cannot start {jobs} jobs: {why}")));
                    break;
                }
            }
            drop(sender);
            for result in results {
                match result {
                    // A job may see Ctrl-C kill its programs before this thread has handled it.
                    _ if self.is_stopped() => {}
                    Ok(result) => result.into_iter().for_each(&mut gather),
                    Err(why) => {
                        broken.store(true, Ordering::Relaxed);
                        error.get_or_insert(why);
                    }
                }
            }
            error.map_or(Ok(()), Err)
        });
        ended.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Makes one run. Gives `None` if the search was stopped: Ctrl-C reaches the run's programs too,
    /// so what became of them then says nothing about the seed.
    pub(super) fn run(
        &self,
        scenario: &Scenario,
        recorder: Option<&Recorder>,
    ) -> Result<Option<Report>, RunError> {
        match self.run_once(scenario, recorder)? {
            // The signal may be on its way here too. A kill that comes each time is the result.
            Some(report) if report.programs.was_killed_from_outside && recorder.is_none() => {
                self.run_once(scenario, None)
            }
            report => Ok(report),
        }
    }

    fn run_once(
        &self,
        scenario: &Scenario,
        recorder: Option<&Recorder>,
    ) -> Result<Option<Report>, RunError> {
        let simulate = || scenario.simulate_quietly(recorder.cloned());
        let shares = |it: &Result<Report, _>| it.as_ref().is_ok_and(|it| it.programs.shares_files);
        let run = AssertUnwindSafe(|| match scenario.has_programs() {
            true => self.gate.pass(simulate, shares),
            false => simulate(),
        });
        let result = panic::catch_unwind(run).unwrap_or_else(|_| {
            let faults = scenario.faults.list.iter().map(|(_, fault)| format!("\n  {fault:?}"));
            let (seed, faults) = (scenario.seed, faults.collect::<String>());
            Err(RunError::Environment(format!("verbsim itself panicked under seed {seed}{faults}")))
        });
        if self.is_stopped() { Ok(None) } else { result.map(Some) }
    }
}
