//! Relabelling: an entry says that a parameter's new value only describes what already ran.
//!
//! The entry pins each job by a digest of its parameters before and after. A result that has not seen the entry then has the
//! new parameters in truth. So after `offload: none -> dram` it counts for the job with `dram`, and no longer for one with
//! `none`. A result that has seen the entry means what it says.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ixbuild_analysis::{EffectLine, Worker};
use ixbuild_config::changelog::{Cover, Entry, Pin};
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Job, Params};
use ixbuild_core::manifest::{Difference, ENVIRONMENT, ManifestEntry, Section};
use ixbuild_core::tree::content_id;
use ixbuild_sweep::keys;
use ixbuild_sweep::snapshot::{Resolved, Snapshot};

use crate::judge::Decision;
use crate::ledger::Unseen;

/// What a pin holds of a job's parameters.
pub fn label(params: &Params) -> String {
    content_id(job::digest_of(params, &[]), false)
}

/// The names of the parameters in which two jobs differ.
pub fn differing<'p>(one: &'p Params, other: &'p Params) -> BTreeSet<&'p str> {
    let text = |params: &'p Params, name: &str| params.get(name).map(job::text_of);
    one.keys()
        .chain(other.keys())
        .map(String::as_str)
        .filter(|name| text(one, name) != text(other, name))
        .collect()
}

/// A job of today, with the parameters that it had before it was relabelled.
pub struct Former {
    pub job: Job,
    pub resolved: Arc<Resolved>,
}

/// The pins of all relabelling entries, each with its entry's position, oldest first.
pub struct Relabellings<'a> {
    entries: Vec<&'a Entry>,
    by_before: HashMap<&'a str, Vec<(usize, &'a Pin)>>,
    by_after: HashMap<&'a str, Vec<(usize, &'a Pin)>>,
}

impl<'a> Relabellings<'a> {
    pub fn new(entries: &[&'a Entry]) -> Self {
        let mut all = Self { entries: entries.to_vec(), by_before: HashMap::new(), by_after: HashMap::new() };
        for (position, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.cover.is_some()) {
            for pin in &entry.relabelled {
                all.by_before.entry(&pin.before).or_default().push((position, pin));
                all.by_after.entry(&pin.after).or_default().push((position, pin));
            }
        }
        all
    }

    pub fn is_empty(&self) -> bool {
        self.by_after.is_empty()
    }

    /// The entries that make a measurement with the parameters `measured` one of `job`, if the unseen ones do. None is needed
    /// where they are the job's own and no entry has relabelled them.
    pub fn leading_to(&self, job: &Job, measured: &Params, unseen: &Unseen) -> Option<Vec<Decision>> {
        let (mut now, mut used) = (label(measured), Vec::<usize>::new());
        while let Some((position, pin)) = (self.by_before.get(&*now).into_iter().flatten())
            .find(|(position, _)| unseen.has(*position) && used.last() < Some(position))
        {
            now.clone_from(&pin.after);
            used.push(*position);
        }
        let is_listed = |name: &&str| used.iter().any(|&position| self.entries[position].relabels(name));
        (now == label(&job.params) && differing(measured, &job.params).iter().all(is_listed))
            .then(|| used.into_iter().map(|position| Decision::Entry(Cover::Waiver, position)).collect())
    }

    /// The pins that lead to a job, newest first. Each holds an id that it had.
    pub fn pins_of(&self, job: &Job) -> Vec<&'a Pin> {
        let mut found = Vec::new();
        let mut pending = Vec::from_iter((!self.is_empty()).then(|| (label(&job.params), usize::MAX)));
        while let Some((now, later)) = pending.pop() {
            for &(position, pin) in self.by_after.get(&*now).into_iter().flatten().rev() {
                if position < later && !found.contains(&pin) {
                    found.push(pin);
                    pending.push((pin.before.clone(), position));
                }
            }
        }
        found
    }
}

