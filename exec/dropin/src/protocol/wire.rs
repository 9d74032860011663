//! Values as bytes. Decoding checks every length, since a program can overwrite what it sends.

/// Where encoded bytes go.
pub trait Sink {
    /// Appends them.
    fn bytes(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// It must have room.
impl Sink for &mut [u8] {
    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.split_off_mut(..bytes.len()).expect("there is room").copy_from_slice(bytes);
    }
}

/// The bytes that are still to be decoded.
#[derive(Debug, Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Takes the next `len` bytes, if there are so many.
    #[inline]
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    /// Decodes the next value.
    #[inline]
    pub fn get<T: Get<'a>>(&mut self) -> Option<T> {
        T::get(self)
    }
}

/// A value that can be sent.
pub trait Put {
    /// Encodes it.
    fn put(&self, sink: &mut impl Sink);
}

/// A value that can be received.
pub trait Get<'a>: Sized {
    /// Decodes it, unless the bytes are malformed.
    fn get(reader: &mut Reader<'a>) -> Option<Self>;
}

/// Something that a program asks of the coordinator.
pub trait Request: Put {
    /// Tells it from all others. The high byte is its family's.
    const CODE: u16;
    /// What comes back, unless an errno does.
    type Reply: Put + for<'a> Get<'a>;
}

/// Sends each type as another that it converts to and from.
macro_rules! sent_as {
    ($($type:ty => $wire:ty, $encode:expr, $decode:expr;)*) => {$(
        impl $crate::protocol::Put for $type {
            #[inline]
            fn put(&self, sink: &mut impl $crate::protocol::Sink) {
                let encode: fn(&Self) -> $wire = $encode;
                $crate::protocol::Put::put(&encode(self), sink);
            }
        }

        impl $crate::protocol::Get<'_> for $type {
            #[inline]
            fn get(reader: &mut $crate::protocol::Reader<'_>) -> Option<Self> {
                reader.get::<$wire>().map($decode)
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty),*) => {
        sent_as!($($type => Bytes<{ size_of::<$type>() }>,
            |it| Bytes(it.to_ne_bytes()), |it| Self::from_ne_bytes(it.0);)*);
    };
}

integers!(u8, u16, u32, u64, usize, i8, i32, i64);
sent_as!(bool => u8, |it| u8::from(*it), |it| it != 0;);

/// Bytes that are sent as they are.
struct Bytes<const N: usize>([u8; N]);

impl<const N: usize> Put for Bytes<N> {
    #[inline]
    fn put(&self, sink: &mut impl Sink) {
        sink.bytes(&self.0);
    }
}

impl<const N: usize> Get<'_> for Bytes<N> {
    #[inline]
    fn get(reader: &mut Reader<'_>) -> Option<Self> {
        reader.bytes(N)?.try_into().ok().map(Self)
    }
}

/// Sends C structures in their own layout. Only fields are read, and padding is sent as zeros. A field
/// that is left out of a list is a compile error.
macro_rules! plain {
    ($($type:ty { $($field:ident)* })*) => {$(const _: () = {
        use $crate::protocol::{Get, Put, Reader, Sink};

        impl Put for $type {
            #[inline]
            fn put(&self, sink: &mut impl Sink) {
                let mut bytes = [0; size_of::<Self>()];
                $(self.$field.put(&mut &mut bytes[std::mem::offset_of!(Self, $field)..]);)*
                sink.bytes(&bytes);
            }
        }

        impl Get<'_> for $type {
            #[inline]
            fn get(reader: &mut Reader<'_>) -> Option<Self> {
                let bytes = reader.bytes(size_of::<Self>())?;
                Some(Self { $($field: Reader(&bytes[std::mem::offset_of!(Self, $field)..]).get()?,)* })
            }
        }
    };)*};
}

