//! Counting each thread's calls, which names them to the faults that fail or delay calls.

use std::collections::BTreeMap;

use verbsim_verbs::Result;
use verbsim_verbs::raw::ThreadHandle;

use super::Hosts;
use crate::decision::{Key, Subject};
use crate::env::Env;
use crate::fault::QuirkDraw;
use crate::id::{Caller, HostId};
use crate::{Call, Quirk};

/// A process's tallies: that of the latest caller, and those of the others. They are kept only
/// while a fault touches calls. The driver has one in each process that it acts for.
#[derive(Default)]
pub(super) struct Tallies {
    latest: Option<(ThreadHandle, Box<Tally>)>,
    others: BTreeMap<ThreadHandle, Box<Tally>>,
}

/// One thread's calls. A call that finds nothing, such as an empty poll, is repeated for as long
/// as something else takes, so it and its repeats count as one.
struct Tally {
    host: HostId,
    /// The incarnation, process and thread.
    place: [u64; 3],
    finished: [u64; Call::ALL.len()],
    /// Whether the call in hand was offered a failure, and whether it has found nothing.
    could_fail: [bool; Call::ALL.len()],
    found_nothing: [bool; Call::ALL.len()],
}

impl Tallies {
    pub fn forget(&mut self, thread: ThreadHandle) {
        self.latest.take_if(|(owner, _)| *owner == thread);
        self.others.remove(&thread);
    }
}

impl Tally {
    /// The key of a decision about the call in hand, and which of its kind that is.
    #[inline(always)]
    fn key(&self, call: Call, subject: Subject, empty: bool) -> (Key, u64) {
        let ([incarnation, process, thread], nth) = (self.place, self.finished[call as usize] + 1);
        (Key::on(self.host, subject, &[incarnation, process, thread, nth, empty.into()]), nth)
    }
}

impl Hosts {
    /// The running thread's.
    #[inline]
    fn tally(&mut self, caller: Caller) -> &mut Tally {
        let latest = &self.processes[caller.process].tallies.latest;
        if latest.as_ref().is_none_or(|(thread, _)| *thread != self.current) {
            self.bring_tally_forward(caller);
        }
        let latest = self.processes[caller.process].tallies.latest.as_mut();
        &mut latest.expect("it was just brought forward").1
    }

    #[inline(never)]
    fn bring_tally_forward(&mut self, caller: Caller) {
        let (ordinal, process) = (self.running().ordinal, &mut self.processes[caller.process]);
        let tally = process.tallies.others.remove(&self.current).unwrap_or_else(|| {
            let thread = ordinal.unwrap_or_else(|| process.number_thread());
            Box::new(Tally {
                host: process.host,
                place: [process.place[0], process.place[1], thread.into()],
                finished: [0; Call::ALL.len()],
                could_fail: [false; Call::ALL.len()],
                found_nothing: [false; Call::ALL.len()],
            })
        });
        let Tallies { latest, others } = &mut process.tallies;
        others.extend(latest.replace((self.current, tally)));
    }

    /// Fails a call that is about to take effect, if a fault says so.
    #[cold]
    #[inline(never)]
    pub fn offer_failure(&mut self, env: &mut Env, caller: Caller, call: Call) -> Result<()> {
        let (now, ports) = (env.now(), env.topology[caller.device].ports.clone());
        env.faults.offer_failure(now, &env.topology, &mut env.trace, (call, ports), || {
            let tally = self.tally(caller);
            let is_repeat = std::mem::replace(&mut tally.could_fail[call as usize], true);
            (!is_repeat).then(|| tally.key(call, Subject::Failure(call), false).0)
        })
    }

    /// Counts a call, and may take the processor from its thread, which gives way when it next can.
    #[cold]
    #[inline(never)]
    pub fn finish_call(&mut self, env: &mut Env, caller: Caller, call: Call, found_nothing: bool) {
        let index = call as usize;
        if found_nothing && self.tally(caller).found_nothing[index] {
            return;
        }
        for quirk in [Quirk::Stall, Quirk::Deschedule] {
            let (key, nth) =
                self.tally(caller).key(call, Subject::AtCall(quirk, call), found_nothing);
            if let Some(quirk) =
                env.offer_quirk(env.topology[caller.device].ports.clone(), &key, nth)
            {
                self.switch_away(env, caller, &key, quirk.duration());
            }
        }
        let tally = self.tally(caller);
        tally.found_nothing[index] = found_nothing;
        if !found_nothing {
            (tally.finished[index], tally.could_fail[index]) = (tally.finished[index] + 1, false);
        }
    }

    /// Offers a quirk of the call in hand. With no timing fault, this costs one branch.
    #[inline]
    pub fn offer_quirk(
        &mut self,
        env: &mut Env,
        caller: Caller,
        call: Call,
        quirk: Quirk,
    ) -> Option<QuirkDraw> {
        if !env.faults.has_timing() {
            return None;
        }
        crate::seldom(|| {
            let (key, nth) = self.tally(caller).key(call, Subject::AtCall(quirk, call), false);
            env.offer_quirk(env.topology[caller.device].ports.clone(), &key, nth)
        })
    }
}
