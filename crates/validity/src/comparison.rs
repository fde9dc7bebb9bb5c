//! One job on both sides of a change: what differs, which edits cause that, and whether entries cover them.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, Entry};
use ixbuild_config::settings;
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::manifest::{self, Difference, ManifestEntry, Part, Section};
use ixbuild_core::tree::{Tree, path};

use crate::carry::{Chain, Replay, Step, Subject, is_replaced};
use crate::change::{Change, ChangeKind, Impact};
use ixbuild_sweep::snapshot::Resolved;

type Steps<'a> = Rc<[(&'a Entry, Rc<Step>)]>;

pub struct JobDiff<'c, 'a> {
    change: &'c Change<'a>,
    replay: Replay<'a>,
    /// The trees, with no file hidden.
    before: Arc<Tree>,
    after: Tree,
    edited: Cache<(), Rc<BTreeSet<Arc<str>>>>,
    steps: Cache<(), Steps<'a>>,
}

/// Drops the differences that only follow from others: a parameter that changes leads a job through other lines of a
/// file that nobody edited.
pub fn keep_causes(differences: &mut Vec<Difference>, is_edited: impl Fn(&str) -> bool) {
    let is_cause = |difference: &Difference| {
        difference.entry.section.is_observed() || difference.entry.path().is_none_or(&is_edited)
    };
    if differences.iter().any(is_cause) {
        differences.retain(is_cause);
    }
}

/// A waived edit is the least likely reason for anything.
pub fn put_waived_last<'e>(differences: &mut [Difference], entries: impl IntoIterator<Item = &'e Entry>) {
    let waivers = entries.into_iter().filter(|entry| entry.cover == Some(Cover::Waiver));
    let waived: HashSet<&str> = waivers.flat_map(|entry| &entry.pins).map(|pin| &*pin.path).collect();
    differences.sort_by_key(|own| own.entry.path().is_some_and(|path| waived.contains(path)));
}

impl<'c, 'a> JobDiff<'c, 'a> {
    pub fn of(change: &'c Change<'a>) -> Self {
        Self {
            change,
            replay: Replay::new(change.after, change.results),
            before: Arc::new(change.before.tree.hiding(&[])),
            after: change.after.tree.hiding(&[]),
            edited: Cache::default(),
            steps: Cache::default(),
        }
    }

