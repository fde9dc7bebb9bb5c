//! The names that a module uses. They are not resolved, so no alias or re-export can hide a use.

use ixbuild_core::text::is_among;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Alias, Expr};
use rustc_hash::FxHashSet;

/// Attributes, functions and modules through which code reads the docstrings of things that it does not name.
const DOCSTRING_READERS: &str = "__doc__ doctest fire getdoc help inspect pydoc";

#[derive(Debug, Default)]
pub struct Names {
    pub all: FxHashSet<String>,
    /// The names that are passed as objects, as in `register(tool)`, and not only called.
    pub objects: FxHashSet<String>,
}

impl Names {
    pub fn may_read_any_docstring(&self) -> bool {
        self.all.iter().any(|name| is_among(DOCSTRING_READERS, name))
    }

    fn add(&mut self, expression: &Expr, is_object: bool) {
        let name = match expression {
            Expr::Name(name) => name.id.as_str(),
            Expr::Attribute(attribute) => attribute.attr.as_str(),
            Expr::StringLiteral(text) if text.value.to_str() == "__doc__" => "__doc__",
            _ => "",
        };
        if !name.is_empty() {
            self.all.insert(name.to_owned());
            self.objects.extend(is_object.then(|| name.to_owned()));
        }
        match expression {
            Expr::Call(call) => {
                self.add(&call.func, false);
                self.visit_arguments(&call.arguments);
            }
            _ => visitor::walk_expr(self, expression),
        }
    }
}

impl<'a> Visitor<'a> for Names {
    fn visit_alias(&mut self, alias: &'a Alias) {
        self.all.insert(alias.name.to_string());
        // Uses of the alias are not followed, so it may be passed anywhere.
        self.objects.extend(alias.asname.as_ref().map(|_| alias.name.to_string()));
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        self.add(expression, true);
    }
}
