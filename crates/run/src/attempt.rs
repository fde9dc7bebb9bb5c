//! An attempt's way into the store, as a result or as a failure with what it wrote.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ixbuild_core::error::{Context, Result};
use ixbuild_core::job::{Env, Step};
use ixbuild_core::manifest::{ManifestEntry, Part, Section};
use ixbuild_core::text::{count, some_of};
use ixbuild_core::tree::checkout::{self, Copied};
use ixbuild_core::tree::digests::Stamp;
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_store::{Record, RecordName, Store, StoredFile, WORK};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::executor::{DIGEST_FILE, End, ExitReport, FINDINGS, KEPT, LOG, Launch, STATUS};
use crate::folders;
use crate::journal::JobLock;
use crate::keep::Kept;
use crate::outputs::Files;
use crate::queue::ExecutorKind;
use crate::secrets;
use crate::secrets::Screened;
use crate::serve::{SERVER_FINDINGS, SERVER_LOG};
use crate::slots::{Slot, is_for_builds, is_slot};
use crate::{outputs, programs, timer};
use ixbuild_metrics::{failure_in, failure_in_log};
use ixbuild_observe as observe;
use ixbuild_observe::Findings;

const TAIL_LINES: usize = 15;

#[derive(Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// All but the outputs, the log and how it went.
    pub record: Record,
    /// Without the caller's variables.
    pub launch: Launch,
    #[serde(rename = "lane")]
    pub executor_kind: ExecutorKind,
    pub in_place: bool,
    /// Its supervisor is to say what it read.
    #[serde(default)]
    pub is_observed: bool,
    /// It measures a commit, and not the work tree.
    #[serde(default)]
    pub is_of_commit: bool,
    /// The observed inputs of the build that it was given.
    #[serde(default)]
    pub build_reads: Option<Arc<Part>>,
    #[serde(flatten)]
    pub secrets: secrets::Names,
    pub image_digest: Option<String>,
    /// The model and driver of the GPUs that it was given.
    #[serde(default)]
    pub hardware: Option<ManifestEntry>,
    /// For a build: its tool's cache.
    #[serde(default)]
    pub kept: Option<Kept>,
    /// Held by the run that started it.
    #[serde(skip)]
    pub(super) _slot: Option<Slot>,
}

/// How an attempt went, once it is in the store.
pub struct Finished {
    pub end: End,
    pub status: ExitReport,
    pub record: Record,
    pub name: RecordName,
    /// The end of the log, for a failure.
    pub tail: String,
}

/// What became of the files that were to be stored.
#[derive(Default)]
struct Put {
    files: Vec<StoredFile>,
    notes: Vec<String>,
    masked: HashSet<String>,
    /// Each path, with the secrets that it holds.
    withheld: Vec<(String, String)>,
}

impl Attempt {
    /// Where the job's files are to be read.
    fn written(&self) -> PathBuf {
        let (kept, workspace) = (self.launch.folder.join(KEPT), &self.launch.workspace);
        // A batch script keeps the whole folder, in which a link with an absolute path no longer leads inside.
        let is_better =
            self.executor_kind == ExecutorKind::Local || self.launch.cleanup.is_some() || !workspace.is_dir();
        if is_better && kept.is_dir() { kept } else { workspace.clone() }
    }

    /// The file that says that an in-place job's inputs were verified after it, for exactly these outputs.
    fn seal(&self) -> Option<PathBuf> {
        let outputs = self.launch.outputs.gather(&self.written()).ok()?;
        Some(self.launch.folder.join(format!("verified-{}", outputs::stamps(&outputs))))
    }

    /// Lets a later run store this in-place job, if this one cannot.
    pub fn mark_verified(&self) {
        _ = self.seal().map(File::create);
    }