impl Former {
    /// `job` as it would be today with an earlier id and earlier parameters, or why the difference is more than a label.
    pub fn of(
        head: &Snapshot,
        (job, resolved): (&Job, &Resolved),
        (id, params): (job::JobId, Params),
    ) -> Result<Result<Self, String>> {
        let earlier = Job { id, ..keys::with_params(job, params) };
        let place = |job: &Job| (job.runner().to_owned(), job.profile.gpus, job.profile.nodes);
        if earlier.image() != job.image() || place(&earlier) != place(job) {
            return Ok(Err("its image, its runner or its GPUs change".to_owned()));
        }
        let then = head.resolve_other(&mut Worker::new(&head.analyzer), &earlier)?;
        let differences = resolved.manifest.since(&then.manifest);
        let is_label = |Difference { entry, .. }: &&Difference| {
            entry.section == Section::Parameter || *entry.name == *ENVIRONMENT
        };
        if let Some(other) = differences.iter().find(|change| !is_label(change) && !change.is_of_effects()) {
            return Ok(Err(other.to_string()));
        }
        let steps = |job: &Job, resolved: &Resolved| {
            Vec::from_iter(resolved.shared_steps().map(|step| (*step.job).clone()).chain([job.clone()]))
        };
        if resolved.manifest.files.digest() != then.manifest.files.digest() {
            for (old, new) in steps(&earlier, &then).iter().zip(&steps(job, resolved)) {
                if let Some(effect) = other_effect(head, [old, new])? {
                    return Ok(Err(format!("its scripts act on the value, as in `{effect}`")));
                }
            }
        }
        if let Some((file, variable)) = program_that_reads(head, [&earlier, job], resolved) {
            return Ok(Err(format!("{file} names {variable}, and may act on it")));
        }
        Ok(Ok(Self { job: earlier, resolved: then }))
    }
}

/// A file of a job that names a variable in which two jobs differ, and that is no shell, so analysis cannot tell what it does with it.
fn program_that_reads<'r>(
    head: &Snapshot,
    jobs: [&Job; 2],
    resolved: &'r Resolved,
) -> Option<(&'r str, String)> {
    let [old, new] = jobs.map(|job| head.env(job, &resolved.setup.task));
    let changed =
        Vec::from_iter(new.keys().chain(old.keys()).filter(|name| old.get(*name) != new.get(*name)));
    let is_program = |entry: &&ManifestEntry| matches!(entry.section, Section::Python | Section::File);
    resolved.manifest.files.entries().iter().filter(is_program).filter_map(ManifestEntry::path).find_map(
        |path| {
            let text =
                String::from_utf8_lossy(head.tree.content(head.tree.node(path)?).ok()?.bytes.as_ref()?);
            let mut words = text.split(|char: char| !char.is_alphanumeric() && char != '_');
            Some((path, words.find(|word| changed.iter().any(|name| name == word))?.to_owned()))
        },
    )
}

/// The first effect in which two jobs differ, apart from exports of the variables that they start with different values of.
fn other_effect(head: &Snapshot, jobs: [&Job; 2]) -> Result<Option<String>> {
    let [old_env, new_env] = jobs.map(|job| head.setup(job).map(|setup| head.env(job, &setup.task)));
    let (old_env, new_env) = (old_env?, new_env?);
    let exports_label = |line: &EffectLine| {
        line.export().is_some_and(|(name, value)| {
            let values = [&old_env, &new_env].map(|env| env.get(name).map(String::as_str));
            values[0] != values[1] && values.contains(&Some(value))
        })
    };
    let [old, new] = jobs.map(|job| {
        let lines = head.effects(job)?.into_iter().flat_map(|(_, lines)| lines);
        Ok(Vec::from_iter(lines.filter(|line| !exports_label(line)).map(|line| line.words.join(" "))))
    });
    let (old, new): (Result<Vec<_>>, Result<Vec<_>>) = (old, new);
    let (old, new) = (old?, new?);
    let at = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    Ok(new.get(at).or(old.get(at)).map(|effect| ixbuild_core::text::clip(effect, 100)))
}
