//! The artifacts of a run of InferenceX's own workflow, matched to the jobs of the tree that it measured.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ixbuild_config::runners::Runners;
use ixbuild_config::settings::Task;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{Env, Job, JobKind, Params, Scenario, text_of};
use ixbuild_core::limits;
use ixbuild_core::rows::rows_of;
use ixbuild_core::text::some_of;
use ixbuild_core::tree::Tree;

use super::validators::{self, Thresholds};
use super::{RECIPE_FINGERPRINT, concurrencies};

/// Fields of a result row, each with the job's variable that it repeats.
const IDENTITY: [(&str, &str); 9] = [
    ("hw", "RUNNER_TYPE"),
    ("infmax_model_prefix", "MODEL_PREFIX"),
    ("framework", "FRAMEWORK"),
    ("precision", "PRECISION"),
    ("spec_decoding", "SPEC_DECODING"),
    ("image", "IMAGE"),
    ("disagg", "DISAGG"),
    ("isl", "ISL"),
    ("osl", "OSL"),
];
/// How many of the first [`IDENTITY`] fields every row has.
const REQUIRED: usize = 4;
const SINGLE_NODE: [(&str, &str); 6] = [
    ("tp", "TP"),
    ("pp", "PP_SIZE"),
    ("dcp_size", "DCP_SIZE"),
    ("pcp_size", "PCP_SIZE"),
    ("ep", "EP_SIZE"),
    ("dp_attention", "DP_ATTENTION"),
];
/// The fields of a worker, whose names follow `prefill_` or `decode_`.
const WORKERS: [(&str, &str); 7] = [
    ("tp", "TP"),
    ("pp", "PP_SIZE"),
    ("dcp_size", "DCP_SIZE"),
    ("pcp_size", "PCP_SIZE"),
    ("ep", "EP"),
    ("dp_attention", "DP_ATTN"),
    ("num_workers", "NUM_WORKERS"),
];

pub enum Content {
    Row(Params),
    File(PathBuf),
}

/// A job for which the run has all results.
pub struct Measured {
    /// The job's position among those that were given.
    pub job: usize,
    pub files: Vec<(String, Content)>,
    pub machine: String,
}

struct Row {
    artifact: String,
    kind: JobKind,
    fields: Params,
    /// An eval's files.
    files: Vec<(String, PathBuf)>,
}

/// A job or artifact, and why it is of no use.
type Refusals = Vec<(String, String)>;

/// The entries of a folder by name. Links are passed over, so nothing outside it is read.
fn entries(folder: &Path, folders: bool) -> Result<Vec<(String, PathBuf)>> {
    let listed = walkdir::WalkDir::new(folder).min_depth(1).max_depth(1).sort_by_file_name();
    let mut wanted = Vec::new();
    for entry in listed {
        let entry = entry.context(|| format!("cannot read {}", folder.display()))?;
        let is_wanted = if folders { entry.file_type().is_dir() } else { entry.file_type().is_file() };
        if is_wanted {
            wanted.push((entry.file_name().to_string_lossy().into_owned(), entry.into_path()));
        }
    }
    Ok(wanted)
}

fn rows(folder: &Path, refused: &mut Refusals) -> Result<Vec<Row>> {
    let artifacts = entries(folder, true)?;
    let by_job = artifacts.iter().any(|(name, _)| name.starts_with("bmk_"));
    let mut rows = Vec::new();
    for (artifact, folder) in artifacts {
        let files = entries(&folder, false)?;
        let has =
            |start: &str| files.iter().any(|(name, _)| name.starts_with(start) && name.ends_with(".json"));
        let kind = match artifact.as_str() {
            name if name.starts_with("bmk_") || name == "results_bmk" && !by_job => JobKind::Throughput,
            name if name.starts_with("h3-results-") => {
                refused.push((artifact, "video bundles are not imported".to_owned()));
                continue;
            }
            name if name.starts_with("eval_") && has("meta_env") && has("results") => JobKind::Eval,
            _ => continue,
        };
        let has_rows = |name: &str| {
            if kind == JobKind::Eval { name == "meta_env.json" } else { name.ends_with(".json") }
        };
        for (name, file) in files.iter().filter(|(name, _)| has_rows(name)) {
            let reading = || format!("cannot read {}", file.display());
            let parsed = match file.metadata().context(reading)?.len() > limits::CONFIG_BYTES as u64 {
                true => Err(format!("it is over the limit of {} MiB", limits::CONFIG_BYTES >> 20)),
                false => rows_of(&fs::read(file).context(reading)?)
                    .map_err(|why| format!("it holds no JSON rows: {why}")),
            };
            let files = if kind == JobKind::Eval { files.clone() } else { Vec::new() };
            let row = |fields| Row { artifact: artifact.clone(), kind, fields, files: files.clone() };
            match parsed {
                Ok(found) => rows.extend(found.into_iter().map(row)),
                Err(why) => refused.push((format!("{artifact}/{name}"), why)),
            }
        }
    }
    Ok(rows)
}

