//! Serves the requests that a thread leaves in its mailbox, and answers the last of them.

mod net;
mod system;

use verbsim_dropin::protocol;
use verbsim_verbs::{Error, Instant, Result};

use crate::serve::{call_of, cm, log};
use crate::thread::Thread;
use crate::tracee::{self, Abort};

/// Whether the program may post and poll without handing off.
#[inline]
fn may_log(thread: &Thread) -> bool {
    thread.run.is_virtual()
        && !thread.run.machine.faults_touch_calls()
        && !thread.run.may_want_stack()
}

/// Serves one entry of a log, unless it is malformed.
#[inline]
fn dispatch(thread: &Thread, code: u16, body: &[u8], reply: &mut Vec<u8>) -> Option<Result<()>> {
    let (run, process) = (&thread.run, &thread.process);
    let refusals = process.guest.refusals();
    let outcome = match code.to_be_bytes()[0] {
        protocol::system::FAMILY => system::serve(thread, code, body, reply),
        protocol::verbs::FAMILY => {
            let run = (&run.machine, &run.report, may_log(thread));
            process.verbs.serve_in_run(run, &process.guest, code, body, reply)
        }
        protocol::cm::FAMILY => cm::serve(&process.guest, code, body, reply),
        protocol::net::FAMILY => net::serve((&run.machine, &process.host), code, body, reply),
        _ => None,
    };
    if let Some(Err(error)) = &outcome
        && process.guest.refusals() == refusals
        && let Some(call) = call_of(code)
    {
        process.guest.note_refusal(call, error);
    }
    outcome
}

/// Takes in what a thread has done since it was let go. Gives the outcome of its last request.
pub(crate) fn end_turn(thread: &Thread) -> tracee::Result<Result<()>> {
    take_in(thread, false)
}

/// The same, saying whether the thread waits for that outcome.
#[inline]
pub(crate) fn take_in(thread: &Thread, is_hand_off: bool) -> tracee::Result<Result<()>> {
    let (run, process, pace) = (&thread.run, &thread.process, &thread.pace);
    if run.is_virtual() {
        pace.copy_from(&run.agent.data().pace);
        process.group.tree.pass_on_new_output(false);
        run.relay();
        run.readiness.wake_ready(&run.report);
    }
    let (now, reading) = (pace.now.get(), Instant::from_nanos(pace.latest.get()));
    let outcome = log::is_plausible(&run.machine, reading).then(|| {
        run.clock.note_reading(reading);
        let requests = &thread.task.requests;
        requests.replay(&run.machine, is_hand_off, |code, body, reply| {
            dispatch(thread, code, body, reply)
        })
    });
    let outcome = outcome.flatten().filter(|_| log::spend_until(&run.machine, now).is_some());
    thread.account_processor_time();
    outcome.ok_or_else(|| {
        let complaint =
            format!("{} overwrote the memory that it shares with verbsim", process.name);
        process.group.tree.complain(complaint);
        run.kill(process);
        Abort::Gone
    })
}

/// Leaves the answer to a thread's last request, if it waits for one. Otherwise has it ask for news,
/// if anything but itself has moved since its last answer.
#[inline]
pub(crate) fn update_mailbox(thread: &Thread, answer: Option<Result<()>>) {
    let (run, process, requests) = (&thread.run, &thread.process, &thread.task.requests);
    let version = (run.machine.fabric_time(), run.scheduler.switches());
    let Some(outcome) = answer else { return requests.outdate_unless(version) };
    if process.is_forked && outcome.as_ref().is_err_and(Error::is_foreign_object) {
        run.report.name_unsupported("use of a queue that was inherited through fork");
    }
    let news = |news: &mut _, room| process.verbs.news(&process.guest, news, room);
    requests.answer(outcome, may_log(thread).then_some(news), version);
}
