//! From a word's text to its parts: quotes, braces, expansions and arithmetic.

use brush_parser::ast::{self, ArithmeticExpr, ArithmeticTarget};
use brush_parser::word::{
    self as brush, BraceExpressionMember, BraceExpressionOrText, ParameterExpr, WordPiece,
};
use smallvec::{SmallVec, smallvec};

use super::parse::{Lowering, Parsed};
use super::*;
use crate::value::{COMPUTED, OUTSIDE};

/// More words than this from one pair of braces are not told apart.
const MOST_BRACE_WORDS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Bare,
    Double,
    HereDocument,
}

pub(super) fn text(text: &str, quoted: bool) -> WordPart {
    WordPart { piece: Piece::Text(text.into()), quoted, spelling: None }
}

fn variable(name: &str, quoted: bool) -> WordPart {
    WordPart { piece: Piece::Variable(name.into()), quoted, spelling: None }
}

/// Most words are plain text or one variable, and the parser is slow to find that out.
fn common_word(source: &str) -> Option<Word> {
    let inner = source.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let (body, quoted) = (inner.unwrap_or(source), inner.is_some());
    if !body.contains(['$', '`', '\\', '"', '\'', '~']) {
        return Some(Word(smallvec![text(body, quoted)]));
    }
    let name = body.strip_prefix('$')?;
    let name = name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(name);
    ixbuild_core::job::is_variable_name(name).then(|| Word(smallvec![variable(name, quoted)]))
}

/// The words that braces stand for, unless they are too many.
fn brace_words(pieces: &[BraceExpressionOrText]) -> Option<Vec<String>> {
    let mut words = vec![String::new()];
    for piece in pieces {
        let mut endings = Vec::new();
        match piece {
            BraceExpressionOrText::Text(text) => endings.push(text.clone()),
            BraceExpressionOrText::Expr(members) => {
                for member in members {
                    match *member {
                        BraceExpressionMember::Child(ref inner) => endings.extend(brace_words(inner)?),
                        BraceExpressionMember::NumberSequence { start, end, increment: 1 }
                            if start <= end =>
                        {
                            let numbers = (start..=end).take(MOST_BRACE_WORDS + 1);
                            endings.extend(numbers.map(|number| number.to_string()));
                        }
                        _ => return None,
                    }
                }
            }
        }
        if words.len() * endings.len() > MOST_BRACE_WORDS {
            return None;
        }
        words =
            Vec::from_iter(words.iter().flat_map(|word| endings.iter().map(move |end| word.clone() + end)));
    }
    Some(words)
}

impl Lowering {
    /// A word that is not split, such as an assignment's value.
    pub fn word(&mut self, source: &str) -> Parsed<Word> {
        self.counted_word(source, Quoting::Bare)
    }

    /// A word that counts toward its command's token.
    pub fn counted_word(&mut self, source: &str, quoting: Quoting) -> Parsed<Word> {
        if let Some(word) = common_word(source).filter(|_| quoting == Quoting::Bare) {
            self.operator(source);
            return Ok(self.spelt(word, source));
        }
        let pieces = self.pieces(source, quoting)?;
        let mut outline = String::new();
        let mut copied = 0;
        let inner = |piece: &brush::WordPieceWithSource| match &piece.piece {
            WordPiece::DoubleQuotedSequence(inner) => inner.clone(),
            _ => vec![piece.clone()],
        };
        let is_output = |piece: &WordPiece| matches!(piece, WordPiece::CommandSubstitution(_));
        for piece in pieces.iter().flat_map(inner).filter(|piece| is_output(&piece.piece)) {
            outline.extend([source.get(copied..piece.start_index).ok_or("a word's parts overlap")?, "$()"]);
            copied = piece.end_index;
        }
        outline += source.get(copied..).ok_or("a word's parts overlap")?;
        self.operator(&outline);
        self.parts(&pieces, quoting, source).map(Word)
    }

