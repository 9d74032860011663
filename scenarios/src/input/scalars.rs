//! The shapes of text, flags and quantities.

use std::marker::PhantomData;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::error::Result;
use super::node::Node;
use super::schema::{self, Definitions};
use super::shape::{Shape, shapes};
use super::units;

shapes! {
    Text: &'a str = Node::text, json!({ "type": "string" });
    /// A host, a place or a workload, to be looked up once all are known.
    Reference: Node<'a> = |node| node.text().map(|_| node), json!({ "type": "string" });
    Id: &'a str = |node| node.name(&['.']), schema::name(".");
    Flag: bool = Node::flag, json!({ "anyOf": [
        { "type": "boolean" }, schema::in_any_case(["true", "false"]),
    ] });
    Time: Duration = Node::time, json!({ "anyOf": [
        { "const": 0 }, { "const": "0" }, schema::quantity(units::TIMES, &["10us", "1.5ms", "2s"]),
    ] });
    /// A time that would mean nothing if it were 0.
    Span: Duration = Node::span, schema::quantity(units::TIMES, &["10us", "1.5ms", "2s"]);
    Bandwidth: u64 = bandwidth, schema::quantity(units::BIT_RATES, &["100Gbps"]);
    Share: f64 = |node| node.quantity(units::share), json!({ "anyOf": [
        { "type": "number", "minimum": 0, "maximum": 1 },
        schema::quantity(&[(&["", "%"], 1)], &["5%"]),
    ] });
}

fn bandwidth(node: Node<'_>) -> Result<u64> {
    node.within(node.quantity(units::bits_per_second)?, 1_000..=1_000_000_000_000_000, " bps")
}

/// A whole number from `LEAST` to `MOST`, which must fit `T`.
pub(super) struct Integer<T, const LEAST: u64, const MOST: u64>(PhantomData<T>);

impl<T: TryFrom<u64>, const LEAST: u64, const MOST: u64> Shape<'_> for Integer<T, LEAST, MOST> {
    type Value = T;

    fn read(node: Node<'_>) -> Result<T> {
        narrow(node, node.within(node.quantity(units::integer)?, LEAST..=MOST, "")?)
    }

    fn schema(definitions: &mut Definitions) -> Json {
        let quoted = definitions.define("QuotedNumber", |_| schema::quoted_number());
        json!({ "anyOf": [{ "type": "integer", "minimum": LEAST, "maximum": MOST }, quoted] })
    }
}

/// A count from 1.
pub(super) type Ordinal = Integer<u64, 1, { u64::MAX }>;

/// At most `MOST` bytes, which must fit `T`.
pub(super) struct Size<T, const MOST: u64>(PhantomData<T>);

impl<T: TryFrom<u64>, const MOST: u64> Shape<'_> for Size<T, MOST> {
    type Value = T;

    fn read(node: Node<'_>) -> Result<T> {
        match u64::try_from(node.quantity(units::bytes)?) {
            Ok(bytes) if bytes <= MOST => narrow(node, bytes),
            _ => Err(node.invalid(format!("is over the limit of {MOST} bytes"))),
        }
    }

    fn schema(definitions: &mut Definitions) -> Json {
        let text = definitions.define("Size", |_| schema::quantity(units::SIZES, &["4KiB"]));
        json!({ "anyOf": [{ "type": "integer", "minimum": 0, "maximum": MOST }, text] })
    }
}

fn narrow<T: TryFrom<u64>>(node: Node<'_>, value: u64) -> Result<T> {
    value.try_into().map_err(|_| node.invalid("is too large"))
}
