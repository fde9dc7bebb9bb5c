//! Terms: values as they are hashed.
//!
//! A [`Text`] says what a value may be. Its term says which value it is: the known text, with each unknown part named by
//! a digest of how it arises. No term holds the name of a variable that the job has set, so equal terms are equal values
//! whichever variables and functions they have passed through. Compilers call this value numbering.

use std::cell::RefCell;
use std::rc::Rc;

use ixbuild_core::digest::Digest;
use ixbuild_core::text::clip;
use rustc_hash::FxHashMap;

use crate::syntax::Token;
use crate::value::{ROOT, Symbols, Text, WORKSPACE, is_many, is_number, is_plain, is_symbol};

/// Markers in a term, each followed by a digest in hexadecimal: for some text, and for any number of fields.
const UNKNOWN: char = '\u{10FF10}';
const UNKNOWN_FIELDS: char = '\u{10FF11}';
const DIGITS: usize = 32;
/// Ends each field of a list.
pub const END: char = '\u{10FF12}';
/// Stands on both sides of a part that the shell splits, or takes for a pattern.
pub const UNQUOTED: char = '\u{10FF13}';

const LONGEST_LABEL: usize = 400;

pub type Term = Rc<str>;

pub fn digest(term: &str) -> Token {
    Digest::of(term).as_u128()
}

fn push_digest(term: &mut String, kind: char, digest: Token) {
    let mut digits = [0; DIGITS];
    hex::encode_to_slice(digest.to_be_bytes(), &mut digits).expect("each byte takes two digits");
    term.push(kind);
    term.push_str(str::from_utf8(&digits).expect("they are ASCII"));
}

fn spelt(kind: char, digest: Token) -> String {
    let mut term = String::with_capacity(2 * DIGITS);
    push_digest(&mut term, kind, digest);
    term
}

/// Whether a text is one value, given the job's parameters and where its workspace lies.
pub fn is_exact(text: &str) -> bool {
    text.is_ascii() || text.chars().all(|char| !is_symbol(char) || is_number(char) || char == ROOT)
}

/// Makes terms, and shows them.
#[derive(Default)]
pub struct Terms {
    /// The number of effects so far. It identifies what the job learns of the world at this point.
    pub clock: Token,
    /// The clock when something outside last had a chance to set this shell's variables.
    pub environment: Token,
    /// An image or an outside script may have set variables that analysis takes for unset.
    pub is_foreign: bool,
    /// In a container or under an outside launcher, any variable that the job has not set may have any value.
    pub inherits_unknown: bool,
    /// For people: what each digest stands for. `None` unless effects are listed.
    labels: Option<RefCell<FxHashMap<Token, String>>>,
}

impl Terms {
    pub fn new(keeps_labels: bool) -> Self {
        Self { labels: keeps_labels.then(RefCell::default), ..Self::default() }
    }

    pub fn keeps_labels(&self) -> bool {
        self.labels.is_some()
    }

    pub fn label(&self, digest: Token, label: impl FnOnce() -> String) -> Token {
        if let Some(labels) = &self.labels {
            let label = clip(&label(), LONGEST_LABEL);
            labels.borrow_mut().insert(digest, label);
        }
        digest
    }

    pub fn label_of(&self, digest: Token) -> Option<String> {
        self.labels.as_ref()?.borrow().get(&digest).cloned()
    }

    pub fn unknown(&self, digest: Token, label: impl FnOnce() -> String) -> String {
        spelt(UNKNOWN, self.label(digest, label))
    }

    /// The term of any number of unknown fields, without the final [`END`].
    pub fn unknown_fields(&self, digest: Token, label: impl FnOnce() -> String) -> String {
        spelt(UNKNOWN_FIELDS, self.label(digest, label))
    }

    /// The term of a list of arguments that is not known.
    pub fn unknown_arguments(&self, digest: Token) -> Term {
        format!("{}{END}", self.unknown_fields(digest, || "$@".to_owned())).into()
    }

