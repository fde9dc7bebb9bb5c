//! Stores results that were measured elsewhere, under the fingerprints that their jobs had then.
//!
//! An import is completed as a job is. Its files must be the outputs of the measurement, of `process` or of both, they
//! must pass `accept`, and each step's files become a result of that step.

pub mod folder;
pub mod workflow;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{BASH_OPTIONS, Env, Job, Step};
use ixbuild_core::tree::checkout::{Checkout, Contents};
use ixbuild_core::tree::{Commit, path};
use ixbuild_metrics::{failure_in, or_damage};
use ixbuild_store::{Index, MeasurementId, Provenance, Record, Store, StoredFile};
use ixbuild_sweep::snapshot::{Resolved, Snapshot, patterns};
use ixbuild_validity::change::Change;
use ixbuild_validity::decisions::Decisions;
use ixbuild_validity::diff::SweepDiff;
use ixbuild_validity::freshness::{FreshnessChecker, VerifyLevel};
use jiff::{SignedDuration, Timestamp};

use crate::environment::passed_variables;
use crate::executor::{End, ExitReport};
use crate::given::make_room;
use crate::outputs::{Files, select};
use crate::promote::Destination;
use crate::provenance::draft_record;

/// The commit's time is the earliest at which a job can have run.
fn provenance(commit: &Commit, run: &str) -> Provenance {
    Provenance { finished: commit.time, run: run.to_owned(), attempt: 1, ..Provenance::default() }
}

/// All that has happened between a measured commit and the head of `decisions`.
fn change_since<'a>(
    measured: &'a Snapshot<'a>,
    decisions: Decisions<'a>,
    results: &'a Index,
) -> Result<Change<'a>> {
    let seen = measured.workspace.history().entries(&measured.tree)?;
    let unseen = decisions.ledger.unseen_by(&Vec::from_iter(seen.iter().map(|entry| entry.entry_id.clone())));
    Ok(Change::new(SweepDiff::new(measured, decisions.head, results), decisions, unseen))
}

fn describe(files: &Files) -> Result<Vec<StoredFile>> {
    let describe = |(path, file): (&String, &PathBuf)| {
        let read = || {
            let (metadata, blob) = (file.metadata()?, Digest::of_reader(File::open(file)?)?);
            let executable = metadata.permissions().mode() & 0o100 != 0;
            std::io::Result::Ok(StoredFile { path: path.clone(), blob, size: metadata.len(), executable })
        };
        read().context(|| format!("cannot read {}", file.display()))
    };
    files.iter().map(describe).collect()
}

/// Whether two lists name the same files with the same content. An archive may have lost the executable bits.
fn are_same(one: &[StoredFile], other: &[StoredFile]) -> bool {
    let content =
        |files: &[StoredFile]| BTreeMap::from_iter(files.iter().map(|file| (file.path.clone(), file.blob)));
    content(one) == content(other)
}

/// What is known of the `process` that made an import's processed files. Unless it was the measured commit's, those files
/// are made again from the raw ones.
#[derive(Clone, Copy, PartialEq)]
enum ProcessedBy {
    ThisCommit,
    /// It had the same fingerprint, but may have read other files unseen.
    OtherCommit,
    OtherProcess,
}

/// One job's import, checked and ready to be stored.
struct Pending {
    /// In the order of publishing. It is empty if there is nothing to write.
    records: Vec<Record>,
    files: Files,
    /// `false` if the files are those of the job's newest result.
    is_new: bool,
}

impl Pending {
    /// Gives [`Pending::is_new`], or why the shared store could not be given the result.
    fn publish(&self, store: &Store) -> Result<Result<bool, String>> {
        for record in &self.records {
            for output in &record.outputs {
                let file = &self.files[&output.path];
                if store.own.put_file(file, record.manifest.version)? != output.blob {
                    return Err(Error::input(
                        format!("{} changed while it was read", file.display()),
                        "import it again",
                    ));
                }
            }
            store.own.publish(record)?;
        }
        Ok(or_damage(self.records.iter().try_for_each(|record| store.push(record)))?.map(|()| self.is_new))
    }
}

