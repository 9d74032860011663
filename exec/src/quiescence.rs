//! Waits until no real thread of a run can move by itself. Only then may the simulation.

use std::time::{Duration, Instant};

use verbsim_dropin::protocol::mailbox::PROBE_SIGNAL;

use crate::os::{self, Pid};
use crate::run::Run;
use crate::thread::Thread;

/// How soon to look again at threads that are still running. It doubles up to the longest.
const SHORTEST_NAP: Duration = Duration::from_micros(8);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// When to ask a running thread whether it spins, and when if one has before.
const FIRST_PROBE: Duration = Duration::from_millis(4);
const FIRST_PROBE_OF_SPINNER: Duration = Duration::from_micros(40);
const LONGEST_PROBE_GAP: Duration = Duration::from_millis(200);
/// The processor time after which others go on without a thread; and once that has happened.
const WATCHDOG: Duration = Duration::from_secs(5);
const WATCHDOG_AGAIN: Duration = Duration::from_millis(20);

/// One wait for threads that are running.
struct Vigil {
    began: Instant,
    nap: Duration,
    next_probe: Duration,
    /// The thread that was last seen running, and its processor time when it first was.
    suspect: Option<(Pid, Duration)>,
}

impl Run {
    /// Returns when all is at rest. `released` is the thread that has just been let go, with what
    /// its bell read before that. A `thorough` wait also finds what has begun or ended.
    pub fn await_rest(&self, released: Option<(&Thread, u32)>, mut thorough: bool) {
        if !self.is_virtual() {
            return self.glance(thorough);
        }
        if let Some((thread, bell)) = released
            && !thread.mailbox.is_asking()
        {
            thread.mailbox.await_bell(bell, self.first_look(thread));
        }
        thorough |= self.needs_thorough.take();
        let (mut vigil, mut discovered) = (None, false);
        loop {
            let bell = released.map(|(thread, _)| (thread, thread.mailbox.bell()));
            let scan = self.watcher.borrow_mut().scan(thorough);
            if let Some(running) = scan.running {
                let vigil = vigil.get_or_insert_with(|| self.vigil());
                self.keep_vigil(vigil, running, bell);
            }
            let is_asleep = released.is_some_and(|(thread, _)| !thread.mailbox.is_asking());
            if scan.running.is_some() || scan.changed {
                (thorough, discovered) = (thorough || scan.needs_thorough, false);
            } else if !thorough
                && is_asleep
                && released.is_some_and(|(it, _)| !it.sleeps_as_expected())
            {
                thorough = true;
            } else if thorough && !discovered {
                discovered = !self.watcher.borrow_mut().discover();
            } else if !thorough || !self.pass_on_output() || self.is_endless(&vigil) {
                return self.has_surveyed.set(self.has_surveyed.get() || thorough);
            }
        }
    }

    /// On the real clock nothing is waited for.
    fn glance(&self, thorough: bool) {
        if thorough | self.needs_thorough.take() {
            self.watcher.borrow_mut().scan(true);
        }
    }

    /// Whether output has gone on for so long that it may never end.
    fn is_endless(&self, vigil: &Option<Vigil>) -> bool {
        self.had_runaway.get() && vigil.as_ref().is_some_and(|it| it.began.elapsed() > WATCHDOG)
    }

    /// A thread that keeps handing off is left alone for longer, which spares setting a near timer.
    fn first_look(&self, thread: &Thread) -> Duration {
        match thread.streak.get() {
            _ if self.has_spinner() => FIRST_PROBE_OF_SPINNER,
            0..16 => SHORTEST_NAP * 16,
            _ => FIRST_PROBE + Duration::from_millis(1),
        }
    }

    /// Whether a thread has spun of late. Probes are dear, so they are early only then.
    fn has_spinner(&self) -> bool {
        const RECENT_TURNS: u64 = 16;
        self.last_spin.get().is_some_and(|turn| self.turns.get() - turn < RECENT_TURNS)
    }

    fn vigil(&self) -> Vigil {
        let next_probe = if self.has_spinner() { Duration::ZERO } else { FIRST_PROBE };
        Vigil { began: Instant::now(), nap: SHORTEST_NAP, next_probe, suspect: None }
    }

    fn keep_vigil(&self, vigil: &mut Vigil, (pid, tid): (Pid, Pid), bell: Option<(&Thread, u32)>) {
        let waited = vigil.began.elapsed();
        if waited >= vigil.next_probe {
            vigil.next_probe =
                waited + (waited * 2).clamp(FIRST_PROBE_OF_SPINNER * 4, LONGEST_PROBE_GAP);
            if self.watcher.borrow().may_probe(tid) {
                os::signal_thread(pid, tid, PROBE_SIGNAL);
            }
        }
        if vigil.nap == LONGEST_NAP {
            self.pass_on_output();
            self.check_watchdog(vigil, pid, tid);
        }
        match bell.filter(|(thread, _)| !thread.mailbox.is_asking()) {
            Some((thread, heard)) => thread.mailbox.await_bell(heard, vigil.nap),
            None => std::thread::sleep(vigil.nap),
        }
        vigil.nap = (vigil.nap * 3 / 2).min(LONGEST_NAP);
    }

    fn check_watchdog(&self, vigil: &mut Vigil, pid: Pid, tid: Pid) {
        let used = self.watcher.borrow().processor_time(tid);
        let since =
            vigil.suspect.filter(|(suspect, _)| *suspect == tid).map_or(used, |(_, since)| since);
        vigil.suspect = Some((tid, since));
        let limit = if self.had_runaway.get() { WATCHDOG_AGAIN } else { WATCHDOG };
        // Processes that keep starting others are never at rest either, though none runs for long.
        if used - since >= limit || vigil.began.elapsed() >= limit * 6 {
            self.watcher.borrow_mut().give_up_on(tid);
            self.had_runaway.set(true);
            self.cannot_replay(pid, "ran for seconds without a call, so time went on without it");
        }
    }
}
