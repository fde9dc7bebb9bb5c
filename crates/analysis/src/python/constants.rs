//! The texts that an expression is sure to be one of: literals, and what is looked up in literal tables.

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{
    Alias, Expr, ExprContext, InterpolatedStringElement, Operator, Parameter, Stmt, UnaryOp,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// More texts than this are not told apart.
const MOST_TEXTS: usize = 1024;
/// How many names in a row are followed to their values.
const MOST_STEPS: usize = 8;

/// How one name is used anywhere in a file.
#[derive(Default)]
struct Uses<'a> {
    bindings: usize,
    value: Option<&'a Expr>,
    /// The name is the first of several that its value is unpacked into.
    is_unpacked: bool,
    /// How often the name is used in a way that could change the dictionary that it holds. Calls count too.
    open_uses: usize,
    /// The function that has this name as its first parameter.
    parameter_of: Option<&'a str>,
    /// The first argument of the last call of this name.
    called_with: Option<&'a Expr>,
}

/// The receiver and the separator of `X.split(..)` or `X.partition(..)`.
fn split_by(expression: &Expr) -> Option<(&Expr, &str)> {
    let call = expression.as_call_expr()?;
    let method = call.func.as_attribute_expr();
    let method = method.filter(|method| matches!(method.attr.as_str(), "split" | "partition"))?;
    Some((&method.value, call.arguments.args.first()?.as_string_literal_expr()?.value.to_str()))
}

/// The table and the key of `TABLE[key]` or `TABLE.get(key)`.
fn lookup(expression: &Expr) -> Option<(&Expr, &Expr)> {
    match expression {
        Expr::Subscript(subscript) => Some((&subscript.value, &subscript.slice)),
        Expr::Call(call) => match (call.func.as_attribute_expr()?, &*call.arguments.args) {
            (method, [key]) if method.attr.as_str() == "get" => Some((&method.value, key)),
            _ => None,
        },
        _ => None,
    }
}

fn is_number(expression: &Expr, number: u8) -> bool {
    let literal = expression.as_number_literal_expr();
    literal.and_then(|literal| literal.value.as_int()).is_some_and(|int| *int == number)
}

/// Whether an expression is `sys.NAME`.
pub fn is_of_sys(expression: &Expr, name: &str) -> bool {
    expression.as_attribute_expr().is_some_and(|attribute| {
        attribute.attr.as_str() == name
            && attribute.value.as_name_expr().is_some_and(|owner| owner.id == "sys")
    })
}

