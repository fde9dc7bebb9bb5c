//! Whether a job has a valid result and, if not, why. Running, planning and explaining all use this one answer.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use ixbuild_analysis::Worker;
use ixbuild_config::changelog::Cover;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::limits;
use ixbuild_core::manifest::{Difference, ManifestEntry, Section};
use ixbuild_core::tree::path;
use ixbuild_store::{Derived, Index, Loaded, Pair, Stored, Unreadable};
use jiff::Timestamp;

use crate::carrier::Carrier;
use crate::carry::Carried;
use crate::comparison::{keep_causes, put_waived_last};
use crate::invalidations::Invalidations;
use crate::outside;
use crate::replaced::Replaced;
use ixbuild_sweep::snapshot::{JobRef, Resolved};

/// How many of a job's newest measurements are searched for one that did not use the files which have changed.
pub(super) const UNAFFECTED_RESULTS: usize = 16;
/// How many of a job's newest results are compared with it, to explain why none is valid.
const COMPARED_RESULTS: usize = 8;
const MOST_OUTSIDE_LINES: usize = 5;

#[derive(Clone)]
pub struct Valid {
    pub stored: Stored,
    /// The decisions that carried it here, oldest first, if it was measured with other inputs.
    pub carried: Vec<Carried>,
}

impl Valid {
    pub fn is_behind(&self) -> bool {
        Carried::cover_of(&self.carried) == Some(Cover::Deferral)
    }

    pub fn is_waived(&self) -> bool {
        Carried::cover_of(&self.carried) == Some(Cover::Waiver)
    }
}

#[derive(Clone)]
pub enum Stale {
    NeverRun,
    /// Its nearest result had other inputs. A shared store is not asked how they differ.
    InputsChanged {
        last: Stored,
        differences: Vec<Difference>,
    },
    /// By the changelog entry with this index.
    Refreshed {
        entry: usize,
        last: Stored,
    },
    Expired {
        last: Stored,
    },
    /// Its last result is of an older fingerprint version, and has none by today's rules.
    NotDerived {
        last: Stored,
        why: String,
    },
    Damaged(String),
    Forced,
    /// Its result is behind, and the caller asked to catch up.
    CaughtUp,
    /// Another point of its curve must run, and the settings keep curves whole.
    WithCurve,
    /// It has failed this often, and the caller pays for no more.
    KeepsFailing(usize),
    /// The caller wants a new sample, to hold against one of the other side of a change.
    Paired(Pair),
}

/// How far a result is checked before it counts as valid.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum VerifyLevel {
    /// This machine's records and small outputs are read; a shared store is only listed.
    #[default]
    Quick,
    /// As `Quick`, for the shared store too.
    Sizes,
    /// This machine's outputs are read whole.
    Local,
    /// The shared store's are too.
    Everything,
}

pub struct FreshnessChecker<'a> {
    pub invalidations: Invalidations<'a>,
    pub index: Index,
    pub max_age: Option<Duration>,
    pub verify_level: VerifyLevel,
    /// What each result that has been read turned out to be, by the tag in its name.
    checked: Cache<(u64, bool), Option<String>>,
    /// It analyses the jobs that process results.
    pub(super) worker: RefCell<Worker<'a>>,
    pub carrier: Carrier<'a>,
    obstacles: Cache<Derived, String>,
}

impl<'a> FreshnessChecker<'a> {
    pub fn new(
        invalidations: Invalidations<'a>,
        max_age: Option<Duration>,
        verify_level: VerifyLevel,
    ) -> Self {
        Self {
            index: invalidations.results.clone(),
            carrier: Carrier::new(invalidations.head, &invalidations.results),
            worker: Worker::new(&invalidations.head.analyzer).into(),
            invalidations,
            max_age,
            verify_level,
            checked: Cache::default(),
            obstacles: Cache::default(),
        }
    }

    /// What is wrong with a result's files, if anything is.
    pub(super) fn damage(&self, stored: &Stored) -> Result<Option<String>> {
        self.checked
            .get((stored.name.check, stored.namespace.is_local), || Self::verify(stored, self.verify_level))
    }

