//! From a key's search space to rows, as InferenceX's generator prints them. The planner and `matrix` both
//! get their rows here.

use std::fmt::Write;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{self, Job, JobKind, Params, Point, Scenario, Tier, integer, text_of};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::evals;

/// Row fields that come from the key or follow from others, and so never tell two of its rows apart.
pub const KEY_FIELDS: &[&str] = &[
    "image",
    "model",
    "model-prefix",
    "precision",
    "framework",
    "runner",
    "exp-name",
    "total-cpu-dram-gb",
    "decode-cpu-dram-gb",
    "node-count",
];
/// Row fields that differ between the points of one configuration.
pub const POINT_FIELDS: &[&str] =
    &["conc", "exp-name", "run-eval", "eval-only", "eval-conc", "eval-all-concs"];

#[derive(Debug, Default)]
pub struct Sweep {
    pub(super) arms: Vec<Arm>,
}

/// One row of a search space.
#[derive(Debug, Clone)]
pub(super) struct Arm {
    pub scenario: Scenario,
    /// Everything but `conc` and `exp-name`.
    pub template: Params,
    pub concurrency: Concurrency,
}

#[derive(Debug, Clone)]
pub(super) enum Concurrency {
    List(Vec<i64>),
    Range(i64, i64),
}

impl Concurrency {
    /// A range grows by the factor `step`, and always ends on its last value.
    pub fn values(&self, step: i64) -> Vec<i64> {
        match *self {
            Self::List(ref values) => values.clone(),
            Self::Range(start, end) => {
                let next = |&value: &i64| (value < end).then(|| value.saturating_mul(step).min(end));
                std::iter::successors(Some(start).filter(|_| start <= end), next).collect()
            }
        }
    }
}

impl Arm {
    pub fn is_multinode(&self) -> bool {
        self.template.contains_key("prefill")
    }

    /// The rows at these concurrencies, on each of `runners` if any are given.
    pub fn rows(&self, values: &[i64], runners: &[&str]) -> Vec<Params> {
        let batches: Vec<Value> = match (self.is_multinode(), self.scenario) {
            _ if values.is_empty() => Vec::new(),
            (_, Scenario::VideoGeneration) => vec![values.into()],
            (false, _) => values.iter().map(|&value| value.into()).collect(),
            (true, Scenario::AgenticCoding) => values.iter().map(|&value| vec![value].into()).collect(),
            (true, _) => vec![values.into()],
        };
        let row = |conc: &Value, runner: Option<&&str>| {
            let mut row = self.template.clone();
            row.insert(concurrency_field(&row).to_owned(), conc.clone());
            row.insert("exp-name".to_owned(), experiment_name(&row).into());
            row.extend(runner.map(|&runner| ("runner".to_owned(), runner.into())));
            row
        };
        let on_runner = |runner| batches.iter().map(move |conc| row(conc, runner));
        let at_conc = |conc| runners.iter().map(move |runner| row(conc, Some(runner)));
        match (runners, self.is_multinode()) {
            ([], _) => on_runner(None).collect(),
            (_, true) => runners.iter().map(Some).flat_map(on_runner).collect(),
            (_, false) => batches.iter().flat_map(at_conc).collect(),
        }
    }
}

impl Sweep {
    /// About how many jobs the sweep makes, without making them.
    pub fn size(&self) -> usize {
        self.arms.iter().map(|arm| arm.concurrency.values(2).len()).sum()
    }

    pub(super) fn rows(&self, scenarios: &[Scenario]) -> Vec<Params> {
        let arms = self.arms.iter().filter(|arm| scenarios.is_empty() || scenarios.contains(&arm.scenario));
        arms.flat_map(|arm| arm.rows(&arm.concurrency.values(2), &[])).collect()
    }

    pub fn points(&self) -> Vec<Point> {
        let point = |kind, tier, suffix: &str, params: Params| {
            let prefix = match params.get("eval-framework").filter(|name| *name != evals::DEFAULT_FRAMEWORK) {
                Some(framework) => format!("eval-{}-", text_of(framework)),
                None => if kind == JobKind::Eval { "eval-" } else { "" }.to_owned(),
            };
            Point {
                name: format!("{prefix}{}{suffix}", point_name(&params)),
                kind,
                scenario: scenario(&params),
                tier,
                params,
            }
        };
        let rows = self.rows(&[]);
        let mut wide = evals::select(&rows, true);
        let mut points = Vec::new();
        for row in evals::select(&rows, false) {
            let twin = wide.iter().position(|eval| eval["conc"] == row["conc"] && *eval == row);
            let tier = twin.map(|index| wide.remove(index)).map_or(Tier::Default, |_| Tier::Both);
            points.push(point(JobKind::Eval, tier, "", row));
        }
        for row in wide {
            let suffix = if row.contains_key("prefill") { "-all" } else { "" };
            points.push(point(JobKind::Eval, Tier::AllEvals, suffix, row));
        }
        rows.into_iter().map(|row| point(JobKind::Throughput, Tier::Both, "", row)).chain(points).collect()
    }
}