/// What stands in the brackets of `sys.argv[..]`.
pub fn index_into_arguments(expression: &Expr) -> Option<&Expr> {
    let subscript = expression.as_subscript_expr()?;
    is_of_sys(&subscript.value, "argv").then_some(&subscript.slice)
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

    /// Visits a dictionary that is only read, so that the use is not an open one.
    fn look_into(&mut self, table: &'a Expr) {
        match table {
            Expr::Name(name) => _ = self.uses(&name.id),
            Expr::Attribute(attribute) => {
                self.uses(&attribute.attr);
                self.visit_expr(&attribute.value)
            }
            _ => self.visit_expr(table),
        }
    }

    /// The names that the module uses only in ways that cannot change a dictionary.
    pub fn only_read(&self) -> FxHashSet<String> {
        self.0.iter().filter(|(_, uses)| uses.open_uses == 0).map(|(name, _)| (*name).to_owned()).collect()
    }

    /// What a name is bound to, or else the expression itself.
    fn value_of<'e>(&'e self, expression: &'e Expr) -> &'e Expr {
        let next = |name: &&'e Expr| self.only_binding(name).filter(|uses| !uses.is_unpacked)?.value;
        std::iter::successors(Some(expression), next).take(MOST_STEPS).last().unwrap_or(expression)
    }

    /// `sys.argv[1]`, or `argv[0]` in a function that is only ever given `sys.argv[1:]`.
    fn is_first_argument(&self, expression: &Expr) -> bool {
        let expression = self.value_of(expression);
        let through_parameter = || {
            let subscript =
                expression.as_subscript_expr().filter(|subscript| is_number(&subscript.slice, 0))?;
            let function =
                self.only_binding(&subscript.value).filter(|uses| uses.open_uses == 0)?.parameter_of?;
            let given = self.0.get(function).filter(|uses| uses.open_uses == 1)?.called_with?;
            let slice = index_into_arguments(given)?.as_slice_expr().filter(|slice| slice.step.is_none())?;
            slice.lower.as_ref().filter(|lower| is_number(lower, 1))
        };
        self.0.get("argv").is_some_and(|uses| uses.open_uses == 0)
            && (index_into_arguments(expression).is_some_and(|index| is_number(index, 1))
                || through_parameter().is_some())
    }

    /// For a lookup by the program's first argument: each key of the table, with each text that it leads to.
    pub fn subcommands(&self, expression: &Expr) -> Option<Vec<(Option<String>, String)>> {
        let (table, _) = lookup(self.value_of(expression)).filter(|(_, key)| self.is_first_argument(key))?;
        let mut all = Vec::new();
        for entry in &self.only_binding(table)?.value?.as_dict_expr()?.items {
            let key = entry.key.as_ref()?.as_string_literal_expr()?.value.to_string();
            let texts = self.texts_of(&entry.value, &mut Vec::new())?;
            all.extend(texts.into_iter().map(|text| (Some(key.clone()), text)));
        }
        Some(all)
    }

    /// The name of the Python file that a path ends in, if that is a literal.
    pub fn file_name(&self, path: &Expr) -> Option<String> {
        let last = match self.value_of(path) {
            Expr::BinOp(operation) if operation.op == Operator::Div => &*operation.right,
            Expr::Call(call) if call.func.as_attribute_expr()?.attr.as_str() == "with_name" => {
                call.arguments.args.first()?
            }
            other => other,
        };
        let name = self.value_of(last).as_string_literal_expr()?.value.to_str().rsplit('/').next()?;
        name.ends_with(".py").then(|| name.to_owned())
    }

    /// Every text that an expression can be, if all are known. Adds the dictionaries consulted to `tables`.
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
            Expr::Name(_) => {
                let uses = self.only_binding(expression)?;
                if !uses.is_unpacked {
                    return self.follow(uses.value?, tables, steps);
                }
                let (whole, separator) = split_by(uses.value?)?;
                let first = |text: &String| text.split(separator).next().unwrap_or_default().to_owned();
                return Some(self.follow(whole, tables, steps)?.iter().map(first).collect());
            }
            Expr::BinOp(sum) if sum.op == Operator::Add => {
                let starts = self.follow(&sum.left, tables, steps)?;
                return product(starts, &self.follow(&sum.right, tables, steps)?);
            }
            Expr::FString(string) if !string.value.is_implicit_concatenated() => {
                let mut starts = vec![String::new()];
                for element in string.value.elements() {
                    let ends = match element {
                        InterpolatedStringElement::Literal(text) => vec![text.value.to_string()],
                        InterpolatedStringElement::Interpolation(field) if field.format_spec.is_none() => {
                            self.follow(&field.expression, tables, steps)?
                        }
                        InterpolatedStringElement::Interpolation(_) => return None,
                    };
                    starts = product(starts, &ends)?;
                }
                return Some(starts);
            }
            _ => lookup(expression)?,
        };
        let entries =
            &self.only_binding(table).filter(|uses| uses.open_uses == 0)?.value?.as_dict_expr()?.items;
        tables.extend(table.as_name_expr().map(|name| name.id.to_string()));
        let (keys, mut texts) = (self.follow(key, tables, steps), Vec::new());
        for entry in entries {
            let literal = entry.key.as_ref()?.as_string_literal_expr();
            let both = keys.as_ref().zip(literal);
            if both.is_none_or(|(keys, literal)| keys.iter().any(|key| literal.value == **key)) {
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
        match assigned {
            Some((Expr::Name(name), value)) => self.uses(&name.id).value = Some(value),
            Some((Expr::Tuple(names), value)) if let Some(Expr::Name(first)) = names.elts.first() => {
                let uses = self.uses(&first.id);
                (uses.value, uses.is_unpacked) = (Some(value), true);
            }
            _ => {}
        }
        match statement {
            Stmt::For(each) => {
                self.visit_expr(&each.target);
                self.look_into(&each.iter);
                return [&each.body, &each.orelse].into_iter().for_each(|body| self.visit_body(body));
            }
            Stmt::AugAssign(assignment) if let Expr::Name(name) = &*assignment.target => {
                self.uses(&name.id).open_uses += 1
            }
            Stmt::FunctionDef(function) if function.decorator_list.is_empty() => {
                if let Some(first) =
                    function.parameters.posonlyargs.iter().chain(&function.parameters.args).next()
                {
                    self.uses(&first.parameter.name.id).parameter_of = Some(&function.name.id);
                }
            }
            _ => {}
        }
        visitor::walk_stmt(self, statement);
    }

    fn visit_parameter(&mut self, parameter: &'a Parameter) {
        self.uses(&parameter.name.id).bindings += 1;
        visitor::walk_parameter(self, parameter);
    }

    fn visit_alias(&mut self, alias: &'a Alias) {
        self.uses(&alias.asname.as_ref().unwrap_or(&alias.name).id).bindings += 1;
        self.uses(&alias.name.id).open_uses += usize::from(alias.asname.is_some());
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        let only_reads = |called: &Expr| match called {
            Expr::Name(name) => matches!(name.id.as_str(), "sorted" | "list" | "tuple" | "set" | "len"),
            Expr::Attribute(method) => {
                method.attr.as_str() == "join" && method.value.is_string_literal_expr()
            }
            _ => false,
        };
        match expression {
            Expr::Name(name) if name.ctx == ExprContext::Load => self.uses(&name.id).open_uses += 1,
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
            Expr::UnaryOp(operation) if operation.op == UnaryOp::Not => self.look_into(&operation.operand),
            _ => {
                match expression {
                    Expr::Attribute(attribute) => self.uses(&attribute.attr).open_uses += 1,
                    Expr::Call(call) if let Expr::Name(name) = &*call.func => {
                        self.uses(&name.id).called_with = call.arguments.args.first()
                    }
                    _ => {}
                }
                visitor::walk_expr(self, expression)
            }
        }
    }
}
