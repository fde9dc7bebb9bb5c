//! `[[ ... ]]`, `[ ... ]` and `case` patterns. A test whose answer is known leaves no token.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use ixbuild_core::lazy::SharedCache;
use regex::Regex;

use super::Interpreter;
use super::arithmetic::decimal;
use super::expand::Mode;
use super::state::{ExitStatus, Value, mix};
use crate::syntax::{Lines, Piece, Test, Token, Word};
use crate::value::numbers::Number;
use crate::value::pattern::{self, Pattern};
use crate::value::{MANY, Text, Truth, as_number, is_known, is_many};

/// A test's answer, and a digest of the parts of it that remain unknown.
type Residue = (Truth, Token);

const COMPARISONS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

impl Interpreter<'_> {
    pub(super) fn test_command(&mut self, test: &Test, token: Token, lines: Lines) {
        self.move_to(lines);
        self.is_impure = false;
        let (truth, residue) = self.test(test);
        let is_unmodelled = self.state.options.unusual_tests;
        if self.is_impure || is_unmodelled || truth == Truth::Maybe || self.process.conditions == 0 {
            self.reach(token, lines);
        }
        let name = self.terms().label(mix(residue, self.clock()), || self.condition_label(residue));
        self.state.status = match truth {
            Truth::Yes | Truth::No if !is_unmodelled => ExitStatus::of(truth),
            _ => ExitStatus::Unknown(name),
        };
        self.state.is_checked = false;
    }

    fn test(&mut self, test: &Test) -> Residue {
        match test {
            Test::Not(inner) => {
                let (truth, residue) = self.test(inner);
                let label = || format!("not {}", self.condition_label(residue));
                (!truth, self.terms().label(mix(1, residue), label))
            }
            Test::And(left, right) => self.either(left, right, Truth::No),
            Test::Or(left, right) => self.either(left, right, Truth::Yes),
            Test::Unary(operator, operand) => self.comparison(|this| {
                this.operands.push(operator);
                let operand = this.text(operand);
                this.unary(operator, &operand)
            }),
            Test::Binary(operator, left, right, token) => self.comparison(|this| {
                let left = this.text(left);
                this.operands.push(operator);
                match operator.as_str() {
                    "==" | "=" => this.matches(&left, right),
                    "!=" => !this.matches(&left, right),
                    "=~" => this.matches_regex(&left, right, *token),
                    _ => {
                        let right = this.text(right);
                        this.binary(operator, &left, &right, true)
                    }
                }
            }),
        }
    }

    fn comparison(&mut self, test: impl FnOnce(&mut Self) -> Truth) -> Residue {
        self.operation(|this| match test(this) {
            Truth::Maybe => {
                let label = || this.terms().show(this.operands.term());
                (Truth::Maybe, this.terms().label(this.operands.digest(), label))
            }
            known => (known, 0),
        })
    }

    /// Evaluates `&&` or `||`. Either side decides the result alone if it gives `deciding`.
    fn either(&mut self, left: &Test, right: &Test, deciding: Truth) -> Residue {
        let (first, first_residue) = self.test(left);
        if first == deciding {
            return (deciding, 0);
        }
        if first != Truth::Maybe {
            return self.test(right);
        }
        let (mut second, mut second_residue) = (Truth::Maybe, 0);
        let goes_on = mix(mix(deciding as Token + 2, first_residue), self.clock());
        self.both(goes_on, |this| (second, second_residue) = this.test(right), |_| ());
        let label = || {
            let [first, second] =
                [first_residue, second_residue].map(|residue| self.condition_label(residue));
            format!("{first} {} {second}", if deciding == Truth::No { "&&" } else { "||" })
        };
        match second {
            Truth::Maybe => (Truth::Maybe, self.terms().label(mix(goes_on, second_residue), label)),
            _ if second == deciding => (deciding, 0),
            _ => (Truth::Maybe, first_residue),
        }
    }

    pub(super) fn matches(&mut self, subject: &Text, pattern: &Word) -> Truth {
        if let [part] = &pattern.0[..]
            && let Piece::Text(text) = &part.piece
            && let text = Text::from(text)
            && subject.is_plain()
            && text.is_plain()
            && !self.state.options.unusual_tests
            && (part.quoted || text.is_one_word())
        {
            return (*subject == text).into();
        }
        let pattern = self.single(pattern, Mode::Pattern);
        let patterns = self.store.symbols.options(&pattern);
        Truth::of_all(patterns.iter().map(|pattern| self.matches_text(subject, pattern)).collect::<Vec<_>>())
    }

    fn matches_text(&mut self, subject: &Text, pattern: &str) -> Truth {
        let symbols = &self.store.symbols;
        let pattern = symbols.known(pattern).and_then(|pattern| Pattern::new(&pattern));
        let (Some(pattern), false) = (pattern, self.state.options.unusual_tests) else { return Truth::Maybe };
        let pattern = Rc::new(pattern);
        let test_option = |option: &Text| match (pattern.matches(option), pattern.clone()) {
            (Truth::Maybe, pattern) => symbols.test(option, move |spelt| pattern.matches(spelt)),
            (truth, _) => truth,
        };
        symbols.of_options(subject, test_option)
    }

    fn matches_regex(&mut self, subject: &Text, expression: &Word, token: Token) -> Truth {
        let is_literal = |char: char| char.is_ascii_alphanumeric() || "_ /".contains(char);
        let plain = expression.0.iter().filter(|part| part.quoted).all(|part| match &part.piece {
            Piece::Text(text) => text.chars().all(is_literal),
            _ => false,
        });
        // A term does not say which of its characters were quoted.
        if expression.0.iter().any(|part| part.quoted) {
            self.operands.push_token(token);
        }
        let expression = self.text(expression);
        // What the groups caught is not worked out.
        let caught = format!("{MANY}{}", self.store.symbols.derived(subject));
        self.set(&"BASH_REMATCH".into(), Value::Array([caught.into()].into()), false);
        let symbols = &self.store.symbols;
        let Some(regex) = symbols.known(&expression).filter(|_| plain).and_then(|text| regex(&text)) else {
            return Truth::Maybe;
        };
        let test_option = |option: &Text| {
            let regex = regex.clone();
            let test = move |text: &str| match text.is_ascii() && !text.contains('\n') {
                true => regex.is_match(text).into(),
                false => Truth::Maybe,
            };
            if is_known(option) { symbols.test(option, test) } else { Truth::Maybe }
        };
        symbols.of_options(subject, test_option)
    }

    fn unary(&mut self, operator: &str, operand: &Text) -> Truth {
        match operator {
            "-z" => self.is_empty(operand),
            "-n" => !self.is_empty(operand),
            "-v" if ixbuild_core::job::is_variable_name(operand) => match self.variable(operand) {
                variable if matches!(variable.value, Value::Scalar(_)) => variable.set,
                _ => Truth::Maybe,
            },
            "-v" | "-R" => {
                self.read_all_variables();
                Truth::Maybe
            }
            "-t" | "-o" => Truth::Maybe,
            _ => self.resolver().test_file(operator, operand),
        }
    }

    fn is_empty(&self, text: &Text) -> Truth {
        let symbols = &self.store.symbols;
        match symbols.is_empty(text) {
            Truth::Maybe => symbols.of_options(text, |option| symbols.is_empty(option)),
            truth => truth,
        }
    }

    /// Inside `[[ ]]` the operands of a comparison are arithmetic; inside `[ ]` they must be numbers.
    fn binary(&mut self, operator: &str, left: &Text, right: &Text, arithmetic: bool) -> Truth {
        match operator {
            "=" | "==" | "!=" if left.is_plain() && right.is_plain() => {
                ((left == right) != (operator == "!=")).into()
            }
            "=" | "==" | "!=" => {
                let (subject, other) = if right.is_plain() { (left, right) } else { (right, left) };
                let mut pattern = String::new();
                pattern::escape(other, &mut pattern);
                let equal =
                    if other.has_choice() { Truth::Maybe } else { self.matches_text(subject, &pattern) };
                if operator == "!=" { !equal } else { equal }
            }
            "-nt" | "-ot" | "-ef" => {
                [left, right].into_iter().for_each(|path| _ = self.resolver().test_file("-e", path));
                Truth::Maybe
            }
            _ if COMPARISONS.contains(&operator) => {
                let [left, right] = [left, right].map(|side| {
                    let options = self.store.symbols.options(side);
                    let mut number = |option: &Text| match as_number(option) {
                        _ if arithmetic => self.number_in(option),
                        None => decimal(&self.store.symbols.known(option)?).map(Number::Fixed),
                        number => number,
                    };
                    options.iter().map(&mut number).collect::<Vec<_>>()
                });
                let numbers = &self.store.symbols.numbers;
                let compare = |left: &Option<Number>, right: &Option<Number>| {
                    numbers.holds(operator, (*left)?, (*right)?)
                };
                Truth::of_all(left.iter().flat_map(|left| {
                    right.iter().map(move |right| compare(left, right).map_or(Truth::Maybe, Truth::from))
                }))
            }
            _ => Truth::Maybe,
        }
    }

    /// The `test` builtin. Beyond four arguments its grammar is ambiguous, and the answer unknown.
    pub(super) fn test_arguments(&mut self, arguments: &[Text]) -> Truth {
        let is_binary = |word: &str| {
            ["=", "==", "!=", "-nt", "-ot", "-ef"].contains(&word) || COMPARISONS.contains(&word)
        };
        let is_unary = |word: &str| {
            word.len() == 2 && word.starts_with('-') && "abcdefghknoprstuvwxzGLNORS".contains(&word[1..])
        };
        let truth = match arguments {
            _ if arguments.iter().any(|argument| is_many(argument)) => None,
            [] => Some(Truth::No),
            [only] => Some(!self.is_empty(only)),
            [left, operator, right] if is_binary(operator) => Some(self.binary(operator, left, right, false)),
            [operator, operand] if is_unary(operator) => Some(self.unary(operator, operand)),
            [not, rest @ ..]
                if &**not == "!"
                    && rest.len() <= 3
                    && (rest.len() != 2 || is_unary(&rest[0]) && !matches!(&*rest[0], "-a" | "-o")) =>
            {
                Some(!self.test_arguments(rest))
            }
            _ => None,
        };
        truth.filter(|_| !self.state.options.unusual_tests).unwrap_or_else(|| {
            if arguments.iter().any(|argument| &**argument == "-v") {
                self.read_all_variables();
            }
            let operands = arguments.iter().filter(|argument| !argument.starts_with('-'));
            operands.for_each(|operand| _ = self.resolver().test_file("-e", operand));
            Truth::Maybe
        })
    }
}

/// A POSIX extended expression, if it keeps to what the `regex` crate reads the same way.
fn regex(text: &str) -> Option<Arc<Regex>> {
    static COMPILED: LazyLock<SharedCache<String, Option<Arc<Regex>>>> = LazyLock::new(SharedCache::default);
    const READ_OTHERWISE: [&str; 13] =
        ["\\", "(?", "&&", "--", "~~", "[]", "[^]", "[[.", "[[=", "{,", "*?", "+?", "??"];
    COMPILED.get(text, || {
        let differs = READ_OTHERWISE.iter().any(|syntax| text.contains(syntax));
        let nested_brackets =
            text.replace("[:", "").replace(":]", "").split(']').any(|piece| piece.matches('[').count() > 1);
        (text.is_ascii() && !differs && !nested_brackets).then(|| Regex::new(text).ok().map(Arc::new))?
    })
}