    /// Words that are split into fields, after brace expansion.
    pub fn fields(&mut self, words: &[ast::Word]) -> Parsed<Vec<Word>> {
        let mut fields = Vec::new();
        for source in words.iter().map(|word| word.value.as_str()) {
            let whole = self.word(source)?;
            let bare = |wanted: &str| {
                whole.0.iter().any(
                    |part| matches!(&part.piece, Piece::Text(text) if !part.quoted && text.contains(wanted)),
                )
            };
            if !(bare("{") && (bare(",") || bare(".."))) {
                fields.push(whole);
                continue;
            }
            let braces =
                brush::parse_brace_expansions(source, &self.options).map_err(|error| error.to_string())?;
            // `{01..10}` pads its numbers, which the parser forgets.
            let is_padded = source.contains("{0") && !source.contains("{0..");
            if let Some(words) = brace_words(&braces.unwrap_or_default()).filter(|_| !is_padded) {
                for word in words.iter().filter(|word| !word.is_empty()) {
                    fields.push(self.inner_word(word, Quoting::Bare)?);
                }
            } else if whole.0.iter().all(|part| matches!(part.piece, Piece::Text(_)) && !part.quoted) {
                let (open, close) = (source.find('{').unwrap_or(0), source.rfind('}').unwrap_or(0));
                let rest = source.get(close + 1..).unwrap_or_default();
                let inexact = format!("{}{COMPUTED}{rest}", &source[..open]);
                fields.push(self.spelt(Word(smallvec![text(&inexact, false)]), source));
            } else {
                return Err(format!("cannot expand `{source}`"));
            }
        }
        Ok(fields)
    }

    fn pieces(&self, source: &str, quoting: Quoting) -> Parsed<Vec<brush::WordPieceWithSource>> {
        let parse = if quoting == Quoting::HereDocument { brush::parse_heredoc } else { brush::parse };
        parse(source, &self.options).map_err(|error| error.to_string())
    }

    fn inner_word(&mut self, source: &str, quoting: Quoting) -> Parsed<Word> {
        self.parts(&self.pieces(source, quoting)?, quoting, source).map(Word)
    }

    fn parts(
        &mut self,
        pieces: &[brush::WordPieceWithSource],
        quoting: Quoting,
        source: &str,
    ) -> Parsed<SmallVec<[WordPart; 1]>> {
        let mut parts = SmallVec::new();
        for piece in pieces {
            let (first, partial) = (parts.len(), self.partial);
            self.add_piece(&mut parts, piece, quoting, source)?;
            let text = source.get(piece.start_index..piece.end_index).unwrap_or(source);
            self.spell(&mut parts[first..], text, self.partial > partial);
        }
        Ok(parts)
    }

