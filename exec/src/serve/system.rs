//! Requests about threads, time and file descriptors.

use std::time::Duration;

use verbsim_dropin::protocol::system::*;
use verbsim_sim::guest::{Pause, Span};
use verbsim_verbs::raw::CqHandle;
use verbsim_verbs::{Errno, Error, Instant, Result};

use super::{Call, Serve};
use crate::channels::wait_source;
use crate::os;
use crate::thread::State;

const LEAST_BACK_OFF: Duration = Duration::from_micros(5);
/// A thread that only reads the clock may be at work, so its time must not run away.
const CLOCK_BACK_OFF: [Duration; 2] = [Duration::from_nanos(250), Duration::from_millis(1)];
/// Long enough for a woken thread to run first.
const LOCK_HANDOVER: Duration = Duration::from_nanos(500);
const EXIT_TIME: Duration = Duration::from_micros(20);
/// How often a new program looks whether those before it are at rest, and for how long.
const START_POLL: Duration = Duration::from_micros(20);
const REAL_START_POLL: Duration = Duration::from_millis(10);
const LONGEST_START: Duration = Duration::from_secs(1);

dispatch!(
    Idle,
    Yield,
    Flush,
    Consumed,
    Unlocked,
    Survey,
    Hello,
    Exiting,
    Watch,
    Unwatch,
    CreateTimer,
    DefineTimer,
    GetTimer,
    SetTimer,
    Remap,
    Unsupported,
    Unreplayable,
    MoveToHost,
    InjectFault,
);

impl Call<'_> {
    fn take_time(&self, time: Duration) {
        self.machine().spend_until(self.machine().now() + time);
        self.machine().catch_up();
    }

    /// Whether a process that was started before this one has yet to come to rest.
    fn has_starter_ahead(&self) -> bool {
        let (run, watcher) = (self.run, self.run.watcher.borrow());
        let is_busy = |pid| {
            let threads = run.threads.borrow();
            threads.iter().any(|it| it.process.pid == pid && it.state.get() == State::Busy)
        };
        run.processes.borrow().iter().filter(|other| other.rank < self.process.rank).any(|other| {
            if !run.is_virtual() && !watcher.is_running(other.pid) && !is_busy(other.pid) {
                other.is_starting.set(false);
            }
            other.is_starting.get()
        })
    }

    fn open_pipe(&self, fd: i32) -> Result<std::fs::File> {
        os::open_pipe_of(self.thread.tid, fd).map_err(pipe_error)
    }
}

fn pipe_error(error: std::io::Error) -> Error {
    let errno = error.raw_os_error().map_or(Errno::EINVAL, Errno);
    Error::new(errno, format!("cannot open the program's pipe: {error}"))
}

impl Serve for Hello {
    fn serve(self, call: &Call<'_>) -> Result<Welcome> {
        let (machine, real_clock) = (call.machine(), !call.run.is_virtual());
        let began = machine.now();
        while self.is_new_program && machine.now() - began < LONGEST_START {
            // On the real clock, an earlier program may not even have joined yet.
            if real_clock && call.process.rank.0 > 0 {
                call.take_time(REAL_START_POLL);
            }
            if !call.has_starter_ahead() {
                break;
            }
            call.take_time(START_POLL.max((machine.now() - began) / 16));
        }
        Ok(Welcome { seed: call.process.seed, real_clock })
    }
}

impl Serve for Flush {
    fn serve(self, _: &Call<'_>) -> Result<()> {
        Ok(())
    }
}

impl Serve for Survey {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.thread.run.signal(|| ());
        Ok(())
    }
}

impl Serve for Yield {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.machine().catch_up();
        Ok(())
    }
}

impl Serve for Unlocked {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.thread.stir_siblings();
        call.take_time(LOCK_HANDOVER);
        Ok(())
    }
}

