//! Numbers a run's calls, and takes the stacks of those that are wanted.
//!
//! A finding holds only its call's number. A replay of the run, which is given those numbers, then
//! takes a few stacks and pays nothing for the other calls.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::rc::Rc;

use verbsim_verbs::raw::ThreadHandle;

use super::{World, backtrace};
use crate::Stack;
use crate::id::{CallSite, Caller};

/// When the stacks of posts and polls are more than this, the older half of them is dropped.
const MOST_PASSING: usize = 1 << 16;

/// The calls whose stacks a run takes.
#[derive(Debug, Clone, Default)]
pub enum Calls {
    /// None of them.
    #[default]
    None,
    /// Those with these [numbers](Stack::call).
    These(BTreeSet<u64>),
    /// All that get a program further.
    All,
}

/// Is given the running thread and the number of its call. It must not call the simulator.
pub type StackReader = Box<dyn Fn(ThreadHandle, u64) -> Option<Stack>>;

/// Where a simulation leaves its trace's hash, and the calls that its diagnosis names.
pub(crate) type Legacy = Rc<RefCell<Option<(u64, BTreeSet<u64>)>>>;

#[derive(Default)]
pub(crate) struct Stacks {
    /// Whether Rust programs have none, even in a hang.
    pub spares_rust: bool,
    pub legacy: Option<Legacy>,
    /// For unmodified programs.
    pub reader: Option<StackReader>,
    wanted: Calls,
    /// How many calls there have been, and the number of the next that may be wanted.
    count: u64,
    next: u64,
    taken: BTreeMap<u64, Stack>,
    /// Those of the taken that need not be kept for ever, oldest first.
    passing: Vec<u64>,
}

impl Stacks {
    pub fn want(&mut self, calls: Calls) {
        (self.wanted, self.next) = (calls, 0);
    }

    /// Whether any of the next so many calls is wanted.
    pub fn wants_within(&self, calls: u64) -> bool {
        match &self.wanted {
            Calls::None => false,
            Calls::These(all) => all.range(self.count + 1..=self.count + calls).next().is_some(),
            Calls::All => true,
        }
    }

    pub fn fill<'a>(&self, stacks: impl Iterator<Item = &'a mut Stack>) {
        for stack in stacks {
            stack.call().and_then(|call| self.taken.get(&call)).inspect(|it| stack.fill(it));
        }
    }
}

/// What a call came to, as far as its stack's worth goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Worth {
    /// It found nothing.
    Idle,
    /// A run may make millions like it.
    Passing,
    Lasting,
}

impl World {
    /// Makes a new call the one in hand.
    #[inline(always)]
    #[track_caller]
    pub fn begin_call(&mut self) {
        self.stacks.count += 1;
        self.env.site = Some(CallSite { line: Location::caller(), number: self.stacks.count });
    }

    /// Takes the stack of the call in hand, if that is wanted.
    #[inline(always)]
    pub fn note_stack(&mut self, caller: Caller, worth: impl FnOnce() -> Worth) {
        if self.stacks.count >= self.stacks.next {
            self.take_stack(caller, worth());
        }
    }

    #[cold]
    fn take_stack(&mut self, caller: Caller, worth: Worth) {
        let (call, stacks) = (self.stacks.count, &mut self.stacks);
        let (is_wanted, next) = match &stacks.wanted {
            Calls::None => (false, None),
            Calls::These(all) => (all.contains(&call), all.range(call + 1..).next().copied()),
            Calls::All => (worth != Worth::Idle, Some(0)),
        };
        stacks.next = next.unwrap_or(u64::MAX);
        let stack = match self.hosts.process(caller.process).program {
            _ if !is_wanted => None,
            Some(_) => stacks.reader.as_ref().and_then(|read| read(self.hosts.current(), call)),
            None => (!stacks.spares_rust).then(backtrace::capture),
        };
        let Some(stack) = stack else { return };
        stacks.taken.insert(call, stack);
        stacks.passing.extend((worth != Worth::Lasting).then_some(call));
        if stacks.passing.len() > MOST_PASSING {
            let named = self.named_calls();
            let Stacks { passing, taken, .. } = &mut self.stacks;
            let old = passing.drain(..MOST_PASSING / 2).filter(|call| !named.contains(call));
            old.for_each(|call| drop(taken.remove(&call)));
        }
    }

    /// The calls that findings, causes and refusals name.
    pub fn named_calls(&self) -> BTreeSet<u64> {
        let refused = self.refused_calls().into_iter().map(|refused| refused.stack.call());
        self.diagnosis().stacks_mut().map(|stack| stack.call()).chain(refused).flatten().collect()
    }

    pub fn leave_legacy(&self) {
        if let Some(legacy) = &self.stacks.legacy {
            legacy.replace(Some((self.env.trace.hash(), self.named_calls())));
        }
    }
}
