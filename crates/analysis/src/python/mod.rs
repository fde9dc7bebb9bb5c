//! A Python module by its meaning: its code without comments and blank lines, and separately its docstrings.

mod constants;
mod facts;
mod names;

use indexmap::IndexMap;
use ixbuild_core::digest::Digest;
use ruff_python_ast::Stmt;
use ruff_python_ast::statement_visitor::{self, StatementVisitor};
use ruff_python_ast::token::{Token, TokenKind};
use ruff_python_ast::visitor::Visitor;
use ruff_text_size::{Ranged, TextRange};
use rustc_hash::FxHashSet;

use self::constants::Constants;
use self::facts::Finder;
pub use self::facts::{Facts, guess_imports};
use self::names::Names;

#[derive(Debug, Default)]
pub struct Module {
    /// A digest of everything but comments and `docstrings`.
    code: Digest,
    /// The docstrings that only count if code asks for them, by function or class. The module's has an empty name.
    docstrings: IndexMap<String, Digest>,
    pub facts: Facts,
    pub names: Names,
    /// The names that the module uses only in ways that cannot change a dictionary.
    pub only_read: FxHashSet<String>,
}

impl Module {
    pub fn parse(source: &str) -> Option<Self> {
        let parsed = ruff_python_parser::parse_module(source).ok()?;
        let statements = parsed.suite();
        let mut docstrings = Docstrings(Vec::from_iter(docstring(statements).map(|range| ("", range))));
        docstrings.visit_body(statements);
        let skipped = Vec::from_iter(docstrings.0.iter().map(|&(_, range)| range));

        // The first lines can name the encoding.
        let encoding = source.lines().take(2).filter(|line| line.starts_with('#') && line.contains("coding"));
        let header = Digest::of_parts(encoding.chain(crate::mentions::directives(source)));
        let constants = Constants::of(statements);
        let (mut finder, mut module) = (Finder::new(&constants), Self::default());
        finder.visit_body(statements);
        module.names.visit_body(statements);
        module.code = match finder.facts.reads_itself {
            true => Digest::of(source),
            false => Digest::of_parts([header, digest_of(source, parsed.tokens(), &skipped)]),
        };
        for (name, range) in docstrings.0 {
            let all = module.docstrings.entry(name.to_owned()).or_default();
            *all = Digest::of_parts([*all, Digest::of(&source[range])]);
        }
        Some(Self { facts: finder.facts, only_read: constants.only_read(), ..module })
    }

    /// A digest of the code, and of the docstrings of the functions and classes whose names `is_read` accepts.
    pub fn digest(&self, is_read: impl Fn(&str) -> bool) -> Digest {
        let read = self.docstrings.iter().filter(|(name, _)| is_read(name));
        Digest::of_parts(
            [self.code].into_iter().chain(read.flat_map(|(name, &text)| [Digest::of(name), text])),
        )
    }
}

/// Hashes the tokens, except comments and the sorted ranges of `skipped`, each with the line break after it.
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

/// Collects the docstrings that nothing reads unless their function or class is passed as an object.
#[derive(Default)]
struct Docstrings<'a>(Vec<(&'a str, TextRange)>);

impl<'a> StatementVisitor<'a> for Docstrings<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            // A decorator or a base class may read the docstring, which then counts as code.
            Stmt::FunctionDef(function) if function.decorator_list.is_empty() => {
                self.0.extend(docstring(&function.body).map(|range| (&*function.name, range)))
            }
            Stmt::ClassDef(class) if class.arguments.is_none() && class.decorator_list.is_empty() => {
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
        Module::parse(source).unwrap().digest(|_| true)
    }

    #[test]
    fn comments_and_blank_lines_do_not_count_but_indentation_and_strings_do() {
        let plain = digest("if a:\n    b()\nc('x')\n");
        assert_eq!(plain, digest("# note\nif a:  # why\n\n  b()\nc( 'x' )"));
        assert_ne!(plain, digest("if a:\n    b()\n    c('x')\n"));
        assert_ne!(digest("print(f'{os=}')"), digest("print(f'{os = }')"));
        assert_ne!(digest("s = '''\n# a\n'''"), digest("s = '''\n# b\n'''"));
    }
}