    fn verify(stored: &Stored, verify_level: VerifyLevel) -> Result<Option<String>> {
        let hashed_up_to = match verify_level {
            VerifyLevel::Quick | VerifyLevel::Local if !stored.namespace.is_local => return Ok(None),
            VerifyLevel::Quick | VerifyLevel::Sizes => limits::SMALL_FILE_BYTES,
            VerifyLevel::Local | VerifyLevel::Everything => u64::MAX,
        };
        match stored.record().and_then(|record| stored.namespace.check_outputs(&record, hashed_up_to)) {
            Ok(()) => Ok(None),
            Err(Unreadable::Damaged(what)) => Ok(Some(what)),
            Err(Unreadable::Failed(error)) => Err(error),
        }
    }

    /// Reads ahead, in parallel, the result that each of these jobs is likeliest to be judged by.
    pub fn prepare(&self, jobs: &[JobRef]) -> Result<()> {
        use rayon::prelude::*;
        let (mut newest, mut others) = (Vec::new(), Vec::new());
        for (job, resolved) in
            jobs.iter().map(|&job| (self.invalidations.head.job(job), self.invalidations.head.resolved(job)))
        {
            let (task, before) = (&resolved.setup.task, newest.len());
            newest.extend(self.index.with_fingerprint(resolved.fingerprint).take(task.repeat));
            if newest.len() == before {
                let last = self.index.of_job(&job.id).next();
                others.extend(last.filter(|own| Carrier::may_carry(&self.invalidations, job, own)));
            } else if task.process.is_some() && self.index.of_job(&job.id.of_process()).next().is_none() {
                // Only its record says whether it has raw outputs to process.
                others.extend(&newest[before..]);
            }
        }
        self.carrier.read_ahead(&others);
        let verify_level = self.verify_level;
        let check = |stored: &Stored| {
            // The namespace keeps them, and a fault shows again when they are asked for.
            _ = stored.observed();
            ((stored.name.check, stored.namespace.is_local), Self::verify(stored, verify_level))
        };
        for (key, damage) in newest.into_par_iter().map(check).collect::<Vec<_>>() {
            self.checked.get(key, || damage)?;
        }
        Ok(())
    }

    /// Why a result does not count for a job, whatever its inputs.
    pub fn fault(&self, job: &Job, stored: &Stored) -> Result<Option<Stale>> {
        let age = Timestamp::now().as_millisecond().saturating_sub(stored.name.finished_ms);
        // A date far in the future is wrong, and says no more of a result's age than one far in the past.
        if self.max_age.is_some_and(|limit| u128::from(age.unsigned_abs()) > limit.as_millis()) {
            return Ok(Some(Stale::Expired { last: stored.clone() }));
        }
        match self.invalidations.refresh_of(job, stored) {
            Ok(Some(entry)) => return Ok(Some(Stale::Refreshed { entry, last: stored.clone() })),
            Err(Unreadable::Damaged(what)) => return Ok(Some(Stale::Damaged(what))),
            Err(Unreadable::Failed(error)) => return Err(error),
            Ok(None) => {}
        }
        let damage = self.damage(stored)?;
        if damage.is_some() && self.verify_level == VerifyLevel::Everything {
            // Plans that only list the store would go on counting on it. A reader may lack the right to write.
            _ = stored.namespace.set_aside(&stored.name);
        }
        Ok(damage.map(Stale::Damaged))
    }

    /// How a result's observed inputs differ from today's.
    pub(super) fn observed_changes(
        &self,
        job: &Job,
        resolved: &Resolved,
        stored: &Stored,
    ) -> Loaded<Arc<[Difference]>> {
        Ok(stored
            .observed()?
            .map(|observed| self.invalidations.head.changed_since(job, resolved, &observed))
            .unwrap_or_default())
    }

    /// Why a result that has the right fingerprint is not valid as it is, if it is not.
    pub fn objection(&self, job: &Job, resolved: &Resolved, stored: &Stored) -> Result<Option<Stale>> {
        match self.observed_changes(job, resolved, stored) {
            Ok(differences) if differences.is_empty() => self.fault(job, stored),
            Ok(differences) => {
                Ok(Some(Stale::InputsChanged { last: stored.clone(), differences: differences.to_vec() }))
            }
            Err(Unreadable::Damaged(what)) => Ok(Some(Stale::Damaged(what))),
            Err(Unreadable::Failed(error)) => Err(error),
        }
    }

