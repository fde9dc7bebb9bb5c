//! `$((...))` and `((...))`.

use super::Machine;
use super::state::{Status, Value};
use super::symbols::{Sources, Text, Truth, WORD, hole};
use super::syntax::{Arithmetic, Expression, Lines, Token};

/// A value and the parameters that it follows from, if it is known.
pub(super) type Number = Option<(i64, Sources)>;

/// A whole number in decimal. With a leading zero it would be octal.
pub(super) fn decimal(text: &str) -> Option<i64> {
    let text = text.trim_ascii();
    text.parse().ok().filter(|_| text == "0" || !text.trim_start_matches(['-', '+']).starts_with('0'))
}

impl Machine<'_> {
    pub(super) fn arithmetic_command(&mut self, arithmetic: &Arithmetic, token: Token, lines: Lines) {
        self.move_to(lines);
        self.effects = false;
        let truth = self
            .index(arithmetic)
            .filter(|_| !self.state.options.odd_tests)
            .map_or(Truth::Maybe, |value| (value != 0).into());
        if truth == Truth::Maybe || self.effects {
            self.reach(token, lines);
        }
        self.state.status = Status::of(truth);
    }

    pub(super) fn arithmetic_text(&mut self, arithmetic: &Arithmetic) -> Text {
        let number = self.arithmetic(arithmetic);
        self.number_text(number)
    }

    fn number_text(&mut self, number: Number) -> Text {
        number.map_or_else(|| hole(WORD), |(value, sources)| self.memory.symbols.number(value, sources))
    }

    pub(super) fn arithmetic(&mut self, arithmetic: &Arithmetic) -> Number {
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
    pub(super) fn number_in(&mut self, text: &str) -> Number {
        if let Some(number) = self.memory.symbols.as_number(text) {
            return Some(number);
        }
        let known = self.memory.symbols.known(text);
        if known
            .as_ref()
            .is_some_and(|text| text.contains('=') || text.contains("++") || text.ends_with("--"))
        {
            self.memory.doubt(&mut self.state);
            self.effects = true;
        }
        known.and_then(|text| if text.is_empty() { Some(0) } else { decimal(&text) }).map(|value| (value, 0))
    }

    fn truth_of(&mut self, expression: &Expression, operands: &[Number]) -> Option<bool> {
        let (value, sources) = self.expression(expression, operands)?;
        self.memory.symbols.look_at(sources);
        Some(value != 0)
    }

    fn expression(&mut self, expression: &Expression, operands: &[Number]) -> Number {
        match expression {
            Expression::Number(value) => Some((*value, 0)),
            Expression::Operand(index) => *operands.get(*index)?,
            Expression::Variable(name) => {
                let variable = self.variable(name);
                self.effects |= self.state.options.nounset && variable.set != Truth::Yes;
                let Value::Scalar(text) = &variable.value else { return None };
                self.number_in(text).filter(|_| variable.set == Truth::Yes || !self.state.options.nounset)
            }
            Expression::Unknown { assigns } => {
                if *assigns {
                    self.memory.doubt(&mut self.state);
                    self.effects = true;
                }
                None
            }
            Expression::Assign { name, value, postfix } => {
                let old = postfix.then(|| self.expression(&Expression::Variable(name.clone()), operands));
                let new = self.expression(value, operands).filter(|_| operands.iter().all(Option::is_some));
                let text = self.number_text(new);
                self.assign(name, text);
                self.effects = true;
                old.unwrap_or(new)
            }
            Expression::Choose(condition, then, otherwise) => match self.truth_of(condition, operands) {
                Some(holds) => self.expression(if holds { then } else { otherwise }, operands),
                None => {
                    self.both(
                        |this| _ = this.expression(then, operands),
                        |this| _ = this.expression(otherwise, operands),
                    );
                    None
                }
            },
            Expression::Binary(operator, left, right) if operator == "&&" || operator == "||" => {
                let decides = operator == "||";
                match self.truth_of(left, operands) {
                    Some(holds) if holds == decides => Some((holds.into(), 0)),
                    Some(_) => self.truth_of(right, operands).map(|holds| (holds.into(), 0)),
                    None => {
                        self.both(|this| _ = this.expression(right, operands), |_| ());
                        None
                    }
                }
            }
            Expression::Binary(operator, left, right) => {
                let (left, right) = (self.expression(left, operands), self.expression(right, operands));
                let ((left, left_sources), (right, right_sources)) = left.zip(right)?;
                let value = apply(operator, left, right);
                let sources = left_sources | right_sources;
                // A sum or product of numbers is a number whichever they are, so it need not be looked at yet.
                if matches!(operator.as_str(), "+" | "*") && left >= 0 && right >= 0 && value.is_some() {
                    return value.map(|value| (value, sources));
                }
                self.memory.symbols.look_at(sources);
                value.map(|value| (value, 0))
            }
        }
    }
}

pub(super) fn apply(operator: &str, left: i64, right: i64) -> Option<i64> {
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
