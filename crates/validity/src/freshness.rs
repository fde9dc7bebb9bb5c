//! Finds the stored results that count for a job. Running, planning, exporting and cleaning all use this one answer.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use ixbuild_analysis::Worker;
use ixbuild_config::changelog::{Cover, Pin};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, JobId, Step};
use ixbuild_core::lazy::Cache;
use ixbuild_core::limits;
use ixbuild_core::manifest::{ManifestEntry, Part, Section};
use ixbuild_store::{Derived, Index, Loaded, MeasurementId, RecordName, Stored, Unreadable};
use ixbuild_sweep::snapshot::{JobRef, Resolved, Snapshot};
use jiff::Timestamp;
use rayon::prelude::*;

use crate::decisions::Decisions;
use crate::judge::{Decision, Inputs, Verdict};
use crate::reads::{self, Steps};
use crate::relabel::{self, Former};
use crate::stale::Stale;
pub use crate::stored::outside_pin;
use crate::stored::{Records, unless_damaged};

/// A result that counts for a job.
#[derive(Clone)]
pub struct Valid {
    pub stored: Stored,
    /// The decisions that carried it here, oldest first, if it was measured with other inputs.
    pub carried: Vec<Decision>,
}

impl Valid {
    pub fn fresh(stored: &Stored) -> Self {
        Self { stored: stored.clone(), carried: Vec::new() }
    }

    pub fn is_behind(&self) -> bool {
        Decision::cover_of(&self.carried) == Some(Cover::Deferral)
    }

    pub fn is_waived(&self) -> bool {
        Decision::cover_of(&self.carried) == Some(Cover::Waiver)
    }
}

/// How far a result's files are checked before it counts.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum VerifyLevel {
    /// This machine's records and small outputs are read; a shared store is only listed.
    #[default]
    Quick,
    /// As `Quick`, for the shared store too.
    Sizes,
    /// This machine's outputs are read whole.
    Local,
    /// The shared store's outputs are read whole too.
    Everything,
}

pub struct FreshnessChecker<'a> {
    pub head: &'a Snapshot<'a>,
    pub index: Index,
    pub decisions: Decisions<'a>,
    max_age: Option<Duration>,
    pub(crate) verify_level: VerifyLevel,
    pub(crate) records: Records,
    /// What is wrong with each result that has been verified, by the checksum in its name and whether it is local.
    damage: Cache<(u64, bool), Option<String>>,
    replaces: Cache<RecordName, Rc<[MeasurementId]>>,
    /// Analyses the steps that follow a measurement.
    pub(crate) worker: RefCell<Worker<'a>>,
    pub(crate) obstacles: Cache<Derived, String>,
}

/// Why a stored result might count for a job, best reason first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Match {
    /// It has the job's fingerprint, or differs only in files that it was seen not to use.
    SameInputs,
    /// It differs only in the inputs of a build that gave the same outputs. This is known as early cutoff.
    SameBuildOutputs,
    /// It has other inputs, and may be carried by decisions that are no weaker than this.
    Replayed(Cover),
}

/// The results that have been found for one job so far.
#[derive(Default)]
struct Found {
    fresh: Vec<Valid>,
    /// These are repeats of one another, so that samples of different code are never pooled.
    behind: Vec<Valid>,
    /// Why the best of the others does not count.
    stale: Option<Stale>,
    /// The observed inputs of newer results that have changed since. An older result may have read them unseen.
    changed_reads: Vec<ManifestEntry>,
}

impl Found {
    fn has(&self, stored: &Stored) -> bool {
        self.fresh.iter().chain(&self.behind).any(|valid| valid.stored.name.is_copy_of(&stored.name))
    }

    fn has_room_behind(&self, stored: &Stored, wanted: usize) -> bool {
        self.fresh.is_empty()
            && self.behind.len() < wanted
            && self.behind.first().is_none_or(|first| stored.is_repeat_of(&first.stored))
    }
}

impl<'a> FreshnessChecker<'a> {
    pub fn new(decisions: Decisions<'a>, max_age: Option<Duration>, verify_level: VerifyLevel) -> Self {
        Self {
            head: decisions.head,
            index: decisions.results.clone(),
            worker: Worker::new(&decisions.head.analyzer).into(),
            decisions,
            max_age,
            verify_level,
            records: Records::default(),
            damage: Cache::default(),
            replaces: Cache::default(),
            obstacles: Cache::default(),
        }
    }

