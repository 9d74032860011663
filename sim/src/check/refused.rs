//! The calls that were refused, each with the reason that its errno does not give.

use std::collections::BTreeMap;

use verbsim_verbs::Error;

use super::view::{View, stack_at};
use crate::RefusedCall;
use crate::id::{Caller, HostId};

/// Beyond this, a host's refusals of one call with one errno count as repeats, whatever the reason.
const MOST_REASONS: usize = 1000;

#[derive(Default)]
pub(super) struct Refusals {
    list: Vec<RefusedCall>,
    places: BTreeMap<(HostId, String, i32, String), usize>,
}

impl Refusals {
    pub fn on_refusal(&mut self, view: View<'_>, caller: Caller, name: &str, error: &Error) {
        let message = error.message();
        // A message begins with the call's name, as the Rust API knows it.
        let reason = message.split_once(": ").filter(|(short, _)| name.ends_with(short));
        let reason = reason.map_or(message, |(_, reason)| reason);
        // Those that differ only in their figures are repeats.
        let words = reason.split(' ').filter(|word| !word.contains(|it: char| it.is_ascii_digit()));
        let words = words.filter(|_| self.list.len() < MOST_REASONS).collect();
        let key = (view.host_of(caller), name.into(), error.errno().0, words);
        let place = *self.places.entry(key).or_insert(self.list.len());
        if place == self.list.len() {
            let (host, errno, at) = (view.host_name(caller).into(), error.errno(), view.now());
            let (name, call, (message, stack)) =
                (name.into(), name.parse().ok(), Default::default());
            self.list.push(RefusedCall { host, name, call, errno, message, stack, at, count: 0 });
        }
        let refused = &mut self.list[place];
        (refused.at, refused.count) = (view.now(), refused.count + 1);
        refused.stack = stack_at(view.env.site);
        reason.clone_into(&mut refused.message);
    }

    pub fn list(&self) -> Vec<RefusedCall> {
        let mut list = self.list.clone();
        list.sort_by_key(|refused| refused.at);
        list
    }
}
