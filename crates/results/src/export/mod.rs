//! Whole curves as files. A dashboard replaces a curve with the newest upload, so part of one is never written.

mod point;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use ixbuild_config::runners::{Runners, family};
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{Job, JobId, JobKind, Scenario};
use ixbuild_core::text::{slug, some_of};
use ixbuild_core::tree::Tree;
use ixbuild_store::{Index, RecordStatus, Store, short_hash};
use serde_json::{Value, json};

use crate::deliver;
use crate::deliver::{Delivery, Origin, Origins, Written};
use crate::export::point::{Point, csv};
use crate::{curves_named, on_curves};
use ixbuild_metrics::limit::Limits;
use ixbuild_metrics::{Reading, or_damage};
use ixbuild_plan::failing::Failures;
use ixbuild_sweep::keys::Skipped;
use ixbuild_sweep::snapshot::JobRef;
use ixbuild_validity::Revisions;
use ixbuild_validity::change::Impact;
use ixbuild_validity::diff::ChangeKind;
use ixbuild_validity::freshness::{FreshnessChecker, Valid, VerifyLevel};

const JSON: &str = "results.json";
const CSV: &str = "results.csv";
const AGGREGATE: &str = "agg_bmk.json";
/// Each job's own files.
pub const OUTPUTS: &str = "outputs";
/// Each sample's numbers, and its files.
const SAMPLES_CSV: &str = "samples.csv";
const SAMPLES: &str = "samples";

#[derive(Default)]
pub struct Export<'a> {
    pub points: Vec<Point<'a>>,
    /// For each curve that is not whole, its jobs without a result and why.
    pub lacking: BTreeMap<String, Vec<(&'a Job, String)>>,
    /// The points of these curves that are known to be broken, or past a limit. No curve waits for them.
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    results: Index,
    origins: Origins,
    /// The commits and new entries of the change that is exported, if any.
    change: Value,
}

/// `results.json`.
#[derive(serde::Serialize)]
#[serde(rename_all = "kebab-case")]
struct Results<'a> {
    exported_by: &'a str,
    change: &'a Value,
    warnings: &'a [String],
    points: Vec<PointJson<'a>>,
    skipped: &'a [Skipped],
    files: &'a BTreeMap<String, Digest>,
}

/// A point that becomes JSON only as it is written, since all of them at once would take ten times the file's size.
struct PointJson<'a> {
    point: &'a Point<'a>,
    with_samples: bool,
}

impl serde::Serialize for PointJson<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.point.to_json(self.with_samples).serialize(serializer)
    }
}

/// What an export's `results.json` says about the files beside it.
#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Earlier {
    exported_by: String,
    /// Release 0.1.0 listed none.
    files: Option<BTreeMap<String, Digest>>,
    points: Vec<EarlierPoint>,
}

#[derive(serde::Deserialize)]
struct EarlierPoint {
    job: JobId,
    kind: JobKind,
}

fn earlier(folder: &Path) -> Option<Earlier> {
    let earlier: Earlier = serde_json::from_slice(&fs::read(folder.join(JSON)).ok()?).ok()?;
    (earlier.exported_by == "ixbuild").then_some(earlier)
}

pub fn is_export(folder: &Path) -> bool {
    earlier(folder).is_some()
}

/// Where a job's own files lie.
fn outputs_folder(job: &JobId, kind: JobKind) -> String {
    match kind {
        // InferenceX's collector looks for an eval's files one folder down.
        JobKind::Eval => format!("{OUTPUTS}/eval_{}", slug(&job.as_str().replace('/', "_"))),
        JobKind::Throughput => format!("{OUTPUTS}/{job}"),
    }
}

