//! Imports a folder that is laid out as `run --out` writes it, or the outputs of an export.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ixbuild_config::changelog::Cover;
use ixbuild_config::load_changelog;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{Env, Step};
use ixbuild_core::manifest;
use ixbuild_core::text::{count, some_of};
use ixbuild_core::tree::{CommitId, path};
use ixbuild_results::deliver::{BEHIND, ORIGINS, Origin, read_origins};
use ixbuild_results::export;
use ixbuild_sweep::snapshot::JobRef;
use ixbuild_validity::Revisions;
use ixbuild_validity::change::Change;
use ixbuild_validity::decisions::Decisions;
use ixbuild_validity::freshness::FreshnessChecker;
use ixbuild_validity::judge::{Decision, Verdict};
use rayon::prelude::*;

use super::{Importer, Pending, ProcessedBy, change_since, describe};
use crate::outputs::Files;
use crate::promote::{Destination, Outcome};

/// How many results are stored at once. Storing one mostly waits, for the disk to sync or for the shared store to answer.
const WRITERS: usize = 16;

/// The files below each `KEY/POINT` folder, or why they cannot be taken. Files above those folders are no job's.
fn read(folder: &Path) -> Result<BTreeMap<String, Result<Files, String>>> {
    let mut jobs = BTreeMap::new();
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry.context(|| format!("cannot read {}", folder.display()))?;
        let relative =
            path::from_os(entry.path().strip_prefix(folder).expect("the walk stays below its root"));
        match (relative.splitn(3, '/').collect::<Vec<_>>().as_slice(), entry.file_type()) {
            ([_, _], kind) if !kind.is_file() => _ = jobs.insert(relative.clone(), Ok(Files::new())),
            ([key, point, name], kind) if !kind.is_dir() => match jobs.get_mut(&format!("{key}/{point}")) {
                Some(Ok(files)) if kind.is_file() => _ = files.insert(name.to_string(), entry.into_path()),
                Some(files) if !kind.is_file() => *files = Err(format!("{name} is no plain file")),
                _ => {}
            },
            _ => {}
        }
    }
    Ok(jobs)
}

