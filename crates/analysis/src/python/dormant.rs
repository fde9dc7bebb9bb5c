//! Which definitions do nothing until they are used: those whose `def` or `class` statement runs no code and cannot
//! fail.

use ixbuild_core::text::is_among;
use ruff_python_ast::{Decorator, Expr, Stmt};
use rustc_hash::FxHashSet;

use super::references;

const BUILTINS: &str = "Exception bool bytearray bytes classmethod complex dict float frozenset int list \
    object property range set staticmethod str tuple type";
/// Where the plain decorators come from.
const DECORATOR_MODULES: [&str; 5] = ["abc", "contextlib", "dataclasses", "functools", "typing"];

/// What the statements at a module's top level have bound so far.
#[derive(Default)]
pub struct Scope<'a> {
    /// By imports and assignments.
    values: FxHashSet<&'a str>,
    definitions: FxHashSet<&'a str>,
    /// The values that are from [`DECORATOR_MODULES`].
    standard: FxHashSet<&'a str>,
    /// It has `from __future__ import annotations`.
    defers_annotations: bool,
}

impl<'a> Scope<'a> {
    /// Takes in the next statement, and gives its name if it is a dormant definition.
    pub fn enter(&mut self, statement: &'a Stmt) -> Option<&'a str> {
        let name = match statement {
            Stmt::FunctionDef(function) => function.name.as_str(),
            Stmt::ClassDef(class) => class.name.as_str(),
            _ => {
                self.bind(statement);
                return None;
            }
        };
        // Python itself calls those with names like `__dir__`.
        let is_dormant = self.runs_nothing(statement) && !name.ends_with("__");
        self.definitions.insert(name);
        self.values.remove(name);
        self.standard.remove(name);
        is_dormant.then_some(name)
    }

    fn bind(&mut self, statement: &'a Stmt) {
        let (from, aliases) = match statement {
            Stmt::Import(import) => (None, &import.names[..]),
            Stmt::ImportFrom(import) => (
                Some(import.module.as_deref().filter(|_| import.level == 0).unwrap_or(".")),
                &import.names[..],
            ),
            Stmt::Assign(assignment) => {
                return self.values.extend(
                    assignment.targets.iter().filter_map(Expr::as_name_expr).map(|name| name.id.as_str()),
                );
            }
            _ => return,
        };
        for alias in aliases {
            let name = alias.asname.as_ref().unwrap_or(&alias.name).split('.').next().unwrap_or_default();
            self.defers_annotations |= from == Some("__future__") && name == "annotations";
            self.values.insert(name);
            if DECORATOR_MODULES.contains(&from.unwrap_or(&alias.name)) {
                self.standard.insert(name);
            }
        }
    }

    fn runs_nothing(&self, statement: &Stmt) -> bool {
        let are_plain =
            |decorators: &[Decorator]| decorators.iter().all(|decorator| self.is_plain(decorator));
        match statement {
            Stmt::FunctionDef(function) => {
                let parameters = || function.parameters.iter();
                let mut annotations =
                    parameters().filter_map(|own| own.annotation()).chain(function.returns.as_deref());
                are_plain(&function.decorator_list)
                    && parameters().filter_map(|own| own.default()).all(|default| self.is_constant(default))
                    && annotations.all(|annotation| self.is_type(annotation))
            }
            Stmt::ClassDef(class) => {
                class.arguments.is_none()
                    && are_plain(&class.decorator_list)
                    && class.body.iter().all(|own| self.runs_nothing(own))
            }
            Stmt::Assign(assignment) => {
                assignment.targets.iter().all(Expr::is_name_expr) && self.is_constant(&assignment.value)
            }
            Stmt::AnnAssign(field) => {
                field.target.is_name_expr()
                    && self.is_type(&field.annotation)
                    && field.value.as_deref().is_none_or(|value| self.is_constant(value))
            }
            Stmt::Expr(alone) => alone.value.is_literal_expr(),
            _ => statement.is_pass_stmt(),
        }
    }

    fn is_builtin(&self, name: &str) -> bool {
        is_among(BUILTINS, name) && !self.values.contains(name) && !self.definitions.contains(name)
    }

    fn is_plain(&self, decorator: &Decorator) -> bool {
        let call = decorator.expression.as_call_expr();
        let called = call.map_or(&decorator.expression, |call| &call.func);
        let root = called.as_attribute_expr().map_or(called, |attribute| &attribute.value).as_name_expr();
        let mut arguments = call.iter().flat_map(|call| {
            call.arguments.args.iter().chain(call.arguments.keywords.iter().map(|own| &own.value))
        });
        references::is_plain(decorator)
            && root.is_some_and(|root| self.standard.contains(root.id.as_str()) || self.is_builtin(&root.id))
            && arguments.all(Expr::is_literal_expr)
    }

    fn is_constant(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Name(name) => self.values.contains(name.id.as_str()) || self.is_builtin(&name.id),
            Expr::Tuple(tuple) => tuple.iter().all(|item| self.is_constant(item)),
            Expr::UnaryOp(signed) => signed.operand.is_number_literal_expr(),
            _ => expression.is_literal_expr(),
        }
    }

    fn is_type(&self, expression: &Expr) -> bool {
        match expression {
            _ if self.defers_annotations => true,
            Expr::Name(name) if self.definitions.contains(name.id.as_str()) => true,
            Expr::Attribute(attribute) => self.is_type(&attribute.value),
            Expr::Subscript(generic) => self.is_type(&generic.value) && self.is_type(&generic.slice),
            Expr::BinOp(union) => self.is_type(&union.left) && self.is_type(&union.right),
            Expr::Tuple(tuple) => tuple.iter().all(|item| self.is_type(item)),
            Expr::List(list) => list.iter().all(|item| self.is_type(item)),
            _ => self.is_constant(expression),
        }
    }
}
