//! Takes the results of a run that InferenceX's own workflow made, where they are valid today.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use ixbuild_analysis::Analyzer;
use ixbuild_config::changelog::Cover;
use ixbuild_config::load_changelog;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{Job, Scenario};
use ixbuild_core::text::some_of;
use ixbuild_core::tree::{Commit, CommitId};
use ixbuild_inferencex::artifacts::{self, Content, Measured};
use ixbuild_store::{Namespace, Record, StoredFile, short_hash};

use crate::promote::{Destination, Outcome};
use crate::provenance::draft_record;
use ixbuild_sweep::snapshot::{JobRef, Snapshot};
use ixbuild_validity::carry::Carried;
use ixbuild_validity::invalidations::Invalidations;
use ixbuild_validity::verdict::VerifyLevel;
use ixbuild_validity::{Revisions, route};

pub struct Import<'a> {
    /// As `gh run download` wrote it.
    pub folder: &'a Path,
    pub run: &'a str,
    /// The commit that ran or, with `merged_into`, the pull request's head.
    pub measured: CommitId,
    /// The base branch's tip when GitHub made its trial merge.
    pub merged_into: Option<CommitId>,
    /// The caller vouches that a pull request's agentic jobs were not shortened.
    pub full_length: bool,
}

/// What the base branch added to a trial merge.
struct TrialMerge<'a> {
    fork: Snapshot<'a>,
    tip: Snapshot<'a>,
    /// The pull request's head, with the base branch's version of each file that it changed.
    merged: Analyzer,
}

impl TrialMerge<'_> {
    /// Why the merge may have given this job other inputs than the pull request's head did.
    fn doubt(&self, head: &Snapshot, reference: JobRef) -> Result<Option<String>> {
        let (job, resolved) = (head.job(reference), head.resolved(reference));
        if let Some(path) = resolved.analyses().find_map(|own| self.merged.changed_path(own)) {
            return Ok(Some(format!("the base branch changed {path}")));
        }
        let state = |snapshot: &Snapshot| {
            let rows: Vec<_> = snapshot
                .config
                .key(&job.key)
                .iter()
                .flat_map(|key| key.jobs())
                .map(|job| job.identity())
                .collect();
            let pin = job.image().and_then(|image| snapshot.config.pins.digest(image)).map(str::to_owned);
            Ok::<_, Error>((rows, pin, snapshot.setup(job)?))
        };
        Ok((state(&self.fork)? != state(&self.tip)?)
            .then(|| "the base branch changed its key, runner or workflow".to_owned()))
    }
}

fn is_trial_merge(commit: &Commit) -> bool {
    let sides = commit.subject.strip_prefix("Merge ").and_then(|rest| rest.split_once(" into "));
    sides.is_some_and(|(head, base)| commit.parents.iter().map(ToString::to_string).eq([base, head]))
}

