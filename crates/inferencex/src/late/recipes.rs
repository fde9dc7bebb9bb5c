//! srt-slurm's recipes. A recipe is plain, or a bundle: `base`, with variants that are merged over it.

use std::sync::Arc;

use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Params, Scenario};
use ixbuild_core::lazy::SharedCache;
use ixbuild_core::tree::{Kind, Tree};
use ixbuild_core::yaml::Document;
use serde_json::Value;

use crate::{VARIANTS, ZIPPED_VARIANTS, rows};

pub const DCGM_BLOCK: &str = "configs/srt-recipes/telemetry-dcgm.yaml";
pub const NATIVE_BLOCK: &str = "configs/srt-recipes/telemetry-native.yaml";

/// The YAML files that have been parsed, by path and content, so they serve every tree.
#[derive(Default)]
pub struct Recipes(SharedCache<(Arc<str>, Digest), Result<Arc<Recipe>, Diagnostic>>);

pub struct Recipe {
    pub value: Value,
    /// A plain recipe is its own only variant.
    variants: Vec<Variant>,
}

pub struct Variant {
    /// Empty for a plain recipe.
    pub selector: String,
    pub value: Value,
}

/// The shared block that a row's recipe is laid over.
pub fn shared_block(row: &Params) -> &'static str {
    match rows::scenario(row) {
        Scenario::AgenticCoding => "configs/srt-recipes/agentic.yaml",
        Scenario::VideoGeneration => "configs/srt-recipes/video.yaml",
        _ if row.contains_key("prefill") => "configs/srt-recipes/fixed-sequence-multi.yaml",
        _ => "configs/srt-recipes/fixed-sequence-single.yaml",
    }
}

/// Splits `FILE[:SELECTOR]`.
pub fn split(reference: &str) -> (&str, &str) {
    reference.split_once(':').unwrap_or((reference, ""))
}

impl Recipes {
    pub fn read(&self, tree: &Tree, path: &str) -> Result<Arc<Recipe>, Diagnostic> {
        let file = tree.resolve(path).node.filter(|node| node.kind == Kind::File);
        let file = file.ok_or_else(|| {
            let diagnostic = Diagnostic::new(format!("{path} does not exist")).under(Rule::MissingFile);
            diagnostic.hint("add it, or mend `srt-recipe-dir` or the row")
        })?;
        let content = tree.content(file).map_err(|error| Diagnostic::new(error.to_string()))?;
        self.0.get(&(file.path.clone(), content.digest), || {
            let bytes =
                content.bytes.as_ref().ok_or_else(|| Diagnostic::new(format!("{path} is too large")))?;
            Ok(Arc::new(Recipe::new(Document::parse(path, bytes)?.root.value())))
        })
    }
}

impl Recipe {
    pub fn new(value: Value) -> Self {
        let Some(base) = value.get("base") else {
            return Self { variants: vec![Variant { selector: String::new(), value: value.clone() }], value };
        };
        let mut variants = Vec::new();
        let mut add = |selector: String, block: &Value| {
            let mut merged = base.clone();
            merge(&mut merged, block, true);
            if let Some((fields, schema)) = merged.as_object_mut().zip(value.get("schema")) {
                fields.entry("schema").or_insert_with(|| schema.clone());
            }
            if selector.ends_with(']') {
                drop_nulls(&mut merged);
            }
            variants.push(Variant { selector, value: merged });
        };
        for (name, block) in value.as_object().into_iter().flatten() {
            let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
            if name == "base" || starts(VARIANTS) {
                add(name.clone(), block);
            } else if starts(ZIPPED_VARIANTS) {
                let points = lengths(block).into_iter().max().unwrap_or(0);
                (0..points).for_each(|index| add(format!("{name}[{index}]"), &slice(block, index)));
            }
        }
        Self { value, variants }
    }

