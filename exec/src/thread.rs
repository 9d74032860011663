//! The simulated thread that stands in for a real one: it serves the thread's requests, lets it
//! run, and waits while it sleeps.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use verbsim_dropin::protocol::mailbox::{ANSWER, Answer, Sleep, WAKE_SIGNAL};
use verbsim_dropin::protocol::system::What;
use verbsim_dropin::protocol::{Put, Reader};
use verbsim_sim::guest::Pause;
use verbsim_verbs::raw::ThreadHandle;
use verbsim_verbs::{Errno, Instant, Result};

use crate::channels::wait_source;
use crate::log;
use crate::os::{self, Mailbox, Pid};
use crate::process::Process;
use crate::run::Run;
use crate::serve::{self, Call};

/// How far a thread may run ahead of the fabric. Catching up takes a hand-off, so it is much more
/// than for threads in this process.
const QUANTUM: Duration = Duration::from_micros(20);
/// Room for an answer's own fields.
const ANSWER_HEAD: usize = 64;
/// A thread that only hands off has its output passed on this often.
const OUTPUT_INTERVAL: u32 = 64;

pub(crate) struct Thread {
    pub run: Rc<Run>,
    pub process: Rc<Process>,
    pub tid: Pid,
    pub mailbox: Rc<Mailbox>,
    pub state: Cell<State>,
    /// How often in a row it has handed off without sleeping.
    pub streak: Cell<u32>,
    /// Whether it sleeps on a channel.
    pub awaits_fabric: Cell<bool>,
    /// The start of the idle spell that it was last parked in.
    pub idle_since: Cell<Option<u64>>,
    handle: Cell<Option<ThreadHandle>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// It runs, is due to, or is in a call.
    Busy,
    Idle(What),
    /// Not in the library: asleep in the kernel, or on the real clock, running.
    Asleep,
    Gone,
}

/// Why a simulated thread stops.
enum Stop {
    Gone,
    Overwritten,
}

#[derive(Default)]
struct Buffers {
    log: Vec<u8>,
    reply: Vec<u8>,
    news: Vec<u8>,
    answer: Vec<u8>,
}

/// Takes a thread off the run's list, however it ends.
struct Listed(Rc<Thread>);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.run.threads.borrow_mut().retain(|other| !Rc::ptr_eq(other, &self.0));
    }
}

impl Thread {
    pub fn start(
        run: &Rc<Run>,
        process: &Rc<Process>,
        tid: Pid,
        mailbox: Rc<Mailbox>,
    ) -> Option<()> {
        let thread = Rc::new(Self {
            run: Rc::clone(run),
            process: Rc::clone(process),
            tid,
            mailbox,
            state: Cell::new(State::Busy),
            streak: Cell::new(0),
            awaits_fabric: Cell::new(false),
            idle_since: Cell::new(None),
            handle: Cell::new(None),
        });
        run.threads.borrow_mut().push(Rc::clone(&thread));
        let listed = Listed(Rc::clone(&thread));
        thread.handle.set(process.guest.spawn(move || listed.live()).ok());
        thread.handle.get().map(drop)
    }

    /// Ends its sleep or its idling.
    pub fn unpark(&self) {
        if self.state.get() == State::Asleep {
            self.note_arrival();
        }
        if self.state.get() != State::Gone {
            self.state.set(State::Busy);
        }
        if let Some(handle) = self.handle.get() {
            self.run.machine.unpark(handle);
        }
    }

    /// One that comes back from a sleep which no hook saw has been running beside its waker.
    fn note_arrival(&self) {
        let (run, process) = (&self.run, &self.process);
        let waker = run.has_turn.get();
        let by_sibling = waker.0 == process.pid && waker.1 != self.tid;
        if by_sibling && !self.mailbox.has_announced_sleep() {
            run.cannot_replay(process.pid, "had two threads running at once");
        }
    }

    pub fn bury(&self) {
        self.state.set(State::Gone);
        self.unpark();
    }

    pub fn sleeps_as_expected(&self) -> bool {
        let mut bytes = Vec::new();
        self.mailbox.read_sleep(&mut bytes);
        Reader(&bytes).get::<Sleep<'_>>().is_some_and(|sleep| sleep.is_likely)
    }

    /// Notes that it is about to wait for something.
    pub fn come_to_rest(&self, state: State) {
        self.state.set(state);
        let is_at_work = |thread: &Rc<Self>| {
            Rc::ptr_eq(&thread.process, &self.process)
                && matches!(thread.state.get(), State::Busy | State::Idle(What::Clock))
        };
        if self.process.is_starting.get() && self.run.is_virtual() {
            self.process.is_starting.set(self.run.threads.borrow().iter().any(is_at_work));
        }
    }

    /// Has the other threads of its process that poll look again: it may have changed their memory.
    pub fn stir_siblings(&self) {
        for other in self.run.threads.borrow().iter() {
            let is_sibling = Rc::ptr_eq(&other.process, &self.process) && other.tid != self.tid;
            if is_sibling && matches!(other.state.get(), State::Idle(what) if what != What::Clock) {
                other.unpark();
            }
        }
    }

    fn check(&self) -> Result<(), Stop> {
        if self.state.get() == State::Gone || self.process.guest.has_ended() {
            return Err(Stop::Gone);
        }
        if self.mailbox.is_intact() { Ok(()) } else { Err(Stop::Overwritten) }
    }

    fn spend_until(&self, time: u64) -> Result<(), Stop> {
        log::spend_until(&self.run.machine, time).ok_or(Stop::Overwritten)
    }

