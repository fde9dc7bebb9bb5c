//! Rebuilds the tree that a stored job ran in, and analyses the job there by today's rules.
//!
//! The tree starts as the record's commit or, failing that, as the work tree. The kept inputs are laid over it,
//! and whatever analysis reaches that the job did not have is taken out. All else that the old manifest names is
//! verified. So the new manifest describes what was measured: where an old release left a file out of a job's
//! folder, the result stays stale while that file exists.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ixbuild_analysis::Worker;
use ixbuild_config as config;
use ixbuild_config::settings::Task;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, Step};
use ixbuild_core::manifest::{self, Manifest, ManifestEntry, Section};
use ixbuild_core::tree::{Kind, Tree};
use ixbuild_store::{Obstacle, Unreadable};

use super::stored_inputs::{Edits, StoredInputs, existing, state};
use ixbuild_observe::Mode;
use ixbuild_sweep::snapshot::{Snapshot, Workspace, steps};

/// How often files are taken out of one tree. Taking one out can lead analysis to another.
const MOST_ROUNDS: usize = 16;
const ACCEPT: &str = "accept";

/// The manifests, by today's rules, of records that name the same commit.
pub fn derive(workspace: &Workspace, records: &[StoredInputs]) -> Result<Vec<Result<Manifest, Obstacle>>> {
    let named = records.first().and_then(|first| first.record.provenance.commit.as_ref());
    let commit = named.zip(workspace.tree.repo()).and_then(|(commit, repo)| repo.try_resolve(commit));
    let committed = commit.map(|commit| workspace.tree.at(commit)).transpose()?;
    let lacking = Obstacle { commit: named.filter(|_| commit.is_none()).cloned(), ..Obstacle::default() };
    let mut outcomes = vec![Err(lacking); records.len()];
    for base in committed.iter().chain([&*workspace.tree]) {
        // Most records of a commit need no edit, and so share one analysis.
        let mut groups: HashMap<Edits, Vec<_>> = HashMap::new();
        for (index, stored_inputs) in records.iter().enumerate() {
            let rebuild = Rebuild { workspace, base, stored_inputs };
            match outcomes[index].is_err().then(|| rebuild.edits()) {
                Some(Ok(edits)) => groups.entry(edits).or_default().push((index, rebuild)),
                Some(Err(mismatch)) => mismatch.add_to(&mut outcomes[index], workspace)?,
                None => {}
            }
        }
        for round in 0..MOST_ROUNDS {
            for (edits, members) in std::mem::take(&mut groups) {
                let snapshot = members[0].1.snapshot(&edits);
                let mut analysing =
                    snapshot.as_ref().map(|snapshot| (snapshot, Worker::new(&snapshot.analyzer)));
                for (index, rebuild) in members {
                    let analysed = match &mut analysing {
                        Ok((snapshot, worker)) => rebuild.analyse(snapshot, worker, round),
                        Err(mismatch) => Err(mismatch.clone()),
                    };
                    match analysed {
                        Ok(Analysed::Done(manifest)) => outcomes[index] = Ok(manifest),
                        Ok(Analysed::Without(paths)) => {
                            let mut edits = edits.clone();
                            edits.extend(paths.into_iter().map(|path| (path, None)));
                            groups.entry(edits).or_default().push((index, rebuild));
                        }
                        Err(mismatch) => mismatch.add_to(&mut outcomes[index], workspace)?,
                    }
                }
            }
        }
    }
    Ok(outcomes)
}

/// Why a tree is not the one that was measured.
#[derive(Clone)]
enum Mismatch {
    /// With the files of the work tree whose change could mend that.
    Differs(String, Vec<String>),
    Unreadable(Unreadable),
}

impl Mismatch {
    fn in_settings(why: String) -> Self {
        Self::Differs(why, config::setting_files("configs").into())
    }

    fn of_input(path: &str) -> Self {
        Self::Differs(
            format!("its input {path} was not kept, and has changed or gone since"),
            vec![path.to_owned()],
        )
    }

    fn add_to(self, outcome: &mut Result<Manifest, Obstacle>, workspace: &Workspace) -> Result<()> {
        let Err(obstacle) = outcome else { return Ok(()) };
        let why = match self {
            Self::Unreadable(Unreadable::Failed(error)) => return Err(error),
            Self::Unreadable(Unreadable::Damaged(what)) => {
                obstacle.passing = true;
                what
            }
            Self::Differs(why, paths) => {
                obstacle.files.extend(paths.into_iter().map(|path| (path.clone(), state(workspace, &path))));
                why
            }
        };
        if obstacle.why.is_empty() {
            obstacle.why = why;
        }
        Ok(())
    }
}