impl Row {
    fn text(&self, field: &str) -> Option<String> {
        Some(text_of(self.fields.get(field)?).to_lowercase()).filter(|text| !text.is_empty())
    }

    fn concurrencies(&self) -> Vec<i64> {
        let listed = self.fields.get("completed_eval_concs").or(self.fields.get("eval_concs"));
        let listed = listed.and_then(|list| list.as_array());
        let single = || self.text("conc").and_then(|conc| conc.parse().ok()).into_iter().collect();
        listed.map_or_else(single, |list| list.iter().filter_map(|conc| conc.as_i64()).collect())
    }

    fn fits(&self, job: &Job, env: &Env) -> bool {
        let agrees = |field: &str, variable: &str| {
            let given = env.get(variable).filter(|value| !value.is_empty());
            self.text(field).zip(given).is_none_or(|(text, value)| text == value.to_lowercase())
        };
        let of_its_kind = self.kind == job.kind
            && !self.concurrencies().is_empty()
            && self.concurrencies().iter().all(|conc| points(job, env).contains(conc));
        if let Some(fingerprint) =
            self.text("recipe_fingerprint").filter(|_| self.kind == JobKind::Throughput)
        {
            return of_its_kind && env.get(RECIPE_FINGERPRINT) == Some(&fingerprint);
        }
        let worker = |role: &str| {
            WORKERS.iter().all(|(field, variable)| {
                agrees(&format!("{role}_{field}"), &format!("{}_{variable}", role.to_uppercase()))
            })
        };
        // Only the artifact's name says which of a point's evals it holds.
        let is_in_name = |value| self.artifact.contains(&format!("_{}_", text_of(value)));
        let is_named = |field| job.params.get(field).is_some_and(is_in_name);
        of_its_kind
            && (!job.params.contains_key("eval-framework")
                || is_named("eval-framework") && is_named("exp-name"))
            && IDENTITY[..REQUIRED].iter().all(|(field, _)| self.text(field).is_some())
            && IDENTITY.iter().all(|(field, variable)| agrees(field, variable))
            && agrees("kv_offloading", "KV_OFFLOADING")
            && self.text("isl").is_some_and(|isl| isl != "0") == (job.scenario == Scenario::FixedSeqLen)
            && self.text("is_multinode").is_some_and(|flag| flag == "true") == job.profile.is_multinode
            && if job.profile.is_multinode {
                worker("prefill") && worker("decode")
            } else {
                SINGLE_NODE.iter().all(|(field, variable)| agrees(field, variable))
            }
    }
}

/// The concurrencies that a job measures.
fn points(job: &Job, env: &Env) -> Vec<i64> {
    let listed = env.get("EVAL_CONC").map_or("", String::as_str).split(' ');
    let listed: Vec<_> = listed.filter_map(|conc| conc.parse().ok()).collect();
    if job.kind == JobKind::Eval && !listed.is_empty() { listed } else { concurrencies(&job.params) }
}

