//! Text that is known only in part.
//!
//! A value is an ordinary string in which some private-use characters stand for what is not known. That
//! way known parts survive concatenation, and code with unknown parts can still be parsed. There are
//! three kinds:
//!
//! - A *hole* stands for unknown text. Its character says where the text comes from.
//! - A *choice* stands for one of a few texts, as left by the arms of an unknown condition.
//! - A *number* stands for a numeric parameter, or for arithmetic on some: see [`numbers`].
//!
//! No result may depend on which character a choice or number gets, since that depends on the thread's earlier work.

pub mod numbers;
pub mod pattern;
mod text;

use std::borrow::Cow;
use std::cell::OnceCell;

use indexmap::IndexMap;
use ixbuild_core::text::shared_bytes;
use ixbuild_core::tree::path;
use rustc_hash::FxBuildHasher;

use self::numbers::{Number, Numbers};
pub use self::text::Text;

/// Text from outside the repository: a host's variable or a program's output.
pub const HOST: char = '\u{10FF00}';
/// Text made from the repository's own by a step that is not modelled. It could name any file.
pub const COMPUTED: char = '\u{10FF01}';
/// A number, an id or a file name: not empty, and free of spaces and slashes.
pub const WORD: char = '\u{10FF02}';
/// The workspace's absolute path, after its first slash.
pub const ROOT: char = '\u{10FF03}';
/// Opens a field that stands for any number of fields, none included.
pub const MANY: char = '\u{10FF04}';
/// The workspace's absolute path.
pub const WORKSPACE: &str = "/\u{10FF03}";
/// Some absolute path outside the workspace.
pub const OUTSIDE: &str = "/outside/\u{10FF02}";

/// One symbol for all numbers, in a pattern that outlives its evaluation.
pub const ANY_NUMBER: &str = "\u{100000}";

const FIRST_CHOICE: u32 = 0xF0000;
pub const FIRST_NUMBER: u32 = 0x100000;
pub const END_OF_NUMBERS: u32 = 0x10FE00;
const MOST_CHOICES: usize = (FIRST_NUMBER - FIRST_CHOICE) as usize;
/// More alternatives than this are not told apart.
const MOST_OPTIONS: usize = 32;
const LONGEST: usize = 64 << 10;

/// Text from a file or a parameter. Characters that would pass for symbols become a hole.
pub fn literal(text: &str) -> Cow<'_, str> {
    if is_plain(text) { text.into() } else { text.replace(is_symbol, &COMPUTED.to_string()).into() }
}

pub fn is_symbol(char: char) -> bool {
    char as u32 >= FIRST_CHOICE
}

pub fn is_choice(char: char) -> bool {
    (FIRST_CHOICE..FIRST_NUMBER).contains(&(char as u32))
}

pub fn is_number(char: char) -> bool {
    (FIRST_NUMBER..END_OF_NUMBERS).contains(&(char as u32))
}

/// Whether what a symbol stands for may have this character in it.
pub fn may_hold(symbol: char, char: char) -> bool {
    match symbol {
        WORD => !matches!(char, '/' | ' '),
        _ if is_number(symbol) => char.is_ascii_digit(),
        _ => true,
    }
}

/// Whether a text with this character in it could name a file of the repository.
fn may_name_file(char: char) -> bool {
    char.is_alphabetic() || char == COMPUTED || char == ROOT
}

pub fn is_wild(char: char) -> bool {
    matches!(char, '*' | '?' | '[' | ']' | '(')
}

/// Whether a text has no symbols at all.
pub fn is_plain(text: &str) -> bool {
    text.is_ascii() || !text.contains(is_symbol)
}

/// Whether a text has no symbols but numbers.
pub fn is_known(text: &str) -> bool {
    text.is_ascii() || text.chars().all(|char| !is_symbol(char) || is_number(char))
}

pub fn is_blank(char: char) -> bool {
    matches!(char, ' ' | '\t' | '\n')
}

