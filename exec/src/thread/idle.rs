//! Threads that wait by polling.
//!
//! One that goes round a loop of empty polls is parked, until its next event or for a share of the
//! time that it has been idle. It then gets credit for the polls that a real core would have made
//! meanwhile, so a loop that counts its polls ends at about the right time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use verbsim_dropin::protocol::pace::Due;
use verbsim_dropin::protocol::system::What;
use verbsim_sim::guest::Pause;
use verbsim_verbs::Instant;
use verbsim_verbs::raw::CqHandle;

use super::Thread;
use crate::os::agent::CALL_WEIGHT;
use crate::serve::wait_source;

/// The share of its idle time for which a thread is parked. It is smaller for one that waits for
/// something of which no event tells, such as a time.
const BACK_OFF_DIVISOR: u32 = 8;
const FINE_BACK_OFF_DIVISOR: u32 = 32;
const LEAST_BACK_OFF: Duration = Duration::from_micros(5);
/// A thread that only reads the clock may be at work, so its time must not run away.
const CLOCK_BACK_OFF: [Duration; 2] = [Duration::from_nanos(250), Duration::from_millis(1)];

/// A shorter wait earns no credit, since it is most likely for a message that is on its way.
const SHORT_WAIT: Duration = Duration::from_micros(20);
/// What an empty poll takes, and after how many each takes longer than the last, so that a hang
/// soon reaches the run's timeout. A loop that reads the clock seldom counts its laps.
const POLLS: (Duration, u32) = (Duration::from_nanos(100), 3_000_000);
const POLLS_WITH_CLOCK: (Duration, u32) = (Duration::from_nanos(500), 1_000_000);
/// What a system call that finds nothing takes.
const EMPTY_CALL: Duration = Duration::from_nanos(250);

impl Thread {
    /// Has the other threads in its address space that poll look again: it may have changed their
    /// memory.
    pub fn unpark_pollers(&self) {
        self.process.space.pollers.unpark_all();
    }

    /// A number that tells its call on some object from others in a loop.
    pub fn poll_key(&self, object: impl Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.number(), object))
    }

    /// Notes a system call that found nothing. `what` is the simulator's object, if it looked at one.
    pub fn note_empty_poll(&self, key: u64, what: impl FnOnce() -> Option<What>) {
        if self.pace.credit.get() == 0 {
            self.run.machine.spend_until(self.run.machine.now() + EMPTY_CALL);
        }
        self.count_poll(key, what);
    }

    /// Notes a system call that changes nothing, so that a loop of them is one of polls.
    pub fn note_poll(&self, object: impl Hash) {
        self.count_poll(self.poll_key(object), || None);
    }

    fn count_poll(&self, key: u64, what: impl FnOnce() -> Option<What>) {
        self.pace.now.set(self.run.machine.now().as_nanos());
        let due = self.pace.note(What::Other(key), CALL_WEIGHT);
        self.give_way(due, || what().unwrap_or(What::Other(key)));
    }

    /// Reads the run's clock, in nanoseconds.
    pub fn read_clock(&self) -> u64 {
        let run = &self.run;
        self.pace.now.set(run.machine.now().as_nanos());
        self.pace.latest.set(run.clock.latest_reading().as_nanos());
        let (reading, due) = self.pace.read_clock(CALL_WEIGHT);
        run.clock.note_reading(Instant::from_nanos(reading));
        run.machine.spend_until(Instant::from_nanos(self.pace.now.get()));
        self.give_way(due, || What::Clock);
        run.clock.note_reading(self.time());
        self.time().as_nanos()
    }

    fn give_way(&self, due: Due, what: impl FnOnce() -> What) {
        match due {
            Due::Nothing => {}
            Due::Yield => self.yield_for(Duration::ZERO),
            Due::Park => self.park(what()),
        }
    }

    pub fn park(&self, what: What) {
        let (run, process, machine) = (&self.run, &self.process, &self.run.machine);
        let since = self.pace.idle_since.get();
        if self.idle_since.replace(Some(since)) != Some(since) {
            self.unpark_pollers();
        }
        // Descriptors were looked at when its turn ended, and polls change none.
        run.scheduler.retry_waits();
        let why = match what {
            What::Cq(handle) => Pause::PollsCq(CqHandle(handle)),
            What::Events(source) => Pause::PollsEvents(wait_source(source)),
            What::FullQueue => Pause::PollsFullQueue,
            What::Lock => Pause::Locks,
            What::Clock | What::Other(_) => Pause::Polls,
        };
        if let What::Cq(_) = what {
            machine.spend_until(machine.now() + process.verbs.moderation(&process.guest));
        }
        let began = machine.now();
        let idle = began - Instant::from_nanos(since);
        if !self.is_signalled() {
            let (waits, waker) = (what != What::Clock, &self.task.waker);
            let _polling = waits
                .then(|| (process.space.pollers.join(waker), run.processes.note_wait(process)));
            let _locking = (what == What::Lock).then(|| run.scheduler.lock_waiters.join(waker));
            process.guest.pause(why, began + self.back_off(what, idle));
        }
        self.pace.credit.set(self.credit(idle, machine.now() - began));
        self.has_paused.set(true);
        self.after_pause();
    }

    fn back_off(&self, what: What, idle: Duration) -> Duration {
        let is_blind = self.pace.polls_blindly.get() | self.pace.reads_clock.get() != 0;
        let share = idle / if is_blind { FINE_BACK_OFF_DIVISOR } else { BACK_OFF_DIVISOR };
        match what {
            What::Clock => share.clamp(CLOCK_BACK_OFF[0], CLOCK_BACK_OFF[1]),
            _ => share.max(LEAST_BACK_OFF),
        }
    }

    /// How many polls fit into a pause that follows so long a wait.
    fn credit(&self, idle: Duration, pause: Duration) -> u64 {
        let (least, count) =
            if self.pace.reads_clock.get() == 0 { POLLS } else { POLLS_WITH_CLOCK };
        let each = least.max((idle + pause) / count);
        if idle < SHORT_WAIT { 0 } else { (pause.as_nanos() / each.as_nanos()) as u64 }
    }
}