    /// Fills in all that follows from the job's two sides.
    pub fn fill(&self, impact: &mut Impact, job: &Job, now: &Resolved) -> Result<()> {
        let Some(before) = impact.before.clone() else { return Ok(()) };
        let Change { before: earlier, after: later, entries, .. } = self.change;
        let mut observed = self.change.observed(job, [now, &before], true)?;
        let mut differences = now.manifest.since(&before.manifest);
        if differences.iter().any(|own| own.entry.is_guess) && self.change.is_unaffected(job, [now, &before])
        {
            (observed, differences) = (Vec::new(), Vec::new());
        }
        let is_edited = |part: &Arc<Part>| !later.observed_edits(earlier, job, now, part).is_empty();
        let outputs = |side, resolved| self.replay.builds.outputs(side, job, resolved);
        impact.is_built_alike = now.build.is_some()
            && now.manifest.differs_only_in_build(&before.manifest)
            && (!differences.is_empty() || observed.iter().any(is_edited))
            && !outputs(later, now).is_disjoint(&outputs(earlier, &before));
        if impact.is_built_alike {
            (observed, differences) = (self.change.observed(job, [now, &before], false)?, Vec::new());
        }
        let is_families = |own: &Difference| {
            own.entry.section == Section::Hardware && *own.entry.name == *manifest::FAMILIES
        };
        let mut removal = None;
        if let Some(position) = differences.iter().position(is_families)
            && now.setup.families.iter().all(|family| before.setup.families.contains(family))
            && let Some(narrowed) = self.replay.resolve(job, &self.before, None)?
        {
            // Only what happens to the remaining nodes is a change that needs an entry.
            removal = Some(differences.swap_remove(position));
            // A cluster's facts have names that start with its own.
            let cluster =
                |entry: &ManifestEntry| entry.name.split_once(' ').map(|(cluster, _)| cluster.to_owned());
            let remaining: HashSet<_> = now.manifest.own.entries().iter().filter_map(cluster).collect();
            let is_of_lost_cluster = |entry: &ManifestEntry| {
                entry.section == Section::Hardware
                    && cluster(entry).is_some_and(|own| !remaining.contains(&own))
            };
            differences.retain(|own| !own.entry.section.is_file() && !is_of_lost_cluster(&own.entry));
            let in_files = now.manifest.since(&narrowed.manifest).into_iter();
            differences.extend(in_files.filter(|difference| difference.entry.section.is_file()));
        }
        let mut seen = HashSet::new();
        let read = observed.iter().flat_map(|part| later.observed_edits(earlier, job, now, part));
        differences.extend(read.filter(|edit| seen.insert((edit.entry.section, edit.entry.name.clone()))));
        if differences.is_empty() {
            impact.status = if removal.is_some() { ChangeKind::Changed } else { ChangeKind::Unchanged };
            (impact.accounted, impact.differences) =
                (impact.accounted || removal.is_some(), Vec::from_iter(removal));
            return Ok(());
        }
        impact.status = ChangeKind::Changed;
        let is_of_workflow = |own: &Difference| matches!(own.entry.section, Section::Env | Section::Setting);
        impact.is_coverable =
            differences.iter().all(|own| own.entry.section.is_file() || is_of_workflow(own))
                && !differences.iter().any(|own| is_replaced(&own.entry, &own.now))
                && later.runs_alike_under(job, &earlier.config.settings)?;

        let mut edited = self
            .edited
            .get((), || self.after.edited_files(&self.before).map(BTreeSet::from_iter).map(Rc::new))?;
        let is_outweighed = impact.declared || entries.iter().any(|entry| entry.outweighs_waiver(job));
        if impact.is_coverable && !is_outweighed && entries.iter().any(|entry| entry.cover.is_some()) {
            let all = self.steps.get((), || self.change.steps().map(Rc::from))?;
            let steps = |most: Cover| {
                let own =
                    all.iter().filter(|(entry, _)| entry.cover <= Some(most) && entry.covers(job, true));
                Chain { steps: own.map(|(_, step)| step.clone()).collect(), in_flight: 0 }
            };
            let (waivers, both) = (steps(Cover::Waiver), steps(Cover::Deferral));
            let subject = Subject::new(later, (job, now), &before.manifest, &observed);
            let chains =
                [&waivers].into_iter().chain((both.steps.len() > waivers.steps.len()).then_some(&both));
            let mut carried =
                chains.filter_map(|steps| self.replay.carry(&subject, &self.before, steps).transpose());
            impact.carried = carried.next().transpose()?.unwrap_or_default();
            impact.accounted |= !impact.carried.is_empty();
            if impact.carried.is_empty() && !both.steps.is_empty() {
                let furthest = self.replay.furthest(&subject, &self.before, &both.steps)?;
                let is_left = |path: &&Arc<str>| {
                    subject.depends_on(path)
                        && !self.after.has_same_version(&furthest, path).is_ok_and(|same| same)
                };
                edited = Rc::new(edited.iter().filter(is_left).cloned().collect());
            }
        }
        impact.files = self.files_behind(&differences, &before, &edited);
        keep_causes(&mut differences, |path| {
            impact.files.iter().any(|file| path::below(file, path).is_some())
        });
        put_waived_last(&mut differences, entries.iter().copied());
        impact.differences = differences;
        Ok(())
    }

    fn files_behind(
        &self,
        differences: &[Difference],
        before: &Resolved,
        edited: &BTreeSet<Arc<str>>,
    ) -> BTreeSet<Arc<str>> {
        let Change { before: earlier, after: later, .. } = self.change;
        let mut files = BTreeSet::new();
        for Difference { entry, .. } in differences {
            // A function may have moved from another file.
            let was = before.manifest.files.get(entry.section, &entry.name);
            for path in [Some(entry), was].into_iter().flatten().filter_map(|own| own.path()) {
                files.extend(edited.get(path).cloned());
                if matches!(
                    entry.section,
                    Section::Present
                        | Section::Absent
                        | Section::Listing
                        | Section::Importable
                        | Section::Exists
                        | Section::Module
                ) {
                    let comes_or_goes = |file: &&Arc<str>| {
                        (path::below(file, if path == "." { "" } else { path }).is_some()
                            || entry.section == Section::Module
                                && file.strip_prefix(path).is_some_and(|rest| rest.starts_with('.')))
                            && self.before.version(file).is_some() != self.after.version(file).is_some()
                    };
                    files.extend(edited.iter().filter(comes_or_goes).cloned());
                }
            }
            if matches!(entry.section, Section::Env | Section::Setting) {
                files.extend(later.workflows().filter_map(|file| edited.get(&*file).cloned()));
            }
        }
        // An edit can change a job's effects without changing which commands it reaches.
        if files.is_empty() && differences.iter().any(Difference::is_of_effects) {
            let scripts =
                before.manifest.files.entries().iter().filter(|entry| entry.section == Section::Script);
            files.extend(scripts.filter_map(|entry| edited.get(entry.path()?).cloned()));
        }
        if !earlier.config.settings.counts_files_as(&later.config.settings) {
            files.extend(edited.get(settings::PATH).cloned());
        }
        files
    }
}
