//! Catching the panics of a test's many runs, without printing each.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    /// While this thread is in `catch`: where it first panicked, if it has.
    static WATCH: RefCell<Option<Option<String>>> = const { RefCell::new(None) };
}

/// Runs `body`, with a panic's message as its error. Also gives the place of the first panic, which
/// may be one that a simulated host caught.
pub(super) fn catch(
    body: impl FnOnce() -> Result<(), String>,
) -> (Result<(), String>, Option<String>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let note = |watch: &RefCell<Option<Option<String>>>| {
                let mut watch = watch.try_borrow_mut().ok()?;
                let place = watch.as_mut()?;
                *place = place.take().or_else(|| info.location().map(ToString::to_string));
                Some(())
            };
            if WATCH.try_with(note).ok().flatten().is_none() {
                usual(info);
            }
        }));
    });
    let outer = WATCH.replace(Some(None));
    let result = catch_aloud(body);
    (result, WATCH.replace(outer).flatten())
}

/// Runs `body`, with a panic's message as its error. The panic hook prints it as usual.
pub(super) fn catch_aloud(body: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Err(text.unwrap_or("a panic with no message").into())
    })
}
