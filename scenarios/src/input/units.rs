//! Numbers, sizes, times and rates, as people write them.
//!
//! An error is the rest of a sentence that starts with the value. Arithmetic is exact, so `0.1ms`
//! is the same number of nanoseconds everywhere.

use std::time::Duration;

use crate::limits;

pub(super) const COMMA: &str =
    "has a comma; use a point for decimals, and nothing between thousands";

const POINT: &str =
    "is ambiguous; put nothing between thousands, and no zeros at the end of decimals";

pub(super) type Units = &'static [(&'static [&'static str], u128)];

pub(super) const SIZES: Units = &[
    (&["", "b", "byte", "bytes"], 1),
    (&["kib"], 1 << 10),
    (&["mib"], 1 << 20),
    (&["gib"], 1 << 30),
    (&["tib"], 1 << 40),
    (&["kb"], 1_000),
    (&["mb"], 1_000_000),
    (&["gb"], 1_000_000_000),
    (&["tb"], 1_000_000_000_000),
];

pub(super) const TIMES: Units = &[
    (&["ns", "nsec", "nanosecond", "nanoseconds"], 1),
    // The micro sign, then the Greek letter.
    (&["us", "\u{B5}s", "\u{3BC}s", "usec", "microsecond", "microseconds"], 1_000),
    (&["ms", "msec", "millisecond", "milliseconds"], 1_000_000),
    (&["s", "sec", "secs", "second", "seconds"], 1_000_000_000),
    (&["min", "mins", "minute", "minutes"], 60_000_000_000),
    (&["h", "hour", "hours"], 3_600_000_000_000),
];

pub(super) const BIT_RATES: Units = &[
    (&["bps", "b/s", "bit/s"], 1),
    (&["kbps", "kb/s", "kbit/s", "kbit"], 1_000),
    (&["mbps", "mb/s", "mbit/s", "mbit"], 1_000_000),
    (&["gbps", "gb/s", "gbit/s", "gbit"], 1_000_000_000),
    (&["tbps", "tb/s", "tbit/s", "tbit"], 1_000_000_000_000),
];

/// `digits` × 10^`exponent`, and the unit after it.
#[derive(Default)]
struct Quantity<'a> {
    digits: u128,
    exponent: i32,
    unit: &'a str,
    /// The three digits after a point that could part thousands, as in `1.000`.
    group: Option<&'a str>,
}

impl<'a> Quantity<'a> {
    fn parse(text: &'a str, expected: &str) -> Result<Self, String> {
        if text.contains(',') {
            return Err(COMMA.into());
        }
        let text = text.trim();
        if text.starts_with(['-', '\u{2212}']) {
            return Err("may not be negative".into());
        }
        Self::split(text.strip_prefix('+').unwrap_or(text))
            .ok_or_else(|| format!("should be {expected}"))
    }

    fn split(text: &'a str) -> Option<Self> {
        if let Some(hex) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            return Some(Self { digits: u128::from_str_radix(hex, 16).ok()?, ..Self::default() });
        }
        let (whole, rest) = leading_digits(text);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
        let leads = (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        let is_group = leads && fraction.len() == 3 && leading_exponent(rest).is_none();
        let (exponent, rest) = leading_exponent(rest).unwrap_or((0, rest));
        Some(Self {
            digits: format!("{whole}{fraction}").parse().ok()?,
            exponent: exponent.checked_sub(fraction.len().try_into().ok()?)?,
            unit: rest.trim(),
            group: is_group.then_some(fraction),
        })
    }

    fn scale(&self, units: Units) -> Option<u128> {
        let unit = self.unit.to_lowercase();
        units.iter().find(|(names, _)| names.contains(&unit.as_str())).map(|(_, scale)| *scale)
    }

    /// The value times `scale`, which saturates, and must be whole.
    fn times(&self, scale: u128, whole: &str) -> Result<u128, String> {
        // `4.096us` is a fair decimal. Three zeros, or a part of what has no parts, are not.
        if self.group.is_some_and(|group| group == "000" || scale == 1) {
            return Err(POINT.into());
        }
        let scaled = self.digits.saturating_mul(scale);
        let power = 10_u128.saturating_pow(self.exponent.unsigned_abs());
        match self.exponent {
            0.. => Ok(scaled.saturating_mul(power)),
            _ if scaled.is_multiple_of(power) => Ok(scaled / power),
            _ => Err(format!("is not a whole number{whole}")),
        }
    }

