//! Every object that was ever made, and what it was made from.

use std::fmt::Debug;
use std::ops::{Index, IndexMut};

use verbsim_verbs::Result;

use super::Side;
use crate::input::Input;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Qp,
    CmId,
    CmChannel,
    Mw,
    Mr,
    Ah,
    Srq,
    Cq,
    Channel,
    Pd,
}

impl Kind {
    pub const CHILDREN_FIRST: [Self; 10] = {
        use Kind::*;
        [CmId, Qp, CmChannel, Mw, Mr, Ah, Srq, Cq, Channel, Pd]
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(usize);

#[derive(Debug)]
pub struct Object {
    pub side: Side,
    pub kind: Kind,
    pub live: bool,
    pub parents: Vec<Id>,
    number: u64,
}

#[derive(Default)]
pub struct Objects(Vec<Object>);

impl Objects {
    pub fn add(&mut self, side: Side, kind: Kind, number: u64, parents: &[Id]) -> Id {
        let repeated = self.all(side, kind).any(|id| self[id].number == number);
        assert!(!repeated, "the handle of a {kind:?} was given out twice");
        self.0.push(Object { side, kind, live: true, parents: parents.into(), number });
        Id(self.0.len() - 1)
    }

    pub fn handle<H: From<u64>>(&self, id: Id) -> H {
        self[id].number.into()
    }

    /// Newest first.
    fn all(&self, side: Side, kind: Kind) -> impl Iterator<Item = Id> {
        (0..self.0.len())
            .rev()
            .map(Id)
            .filter(move |id| (self[*id].side, self[*id].kind) == (side, kind))
    }

    pub fn live(&self, side: Side, kind: Kind) -> Vec<Id> {
        self.all(side, kind).filter(|id| self[*id].live).collect()
    }

    /// The object that an event names, which must exist.
    pub fn find(&self, side: Side, kind: Kind, number: u64) -> Id {
        let found = self.live(side, kind).into_iter().find(|id| self[*id].number == number);
        found.unwrap_or_else(|| panic!("an event names {kind:?} {number}, which {side:?} lacks"))
    }

    /// Any of this side's, destroyed or not; or, rarely, the other side's.
    pub fn pick(&self, side: Side, kind: Kind, input: &mut Input<'_>) -> Option<Id> {
        let choice = usize::from(input.byte());
        let all: Vec<_> = self.all(if choice == 0xFF { side.peer() } else { side }, kind).collect();
        all.get(choice.checked_rem(all.len())?).copied()
    }

    pub fn is_usable(&self, side: Side, id: Id) -> bool {
        self[id].live && self[id].side == side
    }

    pub fn is_in_use(&self, id: Id) -> bool {
        self.0.iter().any(|object| object.live && object.parents.contains(&id))
    }

    /// The value of a call that named these objects. It may succeed only if all are usable.
    #[track_caller]
    pub fn check_call<T: Debug>(&self, side: Side, named: &[Id], result: Result<T>) -> Option<T> {
        match (named.iter().find(|id| !self.is_usable(side, **id)), result) {
            (Some(id), Ok(value)) => panic!("{side:?} used {:?}, and got {value:?}", self[*id]),
            (_, result) => result.ok(),
        }
    }
}

impl Index<Id> for Objects {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.0[id.0]
    }
}

impl IndexMut<Id> for Objects {
    fn index_mut(&mut self, id: Id) -> &mut Object {
        &mut self.0[id.0]
    }
}