    /// The best result that counts for a job, or why none does.
    pub fn best_result(&self, job: &Job, resolved: &Resolved) -> Result<Result<Valid, Stale>> {
        Ok(self.valid_results(job, resolved, 1)?.map(|mut valid| valid.swap_remove(0)))
    }

    /// Up to `wanted` distinct measurements that count for a job, or why none does. They are all fresh or, if there is no
    /// fresh one, all behind. Among those with the same kind of [`Match`], the newest come first.
    pub fn valid_results(
        &self,
        job: &Job,
        resolved: &Resolved,
        wanted: usize,
    ) -> Result<Result<Vec<Valid>, Stale>> {
        let mut found = Found::default();
        self.search(job, (job, resolved), wanted, &mut found)?;
        for pin in self.decisions.relabellings.pins_of(job) {
            if found.fresh.len() < wanted
                && let Some(former) = self.former((job, resolved), pin)?
            {
                self.search(job, (&former.job, &former.resolved), wanted, &mut found)?;
            }
        }
        let best = [found.fresh, found.behind].into_iter().find(|results| !results.is_empty());
        Ok(best.ok_or_else(|| found.stale.unwrap_or_else(|| self.why_none_matches(job, resolved))))
    }

    /// A job with the parameters that it had before this pin, if it has a result from then.
    fn former(&self, job: (&Job, &Resolved), pin: &Pin) -> Result<Option<Former>> {
        let id = JobId::from(&*pin.path);
        for stored in self.index.of_job(&id) {
            let record = unless_damaged(stored.record())?;
            if let Some(record) = record.filter(|record| relabel::label(&record.params) == pin.before) {
                return Ok(Former::of(self.head, job, (id.clone(), record.params))?.ok());
            }
        }
        Ok(None)
    }

    /// Adds the results of `job` to those found for `today`. The two are one job, unless an entry has relabelled it.
    fn search(
        &self,
        today: &Job,
        (job, resolved): (&Job, &Resolved),
        wanted: usize,
        found: &mut Found,
    ) -> Result<()> {
        let mut search = |results: &mut dyn Iterator<Item = &Stored>, kind: Match| {
            while found.fresh.len() < wanted
                && let Some(stored) = results.next()
            {
                self.consider(today, (job, resolved), stored, kind, wanted, found)?;
            }
            Ok::<_, Error>(found.fresh.len() == wanted)
        };
        let unaffected = reads::recent_results(&self.index, self.head, job, resolved)
            .filter(|stored| self.is_unaffected(resolved, stored));
        // Each search costs more than the one before, and is made only if that has not found enough.
        if !search(
            &mut self.index.with_fingerprint(resolved.fingerprint).chain(unaffected),
            Match::SameInputs,
        )? && !search(&mut self.with_todays_build(job, resolved)?.into_iter(), Match::SameBuildOutputs)?
        {
            let others = self.results_of(job, resolved).into_iter();
            search(
                &mut others.filter(|stored| self.is_worth_replaying(job, stored)),
                Match::Replayed(Cover::Deferral),
            )?;
        }
        Ok(())
    }

    /// The entries that make a result of `job` one of `today`. `None` if it is none, as when it was relabelled as another.
    fn relabelled(&self, today: &Job, job: &Job, stored: &Stored) -> Result<Option<Vec<Decision>>> {
        let relabellings = &self.decisions.relabellings;
        if relabellings.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let unseen = unless_damaged(self.unseen(stored))?.unwrap_or_default();
        let is_replaced = today.id != job.id && self.is_replaced(today, stored)?;
        Ok(relabellings.leading_to(today, &job.params, &unseen).filter(|_| !is_replaced))
    }

