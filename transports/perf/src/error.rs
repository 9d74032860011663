//! Why a measurement could not be made.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The result of a measurement.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who is at fault, and a sentence that says how.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
pub enum Error {
    /// What was asked for is impossible, here or anywhere.
    Plan(String),
    /// One of the machines is not set up for it.
    Environment(String),
    /// A call, the fabric or the peer failed.
    Failed(String),
}

impl Error {
    /// The same error, with `context` before its sentence.
    pub(crate) fn within(mut self, context: impl fmt::Display) -> Self {
        let (Self::Plan(text) | Self::Environment(text) | Self::Failed(text)) = &mut self;
        *text = format!("{context}: {text}");
        self
    }

    /// The same error, with `more` after its sentence.
    pub(crate) fn followed_by(mut self, more: impl fmt::Display) -> Self {
        let (Self::Plan(text) | Self::Environment(text) | Self::Failed(text)) = &mut self;
        *text = format!("{text}; {more}");
        self
    }
}

impl std::error::Error for Error {}

impl From<verbsim_verbs::Error> for Error {
    fn from(error: verbsim_verbs::Error) -> Self {
        (if error.is_environment() { Self::Environment } else { Self::Failed })(error.to_string())
    }
}

impl From<verbsim_verbs::Refused> for Error {
    fn from(refused: verbsim_verbs::Refused) -> Self {
        refused.error.into()
    }
}