/// The curves to export, each with whether it must be whole. One that a change only touches, as a revert
/// does, is exported if it is.
fn curves(revisions: &Revisions, names: &[String], results: &Index) -> Result<BTreeMap<String, bool>> {
    let Some(change) = revisions.change(results).filter(|_| names.is_empty()) else {
        return Ok(curves_named(revisions, names)?.into_iter().map(|curve| (curve, true)).collect());
    };
    let mut curves = BTreeMap::new();
    let impacts = change.impacts_on(|_| true)?;
    let is_touched = |impact: &Impact| impact.declared || impact.diff.status != ChangeKind::Unchanged;
    for (job, impact) in impacts.iter().filter(|(_, impact)| is_touched(impact)) {
        *curves.entry(job.profile.curve.clone()).or_default() |=
            impact.declared && job.kind == JobKind::Throughput;
    }
    for job in change.diff.before.default_jobs().into_iter().map(|job| change.diff.before.job(job)) {
        if revisions.head.counterpart(job).is_none() {
            curves.entry(job.profile.curve.clone()).or_default();
        }
    }
    Ok(curves)
}

/// The entries are those that ask for jobs, each with the keys that its names stand for.
fn describe_change(revisions: &Revisions) -> Result<Value> {
    let Some(base) = &revisions.base else { return Ok(Value::Null) };
    let head = &revisions.head;
    let entries = revisions.new_entries().into_iter().filter(|entry| entry.cover.is_none()).map(|entry| {
        let keys = Vec::from_iter(head.config.key_names().filter(|key| entry.names_key(key)));
        json!({ "config-keys": keys, "description": entry.description, "pr-link": entry.link })
    });
    let [base, head] =
        [base.snapshot.tree.commit(), head.tree.tip()?].map(|commit| commit.map(|id| id.to_string()));
    Ok(json!({ "base": base, "head": head, "entries": entries.collect::<Value>() }))
}

impl<'a> Export<'a> {
    /// With `partial`, a curve's valid points are taken though others are missing.
    pub fn gather(
        revisions: &'a Revisions<'a>,
        store: &Store,
        names: &[String],
        partial: bool,
    ) -> Result<Self> {
        let freshness = revisions.freshness(revisions.index(store)?, VerifyLevel::Everything);
        let (head, curves) = (&revisions.head, curves(revisions, names, &freshness.index)?);
        let mut failures = HashMap::<_, usize>::new();
        for attempt in store.attempts(&[RecordStatus::Failures], |_| true)? {
            *failures.entry((attempt.name.fingerprint, attempt.name.job)).or_default() += 1;
        }
        let mut jobs = on_curves(head, &curves.keys().cloned().collect())?;
        let is_wanted_eval = |job: &Job| {
            job.kind == JobKind::Eval
                && curves.contains_key(&job.profile.curve)
                && (job.is_selected(false) || freshness.index.of_job(&job.id).next().is_some())
        };
        jobs.extend(head.jobs_of(|_| true).into_iter().filter(|&job| is_wanted_eval(head.job(job))));
        head.resolve(&jobs)?;
        freshness.prepare(&jobs)?;

        let (mut export, last_failures) = (Self::default(), Failures::of(store));
        let limits = Limits::new(&freshness);
        for reference in jobs {
            let (job, resolved) = (head.job(reference), head.resolved(reference));
            let (curve, task) = (job.profile.curve.clone(), &resolved.setup.task);
            if let Some(reason) = limits.reason(job, task)? {
                export.skipped.push(Skipped { job: job.clone(), reason });
                continue;
            }
            match read(&freshness, &last_failures, reference)? {
                Ok((valid, readings)) => {
                    let failures =
                        failures.get(&(valid.stored.name.fingerprint, short_hash(job.id.as_str())));
                    let point =
                        Point::new(job, &task.metrics, valid, readings, failures.copied().unwrap_or(0));
                    let warnings = point.warnings(task.repeat);
                    export.warnings.extend(warnings.iter().map(|why| format!("{}: {why}", job.id)));
                    let newest = &point.readings[0].sample;
                    let origin = Origin::of(&head.tree, resolved.fingerprint, newest, point.is_behind())?;
                    export.origins.insert(job.id.to_string(), origin);
                    export.points.push(point);
                }
                Err(why) if job.kind == JobKind::Eval => {
                    export.warnings.extend(curves[&curve].then(|| format!("{} is left out: {why}", job.id)))
                }
                Err(why) => export.lacking.entry(curve).or_default().push((job, why)),
            }
        }
        export.points.retain(|point| partial || !export.lacking.contains_key(point.curve()));
        let exported: HashSet<_> = export.points.iter().map(|point| point.job.id.as_str()).collect();
        export.origins.retain(|id, _| exported.contains(id.as_str()));
        export.lacking.retain(|curve, _| curves[curve]);
        let named: HashSet<_> = revisions.skipped(names).into_iter().map(|skipped| &skipped.job.id).collect();
        let is_asked = |skipped: &Skipped| {
            named.contains(&skipped.job.id) && (revisions.base.is_none() || !names.is_empty())
        };
        let broken = revisions.skipped(&[]).into_iter();
        export.skipped.extend(
            broken
                .filter(|skipped| curves.contains_key(&skipped.job.profile.curve) || is_asked(skipped))
                .cloned(),
        );

        export.warnings.extend(export.mixed_curves(&head.config.runners));
        Ok(Self { results: freshness.index, change: describe_change(revisions)?, ..export })
    }

