//! Bash's patterns, against text that may have holes, and the expansions that are built on them.

use smallvec::{SmallVec, smallvec};

use crate::value::{self as symbols, ROOT, Truth, WORD, is_number, is_symbol, may_hold};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    First,
    All,
    Start,
    End,
}

#[derive(Debug, Clone, PartialEq)]
enum Item {
    Char(char),
    /// `?`, or a bracket expression.
    Set {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    Star,
}

#[derive(Debug)]
pub struct Pattern(Vec<Item>);

/// Makes text match only itself.
pub fn escape(text: &str, into: &mut String) {
    for char in text.chars() {
        if char.is_ascii_punctuation() && !matches!(char, '/' | '_') {
            into.push('\\');
        }
        into.push(char);
    }
}

fn class(name: &str) -> Option<&'static [(char, char)]> {
    Some(match name {
        "digit" => &[('0', '9')],
        "lower" => &[('a', 'z')],
        "upper" => &[('A', 'Z')],
        "alpha" => &[('a', 'z'), ('A', 'Z')],
        "alnum" => &[('a', 'z'), ('A', 'Z'), ('0', '9')],
        "space" => &[(' ', ' '), ('\t', '\r')],
        _ => return None,
    })
}

/// Reads a bracket expression after its `[`, and returns it with the text that follows.
fn set(text: &str) -> Option<(Item, &str)> {
    let negated = text.starts_with(['!', '^']);
    let mut rest = &text[usize::from(negated)..];
    let mut ranges = Vec::new();
    let take = |rest: &mut &str| {
        let mut chars = rest.strip_prefix('\\').unwrap_or(rest).chars();
        let char = chars.next();
        *rest = chars.as_str();
        char
    };
    while ranges.is_empty() || !rest.starts_with(']') {
        if let Some(named) = rest.strip_prefix('[').filter(|named| named.starts_with([':', '.', '='])) {
            let (name, after) = named.strip_prefix(':')?.split_once(":]")?;
            ranges.extend(class(name)?);
            rest = after;
            continue;
        }
        let first = take(&mut rest)?;
        let is_range = rest.starts_with('-') && !rest.starts_with("-]");
        rest = &rest[usize::from(is_range)..];
        ranges.push((first, if is_range { take(&mut rest)? } else { first }));
    }
    Some((Item::Set { negated, ranges }, &rest[1..]))
}

impl Item {
    fn accepts(&self, char: char) -> bool {
        match self {
            Self::Char(expected) => *expected == char,
            Self::Set { negated, ranges } => {
                char.is_ascii() && ranges.iter().any(|&(low, high)| (low..=high).contains(&char)) != *negated
            }
            Self::Star => true,
        }
    }
}

impl Pattern {
    /// `None` for a pattern that is not modelled: an extended glob, or one with unknown parts.
    pub fn new(mut text: &str) -> Option<Self> {
        if !symbols::is_plain(text) {
            return None;
        }
        let mut items = Vec::new();
        while let Some(char) = text.chars().next() {
            text = &text[char.len_utf8()..];
            items.push(match char {
                '(' => return None,
                '*' if items.last() == Some(&Item::Star) => continue,
                '*' => Item::Star,
                '?' => Item::Set { negated: true, ranges: Vec::new() },
                '[' if text.contains(']') => {
                    let (item, rest) = set(text)?;
                    text = rest;
                    item
                }
                '\\' => {
                    let escaped = text.chars().next()?;
                    text = &text[escaped.len_utf8()..];
                    Item::Char(escaped)
                }
                char => Item::Char(char),
            });
        }
        Some(Self(items))
    }

    /// Whether the pattern matches whatever the holes are, which needs a star for each hole.
    fn surely(&self, text: &str) -> bool {
        let (mut item, mut rest, mut retry) = (0, text, None::<(usize, &str)>);
        loop {
            let mut chars = rest.chars();
            match (self.0.get(item), chars.next()) {
                (None, None) => return true,
                (Some(Item::Star), _) => (item, retry) = (item + 1, Some((item + 1, rest))),
                (Some(next), Some(char)) if next.accepts(char) => (item, rest) = (item + 1, chars.as_str()),
                _ => {
                    let Some((after_star, from)) = retry.filter(|(_, from)| !from.is_empty()) else {
                        return false;
                    };
                    let mut chars = from.chars();
                    chars.next();
                    (item, rest, retry) = (after_star, chars.as_str(), Some((after_star, chars.as_str())));
                }
            }
        }
    }

    /// Whether some filling of the holes matches. The length of non-ASCII text depends on the locale.
    fn possibly(&self, text: &str) -> bool {
        let mut reached: SmallVec<[bool; 64]> = smallvec![false; self.0.len() + 1];
        reached[0] = true;
        let spread = |reached: &mut [bool], passes: &dyn Fn(&Item) -> bool| {
            (0..self.0.len())
                .for_each(|index| reached[index + 1] |= reached[index] && passes(&self.0[index]));
        };
        for char in text.chars() {
            spread(&mut reached, &|item| *item == Item::Star);
            if is_symbol(char) || !char.is_ascii() {
                spread(&mut reached, &|item| match *item {
                    Item::Char(expected) if !is_symbol(char) => expected == char,
                    Item::Char(expected) => may_hold(char, expected),
                    _ => true,
                });
                continue;
            }
            for index in (0..=self.0.len()).rev() {
                let stays = reached[index] && self.0.get(index) == Some(&Item::Star);
                reached[index] =
                    stays || (index > 0 && reached[index - 1] && self.0[index - 1].accepts(char));
            }
            if !reached.contains(&true) {
                return false;
            }
        }
        spread(&mut reached, &|item| *item == Item::Star);
        reached[self.0.len()]
    }

