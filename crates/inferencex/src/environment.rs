//! The variables that InferenceX's workflows give a row's job. An absent field is set but empty.

use ixbuild_core::job::{Job, JobKind, Scenario, Variables, text_of, variable_name};
use serde_json::Value;

use super::RECIPE_FINGERPRINT;
use super::rows::{self, backend_name, concurrencies, row_fingerprint, server_gpus, text, workers};

/// Fields whose variable has the field's own name.
const SHARED: &[&str] = &[
    "exp-name",
    "image",
    "model",
    "model-prefix",
    "framework",
    "precision",
    "spec-decoding",
    "kv-p2p-transfer",
];
const SINGLE_NODE: &[(&str, &str)] = &[
    ("tp", "TP"),
    ("pp", "PP_SIZE"),
    ("dcp-size", "DCP_SIZE"),
    ("pcp-size", "PCP_SIZE"),
    ("ep", "EP_SIZE"),
    ("dp-attn", "DP_ATTENTION"),
    ("conc", "CONC"),
];
const WORKER: &[(&str, &str)] = &[
    ("num-worker", "NUM_WORKERS"),
    ("tp", "TP"),
    ("pp", "PP_SIZE"),
    ("dcp-size", "DCP_SIZE"),
    ("pcp-size", "PCP_SIZE"),
    ("ep", "EP"),
    ("dp-attn", "DP_ATTN"),
    ("hardware", "HARDWARE"),
];
/// Fields that the code below turns into variables.
const SPECIAL: &[&str] = &[
    "runner",
    "isl",
    "osl",
    "max-model-len",
    "disagg",
    "prefill",
    "decode",
    "scenario-type",
    "kv-offloading",
    "kv-offload-backend",
    "router",
    "total-cpu-dram-gb",
    "duration",
    "run-eval",
    "eval-only",
    "eval-conc",
    "eval-all-concs",
];

pub fn variables(job: &Job) -> Variables {
    if super::is_late(job) { late_variables(job) } else { august_variables(job) }
}

/// The late layout's variables. `RECIPE_FINGERPRINT` depends on the recipe, and is completed when the job starts.
fn late_variables(job: &Job) -> Variables {
    let (row, mut variables) = (&job.params, august_variables(job));
    let or = |field: &str, default: &str| row.get(field).map_or(default.into(), text_of).into_owned();
    let mut added = vec![
        ("IS_MULTINODE", row.contains_key("prefill").to_string()),
        ("TOTAL_CPU_DRAM_GB", or("total-cpu-dram-gb", "0")),
        ("EVAL_FRAMEWORK", or("eval-framework", super::evals::DEFAULT_FRAMEWORK)),
        ("EVAL_SUITE", text(row, "eval-suite")),
    ];
    let flags = [("POWER", "power"), ("CPU_POWER", "cpu-power"), ("REQUIRE_POWER", "require-power")];
    added.extend(flags.map(|(name, field)| (name, u8::from(row.contains_key(field)).to_string())));
    if let (Some(prefill), Some(decode)) = (row.get("prefill"), row.get("decode")) {
        added.extend([
            ("EVAL_SRT_RECIPE", text(row, "eval-srt-recipe")),
            ("DECODE_CPU_DRAM_GB", or("decode-cpu-dram-gb", "0")),
            ("PREFILL_DWDP_SIZE", prefill["dwdp-size"].as_i64().unwrap_or(1).to_string()),
            ("PREFILL_ADDITIONAL_SETTINGS", prefill["additional-settings"].to_string()),
            ("DECODE_ADDITIONAL_SETTINGS", decode["additional-settings"].to_string()),
        ]);
    }
    if job.scenario == Scenario::VideoGeneration {
        variables.derived.retain(|(name, _)| !["SPEC", "SET", "GPUS"].contains(&&**name));
        let named = [("VIDEO_SPEC", "spec"), ("VIDEO_SET", "set"), ("GPU_COUNT", "gpus")];
        added.extend(named.map(|(name, field)| (name, text(row, field))));
    }
    variables.derived.extend(added.into_iter().map(|(name, value)| (name.to_owned(), value)));
    // Each setting is one assignment, whatever spaces and quotes it holds.
    let settings = workers(row).flat_map(|(_, worker)| rows::settings(worker));
    let overrides = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    Variables { convention: "InferenceX's, late 2026", overrides, omits_empty_defaults: false, ..variables }
}

