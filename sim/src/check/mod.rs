//! The checker.

/// What the checker looks for.
#[derive(Debug)]
pub struct Checks;

pub(crate) struct Checker;

impl Checker {
    pub fn new(_: Checks) -> Self {
        Self
    }
}