    /// What makes a job's inputs differ from a result's.
    pub fn differences(&self, job: &Job, resolved: &Resolved, stored: &Stored) -> Loaded<Vec<Difference>> {
        let stored_inputs = self.carrier.stored_inputs(stored)?;
        let mut differences = match &stored.derivation {
            Some(derivation) => resolved.manifest.since(&derivation.manifest()?),
            None => resolved.manifest.since(&stored_inputs.manifest),
        };
        if self.is_unaffected(resolved, stored) {
            differences.clear();
        } else if let Some(observed) =
            stored.observed()?.filter(|own| !own.section(Section::Complete).is_empty())
        {
            let is_used = |path: &str| observed.get(Section::Used, path).is_some();
            let matters = |own: &Difference| !own.entry.is_guess || own.entry.path().is_some_and(is_used);
            if differences.iter().any(matters) {
                differences.retain(matters);
            }
        }
        let hashed: HashSet<_> = differences.iter().map(Difference::cause).collect();
        let observed = self.observed_changes(job, resolved, stored)?;
        differences
            .extend(observed.iter().filter(|difference| !hashed.contains(&difference.cause())).cloned());
        // Of a file that the job did not reach then, only its commit can say whether it was edited.
        let (tree, commit) = (&self.invalidations.head.tree, stored_inputs.record.provenance.commit.as_ref());
        let measured = || self.invalidations.origins.tree(Some(tree.repo()?.try_resolve(commit?)?)).ok();
        keep_causes(&mut differences, |path| match stored_inputs.had(path) {
            true => !stored_inputs.had_as_in(tree, path),
            false => !measured()
                .is_some_and(|measured| tree.has_same_version(&measured, path).is_ok_and(|same| same)),
        });
        let (unseen, entries) = (self.invalidations.unseen(stored)?, &self.invalidations.changelog.entries);
        put_waived_last(&mut differences, unseen.entries.iter().map(|&position| &entries[position]));
        Ok(differences)
    }

