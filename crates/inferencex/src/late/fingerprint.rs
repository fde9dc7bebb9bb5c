//! A row's `recipe-fingerprint`: a digest of the row, and of the recipe that its launcher submits.

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::job::{Params, Scenario};
use serde_json::{Value, json};

use super::recipes::{DCGM_BLOCK, Recipe, merge, shared_block, split};
use super::serving::{Server, serving};
use crate::Sources;
use crate::rows::{self, text};

/// What differs between the points of one curve, or between clusters.
const LEFT_OUT: [(&str, &str); 5] = [
    ("", "name"),
    ("/benchmark", "concurrencies"),
    ("/benchmark/env", "CONC"),
    ("/benchmark/env", "CONC_LIST"),
    ("/telemetry/dcgm_exporter", "port"),
];
/// InferenceX's planner treats this ratio as a constant.
const RANDOM_RANGE_RATIO: &str = "0.8";

impl Sources<'_> {
    pub(crate) fn bound_fingerprint(&self, row: &Params) -> Result<String, Diagnostic> {
        let (reference, read) = (text(row, "srt-recipe"), |path| self.recipes.read(self.tree, path));
        let mut shared = read(shared_block(row))?.value.clone();
        if row.contains_key("power") {
            merge(&mut shared, &read(DCGM_BLOCK)?.value, false);
            merge(&mut shared, &json!({ "telemetry": { "dcgm_exporter": {} } }), false);
        }
        let mut file = read(split(&reference).0)?.value.clone();
        let fragment = if file.get("base").is_some() { &mut file["base"] } else { &mut file };
        merge(&mut shared, fragment, false);
        *fragment = shared;

        let mut recipe = serving(&Recipe::new(file), &reference, row)?[0].value.clone();
        bind(&mut recipe, row);
        for (parent, name) in LEFT_OUT {
            if let Some(Value::Object(fields)) = recipe.pointer_mut(parent) {
                fields.shift_remove(name);
            }
        }
        Ok(rows::sha256(json!({ "row": rows::identity(row), "recipe": [recipe] })))
    }
}

/// Writes the row's values into its variant.
fn bind(recipe: &mut Value, row: &Params) {
    let (model, image) = (text(row, "model"), text(row, "image"));
    let mut bound = json!({
        "model": { "path": format!("hf:{model}"), "container": image, "precision": text(row, "precision") },
        "benchmark": { "env": {} },
    });
    for (part, field, value) in
        [("model", "repo", model.clone()), ("container", "image", image.replacen('#', "/", 1))]
    {
        if recipe["identity"][part].is_object() {
            bound["identity"][part][field] = value.into();
        }
    }
    let (is_fixed, env) = (rows::scenario(row) == Scenario::FixedSeqLen, &mut bound["benchmark"]["env"]);
    if is_fixed {
        (env["ISL"], env["OSL"]) = (text(row, "isl").into(), text(row, "osl").into());
    }
    if !row.contains_key("prefill") {
        env["MODEL"] = model.into();
        if is_fixed {
            env["RANDOM_RANGE_RATIO"] = RANDOM_RANGE_RATIO.into();
            env["USE_CHAT_TEMPLATE"] = Server(recipe).speculates().to_string().into();
        }
    }
    merge(recipe, &bound, false);
}
