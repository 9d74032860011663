//! What the Rust compiler made of each declaration, for comparison with the C headers.

/// One exported item.
#[derive(Debug)]
pub enum Declaration {
    /// A struct, union or opaque type.
    Type {
        /// The type, as C writes it.
        name: &'static str,
        /// Its size in bytes.
        size: usize,
        /// Its alignment in bytes.
        align: usize,
        /// Its members.
        fields: &'static [Field],
    },
    /// An enumerator or a macro.
    Constant {
        /// Its name.
        name: &'static str,
        /// Its value.
        value: i64,
    },
    /// A function of either library.
    Function {
        /// Its name.
        name: &'static str,
        /// Its type, as Rust writes it.
        signature: &'static str,
    },
}

/// A member of a struct or union.
#[derive(Debug)]
pub struct Field {
    /// Its name, as Rust writes it.
    pub name: &'static str,
    /// Its type, as Rust writes it.
    pub rust_type: &'static str,
    /// Its offset in bytes.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}