    fn throughput(&self) -> impl Iterator<Item = &Point<'a>> {
        self.points.iter().filter(|point| point.job.kind == JobKind::Throughput)
    }

    /// A warning for each curve whose points are from several clusters, or are not all as fresh.
    fn mixed_curves(&self, runners: &Runners) -> Vec<String> {
        let mut curves: BTreeMap<&str, (BTreeSet<&str>, HashSet<bool>)> = BTreeMap::new();
        for point in self.throughput() {
            let machine = &point.readings[0].record.provenance.machine;
            let is_listed = runners.labels.values().flatten().any(|node| node == machine);
            let (clusters, states) = curves.entry(point.curve()).or_default();
            clusters.insert(family(machine).filter(|_| is_listed).unwrap_or(point.job.runner()));
            states.insert(point.is_behind());
        }
        let mut warnings = Vec::new();
        for (curve, (clusters, _)) in curves.iter().filter(|(_, (clusters, _))| clusters.len() > 1) {
            warnings.push(format!("the curve {curve} mixes clusters: {}", some_of(clusters, usize::MAX)));
        }
        for (curve, _) in curves.iter().filter(|(_, (_, states))| states.len() > 1) {
            warnings.push(format!("the curve {curve} mixes fresh and behind points"));
        }
        warnings
    }

    /// The files of the export that `folder` holds.
    fn earlier_files(&self, folder: &Path) -> Result<Written> {
        let Some(earlier) = earlier(folder) else {
            let paths = [JSON, CSV, AGGREGATE, OUTPUTS].map(|name| folder.join(name));
            return match paths.iter().find(|path| path.symlink_metadata().is_ok()) {
                Some(other) => Err(Error::input(
                    format!("{} is not from an export", other.display()),
                    "move it, or export to another folder",
                )),
                None => Ok(Written::new()),
            };
        };
        let as_it_is = |name: &str| Some((name.to_owned(), Digest::of(fs::read(folder.join(name)).ok()?)));
        if let Some(files) = earlier.files {
            return Ok(files.into_iter().chain(as_it_is(JSON)).collect());
        }
        let mut files: Written = [JSON, CSV, AGGREGATE].into_iter().filter_map(as_it_is).collect();
        for point in earlier.points {
            for record in self.results.of_job(&point.job).filter_map(|stored| stored.record().ok()) {
                files.extend(deliver::outputs(&outputs_folder(&point.job, point.kind), &record));
            }
        }
        Ok(files)
    }

    /// Replaces the export in `folder`, and leaves its other files alone. Gives those that had to be renamed.
    pub fn write(&self, folder: &Path, workspace: &Tree, with_samples: bool) -> Result<Vec<PathBuf>> {
        let earlier = self.earlier_files(folder)?;
        let mut delivery = Delivery::to(folder, workspace)?;
        for point in &self.points {
            let newest = [(outputs_folder(&point.job.id, point.job.kind), &point.readings[0])];
            let each = point
                .samples()
                .map(|(number, reading)| (format!("{SAMPLES}/{}/{number}", point.job.id), reading));
            for (below, reading) in newest.into_iter().chain(each.filter(|_| with_samples)) {
                or_damage(delivery.add_sample(&below, &reading.sample))?
                    .map_err(|why| Error::input(format!("{}: {why}", point.job.id), "run it again"))?;
            }
        }
        let lines = self.throughput().flat_map(Point::lines);
        delivery.add(CSV, &csv(lines).context(|| format!("cannot write {CSV}"))?)?;
        delivery.add_origins(OUTPUTS, &self.origins)?;
        if with_samples {
            let lines = self.points.iter().flat_map(Point::sample_lines);
            delivery.add(SAMPLES_CSV, &csv(lines).context(|| format!("cannot write {SAMPLES_CSV}"))?)?;
        }
        let mut rows = Vec::new();
        for point in self.throughput() {
            if matches!(point.job.scenario, Scenario::FixedSeqLen | Scenario::AgenticCoding) {
                for mut row in point.rows.clone() {
                    row.insert("ixbuild".to_owned(), point.provenance());
                    rows.push(row);
                }
            }
        }
        if !rows.is_empty() {
            delivery.add(AGGREGATE, format!("{:#}\n", Value::from(rows)).as_bytes())?;
        }
        let all = Results {
            exported_by: "ixbuild",
            change: &self.change,
            warnings: &self.warnings,
            points: self.points.iter().map(|point| PointJson { point, with_samples }).collect(),
            skipped: &self.skipped,
            files: &delivery.files,
        };
        let mut bytes = serde_json::to_vec_pretty(&all).expect("it is plain data");
        bytes.push(b'\n');
        delivery.add(JSON, &bytes)?;
        delivery.finish(&earlier)
    }
}