/// Declares structs that are sent field by field.
macro_rules! records {
    ($($(#[$meta:meta])* $name:ident $(<$life:lifetime>)? {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        $(#[$meta])*
        #[allow(missing_docs, missing_debug_implementations)]
        pub struct $name $(<$life>)? { $($(#[$field_meta])* pub $field: $type,)* }

        impl $(<$life>)? $crate::protocol::Put for $name $(<$life>)? {
            #[inline]
            fn put(&self, _sink: &mut impl $crate::protocol::Sink) {
                $($crate::protocol::Put::put(&self.$field, _sink);)*
            }
        }

        impl<'bytes $(: $life, $life)?> $crate::protocol::Get<'bytes> for $name $(<$life>)? {
            #[inline]
            fn get(_reader: &mut $crate::protocol::Reader<'bytes>) -> Option<Self> {
                Some(Self { $($field: _reader.get()?,)* })
            }
        }
    )*};
}

/// Declares a family's requests, each with the type of its reply.
macro_rules! requests {
    (family $family:literal; $(
        $(#[$meta:meta])* $name:ident $(<$life:lifetime>)? { $($fields:tt)* } -> $reply:ty;
    )*) => {
        /// The high byte of these requests' codes.
        pub const FAMILY: u8 = $family;

        enum Ordinal { $($name,)* }

        $(
            records! { $(#[$meta])* $name $(<$life>)? { $($fields)* } }

            impl $(<$life>)? $crate::protocol::Request for $name $(<$life>)? {
                const CODE: u16 = u16::from_be_bytes([FAMILY, Ordinal::$name as u8]);
                type Reply = $reply;
            }
        )*
    };
}

/// Declares an enum whose variants hold nothing or one value.
macro_rules! choices {
    ($($(#[$meta:meta])* $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident $(($binding:ident: $type:ty))?),* $(,)?
    })*) => {$(
        $(#[$meta])*
        #[allow(missing_docs)]
        pub enum $name { $($(#[$variant_meta])* $variant $(($type))?,)* }

        const _: () = {
            use $crate::protocol::{Get, Put, Reader, Sink};

            enum Tag { $($variant,)* }

            impl Put for $name {
                fn put(&self, sink: &mut impl Sink) {
                    match self {$(
                        Self::$variant $(($binding))? => {
                            (Tag::$variant as u8).put(sink);
                            $($binding.put(sink);)?
                        }
                    )*}
                }
            }

            impl Get<'_> for $name {
                fn get(reader: &mut Reader<'_>) -> Option<Self> {
                    let tag: u8 = reader.get()?;
                    $(if tag == Tag::$variant as u8 {
                        return Some(Self::$variant $((reader.get::<$type>()?))?);
                    })*
                    None
                }
            }
        };
    )*};
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Put),*> Put for ($($part,)*) {
            #[inline]
            fn put(&self, _sink: &mut impl Sink) {
                $(self.$index.put(_sink);)*
            }
        }

        impl<'a, $($part: Get<'a>),*> Get<'a> for ($($part,)*) {
            #[inline]
            fn get(_reader: &mut Reader<'a>) -> Option<Self> {
                Some(($(_reader.get::<$part>()?,)*))
            }
        }
    )*};
}

tuples!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

impl<T: Put, const N: usize> Put for [T; N] {
    #[inline]
    fn put(&self, sink: &mut impl Sink) {
        self.iter().for_each(|item| item.put(sink));
    }
}

impl<'a, T: Get<'a> + Copy + Default, const N: usize> Get<'a> for [T; N] {
    #[inline]
    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        let mut all = [T::default(); N];
        all.iter_mut().try_for_each(|item| reader.get().map(|got| *item = got)).map(|()| all)
    }
}

impl<T: Put> Put for Option<T> {
    #[inline]
    fn put(&self, sink: &mut impl Sink) {
        self.is_some().put(sink);
        if let Some(value) = self {
            value.put(sink);
        }
    }
}

impl<'a, T: Get<'a>> Get<'a> for Option<T> {
    #[inline]
    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        if reader.get()? { reader.get().map(Some) } else { Some(None) }
    }
}

impl<T: Put> Put for Vec<T> {
    fn put(&self, sink: &mut impl Sink) {
        (self.len() as u32).put(sink);
        self.iter().for_each(|item| item.put(sink));
    }
}

impl<'a, T: Get<'a>> Get<'a> for Vec<T> {
    fn get(reader: &mut Reader<'a>) -> Option<Self> {
        let len = reader.get::<u32>().filter(|len| *len as usize <= reader.0.len())?;
        (0..len).map(|_| reader.get()).collect()
    }
}

impl Put for &[u8] {
    #[inline]
    fn put(&self, sink: &mut impl Sink) {
        (self.len() as u32).put(sink);
        sink.bytes(self);
    }
}

impl<'bytes: 'a, 'a> Get<'bytes> for &'a [u8] {
    #[inline]
    fn get(reader: &mut Reader<'bytes>) -> Option<Self> {
        let len: u32 = reader.get()?;
        reader.bytes(len as usize)
    }
}

impl Put for &str {
    fn put(&self, sink: &mut impl Sink) {
        self.as_bytes().put(sink);
    }
}

impl<'bytes: 'a, 'a> Get<'bytes> for &'a str {
    fn get(reader: &mut Reader<'bytes>) -> Option<Self> {
        str::from_utf8(reader.get()?).ok()
    }
}

sent_as!(String => &str, String::as_str, String::from;);

#[cfg(test)]
mod tests {
    use verbsim_abi as c;

    use super::*;

    #[test]
    fn a_structure_keeps_its_layout_and_its_padding_is_sent_as_zeros() {
        let mut sent = Vec::new();
        Reader(&[0xFF; size_of::<c::ibv_wc>()]).get::<c::ibv_wc>().unwrap().put(&mut sent);
        assert_eq!(sent, [&[0xFF; 46][..], &[0; 2]].concat());
    }
}