/// The jobs that the run in `folder` completed, and what cannot be used. `all` are the jobs of the tree that ran, each
/// with its settings. `fingerprints` has the `recipe-fingerprint` of those whose row alone does not give it.
pub fn read(
    folder: &Path,
    all: &[(&Job, &Task)],
    fingerprints: &BTreeMap<usize, String>,
    tree: &Tree,
    runners: &Runners,
) -> Result<(Vec<Measured>, Refusals)> {
    let mut refused = Refusals::new();
    let rows = rows(folder, &mut refused)?;
    if rows.is_empty() && refused.is_empty() {
        return Err(Error::input(
            format!("{} holds no bmk_*, results_bmk or eval_* artifact", folder.display()),
            "fill it with `gh run download RUN_ID --dir FOLDER`",
        ));
    }
    let jobs = all.iter().map(|(job, _)| job).enumerate().filter(|(_, job)| job.scenario != Scenario::Matrix);
    let variables = |(index, job): (usize, &&Job)| {
        let mut env = Task::default().variables(&job.profile.variables);
        env.extend(fingerprints.get(&index).map(|digest| (RECIPE_FINGERPRINT.to_owned(), digest.clone())));
        (index, env)
    };
    let jobs: BTreeMap<_, _> = jobs.map(variables).collect();
    let mut by_job: BTreeMap<usize, Vec<Row>> = BTreeMap::new();
    for row in rows {
        let model = row.text("infmax_model_prefix");
        let may_fit = |env: &Env| {
            let models = model.as_ref().zip(env.get("MODEL_PREFIX"));
            models.is_none_or(|(of_row, of_job)| of_row.eq_ignore_ascii_case(of_job))
        };
        let fits = |job: &usize| may_fit(&jobs[job]) && row.fits(all[*job].0, &jobs[job]);
        let fitting: Vec<_> = jobs.keys().copied().filter(fits).collect();
        // Two keys may hold the very same job, and then either will do.
        match fitting.first() {
            None if !fingerprints.is_empty() && row.text("recipe_fingerprint").is_some() => {
                let why = "its `recipe_fingerprint` is that of no job of the measured tree; if their binder has changed, pass --allow-generator";
                refused.push((row.artifact, why.to_owned()))
            }
            None => refused.push((row.artifact, "a row matches no job of the measured tree".to_owned())),
            Some(&job) if fitting.iter().all(|&other| all[other].0.identity() == all[job].0.identity()) => {
                by_job.entry(job).or_default().push(row)
            }
            Some(_) => {
                let ids = some_of(fitting.iter().map(|&job| all[job].0.id.as_str()), 3);
                refused.push((row.artifact, format!("a row is ambiguous: it fits {ids}")))
            }
        }
    }

    let (mut measured, thresholds) = (Vec::new(), Thresholds::of(tree)?);
    for (reference, mut rows) in by_job {
        let (job, env) = (all[reference].0, &jobs[&reference]);
        rows.sort_by_key(Row::concurrencies);
        rows.dedup_by(|row, earlier| row.fields == earlier.fields && row.kind == JobKind::Throughput);
        let (mut have, mut wanted): (Vec<_>, _) =
            (rows.iter().flat_map(Row::concurrencies).collect(), points(job, env));
        [&mut have, &mut wanted].into_iter().for_each(|list| list.sort());
        let whole = all[reference].1.variables(&job.profile.variables);
        let failure = rows.iter().find_map(|row| match row.kind {
            JobKind::Eval => thresholds.eval(&row.fields, &row.files, &whole),
            JobKind::Throughput => validators::agentic_row(&row.fields, &whole).or_else(|| {
                let raw = folder
                    .join(row.artifact.strip_prefix("bmk_").filter(|name| name.starts_with("agentic_"))?);
                raw.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
                validators::agentic_replay(&raw, &whole)
            }),
        });
        let why = if have.windows(2).any(|pair| pair[0] == pair[1]) {
            Some("it is ambiguous: several attempts left rows for one point".to_owned())
        } else if have != wanted || job.kind == JobKind::Eval && rows.len() > 1 {
            Some(format!("it has concurrencies {have:?} of {wanted:?}"))
        } else {
            failure
        };
        if let Some(why) = why {
            refused.push((job.id.to_string(), why));
            continue;
        }
        let nodes = runners.labels.values().flatten().filter(|node| rows[0].artifact.contains(*node));
        let machine = nodes.max_by_key(|node| node.len()).cloned().unwrap_or_default();
        let start = if job.scenario == Scenario::FixedSeqLen { "agg_" } else { "" };
        let model = env.get("MODEL_PREFIX").map_or("", String::as_str);
        let files = |row: Row| match row.kind {
            JobKind::Eval => row.files.into_iter().map(|(name, file)| (name, Content::File(file))).collect(),
            JobKind::Throughput => vec![(
                format!("{start}{model}_conc{}.json", row.concurrencies()[0]),
                Content::Row(row.fields),
            )],
        };
        let files = rows.into_iter().flat_map(files).collect();
        measured.push(Measured { job: reference, machine, files });
    }
    Ok((measured, refused))
}
