//! Which variant of its recipe serves a row. A single-node row need not name one: its launcher then takes the one
//! whose labels and parallelism fit.

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::job::{Params, Scenario, integer, text_of};
use serde_json::Value;

use super::recipes::{Recipe, Variant, split};
use crate::rows::{self, text};

/// The engines whose arguments for attention's data parallelism are known.
const ENGINES: [&str; 4] = ["sglang", "trtllm", "vllm", "atom"];
const SPECULATION: [&str; 5] =
    ["speculative-algorithm", "speculative-algo", "speculative-config", "speculative_config", "method"];

/// The variants that may serve a row. There are several only if nothing that ixbuild knows of tells them apart.
pub fn serving<'r>(
    recipe: &'r Recipe,
    reference: &str,
    row: &Params,
) -> Result<Vec<&'r Variant>, Diagnostic> {
    let (variants, path) = (recipe.select(reference)?, split(reference).0);
    if row.contains_key("prefill") || rows::scenario(row) == Scenario::VideoGeneration {
        let message = format!("{path} has {} variants, and the row names none", variants.len());
        let hint = "end its `srt-recipe` with `:override_NAME`";
        return if variants.len() == 1 { Ok(variants) } else { Err(Diagnostic::new(message).hint(hint)) };
    }
    let servers: Vec<_> = variants.into_iter().map(|variant| (variant, Server(&variant.value))).collect();
    let possible: Vec<_> = servers.iter().filter(|(_, server)| server.conflicts(row).is_empty()).collect();
    if possible.is_empty() {
        let conflicts = servers.iter().map(|(variant, server)| (server.conflicts(row), &variant.selector));
        let (conflicts, nearest) = conflicts.min_by_key(|(all, _)| all.len()).expect("one was selected");
        let nearest = if nearest.is_empty() { "it".to_owned() } else { format!("`{nearest}`") };
        let message = format!("no variant of {path} serves the point {}", rows::point_name(row));
        let hint = format!("{nearest} has {}; add a variant, or mend the row", conflicts.join(" and "));
        return Err(Diagnostic::new(message).hint(hint));
    }
    let exact: Vec<_> = possible.iter().copied().filter(|(_, server)| server.has_defaults_of(row)).collect();
    Ok(if exact.is_empty() { possible } else { exact }.into_iter().map(|&(variant, _)| variant).collect())
}

/// A single-node variant.
pub struct Server<'a>(pub &'a Value);

impl Server<'_> {
    fn argument(&self, names: &[&str]) -> Option<&Value> {
        let arguments = &self.0["roles"]["agg"]["args"];
        names.iter().find_map(|name| arguments.get(name)).filter(|value| !value.is_null())
    }

    fn number(&self, names: &[&str]) -> Option<i64> {
        text_of(self.argument(names)?).parse().ok()
    }

    fn is_on(&self, names: &[&str]) -> bool {
        self.argument(names).is_some_and(|value| value == true)
    }

    fn engine(&self) -> &str {
        let engine = &self.0["engine"];
        engine.get("type").unwrap_or(engine).as_str().unwrap_or_default()
    }

    fn label(&self, name: &str) -> Option<String> {
        self.0["benchmark"]["env"].get(name).map(|value| text_of(value).into_owned())
    }

    fn replicas(&self) -> i64 {
        self.number(&["data-parallel-size"]).unwrap_or(1)
    }

    fn experts(&self) -> Option<i64> {
        self.number(&["expert-parallel-size", "ep-size", "moe_expert_parallel_size"])
    }

    pub fn speculates(&self) -> bool {
        self.argument(&SPECULATION).is_some()
    }

    /// The settings of the variant that contradict the row, each as `FIELD VALUE`.
    fn conflicts(&self, row: &Params) -> Vec<String> {
        let tp = self.number(&["tensor-parallel-size", "tensor_parallel_size"]);
        // vLLM spreads attention over replicas, which share the row's `tp` between them.
        let (tp, dp_attention) = match self.engine() {
            "vllm" => (tp.map(|tp| tp.saturating_mul(self.replicas())), self.replicas() > 1),
            _ => (tp, self.is_on(&["enable-dp-attention", "enable_attention_dp"])),
        };
        let shown = |number: Option<i64>| number.map(|number| number.to_string());
        let stated = [
            ("conc", self.label("CONC")),
            ("kv-offloading", self.label("KV_OFFLOADING")),
            ("tp", shown(tp)),
            ("ep", shown(self.experts())),
            ("dp-attn", ENGINES.contains(&self.engine()).then(|| dp_attention.to_string())),
        ];
        let stated = stated.into_iter().filter(|(field, _)| row.contains_key(*field));
        let stated = stated.map(|(field, value)| (field, value, text(row, field)));
        let gpus =
            ("gpus", shown(self.0["roles"]["agg"]["gpus"].as_i64()), rows::server_gpus(row).to_string());
        let conflict = |(field, value, wanted): (_, Option<String>, _)| {
            value.filter(|value| *value != wanted).map(|value| format!("{field} {value}"))
        };
        stated.chain([gpus]).filter_map(conflict).collect()
    }

    /// Whether the row also agrees with what the engine does where the variant says nothing.
    fn has_defaults_of(&self, row: &Params) -> bool {
        let number = |field| integer(row, field).unwrap_or(1);
        let spreads_experts = self.experts().map_or(self.is_on(&["enable-expert-parallel"]), |size| size > 1);
        let replicas = if text(row, "dp-attn") == "true" { number("tp") } else { 1 };
        let is_labelled_speculative = self.label("SPEC_DECODING").is_some_and(|label| label != "none");
        spreads_experts == (number("ep") > 1)
            && (self.engine() != "sglang" || self.replicas() == replicas)
            && self.number(&["decode-context-parallel-size", "dcp-size"]).unwrap_or(1) == number("dcp-size")
            && (self.speculates() || is_labelled_speculative) == (text(row, "spec-decoding") != "none")
            && self.label("TOTAL_CPU_DRAM_GB").is_none_or(|label| label == text(row, "total-cpu-dram-gb"))
    }
}