impl Serve for Idle {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        let (thread, machine) = (call.thread, call.machine());
        if thread.idle_since.replace(Some(self.since)) != Some(self.since) {
            thread.stir_siblings();
        }
        let why = match self.what {
            What::Cq(handle) => Pause::PollsCq(CqHandle(handle)),
            What::Events(source) => Pause::PollsEvents(wait_source(source)),
            What::FullQueue => Pause::PollsFullQueue,
            What::Memory => Pause::PollsMemory,
            What::Lock => Pause::Locks,
            What::Clock | What::Other => Pause::Polls,
        };
        if self.what == What::Memory {
            call.run.last_spin.set(Some(call.run.turns.get()));
        }
        if let What::Cq(_) = self.what {
            machine.spend_until(machine.now() + call.process.verbs.moderation(call.guest()));
        }
        thread.come_to_rest(State::Idle(self.what));
        let (turns, writes) = (call.run.turns.get(), call.process.memory.get().writes);
        loop {
            let deadline = machine.now() + back_off(&self, machine.now());
            call.guest().pause(why.clone(), deadline);
            // Memory stays as it is until a thread runs or the adapter writes.
            let is_unchanged = machine.fabric_time() >= deadline
                && call.process.memory.get().writes == writes
                && call.run.turns.get() == turns
                && thread.state.get() == State::Idle(What::Memory);
            if !is_unchanged {
                break;
            }
        }
        if thread.state.get() != State::Gone {
            thread.state.set(State::Busy);
        }
        Ok(())
    }
}

fn back_off(idle: &Idle, now: Instant) -> Duration {
    let share = (now - Instant::from_nanos(idle.since)) / idle.divisor.clamp(1, 256);
    match idle.what {
        What::Clock => share.clamp(CLOCK_BACK_OFF[0], CLOCK_BACK_OFF[1]),
        _ => share.max(LEAST_BACK_OFF),
    }
}

impl Serve for Exiting {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.is_exiting.set(true);
        call.take_time(EXIT_TIME);
        Ok(())
    }
}

impl Serve for Watch {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.guest().is_ready(wait_source(self.source))?;
        let (pipe, wakes) = (call.open_pipe(self.fd)?, call.run.watcher.borrow().wakes.clone());
        call.process.channels.borrow_mut().watch(self.source, pipe, wakes);
        Ok(())
    }
}

impl Serve for Unwatch {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.channels.borrow_mut().forget(self.source);
        Ok(())
    }
}

impl Serve for Consumed {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.channels.borrow_mut().consumed(self.source);
        Ok(())
    }
}

impl Serve for CreateTimer {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.timers.borrow_mut().add_fd(call.open_pipe(self.fd)?).map_err(pipe_error)
    }
}

impl Serve for DefineTimer {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.timers.borrow_mut().define(Timer::Posix(self.id), self.notice);
        Ok(())
    }
}

impl Serve for GetTimer {
    fn serve(self, call: &Call<'_>) -> Result<Option<Schedule>> {
        Ok(call.process.timers.borrow().get(self.timer))
    }
}

impl Serve for SetTimer {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        if !call.process.timers.borrow_mut().set(self.timer, self.schedule) {
            return Err(Error::new(Errno::EINVAL, "the timer is another process's"));
        }
        call.process.reschedule(call.run);
        Ok(())
    }
}

impl Serve for Remap {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.process.memory.get().remap(Span { addr: self.addr, len: self.len }, self.is_gone);
        Ok(())
    }
}

impl Serve for Unsupported<'_> {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.run.name_unsupported(self.call);
        Ok(())
    }
}

impl Serve for Unreplayable<'_> {
    fn serve(self, call: &Call<'_>) -> Result<()> {
        call.run.cannot_replay(call.process.pid, self.because);
        Ok(())
    }
}

impl Serve for MoveToHost<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Option<String>> {
        let mut hosts: Vec<_> = call.machine().interfaces().into_iter().map(|it| it.host).collect();
        hosts.dedup();
        if !hosts.iter().any(|host| host == self.host) {
            let (host, hosts) = (self.host, hosts.join(", "));
            return Ok(Some(format!("there is no host \"{host}\"; the run has {hosts}")));
        }
        if let Some(node) = call.run.watcher.borrow_mut().trace(call.process.pid) {
            node.host = self.host.into();
        }
        Ok(None)
    }
}

impl Serve for InjectFault<'_> {
    fn serve(self, call: &Call<'_>) -> Result<Option<String>> {
        let fault = (call.run.options.parse_fault)(self.text);
        let injected =
            fault.and_then(|fault| call.machine().inject(fault).map_err(|it| it.to_string()));
        call.machine().catch_up();
        Ok(injected.err())
    }
}
