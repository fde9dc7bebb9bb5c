//! What some Python code imports, and the files that it may name.

use std::sync::LazyLock;

use ixbuild_core::text::is_among;
use ixbuild_core::tree::path;
use regex::{Captures, Regex};
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, ExprCall, ExprList, ExprTuple, InterpolatedStringElement, Operator, Stmt};
use ruff_text_size::Ranged;

use super::constants::{Constants, index_into_arguments, is_of_sys};
use crate::value::{HOST, WORD};

/// A longer text is no path.
const LONGEST_LITERAL: usize = 1024;
/// Functions that import a module whose name or path is an argument.
const IMPORTERS: &str =
    "import_module __import__ run_module run_path spec_from_file_location iter_modules walk_packages";
/// Functions that start another program.
const SPAWNERS: &str = "run call check_call check_output getoutput Popen system popen execv execvp execl execlp \
                        create_subprocess_exec create_subprocess_shell";

#[derive(Debug, Default, Clone)]
pub struct Facts {
    pub imports: Vec<Import>,
    /// The modules that the code starts with `-m`, each with its first argument if that is a literal.
    pub modules_run: Vec<(String, Option<String>)>,
    /// The names of the Python files that are imported by path.
    pub loaded_files: Vec<String>,
    /// String literals, with a hole for each interpolation and wildcard. Docstrings are left out.
    pub literals: Vec<String>,
    /// The code imports by a name that is only known at run time.
    pub dynamic: bool,
    /// The code reads its own text, comments and all.
    pub reads_itself: bool,
    /// The dictionaries from which the names of modules are taken.
    pub tables: Vec<String>,
    /// The code starts other programs.
    pub spawns: bool,
    /// The code changes `sys.path`.
    pub edits_path: bool,
    /// The code uses `__file__`.
    pub finds_itself: bool,
    /// The code looks for files beside itself without naming them.
    pub lists_own_folder: bool,
    /// Globs that are matched in every folder below the current one.
    pub globs: Vec<String>,
}

/// Gathers [`Facts`].
pub struct Finder<'c> {
    pub facts: Facts,
    constants: &'c Constants<'c>,
    /// This finder only examines one expression for `is_own_path`, and must not ask that of its parts again.
    is_nested: bool,
    /// Variables that hold a path made from `__file__`.
    places: Vec<String>,
    /// The offsets of the strings that are keys or are compared, and so are no paths.
    labels: std::collections::HashSet<usize>,
}

/// `from ..a.b import c` has level 2, the module `a.b` and the name `c`.
#[derive(Debug, Clone, Default)]
pub struct Import {
    pub level: u32,
    pub module: String,
    pub names: Vec<String>,
    /// The import happens only if the program's first argument is this.
    pub subcommand: Option<String>,
}

impl Facts {
    /// If `name` is a subcommand, drops the imports of the other subcommands and returns true.
    pub fn keep_subcommand(&mut self, name: &str) -> bool {
        let is_known = self.imports.iter().any(|import| import.subcommand.as_deref() == Some(name));
        self.imports
            .retain(|import| !is_known || import.subcommand.as_ref().is_none_or(|wanted| wanted == name));
        is_known
    }

    /// Every module that an absolute import, or `-m`, may load.
    pub fn modules(&self) -> impl Iterator<Item = String> {
        let imported = self.imports.iter().flat_map(|import| {
            import.names.iter().map(|name| format!("{}.{name}", import.module)).chain([import.module.clone()])
        });
        imported.chain(self.modules_run.iter().map(|(name, _)| name.clone()))
    }
}

impl<'c> Finder<'c> {
    pub fn new(constants: &'c Constants<'c>) -> Self {
        let (facts, places, labels) = Default::default();
        Self { facts, constants, is_nested: false, places, labels }
    }

    /// Whether an expression is made of `__file__`, with no name added.
    fn is_own_path(&self, expression: &Expr) -> bool {
        let mut inner = Self { places: self.places.clone(), is_nested: true, ..Self::new(self.constants) };
        inner.visit_expr(expression);
        inner.facts.finds_itself && inner.facts.literals.is_empty()
    }

