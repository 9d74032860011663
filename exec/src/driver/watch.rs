//! A turn in which the thread is traced, to see its signals or for the debugger. Nothing here gives
//! way, so simulated time stands still while the thread is stopped.

use libc::{SIGSEGV, SIGTRAP, SYS_rt_sigreturn};

use crate::debugger::{Debugger, Event};
use crate::os::ptrace::Registers;
use crate::signals::crash_name;
use crate::spin::SpinDetector;
use crate::stack::Trace;
use crate::syscall::{emulated_len, is_crash};
use crate::thread::Thread;
use crate::tracee::{Abort, Result};

const SYSCALL: [u8; 2] = [0x0F, 0x05];

#[inline]
pub(super) fn is_wanted(Thread { run, process, .. }: &Thread) -> bool {
    run.options.inspection.sees_signals
        || run.debugger.as_ref().is_some_and(|debugger| debugger.may_want(process))
}

/// As [`SpinDetector::run`].
#[cold]
pub(super) fn run(
    thread: &Thread,
    spins: &mut SpinDetector<'_>,
    mut result: Option<i64>,
) -> Result<()> {
    // No breakpoint may cut this short, or the run would be another.
    if spins.feed_starving(&mut result)? {
        return Ok(());
    }
    let (run, tracee) = (&thread.run, &thread.tracee);
    let debugger = run.debugger.as_ref().filter(|it| it.begin_turn(&thread.process, &run.machine));
    let ran = loop {
        let debugger = debugger.filter(|debugger| debugger.is_wanted());
        if let Some(debugger) = debugger
            && let Err(abort) = prepare(thread, debugger, result.is_some())
        {
            break Err(abort);
        }
        tracee.watch(debugger.and_then(Debugger::connection));
        let ran = spins.run(result.take());
        let hit = debugger.and_then(|debugger| debugger.lift_traps(tracee));
        match ran {
            Err(Abort::Diverted) => {}
            ran => break ran,
        }
        if let Err(abort) = on_stop(thread, debugger, hit) {
            break Err(abort);
        }
    };
    let unwatched = tracee.unwatch();
    debugger.inspect(|debugger| debugger.end_turn(tracee));
    ran.and(unwatched)
}

/// Makes the stops and steps that need no run, and then sets the traps.
fn prepare(thread: &Thread, debugger: &Debugger, awaits_result: bool) -> Result<()> {
    let (tracee, task) = (&thread.tracee, &thread.task);
    while debugger.wants_stop(task) {
        let registers = tracee.is_held().then(|| tracee.registers()).transpose()?;
        let next = match registers {
            None => tracee.call().ip,
            // It has yet to come back from the kernel.
            Some(it) if awaits_result || it.orig_rax != u64::MAX => it.rip,
            Some(_) if !debugger.is_stepping(task) || debugger.has_news(task) => {
                stop(thread, debugger, Event::Arrived);
                continue;
            }
            Some(it) => match leaves_program(thread, &it) {
                Some(len) => it.rip + len as u64,
                None if tracee.step()? => {
                    stop(thread, debugger, Event::Arrived);
                    continue;
                }
                None => {
                    on_stop(thread, Some(debugger), None)?;
                    continue;
                }
            },
        };
        debugger.set_traps(task, Some(next));
        return Ok(());
    }
    debugger.set_traps(task, None);
    Ok(())
}

/// The length of the next instruction, if it may come to the scheduler, and so cannot be stepped.
fn leaves_program(thread: &Thread, registers: &Registers) -> Option<usize> {
    let is_call = thread.memory().read(registers.rip) == Ok(SYSCALL);
    let is_call = is_call && registers.rax != SYS_rt_sigreturn as u64;
    is_call.then_some(SYSCALL.len()).or_else(|| emulated_len(thread, registers.rip))
}

/// `hit` is the trap just before the thread's next instruction, if there was one.
fn on_stop(thread: &Thread, debugger: Option<&Debugger>, hit: Option<u64>) -> Result<()> {
    let (tracee, process) = (&thread.tracee, &thread.process);
    let (signal, registers) = (tracee.see_signal(), tracee.registers()?);
    if let (SIGTRAP, Some(debugger), Some(rip)) = (signal, debugger, hit) {
        tracee.discard_signal();
        tracee.set_registers(&Registers { rip, ..registers })?;
        stop(thread, debugger, Event::Trapped(rip));
    } else if crash_name(signal).is_some()
        && (signal != SIGSEGV || emulated_len(thread, registers.rip).is_none())
    {
        debugger.inspect(|debugger| stop(thread, debugger, Event::Signalled(signal)));
        if is_crash(thread, tracee.see_signal()) {
            thread.run.note_crash(process, signal, Trace::at(process, thread.memory(), &registers));
        }
    }
    Ok(())
}

fn stop(thread: &Thread, debugger: &Debugger, event: Event) {
    thread.process.group.tree.pass_on_new_output(true);
    debugger.stop(&thread.task, event, &thread.run.report);
}
