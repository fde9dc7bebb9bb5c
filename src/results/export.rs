//! Whole curves as files. A dashboard replaces a curve with the newest upload, so part of one is never written.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{Reading, curves_named, flat, on_curves, or_damage};
use crate::config::runners::family;
use crate::error::{Context, Error, Result};
use crate::job::{Job, JobKind, Params, Scenario, text_of};
use crate::plan::Span;
use crate::plan::change::Status;
use crate::plan::verdict::{Judge, Scrutiny, Valid};
use crate::snapshot::JobRef;
use crate::store::{Drawer, Store, remove_folder, tag};
use crate::text::slug;

const JSON: &str = "results.json";
const CSV: &str = "results.csv";
const AGGREGATE: &str = "agg_bmk.json";
/// Each job's own files.
const OUTPUTS: &str = "outputs";

pub struct Point<'a> {
    pub job: &'a Job,
    pub curve: String,
    valid: Valid,
    reading: Reading,
    /// Its failed attempts with these inputs.
    failures: usize,
}

#[derive(Default)]
pub struct Export<'a> {
    pub points: Vec<Point<'a>>,
    /// For each curve that is not whole, its jobs without a result and why.
    pub lacking: BTreeMap<String, Vec<(&'a Job, String)>>,
    pub warnings: Vec<String>,
}

/// The curves to export, each with whether it must be whole. One that a change only touches, as a revert
/// does, is exported if it is.
fn curves(span: &Span, names: &[String]) -> Result<BTreeMap<String, bool>> {
    let Some(change) = span.change().filter(|_| names.is_empty()) else {
        return Ok(curves_named(span, names)?.into_iter().map(|curve| (curve, true)).collect());
    };
    let mut curves = BTreeMap::new();
    for (job, effect) in change
        .all_effects()?
        .iter()
        .filter(|(_, effect)| effect.declared || effect.status != Status::Unchanged)
    {
        *curves.entry(span.head.curve(job)).or_default() |=
            effect.declared && job.kind == JobKind::Throughput;
    }
    for job in change.before.default_jobs().into_iter().map(|job| change.before.job(job)) {
        if span.head.counterpart(job).is_none() {
            curves.entry(change.before.curve(job)).or_default();
        }
    }
    Ok(curves)
}

impl<'a> Export<'a> {
    /// With `partial`, a curve's valid points are taken though others are missing.
    pub fn gather(span: &'a Span<'a>, store: &Store, names: &[String], partial: bool) -> Result<Self> {
        let (head, curves) = (&span.head, curves(span, names)?);
        let judge = span.judge(store.index()?, Scrutiny::Everything);
        let mut failures = Vec::new();
        for shelf in store.readable() {
            failures.extend(shelf.list(Drawer::Failures)?);
        }
        let failures: HashSet<_> = failures.into_iter().collect();
        let mut jobs = on_curves(head, &curves.keys().cloned().collect())?;
        let is_wanted_eval = |job: &Job| {
            job.kind == JobKind::Eval
                && curves.contains_key(&head.curve(job))
                && (job.is_selected(false) || judge.index.of_job(&job.id).next().is_some())
        };
        jobs.extend(head.jobs_of(|_| true).into_iter().filter(|&job| is_wanted_eval(head.job(job))));
        head.resolve(&jobs, None)?;

        let mut export = Self::default();
        for reference in jobs {
            let (job, curve) = (head.job(reference), head.curve(head.job(reference)));
            match read(span, &judge, reference)? {
                Ok((valid, reading)) => {
                    export.warnings.extend(reading.unreadable.iter().map(|why| format!("{}: {why}", job.id)));
                    let failures = failures
                        .iter()
                        .filter(|name| {
                            name.fingerprint == valid.stored.name.fingerprint
                                && name.job == tag(job.id.as_str())
                        })
                        .count();
                    export.points.push(Point { job, curve, valid, reading, failures });
                }
                Err(why) if job.kind == JobKind::Eval => {
                    export.warnings.extend(curves[&curve].then(|| format!("{} is left out: {why}", job.id)))
                }
                Err(why) => export.lacking.entry(curve).or_default().push((job, why)),
            }
        }
        export.points.retain(|point| partial || !export.lacking.contains_key(&point.curve));
        export.lacking.retain(|curve, _| curves[curve]);

        let mut clusters: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for point in export.points.iter().filter(|point| point.job.kind == JobKind::Throughput) {
            let machine = &point.reading.record.provenance.machine;
            let is_listed = head.config.runners.labels.values().flatten().any(|node| node == machine);
            clusters
                .entry(&point.curve)
                .or_default()
                .insert(family(machine).filter(|_| is_listed).unwrap_or(point.job.runner()));
        }
        let mixed = clusters.into_iter().filter(|(_, clusters)| clusters.len() > 1);
        export.warnings.extend(mixed.map(|(curve, clusters)| {
            format!("the curve {curve} mixes clusters: {}", Vec::from_iter(clusters).join(", "))
        }));
        Ok(export)
    }

