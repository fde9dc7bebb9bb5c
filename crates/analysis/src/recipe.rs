//! YAML files by value. With `file:selector`, only the shared part and that variant count.
//!
//! A selector is a variant's name, `NAME[INDEX]` for one point of a zipped variant, or `!a.b` for all but one field.
//! `NAME[~INDEX]` is a point that is picked by its content, so that its place in the lists does not count.

use ixbuild_core::digest::Digest;
use ixbuild_core::yaml::{Document, Kind, Node};
use serde_json::Value;

use crate::assumptions::Variants;
use crate::mentions;

#[derive(Debug, Default)]
pub struct Recipe {
    /// The shared part and the variant.
    pub value: Value,
    pub digest: Digest,
    /// Texts that start a shell script.
    pub commands: Vec<String>,
    /// Other texts that could name a file.
    pub texts: Vec<String>,
    /// The variables of any `env` or `environment` mapping.
    pub env: Vec<(String, String)>,
}

pub fn is_yaml(path: &str) -> bool {
    path.ends_with(".yaml") || path.ends_with(".yml")
}

/// Splits `file.yaml:selector`.
pub fn split(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((file, selector)) if is_yaml(file) && !selector.is_empty() => (file, Some(selector)),
        _ => (text, None),
    }
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// A selector as it is named in a manifest: without `[~INDEX]`.
pub fn label(selector: &str) -> &str {
    selector.split("[~").next().unwrap_or(selector)
}

/// Whether a selector picks something in this document.
pub fn has_variant(document: &Document, selector: &str) -> bool {
    document.root.get(selector.split('[').next().unwrap_or(selector)).is_some()
}

impl Recipe {
    /// A selector that picks nothing leaves the whole file.
    pub fn new(document: &Document, selector: Option<&str>, variants: Variants) -> Self {
        let mut root = document.root.clone();
        if let (Some(selector), Kind::Map(fields)) =
            (selector.filter(|selector| has_variant(document, selector)), &mut root.kind)
        {
            let (name, index) =
                selector.strip_suffix(']').and_then(|rest| rest.split_once('[')).unwrap_or((selector, ""));
            let is_variant =
                |name: &str| starts_with_any(name, variants.plain) || starts_with_any(name, variants.zipped);
            fields.retain(|field| field.name == name || !is_variant(&field.name));
            if let (Ok(index), true) =
                (index.trim_start_matches('~').parse(), starts_with_any(name, variants.zipped))
            {
                let picked = fields.iter_mut().filter(|field| field.name == name);
                picked.for_each(|field| slice(&mut field.value, index));
            }
        }
        if let Some(field) = selector.and_then(|selector| selector.strip_prefix('!')) {
            remove(&mut root, field);
        }
        let mut meaning: String =
            mentions::directives(&document.source.text).flat_map(|line| [line, "\n"]).collect();
        root.write_meaning(&mut meaning);
        let value = root.value_as_typed();
        let mut recipe = Self { digest: Digest::of(meaning), ..Self::default() };
        recipe.collect(&value);
        Self { value, ..recipe }
    }

    fn collect(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                let is_command = mentions::words(text).any(mentions::is_shell_name);
                let list = if is_command { &mut self.commands } else { &mut self.texts };
                if text.contains(char::is_alphabetic) && !list.contains(text) {
                    list.push(text.clone());
                }
            }
            // A command line for Python, whose words belong together.
            Value::Array(items)
                if items.iter().any(|item| item == "-m") && items.iter().all(Value::is_string) =>
            {
                self.collect(&ixbuild_core::job::text_of(value).into())
            }
            Value::Array(items) => items.iter().for_each(|item| self.collect(item)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    let variables = value.as_object().filter(|_| name == "env" || name == "environment");
                    for (name, value) in variables.into_iter().flatten() {
                        self.env.push((name.clone(), ixbuild_core::job::text_of(value).into_owned()));
                        // Python prints its booleans with a capital.
                        if let Some(truth) = value.as_bool() {
                            self.env.push((name.clone(), if truth { "True" } else { "False" }.to_owned()));
                        }
                    }
                    self.collect(value);
                }
            }
            _ => {}
        }
    }
}

fn remove(node: &mut Node, path: &str) {
    let Kind::Map(fields) = &mut node.kind else { return };
    let Some((name, rest)) = path.split_once('.') else { return fields.retain(|field| field.name != path) };
    fields.iter_mut().filter(|field| field.name == name).for_each(|field| remove(&mut field.value, rest));
}

/// In a zipped variant every list is an axis, and a list of one stands for every index.
fn slice(node: &mut Node, index: usize) {
    match &mut node.kind {
        Kind::List(items) if items.len() == 1 => *node = items.swap_remove(0),
        Kind::List(items) if index < items.len() => *node = items.swap_remove(index),
        Kind::Map(fields) => fields.iter_mut().for_each(|field| slice(&mut field.value, index)),
        _ => {}
    }
}
