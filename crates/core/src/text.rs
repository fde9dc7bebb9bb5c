//! Small text helpers that several stages share.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::digest::Digest;

/// Matches a name against a pattern in which `*` is any text and `?` any one character.
pub fn wildcard(pattern: &str, name: &str) -> bool {
    match pattern.bytes().position(|byte| matches!(byte, b'*' | b'?')) {
        Some(first) => {
            name.starts_with(&pattern[..first]) && wildmatch::WildMatch::new(pattern).matches(name)
        }
        None => pattern == name,
    }
}

/// Whether `word` is in a list of words that are separated by single spaces.
pub fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item == word)
}

/// A pattern without its `!`, and whether it adds to a list's matches rather than taking away.
pub fn sign(pattern: &str) -> (&str, bool) {
    pattern.strip_prefix('!').map_or((pattern, true), |pattern| (pattern, false))
}

/// Whether the last pattern that `matches` adds (true) or takes away (false). `None` if none matches.
pub fn last_match<'a>(
    patterns: impl DoubleEndedIterator<Item = &'a String>,
    matches: impl Fn(&str) -> bool,
) -> Option<bool> {
    patterns.map(|pattern| sign(pattern)).rfind(|(pattern, _)| matches(pattern)).map(|(_, adds)| adds)
}

/// A list of texts, or one text.
#[derive(Debug, Clone, Default, PartialEq, Hash, Deserialize, JsonSchema)]
#[serde(from = "OneOrMore")]
pub struct List(Vec<String>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text or a list of texts")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl From<OneOrMore> for List {
    fn from(typed: OneOrMore) -> Self {
        match typed {
            OneOrMore::One(text) => Self(vec![text]),
            OneOrMore::More(texts) => Self(texts),
        }
    }
}

impl From<Vec<String>> for List {
    fn from(texts: Vec<String>) -> Self {
        Self(texts)
    }
}

impl Deref for List {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl List {
    pub fn matches(&self, name: &str) -> bool {
        self.verdict(name) == Some(true)
    }

    /// Whether the last pattern that matches `name` adds it, or starts with `!`. `None` if none matches.
    pub fn verdict(&self, name: &str) -> Option<bool> {
        last_match(self.iter(), |pattern| wildcard(pattern, name))
    }
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    let seconds =
        text.parse::<f64>().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or_else(|| "write it like 90, 30m, 8h or 7d".to_owned())
}

/// The length in bytes of the characters that two texts share, before they first differ.
pub fn shared_bytes(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).map(|(char, _)| char.len_utf8()).sum()
}

/// "old -> new"
pub fn change(was: Option<&str>, now: Option<&str>) -> String {
    // Long values often differ only near their ends.
    let shared =
        was.zip(now).map_or(0, |(was, now)| was.chars().zip(now.chars()).take_while(|(a, b)| a == b).count());
    let skip = if shared > 60 { shared - 30 } else { 0 };
    let show = |value: Option<&str>| match value {
        None => "(unset)".to_owned(),
        Some("") => "(empty)".to_owned(),
        Some(text) if skip > 0 => format!("…{}", clip(&String::from_iter(text.chars().skip(skip)), 90)),
        Some(text) => clip(text, 90),
    };
    format!("{} -> {}", show(was), show(now))
}

/// "1 job", "2 jobs", "1,820 jobs".
pub fn count(number: usize, noun: &str) -> String {
    let plural = match (number, noun.strip_suffix("ry")) {
        (1, _) => noun.to_owned(),
        (_, Some(stem)) => format!("{stem}ries"),
        _ => format!("{noun}s"),
    };
    format!("{} {plural}", indicatif::HumanCount(number as u64))
}

/// "a, b, c and 4 more".
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let items: Vec<T> = items.into_iter().collect();
    let shown = items.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match items.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// One line of at most `width` characters.
pub fn clip(text: &str, width: usize) -> String {
    let mut line = text.chars().map(|char| if char.is_control() { ' ' } else { char });
    let head: String = line.by_ref().take(width).collect();
    if line.next().is_some() { format!("{head}…") } else { head }
}

/// A name that is safe as a path component. A text that has to be altered gets a hash, so slugs stay distinct.
pub fn slug(text: &str) -> String {
    const LONGEST: usize = 100;
    let plain = |char: char| char.is_ascii_alphanumeric() || matches!(char, '-' | '_' | '.');
    if text.chars().all(plain) && !text.starts_with(['.', '-']) && (1..=LONGEST).contains(&text.len()) {
        return text.to_owned();
    }
    let kept: String =
        text.chars().take(LONGEST - 10).map(|char| if plain(char) { char } else { '_' }).collect();
    format!("{}_{}", kept.trim_start_matches(['.', '-']), Digest::of(text).short(8))
}

/// "45 s", "12 min", "3.5 h".
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// A word as bash needs it typed.
pub fn shell_word(text: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(text).expect("NUL is allowed").into_owned()
}

/// A measurement to four significant digits, or to whole units if it has more.
pub fn figure(value: f64) -> String {
    let decimals = (3.0 - value.abs().log10().floor()).clamp(0.0, 12.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slugs_are_safe_and_distinct() {
        assert_eq!(slug("qwen3.5-fp8"), "qwen3.5-fp8");
        let awkward =
            ["..", "", "a/b", "a_b", "a b", "-rf", "é", &"x".repeat(300), &"x".repeat(301)].map(slug);
        for (index, name) in awkward.iter().enumerate() {
            assert!(!name.contains('/') && !name.starts_with(['.', '-']) && name.len() <= 100, "{name}");
            assert!(!awkward[..index].contains(name), "{name}");
        }
    }

    #[test]
    fn counts_read_as_english() {
        assert_eq!(
            [count(1, "job"), count(1820, "job"), count(2, "entry")],
            ["1 job", "1,820 jobs", "2 entries"]
        );
    }
}
