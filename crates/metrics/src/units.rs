//! Units of measure, and numbers as people write them: `1,200.5`, `1.200,5` or `1.6 s`.

use std::sync::LazyLock;

use ixbuild_core::text::is_among;
use regex::Regex;

use crate::formats::regex;

const TIME: &str = "time";
/// The spellings of each unit of time, and its length in seconds.
const TIMES: [(&str, f64); 8] = [
    ("ps picosecond picoseconds", 1e-12),
    ("ns nsec nsecs nanos nanosecond nanoseconds", 1e-9),
    ("us µs μs usec usecs micros microsecond microseconds", 1e-6),
    ("ms msec msecs millis millisecond milliseconds", 1e-3),
    ("s sec secs second seconds", 1.0),
    ("min mins minute minutes", 60.0),
    ("h hr hour hours", 3600.0),
    ("day days", 86_400.0),
];
/// Things that are counted, and may have a prefix such as `k` or `M`.
const COUNTED: &str = "op elem item it iter tok token req request flop bit bp hz w j";

/// Two units convert into each other if they have the same dimension.
#[derive(Debug, Clone, PartialEq)]
pub struct Unit {
    /// The unit as it was written.
    pub text: String,
    /// What the unit measures, and then what that is divided by: `["time", "op"]` for `ns/op`.
    dimension: Vec<String>,
    /// The unit's size in seconds, bytes or single things.
    size: f64,
}

/// The length of a unit of time, in seconds.
pub fn seconds_in(word: &str) -> Option<f64> {
    TIMES.iter().find(|(spellings, _)| is_among(spellings, word)).map(|(_, seconds)| *seconds)
}

/// The dimension and size of a unit that is no quotient, if it is a known one.
fn simple_unit(word: &str) -> Option<(String, f64)> {
    let lower = word.to_lowercase();
    if let Some(seconds) = seconds_in(&lower) {
        return Some((TIME.to_owned(), seconds));
    }
    let base = |rest: &str, scale: f64| match rest.strip_suffix('s').unwrap_or(rest) {
        // `Mb` may be bits.
        "b" if word.ends_with('b') && word != lower => None,
        "b" | "byte" => Some(("byte".to_owned(), scale)),
        "tok" => Some(("token".to_owned(), scale)),
        "req" => Some(("request".to_owned(), scale)),
        noun => (noun == "%" || is_among(COUNTED, noun)).then(|| (noun.to_owned(), scale)),
    };
    let prefixed = || {
        let power = "kmgt".find(lower.chars().next()?)? as i32 + 1;
        match &lower[1..] {
            "ib" => Some(("byte".to_owned(), 1024_f64.powi(power))),
            // `mW` is no megawatt.
            rest if word.starts_with('m') && word != lower => base(rest, 1e-3),
            rest => base(rest, 1000_f64.powi(power)),
        }
    };
    base(&lower, 1.0).or_else(prefixed)
}

impl Unit {
    /// Reads any text as a unit. An unknown word is a dimension of its own.
    pub fn parse(text: &str) -> Self {
        let (mut dimension, mut size) = (Vec::new(), 1.0);
        for word in text.replace(" per ", "/").split('/').map(str::trim) {
            let (name, scale) = simple_unit(word).unwrap_or_else(|| (word.to_owned(), 1.0));
            size = if dimension.is_empty() { scale } else { size / scale };
            dimension.push(name);
        }
        Self { text: text.trim().to_owned(), dimension, size }
    }

    /// `None` unless the text is surely a unit: a known one, or anything for each unit of time.
    pub fn known(text: &str) -> Option<Self> {
        let (unit, first) = (Self::parse(text), text.split('/').next()?.trim());
        (simple_unit(first).is_some() || unit.is_rate()).then_some(unit)
    }

    pub fn is_time(&self) -> bool {
        self.dimension[0] == TIME && !self.dimension[1..].iter().any(|name| name == TIME)
    }

    pub fn is_rate(&self) -> bool {
        self.dimension[0] != TIME && self.dimension[1..].iter().any(|name| name == TIME)
    }

    pub fn is_seconds(&self) -> bool {
        self.dimension == [TIME] && self.size == 1.0
    }

    /// What a value in this unit is multiplied by to be in the other, if they measure the same thing.
    pub fn factor_to(&self, other: &Self) -> Option<f64> {
        (self.dimension == other.dimension).then(|| self.size / other.size)
    }
}

