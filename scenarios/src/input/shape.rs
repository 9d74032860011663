//! The forms that a value may take. Each form both reads a value and gives its JSON Schema, so the
//! parser and the schema cannot differ.

use std::marker::PhantomData;

use serde_json::{Value as Json, json};

use super::error::Result;
use super::node::Node;
use super::schema::Definitions;

pub(super) trait Shape<'a> {
    type Value;

    /// Checks what can be checked without the rest of the file.
    fn read(node: Node<'a>) -> Result<Self::Value>;

    fn schema(definitions: &mut Definitions) -> Json;
}

/// Declares shapes that hold no others: `Name: Value = reader, schema;`.
macro_rules! shapes {
    ($($(#[$doc:meta])* $name:ident: $value:ty = $read:expr, $schema:expr;)*) => {$(
        $(#[$doc])*
        pub(super) enum $name {}

        impl<'a> $crate::input::shape::Shape<'a> for $name {
            type Value = $value;

            fn read(node: $crate::input::node::Node<'a>) -> $crate::input::error::Result<$value> {
                let read: fn($crate::input::node::Node<'a>) -> _ = $read;
                read(node)
            }

            fn schema(all: &mut $crate::input::schema::Definitions) -> serde_json::Value {
                all.define(stringify!($name), |_| $schema)
            }
        }
    )*};
}

/// Declares shapes that are one of some words: `Name: Value = "thing", pairs of word and value;`.
macro_rules! keywords {
    ($($name:ident: $value:ty = $thing:literal, $choices:expr;)*) => {
        $crate::input::shape::shapes! {$(
            $name: $value = |node| node.keyword($thing, &Vec::from_iter($choices)),
                $crate::input::schema::words($choices.into_iter().map(|(word, _)| word));
        )*}
    };
}

pub(super) use {keywords, shapes};

/// Pairs each value with the word that it prints as.
pub(super) fn as_printed<T: ToString>(all: impl IntoIterator<Item = T>) -> Vec<(String, T)> {
    all.into_iter().map(|each| (each.to_string(), each)).collect()
}

/// A value with its place in the file, for checks that come later.
pub(super) struct Placed<S>(PhantomData<S>);

impl<'a, S: Shape<'a>> Shape<'a> for Placed<S> {
    type Value = (Node<'a>, S::Value);

    fn read(node: Node<'a>) -> Result<Self::Value> {
        Ok((node, S::read(node)?))
    }

    fn schema(definitions: &mut Definitions) -> Json {
        S::schema(definitions)
    }
}

/// A list of at most `MOST` items, which may be empty only if `LEAST` is 0.
pub(super) struct List<S, const LEAST: usize = 1, const MOST: usize = { usize::MAX }>(
    PhantomData<S>,
);

impl<'a, S: Shape<'a>, const LEAST: usize, const MOST: usize> Shape<'a> for List<S, LEAST, MOST> {
    type Value = Vec<S::Value>;

    fn read(node: Node<'a>) -> Result<Self::Value> {
        const { assert!(LEAST <= 1) };
        let items = node.list()?;
        if items.len() < LEAST {
            return Err(node.problem(format!("{:?} may not be empty", node.key())));
        }
        if let Some(extra) = items.get(MOST) {
            return Err(extra.problem(format!("this is over the limit of {MOST} {}", node.key())));
        }
        items.into_iter().map(S::read).collect()
    }

    fn schema(definitions: &mut Definitions) -> Json {
        let mut schema = json!({ "type": "array", "items": S::schema(definitions) });
        if LEAST > 0 {
            schema["minItems"] = LEAST.into();
        }
        if MOST < usize::MAX {
            schema["maxItems"] = MOST.into();
        }
        schema
    }
}

/// A [`List`], or one item by itself.
pub(super) struct OneOrList<S, const LEAST: usize = 1>(PhantomData<S>);

impl<'a, S: Shape<'a>, const LEAST: usize> Shape<'a> for OneOrList<S, LEAST> {
    type Value = Vec<S::Value>;

    fn read(node: Node<'a>) -> Result<Self::Value> {
        if node.is_list() { List::<S, LEAST>::read(node) } else { Ok(vec![S::read(node)?]) }
    }

    fn schema(definitions: &mut Definitions) -> Json {
        json!({ "anyOf": [S::schema(definitions), List::<S, LEAST>::schema(definitions)] })
    }
}

/// An object, or only its name.
pub(super) enum NameOr<N, O> {
    Name(N),
    Object(O),
}

impl<'a, N: Shape<'a>, O: Shape<'a>> Shape<'a> for NameOr<N, O> {
    type Value = NameOr<N::Value, O::Value>;

    fn read(node: Node<'a>) -> Result<Self::Value> {
        match node.is_object() {
            true => O::read(node).map(NameOr::Object),
            false => N::read(node).map(NameOr::Name),
        }
    }

    fn schema(definitions: &mut Definitions) -> Json {
        json!({ "anyOf": [N::schema(definitions), O::schema(definitions)] })
    }
}
