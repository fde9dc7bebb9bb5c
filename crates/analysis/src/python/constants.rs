//! The texts that an expression is sure to be one of: literals, and what is looked up in literal tables.

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Alias, Expr, ExprContext, InterpolatedStringElement, Operator, Parameter, Stmt};
use rustc_hash::FxHashMap;

/// More texts than this are not told apart.
const MOST_TEXTS: usize = 1024;
/// How many names in a row are followed to their values.
const MOST_STEPS: usize = 8;

/// How one name is used anywhere in a file.
#[derive(Default)]
struct Uses<'a> {
    bindings: usize,
    value: Option<&'a Expr>,
    /// It is read in some way that could change the table that it holds.
    may_mutate: bool,
}

#[derive(Default)]
pub struct Constants<'a>(FxHashMap<&'a str, Uses<'a>>);

impl<'a> Constants<'a> {
    pub fn of(body: &'a [Stmt]) -> Self {
        let mut constants = Self::default();
        constants.visit_body(body);
        constants
    }

    fn uses(&mut self, name: &'a str) -> &mut Uses<'a> {
        self.0.entry(name).or_default()
    }

    /// Reads a table, and leaves it as it is.
    fn look_into(&mut self, table: &'a Expr) {
        if !table.is_name_expr() {
            self.visit_expr(table);
        }
    }

    /// Adds the names of the tables that it looks into to `tables`.
    pub fn texts_of(&self, expression: &Expr, tables: &mut Vec<String>) -> Option<Vec<String>> {
        self.follow(expression, tables, MOST_STEPS)
    }

    fn only_binding(&self, name: &Expr) -> Option<&Uses<'a>> {
        self.0.get(name.as_name_expr()?.id.as_str()).filter(|uses| uses.bindings == 1)
    }

    fn follow(&self, expression: &Expr, tables: &mut Vec<String>, steps: usize) -> Option<Vec<String>> {
        let steps = steps.checked_sub(1)?;
        let (table, key) = match expression {
            Expr::StringLiteral(literal) => return Some(vec![literal.value.to_string()]),
            Expr::Name(_) => return self.follow(self.only_binding(expression)?.value?, tables, steps),
            Expr::BinOp(sum) if sum.op == Operator::Add => {
                return product(
                    self.follow(&sum.left, tables, steps)?,
                    &self.follow(&sum.right, tables, steps)?,
                );
            }
            Expr::FString(string) if !string.value.is_implicit_concatenated() => {
                return string.value.elements().try_fold(
                    vec![String::new()],
                    |starts, element| match element {
                        InterpolatedStringElement::Literal(text) => {
                            product(starts, &[text.value.to_string()])
                        }
                        InterpolatedStringElement::Interpolation(field) if field.format_spec.is_none() => {
                            product(starts, &self.follow(&field.expression, tables, steps)?)
                        }
                        InterpolatedStringElement::Interpolation(_) => None,
                    },
                );
            }
            Expr::Subscript(subscript) => (&*subscript.value, &*subscript.slice),
            Expr::Call(call) => match (call.func.as_attribute_expr()?, &*call.arguments.args) {
                (method, [key]) if method.attr.as_str() == "get" => (&*method.value, key),
                _ => return None,
            },
            _ => return None,
        };
        let entries = &self.only_binding(table).filter(|uses| !uses.may_mutate)?.value?.as_dict_expr()?.items;
        tables.extend(table.as_name_expr().map(|name| name.id.to_string()));
        let (keys, mut texts) = (self.follow(key, tables, steps), Vec::new());
        for entry in entries {
            let own = entry.key.as_ref()?.as_string_literal_expr();
            if keys.as_ref().zip(own).is_none_or(|(keys, own)| keys.iter().any(|key| own.value == **key)) {
                texts.extend(self.follow(&entry.value, tables, steps)?);
            }
        }
        Some(texts)
    }
}

fn product(starts: Vec<String>, ends: &[String]) -> Option<Vec<String>> {
    let all = starts.iter().flat_map(|start| ends.iter().map(move |end| format!("{start}{end}")));
    (starts.len() * ends.len() <= MOST_TEXTS).then(|| all.collect())
}

impl<'a> Visitor<'a> for Constants<'a> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        let assigned = match statement {
            Stmt::Assign(assignment) if assignment.targets.len() == 1 => {
                Some((&assignment.targets[0], &*assignment.value))
            }
            Stmt::AnnAssign(assignment) => {
                assignment.value.as_deref().map(|value| (&*assignment.target, value))
            }
            _ => None,
        };
        if let Some((Expr::Name(name), value)) = assigned {
            self.uses(&name.id).value = Some(value);
        }
        visitor::walk_stmt(self, statement);
    }

    fn visit_parameter(&mut self, parameter: &'a Parameter) {
        self.uses(&parameter.name.id).bindings += 1;
        visitor::walk_parameter(self, parameter);
    }

    fn visit_alias(&mut self, alias: &'a Alias) {
        self.uses(&alias.asname.as_ref().unwrap_or(&alias.name).id).bindings += 1;
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        let only_reads = |called: &Expr| {
            called
                .as_name_expr()
                .is_some_and(|name| matches!(name.id.as_str(), "sorted" | "list" | "tuple" | "set" | "len"))
        };
        match expression {
            Expr::Name(name) if name.ctx == ExprContext::Load => self.uses(&name.id).may_mutate = true,
            Expr::Name(name) => self.uses(&name.id).bindings += 1,
            Expr::Subscript(subscript) if subscript.ctx == ExprContext::Load => {
                self.look_into(&subscript.value);
                self.visit_expr(&subscript.slice);
            }
            Expr::Attribute(method)
                if matches!(method.attr.as_str(), "get" | "keys" | "values" | "items") =>
            {
                self.look_into(&method.value)
            }
            Expr::Compare(comparison) => {
                comparison.comparators.iter().chain([&*comparison.left]).for_each(|side| self.look_into(side))
            }
            Expr::Call(call) if only_reads(&call.func) => {
                call.arguments.args.iter().for_each(|argument| self.look_into(argument));
                call.arguments.keywords.iter().for_each(|keyword| self.visit_keyword(keyword));
            }
            _ => visitor::walk_expr(self, expression),
        }
    }
}
