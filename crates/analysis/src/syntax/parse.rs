//! From text to [`Script`], through brush-parser. Only this module and `words` use the parser's types.

use std::sync::Arc;

use brush_parser::ast::{self, SourceLocation};
use brush_parser::{Parser, ParserOptions};
use ixbuild_core::digest::Digest;
use ixbuild_core::limits;
use smallvec::smallvec;

use super::RedirectKind;
use super::words::{self, Quoting};
use super::*;
use crate::value as symbols;

pub type Parsed<T> = Result<T, String>;

pub fn script(text: &str) -> Parsed<Script> {
    let mut lowering = Lowering::default();
    // A fault in the parser must widen a dependency, not end the program.
    let body = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| lowering.program(text, 0)));
    let body = body.unwrap_or_else(|_| Err("the parser gave up".to_owned()))?;
    // A first line that is indented, or is not the first, names no interpreter.
    let first = text.lines().take(1).filter(|line| line.starts_with("#!"));
    let header =
        first.chain(crate::mentions::directives(text).filter(|line| !line.trim_start().starts_with("#!")));
    // `sbatch` stops reading directives at the first command, so their place counts as well.
    let before_code = text.lines().map(str::trim).take_while(|line| line.is_empty() || line.starts_with('#'));
    let effective = before_code.filter(|line| line.starts_with("#SBATCH")).count().to_string();
    let header =
        Digest::of_parts(header.chain([effective.as_str(), if text.contains('\r') { "CR" } else { "" }]))
            .as_u128();
    Ok(Script { body, header, words: lowering.words, regions: lowering.regions })
}

pub fn token(text: &str) -> Token {
    // Symbols are numbered as they arise, which says nothing about the code.
    match symbols::is_plain(text) {
        true => Digest::of(text).as_u128(),
        false => Digest::of(text.replace(symbols::is_symbol, "?")).as_u128(),
    }
}

#[derive(Default)]
pub(super) struct Lowering {
    pub options: ParserOptions,
    /// See [`Script::words`].
    words: String,
    /// The words of the command being read, without the commands nested in it, which have their own tokens.
    pub current: String,
    regions: Vec<Region>,
    /// Lines before the text being read, when that is a command substitution.
    line_offset: u32,
    pub line: u32,
    depth: usize,
    /// How many expansions the syntax tree does not hold in full.
    pub partial: usize,
    /// How many spellings have holes, which all look alike.
    pub holes: usize,
}

