//! Numbers, sizes and keywords in options, written as in scenarios.

use std::num::NonZero;

use clap::builder::{PossibleValuesParser, TypedValueParser};

/// One of these, by its name.
pub fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().copied().map(name)).try_map(move |word| {
        all.iter().copied().find(|it| name(*it).eq_ignore_ascii_case(&word)).ok_or("unknown")
    })
}

pub fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    narrow(text, verbsim_scenarios::parse_size(text)?)
}

pub fn whole<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    narrow(text, verbsim_scenarios::parse_integer(text)?)
}

/// A whole number from 1.
pub fn count<T: TryFrom<NonZero<u64>>>(text: &str) -> Result<T, String> {
    narrow(text, NonZero::new(whole(text)?).ok_or("it must be at least 1")?)
}

fn narrow<N, T: TryFrom<N>>(text: &str, number: N) -> Result<T, String> {
    number.try_into().map_err(|_| format!("{text} is too large"))
}

/// Splits a list at its commas, unless one could be inside a number, as in `1,024`.
pub fn list(text: &str) -> Result<Vec<&str>, String> {
    let items: Vec<_> = text.split(',').collect();
    let digits = |item: &str| item.bytes().take_while(u8::is_ascii_digit).count();
    let is_one_number = |pair: &[&str]| {
        let leads = (1..=3).contains(&pair[0].len()) && digits(pair[0]) == pair[0].len();
        leads && digits(pair[1]) == 3 && pair[1].starts_with('0')
    };
    match items.windows(2).any(is_one_number) {
        true => Err(format!("in {text:?} a comma parts a list; put nothing between thousands")),
        false => Ok(items.into_iter().map(str::trim).collect()),
    }
}
