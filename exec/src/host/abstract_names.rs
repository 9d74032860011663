//! The aliases under which the kernel knows each host's abstract Unix sockets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

#[derive(Default)]
pub(crate) struct AbstractNames {
    /// No program sees an alias, so they differ from run to run and keep runs apart.
    secret: RandomState,
    /// What each alias that has been bound stands for.
    bound: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
}

impl AbstractNames {
    pub fn alias(&self, host: &str, name: &[u8]) -> Vec<u8> {
        let blocks =
            (0..).flat_map(|block: u8| self.secret.hash_one((host, name, block)).to_ne_bytes());
        blocks.take(name.len()).collect()
    }

    pub fn note_bound(&self, alias: Vec<u8>, name: Vec<u8>) {
        self.bound.borrow_mut().insert(alias, name);
    }

    /// The start of the name whose alias starts so.
    pub fn name_of(&self, start: &[u8]) -> Option<Vec<u8>> {
        let bound = self.bound.borrow();
        let (alias, name) = bound.range(start.to_vec()..).next()?;
        alias.starts_with(start).then(|| name[..start.len()].into())
    }

    pub fn is_empty(&self) -> bool {
        self.bound.borrow().is_empty()
    }
}
