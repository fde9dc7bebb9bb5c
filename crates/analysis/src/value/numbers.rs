//! The numbers in a job's parameters. They are known, but stand in texts as symbols.
//!
//! Evaluation learns of their values only through [`Numbers::branch_on`], which keeps each question with its answer as a
//! path condition. So an evaluation holds for any other job that gives the same answers: `CONC=8` and `CONC=16` share
//! one, until a script asks whether `CONC` is above 10.

use std::cell::RefCell;

use compact_str::CompactString;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{END_OF_NUMBERS, FIRST_NUMBER, Text, is_number, literal};

/// A number that takes more steps than this to work out is asked for outright.
const LARGEST_TERM: usize = 32;
const MOST_TERMS: usize = (END_OF_NUMBERS - FIRST_NUMBER) as usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Number {
    Fixed(i64),
    /// A number that is never negative, and so prints as digits alone.
    Symbol(char),
}

#[derive(PartialEq, Eq, Hash)]
enum Term {
    /// A parameter's name, and which of its pieces this is.
    Given(Text, usize),
    Applied(Text, Number, Number),
}

/// Whether a question has the answer that it had when it was first asked.
pub type Condition = Box<dyn Fn(Values) -> bool>;

#[derive(Default)]
pub struct Numbers {
    /// Each symbol's term, and its size.
    terms: IndexMap<Term, usize, FxBuildHasher>,
    digests: Vec<u128>,
    given: FxHashMap<char, i64>,
    conditions: RefCell<Vec<Condition>>,
}

/// The current job's numbers, as a question sees them.
#[derive(Clone, Copy)]
pub struct Values<'a>(&'a Numbers);

impl Values<'_> {
    pub fn of(self, number: Number) -> Option<i64> {
        match number {
            Number::Fixed(value) => Some(value),
            Number::Symbol(symbol) => match self.0.term(symbol).0 {
                Term::Given(..) => self.0.given.get(&symbol).copied(),
                Term::Applied(operator, left, right) => apply(operator, self.of(*left)?, self.of(*right)?),
            },
        }
    }

    /// The text with its numbers written out.
    pub fn spell(self, text: &str) -> String {
        let mut spelt = String::with_capacity(text.len());
        for char in text.chars() {
            match is_number(char).then(|| self.of(Number::Symbol(char))).flatten() {
                Some(value) => spelt += &value.to_string(),
                None => spelt.push(char),
            }
        }
        spelt
    }
}

impl Numbers {
    fn term(&self, symbol: char) -> (&Term, &usize) {
        self.terms.get_index((symbol as u32 - FIRST_NUMBER) as usize).expect("a symbol has a term")
    }

    fn symbol(&mut self, term: Term, size: usize) -> Option<char> {
        let index =
            (!self.is_full() && size <= LARGEST_TERM).then(|| self.terms.insert_full(term, size).0)?;
        if index == self.digests.len() {
            let name = |number: &Number| match *number {
                Number::Fixed(value) => value.to_string(),
                Number::Symbol(symbol) => format!("#{}", self.digest(symbol)),
            };
            let text = match self.terms.get_index(index)?.0 {
                Term::Given(parameter, piece) => format!("{parameter} {piece}"),
                Term::Applied(operator, left, right) => {
                    format!("({} {operator} {})", name(left), name(right))
                }
            };
            self.digests.push(ixbuild_core::digest::Digest::of(text).as_u128());
        }
        char::from_u32(FIRST_NUMBER + index as u32)
    }

    /// Identifies a number by how it follows from the parameters. Unlike its symbol, this is the same on any thread.
    pub fn digest(&self, symbol: char) -> u128 {
        self.digests[(symbol as u32 - FIRST_NUMBER) as usize]
    }

    pub fn is_full(&self) -> bool {
        self.terms.len() == MOST_TERMS
    }

    /// Starts on a job, and returns its parameters with a symbol for each number.
    pub fn import<'a>(
        &mut self,
        parameters: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Vec<(Text, Text)> {
        self.given.clear();
        let import = |(name, value): (&String, &String)| {
            let (name, value) = (Text::from(name.as_str()), literal(value));
            let text = self.import_numbers(&name, &value);
            (name, text)
        };
        parameters.map(import).collect()
    }