    /// How it ended while no run was watching, if it has. A local job has, once its lock is free.
    pub fn end_unwatched(&self) -> Option<End> {
        let stopped = || End::Lost("the run that started it was stopped".to_owned());
        match ExitReport::read(&self.launch.folder).map(|status| status.end()) {
            Some(End::Passed) if self.in_place && !self.seal().is_some_and(|seal| seal.exists()) => {
                Some(stopped())
            }
            Some(End::Cancelled) => Some(stopped()),
            None => (self.executor_kind == ExecutorKind::Local).then(stopped),
            end => end,
        }
    }

    /// Stores the attempt as a result or a failure, and clears it away. If that fails it stays, to be tried again.
    pub fn store(&self, store: &Store, job_lock: &JobLock, mut end: End, caller: &Env) -> Result<Finished> {
        let (folder, written) = (&self.launch.folder, self.written());
        let _writing = store.writing()?;
        let status = ExitReport::read(folder);
        let has_finished = status.as_ref().is_some_and(ExitReport::has_finished);
        let (mut put, mut spared, mut observed) = (None, Vec::new(), None);
        let mut rejection = self.rejection(&end, status.as_ref());
        if rejection.is_some() {
            end = End::Passed;
        }
        if end == End::Passed {
            let check = |files| {
                self.check_image(&written)
                    .and_then(|()| self.check_links())
                    .and_then(|()| self.check_outcomes(&files))
                    .and_then(|()| Ok((files, self.findings(caller)?)))
            };
            match self.launch.outputs.gather(&written).and_then(check) {
                Ok((files, inputs)) => (put, observed) = (Some(self.put(store, files, caller)?), inputs),
                Err(why) => end = End::Failed(why),
            }
        }
        let declared = self.launch.outputs.declared(&written);
        let is_built = end == End::Passed && self.record.step == Step::Build;
        let program =
            put.as_ref().filter(|_| is_built).and_then(|put| programs::digest(&put.files, &written));
        let is_bound = is_built
            && self.executor_kind == ExecutorKind::Local
            && outputs::any_holds(&declared, &self.launch.workspace);
        // A build that was killed may have left half a file in its cache.
        if let Some(kept) =
            self.kept.as_ref().filter(|_| status.as_ref().is_some_and(|status| !status.was_stopped()))
        {
            observed = observed.or_else(|| self.findings(caller).ok().flatten());
            if let Some(why) = kept.save(&self.launch, observed.as_mut(), end == End::Passed) {
                end = End::Lost(format!("{why}, so the folders of `keep` are dropped"));
            }
        }
        let is_required = |path: &str| Globs::new(&self.launch.outputs.required).covers(path);
        if let Some((path, names)) =
            put.iter().flat_map(|put| &put.withheld).find(|(path, _)| is_required(path))
        {
            end = End::Failed(format!(
                "its output {path} holds the secret {names}, and is not text that could be masked"
            ));
        }
        let put = match (put, self.secrets.values(caller)) {
            (Some(put), _) => put,
            (None, Ok(_)) => {
                let (files, left_out) = self.launch.outputs.salvage(&written, has_finished);
                let mut put = self.put(store, files, caller)?;
                if !left_out.is_empty() {
                    let (number, paths) = (count(left_out.len(), "file"), some_of(left_out.keys(), 3));
                    put.notes.push(format!("{number} did not fit what is kept of a failure: {paths}"));
                }
                spared.extend(left_out.into_keys().filter(|_| has_finished));
                put
            }
            (None, Err(_)) => Put {
                notes: vec!["its files were not kept, for lack of its secrets".to_owned()],
                ..Put::default()
            },
        };
        spared.extend(
            put.withheld.into_iter().map(|(path, _)| path).filter(|path| has_finished && is_required(path)),
        );

        let (log, status) = (folder.join(LOG), status.unwrap_or_default());
        if self.record.step == Step::Accept
            && end == End::Passed
            && let Some(doubt) = self.doubt_about_check(observed.as_ref())
        {
            // The doubt is about what `accept` does, and holds whatever it has read.
            (rejection, observed) = (Some(doubt), None);
        }
        let mut record = Record { rejection, ..self.finished_record(&end, &status) };
        let [own_log, server_log] = [&log, &folder.join(SERVER_LOG)]
            .map(|log| log.is_file().then(|| store.own.put_file(log, record.manifest.version)).transpose());
        (record.log, record.server_log) = (own_log?, server_log?);
        (record.outputs, record.notes) = (put.files, put.notes);
        if end == End::Passed {
            let observed = observed.map(|Findings { entries, notes, reads_ignored, .. }| {
                record.notes.extend(notes);
                // Such a file may be another commit's leftover.
                record.provenance.dirty |= reads_ignored && self.is_of_commit;
                Part::from(entries)
            });
            record.observed = observed.as_ref().map(|inputs| store.own.put_json(inputs)).transpose()?;
            if let Some(built) = &mut record.built {
                built.observed = record.observed;
            }
            if let Some(reads) = &self.build_reads {
                let both: Vec<_> =
                    observed.iter().chain([&**reads]).flat_map(Part::entries).cloned().collect();
                record.observed = Some(store.own.put_json(&Part::from(both))?);
            }
        }
        if end == End::Passed && record.step == Step::Build {
            let workspace = &self.launch.workspace;
            record.program = program;
            let mut others = self.launch.outputs.all_written(workspace);
            others.retain(|path, _| !declared.contains_key(path) && !path.contains(observe::BYTECODE));
            record.bound_to = is_bound.then(|| workspace.clone());
            record.by_products = Some(store.own.put_json(&Vec::from_iter(others.keys()))?);
        }
        let paths = record.outputs.iter().map(|file| &file.path);
        record.unshared =
            paths.filter(|path| end != End::Passed && !declared.contains_key(*path)).cloned().collect();
        // Publish the record last. We can be killed between these steps, and a record without its outputs
        // would pass for a finished job.
        let name = store.own.publish(&record)?;
        let mut last_lines = None;
        if end == End::Passed {
            job_lock.add_result(&name);
        } else {
            let of_server = || tail(&folder.join(SERVER_LOG)).filter(|_| status.server_failed);
            last_lines = of_server().or_else(|| tail(&log)).or_else(|| tail(&folder.join("slurm.out")));
        }
        // A slot is free for the next job once the journal has gone, unless it is locked.
        let workspace = &self.launch.workspace;
        let slot = workspace.parent().filter(|above| !self.in_place && is_slot(above));
        let lock = slot.filter(|_| self._slot.is_none()).and_then(Slot::lock);
        job_lock.remove_journal()?;
        folders::forget_failed(store, &record.job);
        let is_ours = slot.is_none() || self._slot.is_some() || lock.is_some();
        let made = if is_ours && (slot.is_some() || end != End::Passed) {
            self.launch.outputs.all_written(workspace)
        } else {
            Files::new()
        };
        let is_kept = matches!(end, End::Failed(_))
            && !self.in_place
            && is_ours
            && !slot.is_some_and(is_for_builds)
            && {
                let sources = store.own.sources(&record).unwrap_or_default();
                let stays = |path: &str| match made.contains_key(path) {
                    true => {
                        record.outputs.iter().any(|file| file.path == path) && !put.masked.contains(path)
                            || spared.iter().any(|spared| spared == path)
                    }
                    false => sources.iter().any(|file| file.path == path),
                };
                folders::keep_failed(store, &record.job, &self.launch, stays).is_ok()
            };
        // What the job wrote may hold secrets.
        made.values().filter(|_| slot.is_some() && !is_kept).for_each(|file| _ = fs::remove_file(file));
        if !is_kept {
            self.remove_folders();
        }
        Ok(Finished { end, status, record, name, tail: last_lines.unwrap_or_default() })
    }

