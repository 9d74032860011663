//! Faults at calls: failures, and the timing of the thread that makes them.

use std::collections::BTreeMap;

use verbsim_verbs::raw::ThreadHandle;
use verbsim_verbs::{Errno, Error, Instant, Result};

use super::choose::{Awkward, Offer};
use super::spec::Effect;
use crate::decision::{Key, Subject};
use crate::host::{Caller, ProcessId, Series};
use crate::world::Core;
use crate::{Call, Quirk};

/// The call that is taking effect, and the counts that name calls in the keys of decisions.
#[derive(Default)]
pub(crate) struct Calls {
    pub current: Option<(Caller, Call)>,
    processes: Vec<ProcessPlace>,
}

struct ProcessPlace {
    incarnation: u32,
    ordinal: u32,
    threads: u32,
    /// The tally of the latest caller, and those of the others. They are kept only while a fault
    /// touches calls. The driver has one in each process that it acts for.
    latest: Option<(ThreadHandle, Box<Tally>)>,
    others: BTreeMap<ThreadHandle, Box<Tally>>,
}

/// One thread's calls. A call that finds nothing, such as an empty poll, is repeated for as long
/// as something else takes, so it and its repeats count as one.
struct Tally {
    /// The incarnation, process and thread.
    place: [u64; 3],
    finished: [u64; Call::ALL.len()],
    /// Whether the call in hand was offered a failure, and whether it has found nothing.
    could_fail: [bool; Call::ALL.len()],
    found_nothing: [bool; Call::ALL.len()],
}

impl Core {
    /// Numbers the processes that have started since it was last called.
    pub fn number_processes(&mut self) {
        while let Some(process) = self.processes.get(self.calls.processes.len()) {
            let host = &mut self.hosts[process.host];
            let incarnation = host.incarnation;
            let ordinal = host.next_ordinal(Series::ProcessesOf(incarnation));
            self.calls.processes.push(ProcessPlace {
                incarnation,
                ordinal,
                threads: 0,
                latest: None,
                others: BTreeMap::new(),
            });
        }
    }

    /// Gives a thread its place among those of its process, from 0.
    pub fn number_thread(&mut self, process: ProcessId) -> u32 {
        self.number_processes();
        let threads = &mut self.calls.processes[process.0 as usize].threads;
        std::mem::replace(threads, threads.wrapping_add(1))
    }

    /// The incarnation and the number by which keys name a process that has had a thread.
    pub(super) fn place_of(&self, process: ProcessId) -> [u64; 2] {
        let place = &self.calls.processes[process.0 as usize];
        [place.incarnation, place.ordinal].map(u64::from)
    }

    pub fn forget_calls(&mut self, process: ProcessId, thread: ThreadHandle) {
        if let Some(place) = self.calls.processes.get_mut(process.0 as usize) {
            place.latest.take_if(|(owner, _)| *owner == thread);
            place.others.remove(&thread);
        }
    }

    /// The running thread's.
    #[inline]
    fn tally(&mut self, process: ProcessId) -> &mut Tally {
        let place = self.calls.processes.get(process.0 as usize);
        let latest = place.and_then(|place| place.latest.as_ref());
        if latest.is_none_or(|(thread, _)| *thread != self.threads.current) {
            self.bring_tally_forward(process);
        }
        let latest = self.calls.processes[process.0 as usize].latest.as_mut();
        &mut latest.expect("it was just brought forward").1
    }

    #[inline(never)]
    fn bring_tally_forward(&mut self, process: ProcessId) {
        self.number_processes();
        let (current, index) = (self.threads.current, process.0 as usize);
        let known = self.calls.processes[index].others.remove(&current);
        let tally = known.unwrap_or_else(|| self.new_tally(process));
        let ProcessPlace { latest, others, .. } = &mut self.calls.processes[index];
        others.extend(latest.replace((current, tally)));
    }

    fn new_tally(&mut self, process: ProcessId) -> Box<Tally> {
        let thread = self.threads.running().ordinal.unwrap_or_else(|| self.number_thread(process));
        let [incarnation, process] = self.place_of(process);
        Box::new(Tally {
            place: [incarnation, process, thread.into()],
            finished: [0; Call::ALL.len()],
            could_fail: [false; Call::ALL.len()],
            found_nothing: [false; Call::ALL.len()],
        })
    }