    /// Adds a text that [is exact](is_exact). A number stands for its parameter, so jobs that share an evaluation
    /// share its terms.
    pub fn push_exact(&self, term: &mut String, text: &str, symbols: &Symbols) {
        if is_plain(text) || self.keeps_labels() {
            return term.push_str(&symbols.spell(text));
        }
        for char in text.chars() {
            match is_number(char) {
                true => push_digest(term, UNKNOWN, symbols.numbers.digest(char)),
                false if is_symbol(char) && char != ROOT => push_digest(term, UNKNOWN, self.clock),
                false => term.push(char),
            }
        }
    }

    /// The fields of a list, for people.
    pub fn words(&self, term: &str) -> Vec<String> {
        term.split_terminator(END).map(|field| self.show_field(field)).collect()
    }

    pub fn show(&self, term: &str) -> String {
        self.words(term).join(" ")
    }

    fn show_field(&self, field: &str) -> String {
        let mut pieces = field.split([UNKNOWN, UNKNOWN_FIELDS]);
        let mut shown = pieces.next().unwrap_or_default().to_owned();
        for (digits, rest) in pieces.map(|piece| piece.split_at(DIGITS)) {
            let label = Token::from_str_radix(digits, 16).ok().and_then(|digest| self.label_of(digest));
            shown.extend([label.as_deref().unwrap_or("…"), rest]);
        }
        shown.replace(WORKSPACE, "$GITHUB_WORKSPACE").replace(UNQUOTED, "").replace(is_symbol, "…")
    }
}

/// A list of fields, with its term.
#[derive(Debug, Clone, Default)]
pub struct Fields {
    pub texts: Rc<[Text]>,
    pub term: Term,
}

impl std::ops::Deref for Fields {
    type Target = [Text];

    fn deref(&self) -> &[Text] {
        &self.texts
    }
}

impl Fields {
    /// The terms of the first fields, as far as each is sure to be one field.
    fn single_terms(&self) -> impl Iterator<Item = &str> {
        let pairs = self.term.split_terminator(END).zip(self.texts.iter());
        pairs
            .take_while(|(term, text)| !term.contains(UNKNOWN_FIELDS) && !is_many(text))
            .map(|(term, _)| term)
    }

    pub fn term_of(&self, index: usize) -> Option<&str> {
        self.single_terms().nth(index)
    }

    /// The terms of the first `count` fields, and of the rest.
    pub fn split_term(&self, count: usize) -> Option<(&str, &str)> {
        let lengths: Vec<_> =
            self.single_terms().take(count).map(|term| term.len() + END.len_utf8()).collect();
        (lengths.len() == count).then(|| self.term.split_at(lengths.iter().sum()))
    }

    /// All but the first `count`.
    pub fn skip(&self, count: usize, terms: &Terms) -> Self {
        let unknown = || terms.unknown_arguments(digest(&format!("{count} {}", self.term)));
        let term = self.split_term(count).map_or_else(unknown, |(_, rest)| rest.into());
        Self { texts: self.texts[count..].into(), term }
    }
}

/// The terms that the current operation has read. Their digest identifies its result.
#[derive(Default)]
pub struct Operands {
    /// The terms of all open operations, outermost first.
    all: String,
    start: usize,
    /// How often a value was read that is exact only if nothing outside has set a variable.
    pub assumed: usize,
}

impl Operands {
    /// Starts an inner operation, and returns what [`Operands::close`] needs.
    pub fn open(&mut self) -> usize {
        std::mem::replace(&mut self.start, self.all.len())
    }

    pub fn close(&mut self, outer: usize) {
        self.all.truncate(self.start);
        self.start = outer;
    }

    pub fn push(&mut self, term: &str) {
        self.all.push_str(term);
        self.all.push(END);
    }

    pub fn push_token(&mut self, token: Token) {
        push_digest(&mut self.all, UNKNOWN, token);
        self.all.push(END);
    }

    pub fn term(&self) -> &str {
        &self.all[self.start..]
    }

    pub fn digest(&self) -> Token {
        digest(self.term())
    }
}