    /// Serves what is new in the log, and gives the outcome of its last request. `before_last` is
    /// called at that request's time.
    fn replay(&self, buffers: &mut Buffers, before_last: impl Fn()) -> Result<Result<()>, Stop> {
        let Buffers { log, reply, .. } = buffers;
        self.check()?;
        self.mailbox.take_log(log).ok_or(Stop::Overwritten)?;
        let outcome = log::replay(&self.run.machine, log, |code, body, is_last| {
            if is_last {
                before_last();
            }
            reply.clear();
            serve::dispatch(&Call::new(self), code, body, reply)
        });
        outcome.ok_or(Stop::Overwritten)
    }

    fn answer(&self, outcome: Result<()>, buffers: &mut Buffers) {
        let Buffers { reply, news, answer, .. } = buffers;
        let (call, machine) = (Call::new(self), &self.run.machine);
        let errno = match outcome {
            Ok(()) if reply.len() > ANSWER.len() / 2 => Errno::ENOMEM.0,
            Ok(()) => 0,
            Err(error)
                if self.process.is_forked && error.message().ends_with("another context") =>
            {
                self.run.name_unsupported("use of an object that was inherited through fork");
                error.errno().0
            }
            Err(error) => error.errno().0,
        };
        let reply = if errno == 0 { &reply[..] } else { &[] };
        news.clear();
        let room = ANSWER.len() - ANSWER_HEAD - reply.len();
        let more_news = call.may_log() && self.process.verbs.news(&self.process.guest, news, room);
        let (now, horizon) =
            (machine.now().as_nanos(), (machine.fabric_time() + QUANTUM).as_nanos());
        answer.clear();
        Answer { now, horizon, may_log: call.may_log(), errno, reply, news, more_news }.put(answer);
        self.mailbox.answer(answer);
    }

    /// Lets the real thread go, and returns once all is at rest.
    fn release(&self, wake: impl FnOnce()) {
        let run = &self.run;
        run.synchronise_memory();
        run.watcher.borrow_mut().wake(self.tid);
        run.has_turn.set((self.process.pid, self.tid));
        run.turns.set(run.turns.get() + 1);
        let bell = self.mailbox.bell();
        wake();
        run.await_rest(Some((self, bell)), false);
    }

    /// From one hand-off to the next.
    fn take_turn(&self, buffers: &mut Buffers) -> Result<(), Stop> {
        let run = &self.run;
        let outcome = self.replay(buffers, || run.take_in())?;
        self.process.announce_events(run);
        self.check()?;
        self.release(|| self.answer(outcome, buffers));
        let mut expired = None;
        while !self.mailbox.is_asking() {
            self.streak.set(0);
            if run.is_virtual() {
                self.mailbox.take_turn_away();
                // What it logged took effect, whatever has become of it since.
                let replayed =
                    self.replay(buffers, || ()).and(self.spend_until(self.mailbox.time()));
                run.take_in();
                replayed?;
                self.stir_siblings();
            }
            if !self.sleep(&mut buffers.log, &mut expired)? {
                return Ok(());
            }
            run.lull.note_timeout(run);
            self.release(|| os::signal_thread(self.process.pid, self.tid, WAKE_SIGNAL));
        }
        self.streak.set(self.streak.get().wrapping_add(1));
        if self.streak.get().is_multiple_of(OUTPUT_INTERVAL) {
            run.pass_on_output();
        }
        Ok(())
    }

    /// Waits until the thread hands off, or says that its timeout has come first. One that has
    /// `expired` already is not waited for again: the thread is stopped, and will see the signal later.
    fn sleep(&self, bytes: &mut Vec<u8>, expired: &mut Option<u64>) -> Result<bool, Stop> {
        self.check()?;
        self.mailbox.read_sleep(bytes).ok_or(Stop::Overwritten)?;
        let sleep = Reader(bytes).get::<Sleep<'_>>();
        let sources = sleep.iter().flat_map(|sleep| sleep.sources).flatten();
        let sources: Vec<_> = sources.map(wait_source).collect();
        self.awaits_fabric.set(!sources.is_empty());
        let why = match sleep {
            _ if !sources.is_empty() => Pause::Waits(sources),
            Some(sleep) => Pause::Outside(format!("waits in {}", sleep.call).into()),
            None if self.run.is_virtual() => Pause::Outside("waits in a system call".into()),
            None => Pause::Outside("runs, or waits for something other than the fabric".into()),
        };
        let timeout = sleep.and_then(|sleep| sleep.deadline).filter(|at| Some(*at) != *expired);
        let deadline = timeout.map_or(Instant::MAX, Instant::from_nanos);
        let deadline = self.run.lull.stretch(&self.run, deadline);
        self.come_to_rest(State::Asleep);
        while !self.mailbox.is_asking() {
            self.process.guest.pause(why.clone(), deadline);
            self.check()?;
            if self.run.machine.now() >= deadline && !self.mailbox.is_asking() {
                self.state.set(State::Busy);
                *expired = timeout;
                return Ok(true);
            }
        }
        self.state.set(State::Busy);
        Ok(false)
    }
}

impl Listed {
    fn live(self) {
        let (thread, mut buffers) = (&self.0, Buffers::default());
        let stop = loop {
            if let Err(stop) = thread.take_turn(&mut buffers) {
                break stop;
            }
        };
        match stop {
            Stop::Gone => {
                thread.run.take_in();
                thread.stir_siblings();
            }
            Stop::Overwritten => {
                thread
                    .process
                    .kill(&thread.run, "overwrote the memory that it shares with verbsim");
            }
        }
    }
}
