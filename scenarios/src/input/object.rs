//! Objects, declared once for the parser and the schema.
//!
//! [`keys!`] makes a struct with a field for each key, whose doc comment is what an editor shows.
//! A key that is not declared is refused, and the compiler warns of one that is never used.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use jsonc_parser::ast::Value;

use super::error::{Problem, Result};
use super::node::{Entry, Node};
use super::schema::{Definitions, Object};
use super::shape::Shape;
use super::suggest::{closest, quote, unknown};

/// Declares objects. A field is `name: Shape`, which is required; `name: Shape = JSON`, with its
/// default; `name: Option<Shape>`; or `name: Inline<Keys>`. `name as "key"` renames it.
macro_rules! keys {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {$(
        $(#[doc = $doc:literal])*
        $field:ident $(as $key:literal)?: $shape:ty $(= $default:tt)?,
    )*})*) => {$(
        $(#[$meta])*
        $vis struct $name<'a> {
            /// The object itself.
            #[allow(dead_code, reason = "only objects whose keys constrain each other need it")]
            pub node: $crate::input::node::Node<'a>,
            $(pub $field: <$shape as $crate::input::object::Field<'a>>::Value,)*
        }

        const _: () = {
            use $crate::input::error::Result;
            use $crate::input::node::Node;
            use $crate::input::object::{Fields, Keys};
            use $crate::input::schema::{Definitions, Object};

            impl<'a> Keys<'a> for $name<'a> {
                fn take(fields: &mut Fields<'a>) -> Result<Self> {
                    Ok(Self {
                        node: fields.node,
                        $($field: <$shape as $crate::input::object::Field<'a>>::take(
                            fields,
                            $crate::input::object::key!($field $($key)?, $($default)?),
                        )?,)*
                    })
                }

                fn describe(_object: &mut Object, _all: &mut Definitions) {$(
                    let key = $crate::input::object::key!($field $($key)?, $($default)?);
                    let about = concat!($($doc),*).trim();
                    <$shape as $crate::input::object::Field<'a>>::describe(key, about, _object, _all);
                )*}
            }

            impl<'a> $crate::input::shape::Shape<'a> for $name<'a> {
                type Value = Self;

                fn read(node: Node<'a>) -> Result<Self> {
                    Fields::read(node)
                }

                fn schema(all: &mut Definitions) -> serde_json::Value {
                    all.define(stringify!($name), |all| Object::of::<Self>(all).into_schema())
                }
            }
        };
    )*};
}

macro_rules! key {
    ($field:ident $key:literal, $($default:tt)?) => {
        $crate::input::object::Key { name: $key, ..$crate::input::object::key!($field, $($default)?) }
    };
    ($field:ident,) => {
        $crate::input::object::Key { name: stringify!($field), default: None }
    };
    ($field:ident, $default:tt) => {{
        static DEFAULT: std::sync::LazyLock<jsonc_parser::ast::Value<'static>> =
            std::sync::LazyLock::new(|| $crate::input::object::literal(stringify!($default)));
        $crate::input::object::Key { name: stringify!($field), default: Some(&DEFAULT) }
    }};
}