impl From<Error> for Mismatch {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(diagnostic) => {
                Self::in_settings(format!("its settings cannot be read: {diagnostic}"))
            }
            // One commit that cannot be read, as in a partial clone, must not stop every command.
            Error::System { .. } => Self::Unreadable(Unreadable::Damaged(error.to_string())),
        }
    }
}

enum Analysed {
    Done(Manifest),
    /// It reaches these paths, which the job did not have.
    Without(BTreeSet<Arc<str>>),
}

struct Rebuild<'a> {
    workspace: &'a Workspace,
    base: &'a Tree,
    stored_inputs: &'a StoredInputs,
}

impl<'a> Rebuild<'a> {
    /// Whether the base's tracked files are surely those that the job had.
    fn is_exact(&self) -> bool {
        self.base.commit().is_some() && !self.stored_inputs.record.provenance.dirty
    }

    /// Whether the base's own word can be taken for a path.
    fn vouches_for(&self, path: &str) -> bool {
        self.is_exact() && self.base.node(path).is_some_and(|node| !node.ignored)
    }

    fn edits(&self) -> Result<Edits, Mismatch> {
        let (base, stored_inputs) = (self.base, self.stored_inputs);
        // Git may have converted a file on checkout, so even the commit's own are verified.
        for (path, entry) in stored_inputs.unkept() {
            if stored_inputs.is_in(base, path, entry) == Some(false) {
                return Err(Mismatch::of_input(path));
            }
        }
        let mut edits = stored_inputs.kept_edits(base);
        // Such a record keeps all of its settings, so any other did not exist.
        if stored_inputs.files.circumstances.is_some() {
            let is_later = |path: &String| {
                !stored_inputs.had(path) && base.node(path).is_some_and(|node| node.kind == Kind::File)
            };
            let settings =
                config::setting_files(ixbuild_sweep::load::configs_folder(base)).into_iter().filter(is_later);
            edits.extend(settings.map(|path| (path.into(), None)));
        }
        Ok(edits)
    }

    fn snapshot(&self, edits: &Edits) -> Result<Snapshot<'a>, Mismatch> {
        let overlay = self.stored_inputs.overlay(self.base, edits).map_err(Mismatch::Unreadable)?;
        Ok(self.workspace.measured(self.base.with(&overlay))?)
    }

    fn analyse(&self, snapshot: &Snapshot, worker: &mut Worker, round: usize) -> Result<Analysed, Mismatch> {
        let (stored_inputs, old) = (self.stored_inputs, &self.stored_inputs.manifest);
        let resolved = snapshot.analyse(worker, &stored_inputs.job())?;
        let mut new = resolved.manifest;
        // Earlier versions hashed `accept`. The result has passed this tree's only if that is the one that it ran with.
        let passed = old.setup.get(Section::Setting, ACCEPT).map(|entry| &*entry.value);
        new.accept.take_if(|_| passed != resolved.setup.task.accept.as_deref().map(str::trim));
        let was_one_step =
            snapshot.config.settings.has_preset_command && snapshot.config.preset.ran_with_processing(old);
        same_settings(old, &new, was_one_step)?;
        if old.version == 1 && launch_step_sets_variables(snapshot, &stored_inputs.job())? {
            return Err(Mismatch::in_settings(
                "it ran without variables that the workflow's launch step sets".to_owned(),
            ));
        }
        // Another tool ran an imported job, in a whole checkout.
        let had_all =
            stored_inputs.record.provenance.imported || stored_inputs.record.mode != Mode::HashedInputs;
        let lacked = stored_inputs.lacked(&new).filter(|path| !(had_all && self.vouches_for(path)));
        let lacked: BTreeSet<Arc<str>> = lacked.map(Arc::from).collect();
        if let Some(path) = lacked.first() {
            return match round + 1 < MOST_ROUNDS {
                true => Ok(Analysed::Without(lacked)),
                false => Err(Mismatch::Differs(format!("it ran without {path}"), Vec::new())),
            };
        }
        for (path, entry) in stored_inputs.unkept().filter(|(path, _)| !self.vouches_for(path)) {
            if stored_inputs.is_in(self.base, path, entry).is_none()
                && !new.files.entries().contains(entry)
                && !resolved.accept.iter().any(|accept| accept.part.entries().contains(entry))
            {
                return Err(Mismatch::of_input(path));
            }
        }
        // Settings that were not kept may have named further `inputs`.
        if !self.is_exact() && stored_inputs.files.circumstances.is_none() {
            let process = was_one_step
                .then(|| snapshot.analyse(worker, &steps::later_job(&stored_inputs.job(), Step::Process, 0)));
            let process = process.transpose()?;
            let manifests = [&new].into_iter().chain(process.iter().map(|process| &process.manifest));
            let mut reached: BTreeSet<_> = manifests.flat_map(existing).map(|(path, _)| path).collect();
            reached.extend(resolved.accept.iter().flat_map(|accept| accept.inputs()));
            if let Some((path, _)) = existing(old).find(|(path, _)| !reached.contains(path)) {
                return Err(Mismatch::in_settings(format!(
                    "the settings under which it read {path} were not kept"
                )));
            }
        }
        if stored_inputs.record.manifest.version == 1 && ran_without_gpus(stored_inputs) {
            return Err(Mismatch::Differs("Slurm was not asked for its GPUs".to_owned(), Vec::new()));
        }
        // Hardware is what the job ran on, not what this machine has.
        let is_hardware = |entry: &&ManifestEntry| entry.section == Section::Hardware;
        let setup = new.setup.entries().iter().filter(|entry| !is_hardware(entry));
        let hardware = old.setup.entries().iter().filter(is_hardware);
        let hardware =
            hardware.filter(|entry| ixbuild_observe::machine::counts_for(stored_inputs.record.step, entry));
        let setup: Vec<_> = setup.chain(hardware).cloned().collect();
        Ok(Analysed::Done(Manifest { setup: Arc::new(setup.into()), ..new }))
    }
}

