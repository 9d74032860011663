//! Takes the stacks of calls, crashes and hangs, and tells the debugger of them.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::rc::Rc;

use verbsim_sim::guest::Calls;
use verbsim_sim::{Hang, Stack};

use super::Run;
use crate::Crash;
use crate::process::Process;
use crate::signals::crash_name;
use crate::stack::Trace;

/// More requests than a log has room for.
const LONGEST_LOG: u64 = 1 << 15;

impl Run {
    /// Has the simulator ask for the stacks that are wanted.
    pub fn offer_stacks(self: &Rc<Self>) {
        let (calls, weak) = (self.options.inspection.calls.clone(), Rc::downgrade(self));
        let read = move |thread, call| {
            let run = weak.upgrade()?;
            let (process, task) = run.processes.stood_in_for_by(thread)?;
            // It has left a call that it only logged.
            let trace = (!task.requests.is_behind()).then(|| Trace::take(&process, &task.tracee));
            if let Calls::These(_) = run.options.inspection.calls {
                run.report.note_caller(call, process.key());
            }
            let trace = trace.flatten()?;
            run.debugger.as_ref().inspect(|debugger| debugger.note_call(&task, call));
            Some(trace.into())
        };
        self.machine.take_stacks(calls, Box::new(read));
    }

    /// Whether a call that is logged now could be one whose stack is wanted.
    #[inline]
    pub fn may_want_stack(&self) -> bool {
        !matches!(self.options.inspection.calls, Calls::None)
            && self.machine.takes_stack_within(LONGEST_LOG)
    }

    /// Notes that a signal is about to kill a process, if it is one that a bug brings.
    pub fn note_crash(&self, process: &Process, signal: c_int, trace: Trace) {
        let Some(signal) = crash_name(signal).filter(|_| process.note_crash()) else { return };
        self.report.note_crash(Crash {
            host: process.host.to_string(),
            program: process.name.clone(),
            process: process.key(),
            at: self.machine.now(),
            signal,
            stack: trace.into(),
            count: 1,
        });
    }

    /// Call it only when no thread will run again.
    pub fn locate_waits(&self, hang: &mut Hang) {
        let (all, mut stacks) = (self.processes.all(), BTreeMap::new());
        for (process, task) in all.iter().flat_map(|it| it.tasks().map(move |task| (it, task))) {
            let trace = (!task.tracee.is_running()).then(|| Trace::take(process, &task.tracee));
            stacks.extend(task.waker.handle().map(|it| it.0).zip(trace.flatten().map(Stack::from)));
        }
        hang.take_stacks(|thread| stacks.remove(&thread.0));
        self.debugger.as_ref().inspect(|debugger| debugger.stop_at_hang(&self.report));
    }
}