/// Declares the values of an object's `type`, and the keys that each brings with it.
macro_rules! types {
    ($vis:vis enum $name:ident: $thing:literal {$(
        $(#[doc = $doc:literal])*
        $word:literal => $variant:ident($keys:ident),
    )*}) => {
        $vis enum $name<'a> {
            $($variant($keys<'a>),)*
        }

        const _: () = {
            use $crate::input::error::Result;
            use $crate::input::object::{Fields, Keys};
            use $crate::input::schema::{Definitions, Object};

            impl $name<'_> {
                #[allow(dead_code, reason = "only some types give names to things")]
                pub fn name(&self) -> &'static str {
                    match self {
                        $(Self::$variant(_) => $word,)*
                    }
                }
            }

            impl<'a> Keys<'a> for $name<'a> {
                fn take(fields: &mut Fields<'a>) -> Result<Self> {
                    let types: &[(&str, fn(&mut Fields<'a>) -> Result<Self>)] =
                        &[$(($word, |fields| Keys::take(fields).map(Self::$variant)),)*];
                    fields.required("type")?.keyword($thing, types)?(fields)
                }

                fn describe(object: &mut Object, all: &mut Definitions) {$(
                    object.add_type($word, concat!($($doc),*).trim(), Object::of::<$keys<'a>>(all));
                )*}
            }
        };
    };
}

pub(super) use {key, keys, types};

/// Some or all of an object's keys.
pub(super) trait Keys<'a>: Sized {
    fn take(fields: &mut Fields<'a>) -> Result<Self>;

    fn describe(object: &mut Object, definitions: &mut Definitions);
}

#[derive(Clone, Copy)]
pub(super) struct Key {
    pub name: &'static str,
    pub default: Option<&'static Value<'static>>,
}

impl Key {
    pub fn default_node<'a>(self) -> Option<Node<'a>> {
        self.default.map(|value| Node::new(self.name, value))
    }
}

pub(super) fn literal(json: &'static str) -> Value<'static> {
    super::syntax::parse(json).expect("a default is JSON")
}

/// What a field of [`keys!`] may be.
pub(super) trait Field<'a> {
    type Value;

    fn take(fields: &mut Fields<'a>, key: Key) -> Result<Self::Value>;

    fn describe(key: Key, about: &str, object: &mut Object, definitions: &mut Definitions);
}

impl<'a, S: Shape<'a>> Field<'a> for S {
    type Value = S::Value;

    fn take(fields: &mut Fields<'a>, key: Key) -> Result<Self::Value> {
        S::read(match key.default_node() {
            Some(default) => fields.take(key.name).unwrap_or(default),
            None => fields.required(key.name)?,
        })
    }

    fn describe(key: Key, about: &str, object: &mut Object, definitions: &mut Definitions) {
        object.add(key, about, S::schema(definitions));
        if key.default.is_none() {
            object.require(key.name);
        }
    }
}

impl<'a, S: Shape<'a>> Field<'a> for Option<S> {
    type Value = Option<S::Value>;

    fn take(fields: &mut Fields<'a>, key: Key) -> Result<Self::Value> {
        fields.take(key.name).map(S::read).transpose()
    }

    fn describe(key: Key, about: &str, object: &mut Object, definitions: &mut Definitions) {
        object.add(key, about, S::schema(definitions));
    }
}

/// More keys of the same object.
pub(super) struct Inline<K>(PhantomData<K>);

impl<'a, K: Keys<'a>> Field<'a> for Inline<K> {
    type Value = K;

    fn take(fields: &mut Fields<'a>, _: Key) -> Result<K> {
        K::take(fields)
    }

    fn describe(_: Key, _: &str, object: &mut Object, definitions: &mut Definitions) {
        K::describe(object, definitions);
    }
}

/// An object being read. Its keys may be in any letter case.
pub(super) struct Fields<'a> {
    pub node: Node<'a>,
    unread: Vec<Entry<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    /// A key that `K` does not have is an error, so none is ever ignored.
    pub fn read<K: Keys<'a>>(node: Node<'a>) -> Result<K> {
        let mut fields = Self { node, unread: node.entries()?, known: Vec::new() };
        let mut keys = BTreeSet::new();
        if let Some(again) = fields.unread.iter().find(|e| !keys.insert(e.key().to_lowercase())) {
            return Err(again.repeated());
        }
        let value = K::take(&mut fields)?;
        match fields.unread.first() {
            Some(entry) => Err(entry.problem(unknown("key", entry.key(), fields.known))),
            None => Ok(value),
        }
    }

    fn take(&mut self, key: &'static str) -> Option<Node<'a>> {
        self.known.push(key);
        let index = self.unread.iter().position(|entry| entry.key().eq_ignore_ascii_case(key))?;
        Some(self.unread.remove(index).value())
    }

    /// Blames a misspelling of the key if there is one, since that is the line to fix.
    pub fn required(&mut self, key: &'static str) -> Result<Node<'a>> {
        let slip = |entry: &&Entry<'_>| closest(entry.key(), [key].into_iter()).is_some();
        self.take(key).ok_or_else(|| match self.unread.iter().find(slip) {
            Some(entry) => entry.problem(unknown("key", entry.key(), [key])),
            None => missing(self.node, key),
        })
    }
}

pub(super) fn missing(object: Node<'_>, key: &str) -> Problem {
    object.problem(format!("this object needs the key {}", quote(key)))
}
