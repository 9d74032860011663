//! The headers' declarations, in one flat namespace as in C.

#[macro_use]
mod declare;

/// Exports what each module's `declare!` holds, and nothing else of it.
macro_rules! modules {
    ($($module:ident),*) => {
        $(mod $module; pub use $module::declared::*;)*

        /// Every declaration of this crate.
        pub fn declarations() -> impl Iterator<Item = &'static crate::manifest::Declaration> {
            [$($module::MANIFEST),*].into_iter().flatten()
        }
    };
}

modules!(cm, constants, device, extended, functions, queue, system);