    /// For a run of `accept` on stored outputs: how it refused them. A check that could not run or finish says nothing.
    fn rejection(&self, end: &End, status: Option<&ExitReport>) -> Option<String> {
        let has_answered = |status: &&ExitReport| !status.timed_out && (1..126).contains(&status.code);
        let status = status.filter(|_| self.record.step == Step::Accept && matches!(end, End::Failed(_)));
        status.filter(has_answered).map(|status| format!("exit {}", status.code))
    }

    /// Why a run of `accept` that passed on stored outputs might not have passed right after the measurement.
    ///
    /// For example, `! grep -q ERROR server.log` passes if that log is no output and so was not stored. Hidden files are
    /// left out, since tools look for their settings in those.
    fn doubt_about_check(&self, findings: Option<&Findings>) -> Option<String> {
        let is_missed = |entry: &&ManifestEntry| {
            (entry.section, &*entry.value) == (Section::Exists, "none")
                && !path::on_disk(&self.launch.workspace, &entry.name).exists()
                && !entry.name.split('/').any(|name| name.starts_with('.'))
        };
        let missed = findings.and_then(|findings| findings.entries.iter().find(is_missed));
        let rewritten = || {
            self.launch
                .outputs
                .rewritten(&self.launch.workspace)
                .next()
                .map(|path| format!("it changes {path}"))
        };
        missed.map(|entry| format!("it looks for {}, which is not among them", entry.name)).or_else(rewritten)
    }