    fn add_piece(
        &mut self,
        parts: &mut SmallVec<[WordPart; 1]>,
        piece: &brush::WordPieceWithSource,
        quoting: Quoting,
        source: &str,
    ) -> Parsed<()> {
        let quoted = quoting != Quoting::Bare;
        let line = self.line
            + source.get(..piece.start_index).map_or(0, |before| before.matches('\n').count() as u32);
        let piece = match &piece.piece {
            WordPiece::Text(plain) => Piece::Text(plain.as_str().into()),
            WordPiece::SingleQuotedText(literal) => {
                parts.push(text(literal, true));
                return Ok(());
            }
            WordPiece::AnsiCQuotedText(escaped) => {
                let simple = escaped.replace("\\n", "\n").replace("\\t", "\t");
                parts.push(text(&if simple.contains('\\') { COMPUTED.to_string() } else { simple }, true));
                return Ok(());
            }
            WordPiece::EscapeSequence(escape) => {
                let rest = escape.strip_prefix('\\').unwrap_or(escape);
                let special = !quoted
                    || ["$", "`", "\\"].contains(&rest)
                    || (rest == "\"" && quoting == Quoting::Double);
                if rest != "\n" {
                    parts.push(text(if special { rest } else { escape }, true));
                }
                return Ok(());
            }
            WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                if inner.is_empty() {
                    parts.push(text("", true));
                }
                parts.extend(self.parts(inner, Quoting::Double, source)?);
                return Ok(());
            }
            WordPiece::TildeExpansion(tilde) => {
                parts.push(match tilde {
                    brush::TildeExpr::Home => variable("HOME", true),
                    brush::TildeExpr::WorkingDir => variable("PWD", true),
                    brush::TildeExpr::UserHome(_) => text(OUTSIDE, true),
                    _ => text(&COMPUTED.to_string(), true),
                });
                return Ok(());
            }
            WordPiece::BackquotedCommandSubstitution(code) if code.contains('\\') => {
                Piece::Opaque(code.clone())
            }
            WordPiece::CommandSubstitution(code) | WordPiece::BackquotedCommandSubstitution(code) => {
                Piece::Output(self.program(code, line.saturating_sub(1))?)
            }
            WordPiece::ArithmeticExpression(expression) => {
                Piece::Arithmetic(Box::new(self.arithmetic(&expression.value)?))
            }
            WordPiece::ParameterExpansion(expansion) => self.parameter(expansion, quoted)?,
        };
        // The parser leaves an expansion that it cannot read as text.
        let follows_dollar = parts.last().is_some_and(|last: &WordPart| {
            last.quoted == quoted && matches!(&last.piece, Piece::Text(text) if &**text == "$")
        });
        if let Piece::Text(text) = &piece
            && (follows_dollar && text.starts_with(['{', '(', '[']) && !source.contains("\\$")
                || ["${", "$(", "$["].iter().any(|opening| text.contains(opening)))
        {
            return Err(format!("cannot read `{}`", ixbuild_core::text::clip(source, 40)));
        }
        parts.push(WordPart { piece, quoted, spelling: None });
        Ok(())
    }

    fn parameter(&mut self, expansion: &ParameterExpr, quoted: bool) -> Parsed<Piece> {
        use ParameterExpr as Expr;
        use brush::ParameterTransformOp as Transform;
        let mut word =
            |source: &Option<String>| self.inner_word(source.as_deref().unwrap_or_default(), Quoting::Bare);
        let mut fallback =
            |sign, test: &brush::ParameterTestType, source: &Option<String>| -> Parsed<Operation> {
                let mut word = word(source)?;
                // Inside double quotes these characters follow rules of their own.
                if quoted && source.as_ref().is_some_and(|source| source.contains(['\'', '\\', '~'])) {
                    word.0.retain(|part| !matches!(part.piece, Piece::Text(_)));
                    word.0.push(text(&COMPUTED.to_string(), true));
                }
                let or_empty = matches!(test, brush::ParameterTestType::UnsetOrNull);
                Ok(Operation::Fallback { sign, or_empty, word })
            };
        let (parameter, indirect, operation) = match expansion {
            Expr::Parameter { parameter, indirect } => (parameter, indirect, Operation::None),
            Expr::ParameterLength { parameter, indirect } => (parameter, indirect, Operation::Length),
            Expr::UseDefaultValues { parameter, indirect, test_type, default_value } => {
                (parameter, indirect, fallback('-', test_type, default_value)?)
            }
            Expr::AssignDefaultValues { parameter, indirect, test_type, default_value } => {
                (parameter, indirect, fallback('=', test_type, default_value)?)
            }
            Expr::IndicateErrorIfNullOrUnset { parameter, indirect, test_type, error_message } => {
                (parameter, indirect, fallback('?', test_type, error_message)?)
            }
            Expr::UseAlternativeValue { parameter, indirect, test_type, alternative_value } => {
                (parameter, indirect, fallback('+', test_type, alternative_value)?)
            }
            Expr::RemoveSmallestSuffixPattern { parameter, indirect, pattern }
            | Expr::RemoveLargestSuffixPattern { parameter, indirect, pattern } => {
                let longest = matches!(expansion, Expr::RemoveLargestSuffixPattern { .. });
                (parameter, indirect, Operation::Trim { from_end: true, longest, pattern: word(pattern)? })
            }
            Expr::RemoveSmallestPrefixPattern { parameter, indirect, pattern }
            | Expr::RemoveLargestPrefixPattern { parameter, indirect, pattern } => {
                let longest = matches!(expansion, Expr::RemoveLargestPrefixPattern { .. });
                (parameter, indirect, Operation::Trim { from_end: false, longest, pattern: word(pattern)? })
            }
            Expr::ReplaceSubstring { parameter, indirect, pattern, replacement, match_kind } => {
                let scope = match match_kind {
                    brush::SubstringMatchKind::Prefix => Scope::Start,
                    brush::SubstringMatchKind::Suffix => Scope::End,
                    brush::SubstringMatchKind::FirstOccurrence => Scope::First,
                    brush::SubstringMatchKind::Anywhere => Scope::All,
                };
                let (pattern, with) = (word(&Some(pattern.clone()))?, word(replacement)?);
                (parameter, indirect, Operation::Replace { scope, pattern, with })
            }
            Expr::Substring { parameter, indirect, offset, length } => {
                let length =
                    length.as_ref().map(|length| self.arithmetic(&length.value).map(Box::new)).transpose()?;
                let offset = Box::new(self.arithmetic(&offset.value)?);
                (parameter, indirect, Operation::Slice { offset, length })
            }
            Expr::UppercasePattern { parameter, indirect, pattern }
            | Expr::LowercasePattern { parameter, indirect, pattern }
                if pattern.as_deref().is_none_or(str::is_empty) =>
            {
                let upper = matches!(expansion, Expr::UppercasePattern { .. });
                (parameter, indirect, Operation::Case { upper })
            }
            Expr::Transform { op: Transform::PromptExpand, .. } => return Ok(Piece::Opaque(String::new())),
            Expr::UppercasePattern { parameter, indirect, .. }
            | Expr::LowercasePattern { parameter, indirect, .. }
            | Expr::UppercaseFirstChar { parameter, indirect, .. }
            | Expr::LowercaseFirstChar { parameter, indirect, .. }
            | Expr::Transform { parameter, indirect, .. } => (parameter, indirect, Operation::Other),
            Expr::MemberKeys { variable_name: name, concatenate }
            | Expr::VariableNames { prefix: name, concatenate } => {
                let lists_keys = matches!(expansion, Expr::MemberKeys { .. });
                let operation = if lists_keys { Operation::Keys } else { Operation::Other };
                self.partial += usize::from(!lists_keys);
                let name = Name::Elements { name: name.as_str().into(), joined: *concatenate };
                return Ok(Piece::Parameter(Box::new(Parameter { name, indirect: false, operation })));
            }
        };
        self.partial += usize::from(matches!(operation, Operation::Other));
        Ok(match (self.name(parameter)?, *indirect, operation) {
            (Name::Variable(name), false, Operation::None) => Piece::Variable(name),
            (name, indirect, operation) => {
                Piece::Parameter(Box::new(Parameter { name, indirect, operation }))
            }
        })
    }

    fn name(&mut self, parameter: &brush::Parameter) -> Parsed<Name> {
        use brush::{Parameter, SpecialParameter as Special};
        Ok(match parameter {
            Parameter::Positional(0) | Parameter::Special(Special::ShellName) => Name::Special('0'),
            Parameter::Positional(number) => Name::Positional(*number as usize),
            Parameter::Named(name) => Name::Variable(name.as_str().into()),
            Parameter::NamedWithIndex { name, index } => {
                Name::Element(name.as_str().into(), self.subscript(index)?)
            }
            Parameter::NamedWithAllIndices { name, concatenate } => {
                Name::Elements { name: name.as_str().into(), joined: *concatenate }
            }
            Parameter::Special(Special::AllPositionalParameters { concatenate }) => {
                Name::Arguments { joined: *concatenate }
            }
            Parameter::Special(Special::PositionalParameterCount) => Name::Special('#'),
            Parameter::Special(Special::LastExitStatus) => Name::Special('?'),
            Parameter::Special(Special::CurrentOptionFlags) => Name::Special('-'),
            Parameter::Special(Special::ProcessId) => Name::Special('$'),
            Parameter::Special(Special::LastBackgroundProcessId) => Name::Special('!'),
        })
    }

    pub fn arithmetic(&mut self, source: &str) -> Parsed<Arithmetic> {
        self.expression(source, false)
    }

    pub fn subscript(&mut self, source: &str) -> Parsed<Arithmetic> {
        self.expression(source, true)
    }

    fn expression(&mut self, source: &str, is_subscript: bool) -> Parsed<Arithmetic> {
        let (mut operands, mut skeleton) = (Vec::new(), String::new());
        for part in self.inner_word(source, Quoting::HereDocument)?.0 {
            match &part.piece {
                Piece::Text(plain) => skeleton += plain,
                _ => {
                    // The spaces keep `$a$b` and `1$a` from passing for something that they are not.
                    skeleton += &format!(" {OPERAND}{} ", operands.len());
                    operands.push(Word(smallvec![part]));
                }
            }
        }
        let mut comparisons = skeleton.replace("<<=", "=").replace(">>=", "=");
        for operator in ["==", "!=", "<=", ">="] {
            comparisons = comparisons.replace(operator, "");
        }
        let assigns = ["=", "++", "--"].iter().any(|operator| comparisons.contains(operator));
        let parsed = brush_parser::arithmetic::parse(skeleton.replace('"', "").trim()).ok();
        let expression =
            parsed.and_then(|parsed| expression(&parsed)).unwrap_or(Expression::Unknown { assigns });
        let is_partial = matches!(expression, Expression::Unknown { .. });
        let spelling = self.arithmetic_spelling(source, &skeleton, is_partial, is_subscript);
        let is_simple = is_subscript && !source.contains(['(', '`', '=', '~']);
        let key = is_simple.then(|| self.inner_word(source, Quoting::Bare).ok()).flatten();
        Ok(Arithmetic { operands, expression, spelling, key })
    }
}