    fn import_numbers(&mut self, name: &Text, value: &str) -> Text {
        let mut text = CompactString::default();
        for (index, (piece, number)) in pieces(value).enumerate() {
            match number.and_then(|number| Some((self.symbol(Term::Given(name.clone(), index), 1)?, number)))
            {
                Some((symbol, number)) => {
                    self.given.insert(symbol, number);
                    text.push(symbol);
                }
                None => text += piece,
            }
        }
        text.as_str().into()
    }

    pub fn branch_on<T: Clone + PartialEq + 'static>(&self, question: impl Fn(Values) -> T + 'static) -> T {
        let answer = question(Values(self));
        let first = answer.clone();
        self.conditions.borrow_mut().push(Box::new(move |values| question(values) == first));
        answer
    }

    pub fn questions_asked(&self) -> usize {
        self.conditions.borrow().len()
    }

    pub fn take_conditions(&mut self) -> Vec<Condition> {
        self.conditions.take()
    }

    /// Whether the current job's numbers satisfy the path conditions of an earlier evaluation.
    pub fn meet(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|holds| holds(Values(self)))
    }

    pub fn value(&self, number: Number) -> Option<i64> {
        match number {
            Number::Fixed(value) => Some(value),
            symbol => self.branch_on(move |values| values.of(symbol)),
        }
    }

    /// Whether an operator gives anything but zero.
    pub fn holds(&self, operator: &str, left: Number, right: Number) -> Option<bool> {
        if let (Number::Fixed(left), Number::Fixed(right)) = (left, right) {
            return apply(operator, left, right).map(|value| value != 0);
        }
        let operator = Text::from(operator);
        self.branch_on(move |values| Some(apply(&operator, values.of(left)?, values.of(right)?)? != 0))
    }

    pub fn apply(&mut self, operator: &str, left: Number, right: Number) -> Option<Number> {
        let size = |number| if let Number::Symbol(symbol) = number { *self.term(symbol).1 } else { 0 };
        let (size, operator) = (size(left) + size(right), Text::from(operator));
        let symbol = (size > 0).then(|| self.symbol(Term::Applied(operator.clone(), left, right), size + 1));
        match symbol.flatten().map(Number::Symbol) {
            Some(number) if self.holds(">=", number, Number::Fixed(0)) == Some(true) => Some(number),
            _ => apply(&operator, self.value(left)?, self.value(right)?).map(Number::Fixed),
        }
    }
}

/// Splits a parameter into text and numbers: all of a list such as `4 8 16`, or those that a name such as
/// `model_tp8_conc4` holds after its first `_`.
fn pieces(value: &str) -> impl Iterator<Item = (&str, Option<i64>)> {
    let is_list = value.bytes().all(|byte| byte.is_ascii_digit() || byte == b' ');
    let start =
        if is_list { 0 } else { value.find('_').filter(|_| !value.contains('/')).unwrap_or(value.len()) };
    let (name, mut rest) = value.split_at(start);
    let runs = std::iter::from_fn(move || {
        let digits = rest.bytes().next()?.is_ascii_digit();
        let (run, after) = rest
            .split_at(rest.bytes().position(|byte| byte.is_ascii_digit() != digits).unwrap_or(rest.len()));
        rest = after;
        Some((run, plain_number(run)))
    });
    [(name, None)].into_iter().chain(runs)
}

/// Parses a number, unless it would print differently, as `007` does.
fn plain_number(text: &str) -> Option<i64> {
    let digits = (1..=18).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    (digits && (text == "0" || !text.starts_with('0'))).then(|| text.parse().ok()).flatten()
}

pub fn apply(operator: &str, left: i64, right: i64) -> Option<i64> {
    match operator {
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "/" => left.checked_div(right),
        "%" => left.checked_rem(right),
        "**" => left.checked_pow(right.try_into().ok()?),
        "<<" => left.checked_shl(right.try_into().ok()?),
        ">>" => left.checked_shr(right.try_into().ok()?),
        "&" => Some(left & right),
        "|" => Some(left | right),
        "^" => Some(left ^ right),
        "," => Some(right),
        "<" | "-lt" => Some((left < right).into()),
        "<=" | "-le" => Some((left <= right).into()),
        ">" | "-gt" => Some((left > right).into()),
        ">=" | "-ge" => Some((left >= right).into()),
        "==" | "-eq" => Some((left == right).into()),
        "!=" | "-ne" => Some((left != right).into()),
        _ => None,
    }
}