/// How deep brackets nest. The parser backtracks over them, so its time grows fast with this.
fn bracket_depth(text: &str) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    for byte in text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(str::bytes) {
        match byte {
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

impl Lowering {
    pub fn program(&mut self, text: &str, line_offset: u32) -> Parsed<Block> {
        if bracket_depth(text) > limits::SHELL_BRACKETS {
            return Err(format!("brackets nest deeper than {}", limits::SHELL_BRACKETS));
        }
        let program =
            Parser::new(text.as_bytes(), &self.options).parse_program().map_err(|error| error.to_string())?;
        let outer_offset = std::mem::replace(&mut self.line_offset, line_offset);
        let saved = (outer_offset, std::mem::take(&mut self.current), self.line);
        let lists = program.complete_commands.iter().map(|list| self.list(list)).collect::<Parsed<Vec<_>>>();
        (self.line_offset, self.current, self.line) = saved;
        Ok(lists?.into_iter().flatten().collect())
    }

    pub fn keyword(&mut self, word: &str) {
        self.words.extend([word, "\n"]);
    }

    /// Calls `read`, and returns its result with the token of the words that it consumed.
    fn with_token<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<(T, Token)> {
        let outer = std::mem::take(&mut self.current);
        let read = read(self)?;
        let words = std::mem::replace(&mut self.current, outer);
        self.current += &words;
        Ok((read, token(&words)))
    }

    pub fn operator(&mut self, text: &str) {
        self.keyword(text);
        self.current.extend([text, "\x01"]);
    }

    fn lines(&mut self, node: &impl SourceLocation) -> Lines {
        let span = node
            .location()
            .map(|span| (span.start.line as u32 + self.line_offset, span.end.line as u32 + self.line_offset));
        let lines = span.unwrap_or((self.line, self.line));
        self.line = lines.0;
        lines
    }

    fn region(&mut self, lines: Lines, name: String) {
        self.regions.push(Region { lines, name: ixbuild_core::text::clip(name.trim_end_matches(';'), 80) });
    }

    fn list(&mut self, list: &ast::CompoundList) -> Parsed<Block> {
        self.depth += 1;
        if self.depth > limits::SHELL_DEPTH {
            return Err(format!("commands nest deeper than {}", limits::SHELL_DEPTH));
        }
        let mut block = Vec::new();
        for ast::CompoundListItem(chain, separator) in &list.0 {
            self.current.clear();
            let mut statement = self.pipeline(&chain.first)?;
            for link in &chain.additional {
                let (join, word, next): (fn(_, _) -> _, _, _) = match link {
                    ast::AndOr::And(next) => (Statement::And, "&&", next),
                    ast::AndOr::Or(next) => (Statement::Or, "||", next),
                };
                self.keyword(word);
                statement = join(Box::new(statement), Box::new(self.pipeline(next)?));
            }
            let background = matches!(separator, ast::SeparatorOperator::Async);
            self.keyword(if background { "&" } else { ";" });
            block.push(if background { Statement::Background(Box::new(statement)) } else { statement });
        }
        self.depth -= 1;
        Ok(block)
    }

    fn enclosed(&mut self, open: &str, list: &ast::CompoundList, close: &str) -> Parsed<Block> {
        let outer = std::mem::take(&mut self.current);
        self.keyword(open);
        let block = self.list(list)?;
        self.keyword(close);
        self.current = outer;
        Ok(block)
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> Parsed<Statement> {
        let mut stages = Vec::new();
        for command in &pipeline.seq {
            if !stages.is_empty() {
                self.keyword("|");
            }
            stages.push(self.command(command)?);
        }
        let mut statement = if stages.len() == 1 { stages.remove(0) } else { Statement::Pipe(stages) };
        if pipeline.bang {
            self.keyword("!");
            statement = Statement::Not(Box::new(statement));
        }
        if let Some(timed) = &pipeline.timed {
            self.keyword("time");
            statement = Statement::Timed(Box::new(statement), timed.is_posix_output());
        }
        Ok(statement)
    }

    fn command(&mut self, command: &ast::Command) -> Parsed<Statement> {
        let (statement, redirects) = match command {
            ast::Command::Simple(simple) => return self.simple(simple).map(Statement::Simple),
            ast::Command::Function(definition) => return self.function(definition),
            ast::Command::Compound(compound, redirects) => (self.compound(compound)?, redirects),
            ast::Command::ExtendedTest(test, redirects) => {
                let lines = self.lines(test);
                let (test, token) = self.with_token(|this| this.test(&test.expr))?;
                (Statement::Test(test, token, lines), redirects)
            }
        };
        self.redirected(statement, redirects.as_ref())
    }

    fn redirected(&mut self, statement: Statement, list: Option<&ast::RedirectList>) -> Parsed<Statement> {
        let Some(list) = list else { return Ok(statement) };
        let (redirects, token) =
            self.with_token(|this| list.0.iter().map(|redirect| this.redirect(redirect)).collect())?;
        Ok(Statement::Redirected(Box::new(statement), redirects, token))
    }

    fn function(&mut self, definition: &ast::FunctionDefinition) -> Parsed<Statement> {
        let name = &definition.fname.value;
        self.keyword(&format!("{name}()"));
        let lines = self.lines(definition);
        self.region(lines, format!("function {name}"));
        let start = self.words.len();
        let body = self.compound(&definition.body.0)?;
        let body = self.redirected(body, definition.body.1.as_ref())?;
        let words = self.words[start..].to_owned();
        let function = Function { name: name.as_str().into(), token: token(name), body, words };
        Ok(Statement::Define(Arc::new(function)))
    }

    fn compound(&mut self, compound: &ast::CompoundCommand) -> Parsed<Statement> {
        use ast::CompoundCommand as Compound;
        let lines = self.lines(compound);
        Ok(match compound {
            Compound::Arithmetic(command) => self.arithmetic_command(&command.expr.value, lines)?,
            Compound::BraceGroup(group) => Statement::Group(self.enclosed("{", &group.list, "}")?),
            Compound::Subshell(subshell) => Statement::Subshell(self.enclosed("(", &subshell.list, ")")?),
            Compound::IfClause(clause) => self.conditional(clause, lines)?,
            Compound::CaseClause(clause) => self.case(clause)?,
            Compound::ForClause(clause) => {
                let (values, token) = self.with_token(|this| {
                    this.operator(&format!("for {} {}", clause.variable_name, clause.values.is_some()));
                    clause.values.as_ref().map(|values| this.fields(values)).transpose()
                })?;
                let (name, body) =
                    (clause.variable_name.as_str().into(), self.enclosed("do", &clause.body.list, "done")?);
                Statement::For { name, values, token, lines: (lines.0, lines.0), body }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                let until = matches!(compound, Compound::UntilClause(_));
                let mut condition = self.enclosed(if until { "until" } else { "while" }, &clause.0, "")?;
                if until {
                    condition = vec![Statement::Not(Box::new(Statement::Group(condition)))];
                }
                let body = self.enclosed("do", &clause.1.list, "done")?;
                Statement::While { condition, body, step: Vec::new() }
            }
            Compound::ArithmeticForClause(clause) => {
                self.keyword("for");
                let mut part = |given: &Option<ast::UnexpandedArithmeticExpr>| {
                    let text = given.as_ref().map(|given| given.value.trim()).filter(|text| !text.is_empty());
                    self.arithmetic_command(text.unwrap_or("1"), (lines.0, lines.0))
                };
                let start = part(&clause.initializer)?;
                let (condition, step) = (vec![part(&clause.condition)?], vec![part(&clause.updater)?]);
                let body = self.enclosed("do", &clause.body.list, "done")?;
                Statement::Group(vec![start, Statement::While { condition, step, body }])
            }
            Compound::Coprocess(_) => return Err("`coproc` is not followed".to_owned()),
        })
    }

    fn arithmetic_command(&mut self, text: &str, lines: Lines) -> Parsed<Statement> {
        // The parser takes nested subshells, `( (a) )`, for arithmetic too, so refuse text that is no arithmetic.
        let (arithmetic, token) = self.with_token(|this| {
            this.operator(&format!("(({}))", text.trim()));
            this.arithmetic(text)
        })?;
        match arithmetic.expression {
            Expression::Unknown { .. } if !text.contains(['#', '[']) => {
                Err(format!("cannot read `(({text}))`"))
            }
            _ => Ok(Statement::Arithmetic(arithmetic, token, lines)),
        }
    }

    fn conditional(&mut self, clause: &ast::IfClauseCommand, lines: Lines) -> Parsed<Statement> {
        let others = clause.elses.iter().flatten().map(|arm| (arm.condition.as_ref(), &arm.body));
        let (mut arms, mut otherwise, mut first_line) = (Vec::new(), Vec::new(), lines.0);
        for (condition, body) in [(Some(&clause.condition), &clause.then)].into_iter().chain(others) {
            let last_line = self.lines(body).1;
            let name = condition.map_or_else(
                || format!("else of if {}", clause.condition),
                |condition| format!("if {condition}"),
            );
            self.region((first_line, last_line), name);
            first_line = last_line + 1;
            match condition {
                Some(condition) => {
                    arms.push((self.enclosed("if", condition, "")?, self.enclosed("then", body, "")?))
                }
                None => otherwise = self.enclosed("else", body, "")?,
            }
        }
        self.keyword("fi");
        let nest = |otherwise, (condition, then)| vec![Statement::If { condition, then, otherwise }];
        Ok(arms.into_iter().rev().fold(otherwise, nest).remove(0))
    }

    fn case(&mut self, clause: &ast::CaseClauseCommand) -> Parsed<Statement> {
        self.keyword("case");
        let (subject, token) = self.with_token(|this| this.word(&clause.value.value))?;
        let mut arms = Vec::new();
        for item in &clause.cases {
            let lines = self.lines(item);
            let shown: Vec<_> = item.patterns.iter().map(|pattern| pattern.value.as_str()).collect();
            self.region(lines, format!("case {} in {})", clause.value, shown.join("|")));
            let patterns = shown.iter().map(|pattern| self.with_token(|this| this.word(pattern)));
            let patterns = patterns.collect::<Parsed<_>>()?;
            let (end, word) = match item.post_action {
                ast::CaseItemPostAction::ExitCase => (ArmEnd::Stop, ";;"),
                ast::CaseItemPostAction::UnconditionallyExecuteNextCaseItem => (ArmEnd::FallThrough, ";&"),
                ast::CaseItemPostAction::ContinueEvaluatingCases => (ArmEnd::TestNext, ";;&"),
            };
            let body =
                self.enclosed(")", item.cmd.as_ref().unwrap_or(&ast::CompoundList(Vec::new())), word)?;
            arms.push(CaseArm { patterns, body, end });
        }
        self.keyword("esac");
        Ok(Statement::Case { subject, token, arms })
    }

    fn test(&mut self, test: &ast::ExtendedTestExpr) -> Parsed<Test> {
        use ast::ExtendedTestExpr as Expr;
        Ok(match test {
            Expr::Parenthesized(inner) => self.test(inner)?,
            Expr::Not(inner) => {
                self.operator("[[!");
                Test::Not(Box::new(self.test(inner)?))
            }
            Expr::And(left, right) | Expr::Or(left, right) => {
                let (join, word): (fn(_, _) -> _, _) =
                    if matches!(test, Expr::And(..)) { (Test::And, "[[&&") } else { (Test::Or, "[[||") };
                self.operator(word);
                join(Box::new(self.test(left)?), Box::new(self.test(right)?))
            }
            Expr::UnaryTest(operator, operand) => {
                self.operator(&format!("[[{operator}"));
                Test::Unary(operator.to_string(), self.word(&operand.value)?)
            }
            Expr::BinaryTest(operator, left, right) => {
                let ((left, right), token) = self.with_token(|this| {
                    this.operator(&format!("[[{operator}"));
                    Ok((this.word(&left.value)?, this.word(&right.value)?))
                })?;
                Test::Binary(operator.to_string(), left, right, token)
            }
        })
    }

    fn simple(&mut self, command: &ast::SimpleCommand) -> Parsed<Simple> {
        use ast::CommandPrefixOrSuffixItem as Item;
        let mut simple = Simple { lines: self.lines(command), ..Simple::default() };
        let name = command.word_or_name.as_ref();
        if name.is_some_and(|name| name.value == "select") {
            return Err("`select` is not followed".to_owned());
        }
        let names_descriptor = |pair: &[Item]| {
            let [Item::Word(word), Item::IoRedirect(_)] = pair else { return false };
            let name = word.value.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            name.is_some_and(ixbuild_core::job::is_variable_name)
        };
        if command.suffix.iter().flat_map(|suffix| suffix.0.windows(2)).any(names_descriptor) {
            return Err("a redirection that sets a variable is not followed".to_owned());
        }
        let declares = name.is_some_and(|name| {
            ["export", "local", "declare", "typeset", "readonly"].contains(&name.value.as_str())
        });
        let named = name.map(|name| Item::Word(name.clone()));
        let before = command.prefix.iter().flat_map(|prefix| &prefix.0).map(|item| (item, true));
        let after =
            named.iter().chain(command.suffix.iter().flat_map(|suffix| &suffix.0)).map(|item| (item, false));
        ((), simple.token) = self.with_token(|this| {
            for (item, is_prefix) in before.chain(after) {
                match item {
                    Item::AssignmentWord(assignment, _) if is_prefix => {
                        simple.assignments.push(this.assignment(assignment)?)
                    }
                    Item::AssignmentWord(assignment, _) if declares => {
                        simple.declarations.push(this.assignment(assignment)?)
                    }
                    Item::Word(word) | Item::AssignmentWord(_, word) => {
                        simple.words.extend(this.fields(std::slice::from_ref(word))?)
                    }
                    Item::ProcessSubstitution(kind, inner) => simple.words.push(this.process(kind, inner)?),
                    Item::IoRedirect(redirect) => {
                        if let ast::IoRedirect::HereDocument(_, document) = redirect {
                            simple.lines.1 = simple.lines.1.max(simple.lines.0)
                                + document.doc.value.lines().count() as u32;
                        }
                        simple.redirects.push(this.redirect(redirect)?);
                    }
                }
            }
            Ok(())
        })?;
        Ok(simple)
    }

    fn process(&mut self, kind: &ast::ProcessSubstitutionKind, inner: &ast::SubshellCommand) -> Parsed<Word> {
        self.operator(&format!("{kind}()"));
        let spelling = Some(Box::new(self.spelling(&format!("{kind}(…)"), false)));
        let piece = Piece::Process(self.enclosed("(", &inner.list, ")")?);
        Ok(Word(smallvec![WordPart { piece, quoted: true, spelling }]))
    }

    fn assignment(&mut self, assignment: &ast::Assignment) -> Parsed<Assignment> {
        self.operator(&format!("{}{}", assignment.name, if assignment.append { "+=" } else { "=" }));
        let (name, index) = match &assignment.name {
            ast::AssignmentName::VariableName(name) => (name.as_str().into(), None),
            ast::AssignmentName::ArrayElementName(name, index) => {
                (name.as_str().into(), Some(self.subscript(index)?))
            }
        };
        let value = match &assignment.value {
            ast::AssignmentValue::Scalar(word) => Assigned::Scalar(self.word(&word.value)?),
            ast::AssignmentValue::Array(elements) => {
                self.operator("(");
                let mut items = Vec::new();
                let is_table = !elements.is_empty() && elements.iter().all(|(key, _)| key.is_some());
                for (key, value) in elements {
                    if let Some(key) = key {
                        self.operator("[]=");
                        items.push(self.word(&key.value)?);
                    }
                    match is_table {
                        true => items.push(self.word(&value.value)?),
                        false => items.extend(self.fields(std::slice::from_ref(value))?),
                    }
                }
                self.operator(")");
                match is_table {
                    true => Assigned::Table(items),
                    false => Assigned::Array { items, keyed: elements.iter().any(|(key, _)| key.is_some()) },
                }
            }
        };
        Ok(Assignment { name, index, value, append: assignment.append })
    }

    fn redirect(&mut self, redirect: &ast::IoRedirect) -> Parsed<Redirect> {
        use ast::{IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect};
        let (descriptor, operator, kind, word) = match redirect {
            IoRedirect::File(descriptor, kind, target) => {
                let reads = matches!(kind, Kind::Read | Kind::ReadAndWrite | Kind::DuplicateInput);
                let descriptor = descriptor.unwrap_or(i32::from(!reads));
                self.operator(&format!("{descriptor}{kind}"));
                let path = match target {
                    Target::Filename(word) | Target::Duplicate(word) => self.word(&word.value)?,
                    Target::Fd(number) => self.word(&number.to_string())?,
                    Target::ProcessSubstitution(kind, inner) => self.process(kind, inner)?,
                };
                let lowered = match kind {
                    Kind::DuplicateInput | Kind::DuplicateOutput => RedirectKind::Duplicate,
                    Kind::Read | Kind::ReadAndWrite => RedirectKind::Read,
                    Kind::Write | Kind::Append | Kind::Clobber => RedirectKind::Write,
                };
                (descriptor, kind.to_string(), lowered, path)
            }
            IoRedirect::OutputAndError(word, append) => {
                let operator = if *append { "&>>" } else { "&>" };
                self.operator(operator);
                (1, operator.to_owned(), RedirectKind::Write, self.word(&word.value)?)
            }
            IoRedirect::HereString(descriptor, word) => {
                self.operator(&format!("{descriptor:?}<<<"));
                let mut text = self.word(&word.value)?;
                text.0.push(words::text("\n", true));
                (descriptor.unwrap_or(0), "<<".to_owned(), RedirectKind::Text, text)
            }
            IoRedirect::HereDocument(descriptor, document) => {
                self.operator(&format!(
                    "{descriptor:?}<<{}{}",
                    document.remove_tabs, document.requires_expansion
                ));
                let body = &document.doc.value;
                let text = if document.requires_expansion {
                    self.counted_word(body, Quoting::HereDocument)?
                } else {
                    self.operator(body);
                    self.spelt(Word(smallvec![words::text(body, true)]), body)
                };
                let operator = if document.remove_tabs { "<<-" } else { "<<" };
                (descriptor.unwrap_or(0), operator.to_owned(), RedirectKind::Text, text)
            }
        };
        Ok(Redirect { descriptor, operator: operator.into(), kind, word })
    }
}
