//! JSON values that know where they are.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;

use super::error::{Problem, Result};
use super::suggest::{quote, unknown};
use super::units;
use crate::limits;

/// A value, and the key by which messages call it.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    key: &'a str,
    value: &'a Value<'a>,
}

impl<'a> Node<'a> {
    pub fn new(key: &'a str, value: &'a Value<'a>) -> Self {
        Self { key, value }
    }

    pub fn key(self) -> &'a str {
        self.key
    }

    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { offset: self.value.start(), message: message.into() }
    }

    /// A problem whose sentence starts with the key and its value.
    pub fn invalid(self, complaint: impl Display) -> Problem {
        let value = match self.value {
            Value::StringLit(text) => quote(&text.value),
            Value::NumberLit(number) => quote(number.value).replace('"', ""),
            Value::BooleanLit(flag) => flag.value.to_string(),
            Value::Object(_) => "{...}".into(),
            Value::Array(_) => "[...]".into(),
            Value::NullKeyword(_) => "null".into(),
        };
        self.problem(format!("{}: {value} {complaint}", quote(self.key)))
    }

    pub fn is_object(self) -> bool {
        matches!(self.value, Value::Object(_))
    }

    pub fn is_null(self) -> bool {
        matches!(self.value, Value::NullKeyword(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.value, Value::Array(_))
    }

    pub fn text(self) -> Result<&'a str> {
        match self.value {
            Value::StringLit(text) => Ok(&text.value),
            _ => Err(self.invalid("should be text, in quotes")),
        }
    }

    pub fn text_or_number(self) -> Result<&'a str> {
        if let Value::NumberLit(number) = self.value { Ok(number.value) } else { self.text() }
    }

    /// An id, or the name of a host or device.
    pub fn name(self, forbidden: &[char]) -> Result<&'a str> {
        let name = self.text()?.trim();
        if let Some(c) = name.chars().find(|c| c.is_control() || forbidden.contains(c)) {
            Err(self.invalid(format!("may not contain {c:?}")))
        } else if name.is_empty() {
            Err(self.invalid("may not be empty"))
        } else if name.len() > limits::NAME_BYTES {
            Err(self.invalid(format!("is over the limit of {} bytes", limits::NAME_BYTES)))
        } else {
            Ok(name)
        }
    }

    /// One of some words, in any letter case.
    pub fn keyword<T: Copy>(self, thing: &str, choices: &[(impl AsRef<str>, T)]) -> Result<T> {
        let word = self.text()?.trim();
        let found = choices.iter().find(|(name, _)| name.as_ref().eq_ignore_ascii_case(word));
        found
            .map(|(_, choice)| *choice)
            .ok_or_else(|| self.problem(unknown(thing, word, choices.iter().map(|(name, _)| name))))
    }

    /// A value that is written as it prints.
    pub fn one_of<T: Copy + Display>(
        self,
        thing: &str,
        choices: impl IntoIterator<Item = T>,
    ) -> Result<T> {
        let named: Vec<_> = choices.into_iter().map(|each| (each.to_string(), each)).collect();
        self.keyword(thing, &named)
    }

    pub fn flag(self) -> Result<bool> {
        let flag = match self.value {
            Value::BooleanLit(flag) => Some(flag.value),
            Value::StringLit(text) => text.value.trim().to_lowercase().parse().ok(),
            _ => None,
        };
        flag.ok_or_else(|| self.invalid("should be true or false"))
    }

    /// A number, in quotes or not, as `parse` understands it.
    pub fn quantity<T>(self, parse: fn(&str) -> Result<T, String>) -> Result<T> {
        let text = match self.value {
            Value::StringLit(text) => &text.value,
            Value::NumberLit(number) => number.value,
            _ => "",
        };
        parse(text).map_err(|complaint| self.invalid(complaint))
    }

    pub fn within<T>(self, value: u128, range: RangeInclusive<T>, unit: &str) -> Result<T>
    where
        T: TryFrom<u128> + PartialOrd + Display,
    {
        T::try_from(value).ok().filter(|value| range.contains(value)).ok_or_else(|| {
            self.invalid(format!("is out of range; use {} to {}{unit}", range.start(), range.end()))
        })
    }

    pub fn time(self) -> Result<Duration> {
        self.quantity(units::time)
    }

    pub fn span(self) -> Result<Duration> {
        let span = self.time()?;
        if span.is_zero() { Err(self.invalid("should be longer than 0")) } else { Ok(span) }
    }

    pub fn list(self) -> Result<Vec<Self>> {
        let Value::Array(list) = self.value else {
            return Err(self.invalid("should be a list, in [ ]"));
        };
        Ok(list.elements.iter().map(|value| Self { value, ..self }).collect())
    }

    /// The values of an object whose keys are the user's to choose.
    pub fn entries(self) -> Result<Vec<Entry<'a>>> {
        let Value::Object(object) = self.value else {
            return Err(self.invalid("should be an object, in { }"));
        };
        Ok(object.properties.iter().map(Entry).collect())
    }

    /// The value as plain JSON. Keys are put in lower case, except those that are the user's own.
    pub fn to_json(self) -> serde_json::Value {
        let keeps_case = ["env", "expect"].iter().any(|key| key.eq_ignore_ascii_case(self.key));
        let entry = |entry: Entry<'_>| {
            let key = if keeps_case { entry.key().into() } else { entry.key().to_lowercase() };
            (key, entry.value().to_json())
        };
        match self.value {
            Value::StringLit(text) => text.value.as_ref().into(),
            // Any number may be in quotes, which keep every digit of one such as `0x3E8`.
            Value::NumberLit(number) => (number.value.parse::<serde_json::Number>().ok())
                .filter(|plain| plain.to_string() == number.value)
                .map_or_else(|| number.value.into(), Into::into),
            Value::BooleanLit(flag) => flag.value.into(),
            Value::Object(object) => {
                serde_json::Value::Object(object.properties.iter().map(Entry).map(entry).collect())
            }
            Value::Array(list) => {
                list.elements.iter().map(|value| Self { value, ..self }.to_json()).collect()
            }
            Value::NullKeyword(_) => serde_json::Value::Null,
        }
    }
}

/// A key and its value.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a>(&'a ObjectProp<'a>);

impl<'a> Entry<'a> {
    pub fn key(self) -> &'a str {
        self.0.name.as_str().trim()
    }

    pub fn value(self) -> Node<'a> {
        Node::new(self.key(), &self.0.value)
    }

    pub fn problem(self, message: String) -> Problem {
        Problem { offset: self.0.start(), message }
    }

    pub fn repeated(self) -> Problem {
        self.problem(format!("duplicate key {}; keep only one", quote(self.key())))
    }
}