    /// The samples of a job's newest versions that count for it, fresh or behind, whichever others count too. Newest first.
    /// It is empty for a job with one version, as most are.
    pub fn valid_versions(&self, today: &Job, resolved: &Resolved, most: usize) -> Result<Vec<Valid>> {
        let pins = self.decisions.relabellings.pins_of(today).into_iter();
        let formers = pins
            .filter_map(|pin| self.former((today, resolved), pin).transpose())
            .collect::<Result<Vec<_>>>()?;
        let jobs = [(today, resolved)]
            .into_iter()
            .chain(formers.iter().map(|former| (&former.job, &*former.resolved)));
        let mut versions = Vec::<((&Job, &Resolved), Vec<&Stored>)>::new();
        for job in jobs {
            for stored in self.results_of(job.0, job.1) {
                let is_full = versions.len() == most;
                match versions
                    .iter_mut()
                    .find(|(of, samples)| std::ptr::eq(job.0, of.0) && stored.is_repeat_of(samples[0]))
                {
                    Some((_, samples)) => samples.push(stored),
                    None if is_full => break,
                    None => versions.push((job, vec![stored])),
                }
            }
        }
        let mut all = Vec::<Valid>::new();
        for ((job, resolved), samples) in versions.iter().filter(|_| versions.len() > 1) {
            let enough = all.len() + resolved.setup.task.repeat;
            for &stored in samples {
                if all.len() < enough
                    && !all.iter().any(|valid| valid.stored.name.is_copy_of(&stored.name))
                    && let Some(relabellings) = self.relabelled(today, job, stored)?
                {
                    let kinds = [Match::SameInputs, Match::Replayed(Cover::Deferral)].into_iter();
                    let is_same = stored.fingerprint() == Some(resolved.fingerprint)
                        || self.is_unaffected(resolved, stored);
                    let check = |kind| {
                        self.check((job, resolved), stored, kind, &mut Vec::new()).map(Result::ok).transpose()
                    };
                    let valid = kinds.skip(usize::from(!is_same)).find_map(check).transpose()?;
                    all.extend(
                        valid.map(|valid| Valid { carried: [valid.carried, relabellings].concat(), ..valid }),
                    );
                }
            }
        }
        Ok(all)
    }

    fn consider(
        &self,
        today: &Job,
        job: (&Job, &Resolved),
        stored: &Stored,
        kind: Match,
        wanted: usize,
        found: &mut Found,
    ) -> Result<()> {
        if found.has(stored) {
            return Ok(());
        }
        let Some(relabellings) = self.relabelled(today, job.0, stored)? else {
            found.stale.get_or_insert(Stale::Relabelled);
            return Ok(());
        };
        // An old commit may have been measured last, as by `bisect`. Its result must not take the place of a later commit's.
        let is_less_behind = match found.behind.first().filter(|_| found.fresh.is_empty()) {
            Some(first) => {
                !stored.is_repeat_of(&first.stored) && self.is_of_later_commit(stored, &first.stored)?
            }
            None => false,
        };
        // Replaying deferrals is wasted on a result that could not be used if it were behind, unless a waiver may settle them.
        let is_wasted = matches!(kind, Match::Replayed(_))
            && self.decisions.ledger.commit_waivers.is_empty()
            && !is_less_behind
            && !found.has_room_behind(stored, wanted);
        let kind = if is_wasted { Match::Replayed(Cover::Waiver) } else { kind };
        let verdict = self.check(job, stored, kind, &mut found.changed_reads)?;
        match verdict.map(|valid| Valid { carried: [valid.carried, relabellings].concat(), ..valid }) {
            Ok(valid) if !valid.is_behind() => found.fresh.push(valid),
            Ok(valid) if is_less_behind => found.behind = vec![valid],
            Ok(valid) if found.has_room_behind(stored, wanted) => found.behind.push(valid),
            // Another result says better what has changed.
            Ok(_) | Err(Stale::Replaced) => {}
            Err(Stale::InputsChanged { differences, .. }) if differences.is_empty() => {}
            Err(stale) => _ = found.stale.get_or_insert(stale),
        }
        Ok(())
    }

    /// Whether one result was measured on top of a later commit of the base branch than another.
    fn is_of_later_commit(&self, one: &Stored, other: &Stored) -> Result<bool> {
        let depth = |stored: &Stored| {
            let base = unless_damaged(self.stored_inputs(stored))?
                .and_then(|inputs| inputs.record.provenance.base.clone());
            // A clone may lack that part of history.
            Ok::<_, Error>(base.and_then(|base| self.decisions.history.depth_of(&base).ok().flatten()))
        };
        Ok(depth(one)?.zip(depth(other)?).is_some_and(|(one, other)| one < other))
    }