    /// The nearest float to the value times 10^`shift`.
    fn float(&self, shift: i32) -> f64 {
        let exponent = self.exponent.saturating_add(shift);
        format!("{}e{exponent}", self.digits).parse().unwrap_or(f64::INFINITY)
    }
}

fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

fn leading_exponent(text: &str) -> Option<(i32, &str)> {
    let signed = text.strip_prefix(['e', 'E'])?;
    let (_, rest) = leading_digits(signed.strip_prefix(['+', '-']).unwrap_or(signed));
    Some((signed[..signed.len() - rest.len()].parse().ok()?, rest))
}

fn unitless<'a>(text: &'a str, expected: &str) -> Result<Quantity<'a>, String> {
    let quantity = Quantity::parse(text, expected)?;
    if quantity.unit.is_empty() { Ok(quantity) } else { Err(format!("should be {expected}")) }
}

/// Whether a word is the unit of a time or of a share.
pub(super) fn is_unit(word: &str) -> bool {
    word == "%" || Quantity { unit: word, ..Quantity::default() }.scale(TIMES).is_some()
}

pub(super) fn integer(text: &str) -> Result<u128, String> {
    unitless(text, "a whole number")?.times(1, "")
}

pub(super) fn number(text: &str) -> Result<f64, String> {
    Ok(unitless(text, "a number")?.float(0))
}

pub(super) fn bytes(text: &str) -> Result<u128, String> {
    let size = Quantity::parse(text, "a size, such as 256 or \"4KiB\"")?;
    let scale = size.scale(SIZES).ok_or_else(|| match size.unit.to_uppercase().as_str() {
        prefix @ ("K" | "M" | "G" | "T") => {
            format!("is ambiguous; write {prefix}iB for powers of 1024, or {prefix}B for 1000")
        }
        _ => "has an unknown unit; use B, KiB, MiB or GiB".into(),
    })?;
    if size.unit.starts_with(char::is_uppercase) && size.unit.ends_with('b') {
        let prefix = size.unit.trim_end_matches('b');
        return Err(format!("could be bytes or bits; give bytes, with the unit {prefix}B"));
    }
    size.times(scale, " of bytes")
}

pub(super) fn time(text: &str) -> Result<Duration, String> {
    const UNITS: &str = "ns, us, ms, s, min or h";
    let time = Quantity::parse(text, "a time, such as \"10ms\"")?;
    let scale = match (time.scale(TIMES), time.unit) {
        (Some(scale), _) => scale,
        (None, "") if time.digits == 0 => 1,
        (None, "") => return Err(format!("has no unit; add {UNITS}, as in \"10ms\"")),
        (None, "m" | "M") => return Err("is ambiguous; write ms or min".into()),
        (None, _) => return Err(format!("has an unknown unit; use {UNITS}")),
    };
    let nanos = u64::try_from(time.times(scale, " of nanoseconds")?);
    (nanos.ok().map(Duration::from_nanos).filter(|time| *time <= limits::TIME))
        .ok_or_else(|| format!("is over the limit of {} hours", limits::TIME.as_secs() / 3600))
}

/// A figure of the report that is in nanoseconds, or a time with its unit.
pub(super) fn nanoseconds(text: &str) -> Result<u128, String> {
    integer(text).or_else(|_| Ok(time(text)?.as_nanos()))
}

pub(super) fn bits_per_second(text: &str) -> Result<u128, String> {
    let rate = Quantity::parse(text, "a bit rate, such as \"100Gbps\"")?;
    if ["B/s", "B/S", "Bps"].iter().any(|bytes| rate.unit.ends_with(bytes)) {
        return Err("could be bytes or bits; give bits, as in \"100Gbps\"".into());
    }
    let scale = rate.scale(BIT_RATES).ok_or("needs one of the units Mbps, Gbps or Tbps")?;
    rate.times(scale, " of bits a second")
}

