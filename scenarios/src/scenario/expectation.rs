//! What a scenario expects of a figure in its report.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expectation {
    pub path: Vec<String>,
    pub wanted: Wanted,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Wanted {
    Exactly(Value),
    Between { min: Option<u64>, max: Option<u64> },
}

impl Wanted {
    /// The lowest number that will do, unless it is no number.
    pub fn least(&self) -> Option<u64> {
        match self {
            Self::Exactly(value) => value.as_u64(),
            Self::Between { min, .. } => Some(min.unwrap_or(0)),
        }
    }

    pub fn admits(&self, found: &Value) -> bool {
        match self {
            Self::Exactly(value) => found == value,
            Self::Between { min, max } => found.as_u64().is_some_and(|found| {
                min.is_none_or(|min| found >= min) && max.is_none_or(|max| found <= max)
            }),
        }
    }
}

verbsim_abi::prints!(Display for Wanted: |it, f| match it {
    Self::Exactly(value) => value.fmt(f),
    Self::Between { min, max: None } => write!(f, "at least {}", min.unwrap_or(0)),
    Self::Between { min: None, max: Some(max) } => write!(f, "at most {max}"),
    Self::Between { min: Some(min), max: Some(max) } => write!(f, "{min} to {max}"),
});