pub fn import(revisions: &Revisions, import: &Import, to: &Destination) -> Result<Outcome> {
    let (head, workspace) = (&revisions.head, revisions.head.workspace);
    let repo = workspace.repo("importing a run")?;
    let commit = repo.commit(import.measured)?;
    let past = |id| workspace.past(id, &head.config.settings);
    let tip = head.tree.commit().map_or_else(|| repo.resolve("HEAD"), Ok)?;
    let from_pull = import.merged_into.is_some() || is_trial_merge(&commit);
    if !from_pull
        && !repo
            .history(repo.default_base().unwrap_or(tip))
            .map_while(Result::ok)
            .any(|own| own.id == commit.id)
    {
        let message = format!(
            "{} is not on the base branch, and a pull request's run measures GitHub's trial merge, not its head",
            commit.id.short()
        );
        return Err(Error::input(
            message,
            "give that merge as --measured, or the base branch's tip at the time as --merged-into",
        ));
    }
    let then = past(commit.id)?;
    let merge = import.merged_into.map(|tip| {
        let fork = repo.merge_base(tip, commit.id)?.ok_or_else(|| {
            Error::input(
                "--merged-into shares no history with --measured",
                "name a commit of the base branch",
            )
        })?;
        let (fork, tip) = (past(fork)?, past(tip)?);
        let edit = |path: Arc<str>| (path.clone(), tip.tree.version(&path));
        let merged = then.tree.with(&fork.tree.edited_files(&tip.tree)?.into_iter().map(edit).collect());
        Ok::<_, Error>(TrialMerge { merged: then.analyzer.on(Arc::new(merged)), fork, tip })
    });
    let merge = merge.transpose()?;
    let log = load_changelog(&then.tree, true)?;
    let (seen, today) = (
        Invalidations::new(&then, &log, None, Default::default()),
        revisions.freshness(Default::default(), VerifyLevel::Quick),
    );
    let (unseen, tree) =
        (today.invalidations.unseen_by(seen.entry_ids()), today.invalidations.origins.tree(Some(commit.id))?);

    let all = then.jobs_of(|_| true);
    let setups = all.iter().map(|&job| then.setup(then.job(job))).collect::<Result<Vec<_>>>()?;
    let jobs: Vec<_> = all.iter().zip(&setups).map(|(&job, setup)| (then.job(job), &setup.task)).collect();
    let (measured, refused) = artifacts::read(
        import.folder,
        &jobs,
        &recipe_fingerprints(&then, &all)?,
        &then.tree,
        &then.config.runners,
    )?;
    let mut outcome = Outcome { refused, ..Outcome::default() };
    then.resolve(&measured.iter().map(|found| all[found.job]).collect::<Vec<_>>())?;
    let by_row: HashMap<_, _> =
        head.jobs_of(|_| true).into_iter().map(|job| (head.job(job).identity(), job)).collect();
    let successor = |job: &Job| head.counterpart(job).or_else(|| by_row.get(&job.identity()).copied());
    head.resolve(
        &measured.iter().filter_map(|found| successor(then.job(all[found.job]))).collect::<Vec<_>>(),
    )?;

    for Measured { job, files, machine } in measured {
        let reference = all[job];
        let (job, resolved) = (then.job(reference), then.resolved(reference));
        let id = job.id.to_string();
        let Some((job_now, now)) = successor(job).map(|now| (head.job(now), &**head.resolved(now))) else {
            outcome.refused.push((id, "there is no such job any more".to_owned()));
            continue;
        };
        let when = route::Measured { unseen: &unseen, key: &job.key, commits: vec![commit.id] };
        let carried = match now.fingerprint == resolved.fingerprint {
            true => Some(Vec::new()),
            false => today.carrier.carry_from(
                &today.invalidations,
                (job_now, now),
                (&tree, &resolved.manifest),
                &when,
            )?,
        };
        let doubt = merge.as_ref().map(|merge| merge.doubt(&then, reference)).transpose()?.flatten();
        let objection = if carried.is_none() {
            Some(some_of(now.manifest.since(&resolved.manifest).iter().map(ToString::to_string), 3))
        } else if from_pull && job.scenario == Scenario::AgenticCoding && !import.full_length {
            Some("its rows do not say whether the `agentx-fast` label shortened it; pass --full-length if it did not".to_owned())
        } else if let Some(doubt) = doubt {
            Some(format!("what the trial merge measured cannot be established: {doubt}"))
        } else if let Some(entry) = today.invalidations.refresh_among(&unseen, job_now, short_hash(&id))? {
            Some(format!("refreshed by {}", revisions.changelog.entries[entry].label()))
        } else {
            to.objection(now)
        };
        let draft = || {
            draft_record(
                to.store,
                &then,
                &seen,
                job,
                resolved,
                super::provenance(&commit, import.run, machine),
            )
        };
        let fill = |record: &mut Record| {
            for (path, content) in files {
                let (blob, size) = store(&content, &to.store.own)?;
                record.outputs.push(StoredFile { path, blob, size, executable: false });
            }
            Ok(())
        };
        let is_behind = Carried::cover_of(&carried.unwrap_or_default()) == Some(Cover::Deferral);
        outcome.note(id, is_behind, objection.map_or_else(|| to.import(draft, fill), |why| Ok(Err(why)))?);
    }
    Ok(outcome)
}

/// By position in `jobs`. With the caller's consent they come from the measured tree's own code, which the run used.
fn recipe_fingerprints(then: &Snapshot, jobs: &[JobRef]) -> Result<BTreeMap<usize, String>> {
    let own = |(index, &job)| Some((index, then.identifying_variable(then.job(job))?.1));
    let own: BTreeMap<usize, _> = jobs.iter().enumerate().filter_map(own).collect();
    if own.is_empty() || !then.workspace.allows_generator() {
        return Ok(own);
    }
    let rows: Vec<_> = own.keys().map(|&index| &then.job(jobs[index]).params).collect();
    let theirs = ixbuild_sweep::preset::recipe_fingerprints(&then.tree, &rows)?;
    Ok(theirs.map(|theirs| own.keys().copied().zip(theirs).collect()).unwrap_or(own))
}

/// Gives the blob and its size.
fn store(content: &Content, namespace: &Namespace) -> Result<(Digest, u64)> {
    match content {
        Content::Row(row) => {
            let bytes = serde_json::to_vec(row).expect("a row is JSON");
            Ok((namespace.put_bytes(&bytes)?, bytes.len() as u64))
        }
        Content::File(file) => {
            let size = file.metadata().context(|| format!("cannot read {}", file.display()))?.len();
            Ok((namespace.put_file(file, ixbuild_core::manifest::VERSION)?, size))
        }
    }
}
