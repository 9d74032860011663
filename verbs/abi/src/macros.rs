//! Short forms of the impls that the library's crates would derive with procedural macros.

/// Implements traits of `fmt`, a row each. `Debug for T as Display` gives a type one form for both.
#[macro_export]
macro_rules! prints {
    (Debug for $type:ty as Display) => {
        $crate::prints!(Debug for $type: |it, f| core::fmt::Display::fmt(it, f));
    };
    ($($trait:ident for $type:ty: |$it:pat_param, $f:ident| $body:expr);+ $(;)?) => {$(
        impl core::fmt::$trait for $type {
            fn fmt(&self, $f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let $it = self;
                $body
            }
        }
    )+};
}

/// Declares a builder's methods, a row each: its parameters, and the change that it makes.
#[macro_export]
macro_rules! setters {
    ($self:ident: $($(#[$meta:meta])* $name:ident($($arg:ident: $type:ty),*) => $change:expr;)*) => {$(
        $(#[$meta])*
        #[must_use = "the change is in the value that it gives"]
        pub fn $name(mut $self, $($arg: $type),*) -> Self {
            $change;
            $self
        }
    )*};
}

/// Declares an enum whose variants each have a name, which they print as.
#[macro_export]
macro_rules! named {
    ($(#[$meta:meta])* pub enum $type:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type {
            $($(#[$doc])* $variant,)*
        }

        impl $type {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that it prints as.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        $crate::prints!(Display for $type: |it, f| f.pad(it.name()));
    };
}