pub fn import(
    revisions: &Revisions,
    folder: &Path,
    measured: CommitId,
    to: &Destination,
    caller: &Env,
) -> Result<Outcome> {
    let folder = &if export::is_export(folder) { folder.join(export::OUTPUTS) } else { folder.to_owned() };
    let (found, workspace) = (read(folder)?, revisions.head.workspace);
    let repo = workspace.repo("importing results")?;
    let (commit, then) = (repo.commit(measured)?, workspace.base(measured, &revisions.head.config)?);
    then.config.unreadable.clone().map_or(Ok(()), Err)?;
    let all = then.jobs_of(|_| true).into_iter().map(|job| (then.job(job).id.as_str(), job));
    let jobs: BTreeMap<_, _> = all.filter(|(id, _)| found.contains_key(*id)).collect();
    if jobs.is_empty() {
        let (folder, folders) = (folder.display(), count(found.len(), "KEY/POINT folder"));
        return Err(Error::input(
            format!("{folder} holds {folders}, and none is a job of {}", measured.short()),
            "lay it out as `ixbuild run --out` does; `ixbuild plan --each --head REV` lists the jobs",
        ));
    }
    then.resolve(&Vec::from_iter(jobs.values().copied()))?;
    let (log, results, origins) =
        (load_changelog(&then.tree, true)?, revisions.index(to.store)?, read_origins(folder)?);

    // The commits at which ixbuild wrote these folders, each with the change from there to the measured one.
    let mut written_at = HashMap::new();
    for name in origins.values().filter_map(|origin| origin.commit.as_deref()) {
        if let Some(commit) = repo.try_resolve(name).filter(|_| !written_at.contains_key(name)) {
            written_at.insert(name, workspace.past(commit, &then.config.settings)?);
        }
    }
    let decisions = || Decisions::new(&then, &log.entries, None, results.clone());
    let importer = Importer::new(decisions(), to, caller)?;
    let changes =
        written_at.iter().map(|(&name, snapshot)| Ok((name, change_since(snapshot, decisions(), &results)?)));
    let changes: HashMap<_, _> = changes.collect::<Result<_>>()?;

    let mut all = Vec::new();
    for (id, files) in found {
        let prepare = || {
            let (&reference, files) = match (jobs.get(id.as_str()), files) {
                (None, _) => return Ok(Err(format!("{} has no such job", measured.short()))),
                (_, Err(why)) => return Ok(Err(why)),
                (_, Ok(files)) if files.is_empty() => return Ok(Err("it holds no file".to_owned())),
                (Some(reference), Ok(files)) => (reference, files),
            };
            let (job, resolved, content) = (then.job(reference), then.resolved(reference), describe(&files)?);
            // If every file has been replaced since, the folder's note is about other results.
            let origin = origins
                .get(&id)
                .filter(|origin| content.iter().any(|file| origin.files.contains(&file.blob)));
            let refusal = match origin {
                _ if !resolved.blockers.is_empty() => Some(resolved.blockers[0].to_string()),
                _ if folder.join(format!("{id}{BEHIND}")).exists() => {
                    Some(format!("{id}{BEHIND} says that it was behind when it was written"))
                }
                Some(origin) => {
                    let change = origin.commit.as_deref().and_then(|commit| changes.get(commit));
                    contradiction(origin, change, reference, &importer.then)?
                        .map(|why| format!("{ORIGINS} says that {why}"))
                }
                None => None,
            };
            let unknown = || {
                let content = serde_json::to_vec(&content).expect("files are plain data");
                super::provenance(&commit, &format!("import-{}", Digest::of(content).short(12)))
            };
            let source = origin.map_or_else(unknown, |origin| origin.provenance.clone());
            let processed_by = match origin.and_then(|origin| Some((origin.process?, &origin.commit))) {
                Some(((fingerprint, measurement), _))
                    if importer.then.later_job(job, Step::Process, measurement)?.1.fingerprint
                        != fingerprint =>
                {
                    ProcessedBy::OtherProcess
                }
                Some((_, commit)) if *commit != Some(measured.to_string()) => ProcessedBy::OtherCommit,
                _ => ProcessedBy::ThisCommit,
            };
            refusal.map_or_else(
                || importer.prepare(job, resolved, files, source, processed_by),
                |why| Ok(Err(why)),
            )
        };
        let pending = prepare()?;
        all.push((id, pending));
    }

    let (store, mut outcome) = (to.store, Outcome::default());
    let publish = |(id, pending): (String, Result<Pending, String>)| {
        Ok((id, pending.map_or_else(|why| Ok(Err(why)), |pending| pending.publish(store))?))
    };
    let writers = rayon::ThreadPoolBuilder::new().num_threads(WRITERS).build();
    let writers = writers.map_err(std::io::Error::other).context(|| "cannot start threads".to_owned())?;
    for (id, imported) in writers.install(|| all.into_par_iter().map(publish).collect::<Result<Vec<_>>>())? {
        outcome.note(id, false, imported);
    }
    Ok(outcome)
}

/// Why a result that ixbuild wrote out is not a fresh one of the measured commit, if it is not. `change` leads from the
/// commit at which it was written to the measured one.
fn contradiction(
    origin: &Origin,
    change: Option<&Change>,
    job: JobRef,
    then: &FreshnessChecker,
) -> Result<Option<String>> {
    if origin.is_behind {
        return Ok(Some("it was behind when it was written".to_owned()));
    }
    let has_fingerprint =
        |fingerprint| origin.fingerprint_version != manifest::VERSION || origin.fingerprint == fingerprint;
    if let Some((change, commit)) = change.zip(origin.commit.as_ref()) {
        let mut diff = change.diff.jobs(&[job])?.remove(0);
        if diff.before.as_ref().is_some_and(|before| has_fingerprint(before.fingerprint)) {
            let why = match change.judge(job, &mut diff)? {
                Verdict::Counts(used) if Decision::cover_of(&used) != Some(Cover::Deferral) => {
                    return Ok(None);
                }
                Verdict::NeedsRefresh(entry) => {
                    format!("refreshed by {}", then.decisions.ledger.entries[entry].label())
                }
                _ => some_of(diff.differences.iter().map(ToString::to_string), 3),
            };
            return Ok(Some(format!(
                "it is a result of {}, and since then: {why}",
                commit.get(..9).unwrap_or(commit)
            )));
        }
    }
    let why = "it was measured with other inputs, such as other code, uncommitted edits or other hardware";
    Ok((!has_fingerprint(then.head.resolved(job).fingerprint)).then(|| why.to_owned()))
}
