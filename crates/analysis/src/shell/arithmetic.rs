//! `$((...))` and `((...))`.

use super::Interpreter;
use super::state::{ExitStatus, Value};
use crate::syntax::{Arithmetic, Expression, Lines, Token};
use crate::value::numbers::Number;
use crate::value::{COMPUTED, Text, Truth, WORD, as_number, hole};

/// A whole number in decimal. With a leading zero it would be octal.
pub(super) fn decimal(text: &str) -> Option<i64> {
    let text = text.trim_ascii();
    text.parse().ok().filter(|_| text == "0" || !text.trim_start_matches(['-', '+']).starts_with('0'))
}

impl Interpreter<'_> {
    pub(super) fn arithmetic_command(&mut self, arithmetic: &Arithmetic, token: Token, lines: Lines) {
        self.move_to(lines);
        self.is_impure = false;
        let number = self.arithmetic(arithmetic).filter(|_| !self.state.options.unusual_tests);
        let truth = number.and_then(|number| self.is_true(number)).map_or(Truth::Maybe, Truth::from);
        if truth == Truth::Maybe || self.is_impure {
            self.reach(token, lines);
        }
        self.state.status = ExitStatus::of(truth);
        self.name_status();
        if truth == Truth::Maybe {
            self.terms().label(self.state.status.token(), || format!("(({}))", arithmetic.spelling.text));
        }
    }

    pub(super) fn arithmetic_text(&mut self, arithmetic: &Arithmetic) -> Text {
        number_text(self.arithmetic(arithmetic))
    }

    fn is_true(&self, number: Number) -> Option<bool> {
        self.store.symbols.numbers.holds("!=", number, Number::Fixed(0))
    }

    pub(super) fn arithmetic(&mut self, arithmetic: &Arithmetic) -> Option<Number> {
        self.read_spelling(&arithmetic.spelling);
        // An expansion may be part of a variable's name.
        if arithmetic.spelling.is_partial && !arithmetic.operands.is_empty() {
            self.read_all_variables();
        }
        let operands: Vec<_> = arithmetic.operands.iter().map(|word| self.text(word)).collect();
        // An operand is pasted in as text, so one that is empty or a sum changes the expression around it.
        let numbers: Vec<_> =
            operands.iter().map(|text| self.number_in(text).filter(|_| !text.is_empty())).collect();
        let result = self.expression(&arithmetic.expression, &numbers);
        if result.is_none() {
            self.may_abort();
        }
        result.filter(|_| numbers.iter().all(Option::is_some))
    }

    /// What text means in arithmetic. Text that is itself an assignment puts every variable in doubt.
    pub(super) fn number_in(&mut self, text: &str) -> Option<Number> {
        if let Some(number) = as_number(text) {
            return Some(number);
        }
        let known = self.store.symbols.known(text);
        let assigns = |text: &str| text.contains('=') || text.contains("++") || text.ends_with("--");
        if known.as_deref().is_some_and(assigns) {
            self.havoc();
            self.is_impure = true;
        }
        let number = known.and_then(|text| if text.is_empty() { Some(0) } else { decimal(&text) });
        if number.is_none() {
            self.read_names_in(text);
        }
        number.map(Number::Fixed)
    }

    /// In arithmetic, a word is the name of a variable, whose value may be arithmetic in turn.
    fn read_names_in(&mut self, text: &str) {
        if self.store.symbols.any(text, &|char| char == COMPUTED) {
            self.collected.assume("what a program prints into arithmetic is a number".to_owned());
        }
        let versions = self.store.symbols.versions(&text.into());
        let words = versions
            .iter()
            .flat_map(|version| version.split(|char: char| !char.is_ascii_alphanumeric() && char != '_'));
        for name in words.filter(|word| ixbuild_core::job::is_variable_name(word)) {
            if self.variable(&name.into()).set != Truth::No {
                self.read_all_variables();
            }
        }
    }

    fn truth_of(&mut self, expression: &Expression, operands: &[Option<Number>]) -> Option<bool> {
        let number = self.expression(expression, operands)?;
        self.is_true(number)
    }

    fn expression(&mut self, expression: &Expression, operands: &[Option<Number>]) -> Option<Number> {
        match expression {
            Expression::Number(value) => Some(Number::Fixed(*value)),
            Expression::Operand(index) => *operands.get(*index)?,
            Expression::Variable(name) => {
                let variable = self.variable(&name.into());
                self.is_impure |= self.state.options.nounset && variable.set != Truth::Yes;
                let Value::Scalar(text) = &variable.value else { return None };
                self.number_in(text).filter(|_| variable.set == Truth::Yes || !self.state.options.nounset)
            }
            Expression::Unknown { assigns } => {
                if *assigns {
                    self.havoc();
                    self.is_impure = true;
                }
                None
            }
            Expression::Assign { name, value, postfix } => {
                let old = postfix.then(|| self.expression(&Expression::Variable(name.clone()), operands));
                let new = self.expression(value, operands).filter(|_| operands.iter().all(Option::is_some));
                self.assign(&name.into(), number_text(new));
                self.is_impure = true;
                old.unwrap_or(new)
            }
            Expression::Choose(condition, then, otherwise) => match self.truth_of(condition, operands) {
                Some(holds) => self.expression(if holds { then } else { otherwise }, operands),
                None => {
                    self.perhaps(
                        |this| _ = this.expression(then, operands),
                        |this| _ = this.expression(otherwise, operands),
                    );
                    None
                }
            },
            Expression::Binary(operator, left, right) if operator == "&&" || operator == "||" => {
                let decides = operator == "||";
                match self.truth_of(left, operands) {
                    Some(holds) if holds == decides => Some(Number::Fixed(holds.into())),
                    Some(_) => self.truth_of(right, operands).map(|holds| Number::Fixed(holds.into())),
                    None => {
                        self.perhaps(|this| _ = this.expression(right, operands), |_| ());
                        None
                    }
                }
            }
            Expression::Binary(operator, left, right) => {
                let (left, right) = (self.expression(left, operands), self.expression(right, operands));
                self.store.symbols.numbers.apply(operator, left?, right?)
            }
        }
    }
}

fn number_text(number: Option<Number>) -> Text {
    match number {
        Some(Number::Fixed(value)) => value.to_string().into(),
        Some(Number::Symbol(symbol)) => hole(symbol),
        None => hole(WORD),
    }
}