/// Fails unless both have the same parameters, settings, variables and image. A preset's command and outputs may differ
/// for a job that `was_one_step` with its processing.
fn same_settings(old: &Manifest, new: &Manifest, was_one_step: bool) -> Result<(), Mismatch> {
    let is_left_out = |entry: &ManifestEntry| {
        entry.section == Section::Step
            || (entry.section, &*entry.name) == (Section::Setting, ACCEPT)
            || was_one_step && ["command", "outputs", "optional-outputs"].contains(&&*entry.name)
            || old.version <= 1 && [manifest::ENVIRONMENT, manifest::LAUNCH_STEP].contains(&&*entry.name)
    };
    let value = |entry: &ManifestEntry| match entry.section {
        // Version 1 sorted every list of globs.
        Section::Setting if old.version == 1 && entry.name.ends_with("outputs") => {
            Vec::from_iter(BTreeSet::from_iter(entry.value.lines())).join("\n").into()
        }
        _ => entry.value.clone(),
    };
    let values = |manifest: &Manifest| -> BTreeMap<_, _> {
        let setup = manifest.setup.entries().iter().filter(|entry| entry.section != Section::Hardware);
        let entries = manifest.own.entries().iter().chain(setup).filter(|entry| !is_left_out(entry));
        entries.map(|entry| ((entry.section, entry.name.clone()), value(entry))).collect()
    };
    let (old, new) = (values(old), values(new));
    match old.keys().chain(new.keys()).find(|key| old.get(key) != new.get(key)) {
        Some((section, name)) => {
            Err(Mismatch::in_settings(format!("no settings that are left have its {section} `{name}`")))
        }
        None => Ok(()),
    }
}

/// Release 0.1.0 gave a job only the literal `env:` of its workflow.
fn launch_step_sets_variables(snapshot: &Snapshot, job: &Job) -> Result<bool> {
    let task = &snapshot.setup(job)?.task;
    Ok(snapshot.env(job, task) != snapshot.env(job, &Task { launch: Default::default(), ..task.clone() }))
}

/// Release 0.1.0 asked for no GPU beside an option that only began like `--gres`.
fn ran_without_gpus(stored_inputs: &StoredInputs) -> bool {
    let slurm = stored_inputs.manifest.setup.get(Section::Hardware, "slurm");
    let words: Vec<_> = slurm.iter().flat_map(|entry| entry.value.split(' ')).map(str::to_owned).collect();
    stored_inputs.job().profile.gpus > 0
        && words.iter().any(|word| word.starts_with("--gres"))
        && !config::sbatch::asks_for_gpus(&words)
}