    pub fn matches(&self, text: &str) -> Truth {
        match self.surely(text) {
            true => Truth::Yes,
            false if !text.is_ascii() && self.possibly(text) => Truth::Maybe,
            false => Truth::No,
        }
    }

    /// `${text#pattern}` and the other trims, unless a hole leaves the cut in doubt.
    pub fn trim<'a>(&self, text: &'a str, from_end: bool, longest: bool) -> Option<&'a str> {
        let mut cuts: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
        if from_end != longest {
            cuts.reverse();
        }
        for at in cuts {
            let (kept, removed) =
                if from_end { (&text[..at], &text[at..]) } else { (&text[at..], &text[..at]) };
            match self.matches(removed) {
                Truth::Yes => return Some(kept),
                Truth::Maybe => return None,
                // The cut could lie inside a hole, but then the hole on its own would have been a maybe.
                Truth::No => {}
            }
        }
        Some(text)
    }

    /// `${text/pattern/with}` and its variants, for text with no holes. Numbers are allowed if no digit can match.
    pub fn replace(&self, text: &str, with: &str, scope: Scope) -> Option<String> {
        let spares_numbers =
            self.0.iter().all(|item| matches!(item, Item::Char(char) if !char.is_ascii_digit()));
        let is_clear = |char: char| char.is_ascii() || spares_numbers && is_number(char);
        if !text.chars().all(is_clear) || text.len() > 512 || with.contains(['&', '\\']) || self.surely("") {
            return None;
        }
        let (mut result, mut at) = (String::new(), 0);
        while let Some(char) = text[at..].chars().next() {
            let ends = if scope == Scope::End { text.len() } else { at + 1 }..=text.len();
            let matches = |&end: &usize| text.get(at..end).is_some_and(|piece| self.surely(piece));
            match ends.rev().filter(|_| scope != Scope::Start || at == 0).find(matches) {
                Some(end) if scope == Scope::All => (result, at) = (result + with, end),
                Some(end) => return Some([&result, with, &text[end..]].concat()),
                None => {
                    result.push(char);
                    at += char.len_utf8();
                }
            }
        }
        Some(result)
    }
}

/// Whether a path with holes can be this known path. Of the holes, only [`WORD`] stays within one
/// name, and like a glob's `*` it does not start a hidden one.
pub fn fits(inexact: &str, path: &str) -> bool {
    // Most paths fail at one end or the other.
    let agree =
        |wanted: Option<u8>, found| wanted.is_none_or(|wanted| !wanted.is_ascii() || Some(wanted) == found);
    if !agree(inexact.bytes().next(), path.bytes().next())
        || !agree(inexact.bytes().next_back(), path.bytes().next_back())
        || path.is_empty() && inexact.contains(is_number)
    {
        return false;
    }
    let mut pieces = inexact.split(is_symbol);
    let after_first = path.strip_prefix(pieces.next().unwrap_or_default());
    if pieces.try_fold(after_first, |rest, piece| Some(Some(rest?.split_once(piece)?.1))).flatten().is_none()
    {
        return false;
    }
    let mut reached = vec![false; path.len() + 1];
    reached[0] = true;
    let bytes = path.as_bytes();
    let ends_word =
        |at: usize| bytes[at] == b'/' || (bytes[at] == b'.' && (at == 0 || bytes[at - 1] == b'/'));
    for char in inexact.chars() {
        if is_symbol(char) {
            let takes = |at: usize| match char {
                ROOT => false,
                WORD => !ends_word(at),
                _ => may_hold(char, bytes[at].into()),
            };
            (0..bytes.len()).for_each(|at| reached[at + 1] |= reached[at] && takes(at));
            continue;
        }
        for byte in char.encode_utf8(&mut [0; 4]).bytes() {
            (0..bytes.len()).rev().for_each(|at| reached[at + 1] = reached[at] && bytes[at] == byte);
            reached[0] = false;
        }
        if !reached.contains(&true) {
            return false;
        }
    }
    reached[path.len()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::HOST;

    #[test]
    fn a_number_fits_digits_and_nothing_else() {
        assert_eq!(["16", "a", ""].map(|path| fits(symbols::ANY_NUMBER, path)), [true, false, false]);
    }

    fn pattern(text: &str) -> Pattern {
        Pattern::new(text).unwrap()
    }

    #[test]
    fn known_text_matches_as_in_bash() {
        let cases = [
            ("a*c", "abbc", true),
            ("a?", "a", false),
            ("[!a-c]x", "dx", true),
            ("\\*", "a", false),
            ("[[:digit:]]*", "4k", true),
        ];
        for (text, subject, expected) in cases {
            assert_eq!(pattern(text).matches(subject), expected.into(), "{text} {subject}");
        }
    }

    #[test]
    fn a_hole_is_a_maybe_only_where_it_matters() {
        let subject = format!("h200_{HOST}.sh");
        assert_eq!(
            ["h200_*", "b200*", "*7.sh"].map(|text| pattern(text).matches(&subject)),
            [Truth::Yes, Truth::No, Truth::Maybe]
        );
        assert_eq!(pattern("_*").trim(&subject, true, true), Some("h200"));
        assert_eq!(pattern("_*").trim(&subject, true, false), None);
    }

    #[test]
    fn a_path_with_holes_fits_known_ones() {
        assert!(fits(&format!("data/{HOST}.txt"), "data/a/b.txt"));
        assert!(!fits(&format!("data/{WORD}.txt"), "data/a/b.txt"));
    }
}
