//! What InferenceX's validators ask of a finished job. Its workflow uploads results first and validates them
//! afterwards, so a run's artifacts hold those of failed jobs too.

use std::fs;
use std::path::{Path, PathBuf};

use ixbuild_core::error::{Context, Result};
use ixbuild_core::job::{Env, Params};
use ixbuild_core::limits;
use ixbuild_core::rows::{flat, number, rows_of};
use ixbuild_core::tree::Tree;
use serde_json::Value;

/// The share of an agentic job's requests that may fail, unless its variables say otherwise.
const FAILED_REQUESTS: f64 = 0.10;
const REPLAY_SUMMARY: &str = "profile_export_aiperf.json";
/// The least score of a task that InferenceX's thresholds do not list.
const LEAST_SCORE: f64 = 0.85;

/// A JSON file's one object.
fn object(file: &Path) -> Option<Params> {
    file.metadata().ok().filter(|found| found.len() <= 4 * limits::CONFIG_BYTES as u64)?;
    rows_of(&fs::read(file).ok()?).ok()?.pop()
}

fn too_many_errors(errors: f64, completed: f64, env: &Env) -> Option<String> {
    let given = env.get("AIPERF_FAILED_REQUEST_THRESHOLD");
    let limit = given.and_then(|text| text.parse().ok()).unwrap_or(FAILED_REQUESTS);
    (errors > limit * completed)
        .then(|| format!("{errors} of its {completed} requests failed, above the limit of {limit}"))
}

/// Why an agentic job's row is that of a failure, going by the row alone.
pub fn agentic_row(row: &Params, env: &Env) -> Option<String> {
    let row = flat(row);
    let (successes, errors) =
        (number(&row, "num_requests_successful")?, number(&row, "request_accounting.records_error_dropped"));
    if successes == 0.0 {
        return Some("no request succeeded".to_owned());
    }
    too_many_errors(errors?, successes + errors?, env)
}

/// Why an agentic job failed, going by the replay's summaries in its `agentic_*` artifact.
pub fn agentic_replay(artifact: &Path, env: &Env) -> Option<String> {
    let files = walkdir::WalkDir::new(artifact).sort_by_file_name().into_iter().flatten();
    let summaries: Vec<_> =
        files.filter(|file| file.file_type().is_file() && file.file_name() == REPLAY_SUMMARY).collect();
    if summaries.is_empty() {
        return Some(format!("its replay left no {REPLAY_SUMMARY}, so it did not finish"));
    }
    summaries.iter().find_map(|file| {
        let summary = flat(&object(file.path()).unwrap_or_default());
        let Some(successes) = number(&summary, "request_count.avg") else {
            return Some(format!("its {REPLAY_SUMMARY} counts no requests"));
        };
        let errors = number(&summary, "error_request_count.avg").unwrap_or_default();
        match number(&summary, "completed_request_count.avg").unwrap_or(successes + errors) {
            ..=0.0 => Some("its replay completed no request".to_owned()),
            completed => too_many_errors(errors, completed, env),
        }
    })
}

/// The least score of each eval task, for all models and for some.
pub struct Thresholds(Value);

impl Thresholds {
    pub fn of(tree: &Tree) -> Result<Self> {
        for path in crate::Layout::of(tree).places().thresholds {
            if let Some(bytes) = tree.read(path)? {
                return serde_yaml::from_slice(&bytes).map(Self).context(|| format!("cannot read {path}"));
            }
        }
        Ok(Self(Value::Null))
    }

    fn least(&self, model: &str, task: &str) -> f64 {
        let listed = [&self.0["models"][model], &self.0["default"], &self.0];
        listed.into_iter().find_map(|tasks| number(tasks.as_object()?, task)).unwrap_or(LEAST_SCORE)
    }

    /// Why an eval failed, going by its `meta_env.json` and its files.
    pub fn eval(&self, meta: &Params, files: &[(String, PathBuf)], env: &Env) -> Option<String> {
        if let Some(failed) =
            meta.get("failed_eval_concs").filter(|value| value.as_array().is_none_or(|list| !list.is_empty()))
        {
            return Some(format!("it failed at the concurrencies {failed}"));
        }
        let results: Vec<_> =
            files.iter().filter(|(name, _)| name.starts_with("results") && name.ends_with(".json")).collect();
        for conc in meta.get("eval_concs").and_then(Value::as_array).into_iter().flatten() {
            let is_for_conc =
                |name: &str| ['.', '_'].iter().any(|end| name.contains(&format!("_conc{conc}{end}")));
            if !results.iter().any(|(name, _)| is_for_conc(name)) {
                return Some(format!("it has no results for concurrency {conc}"));
            }
        }
        let (model, mut scores) = (env.get("MODEL_PREFIX").map_or("", String::as_str), 0);
        for (name, file) in results {
            let Some(all) = object(file) else { return Some(format!("{name} cannot be read")) };
            for (task, metrics) in all.get("results").and_then(Value::as_object).into_iter().flatten() {
                let metrics = metrics.as_object().into_iter().flatten();
                let counted = metrics
                    .filter(|(metric, _)| metric.starts_with("exact_match,") && !metric.contains("stderr"));
                for score in counted.filter_map(|(_, score)| score.as_f64()) {
                    let least = self.least(model, task);
                    if score < least {
                        return Some(format!(
                            "it scored {score:.4} on {task}, below the threshold of {least}"
                        ));
                    }
                    scores += 1;
                }
            }
        }
        (scores == 0).then(|| "its results hold no score".to_owned())
    }
}
