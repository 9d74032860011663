//! The kinds of legal but awkward timing: how often each happens, and for how long.

use std::str::FromStr;
use std::time::Duration;

use super::Draw;
use crate::SimError;

macro_rules! quirks {
    ($($(#[$doc:meta])* $quirk:ident $name:literal, $first:literal, $least:literal, $micros:literal;)*) => {
        verbsim_abi::named! {
            /// A kind of timing that hardware may show, but seldom does. It parses from its name.
            /// [`Fault::timing`](crate::Fault::timing) brings them about.
            #[non_exhaustive]
            pub enum Quirk { $($(#[$doc])* $quirk = $name,)* }
        }

        impl Quirk {
            /// Its chance at first, and the least that this falls to.
            pub(crate) fn rates(self) -> (f64, f64) {
                match self {
                    $(Self::$quirk => ($first, $least),)*
                }
            }

            pub(crate) fn longest(self) -> Duration {
                match self {
                    $(Self::$quirk => Duration::from_micros($micros),)*
                }
            }
        }
    };
}

// Draws depend on a quirk's place in this list, so a new one goes last.
quirks! {
    /// After a call, the thread loses the processor for up to 30 µs.
    Stall "stall", 0.12, 0.002, 30;
    /// After a call, the thread loses the processor for up to a millisecond.
    Deschedule "deschedule", 0.03, 0.0001, 1000;
    /// Arming a CQ takes effect up to 100 µs late, so a completion can land first.
    LateArm "late_arm", 0.25, 0.01, 100;
    /// Arming a CQ that holds entries raises an event at once, which leads to an empty CQ once
    /// those are polled.
    EmptyEvent "empty_event", 0.4, 0.05, 0;
    /// A poll returns fewer completions than are there, and at least one.
    ShortPoll "short_poll", 0.4, 0.05, 0;
    /// The adapter fetches a send, and reads its buffer, up to 10 µs after the post.
    LateRead "late_read", 0.25, 0.005, 10;
    /// An ACK waits up to 8 µs for later ones to merge with.
    LateAck "late_ack", 0.2, 0.01, 8;
    /// A send's completion is up to 200 µs late. Those behind it then come in a burst.
    LateSendCompletion "late_send_completion", 0.2, 0.002, 200;
    /// A receive's completion is up to 10 µs late, or 200 µs if it is an error or a flush.
    LateRecvCompletion "late_recv_completion", 0.2, 0.01, 200;
    /// A CM event is up to 500 µs late, so data and other ids' events pass it.
    LateCmEvent "late_cm_event", 0.25, 0.02, 500;
    /// An asynchronous event is up to 500 µs late.
    LateAsyncEvent "late_async_event", 0.3, 0.05, 500;
    /// At a synchronisation point of an unmodified program, such as a lock, the thread loses the
    /// processor for up to 200 µs.
    Preempt "preempt", 0.5, 0.002, 200;
    /// The responder reads some cache lines of a READ up to 5 µs before the others.
    TornRead "torn_read", 0.3, 0.02, 5;
    /// The last cache lines of a WRITE land up to 5 µs after the others.
    TornWrite "torn_write", 0.3, 0.02, 5;
    /// A WRITE's last cache line, and perhaps its first, land up to 5 µs before the others. That takes a region with
    /// relaxed ordering, where later WRITEs may pass it too, or a device that promises no order.
    ReorderedWrite "reordered_write", 0.3, 0.02, 5;
    /// On RoCE, the end that connected gets `UNREACHABLE` up to 500 µs after the connection is
    /// established, and the connection goes on working. Linux does so when a neighbour entry changes.
    /// It comes only from a fault that [names](crate::Fault::quirks) it.
    LateCmError "late_cm_error", 0.4, 0.02, 500;
    /// A region's keys are void from the start of its deregistration, and not from the end.
    EarlyDereg "early_dereg", 0.4, 0.05, 0;
}

/// For so many occasions a quirk keeps its first rate. Races show early, and a long program must
/// still meet its deadlines.
const EARLY_OCCASIONS: f64 = 8.0;

impl Quirk {
    /// Its chance on its `nth` occasion. One quirk can hide the race that another would show, so
    /// each seed leaves some out and doubles others.
    #[inline]
    pub(crate) fn chance(self, fault: Draw, nth: u64) -> f64 {
        let weight = [0.0, 1.0, 1.0, 2.0][fault.and(self as u64).up_to(3) as usize];
        weight * self.usual_chance(nth)
    }

    /// The same before a seed has weighted it.
    #[inline]
    pub(crate) fn usual_chance(self, nth: u64) -> f64 {
        let (first, least) = self.rates();
        (first * EARLY_OCCASIONS / nth as f64).clamp(least, first)
    }
}

impl FromStr for Quirk {
    type Err = SimError;

    fn from_str(name: &str) -> Result<Self, SimError> {
        Self::ALL.iter().copied().find(|quirk| quirk.name() == name).ok_or_else(|| {
            let known = Self::ALL.iter().map(|quirk| quirk.name()).collect::<Vec<_>>().join(", ");
            SimError::Config(format!("no timing is called \"{name}\"; use one of {known}"))
        })
    }
}
