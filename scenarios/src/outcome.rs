//! The ways in which a workload ends, and what it counts.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! outcomes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub(crate) enum Outcome {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
            /// The run was stopped before the workload ended.
            #[serde(rename = "interrupted")]
            Interrupted,
        }

        impl Outcome {
            /// Those that a scenario may expect.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for Outcome {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name,)*
                    Self::Interrupted => "interrupted",
                })
            }
        }
    };
}

outcomes! {
    #[default]
    Ok = "ok",
    RetryExceeded = "retry_exceeded",
    RnrRetryExceeded = "rnr_retry_exceeded",
    Rejected = "rejected",
    Unreachable = "unreachable",
    Disconnected = "disconnected",
    MessageTooLarge = "message_too_large",
    MtuTooSmall = "mtu_too_small",
    /// A verbs or connection manager call returned an error.
    CallFailed = "call_failed",
    /// The device failed or was removed, or it put a queue into error.
    DeviceError = "device_error",
    Crashed = "crashed",
    Timeout = "timeout",
    /// Anything else, such as a message that arrived damaged.
    Failed = "failed",
}

/// What workloads count, summed over their participants.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

impl Counter {
    pub const COUNT: usize = Self::Eager as usize + 1;
}