    /// Replaces the export in `folder`, and leaves its other files alone.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let writing = || format!("cannot write to {}", folder.display());
        let is_ours = fs::read(folder.join(JSON)).is_ok_and(|bytes| {
            serde_json::from_slice::<Value>(&bytes).is_ok_and(|old| old["exported-by"] == "ixbuild")
        });
        let own = [JSON, CSV, AGGREGATE, OUTPUTS].map(|name| folder.join(name));
        if let Some(other) = own.iter().find(|path| !is_ours && path.symlink_metadata().is_ok()) {
            return Err(Error::input(
                format!("{} is not from an export", other.display()),
                "move it, or export to another folder",
            ));
        }
        fs::create_dir_all(folder).context(writing)?;
        let draft = tempfile::Builder::new().prefix(".partial-").tempdir_in(folder).context(writing)?;
        for point in &self.points {
            let target = draft.path().join(OUTPUTS).join(point.job.id.as_str());
            // InferenceX's collector looks for an eval's files one folder down.
            let target = if point.job.kind == JobKind::Eval {
                draft
                    .path()
                    .join(OUTPUTS)
                    .join(format!("eval_{}", slug(&point.job.id.as_str().replace('/', "_"))))
            } else {
                target
            };
            or_damage(point.valid.stored.restore(&point.reading.record, &target, &[]))?
                .map_err(|why| Error::input(format!("{}: {why}", point.job.id), "run it again"))?;
        }
        let points: Vec<_> = self.points.iter().map(Point::to_json).collect();
        fs::write(
            draft.path().join(JSON),
            format!(
                "{:#}\n",
                json!({ "exported-by": "ixbuild", "warnings": self.warnings, "points": points })
            ),
        )
        .context(writing)?;
        self.write_csv(&draft.path().join(CSV)).context(writing)?;
        let published = self
            .points
            .iter()
            .filter(|point| point.job.scenario != Scenario::Matrix && point.job.kind == JobKind::Throughput);
        let rows: Vec<Value> = published
            .flat_map(|point| {
                point.reading.rows.iter().map(|row| {
                    row.clone().into_iter().chain([("ixbuild".to_owned(), point.provenance())]).collect()
                })
            })
            .collect();
        if !rows.is_empty() {
            fs::write(draft.path().join(AGGREGATE), format!("{:#}\n", Value::from(rows))).context(writing)?;
        }
        remove_folder(&folder.join(OUTPUTS))?;
        for name in [JSON, CSV, AGGREGATE, OUTPUTS] {
            match (draft.path().join(name), folder.join(name)) {
                (new, old) if new.exists() => fs::rename(new, old).context(writing)?,
                (_, old) if old.exists() => fs::remove_file(old).context(writing)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn write_csv(&self, file: &Path) -> csv::Result<()> {
        let mut lines: Vec<Params> = Vec::new();
        for point in self.points.iter().filter(|point| point.job.kind == JobKind::Throughput) {
            let none = [Params::new()];
            for row in if point.reading.rows.is_empty() { &none } else { &point.reading.rows[..] } {
                let own = json!({ "ixbuild": point.provenance() });
                lines.push(
                    super::fields(point.job, row)
                        .into_iter()
                        .chain(flat(own.as_object().expect("it is an object")))
                        .collect(),
                );
            }
        }
        let mut columns: IndexSet<&String> = lines.iter().flat_map(Params::keys).collect();
        columns.sort_by_key(|name| (*name != "ixbuild.job", name.starts_with("ixbuild.")));
        let mut writer = csv::Writer::from_path(file)?;
        writer.write_record(columns.iter().map(|name| inert(name)))?;
        for line in &lines {
            writer.write_record(columns.iter().map(|name| {
                line.get(*name)
                    .filter(|value| !value.is_null())
                    .map_or(String::new(), |value| inert(&text_of(value)))
            }))?;
        }
        Ok(writer.flush()?)
    }
}

/// Text that no spreadsheet takes for a formula.
fn inert(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err()
        || text.starts_with(['\t', '\r']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

/// A job's valid result and its rows, or why there is none.
pub(super) fn read(
    span: &Span,
    judge: &Judge,
    reference: JobRef,
) -> Result<Result<(Valid, Reading), String>> {
    let (job, resolved) = (span.head.job(reference), span.head.resolved(reference));
    if let Some(fault) = resolved.blockers.first() {
        return Ok(Err(fault.problem.to_string()));
    }
    Ok(match judge.verdict(job, resolved)? {
        Err(stale) => Err(judge.explain(resolved, &stale)?),
        Ok(valid) => {
            or_damage(Reading::of(&span.head, job, resolved, &valid.stored))?.and_then(
                |reading| match reading.unreadable.first() {
                    // The dashboard would lose the point.
                    Some(why) if job.scenario != Scenario::Matrix && job.kind == JobKind::Throughput => {
                        Err(why.clone())
                    }
                    _ => Ok((valid, reading)),
                },
            )
        }
    })
}

impl Point<'_> {
    fn provenance(&self) -> Value {
        let record = &self.reading.record;
        let own = json!({
            "job": self.job.id,
            "key": self.job.key,
            "curve": self.curve,
            "fingerprint": record.fingerprint,
            "scope": record.scope,
            "waived": !self.valid.waivers.is_empty(),
            "failed-attempts": self.failures,
        });
        let mut all: Params = [own, json!(record.provenance)]
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        all["flaky"] = (record.provenance.flaky || self.failures > 0).into();
        all.into()
    }

    fn to_json(&self) -> Value {
        json!({ "job": self.job.id, "kind": self.job.kind, "params": self.job.params, "rows": self.reading.rows, "provenance": self.provenance() })
    }
}