pub(super) fn scenario(row: &Params) -> Scenario {
    match row.get("scenario-type") {
        None => Scenario::FixedSeqLen,
        Some(name) if name == "video-generation" => Scenario::VideoGeneration,
        Some(_) => Scenario::AgenticCoding,
    }
}

pub(super) fn concurrency_field(row: &Params) -> &'static str {
    if scenario(row) == Scenario::VideoGeneration { "conc-list" } else { "conc" }
}

pub(super) fn setting_texts(worker: &Params) -> impl Iterator<Item = &str> {
    worker.get("additional-settings").and_then(Value::as_array).into_iter().flatten().flat_map(Value::as_str)
}

/// A worker's `additional-settings`, each as a name and a value.
pub(super) fn settings(worker: &Params) -> impl Iterator<Item = (&str, &str)> {
    setting_texts(worker).filter_map(|setting| setting.split_once('='))
}

/// A size after its tag, as in `ep8`, unless it is the default of 1.
fn size_tag(server: &Params, field: &str, tag: &str) -> Option<String> {
    integer(server, field).filter(|&size| size != 1).map(|size| format!("{tag}{size}"))
}

pub(super) fn text(row: &Params, name: &str) -> String {
    row.get(name).map(|value| text_of(value).into_owned()).unwrap_or_default()
}

pub(super) fn numbers(value: &Value) -> Vec<i64> {
    ixbuild_core::rows::items(value).iter().filter_map(Value::as_i64).collect()
}

pub fn concurrencies(row: &Params) -> Vec<i64> {
    row.get(concurrency_field(row)).map(numbers).unwrap_or_default()
}

pub(super) fn workers(row: &Params) -> impl Iterator<Item = (&'static str, &Params)> {
    ["prefill", "decode"].into_iter().filter_map(|role| Some((role, row.get(role)?.as_object()?)))
}

pub(super) fn prefill_ep(row: &Params) -> Option<i64> {
    row.get("prefill").and_then(Value::as_object).map(|prefill| integer(prefill, "ep").unwrap_or(1))
}

pub(super) fn lengths_name(row: &Params) -> String {
    match integer(row, "isl").zip(integer(row, "osl")) {
        Some((1024, 1024)) => "1k1k".to_owned(),
        Some((8192, 1024)) => "8k1k".to_owned(),
        Some((isl, osl)) => format!("{isl}_{osl}"),
        None if scenario(row) == Scenario::VideoGeneration => "video".to_owned(),
        None => "agentic".to_owned(),
    }
}

pub(super) fn backend_name(row: &Params) -> String {
    let backend = row.get("kv-offload-backend");
    backend.map(|backend| text_of(backend.get("name").unwrap_or(backend)).into_owned()).unwrap_or_default()
}

fn joined(values: &[i64]) -> String {
    values.iter().map(i64::to_string).collect::<Vec<_>>().join("x")
}

/// `p2x4ep4dpa`: the role, its workers, their `tp`, and what is not the default.
fn worker_tag(role: &str, worker: &Params) -> String {
    let ep = size_tag(worker, "ep", "ep").unwrap_or_default();
    let dpa = if text(worker, "dp-attn") == "true" { "dpa" } else { "" };
    let dwdp = integer(worker, "dwdp-size").filter(|&size| size > 1);
    let dwdp = dwdp.map(|size| format!("dwdp{size}")).unwrap_or_default();
    format!("{}{}x{}{ep}{dpa}{dwdp}", &role[..1], text(worker, "num-worker"), text(worker, "tp"))
}

/// `video`, the spec without its ending, the set, and the GPUs.
fn video_tags(row: &Params) -> [String; 4] {
    let spec = text(row, "spec");
    let stem = spec.rsplit_once('.').map_or(&*spec, |(stem, _)| stem).to_owned();
    [lengths_name(row), stem, text(row, "set"), format!("g{}", text(row, "gpus"))]
}

