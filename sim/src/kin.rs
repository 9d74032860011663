//! Contexts that are one open file, since a fork has copied its descriptor.

use std::collections::BTreeMap;

use crate::id::Caller;

/// For each such context that is still open, the one that opened the file.
#[derive(Default)]
pub(crate) struct Kin(BTreeMap<Caller, Caller>);

impl Kin {
    pub fn add(&mut self, parent: Caller, child: Caller) {
        let first = *self.0.entry(parent).or_insert(parent);
        self.0.insert(child, first);
    }

    #[cold]
    pub fn are_one(&self, one: Caller, other: Caller) -> bool {
        self.0.get(&one).is_some_and(|first| self.0.get(&other) == Some(first))
    }

    /// Forgets the contexts that `closes` picks. Gives each with another that keeps its file open,
    /// if there is one.
    pub fn close(&mut self, closes: impl Fn(Caller) -> bool) -> Vec<(Caller, Caller)> {
        let all = std::mem::take(&mut self.0).into_iter();
        let (closed, open): (BTreeMap<_, _>, _) = all.partition(|(context, _)| closes(*context));
        self.0 = open;
        let heir = |first| self.0.iter().find(|(_, other)| **other == first).map(|it| *it.0);
        closed.into_iter().filter_map(|(context, first)| Some((context, heir(first)?))).collect()
    }
}