    /// Whether one result counts for a job: the judge's verdict on its inputs, and then the state of the result itself.
    pub(crate) fn check(
        &self,
        (job, resolved): (&Job, &Resolved),
        stored: &Stored,
        kind: Match,
        changed_reads: &mut Vec<ManifestEntry>,
    ) -> Result<Result<Valid, Stale>> {
        let mut differences = Vec::new();
        let mut judge = || {
            let steps =
                if kind == Match::SameBuildOutputs { Steps::MeasurementOnly } else { Steps::WithBuild };
            let reads = self.reads_of(job, resolved, stored, steps)?;
            if self.may_have_read_unseen(stored, &reads, changed_reads, kind)? {
                return Ok(Verdict::InputsChanged);
            }
            let changes = self.head.changed_since(job, resolved, &reads);
            let is_edited = changes.iter().any(|change| !change.entry.section.is_of_host());
            let verdict = match kind {
                Match::Replayed(most) => self.judge_by_replay((job, resolved), stored, reads, most)?,
                _ => self.judge(
                    job,
                    stored,
                    &changes,
                    if is_edited { Inputs::Different } else { Inputs::Same },
                    None,
                )?,
            };
            if kind == Match::SameInputs && verdict == Verdict::InputsChanged {
                differences = changes.to_vec();
            }
            if kind != Match::SameInputs || verdict == Verdict::InputsChanged {
                changed_reads.extend(changes.iter().map(|change| change.entry.clone()));
            }
            Loaded::Ok(verdict)
        };
        let verdict = match judge() {
            Err(Unreadable::Damaged(_)) if kind != Match::SameInputs => Ok(Verdict::InputsChanged),
            verdict => verdict,
        };
        let concluded = match self.conclude(job, stored, verdict)? {
            Ok(valid) => Ok(self.settled((job, resolved), valid)?),
            stale => stale,
        };
        Ok(match concluded {
            Ok(valid) => match self.rejection(job, resolved, stored)? {
                Some(rejection) => Err(rejection),
                None => self.lack_of_processing((job, resolved), &valid)?.map_or(Ok(valid), Err),
            },
            Err(Stale::InputsChanged { last, .. }) => Err(Stale::InputsChanged { last, differences }),
            stale => stale,
        })
    }

    /// Whether a result may have read one of these changed files, and has no value of its own for it.
    fn may_have_read_unseen(
        &self,
        stored: &Stored,
        reads: &Part,
        changed: &[ManifestEntry],
        kind: Match,
    ) -> Loaded<bool> {
        let mut unknown =
            changed.iter().filter(|input| reads.get(input.section, &input.name).is_none()).peekable();
        if unknown.peek().is_none() {
            return Ok(false);
        }
        Ok(match kind {
            // With the same inputs, a result that this release observed has read all that it would read today.
            Match::SameInputs => !stored.name.is_observed || stored.derivation.is_some(),
            // The changed files may be the build's, which no longer count.
            Match::SameBuildOutputs => false,
            // A replay compares the files that the result's fingerprint holds too.
            Match::Replayed(_) => {
                let inputs = self.stored_inputs(stored)?;
                unknown.any(|input| input.section != Section::Observed || !inputs.had(&input.name))
            }
        })
    }

    /// Whether a result with a job's fingerprint is fresh.
    pub fn is_fresh(&self, job: &Job, resolved: &Resolved, stored: &Stored) -> Result<bool> {
        Ok(self
            .check((job, resolved), stored, Match::SameInputs, &mut Vec::new())?
            .is_ok_and(|valid| !valid.is_behind()))
    }

    /// Why a result would not count even if its inputs were the job's, if there is such a reason.
    pub fn check_apart_from_inputs(&self, job: &Job, stored: &Stored) -> Result<Option<Stale>> {
        Ok(self.conclude(job, stored, self.judge(job, stored, &[], Inputs::Same, None))?.err())
    }

    /// Whether a refresh voids an attempt that is still running, and so has no files to verify.
    pub fn is_refreshed(&self, job: &Job, attempt: &Stored) -> Loaded<bool> {
        Ok(matches!(self.judge(job, attempt, &[], Inputs::Same, None)?, Verdict::NeedsRefresh(_)))
    }