    /// The key of a decision about the call in hand, and which of its kind that is.
    #[inline(always)]
    fn call_key(
        &mut self,
        caller: Caller,
        call: Call,
        subject: Subject,
        empty: bool,
    ) -> (Key, u64) {
        let (host, tally) = (self.processes[caller.process].host, self.tally(caller.process));
        let ([incarnation, process, thread], nth) =
            (tally.place, tally.finished[call as usize] + 1);
        (Key::on(host, subject, &[incarnation, process, thread, nth, empty.into()]), nth)
    }

    /// Fails a call that is about to take effect, if a fault says so.
    #[cold]
    #[inline(never)]
    pub fn offer_failure(&mut self, caller: Caller, call: Call) -> Result<()> {
        self.place_faults_so_far();
        let (now, mut result) = (self.clock.now(), Ok(()));
        let mut key = None;
        for index in 0..self.faults.list.len() {
            let fault = &self.faults.list[index];
            if !matches!(fault.spec.effect, Effect::FailCall)
                || !fault.spec.has_call(call)
                || !fault.covers(&self.devices[caller.device].ports, now)
            {
                continue;
            }
            let draw = fault.draw;
            if key.is_none()
                && std::mem::replace(
                    &mut self.tally(caller.process).could_fail[call as usize],
                    true,
                )
            {
                break;
            }
            let key = *key.insert(self.call_key(caller, call, Subject::Failure(call), false).0);
            let offer = Offer { key: &key, draw: draw.for_key(&key), weight: 1.0, ports: None };
            if self.faults.offer(index, &offer, &mut self.trace, now) && result.is_ok() {
                let fault = &mut self.faults.list[index];
                fault.hits += 1;
                self.trace.note_mishap(now);
                let errno = fault.spec.errno.unwrap_or(Errno::ENOMEM);
                self.trace.record(now, [key.host.0.into(), call as u64, errno.0 as u64]);
                result =
                    Err(Error::new(errno, format!("{call}: the fault {} failed it", fault.id)));
            }
        }
        result
    }

    /// Counts a call, and may take the processor from its thread, which gives way when it next can.
    #[cold]
    #[inline(never)]
    pub fn finish_call(&mut self, caller: Caller, call: Call, found_nothing: bool) {
        let index = call as usize;
        if found_nothing && self.tally(caller.process).found_nothing[index] {
            return;
        }
        for quirk in [Quirk::Stall, Quirk::Deschedule] {
            let (key, nth) =
                self.call_key(caller, call, Subject::AtCall(quirk, call), found_nothing);
            if let Some(awkward) = self.offer_quirk(caller.device, &key, nth) {
                self.switch_away(caller, &key, awkward.duration());
            }
        }
        let tally = self.tally(caller.process);
        tally.found_nothing[index] = found_nothing;
        if !found_nothing {
            (tally.finished[index], tally.could_fail[index]) = (tally.finished[index] + 1, false);
        }
    }

    #[inline(never)]
    fn quirk_at(&mut self, caller: Caller, call: Call, quirk: Quirk) -> Option<Awkward> {
        let (key, nth) = self.call_key(caller, call, Subject::AtCall(quirk, call), false);
        self.offer_quirk(caller.device, &key, nth)
    }

    /// Offers a quirk of the call in hand. With no timing fault, this costs one branch.
    #[inline]
    pub fn call_quirk(&mut self, caller: Caller, call: Call, quirk: Quirk) -> Option<Awkward> {
        if self.faults.has_timing { self.quirk_at(caller, call, quirk) } else { None }
    }

    /// When the adapter learns of the sends that are being posted.
    #[inline]
    pub fn doorbell_time(&mut self, caller: Caller) -> Instant {
        let now = self.thread_time();
        let late = self.call_quirk(caller, Call::PostSend, Quirk::LateRead);
        late.map_or(now, |late| now + late.duration())
    }
}
