//! Gives each simulated thread `tracing` spans of its own, inside one that names its host.
//!
//! A subscriber keeps the entered spans by OS thread, and all of a simulation's threads share one.
//! So at each switch, one thread's spans are left and the other's are entered.

use std::time::Duration;

use tracing_core::dispatcher::{self, Dispatch};
use tracing_core::field::{Value, debug, display};
use tracing_core::span::{Attributes, Id};
use tracing_core::{Callsite, Interest, Kind, Level, LevelFilter, Metadata};
use verbsim_verbs::Instant;

/// Bounds the work with a subscriber whose current span never changes.
const DEEPEST: usize = 1024;

struct HostSpan;

static CALLSITE: HostSpan = HostSpan;
static HOST: Metadata<'static> = tracing_core::metadata! {
    name: "host",
    target: "verbsim",
    level: Level::ERROR,
    fields: &["name", "since"],
    callsite: &CALLSITE,
    kind: Kind::SPAN,
};

impl Callsite for HostSpan {
    fn set_interest(&self, _: Interest) {}

    fn metadata(&self) -> &Metadata<'_> {
        &HOST
    }
}

/// Whether this process has any subscriber.
#[inline]
pub(super) fn are_wanted() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

/// The spans of a thread that is not running, innermost first. It keeps them open.
pub(super) struct Spans {
    subscriber: Dispatch,
    ids: Vec<Id>,
}

impl Spans {
    /// Leaves every span that this OS thread is in.
    fn leave() -> Self {
        let subscriber = dispatcher::get_default(Dispatch::clone);
        let leave_one = || {
            let id = subscriber.clone_span(subscriber.current_span().id()?);
            subscriber.exit(&id);
            Some(id)
        };
        Self { ids: std::iter::from_fn(leave_one).take(DEEPEST).collect(), subscriber }
    }

    fn enter(&self) {
        self.ids.iter().rev().for_each(|id| self.subscriber.enter(id));
    }
}

impl Drop for Spans {
    fn drop(&mut self) {
        self.ids.drain(..).for_each(|id| _ = self.subscriber.try_close(id));
    }
}

/// What one simulated thread is in.
#[derive(Default)]
pub(super) struct Scope {
    /// The program's own spans, each of which a guard on its stack has entered.
    own: Option<Spans>,
    /// Its host's span, while it is the root of any of those.
    host: Option<Spans>,
}

impl Scope {
    /// Runs a thread of `host` from the time `now`, in its own spans and no other.
    #[cold]
    pub fn run<T>(&mut self, host: &str, now: Instant, run: impl FnOnce() -> T) -> T {
        let outer = Spans::leave();
        let subscriber = self.own.as_ref().unwrap_or(&outer).subscriber.clone();
        // This also undoes a default that the thread sets for itself.
        let default = dispatcher::set_default(&subscriber);
        let root = self.host.take().unwrap_or_else(|| host_span(subscriber, host, now));
        root.enter();
        self.own.take().inspect(|own| own.enter());
        let result = run();
        root.ids.iter().for_each(|id| root.subscriber.exit(id));
        let own = Spans::leave();
        self.host = (!own.ids.is_empty()).then_some(root);
        self.own = Some(own);
        drop(default);
        outer.enter();
        result
    }
}

/// No filter is asked, so a line that passes one always says where it comes from.
fn host_span(subscriber: Dispatch, host: &str, now: Instant) -> Spans {
    let field = |name| HOST.fields().field(name).expect("it is declared above");
    let (name, since) = (field("name"), field("since"));
    let (host, now) = (display(host), debug(Duration::from_nanos(now.as_nanos())));
    let values: [(_, Option<&dyn Value>); 2] = [(&name, Some(&host)), (&since, Some(&now))];
    let id = subscriber.new_span(&Attributes::new_root(&HOST, &HOST.fields().value_set(&values)));
    Spans { subscriber, ids: vec![id] }
}