    /// Examines a list that may be the command line of another Python.
    fn command_line(&mut self, words: &[Expr]) {
        let mut is_python = false;
        for (at, pair) in words.windows(2).enumerate() {
            let text = text_of(&pair[0]).unwrap_or_default();
            let is_interpreter = is_of_sys(&pair[0], "executable") || path::name(&text).starts_with("python");
            is_python = is_interpreter || is_python && text.starts_with('-');
            if text == "-m" {
                // A name such as `pkg.{x}` stands for any module below the package.
                let is_below =
                    |name: &String| name.split(HOST).next().is_some_and(|start| start.contains('.'));
                let below = || Some(vec![text_of(&pair[1]).filter(is_below)?]);
                let modules = self.constants.texts_of(&pair[1], &mut self.facts.tables).or_else(below);
                self.facts.dynamic |= is_python && modules.is_none();
                let first = words.get(at + 2).and_then(text_of);
                let modules = modules.into_iter().flatten();
                self.facts.modules_run.extend(modules.map(|name| (name, first.clone())));
            } else if is_python && !self.is_nested {
                // A program that starts itself again may take another subcommand.
                self.facts.dynamic |= index_into_arguments(&pair[1]).is_some() || self.is_own_path(&pair[1]);
            }
        }
    }

    /// Examines a call by the name of its function or method.
    fn call(&mut self, call: &ExprCall) {
        let (called, owner) = match &*call.func {
            Expr::Name(name) => (name.id.as_str(), None),
            Expr::Attribute(method) => (method.attr.as_str(), Some(&*method.value)),
            _ => return,
        };
        let (arguments, first) = (&call.arguments.args, call.arguments.args.first());
        match called {
            "glob" | "iglob"
                if owner.is_none_or(|owner| owner.as_name_expr().is_some_and(|name| name.id == "glob")) =>
            {
                let glob = first.and_then(Expr::as_string_literal_expr).map(|glob| glob.value.to_str());
                self.facts.globs.extend(glob.filter(|glob| glob.starts_with("**")).map(abstract_placeholders))
            }
            "rglob" | "iterdir" | "with_suffix" if !self.is_nested => {
                self.facts.lists_own_folder |= owner.is_some_and(|owner| self.is_own_path(owner))
            }
            "listdir" | "scandir" | "walk" if !self.is_nested => {
                self.facts.lists_own_folder |= arguments.iter().any(|folder| self.is_own_path(folder))
            }
            "import_module" | "__import__" | "run_module"
                if let Some(name) = first
                    && let Some(modules) = self.constants.texts_of(name, &mut self.facts.tables)
                    && modules.iter().all(|module| !module.starts_with('.')) =>
            {
                let all = || modules.into_iter().map(|module| (None, module)).collect();
                for (subcommand, module) in self.constants.subcommands(name).unwrap_or_else(all) {
                    self.facts.imports.push(Import { module, subcommand, ..Import::default() });
                }
            }
            "spec_from_file_location"
                if let Some(name) = arguments.get(1).and_then(|path| self.constants.file_name(path)) =>
            {
                self.facts.loaded_files.push(name)
            }
            _ if is_among(IMPORTERS, called) => self.facts.dynamic = true,
            "exec" if owner.is_none() => self.facts.dynamic = true,
            _ if is_among(SPAWNERS, called) => self.facts.spawns = true,
            "getsource" | "getsourcelines" | "getcomments" => self.facts.reads_itself = true,
            "open" | "read_text" | "read_bytes" if !self.is_nested => {
                self.facts.reads_itself |= owner.into_iter().chain(first).any(|file| self.is_own_path(file));
            }
            "addsitedir" => self.facts.edits_path = true,
            _ => {}
        }
    }

    fn literal(&mut self, text: &str) {
        if text.len() <= LONGEST_LITERAL && !text.is_empty() {
            self.facts.literals.push(abstract_placeholders(text));
        }
    }
}

/// A text with a hole for each wildcard, and for each field of a template.
fn abstract_placeholders(text: &str) -> String {
    static HOLES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\*\*/?|\{[a-zA-Z0-9_]*(?::[^{}]*)?\}|%[0-9]*[sd])|[*?]|\[[^\]/]+\]")
            .expect("it is valid")
    });
    HOLES
        .replace_all(text, |found: &Captures| if found.get(1).is_some() { HOST } else { WORD }.to_string())
        .into()
}

/// For code that does not parse, as when the shell fills part of it in.
pub fn guess_imports(source: &str) -> impl Iterator<Item = &str> {
    let statements = source.split(['\n', ';']).map(str::trim);
    let imports = statements.filter(|line| line.starts_with("import ") || line.starts_with("from "));
    let words = imports.flat_map(|line| line.split([' ', ',']));
    words.filter(|word| !matches!(*word, "" | "import" | "from" | "as"))
}