/// Completes imports for the jobs of one commit.
struct Importer<'a> {
    /// Judges the store's results at the measured commit.
    then: FreshnessChecker<'a>,
    to: &'a Destination<'a>,
    /// The caller's environment, from which `accept` gets what a job would.
    caller: &'a Env,
    /// Keeps `gc` from the blobs of pending imports, which no record names yet.
    _writing: Option<File>,
}

impl<'a> Importer<'a> {
    fn new(decisions: Decisions<'a>, to: &'a Destination<'a>, caller: &'a Env) -> Result<Self> {
        let _writing = if to.dry_run { None } else { Some(to.store.writing()?) };
        Ok(Self { then: FreshnessChecker::new(decisions, None, VerifyLevel::Quick), to, caller, _writing })
    }

    /// Makes the records of one job's files, or says why they are no result.
    fn prepare(
        &self,
        job: &Job,
        resolved: &Resolved,
        files: Files,
        source: Provenance,
        processed_by: ProcessedBy,
    ) -> Result<Result<Pending, String>> {
        let (then, store) = (self.then.head, self.to.store);
        let [raw, processed] = match self.split(job, resolved, &files, processed_by)? {
            Ok(steps) => steps.each_ref().map(describe),
            Err(why) => return Ok(Err(why)),
        };
        let (raw, processed) = (raw?, processed?);

        // A result that was measured here stays a sample, unless the import is a copy of it.
        let (mut replaces, valid) = (Vec::new(), self.then.valid_results(job, resolved, usize::MAX)?);
        for (position, valid) in valid.unwrap_or_default().iter().enumerate() {
            let Ok(record) = or_damage(valid.stored.record())? else { continue };
            let is_copy = are_same(&record.outputs, &raw);
            if position == 0 && is_copy {
                let made = self
                    .then
                    .sample(job, resolved, valid)?
                    .process
                    .stored()
                    .and_then(|made| made.record().ok());
                if processed.is_empty() || made.is_some_and(|made| are_same(&made.outputs, &processed)) {
                    return Ok(Ok(Pending { records: Vec::new(), files, is_new: false }));
                }
            }
            if (is_copy || record.provenance.imported) && !valid.is_behind() {
                replaces.push(MeasurementId::from(&valid.stored.name));
            }
        }
        if self.to.dry_run {
            return Ok(Ok(Pending { records: Vec::new(), files, is_new: true }));
        }

        let earlier =
            Vec::from_iter(self.then.results_of(job, resolved).into_iter().map(|stored| stored.name));
        // A measurement is known by its fingerprint, run and time, so each import of one run needs a time of its own.
        let mut finished = source.finished;
        while earlier.iter().any(|name| name.finished_ms == finished.as_millisecond()) {
            finished += SignedDuration::from_millis(1);
        }
        let commit = then.tree.commit().map(|commit| commit.to_string());
        let provenance =
            Provenance { commit, finished, imported: true, dirty: false, promoted_from: None, ..source };
        // It ranks by when it was imported.
        let follows = earlier.iter().map(|name| name.rank).chain([Timestamp::now().as_millisecond()]).max();
        let draft = |job: &Job, resolved: &Resolved, outputs| {
            let record = draft_record(store, &self.then.decisions, job, resolved, provenance.clone())?;
            Ok::<_, Error>(Record { outputs, follows, ..record })
        };
        let mut records = vec![Record { replaces, ..draft(job, resolved, raw)? }];
        if !processed.is_empty() {
            let (process, resolved) =
                self.then.later_job(job, Step::Process, records[0].encode().0.measurement())?;
            // The measurement is published last, so that nobody finds it half imported.
            records.insert(0, draft(&process, &resolved, processed)?);
        }
        Ok(Ok(Pending { records, files, is_new: true }))
    }