    fn finished_record(&self, end: &End, status: &ExitReport) -> Record {
        let mut record = Record { usage: timer::usage(&self.launch.folder), ..self.record.clone() };
        let modified = self.launch.folder.join(STATUS).metadata().and_then(|metadata| metadata.modified());
        let written = modified.ok().and_then(|time| Timestamp::try_from(time).ok());
        let provenance = &mut record.provenance;
        // File times are coarse, and a node's clock may be off, so the attempt's own start bounds them.
        provenance.finished =
            written.unwrap_or_else(Timestamp::now).min(Timestamp::now()).max(provenance.finished);
        // A fleet knows its nodes by their runner names.
        let is_fleet =
            self.record.params.get("runner").is_some_and(|label| label != ixbuild_core::job::LOCAL);
        let node = self.launch.env.get("RUNNER_NAME").filter(|_| is_fleet);
        provenance.machine = node.unwrap_or(&status.machine).clone();
        provenance.seconds = status.seconds;
        provenance.flaky &= *end == End::Passed;
        provenance.interrupted = !matches!(end, End::Passed | End::Failed(_));
        record.failure = match end {
            End::Passed => None,
            End::Cancelled => Some("it was cancelled".to_owned()),
            End::Failed(why) | End::Lost(why) | End::Refused(why) => Some(why.clone()),
        };
        record
    }

    fn put(&self, store: &Store, files: Files, caller: &Env) -> Result<Put> {
        let (mut put, secrets) = (Put::default(), self.secrets.values_for(caller, files.values())?);
        for (path, file) in files {
            let storing = || format!("cannot store {path}");
            let executable = file.metadata().context(storing)?.permissions().mode() & 0o100 != 0;
            let copy = match secrets.screen(&file, &store.home.join(WORK)).context(storing)? {
                Screened::Clean => None,
                Screened::Masked(copy, names) => {
                    put.notes.push(format!("the value of {names} is masked in {path}"));
                    put.masked.insert(path.clone());
                    Some(copy)
                }
                Screened::Withheld(names) => {
                    put.notes.push(format!(
                        "{path} is withheld: it holds the value of {names}, and cannot be masked"
                    ));
                    put.withheld.push((path, names));
                    continue;
                }
            };
            let file = copy.as_ref().map_or(&*file, |copy| copy.path());
            let size = file.metadata().context(storing)?.len();
            put.files.push(StoredFile {
                blob: store.own.put_file(file, self.record.manifest.version)?,
                size,
                path,
                executable,
            });
        }
        Ok(put)
    }