/// A string's text, with a hole for each interpolation.
fn text_of(expression: &Expr) -> Option<String> {
    let piece = |element: &InterpolatedStringElement| {
        element.as_literal().map_or_else(|| HOST.to_string(), |literal| literal.value.to_string())
    };
    match expression {
        Expr::StringLiteral(literal) => Some(literal.value.to_str().to_owned()),
        Expr::FString(string) => Some(string.value.elements().map(piece).collect()),
        Expr::BinOp(sum) if sum.op == Operator::Add && sum.range().len().to_usize() <= LONGEST_LITERAL => {
            match [text_of(&sum.left), text_of(&sum.right)] {
                [None, None] => None,
                sides => Some(sides.map(|side| side.unwrap_or_else(|| HOST.into())).concat()),
            }
        }
        _ => None,
    }
}

/// The parts of `a / b`, `os.path.join(a, b)` and `Path(a, b)`, which name one path between them.
fn path_parts(expression: &Expr) -> Vec<&Expr> {
    let joins = |called: &Expr| match called {
        Expr::Name(name) => name.id == "Path",
        Expr::Attribute(attribute) => {
            attribute.attr.as_str() == "join"
                && attribute.value.as_attribute_expr().is_some_and(|owner| owner.attr.as_str() == "path")
        }
        _ => false,
    };
    match expression {
        Expr::BinOp(operation) if operation.op == Operator::Div => {
            [path_parts(&operation.left), path_parts(&operation.right)].concat()
        }
        Expr::Call(call) if joins(&call.func) && !call.arguments.args.is_empty() => {
            call.arguments.args.iter().flat_map(path_parts).collect()
        }
        _ => vec![expression],
    }
}

impl<'a> Visitor<'a> for Finder<'_> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Import(import) => {
                let modules = import.names.iter().map(|alias| alias.name.to_string());
                self.facts.imports.extend(modules.map(|module| Import { module, ..Import::default() }));
            }
            Stmt::ImportFrom(import) => {
                let module = import.module.as_ref().map(ToString::to_string).unwrap_or_default();
                let names: Vec<_> = import.names.iter().map(|alias| alias.name.to_string()).collect();
                self.facts.edits_path |= module == "sys" && names.iter().any(|name| name == "path");
                self.facts.imports.push(Import { level: import.level, module, names, ..Import::default() });
            }
            Stmt::Expr(alone) if alone.value.is_string_literal_expr() => {}
            Stmt::Assign(assignment) if self.is_own_path(&assignment.value) => {
                let names = assignment.targets.iter().filter_map(Expr::as_name_expr);
                self.places.extend(names.map(|name| name.id.to_string()));
                visitor::walk_stmt(self, statement);
            }
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        // A key of a mapping, or a text that is compared, is no path.
        let labels: Vec<&Expr> = match expression {
            Expr::Subscript(subscript) => vec![&subscript.slice],
            Expr::Dict(mapping) => mapping.iter_keys().flatten().collect(),
            Expr::Compare(comparison) => comparison.comparators.iter().chain([&*comparison.left]).collect(),
            Expr::Call(call)
                if call.func.as_attribute_expr().is_some_and(|method| method.attr.as_str() == "get") =>
            {
                call.arguments.args.iter().take(1).collect()
            }
            _ => Vec::new(),
        };
        let is_word = |label: &&Expr| text_of(label).is_some_and(|text| !text.contains(['/', '.']));
        self.labels.extend(labels.into_iter().filter(is_word).map(|label| label.start().to_usize()));
        let parts = path_parts(expression);
        if parts.len() > 1 && parts.iter().any(|part| text_of(part).is_some()) {
            let names = parts.iter().map(|part| text_of(part)).skip_while(Option::is_none);
            self.literal(&Vec::from_iter(names.map(|text| text.unwrap_or_else(|| HOST.into()))).join("/"));
            let computed = parts.into_iter().filter(|part| text_of(part).is_none());
            return computed.for_each(|part| self.visit_expr(part));
        }
        match expression {
            Expr::StringLiteral(_) if self.labels.contains(&expression.start().to_usize()) => {}
            Expr::StringLiteral(_) | Expr::FString(_) | Expr::BinOp(_) => {
                self.literal(&text_of(expression).unwrap_or_default())
            }
            Expr::Name(name) => {
                self.facts.finds_itself |=
                    name.id == "__file__" || self.places.iter().any(|place| name.id == **place)
            }
            Expr::List(ExprList { elts, .. }) | Expr::Tuple(ExprTuple { elts, .. }) => {
                self.command_line(elts)
            }
            Expr::Attribute(_) => self.facts.edits_path |= is_of_sys(expression, "path"),
            Expr::Call(call) => self.call(call),
            _ => {}
        }
        visitor::walk_expr(self, expression);
    }
}
