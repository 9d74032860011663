//! Plain values, shared by both layers and every backend.

/// Declares an enum that mirrors one in the C headers: the same numbers, printed by its C name.
macro_rules! c_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $value:literal => $text:literal,)* }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$doc])* #[doc(alias = $text)] $variant = $value,)*
        }

        impl $name {
            /// The variant that has this number in the C headers.
            pub const fn from_raw(raw: u32) -> Option<Self> {
                match raw {
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The number in the C headers.
            pub const fn to_raw(self) -> u32 {
                self as u32
            }
        }

        verbsim_abi::prints!(Display for $name: |it, f| f.pad(match it {
            $(Self::$variant => $text,)*
        }));
    };
}

mod address;
mod cm;
mod completion;
mod device;
mod event;
mod keys;
mod psn;
mod qp;
mod time;
mod transition;

pub use address::*;
pub use cm::*;
pub use completion::*;
pub use device::*;
pub use event::*;
pub use keys::*;
pub use psn::*;
pub use qp::*;
pub use time::*;