    /// The files of the measurement's record and those of its processing, or why they are no result.
    fn split(
        &self,
        job: &Job,
        resolved: &Resolved,
        files: &Files,
        processed_by: ProcessedBy,
    ) -> Result<Result<[Files; 2], String>> {
        let (task, env) = (&resolved.setup.task, self.then.head.env(job, &resolved.setup.task));
        let outputs = |required: &[String], optional: &[String]| {
            let required = patterns(required, &env);
            let ((selected, lack), is_required) =
                (select(files, &required, &patterns(optional, &env)), path::Globs::new(&required));
            let mut results = selected.iter().filter(|(path, _)| is_required.covers(path));
            let failure = results.find_map(|(path, file)| failure_in(path, file, job.scenario));
            (selected, lack, failure)
        };
        let (mut raw, lacks_raw, failure) = outputs(&task.outputs, &task.optional_outputs);
        let process = task.process.as_ref().filter(|step| step.all_outputs().next().is_some());
        let process = process.map(|step| outputs(&step.outputs, &step.optional_outputs));
        let (processed, later_failure) = match process {
            Some((files, None, failure)) => (files, failure),
            _ => (Files::new(), None),
        };
        let refusal = match (failure.or(later_failure), lacks_raw.clone()) {
            (Some(failure), _) => Some(failure),
            (None, Some(lack)) => Some(lack).filter(|_| processed.is_empty()),
            (None, None) if task.is_timed && raw.is_empty() => {
                Some("it has no `outputs`, and so can only be timed by running it".to_owned())
            }
            (None, None) => self.accept(job, resolved, files)?,
        };
        // Without all raw files, or with one that `process` has rewritten, it can never be processed again.
        if lacks_raw.is_some() || processed.keys().any(|path| raw.contains_key(path)) {
            raw.extend(processed);
            let is_foreign = processed_by == ProcessedBy::OtherProcess;
            let refusal =
                refusal.or(is_foreign.then(|| "another version of `process` made its files".to_owned()));
            return Ok(refusal.map_or(Ok([raw, Files::new()]), Err));
        }
        let processed = if processed_by == ProcessedBy::ThisCommit { processed } else { Files::new() };
        Ok(refusal.map_or(Ok([raw, processed]), Err))
    }

    /// Runs the measured commit's `accept` in a folder with what it reaches and all of these files. Says why it failed.
    fn accept(&self, job: &Job, resolved: &Resolved, files: &Files) -> Result<Option<String>> {
        let (then, task) = (self.then.head, &resolved.setup.task);
        let Some((code, reached)) = task.accept.as_ref().zip(resolved.accept.as_ref()) else {
            return Ok(None);
        };
        let running = || format!("cannot run `accept` for {}", job.id);
        let folder = tempfile::tempdir().context(running)?;
        let inputs =
            reached.paths.iter().chain(&resolved.dependencies.paths).filter_map(|path| then.tree.node(path));
        Checkout { tree: &then.tree, folder: folder.path(), copied_bytes: u64::MAX, committed: None }
            .write(inputs, Contents::default())?;
        for (name, file) in files {
            make_room(folder.path(), name).and_then(|target| fs::copy(file, target)).context(running)?;
        }
        let output = Command::new("bash")
            .args(BASH_OPTIONS)
            .args(["-c", code])
            .current_dir(folder.path())
            .env_clear()
            .envs(passed_variables(&then.config.settings, self.caller))
            .envs(task.unhashed_env.clone().into_iter().chain(then.env(job, task)))
            .env("GITHUB_WORKSPACE", folder.path())
            .stdin(Stdio::null())
            .output()
            .context(running)?;
        let report =
            ExitReport { code: output.status.code().unwrap_or(128), refused: true, ..Default::default() };
        Ok(if let End::Failed(why) = report.end() { Some(why) } else { None })
    }
}