/// A share from 0 to 1, or a percentage.
pub(super) fn share(text: &str) -> Result<f64, String> {
    const EXPECTED: &str = "a share from 0 to 1, or a percentage such as \"5%\"";
    let share = Quantity::parse(text, EXPECTED)?;
    let (plain, percent) = (share.float(0), share.float(-2));
    match share.unit {
        "" if plain <= 1.0 => Ok(plain),
        "%" if percent <= 1.0 => Ok(percent),
        "" if percent <= 1.0 => {
            Err(format!("is more than 1; for {plain} percent, write {percent} or \"{plain}%\""))
        }
        _ => Err(format!("should be {EXPECTED}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_exact_in_every_spelling() {
        for text in ["1000", " 1000 ", "+1000", "1e3", "1E+3", "1000.0", "10000e-1", "0x3E8"] {
            assert_eq!(integer(text), Ok(1000), "{text}");
        }
        assert_eq!(integer("18446744073709551615"), Ok(u64::MAX.into()));
        assert_eq!(integer("1e999"), Ok(u128::MAX));
        for text in ["", "1.5", "1e-999", "-1", "1,000", "1 000", "1k", "NaN", "1e", ".", "0x"] {
            assert!(integer(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        let sizes = [("4KiB", 4096), ("4 kib", 4096), ("1.5MiB", 3 << 19), ("4kB", 4000), ("0", 0)];
        for (text, size) in sizes {
            assert_eq!(bytes(text), Ok(size), "{text}");
        }
        assert!(bytes("4k").unwrap_err().contains("ambiguous"));
        assert!(bytes("0.1KiB").unwrap_err().contains("whole number of bytes"));
    }

    #[test]
    fn sizes_are_never_bits() {
        for text in ["4 Mb", "4Kb", "4Gib"] {
            assert!(bytes(text).unwrap_err().contains("bytes or bits"), "{text}");
        }
        assert_eq!(["4 mb", "4MB"].map(bytes), [Ok(4_000_000), Ok(4_000_000)]);
    }

    #[test]
    fn a_point_that_may_part_thousands_is_refused() {
        let refused = [integer("1.000"), integer("12.500"), bytes("4.096"), bytes("1.000 KiB")];
        assert_eq!(refused, [POINT; 4].map(|it| Err(it.into())));
        assert_eq!(time("10.000 ms"), Err(POINT.into()));
        assert_eq!(time("4.096us"), Ok(Duration::from_nanos(4096)));
        assert_eq!(["1.000e3", "1000.000"].map(integer), [Ok(1000), Ok(1000)]);
        assert_eq!(share("1.000"), Ok(1.0));
    }

    #[test]
    fn times_need_a_unit_unless_they_are_zero() {
        for text in ["10us", "10 US", "10\u{B5}s", "10\u{3BC}s", "0.01ms", "1e4ns", "10\u{A0}us"] {
            assert_eq!(time(text), Ok(Duration::from_micros(10)), "{text}");
        }
        assert_eq!(time("0"), Ok(Duration::ZERO));
        assert!(time("10").unwrap_err().contains("no unit"));
        assert!(time("10m").unwrap_err().contains("ambiguous"));
        assert!(time("1e30h").unwrap_err().contains("limit"));
    }

    #[test]
    fn bit_rates_are_never_bytes() {
        for text in ["2.5Gbps", "2.5 Gb/s", "2500 mbit/s", "2.5GBPS"] {
            assert_eq!(bits_per_second(text), Ok(2_500_000_000), "{text}");
        }
        for text in ["2.5GB/s", "2.5GBps", "100", "100G"] {
            assert!(bits_per_second(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_percentage_is_the_same_float_as_its_share() {
        for (text, rate) in [("0.7%", 0.007), ("5 %", 0.05), ("100%", 1.0), ("1e-3", 0.001)] {
            assert_eq!(share(text), Ok(rate), "{text}");
        }
        assert!(share("5").unwrap_err().contains("write 0.05 or \"5%\""));
        assert!(share("101%").is_err());
    }
}