fn experiment_name(row: &Params) -> String {
    let model = text(row, "model-prefix");
    match scenario(row) {
        Scenario::FixedSeqLen => return format!("{model}_{}", lengths_name(row)),
        Scenario::VideoGeneration => return format!("{model}_{}", video_tags(row).join("_")),
        _ => {}
    }
    let conc = joined(&concurrencies(row));
    let offload = Some(text(row, "kv-offloading")).filter(|mode| mode != "none");
    let offload = offload.map(|mode| format!("_kv{mode}-{}", backend_name(row)));
    if row.contains_key("prefill") {
        let tags: Vec<_> = workers(row).map(|(role, worker)| worker_tag(role, worker)).collect();
        return format!("{model}_{}_conc{conc}{}", tags.join("_"), offload.unwrap_or_default());
    }
    let spec = Some(text(row, "spec-decoding")).filter(|spec| spec != "none");
    let spec = spec.map(|spec| format!("_spec-{spec}")).unwrap_or_default();
    format!("{model}_tp{}_conc{conc}{}{spec}", text(row, "tp"), offload.as_deref().unwrap_or("_kvnone"))
}

/// The readable part of a job id, as in `8k1k-tp8-ep8-dpa-mtp-c4`.
pub(super) fn point_name(row: &Params) -> String {
    if scenario(row) == Scenario::VideoGeneration {
        return video_tags(row).join("-");
    }
    let unusual = |server: &Params, names: &[(&str, &str)]| -> Vec<String> {
        names.iter().filter_map(|(field, tag)| size_tag(server, field, tag)).collect()
    };
    let splits = [("pp", "pp"), ("dcp-size", "dcp"), ("pcp-size", "pcp"), ("ep", "ep")];
    let mut parts = vec![lengths_name(row)];
    parts.extend(
        workers(row).map(|(role, worker)| worker_tag(role, worker) + &unusual(worker, &splits[..3]).concat()),
    );
    parts.extend(integer(row, "tp").map(|tp| format!("tp{tp}")));
    parts.extend(unusual(row, &splits));
    if text(row, "dp-attn") == "true" {
        parts.push("dpa".to_owned());
    }
    let modes = [text(row, "spec-decoding"), text(row, "offloading"), backend_name(row)];
    parts.extend(modes.into_iter().filter(|mode| !mode.is_empty() && mode != "none"));
    parts.push(format!("c{}", joined(&row.get("eval-conc").map_or_else(|| concurrencies(row), numbers))));
    parts.join("-")
}

/// A digest that is equal for rows that differ only in concurrency.
pub fn without_concurrency(row: &Params) -> Digest {
    job::digest_of(row, POINT_FIELDS)
}

/// The fields of a row that go into its `recipe-fingerprint`.
pub(super) fn identity(row: &Params) -> Value {
    let kept =
        row.iter().filter(|(name, _)| !["conc", "exp-name", "recipe-fingerprint"].contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The `recipe-fingerprint` of a row that names no recipe.
pub(super) fn row_fingerprint(row: &Params) -> String {
    sha256(identity(row))
}

/// The SHA-256 of a value's JSON, written compact, sorted and in ASCII.
pub(super) fn sha256(mut value: Value) -> String {
    value.sort_all_objects();
    let json = value.to_string();
    let mut ascii = String::with_capacity(json.len());
    for char in json.chars() {
        match char {
            ..'\x7f' => ascii.push(char),
            _ => char.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(ascii, "\\u{unit:04x}")),
        }
    }
    hex::encode(Sha256::digest(ascii))
}

pub(super) fn server_gpus(server: &Params) -> i64 {
    ["tp", "pp", "pcp-size", "dwdp-size"]
        .into_iter()
        .map(|name| integer(server, name).unwrap_or(1))
        .fold(1, i64::saturating_mul)
}

pub(super) fn role_gpus(worker: &Params) -> i64 {
    server_gpus(worker).saturating_mul(integer(worker, "num-worker").unwrap_or(1))
}

/// The GPUs that a row holds, and its nodes if it names them.
pub fn resources(row: &Params) -> (i64, Option<i64>) {
    let gpus = if row.contains_key("prefill") {
        workers(row).map(|(_, worker)| role_gpus(worker)).fold(0, i64::saturating_add)
    } else {
        server_gpus(row)
    };
    (gpus, integer(row, "node-count").or(integer(row, "num-nodes")))
}

/// The dashboard's curve for a job. It ignores the key and the cluster, so several keys can share one.
pub fn curve(job: &Job) -> String {
    let row = &job.params;
    let label = job.runner().rsplit(':').next().unwrap_or_default();
    let hardware = label.split('-').next().unwrap_or_default();
    let [model, framework, precision] =
        ["model-prefix", "framework", "precision"].map(|name| text(row, name));
    let mut parts = vec![model, hardware.to_owned(), framework, precision, lengths_name(row)];
    if job.scenario == Scenario::FixedSeqLen {
        parts.extend(Some(text(row, "spec-decoding")).filter(|spec| spec != "none"));
        if text(row, "disagg") == "true" {
            parts.push("disagg".to_owned());
        }
    }
    parts.join("/")
}