/// A field without its [`MANY`].
pub fn bare(field: &Text) -> Text {
    field.strip_prefix(MANY).map_or_else(|| field.clone(), Text::from)
}

/// A field that stands for any number of fields like `text`.
pub fn many(text: &str) -> Text {
    [&*MANY.encode_utf8(&mut [0; 4]), text].concat().into()
}

pub fn is_many(field: &str) -> bool {
    field.starts_with(MANY)
}

fn only_char(text: &str) -> Option<char> {
    text.chars().next().filter(|char| char.len_utf8() == text.len())
}

pub fn hole(kind: char) -> Text {
    Text::of_symbol(kind)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Truth {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Truth {
    fn from(value: bool) -> Self {
        if value { Self::Yes } else { Self::No }
    }
}

impl std::ops::Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Maybe => Self::Maybe,
            Self::Yes => Self::No,
        }
    }
}

impl Truth {
    /// What holds if either may be the case.
    pub fn join(self, other: Self) -> Self {
        if self == other { self } else { Self::Maybe }
    }

    pub fn of_all(cases: impl IntoIterator<Item = Self>) -> Self {
        cases.into_iter().reduce(Self::join).unwrap_or(Self::Maybe)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Join {
    Arms,
    /// Between a loop's rounds: a value that covers the new one already stays as it is, so that the loop settles.
    Rounds,
    /// As [`Join::Rounds`], and what still differs becomes a hole.
    Widen,
}

struct Choice {
    symbol: Text,
    /// Every character that the choice can hold, those of nested choices included.
    chars: Vec<char>,
    /// The options with nested choices spelt out, unless they are too many.
    flat: OnceCell<Option<Vec<Text>>>,
}

#[derive(Default)]
pub struct Symbols {
    choices: IndexMap<Vec<Text>, Choice, FxBuildHasher>,
    pub numbers: Numbers,
    /// Values that were replaced by a hole. The files that they name must still count.
    pub forgotten: Vec<Text>,
}

/// The number that is the whole of `text`.
pub fn as_number(text: &str) -> Option<Number> {
    only_char(text).filter(|&char| is_number(char)).map(Number::Symbol)
}

impl Symbols {
    fn choose(&mut self, options: Vec<Text>) -> Text {
        if let Some(choice) = self.choices.get(&options) {
            return choice.symbol.clone();
        }
        let Some(symbol) =
            char::from_u32(FIRST_CHOICE + self.choices.len() as u32).filter(|&char| is_choice(char))
        else {
            return hole(self.forget(options));
        };
        let (mut ascii, mut chars) = ([false; 128], Vec::new());
        for char in options.iter().flat_map(|option| option.chars()) {
            for &char in self.choice(char).map_or(&[char][..], |(_, inner)| &inner.chars) {
                if ascii.get_mut(char as usize).is_none_or(|seen| !std::mem::replace(seen, true)) {
                    chars.push(char);
                }
            }
        }
        chars.sort_unstable();
        chars.dedup();
        self.choices.insert(options, Choice { symbol: hole(symbol), chars, flat: OnceCell::new() });
        hole(symbol)
    }

    fn choice(&self, char: char) -> Option<(&Vec<Text>, &Choice)> {
        self.choices.get_index((char as u32).checked_sub(FIRST_CHOICE)? as usize)
    }

    pub fn is_full(&self) -> bool {
        self.choices.len() == MOST_CHOICES || self.numbers.is_full()
    }

    /// Returns the text, or a hole if a loop has grown it past any real use.
    pub fn bounded(&mut self, text: Text) -> Text {
        if text.len() <= LONGEST {
            return text;
        }
        self.forgotten.push(text);
        hole(COMPUTED)
    }

    /// Writes the numbers out.
    pub fn spell<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if is_plain(text) || !text.contains(is_number) {
            return text.into();
        }
        let text = text.to_owned();
        self.numbers.branch_on(move |values| values.spell(&text)).into()
    }

    /// The text, if all of it is known.
    pub fn known<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        is_known(text).then(|| self.spell(text))
    }

