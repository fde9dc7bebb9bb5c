//! Imports a folder that is laid out as `run --out` writes it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ixbuild_config::load_changelog;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::manifest;
use ixbuild_core::text::count;
use ixbuild_core::tree::{CommitId, path};
use ixbuild_store::{MeasurementId, Record, StoredFile};

use crate::promote::{Destination, Outcome};
use crate::provenance::draft_record;
use ixbuild_results::deliver::BEHIND;
use ixbuild_validity::Revisions;
use ixbuild_validity::invalidations::Invalidations;

/// A job's files, by their paths below its folder. A link or a device has no content to take.
type Files = Vec<(String, Option<PathBuf>)>;

/// What lies below each `KEY/POINT` folder. Files above those are no job's.
fn read(folder: &Path) -> Result<BTreeMap<String, Files>> {
    let mut jobs: BTreeMap<_, Files> = BTreeMap::new();
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry.context(|| format!("cannot read {}", folder.display()))?;
        let relative =
            path::from_os(entry.path().strip_prefix(folder).expect("the walk stays below its root"));
        match (relative.splitn(3, '/').collect::<Vec<_>>().as_slice(), entry.file_type()) {
            ([_, _], kind) if !kind.is_file() => _ = jobs.entry(relative.clone()).or_default(),
            ([key, point, name], kind) if !kind.is_dir() => {
                let file = (name.to_string(), kind.is_file().then(|| entry.path().to_owned()));
                jobs.entry(format!("{key}/{point}")).or_default().push(file);
            }
            _ => {}
        }
    }
    Ok(jobs)
}

fn describe(name: &str, file: &Path) -> Result<StoredFile> {
    let read = || {
        let (metadata, blob) = (file.metadata()?, Digest::of_reader(File::open(file)?)?);
        let executable = metadata.permissions().mode() & 0o100 != 0;
        std::io::Result::Ok(StoredFile { path: name.to_owned(), blob, size: metadata.len(), executable })
    };
    read().context(|| format!("cannot read {}", file.display()))
}

/// Takes each job's files as they are. The same files a second time change nothing, and other ones supersede them.
pub fn import(revisions: &Revisions, folder: &Path, measured: CommitId, to: &Destination) -> Result<Outcome> {
    let (found, workspace) = (read(folder)?, revisions.head.workspace);
    let commit = workspace.repo("importing results")?.commit(measured)?;
    let then = workspace.base(measured, &revisions.head.config)?;
    then.config.unreadable.clone().map_or(Ok(()), Err)?;
    let all = then.jobs_of(|_| true).into_iter().map(|job| (then.job(job).id.as_str(), job));
    let jobs: HashMap<_, _> = all.filter(|(id, _)| found.contains_key(*id)).collect();
    if jobs.is_empty() {
        let message = format!(
            "{} holds {}, and none is a job of {}",
            folder.display(),
            count(found.len(), "KEY/POINT folder"),
            measured.short()
        );
        return Err(Error::input(
            message,
            "lay it out as `ixbuild run --out` does; `ixbuild plan --each --head REV` lists the jobs",
        ));
    }
    let mut references: Vec<_> = jobs.values().copied().collect();
    references.sort();
    then.resolve(&references)?;
    let (log, results) = (load_changelog(&then.tree, true)?, revisions.index(to.store)?);
    let (invalidations, mut outcome) =
        (Invalidations::new(&then, &log, None, Default::default()), Outcome::default());
    for (id, files) in &found {
        let reference = match (jobs.get(id.as_str()), files.iter().find(|(_, file)| file.is_none())) {
            (None, _) => Err(format!("{} has no such job", measured.short())),
            (_, Some((name, _))) => Err(format!("{name} is no plain file")),
            _ if folder.join(format!("{id}{BEHIND}")).exists() => {
                Err(format!("{id}{BEHIND} says that it was measured before that commit"))
            }
            _ if files.is_empty() => Err("it holds no file".to_owned()),
            (Some(&job), _) => {
                then.resolved(job).blockers.first().map_or(Ok(job), |fault| Err(fault.to_string()))
            }
        };
        let (job, resolved) = match reference {
            Ok(reference) => (then.job(reference), then.resolved(reference)),
            Err(why) => {
                outcome.refused.push((id.clone(), why));
                continue;
            }
        };
        let files: Vec<_> = files.iter().filter_map(|(name, file)| Some((name, file.as_ref()?))).collect();
        let outputs = files.iter().map(|(name, file)| describe(name, file)).collect::<Result<Vec<_>>>()?;
        let content = serde_json::to_vec(&(resolved.fingerprint, &outputs)).expect("files serialise");
        let run = format!("import-{}", Digest::of(content).short(12));
        // An import has no duration, and ranks by its commit's time. It never outranks what ixbuild measured later.
        let earlier = results.with_fingerprint(resolved.fingerprint).filter(|own| own.name.duration_ms == 0);
        let earlier = Vec::from_iter(earlier.map(|stored| stored.name));
        let follows = earlier.iter().map(|name| name.rank).max();
        let replaces = earlier.iter().map(MeasurementId::from).collect();
        let draft = || {
            let record = draft_record(
                to.store,
                &then,
                &invalidations,
                job,
                resolved,
                super::provenance(&commit, &run, String::new()),
            )?;
            Ok(Record { follows, replaces, outputs, ..record })
        };
        let fill = |record: &mut Record| {
            for (output, (_, file)) in record.outputs.iter().zip(&files) {
                if to.store.own.put_file(file, manifest::VERSION)? != output.blob {
                    return Err(Error::input(
                        format!("{} changed while it was read", file.display()),
                        "import it again",
                    ));
                }
            }
            Ok(())
        };
        outcome.note(id.clone(), false, to.import(draft, fill)?);
    }
    Ok(outcome)
}
