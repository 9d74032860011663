//! How a memory window keeps its region alive.
//!
//! Only the device knows whether a window is still bound: a bind can fail, and a peer can invalidate
//! it. So the region can recall what it has lent, and let the device decide.

use std::sync::{Arc, Mutex, Weak};

use super::registration::SharedRegistration;
use crate::safe::lock;

type Slot = Mutex<Option<SharedRegistration>>;

/// A window's hold on a region. Clones share it.
#[derive(Debug, Clone)]
pub(crate) struct Lease(Arc<Slot>);

/// The leases that a region has given out.
#[derive(Debug, Default)]
pub(super) struct Leases(Mutex<Vec<Weak<Slot>>>);

impl Leases {
    pub fn grant(&self, registration: &SharedRegistration) -> Lease {
        let lease = Lease(Arc::new(Mutex::new(Some(Arc::clone(registration)))));
        let mut all = lock(&self.0);
        all.retain(|slot| slot.strong_count() > 0);
        all.push(Arc::downgrade(&lease.0));
        lease
    }

    /// Makes the leases hold the registration, or nothing. The caller holds it too, so none is the
    /// last to let go.
    pub fn fill(&self, registration: Option<&SharedRegistration>) {
        for lease in lock(&self.0).iter().filter_map(Weak::upgrade).map(Lease) {
            *lock(&lease.0) = registration.cloned();
        }
    }
}
