//! Python source, in units that count apart: the module's body, each definition that does nothing until it is used,
//! and each docstring. No digest holds comments or blank lines.

mod constants;
mod dormant;
mod facts;
mod references;

use indexmap::IndexMap;
use ixbuild_core::digest::Digest;
use ruff_python_ast::Stmt;
use ruff_python_ast::statement_visitor::{self, StatementVisitor};
use ruff_python_ast::token::{Token, TokenKind};
use ruff_python_ast::visitor::Visitor;
use ruff_text_size::{Ranged, TextRange};
use rustc_hash::FxHashSet;

use self::constants::Constants;
use self::dormant::Scope;
use self::facts::Finder;
pub use self::facts::{Facts, guess_imports};
pub use self::references::References;

#[derive(Debug, Default)]
pub struct Unit {
    pub digest: Digest,
    pub facts: Facts,
    pub references: References,
}

#[derive(Debug, Default)]
pub struct Module {
    /// Of the whole file.
    pub digest: Digest,
    /// All that runs when it is imported.
    pub body: Unit,
    pub definitions: IndexMap<String, Unit>,
    /// By the name of the function or class.
    pub docstrings: IndexMap<String, Digest>,
    /// The names that it uses only in ways that leave a table as it is.
    pub only_read: FxHashSet<String>,
}

impl Module {
    pub fn parse(source: &str) -> Option<Self> {
        let parsed = ruff_python_parser::parse_module(source).ok()?;
        let (statements, mut docstrings) = (parsed.suite(), Docstrings::default());
        docstrings.visit_body(statements);
        let skipped = Vec::from_iter(docstrings.0.iter().map(|&(_, range)| range));

        // The first lines can name the encoding.
        let encoding = source.lines().take(2).filter(|line| line.starts_with('#') && line.contains("coding"));
        let header = Digest::of_parts(encoding.chain(crate::mentions::directives(source)));
        let digest = Digest::of_parts([header, digest_of(source, parsed.tokens(), &[])]);
        let (mut module, constants) = (Self { digest, ..Self::default() }, Constants::of(statements));
        let (mut finder, mut body, mut dormant) = (Finder::new(&constants), vec![header], Vec::new());
        let mut scope = Scope::default();
        for statement in statements.iter().skip(docstring(statements).is_some().into()) {
            let own = digest_of(source, tokens_in(parsed.tokens(), statement.range()), &skipped);
            match scope.enter(statement) {
                // Where it stands decides what it replaces, and what can call it.
                Some(name) => dormant.push((name, statement, Digest::of_value(&(own, body.len())))),
                None => {
                    body.push(own);
                    finder.visit_stmt(statement);
                    module.body.references.visit_stmt(statement);
                }
            }
        }
        module.only_read = constants.only_read();
        module.body.digest = Digest::of_parts(body);
        module.body.facts = std::mem::take(&mut finder.facts);
        for (name, statement, digest) in dormant {
            let unit = module.definitions.entry(name.to_owned()).or_default();
            unit.digest = Digest::of_parts([unit.digest, digest]);
            unit.references.visit_stmt(statement);
            finder.visit_stmt(statement);
            unit.facts.absorb(&std::mem::take(&mut finder.facts));
        }
        for (name, range) in docstrings.0 {
            let all = module.docstrings.entry(name.to_owned()).or_default();
            *all = Digest::of_parts([*all, Digest::of(&source[range])]);
        }
        if module.units().any(|unit| unit.facts.reads_itself) {
            module.digest = Digest::of(source);
        }
        Some(module)
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        [&self.body].into_iter().chain(self.definitions.values())
    }

    /// The whole file as one unit.
    pub fn whole(&self) -> Unit {
        let mut whole = Unit { digest: self.digest, ..Unit::default() };
        for unit in self.units() {
            whole.facts.absorb(&unit.facts);
            whole.references.absorb(&unit.references);
        }
        whole
    }
}

fn tokens_in(tokens: &[Token], range: TextRange) -> &[Token] {
    let within = &tokens[tokens.partition_point(|token| token.start() < range.start())..];
    let within = &within[..within.partition_point(|token| token.start() < range.end())];
    // The end of the statement before it takes no room.
    &within[within.iter().take_while(|token| token.kind() == TokenKind::Dedent).count()..]
}

/// `skipped` is in order, and each of its ranges takes the end of its line along.
fn digest_of(source: &str, tokens: &[Token], skipped: &[TextRange]) -> Digest {
    let (mut is_skipping, mut open_strings, mut end) = (false, 0, 0);
    let code = tokens
        .iter()
        .filter(|token| !matches!(token.kind(), TokenKind::Comment | TokenKind::NonLogicalNewline));
    Digest::of_parts(code.filter_map(|token| {
        let last = skipped[..skipped.partition_point(|range| range.start() <= token.start())].last();
        let was_skipping =
            std::mem::replace(&mut is_skipping, last.is_some_and(|range| range.contains(token.start())));
        let start = std::mem::replace(&mut end, token.end().to_usize());
        match token.kind() {
            TokenKind::FStringStart => {
                open_strings += 1;
                Some(&source[token.range()])
            }
            // Within a string, the spaces around `=` are printed.
            kind if open_strings > 0 => {
                open_strings -= usize::from(kind == TokenKind::FStringEnd);
                Some(&source[start..end])
            }
            TokenKind::Indent => Some("\n>"),
            TokenKind::Dedent => Some("\n<"),
            TokenKind::Newline => (!was_skipping).then_some("\n"),
            _ => (!is_skipping).then(|| &source[token.range()]),
        }
    }))
}

fn docstring(body: &[Stmt]) -> Option<TextRange> {
    body.first()?.as_expr_stmt().filter(|first| first.value.is_string_literal_expr()).map(Ranged::range)
}

/// The docstrings that nothing sees, unless their function or class is handed on.
#[derive(Default)]
struct Docstrings<'a>(Vec<(&'a str, TextRange)>);

impl<'a> StatementVisitor<'a> for Docstrings<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(function) => {
                self.0.extend(docstring(&function.body).map(|range| (&*function.name, range)))
            }
            // A base class may read it.
            Stmt::ClassDef(class) if class.arguments.is_none() => {
                self.0.extend(docstring(&class.body).map(|range| (&*class.name, range)))
            }
            _ => {}
        }
        statement_visitor::walk_stmt(self, statement);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(source: &str) -> Digest {
        Module::parse(source).unwrap().digest
    }

    #[test]
    fn comments_and_blank_lines_do_not_count_but_indentation_and_strings_do() {
        let plain = digest("if a:\n    b()\nc('x')\n");
        assert_eq!(plain, digest("# note\nif a:  # why\n\n  b()\nc( 'x' )"));
        assert_ne!(plain, digest("if a:\n    b()\n    c('x')\n"));
        assert_ne!(digest("s = '''\n# a\n'''"), digest("s = '''\n# b\n'''"));
    }
}