/// Stands for an expansion inside arithmetic while that is parsed.
pub(super) const OPERAND: &str = "__ixbuild_operand_";

fn expression(parsed: &ArithmeticExpr) -> Option<Expression> {
    use ast::{UnaryAssignmentOperator as Step, UnaryOperator as Unary};
    let binary = |operator: &str, left, right| {
        Expression::Binary(operator.to_owned(), Box::new(left), Box::new(right))
    };
    let assignable = |target: &ArithmeticTarget| match target {
        ArithmeticTarget::Variable(name) if !name.starts_with(OPERAND) => Some(Literal::from(name.as_str())),
        _ => None,
    };
    let update = |target, operator: &str, by, postfix| {
        let name = assignable(target)?;
        let value = Box::new(binary(operator, Expression::Variable(name.clone()), by));
        Some(Expression::Assign { name, value, postfix })
    };
    Some(match parsed {
        ArithmeticExpr::Literal(number) => Expression::Number(*number),
        ArithmeticExpr::Reference(ArithmeticTarget::ArrayElement(..)) => return None,
        ArithmeticExpr::Reference(ArithmeticTarget::Variable(name)) => match name.strip_prefix(OPERAND) {
            Some(index) => Expression::Operand(index.parse().ok()?),
            None => Expression::Variable(name.as_str().into()),
        },
        ArithmeticExpr::UnaryOp(operator, operand) => {
            let (operator, left) = match operator {
                Unary::UnaryPlus => ("+", 0),
                Unary::UnaryMinus => ("-", 0),
                Unary::BitwiseNot => ("^", -1),
                Unary::LogicalNot => ("==", 0),
            };
            binary(operator, Expression::Number(left), expression(operand)?)
        }
        ArithmeticExpr::BinaryOp(operator, left, right) => {
            binary(&operator.to_string(), expression(left)?, expression(right)?)
        }
        ArithmeticExpr::Conditional(condition, then, otherwise) => Expression::Choose(
            Box::new(expression(condition)?),
            Box::new(expression(then)?),
            Box::new(expression(otherwise)?),
        ),
        ArithmeticExpr::Assignment(target, value) => Expression::Assign {
            name: assignable(target)?,
            value: Box::new(expression(value)?),
            postfix: false,
        },
        ArithmeticExpr::BinaryAssignment(operator, target, value) => {
            update(target, &operator.to_string(), expression(value)?, false)?
        }
        ArithmeticExpr::UnaryAssignment(step, target) => {
            let operator =
                if matches!(step, Step::PrefixIncrement | Step::PostfixIncrement) { "+" } else { "-" };
            let postfix = matches!(step, Step::PostfixIncrement | Step::PostfixDecrement);
            update(target, operator, Expression::Number(1), postfix)?
        }
    })
}
