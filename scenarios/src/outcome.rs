//! The ways in which a workload ends, and what it counts.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, VariantArray};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Outcome {
    #[default]
    Ok,
    RetryExceeded,
    RnrRetryExceeded,
    Rejected,
    Unreachable,
    Disconnected,
    MessageTooLarge,
    MtuTooSmall,
    /// A verbs or connection manager call returned an error.
    CallFailed,
    /// The device failed or was removed, or it put a queue into error.
    DeviceError,
    Crashed,
    Timeout,
    /// Anything else, such as a message that arrived damaged.
    Failed,
    /// The run was stopped before the workload ended.
    Interrupted,
}

impl Outcome {
    /// Those that a scenario may expect, which is all but the last.
    pub const ALL: &[Self] = Self::VARIANTS.split_at(Self::Interrupted as usize).0;
}

/// What workloads count, summed over their participants.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumCount,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Counter {
    Sent,
    Delivered,
    Duplicates,
    OutOfOrder,
    Corrupted,
    Lost,
    Echoed,
    InRequest,
    Eager,
}
