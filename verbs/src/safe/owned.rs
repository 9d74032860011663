//! The one place where dropping a handle destroys its object.

use std::ops::{Deref, DerefMut};

use crate::{Context, Result};

/// A device object, together with all that must outlive it.
pub(crate) trait Object: Send + 'static {
    fn context(&self) -> &Context;
    fn destroy(&self) -> Result<()>;
}

/// Makes an [`Object`] of a struct with a `handle`, given the field that holds its context or its
/// protection domain, and the call that destroys it.
macro_rules! object {
    ($type:ident, $parent:ident, $destroy:ident) => {
        impl $crate::safe::owned::Object for $type {
            fn context(&self) -> &$crate::Context {
                self.$parent.context()
            }

            fn destroy(&self) -> $crate::Result<()> {
                self.$parent.context().device().$destroy(self.handle)
            }
        }
    };
}
pub(super) use object;

/// Destroys its object on drop. If that fails the adapter may still use what the object holds, so
/// all of it leaks.
#[derive(Debug)]
pub(crate) struct Owned<T: Object>(Option<T>);

const PRESENT: &str = "only dropping or disarming takes the object";

impl<T: Object> Owned<T> {
    pub fn new(object: T) -> Self {
        Self(Some(object))
    }

    /// Gives up the duty to destroy the object.
    pub fn disarm(mut self) -> T {
        self.0.take().expect(PRESENT)
    }
}

impl<T: Object> Deref for Owned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect(PRESENT)
    }
}

impl<T: Object> DerefMut for Owned<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(PRESENT)
    }
}

impl<T: Object> Drop for Owned<T> {
    fn drop(&mut self) {
        let Some(object) = self.0.take() else { return };
        if object.context().device().serves_this_thread() {
            destroy(object);
        } else {
            let context = object.context().clone();
            context.device().defer(Box::new(move || destroy(object)));
        }
    }
}

fn destroy<T: Object>(object: T) {
    if object.destroy().is_err() {
        std::mem::forget(object);
    }
}