/// A job's newest valid result and the rows of its samples, or why there are none.
pub(super) fn read(
    freshness: &FreshnessChecker,
    failures: &Failures,
    reference: JobRef,
) -> Result<Result<(Valid, Vec<Reading>), String>> {
    let head = freshness.head;
    let (job, resolved, mut readings) = (head.job(reference), head.resolved(reference), Vec::new());
    if let Some(fault) = resolved.blockers.first() {
        return Ok(Err(fault.to_string()));
    }
    let mut results = match freshness.valid_results(job, resolved, resolved.setup.task.repeat)? {
        Ok(results) => results,
        Err(stale) => {
            let failure =
                failures.last(freshness, job, resolved, None)?.map(|failure| format!("it {failure}"));
            return Ok(Err(failure.unwrap_or_else(|| freshness.explain(job, resolved, &stale))));
        }
    };
    for valid in &results {
        let sample = freshness.sample(job, resolved, valid)?;
        if let Some(step) = sample.due_steps().next() {
            let failure = failures.last(freshness, job, resolved, Some(&sample))?;
            let how = failure.map_or("has not passed on it".to_owned(), |failure| {
                format!("failed on it ({})", failure.why)
            });
            return Ok(Err(format!(
                "it is measured, but `{step}` {how}; `ixbuild run --step process` runs that"
            )));
        }
        let reading = match or_damage(Reading::of(head, job, resolved, &resolved.setup.task, sample))? {
            Ok(reading) => reading,
            Err(damage) => return Ok(Err(damage)),
        };
        if let Some(why) = &reading.failure {
            return Ok(Err(format!("it failed: {why}")));
        }
        // The dashboard would lose the point.
        let is_needed = job.kind == JobKind::Throughput
            && (job.scenario != Scenario::Matrix || reading.documents.is_empty());
        if let Some(why) = reading.unreadable.first().filter(|_| is_needed) {
            return Ok(Err(why.clone()));
        }
        readings.push(reading);
    }
    Ok(Ok((results.swap_remove(0), readings)))
}
