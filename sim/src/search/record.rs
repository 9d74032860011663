//! Listing a run's decisions.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use verbsim_verbs::Instant;

use crate::{Decision, Event, Observer, Switch};

/// An observer that lists the decisions which some faults took, or could have. Clones share the list.
#[derive(Debug, Clone)]
pub struct Recorder(Rc<RefCell<Record>>);

#[derive(Debug, Default)]
struct Record {
    faults: Vec<String>,
    untaken_too: bool,
    offers: Vec<Offer>,
    switches: Vec<Switch>,
    /// The ids of the other faults that had a decision to take.
    others: BTreeSet<String>,
    starts: Vec<Start>,
}

/// The start that the seed drew for a fault.
#[derive(Debug, Clone, Copy)]
pub(super) struct Start {
    pub fault: usize,
    pub at: Instant,
    /// How many packets were sent before it.
    pub packets: u64,
}

/// A decision that came up in a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Offer {
    /// Which of the recorder's faults it is for.
    pub fault: usize,
    pub decision: Decision,
    pub taken: bool,
}

impl Recorder {
    /// Lists what the faults with these ids take.
    pub(super) fn of_taken(faults: Vec<String>) -> Self {
        Self(Rc::new(RefCell::new(Record { faults, ..Record::default() })))
    }

    /// Lists all that the faults with these ids could take.
    pub(super) fn of_offered(faults: Vec<String>) -> Self {
        Self(Rc::new(RefCell::new(Record { faults, untaken_too: true, ..Record::default() })))
    }

    /// Whether a fault that it does not list drew under one of the default ids of this kind.
    pub(super) fn saw_another(&self, kind: &str) -> bool {
        let is_default =
            |id: &String| id.strip_prefix(kind).is_some_and(|n| n.parse::<u64>().is_ok());
        self.0.borrow().others.iter().any(is_default)
    }

    /// Each decision once, in the order in which they first came up.
    pub(super) fn offers(&self) -> Vec<Offer> {
        let offers = std::mem::take(&mut self.0.borrow_mut().offers);
        let mut seen = BTreeSet::new();
        let first = offers.iter().filter(|offer| seen.insert((offer.fault, &offer.decision)));
        first.cloned().collect()
    }

    pub(super) fn starts(&self) -> Vec<Start> {
        std::mem::take(&mut self.0.borrow_mut().starts)
    }

    /// The switches of threads that its faults brought about, in order.
    pub(super) fn switches(&self) -> Vec<Switch> {
        std::mem::take(&mut self.0.borrow_mut().switches)
    }
}

impl Record {
    fn follow_starts(&mut self, now: Instant, event: &Event<'_>) {
        match *event {
            Event::Drawn { fault, start: at } => {
                let fault = self.faults.iter().position(|id| id == fault);
                self.starts.extend(fault.map(|fault| Start { fault, at, packets: 0 }));
            }
            Event::Transmitted(_) => {
                self.starts.iter_mut().for_each(|start| start.packets += u64::from(now < start.at));
            }
            _ => {}
        }
    }

    /// Whether one of its faults has just taken this decision. All are offered it in a row.
    fn has_just_taken(&self, decision: &Decision) -> bool {
        let mut latest = self.offers.iter().rev().take_while(|offer| offer.decision == *decision);
        latest.any(|offer| offer.taken)
    }
}

impl Observer for Recorder {
    fn observe(&mut self, now: Instant, event: &Event<'_>) {
        self.0.borrow_mut().follow_starts(now, event);
        if let Event::Switched(switch) = *event
            && self.0.borrow().has_just_taken(&switch.decision)
        {
            self.0.borrow_mut().switches.push(switch.clone());
        }
        let Event::Offered { fault, decision, taken } = *event else { return };
        let record = &mut *self.0.borrow_mut();
        match record.faults.iter().position(|id| id == fault) {
            Some(fault) if taken || record.untaken_too => {
                record.offers.push(Offer { fault, decision: decision.clone(), taken })
            }
            None if !record.others.contains(fault) => {
                record.others.insert(fault.into());
            }
            _ => {}
        }
    }
}