    /// Adds to the judge's verdict what only a stored result can be: replaced, too old or damaged.
    fn conclude(&self, job: &Job, stored: &Stored, verdict: Loaded<Verdict>) -> Result<Result<Valid, Stale>> {
        let last = || stored.clone();
        let carried = match verdict {
            Ok(Verdict::Counts(carried)) => carried,
            Ok(Verdict::NeedsRefresh(entry)) => return Ok(Err(Stale::Refreshed { entry, last: last() })),
            Ok(Verdict::InputsChanged) => {
                return Ok(Err(Stale::InputsChanged { last: last(), differences: Vec::new() }));
            }
            Err(Unreadable::Damaged(what)) => return Ok(Err(Stale::Damaged(what))),
            Err(Unreadable::Failed(error)) => return Err(error),
        };
        if self.is_replaced(job, stored)? {
            return Ok(Err(Stale::Replaced));
        }
        let age = Timestamp::now().as_millisecond().saturating_sub(stored.name.finished_ms);
        // A date far in the future is wrong, and says no more of a result's age than one far in the past.
        if self.max_age.is_some_and(|limit| u128::from(age.unsigned_abs()) > limit.as_millis()) {
            return Ok(Err(Stale::Expired { last: last() }));
        }
        let Some(damage) = self.damage(stored)? else { return Ok(Ok(Valid { stored: last(), carried })) };
        if self.verify_level == VerifyLevel::Everything {
            // Plans that only list the store would go on counting on it. A reader may lack the right to write.
            _ = stored.namespace.set_aside(&stored.name);
        }
        Ok(Err(Stale::Damaged(damage)))
    }

    /// Whether `--force` or an import has set a result aside. That lasts, whether or not the newer result still counts.
    pub fn is_replaced(&self, job: &Job, stored: &Stored) -> Result<bool> {
        let is_newer = |other: &&Stored| other.name.rank > stored.name.rank;
        let alike =
            stored.fingerprint().into_iter().flat_map(|fingerprint| self.index.with_fingerprint(fingerprint));
        let newer = self.index.of_job(&job.id).take_while(is_newer).chain(alike.take_while(is_newer));
        // The samples of one run do not replace each other, which saves a request to a shared store for each.
        for other in newer.filter(|other| other.namespace.is_local || other.name.run != stored.name.run) {
            let read = || {
                unless_damaged(other.record())
                    .map(|record| record.map_or(Rc::default(), |record| record.replaces.into()))
            };
            if self.replaces.get(other.name, read)?.contains(&MeasurementId::from(&stored.name)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What is wrong with a result's files, if anything is.
    pub(crate) fn damage(&self, stored: &Stored) -> Result<Option<String>> {
        self.damage.get((stored.name.check, stored.namespace.is_local), || verify(stored, self.verify_level))
    }

    /// Reads ahead, in parallel, the result that each of these jobs is likeliest to be judged by.
    pub fn prepare(&self, jobs: &[JobRef]) -> Result<()> {
        let (mut to_verify, mut to_read) = (Vec::new(), Vec::new());
        for (job, resolved) in jobs.iter().map(|&job| (self.head.job(job), self.head.resolved(job))) {
            let task = &resolved.setup.task;
            let newest = Vec::from_iter(self.index.with_fingerprint(resolved.fingerprint).take(task.repeat));
            let is_unprocessed = || self.index.of_job(&job.id.of_step(Step::Process)).next().is_none();
            if newest.is_empty() {
                to_read.extend(
                    self.index.of_job(&job.id).next().filter(|last| self.is_worth_replaying(job, last)),
                );
            } else if task.accept.is_some() || task.process.is_some() && is_unprocessed() {
                // Only its record says which `accept` it passed, and whether it has raw outputs to process.
                to_read.extend(&newest);
            }
            to_verify.extend(newest);
        }
        self.read_ahead(&to_read);
        let verify_level = self.verify_level;
        let check = |stored: &Stored| {
            let damage = verify(stored, verify_level);
            // The namespace caches the observed inputs, and a fault shows again when they are asked for.
            _ = stored.observed();
            ((stored.name.check, stored.namespace.is_local), damage)
        };
        for (key, damage) in to_verify.into_par_iter().map(check).collect::<Vec<_>>() {
            self.damage.get(key, || damage)?;
        }
        Ok(())
    }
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
