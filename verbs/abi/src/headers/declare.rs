//! The macros that declare an item and list it in the manifest, in one step.

/// A record's C type. That of `struct a in b.c` is the unnamed type of member `c` of `struct b`.
macro_rules! c_type {
    ($kind:tt $name:ident) => { stringify!($kind $name) };
    ($kind:tt $name:ident in $parent:ident $($member:ident)+) => {
        concat!("typeof((*(struct ", stringify!($parent), " *)0)", $(".", stringify!($member),)+ ")")
    };
}

macro_rules! declare {
    (
        $(records {$(
            $kind:tt $record:ident $(in $parent:ident $(.$member:ident)+)? {
                $($field:ident: $field_type:ty,)*
            }
        )*})?
        $(opaque {$($opaque:ident = $storage:ty as $c_name:literal;)*})?
        $(constants {$($constant:ident: $constant_type:ty = $value:expr;)*})?
        $(functions {$(fn $function:ident($($parameter:ty),*) $(-> $result:ty)?;)*})?
    ) => {
        #[allow(unused_imports)]
        use {core::ffi::*, $crate::headers::*, $crate::manifest};

        pub(crate) mod declared {
            #[allow(unused_imports)]
            use {core::ffi::*, $crate::headers::*};

            $($(
                #[doc = concat!("`", c_type!($kind $record $(in $parent $($member)+)?), "`.")]
                #[repr(C)]
                #[derive(Clone, Copy)]
                pub $kind $record {$(
                    #[doc = concat!("The member `", stringify!($field), "`.")]
                    pub $field: $field_type,
                )*}

                impl Default for $record {
                    #[inline]
                    #[allow(unsafe_code)]
                    fn default() -> Self {
                        // SAFETY: records hold only integers, raw pointers and optional functions.
                        unsafe { core::mem::zeroed() }
                    }
                }
            )*)?
            $($(
                #[doc = concat!("Room for a `", $c_name, "`.")]
                pub type $opaque = $storage;
            )*)?
            $($(
                #[doc = concat!("`", stringify!($constant), "`.")]
                pub const $constant: $constant_type = $value;
            )*)?
            $($(
                #[doc = concat!("The type of `", stringify!($function), "`.")]
                pub type $function = unsafe extern "C" fn($($parameter),*) $(-> $result)?;
            )*)?
        }

        pub(crate) const MANIFEST: &[manifest::Declaration] = &[
            $($(manifest::Declaration::Type {
                name: c_type!($kind $record $(in $parent $($member)+)?),
                size: size_of::<$record>(),
                align: align_of::<$record>(),
                fields: &[$(manifest::Field {
                    name: stringify!($field),
                    rust_type: stringify!($field_type),
                    offset: core::mem::offset_of!($record, $field),
                    size: size_of::<$field_type>(),
                },)*],
            },)*)?
            $($(manifest::Declaration::Type {
                name: $c_name,
                size: size_of::<$opaque>(),
                align: align_of::<$opaque>(),
                fields: &[],
            },)*)?
            $($(manifest::Declaration::Constant {
                name: stringify!($constant),
                value: $constant as i64,
            },)*)?
            $($(manifest::Declaration::Function {
                name: stringify!($function),
                signature: stringify!(fn($($parameter),*) $(-> $result)?),
            },)*)?
        ];
    };
}