    /// What it read beyond its fingerprint, or why it is no result.
    fn findings(&self, caller: &Env) -> Result<Option<Findings>, String> {
        let of_server = fs::read(self.launch.folder.join(SERVER_FINDINGS)).ok();
        if !self.is_observed && of_server.is_none() {
            return Ok(None);
        }
        let bytes = fs::read(self.launch.folder.join(FINDINGS)).unwrap_or_default();
        let mut findings: Findings = match serde_json::from_slice(&bytes) {
            Ok(findings) => findings,
            Err(_) if !self.is_observed => Findings::default(),
            Err(_) if self.executor_kind == ExecutorKind::Slurm => Findings {
                notes: vec![
                    "ixbuild could not observe it on its node, so only its hashed inputs count".to_owned(),
                ],
                ..Findings::default()
            },
            Err(_) => return Err("what it read could not be written down; the disk may be full".to_owned()),
        };
        if let Some(bytes) = of_server {
            let unwritten =
                |_| "what its server read could not be written down; the disk may be full".to_owned();
            let server: Findings = serde_json::from_slice(&bytes).map_err(unwritten)?;
            findings.entries.extend(server.entries);
            findings.notes.extend(server.notes.iter().map(|note| format!("its server: {note}")));
            findings.failure = findings.failure.or(server.failure.map(|why| format!("its server: {why}")));
            findings.reads_ignored |= server.reads_ignored;
        }
        findings.entries.extend(self.hardware.clone());
        // A job may look for a path that it has made of a secret.
        let secrets = self.secrets.values(caller).map(|secrets| secrets.in_logs).unwrap_or_default();
        let is_public = |text: &str| !secrets.iter().any(|secret| text.contains(secret));
        findings.entries.retain(|entry| is_public(&entry.name));
        findings.notes.retain(|note| is_public(note));
        findings.failure.take().map_or(Ok(Some(findings)), Err)
    }

    /// A hard-linked input is the work tree's own file, so anyone may have written to it.
    fn check_links(&self) -> Result<(), String> {
        let contents = self.launch.outputs.contents().unwrap_or_default();
        let is_edited = |copied: &&Copied| {
            let now = path::on_disk(&self.launch.workspace, &copied.path)
                .metadata()
                .ok()
                .map(|now| (checkout::is_read(&now), Stamp::of(&now)));
            now.is_some_and(|(is_read, now)| {
                is_read && now.inode == copied.stamp.inode && !now.has_content_of(&copied.stamp)
            })
        };
        let edited = contents.0.iter().filter(|copied| copied.is_linked).find(is_edited);
        edited.map_or(Ok(()), |copied| Err(format!("its input {} was written to while it ran", copied.path)))
    }

    /// Some programs exit 0 though every request failed, and report latencies of 0.
    fn check_outcomes(&self, files: &Files) -> Result<(), String> {
        let required = Globs::new(&self.launch.outputs.required);
        let mut results =
            files.iter().filter(|(path, _)| self.record.step != Step::Build && required.covers(path));
        let in_files = results.find_map(|(path, file)| failure_in(path, file, self.record.scenario));
        let log = timer::is_ordered(&self.launch.folder).then(|| self.launch.folder.join(LOG));
        in_files.or_else(|| failure_in_log(&log?)).map_or(Ok(()), Err)
    }

    fn check_image(&self, folder: &Path) -> Result<(), String> {
        let file = folder.join(DIGEST_FILE);
        let reported =
            self.image_digest.as_ref().filter(|_| !file.is_symlink()).zip(fs::read_to_string(&file).ok());
        match reported.filter(|(planned, reported)| !reported.contains(*planned)) {
            Some((planned, reported)) => Err(format!(
                "it ran the image {}, not the planned {planned}",
                ixbuild_core::text::clip(reported.trim(), 120)
            )),
            None => Ok(()),
        }
    }

    /// Clears away an attempt that is not to be stored. What it wrote may hold secrets.
    pub fn discard(&self) {
        self.launch
            .outputs
            .all_written(&self.launch.workspace)
            .values()
            .for_each(|file| _ = fs::remove_file(file));
        self.remove_folders();
    }

    pub fn remove_folders(&self) {
        folders::remove(&self.launch.folder, &self.launch.workspace, self.in_place);
    }
}

fn tail(log: &Path) -> Option<String> {
    let (mut file, mut bytes) = (File::open(log).ok()?, Vec::new());
    file.seek(std::io::SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(8192))).ok()?;
    file.read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}
