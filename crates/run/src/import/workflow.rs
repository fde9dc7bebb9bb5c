//! Takes the results of a run that InferenceX's own workflow made, where they are valid today.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use ixbuild_analysis::Analyzer;
use ixbuild_config::changelog::Cover;
use ixbuild_config::load_changelog;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{Env, Job, Scenario};
use ixbuild_core::text::some_of;
use ixbuild_core::tree::{Commit, CommitId};
use ixbuild_inferencex::artifacts::{self, Content, Measured};
use ixbuild_store::Provenance;
use ixbuild_sweep::snapshot::{JobRef, Snapshot};
use ixbuild_validity::Revisions;
use ixbuild_validity::decisions::Decisions;
use ixbuild_validity::judge::{Decision, Verdict};

use super::{Importer, change_since};
use crate::outputs::Files;
use crate::promote::{Destination, Outcome};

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
        if let Some(path) = resolved.analyses().find_map(|analysis| self.merged.changed_path(analysis)) {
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

pub fn import(revisions: &Revisions, import: &Import, to: &Destination, caller: &Env) -> Result<Outcome> {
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
            .any(|landed| landed.id == commit.id)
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
    let (log, results) = (load_changelog(&then.tree, true)?, revisions.index(to.store)?);
    let change = change_since(&then, revisions.decisions(results.clone()), &results)?;
    let decisions = Decisions::new(&then, &log.entries, None, results.clone());
    let importer = Importer::new(decisions, to, caller)?;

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
        let Some(today) = successor(job) else {
            outcome.refused.push((id, "there is no such job any more".to_owned()));
            continue;
        };
        let mut diff = change.diff.job(today, Some(reference))?;
        let verdict = change.judge(today, &mut diff)?;
        let doubt = merge.as_ref().map(|merge| merge.doubt(&then, reference)).transpose()?.flatten();
        let refusal = match (&verdict, doubt) {
            (Verdict::InputsChanged, _) => Some(some_of(diff.differences.iter().map(ToString::to_string), 3)),
            _ if from_pull && job.scenario == Scenario::AgenticCoding && !import.full_length => {
                Some("its rows do not say whether the `agentx-fast` label shortened it; pass --full-length if it did not".to_owned())
            }
            (_, Some(doubt)) => Some(format!("what the trial merge measured cannot be established: {doubt}")),
            (Verdict::NeedsRefresh(entry), _) => Some(format!("refreshed by {}", revisions.changelog.entries[*entry].label())),
            (Verdict::Counts(_), _) => to.refusal(head.resolved(today)),
        };
        let store = || {
            let rows = tempfile::tempdir().context(|| "cannot make a temporary folder".to_owned())?;
            let source = Provenance { machine, ..super::provenance(&commit, import.run) };
            let files = as_files(files, rows.path())?;
            let pending = importer.prepare(job, resolved, files, source, super::ProcessedBy::ThisCommit)?;
            pending.map_or_else(|why| Ok(Err(why)), |pending| pending.publish(to.store))
        };
        let is_behind =
            matches!(&verdict, Verdict::Counts(used) if Decision::cover_of(used) == Some(Cover::Deferral));
        outcome.note(id, is_behind, refusal.map_or_else(store, |why| Ok(Err(why)))?);
    }
    Ok(outcome)
}

/// By position in `jobs`. With the caller's consent they come from the measured tree's own code, which the run used.
fn recipe_fingerprints(then: &Snapshot, jobs: &[JobRef]) -> Result<BTreeMap<usize, String>> {
    let restated = |(index, &job)| Some((index, then.identifying_variable(then.job(job))?.1));
    let ours: BTreeMap<usize, _> = jobs.iter().enumerate().filter_map(restated).collect();
    if ours.is_empty() || !then.workspace.allows_generator() {
        return Ok(ours);
    }
    let rows: Vec<_> = ours.keys().map(|&index| &then.job(jobs[index]).params).collect();
    let theirs = ixbuild_sweep::preset::recipe_fingerprints(&then.tree, &rows)?;
    Ok(theirs.map(|theirs| ours.keys().copied().zip(theirs).collect()).unwrap_or(ours))
}

/// Writes each row to a file in `folder`.
fn as_files(contents: impl IntoIterator<Item = (String, Content)>, folder: &Path) -> Result<Files> {
    let file = |(number, (name, content)): (usize, (String, Content))| match content {
        Content::File(file) => Ok((name, file)),
        Content::Row(row) => {
            let (file, bytes) =
                (folder.join(number.to_string()), serde_json::to_vec(&row).expect("a row is JSON"));
            std::fs::write(&file, bytes).context(|| format!("cannot write {}", file.display()))?;
            Ok((name, file))
        }
    };
    contents.into_iter().enumerate().map(file).collect()
}