    /// The variants that a reference to this file stands for: one, or without a selector all but `base`.
    pub fn select(&self, reference: &str) -> Result<Vec<&Variant>, Diagnostic> {
        let (path, selector) = split(reference);
        let is_picked = |variant: &&Variant| match selector {
            "" => variant.selector != "base",
            _ => variant.selector == selector,
        };
        let picked: Vec<_> = self.variants.iter().filter(is_picked).collect();
        for variant in &picked {
            let name = variant.selector.split('[').next().unwrap_or_default();
            if !variant.value.is_object() {
                return Err(Diagnostic::new(format!("{path} holds no recipe")).hint("write it as a mapping"));
            }
            let axes = || lengths(&self.value[name]).into_iter().filter(|&length| length > 1);
            if variant.selector.ends_with(']') && axes().min() != axes().max() {
                let diagnostic = Diagnostic::new(format!("the lists of `{name}` in {path} differ in length"));
                return Err(diagnostic.hint("give each one item for every point, or one for all"));
            }
        }
        if !picked.is_empty() {
            return Ok(picked);
        }
        let known = self.variants.iter().map(|variant| &*variant.selector).filter(|name| !name.is_empty());
        let named = if selector.is_empty() { String::new() } else { format!(" `{selector}`") };
        let diagnostic = Diagnostic::new(format!("{path} has no variant{named}")).under(Rule::MissingFile);
        Err(diagnostic.suggest(selector, known, "name `base`, `override_NAME` or `zip_override_NAME[INDEX]`"))
    }
}

/// Mappings merge, and anything else replaces. In a variant, null deletes.
pub fn merge(under: &mut Value, over: &Value, null_deletes: bool) {
    let Some((fields, over)) = under.as_object_mut().zip(over.as_object()) else { return };
    for (name, value) in over {
        match fields.get_mut(name) {
            _ if value.is_null() && null_deletes => _ = fields.shift_remove(name),
            Some(old) if old.is_object() && value.is_object() => merge(old, value, null_deletes),
            _ => _ = fields.insert(name.clone(), value.clone()),
        }
    }
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, value| !value.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

/// The length of each list in a zipped variant.
fn lengths(block: &Value) -> Vec<usize> {
    match block {
        Value::Array(items) => vec![items.len()],
        Value::Object(fields) => fields.values().flat_map(lengths).collect(),
        _ => Vec::new(),
    }
}

/// One point of a zipped variant. A list of one item stands for every index.
fn slice(block: &Value, index: usize) -> Value {
    match block {
        Value::Array(items) => {
            items.get(if items.len() == 1 { 0 } else { index }).cloned().unwrap_or_default()
        }
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), slice(field, index))).collect()
        }
        _ => block.clone(),
    }
}

/// The nodes that a variant asks Slurm for: those of its roles and services, and the dedicated ones.
pub fn node_count(recipe: &Value) -> Option<i64> {
    let roles = recipe["roles"].as_object().filter(|_| recipe["schema"] == 2)?.values();
    let roles = roles.map(|role| if role["nodes"] == "colocate" { Some(0) } else { role["nodes"].as_i64() });
    let services =
        recipe["services"].as_array().into_iter().flatten().filter(|service| service["enabled"] != false);
    let is_apart = |part: &Value| part["placement"]["node"] == "dedicated";
    let discovery = services.clone().find(|service| service["type"] == "etcd" || service["type"] == "nats");
    let (frontend, client) = (&recipe["frontend"], &recipe["benchmark"]);
    let apart = [
        discovery.map_or(recipe["infra"]["etcd_nats_dedicated_node"] == true, is_apart),
        is_apart(frontend) || frontend["dedicated_node"] == true,
        is_apart(client) || client["client_dedicated_node"] == true,
    ];
    let apart: i64 = apart.into_iter().map(i64::from).sum();
    let apart = if client["colocate_with_frontend"] == false { apart } else { apart.min(1) };
    let services = services.map(|service| Some(service["nodes"].as_i64().unwrap_or(0)));
    roles.chain(services).try_fold(apart, |sum, nodes| sum.checked_add(nodes?))
}
