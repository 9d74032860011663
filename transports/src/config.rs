//! How the transports declare and check their settings.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Error, Result};

/// Declares each setting once: its field, its default and its setter.
macro_rules! config {
    (
        $(#[doc = $about:literal])*
        pub struct $name:ident { $($(#[doc = $doc:literal])* $field:ident: $type:ty = $default:expr,)* }
    ) => {
        $(#[doc = $about])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            verbsim_abi::setters! { self:
                $($(#[doc = $doc])* $field($field: $type) => self.$field = $field;)*
            }
        }
    };
}

/// Refuses a setting that is out of range.
pub(crate) fn check<T: PartialOrd + Debug>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::Invalid(format!("{name} is {value:?}, and must be from {least:?} to {most:?}")))
}

/// What a timer's setting may be.
pub(crate) const INTERVALS: RangeInclusive<Duration> =
    Duration::from_micros(1)..=Duration::from_secs(3600);
