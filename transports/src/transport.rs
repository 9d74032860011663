//! The face that every transport shows to its application.

use verbsim_verbs::{Instant, Waitable};

use crate::Result;

/// What all the transports have in common.
pub trait Transport: Waitable {
    /// What it tells its caller.
    type Event;

    /// Does the work that is due, and gives the next event if there is one. It never waits.
    ///
    /// An error means that the transport as a whole has stopped, as when its device is removed. It
    /// has by then given out its remaining events and released its device objects, and every later
    /// call gives the same error.
    fn poll(&mut self) -> Result<Option<Self::Event>>;

    /// Blocks until there is an event, or gives `None` at the deadline.
    fn wait_until(&mut self, deadline: Instant) -> Result<Option<Self::Event>>
    where
        Self: Sized,
    {
        loop {
            let event = self.poll()?;
            if event.is_some() || self.context().now() >= deadline {
                return Ok(event);
            }
            self.context().wait(&[self], Some(deadline))?;
        }
    }

    /// Blocks until there is an event.
    fn wait(&mut self) -> Result<Self::Event>
    where
        Self: Sized,
    {
        loop {
            if let Some(event) = self.poll()? {
                return Ok(event);
            }
            self.context().wait(&[self], None)?;
        }
    }
}

/// Makes a [`Transport`] of a tuple struct around a [`Driver`](crate::driver::Driver).
macro_rules! transport {
    ($name:ident, $event:ty) => {
        impl $crate::Transport for $name {
            type Event = $event;

            fn poll(&mut self) -> $crate::Result<Option<$event>> {
                self.0.poll()
            }
        }

        impl verbsim_verbs::Waitable for $name {
            fn context(&self) -> &verbsim_verbs::Context {
                self.0.set().context()
            }

            fn wait_source(&self) -> verbsim_verbs::raw::WaitSource {
                self.0.set().wait_source()
            }
        }
    };
}
pub(crate) use transport;