    /// Whether a result has a value of its own for each of these inputs. Only then can a replay say if it holds.
    fn knows_of(&self, stored: &Stored, inputs: &[ManifestEntry]) -> Loaded<bool> {
        let observed = stored.observed()?.unwrap_or_default();
        for input in inputs.iter().filter(|input| observed.get(input.section, &input.name).is_none()) {
            if input.section != Section::Observed || !self.carrier.stored_inputs(stored)?.had(&input.name) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a result has another fingerprint than a job only for files that it was seen not to use.
    pub fn is_unaffected(&self, resolved: &Resolved, stored: &Stored) -> bool {
        let differs_only_in_unused = || {
            let observed =
                stored.observed().ok()?.filter(|own| !own.section(Section::Complete).is_empty())?;
            Some(
                resolved
                    .manifest
                    .differs_only_in_unused(&self.carrier.stored_inputs(stored).ok()?.manifest, &observed),
            )
        };
        stored.name.is_observed
            && stored.fingerprint() != Some(resolved.fingerprint)
            && resolved.manifest.files.entries().iter().any(|entry| entry.is_guess)
            && differs_only_in_unused() == Some(true)
    }

    /// The first of [`FreshnessChecker::valid_results`].
    pub fn verdict(&self, job: &Job, resolved: &Resolved) -> Result<Result<Valid, Stale>> {
        Ok(self.valid_results(job, resolved, 1)?.map(|mut valid| valid.swap_remove(0)))
    }

    /// At least one result and at most `wanted`, with no copy among them. First come the newest with the job's own inputs,
    /// then those of the same build outputs, and then those that are carried here and fresh. Only if there are none are
    /// they the newest samples that are behind.
    pub fn valid_results(
        &self,
        job: &Job,
        resolved: &Resolved,
        wanted: usize,
    ) -> Result<Result<Vec<Valid>, Stale>> {
        let has = |found: &[Valid], stored: &Stored| {
            found.iter().any(|own| own.stored.name.is_copy_of(&stored.name))
        };
        // What results were seen to read, and has changed since. An older result may have read it unseen.
        let (mut first_fault, mut changed_reads) = (None, Vec::<ManifestEntry>::new());
        let (mut fresh, mut behind, mut replaced) = (Vec::new(), Vec::<Valid>::new(), Replaced::default());
        let entries = &self.invalidations.changelog.entries;
        let own = self.index.with_fingerprint(resolved.fingerprint);
        let newest = self.index.of_job(&job.id).take(UNAFFECTED_RESULTS * resolved.setup.task.repeat);
        for stored in own.chain(newest.filter(|stored| self.is_unaffected(resolved, stored))) {
            let has_seen_less = !stored.name.is_observed || stored.derivation.is_some();
            if has(&fresh, stored) || replaced.holds(stored)? || has_seen_less && !changed_reads.is_empty() {
                continue;
            }
            let (mut fault, mut carried) = (self.objection(job, resolved, stored)?, Vec::new());
            if let Some(Stale::InputsChanged { differences, .. }) = &fault {
                match outside::cover(entries, job, differences) {
                    Some(decisions) => (fault, carried) = (self.fault(job, stored)?, decisions),
                    None => changed_reads.extend(differences.iter().map(|own| own.entry.clone())),
                }
            }
            let valid = Valid { stored: stored.clone(), carried };
            match fault {
                Some(fault) => _ = first_fault.get_or_insert(fault),
                None if !valid.is_behind() => fresh.push(valid),
                None if behind.len() < wanted && !has(&behind, stored) => behind.push(valid),
                None => {}
            }
            if fresh.len() == wanted {
                return Ok(Ok(fresh));
            }
        }
        if let Some(build) = self.built(job, resolved)? {
            for valid in self.results_on(job, resolved, &build)? {
                if fresh.len() < wanted && !has(&fresh, &valid.stored) && !replaced.holds(&valid.stored)? {
                    fresh.push(valid);
                }
            }
        }
        for stored in self.carrier.results_of(&self.invalidations, job, resolved) {
            if fresh.len() == wanted {
                break;
            }
            if has(&fresh, stored)
                || has(&behind, stored)
                || !Carrier::may_carry(&self.invalidations, job, stored)
                || replaced.holds(stored)?
            {
                continue;
            }
            let is_sibling = |first: &Valid| behind.len() < wanted && stored.is_repeat_of(&first.stored);
            let may_be_behind = fresh.is_empty() && behind.first().is_none_or(is_sibling);
            let most = if may_be_behind { Cover::Deferral } else { Cover::Waiver };
            let mut carry = || {
                if !self.knows_of(stored, &changed_reads)? {
                    return Ok(None);
                }
                let changes = self.observed_changes(job, resolved, stored)?;
                let outside = changes.iter().filter(|own| own.entry.section.is_of_host());
                let carried = match outside::cover(entries, job, outside) {
                    Some(decisions) if Carried::cover_of(&decisions) <= Some(most) => {
                        let inside =
                            self.carrier.carry(&self.invalidations, (job, resolved), stored, most)?;
                        inside.map(|inside| [inside, decisions].concat())
                    }
                    _ => None,
                };
                changed_reads.extend(changes.iter().map(|own| own.entry.clone()));
                Ok(carried)
            };
            let valid = match carry() {
                Ok(Some(carried)) => Valid { stored: stored.clone(), carried },
                Ok(None) | Err(Unreadable::Damaged(_)) => continue,
                Err(Unreadable::Failed(error)) => return Err(error),
            };
            match self.fault(job, stored)? {
                Some(fault) => _ = first_fault.get_or_insert(fault),
                None if valid.is_behind() => behind.push(valid),
                None => fresh.push(valid),
            }
        }
        let found = [fresh, behind].into_iter().find(|found| !found.is_empty());
        Ok(found.ok_or_else(|| match (first_fault, self.index.of_job(&job.id).next()) {
            (Some(fault), _) => fault,
            (None, None) => Stale::NeverRun,
            (None, Some(last)) if last.fingerprint().is_none() => {
                Stale::NotDerived { last: last.clone(), why: self.obstacle(last) }
            }
            (None, Some(last)) => {
                let asks_shared = matches!(self.verify_level, VerifyLevel::Sizes | VerifyLevel::Everything);
                let (last, differences) =
                    self.nearest(job, resolved, asks_shared).unwrap_or((last, Vec::new()));
                Stale::InputsChanged { last: last.clone(), differences }
            }
        }))
    }

    /// Of a job's newest results, the one that differs from it in the fewest causes.
    fn nearest(
        &self,
        job: &Job,
        resolved: &Resolved,
        asks_shared: bool,
    ) -> Option<(&Stored, Vec<Difference>)> {
        let causes = |differences: &[Difference]| {
            differences.iter().map(Difference::cause).collect::<HashSet<_>>().len()
        };
        let mut nearest: Option<(&Stored, Vec<Difference>)> = None;
        let results = self.index.of_job(&job.id).filter(|stored| stored.fingerprint().is_some());
        for stored in results.take(COMPARED_RESULTS).filter(|stored| asks_shared || stored.namespace.is_local)
        {
            let fewest = nearest.as_ref().map_or(usize::MAX, |(_, differences)| causes(differences));
            if fewest <= 1 {
                break;
            }
            let differences = self.differences(job, resolved, stored).ok();
            nearest = differences.filter(|own| causes(own) < fewest).map(|own| (stored, own)).or(nearest);
        }
        nearest
    }

    /// Why a job has no valid result, with the changed inputs even where its last one is in a shared store.
    pub fn explain(&self, job: &Job, resolved: &Resolved, stale: &Stale) -> String {
        let nearest = match stale {
            Stale::InputsChanged { differences, .. } if differences.is_empty() => {
                self.nearest(job, resolved, true)
            }
            _ => None,
        };
        let nearest =
            nearest.map(|(last, differences)| Stale::InputsChanged { last: last.clone(), differences });
        ixbuild_core::text::some_of(self.describe(nearest.as_ref().unwrap_or(stale)), 3)
    }

    pub fn describe(&self, stale: &Stale) -> Vec<String> {
        vec![match stale {
            Stale::Refreshed { entry, .. } => {
                format!("refreshed by {}", self.invalidations.changelog.entries[*entry].label())
            }
            Stale::Expired { .. } => "its result is older than `max-age`".to_owned(),
            Stale::NotDerived { why, .. } => {
                format!(
                    "its last result is kept, but is an older ixbuild's, and its fingerprint cannot be derived: {why}"
                )
            }
            Stale::Damaged(what) => format!("its stored result is damaged: {what}"),
            Stale::Forced => "--force".to_owned(),
            Stale::Paired(_) => "--measure".to_owned(),
            Stale::CaughtUp => "its result is behind, and --catch-up measures it".to_owned(),
            Stale::WithCurve => "another point of its curve runs".to_owned(),
            Stale::KeepsFailing(times) => {
                format!("it has failed {} with these inputs", ixbuild_core::text::count(*times, "time"))
            }
            Stale::NeverRun => "has no result".to_owned(),
            Stale::InputsChanged { differences, .. } if differences.is_empty() => {
                "its inputs changed since its last result".to_owned()
            }
            Stale::InputsChanged { differences, .. } => {
                return summarised(differences);
            }
        }]
    }

    fn obstacle(&self, stored: &Stored) -> String {
        let Some(derivation) = &stored.derivation else { return String::new() };
        let read = || derivation.obstacle().map(|found| found.why);
        self.obstacles
            .get(derivation.derived, read)
            .unwrap_or_else(|unreadable| Error::from(unreadable).to_string())
    }
}

/// A line for each difference. An upgrade changes thousands of outside files, so those of one folder share a line.
fn summarised(differences: &[Difference]) -> Vec<String> {
    let (outside, others): (Vec<_>, Vec<_>) =
        differences.iter().partition(|own| own.entry.name.starts_with('/'));
    let mut lines = Vec::from_iter(others.iter().map(ToString::to_string));
    for (folder, members) in path::grouped(outside, |own| &own.entry.name, MOST_OUTSIDE_LINES) {
        lines.push(match &members[..] {
            [only] => only.to_string(),
            all => format!(
                "{}, and {} below {folder}/",
                all[0],
                ixbuild_core::text::count(all.len() - 1, "more file")
            ),
        });
    }
    lines
}