/// A number as it was written, before it is known whether a `.` or `,` in it groups digits.
pub struct Written<'t> {
    sign: &'t str,
    digits: &'t str,
    exponent: &'t str,
    pub unit: &'t str,
}

impl<'t> Written<'t> {
    /// `None` unless the text is a number, perhaps with a known unit after it.
    pub fn parse(text: &'t str) -> Option<Self> {
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"^\s*([-+−]?)([.,]?[0-9](?:[0-9.,]|['’\s][0-9]{3})*)((?:[eE][-+]?[0-9]+)?)\s*(.*?)\s*$")
        });
        let (_, [sign, digits, exponent, unit]) = NUMBER.captures(text)?.extract();
        let written = Self { sign, digits, exponent, unit };
        let is_number = ['.', ','].into_iter().any(|mark| written.plain(mark).is_some());
        (is_number && (unit.is_empty() || Unit::known(unit).is_some())).then_some(written)
    }

    /// The number as Rust reads it, if it is well formed with this decimal mark.
    pub fn plain(&self, mark: char) -> Option<String> {
        let (whole, fraction) = self.digits.split_once(mark).unwrap_or((self.digits, ""));
        let groups = Vec::from_iter(whole.split(|char: char| !char.is_ascii_digit()));
        let is_grouped_well = match groups[..] {
            [first, ref middle @ .., last] => {
                (1..=3).contains(&first.len())
                    && !first.starts_with('0')
                    && middle.iter().all(|group| matches!(group.len(), 2 | 3))
                    && last.len() == 3
            }
            _ => true,
        };
        let sign = if matches!(self.sign, "-" | "−") { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        (is_grouped_well && fraction.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| format!("{sign}{}{point}{fraction}{}", groups.concat(), self.exponent))
    }

    /// The decimal mark, if only one of `.` and `,` makes this a number.
    pub fn mark(&self) -> Option<char> {
        match (self.plain('.'), self.plain(',')) {
            (Some(_), None) => Some('.'),
            (None, Some(_)) => Some(','),
            _ => None,
        }
    }

    /// Whether the value depends on the decimal mark, as that of `1,200` does.
    pub fn is_ambiguous(&self) -> bool {
        self.mark().is_none() && self.digits.contains(['.', ','])
    }
}

/// Whether a text stands for no value.
pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
        || is_among("- — n/a na nan null none inf -inf infinity", &text.trim().to_lowercase())
}

/// The value and unit that a text spells. A lone `.` is a decimal point, and `1,200` is no number.
pub fn quantity(text: &str) -> Option<(f64, Option<Unit>)> {
    let written =
        Written::parse(text).filter(|written| !(written.is_ambiguous() && written.digits.contains(',')))?;
    let value: f64 = written.plain(written.mark().unwrap_or('.'))?.parse().ok()?;
    value.is_finite().then(|| (value, (!written.unit.is_empty()).then(|| Unit::parse(written.unit))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_people_write_them() {
        for (texts, value) in [
            ("1200.5|1,200.5|1.200,5|1 200,5|1'200.5|+1200,5|1.2005e3|1200.5 ms", Some(1200.5)),
            ("1,200,000|1.200.000|12,00,000|1\u{a0}200\u{a0}000", Some(1_200_000.0)),
            ("-0,125|−0.125|-.125", Some(-0.125)),
            ("1,200|1.2.3|2027-01-02|1m30s|0:01.50|12 apples|fast|1e999|", None),
        ] {
            for text in texts.split('|') {
                assert_eq!(quantity(text).map(|(value, _)| value), value, "{text}");
            }
        }
    }

    #[test]
    fn units_convert_only_within_a_dimension() {
        for (from, to, factor) in [
            ("s", "ms", Some(1e3)),
            ("µs/op", "ns/op", Some(1e3)),
            ("ops/ms", "ops/s", Some(1e3)),
            ("GiB/s", "MiB/sec", Some(1024.0)),
            ("Mtok/s", "tokens per second", Some(1e6)),
            ("ms/op", "ops/ms", None),
            ("Mb", "MB", None),
            ("apples", "pears", None),
        ] {
            let found = Unit::parse(from).factor_to(&Unit::parse(to));
            assert_eq!(found.map(f64::round), factor, "{from} to {to}");
        }
    }
}
