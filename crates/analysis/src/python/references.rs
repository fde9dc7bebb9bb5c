//! The names that some Python code refers to.
//!
//! They are not resolved to modules. A definition counts if any reached code spells its name, as a variable, an
//! attribute, an import or a word in a string, so no alias or re-export can hide a use.

use ixbuild_core::text::is_among;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Alias, Decorator, Expr, InterpolatedStringElement, Stmt, StringLiteral};
use rustc_hash::FxHashSet;

/// Modules, attributes and functions through which code can find definitions that it does not name.
const REFLECTIVE_MODULES: &str = "__main__ builtins cloudpickle code dill doctest fire gc hydra inspect \
    joblib pdb pickle pkgutil ply pydoc pytest runpy shelve unittest";
const REFLECTIVE_ATTRIBUTES: &str =
    "__doc__ __globals__ _getframe dictConfig fileConfig f_globals f_locals modules";
const REFLECTIVE_FUNCTIONS: &str = "eval exec globals help locals";

/// Decorators that only wrap what they are given.
const PLAIN_DECORATORS: &str = "abstractmethod asynccontextmanager cache cached_property classmethod contextmanager \
                                dataclass deleter final lru_cache overload override property setter staticmethod wraps";

pub fn is_plain(decorator: &Decorator) -> bool {
    let called = decorator.expression.as_call_expr().map_or(&decorator.expression, |call| &call.func);
    last_name(called).is_some_and(|name| is_among(PLAIN_DECORATORS, name))
}

fn last_name(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Name(name) => Some(&name.id),
        Expr::Attribute(attribute) => Some(&attribute.attr),
        _ => None,
    }
}

#[derive(Debug, Default, Clone)]
pub struct References {
    pub names: FxHashSet<String>,
    /// Those that are handed on as objects, and not only called or asked for an attribute.
    pub objects: FxHashSet<String>,
    /// Those that an import binds. Only they, and the modules below them, can be modules.
    pub imported: FxHashSet<String>,
    /// Each `as` name, with the name that it stands for.
    aliases: Vec<(String, String)>,
    /// It may reach any definition of any module.
    pub reflects: bool,
    /// It may reach all of its own file: by a decorator, or `__doc__`.
    pub reflects_on_file: bool,
}

impl References {
    pub fn absorb(&mut self, other: &Self) {
        self.names.extend(other.names.iter().cloned());
        self.objects.extend(other.objects.iter().cloned());
        self.imported.extend(other.imported.iter().cloned());
        self.aliases.extend_from_slice(&other.aliases);
        self.reflects |= other.reflects;
    }

    /// Notes a module that code gets as an object without an `import` statement. Says whether that is new.
    pub fn hand_over(&mut self, module: &str) -> bool {
        self.imported.insert(module.to_owned()) | self.objects.insert(module.to_owned())
    }

    /// Whether a file's module, or a package around it, is handed on as an object. That gives all of its definitions away.
    pub fn hands_on(&self, file: &str) -> bool {
        let mut named =
            file.trim_end_matches(".py").split('/').skip_while(|name| !self.imported.contains(*name));
        named.any(|name| self.objects.contains(name))
    }

    /// Makes an object of each name that an object is an alias of.
    pub fn follow_aliases(&mut self) {
        while let Some((_, name)) = self
            .aliases
            .iter()
            .find(|(alias, name)| self.objects.contains(alias) && !self.objects.contains(name))
        {
            self.objects.insert(name.clone());
        }
    }

    fn add_words(&mut self, text: &str) {
        let words = text.split(|char: char| !char.is_alphanumeric() && char != '_');
        self.names.extend(words.filter(|word| !word.is_empty()).map(str::to_owned));
    }

    fn import(&mut self, module: &str) {
        self.reflects |= is_among(REFLECTIVE_MODULES, module.split('.').next().unwrap_or(module));
    }

    /// A name or attribute, whatever is done with it.
    fn name(&mut self, expression: &Expr) {
        self.names.extend(last_name(expression).map(str::to_owned));
        match expression {
            Expr::Name(name) => {
                self.reflects |= is_among(REFLECTIVE_FUNCTIONS, &name.id);
                self.reflects_on_file |= name.id == "__doc__";
            }
            Expr::Attribute(attribute) => {
                let name = attribute.attr.as_str();
                self.reflects |= is_among(REFLECTIVE_ATTRIBUTES, name);
                // `module.__dict__` gives the module away.
                match name.starts_with("__") && !matches!(name, "__name__" | "__file__") {
                    true => self.visit_expr(&attribute.value),
                    false => self.name(&attribute.value),
                }
            }
            _ => self.visit_expr(expression),
        }
    }
}

impl<'a> Visitor<'a> for References {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Expr(docstring) if docstring.value.is_string_literal_expr() => return,
            Stmt::Import(import) => import.names.iter().for_each(|alias| self.import(&alias.name)),
            Stmt::ImportFrom(import) => {
                import.module.iter().filter(|_| import.level == 0).for_each(|module| self.import(module));
                self.reflects |=
                    import.names.iter().any(|alias| is_among(REFLECTIVE_ATTRIBUTES, &alias.name));
            }
            _ => {}
        }
        visitor::walk_stmt(self, statement);
    }

    fn visit_alias(&mut self, alias: &'a Alias) {
        self.add_words(&alias.name);
        self.imported.extend(alias.name.split('.').map(str::to_owned));
        let name = alias.name.rsplit('.').next().unwrap_or_default();
        self.aliases.extend(alias.asname.as_ref().map(|own| (own.to_string(), name.to_owned())));
    }

    fn visit_decorator(&mut self, decorator: &'a Decorator) {
        self.reflects_on_file |= !is_plain(decorator);
        visitor::walk_decorator(self, decorator);
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        match expression {
            Expr::Name(_) | Expr::Attribute(_) => {
                self.objects.extend(last_name(expression).map(str::to_owned));
                self.name(expression);
            }
            Expr::Call(call) => {
                self.reflects |=
                    call.arguments.is_empty() && matches!(last_name(&call.func), Some("vars" | "dir"));
                self.name(&call.func);
                self.visit_arguments(&call.arguments);
            }
            Expr::StringLiteral(literal) => {
                let text = literal.value.to_str();
                // As in `getattr(function, "__doc__")`.
                self.reflects |= text.starts_with('_') && is_among(REFLECTIVE_ATTRIBUTES, text);
                self.add_words(text);
            }
            _ => visitor::walk_expr(self, expression),
        }
    }

    fn visit_interpolated_string_element(&mut self, element: &'a InterpolatedStringElement) {
        element.as_literal().iter().for_each(|text| self.add_words(&text.value));
        visitor::walk_interpolated_string_element(self, element);
    }

    fn visit_string_literal(&mut self, literal: &'a StringLiteral) {
        self.add_words(&literal.value);
    }
}