fn august_variables(job: &Job) -> Variables {
    let row = &job.params;
    let (agentic, eval) = (job.scenario == Scenario::AgenticCoding, job.kind == JobKind::Eval);
    let is_multinode = row.contains_key("prefill");
    let (mut derived, mut fallbacks) = (Vec::new(), Vec::new());
    let mut set = |name: &str, value: String| derived.push((name.to_owned(), value));
    let or = |field: &str, default: &str| row.get(field).map_or(default.into(), text_of).into_owned();
    let json = |field: &str| {
        row.get(field).filter(|value| value.is_object()).map(Value::to_string).unwrap_or_default()
    };

    SHARED.iter().for_each(|field| set(&variable_name(field), text(row, field)));
    ["isl", "osl", "max-model-len"].into_iter().for_each(|field| set(&variable_name(field), or(field, "0")));
    set("RUNNER_TYPE", job.runner().to_owned());
    set("DISAGG", or("disagg", "false"));
    set("SCENARIO_TYPE", job.scenario.to_string());
    set("SCENARIO_SUBDIR", if agentic { "agentic/" } else { "fixed_seq_len/" }.to_owned());
    set("IS_AGENTIC", u8::from(agentic).to_string());
    set("KV_OFFLOADING", text(row, "kv-offloading"));
    set("KV_OFFLOAD_BACKEND", backend_name(row));
    set("KV_OFFLOAD_BACKEND_METADATA", json("kv-offload-backend"));
    set("ROUTER_METADATA", json("router"));
    for (field, usual) in
        [("total-cpu-dram-gb", if is_multinode { "600" } else { "0" }), ("duration", "3600")]
    {
        match row.get(field) {
            Some(value) => set(&variable_name(field), text_of(value).into_owned()),
            None => fallbacks.push((variable_name(field), usual.to_owned())),
        }
    }
    set("RUN_EVAL", eval.to_string());
    set("EVAL_ONLY", eval.to_string());
    set(RECIPE_FINGERPRINT, if eval { String::new() } else { row_fingerprint(row) });
    if is_multinode {
        let first = concurrencies(row).first().map(i64::to_string).unwrap_or_default();
        set("IS_MULTINODE", "true".to_owned());
        set("CONC_LIST", text(row, "conc"));
        set("CONC", if agentic { or("eval-conc", &first) } else { String::new() });
        set("EVAL_CONC", text(row, if row.contains_key("eval-all-concs") { "conc" } else { "eval-conc" }));
        for (role, worker) in workers(row) {
            WORKER.iter().for_each(|(field, name)| {
                set(&format!("{}_{name}", variable_name(role)), text(worker, field))
            });
            let named = |field: &str| {
                field == "additional-settings" || WORKER.iter().any(|(known, _)| *known == field)
            };
            for field in worker.keys().filter(|field| !named(field)) {
                set(&variable_name(&format!("{role}-{field}")), text(worker, field));
            }
        }
    } else {
        SINGLE_NODE.iter().for_each(|(field, name)| set(name, text(row, field)));
        set("GPU_COUNT", server_gpus(row).to_string());
    }
    let named = |field: &str| {
        SHARED.contains(&field)
            || SPECIAL.contains(&field)
            || SINGLE_NODE.iter().any(|(known, _)| *known == field)
    };
    row.keys().filter(|field| !named(field)).for_each(|field| set(&variable_name(field), text(row, field)));

    // The workflow pastes these into one `export`, so they split as shell words and override the rest.
    let mut overrides = Vec::new();
    for setting in workers(row).flat_map(|(_, worker)| rows::setting_texts(worker)) {
        let words = shlex::split(setting).unwrap_or_else(|| vec![setting.to_owned()]);
        let assignments = words.iter().filter_map(|word| word.split_once('='));
        overrides.extend(assignments.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
    let digests = &[RECIPE_FINGERPRINT];
    Variables {
        convention: "InferenceX's",
        fallbacks,
        derived,
        overrides,
        omits_empty_defaults: true,
        digests,
    }
}