    /// As [`path::below`], though either side may have a number's symbol where the other has its digits.
    pub fn below<'a>(&self, path: &'a str, folder: &str) -> Option<Cow<'a, str>> {
        let same = path.bytes().zip(folder.bytes()).take_while(|(one, other)| one == other).count();
        if same == folder.len() {
            return path::below(path, folder).map(Cow::from);
        }
        let at = path.floor_char_boundary(same);
        let may_agree = |one: &str, other: &str| {
            one[at..].starts_with(is_number)
                && other[at..].starts_with(|char| is_number(char) || char.is_ascii_digit())
        };
        (may_agree(path, folder) || may_agree(folder, path))
            .then(|| Some(path::below(&self.spell(path), &self.spell(folder))?.to_owned().into()))?
    }

    /// Tests a known text. Unlike [`Symbols::spell`], this ties the evaluation to the answer and not to the numbers.
    pub fn test(&self, text: &Text, test: impl Fn(&str) -> Truth + 'static) -> Truth {
        if text.is_plain() {
            return test(text);
        }
        let text = text.clone();
        self.numbers.branch_on(move |values| test(&values.spell(&text)))
    }

    fn choices(&self, char: char) -> Option<&[Text]> {
        self.choice(char).map(|(options, _)| &options[..])
    }

    /// Whether `test` holds for any character that the text can hold, holes and numbers included.
    pub fn any(&self, text: &str, test: &impl Fn(char) -> bool) -> bool {
        text.chars().any(|char| match self.choice(char) {
            Some((_, choice)) => choice.chars.iter().any(|&char| test(char)),
            None => test(char),
        })
    }

    /// The hole for something computed from `text`: [`HOST`] if it is made from the host's text, else [`COMPUTED`].
    pub fn derived(&self, text: &str) -> char {
        if self.any(text, &|char| char == HOST) && !self.any(text, &|char| char == COMPUTED) {
            HOST
        } else {
            COMPUTED
        }
    }
    /// The result of a step that is not modelled. `text` stays as one option, so that the files it names still count.
    pub fn altered(&mut self, text: Text) -> Text {
        let unknown = hole(self.derived(&text));
        self.one_of([text, unknown])
    }

    /// Every text that this one can be, with no choices left, unless they are too many.
    pub fn try_options(&self, text: &Text) -> Option<Vec<Text>> {
        if text.has_choice() { self.spell_out(text) } else { Some(vec![text.clone()]) }
    }

    /// What `test` says of every text that this one can be.
    pub fn of_options(&self, text: &Text, test: impl Fn(&Text) -> Truth) -> Truth {
        self.try_options(text).map_or(Truth::Maybe, |options| Truth::of_all(options.iter().map(test)))
    }

    /// As [`Symbols::try_options`], but falls back to [`Symbols::fragments`] if the options are too many.
    pub fn versions(&self, text: &Text) -> Vec<Text> {
        self.try_options(text).unwrap_or_else(|| self.fragments(text))
    }

    fn spell_out(&self, text: &str) -> Option<Vec<Text>> {
        if let Some(options) = only_char(text).and_then(|char| self.flat(char)) {
            return options.map(<[Text]>::to_vec);
        }
        let choices: Vec<_> =
            text.char_indices().filter_map(|(at, char)| Some((at, char, self.flat(char)?))).collect();
        let count = choices.iter().try_fold(1, |count, (.., options)| {
            Some(count * (*options)?.len()).filter(|&count| count <= MOST_OPTIONS)
        })?;
        let mut spelt = String::with_capacity(text.len() + 64);
        let version = |mut index: usize| {
            let mut done = 0;
            spelt.clear();
            for &(at, char, options) in &choices {
                let options = options.unwrap_or_default();
                spelt.extend([&text[done..at], &options[index % options.len()]]);
                (done, index) = (at + char.len_utf8(), index / options.len());
            }
            spelt += &text[done..];
            Text::from(spelt.as_str())
        };
        Some((0..count).map(version).collect())
    }

    /// For a choice: all of its texts with no choices left in them, unless they are too many.
    fn flat(&self, char: char) -> Option<Option<&[Text]>> {
        let (options, Choice { flat, .. }) = self.choice(char)?;
        let flatten = || {
            let mut all: Vec<Text> = Vec::new();
            for option in options {
                for version in self.try_options(option)? {
                    all.extend((!all.contains(&version)).then_some(version));
                }
            }
            (all.len() <= MOST_OPTIONS).then_some(all)
        };
        Some(flat.get_or_init(flatten).as_deref())
    }

    /// As [`Symbols::try_options`], but choices that are too many become holes.
    pub fn options(&mut self, text: &Text) -> Vec<Text> {
        self.try_options(text).unwrap_or_else(|| {
            let mut abstracted = String::new();
            for char in text.chars() {
                let options = self.choices(char).map(<[Text]>::to_vec);
                abstracted.push(options.map_or(char, |options| self.forget(options)));
            }
            vec![abstracted.into()]
        })
    }

    /// The hole that covers all of these texts.
    fn forget(&mut self, texts: Vec<Text>) -> char {
        let holds = |test: &dyn Fn(char) -> bool| texts.iter().any(|text| self.any(text, &test));
        let numeric = |char: char| char.is_ascii_digit() || char == WORD || is_number(char);
        let kind =
            if !holds(&|char| !numeric(char)) && texts.iter().all(|text| self.is_empty(text) == Truth::No) {
                WORD
            } else if holds(&may_name_file) {
                COMPUTED
            } else {
                HOST
            };
        if kind == COMPUTED {
            self.forgotten.extend(texts);
        }
        kind
    }

    /// Every literal piece of a text and of its choices, however many they are.
    pub fn fragments(&self, text: &Text) -> Vec<Text> {
        let mut fragments = vec![text.clone()];
        let mut seen = Vec::new();
        let mut next = 0;
        while let Some(fragment) = fragments.get(next).cloned() {
            for char in fragment.chars().filter(|&char| is_symbol(char)) {
                if let Some(options) = self.choices(char).filter(|_| !seen.contains(&char)) {
                    seen.push(char);
                    fragments.extend_from_slice(options);
                }
            }
            next += 1;
        }
        let is_chosen = |char| self.choices(char).is_some();
        fragments.iter().map(|fragment| fragment.replace(is_chosen, " ").into()).collect()
    }

    pub fn is_empty(&self, text: &str) -> Truth {
        let is_filled = |char| self.choices(char).is_none() && !matches!(char, HOST | COMPUTED | MANY);
        // Choices within a choice are not looked into.
        let has_filled_options = |char| {
            self.choices(char).is_some_and(|options| options.iter().all(|option| option.contains(is_filled)))
        };
        match text.contains(|char| is_filled(char) || has_filled_options(char)) {
            true => Truth::No,
            false if text.is_empty() => Truth::Yes,
            false => Truth::Maybe,
        }
    }

    /// A text that is any one of these.
    pub fn one_of(&mut self, texts: impl IntoIterator<Item = Text>) -> Text {
        let mut options: Vec<Text> = Vec::new();
        for text in texts {
            let nested = only_char(&text).and_then(|char| self.choices(char));
            for option in nested.unwrap_or(std::slice::from_ref(&text)) {
                if options.len() > MOST_OPTIONS || !options.contains(option) {
                    options.push(option.clone());
                }
            }
        }
        match options.len() {
            0 => "".into(),
            1 => options.remove(0),
            2..=MOST_OPTIONS => self.choose(options),
            _ => hole(self.forget(options)),
        }
    }

    /// A text that is either of two.
    pub fn join(&mut self, one: &Text, other: &Text, how: Join) -> Text {
        if one == other {
            return one.clone();
        }
        if how != Join::Arms && self.covers(one, other) {
            if one.ends_with(COMPUTED) {
                self.forgotten.push(other.clone());
            }
            return one.clone();
        }
        let start = shared_bytes(one.chars(), other.chars());
        let (left, right) = (&one[start..], &other[start..]);
        if how == Join::Widen {
            let kind = self.forget(vec![one.clone(), other.clone()]);
            let kept = if kind == WORD { "" } else { one[..start].trim_end_matches([HOST, COMPUTED, WORD]) };
            return format!("{kept}{kind}").into();
        }
        let end = shared_bytes(left.chars().rev(), right.chars().rev());
        let (ours, theirs) = (&left[..left.len() - end], &right[..right.len() - end]);
        let options = only_char(ours).and_then(|char| self.choices(char));
        if options.is_some_and(|options| options.iter().any(|option| **option == *theirs)) {
            return one.clone();
        }
        let middle = self.one_of([ours.into(), theirs.into()]);
        [&one[..start], &middle, &left[left.len() - end..]].concat().into()
    }

    fn covers(&self, wide: &Text, narrow: &Text) -> bool {
        if wide.is_plain() {
            return false;
        }
        let absorbs = |kind: char, allowed: &dyn Fn(char) -> bool| {
            let rest = wide.strip_suffix(kind).and_then(|start| narrow.strip_prefix(start));
            rest.is_some_and(|rest| {
                !self.any(rest, &|char| !allowed(char)) && (kind != WORD || self.is_empty(rest) == Truth::No)
            })
        };
        let has_every_option = || {
            let wide = self.try_options(wide)?;
            Some(self.try_options(narrow)?.iter().all(|option| wide.contains(option)))
        };
        absorbs(COMPUTED, &|_| true)
            || absorbs(HOST, &|char| !may_name_file(char))
            || absorbs(WORD, &|char| char.is_ascii_digit() || char == WORD || is_number(char))
            || wide.has_choice() && has_every_option() == Some(true)
    }

    /// A text that is any single field of those that a [`MANY`] field stands for.
    pub fn any_field(&mut self, field: &Text) -> Text {
        let Some(text) = field.strip_prefix(MANY) else { return field.clone() };
        let mut pieces: Vec<Text> = Vec::new();
        for option in self.options(&text.into()) {
            pieces.extend(option.split_ascii_whitespace().map(Text::from));
            // A hole may split into fields of its own, but the matches of a glob do not, nor does a host's folder.
            let is_folder =
                |kind| kind == HOST && option.split(HOST).skip(1).all(|rest| rest.starts_with('/'));
            let may_split =
                |&kind: &char| option.contains(kind) && !option.contains(WORD) && !is_folder(kind);
            pieces.extend([HOST, COMPUTED].into_iter().filter(may_split).map(hole));
            pieces.push(option);
        }
        self.one_of(pieces)
    }

    /// A [`MANY`] field that stands for any number of these fields.
    pub fn many_of<'a>(&mut self, fields: impl IntoIterator<Item = &'a Text>) -> Text {
        many(&self.one_of(fields.into_iter().map(bare)))
    }

    /// A list of fields that is either of two.
    pub fn join_fields(&mut self, one: &[Text], other: &[Text], how: Join) -> Vec<Text> {
        let aligned = one.len() == other.len()
            && one.iter().zip(other).all(|(one, other)| is_many(one) == is_many(other));
        if aligned {
            return one.iter().zip(other).map(|(one, other)| self.join(one, other, how)).collect();
        }
        let start = one.iter().zip(other).take_while(|(one, other)| one == other && !is_many(one)).count();
        let mut rest = one[start..].iter().chain(&other[start..]).map(|field| many(&bare(field)));
        let first: Text = rest.next().expect("lists that are not aligned differ");
        let any = rest.fold(first, |any, field| self.join(&any, &field, how));
        one[..start].iter().cloned().chain([any]).collect()
    }
}
