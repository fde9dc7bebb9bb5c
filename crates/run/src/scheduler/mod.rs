//! The loop of a run: lock, start, poll, store.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, Step};
use ixbuild_core::manifest::Fingerprint;
use ixbuild_core::tree::checkout;
use ixbuild_store::{Namespace, RecordName, RecordStatus, Stored};

use crate::Outcome;
use crate::attempt::Attempt;
use crate::executor::{End, Executor, LOG, Update};
use crate::follow::Follower;
use crate::journal;
use crate::journal::JobLock;
use crate::pipeline::{Pipeline, Work};
use crate::prepare::Preparer;
use crate::queue::{ExecutorKind, Queue, QueueEntry};
use crate::slots::is_for_builds;

const TICK: Duration = Duration::from_millis(100);

/// What a run tells whoever watches it.
pub enum Event<'a> {
    Queued(&'a Job),
    Started {
        job: &'a Job,
        machine: &'a str,
    },
    /// An earlier run submitted it.
    Adopted(&'a Job),
    /// Another run is at work on it.
    Waiting(&'a Job),
    Retrying {
        job: &'a Job,
        why: &'a str,
    },
    Finished {
        job: &'a Job,
        outcome: &'a Outcome,
    },
    /// Something was masked in its outputs, withheld or left out.
    Note {
        job: &'a Job,
        note: &'a str,
    },
    /// Lines of a job's log.
    Output(&'a str),
    Stopping(&'a str),
    /// How many steps are left, and about how many seconds.
    Estimate(usize, Option<f64>),
}

struct ActiveAttempt {
    attempt: Attempt,
    job_lock: JobLock,
    running: Option<Instant>,
    /// An earlier run started it, before an entry that voids its result. It is stopped and started again.
    outdated: bool,
    follower: Follower,
}

impl ActiveAttempt {
    fn new(attempt: Attempt, job_lock: JobLock, outdated: bool) -> Self {
        Self { attempt, job_lock, running: None, outdated, follower: Follower::default() }
    }
}

pub struct Scheduler<'a, 'w, 'e> {
    preparer: &'a Preparer<'a, 'w>,
    pipeline: Pipeline<'a, 'w>,
    /// What each job of the queue is.
    work: Vec<Rc<Work>>,
    /// What earlier runs have left in Slurm.
    flying: HashSet<Fingerprint>,
    queue: Queue,
    executors: [&'e mut dyn Executor; 2],
    observe: &'a mut dyn FnMut(Event),
    active_attempts: HashMap<usize, ActiveAttempt>,
    /// The attempts at each fingerprint that are on record, with the namespaces of the failed ones.
    failures: HashMap<Fingerprint, Vec<(RecordName, std::sync::Arc<Namespace>)>>,
    announced: HashSet<usize>,
    /// The seconds and the number of the jobs that have passed.
    measured: (f64, usize),
    unsent: Vec<Error>,
}

impl<'a, 'w, 'e> Scheduler<'a, 'w, 'e> {
    pub fn new(
        preparer: &'a Preparer<'a, 'w>,
        pipeline: Pipeline<'a, 'w>,
        executors: [&'e mut dyn Executor; 2],
        observe: &'a mut dyn FnMut(Event),
    ) -> Result<Self> {
        let mut failures: HashMap<_, Vec<_>> = HashMap::new();
        for namespace in
            preparer.store.namespaces(&preparer.store.scope).into_iter().filter(|_| !pipeline.jobs.is_empty())
        {
            for name in namespace.list(RecordStatus::Failures)? {
                let known = failures.entry(name.fingerprint).or_default();
                if !known.iter().any(|(listed, _)| *listed == name) {
                    known.push((name, namespace.clone()));
                }
            }
        }
        let attempts = journal::in_flight(preparer.store).into_iter().map(|(_, attempt)| attempt);
        let in_slurm = attempts.filter(|attempt| attempt.executor_kind == ExecutorKind::Slurm);
        Ok(Self {
            queue: Queue::new(preparer.options.policy.clone()),
            work: Vec::new(),
            flying: in_slurm.map(|attempt| attempt.record.fingerprint).collect(),
            active_attempts: HashMap::new(),
            announced: HashSet::new(),
            measured: (0.0, 0),
            unsent: Vec::new(),
            preparer,
            pipeline,
            executors,
            observe,
            failures,
        })
    }

    /// Builds and processing are short, and others wait for them, so they go before the measurements.
    fn enqueue(&mut self, all: Vec<Work>) {
        let (mut others, measurements): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|work| work.job.step != Step::Measure);
        others.reverse();
        for work in others.into_iter().chain(measurements) {
            let is_urgent = work.job.step != Step::Measure;
            let seconds = self.preparer.plan.items[work.item].cost.measured();
            let seconds = if is_urgent { Some(0.0) } else { seconds };
            let entry = QueueEntry { executor_kind: work.executor_kind, seconds, runs: work.missing };
            let (job, is_flying) =
                (self.queue.add(entry, is_urgent), self.flying.remove(&work.resolved.fingerprint));
            self.work.push(Rc::new(work));
            // Jobs in flight are taken over at once, whatever the order and the limits say.
            if is_flying {
                self.queue.adopt(job);
                self.begin(job);
            }
        }
    }

    /// Gives how far each job came, why the run stopped if it did, and why results could not be shared.
    pub fn run(mut self, signal: &AtomicUsize) -> Result<(Pipeline<'a, 'w>, &'static str, Vec<Error>)> {
        let first = self.pipeline.start(|fingerprint| self.flying.contains(&fingerprint))?;
        self.enqueue(first);
        let (mut stopping, mut ticked) = (None, Instant::now());
        while !self.queue.is_over() {
            if signal.load(Ordering::Relaxed) != 0 {
                self.queue.stop("the run was interrupted");
            }
            if let Some(why) = self.queue.stopped().filter(|&why| stopping.replace(why) != Some(why)) {
                (self.observe)(Event::Stopping(why));
                for executor_kind in [ExecutorKind::Local, ExecutorKind::Slurm]
                    .into_iter()
                    .filter(|_| self.queue.is_cancelling())
                {
                    self.executors[executor_kind as usize].cancel(&self.queue.active(executor_kind));
                }
            }
            let next = self.queue.take();
            next.into_iter().for_each(|job| self.begin(job));
            let updates: Vec<_> = self.executors.iter_mut().flat_map(|executor| executor.poll()).collect();
            let idle = next.is_none() && updates.is_empty();
            updates.into_iter().for_each(|(job, update)| self.update(job, update));
            if ticked.elapsed() > 3 * TICK {
                self.queue.unpark();
                Vec::from_iter(self.active_attempts.keys().copied())
                    .into_iter()
                    .for_each(|job| self.follow(job, false));
                let elapsed = |job| {
                    self.active_attempts
                        .get(&job)
                        .and_then(|active| active.running)
                        .map_or(0.0, |since| since.elapsed().as_secs_f64())
                };
                let typical = (self.measured.1 > 0).then(|| self.measured.0 / self.measured.1 as f64);
                let estimate = self.queue.remaining(elapsed, typical);
                (self.observe)(Event::Estimate(self.pipeline.steps_left(), estimate));
                ticked = Instant::now();
            }
            if idle {
                std::thread::park_timeout(TICK);
            }
        }
        Ok((self.pipeline, self.queue.stopped().unwrap_or_default(), self.unsent))
    }

    fn begin(&mut self, job: usize) {
        if let Err(error) = self.try_begin(job) {
            self.finish(job, &End::Refused(error.to_string()), Outcome::failed(error.to_string()));
        }
    }

    fn try_begin(&mut self, job: usize) -> Result<()> {
        let (store, work) = (self.preparer.store, self.work[job].clone());
        let (fingerprint, executor_kind) = (work.resolved.fingerprint, work.executor_kind);
        let Some(job_lock) = JobLock::take(store, fingerprint)? else {
            let is_twin =
                self.active_attempts.values().any(|active| active.attempt.record.fingerprint == fingerprint);
            if self.announced.insert(job) && !is_twin {
                (self.observe)(Event::Waiting(&work.job));
            }
            self.queue.park(job);
            return Ok(());
        };
        match job_lock.left_over()? {
            Some(attempt) if attempt.executor_kind == ExecutorKind::Slurm => {
                return self.adopt(job, attempt, job_lock);
            }
            // The run that we waited for was killed.
            Some(attempt) => {
                let end = attempt.end_unwatched().expect("a local job ends before its lock does");
                self.store(&work, &attempt, &job_lock, end)?;
            }
            None => {}
        }
        let (index, mut recent) = (&self.preparer.plan.freshness.index, job_lock.results());
        recent.retain(|name| name.fingerprint == fingerprint);
        if let Some(stored) = self.pipeline.done_meanwhile(&work, &recent, store)? {
            self.finish(job, &End::Passed, Outcome::Reused(stored));
            return Ok(());
        }
        let failures = self.failures.get(&fingerprint).map_or(&[][..], Vec::as_slice);
        let is_real = |(name, namespace): &(RecordName, std::sync::Arc<Namespace>)| {
            namespace.record(RecordStatus::Failures, name).is_ok_and(|record| !record.provenance.interrupted)
        };
        let held = work.held.iter().copied().filter(|name| name.fingerprint == fingerprint);
        let earlier = index.with_fingerprint(fingerprint).map(|stored| stored.name).chain(held);
        let earlier: HashSet<_> = earlier.map(|name| name.measurement()).collect();
        let writing = store.writing()?;
        let number = (failures.len() + earlier.len()) as u32 + 1;
        let Some((mut attempt, launch)) =
            self.preparer.attempt(&work, number, failures.iter().any(is_real))?
        else {
            let holds_slot =
                |active: &ActiveAttempt| active.attempt.launch.workspace.parent().is_some_and(is_for_builds);
            if self.active_attempts.values().any(holds_slot) {
                self.queue.defer(job)
            } else {
                self.queue.park(job)
            }
            return Ok(());
        };
        let results =
            index.with_fingerprint(fingerprint).chain(index.of_job(&work.job.id)).map(|stored| stored.name);
        let known = results.chain(failures.iter().map(|(name, _)| *name)).chain(recent);
        attempt.record.follows = known.map(|name| name.rank).max();
        job_lock.write_journal(&attempt).inspect_err(|_| attempt.remove_folders())?;
        drop(writing);
        if let Err(error) = self.executors[executor_kind as usize].submit(job, launch, &job_lock.file) {
            job_lock.remove_journal()?;
            attempt.remove_folders();
            return Err(error);
        }
        if executor_kind == ExecutorKind::Slurm {
            (self.observe)(Event::Queued(&work.job));
        }
        self.active_attempts.insert(job, ActiveAttempt::new(attempt, job_lock, false));
        Ok(())
    }

    fn adopt(&mut self, job: usize, attempt: Attempt, job_lock: JobLock) -> Result<()> {
        let outdated = self
            .pipeline
            .is_voided(&self.work[job], &Stored::new(attempt.record.encode().0, &self.preparer.store.own))?;
        let executor = &mut self.executors[attempt.executor_kind as usize];
        executor.adopt(job, attempt.launch.clone());
        if outdated {
            executor.cancel(&[job]);
        }
        (self.observe)(Event::Adopted(&self.work[job].job));
        self.active_attempts.insert(job, ActiveAttempt::new(attempt, job_lock, outdated));
        Ok(())
    }

    fn follow(&mut self, job: usize, has_ended: bool) {
        if let Some(active) = self.active_attempts.get_mut(&job).filter(|_| self.preparer.options.follow) {
            let lines = active.follower.read(&active.attempt.launch.folder.join(LOG), has_ended);
            if !lines.is_empty() {
                (self.observe)(Event::Output(&lines));
            }
        }
    }

    fn update(&mut self, job: usize, update: Update) {
        let work = self.work[job].clone();
        match update {
            Update::Running(machine) => {
                self.active_attempts.entry(job).and_modify(|active| active.running = Some(Instant::now()));
                (self.observe)(Event::Started { job: &work.job, machine: &machine });
            }
            Update::OutOfSight(why) => {
                self.active_attempts.remove(&job);
                self.finish(job, &End::Cancelled, Outcome::Skipped(why));
            }
            Update::Ended(end) => {
                self.follow(job, true);
                let active = self.active_attempts.remove(&job).expect("only jobs in flight end");
                let (end, outcome) = self.finalize(&work, active, end).unwrap_or_else(|error| {
                    // More jobs would only end the same way.
                    self.queue.drain("a result could not be stored");
                    let why = format!("{error}; its outputs are kept, and the next run stores them");
                    (End::Refused(why.clone()), Outcome::failed(why))
                });
                self.finish(job, &end, outcome);
            }
        }
    }

    fn finalize(&mut self, work: &Work, active: ActiveAttempt, mut end: End) -> Result<(End, Outcome)> {
        let (preparer, ActiveAttempt { attempt, job_lock, outdated, .. }) = (self.preparer, active);
        if attempt.in_place && end == End::Passed {
            let unchanged = checkout::verify_in_place(
                &preparer.plan.revisions.head.tree,
                // A job may write its own log or scratch file. Observation keeps such a result from being reused.
                preparer
                    .nodes(&work.resolved.dependencies.paths)
                    .filter(|node| !(node.ignored && attempt.is_observed)),
            );
            end = unchanged.map_or_else(|error| End::Failed(error.to_string()), |()| end);
        }
        if attempt.in_place && end == End::Passed {
            attempt.mark_verified();
        }
        let finished = self.store(work, &attempt, &job_lock, end)?;
        if finished.status.is_accept_broken() {
            self.queue.drain("`accept` cannot be run, so every job would fail");
        }
        let outcome = match (&finished.end, finished.record.failure) {
            _ if outdated => {
                return Ok((
                    End::Lost("a new changelog entry voided it".to_owned()),
                    Outcome::Skipped("a new changelog entry voided it".to_owned()),
                ));
            }
            (End::Cancelled, _) => Outcome::Skipped(format!(
                "cancelled: {}",
                self.queue.stopped().unwrap_or("it was sent a signal")
            )),
            (_, Some(why)) => {
                let wrote = finished.record.outputs.into_iter().map(|file| file.path).collect();
                Outcome::Failed { step: Some(work.job.id.clone()), why, tail: finished.tail, wrote }
            }
            (_, None) => {
                if work.job.step == Step::Measure {
                    self.measured = (self.measured.0 + finished.name.seconds(), self.measured.1 + 1);
                }
                Outcome::Ran {
                    stored: Stored::new(finished.name, &preparer.store.own),
                    flaky: finished.record.provenance.flaky,
                }
            }
        };
        Ok((finished.end, outcome))
    }

    /// Stores an attempt here, and sends it to the shared store.
    fn store(
        &mut self,
        work: &Work,
        attempt: &Attempt,
        job_lock: &JobLock,
        end: End,
    ) -> Result<super::attempt::Finished> {
        let store = self.preparer.store;
        let finished = attempt.store(store, job_lock, end, &self.preparer.options.caller)?;
        self.preparer.plan.revisions.head.workspace.host.forget();
        finished.record.notes.iter().for_each(|note| (self.observe)(Event::Note { job: &work.job, note }));
        let sent = store.push(&finished.record);
        if finished.end != End::Passed {
            self.failures
                .entry(finished.name.fingerprint)
                .or_default()
                .push((finished.name, store.own.clone()));
        } else if let Err(unreadable) = sent {
            self.unsent.push(unreadable.into());
        }
        Ok(finished)
    }

    fn finish(&mut self, job: usize, end: &End, outcome: Outcome) {
        let work = self.work[job].clone();
        if let (true, End::Failed(why) | End::Lost(why)) = (self.queue.ended(job, end), end) {
            (self.observe)(Event::Retrying { job: &work.job, why });
            return self.pipeline.set_back(&work, outcome);
        }
        (self.observe)(Event::Finished { job: &work.job, outcome: &outcome });
        match self.pipeline.advance(&work, outcome) {
            Ok(next) => self.enqueue(next),
            Err(error) => {
                self.pipeline.fail(&work, Outcome::failed(error.to_string()));
                self.queue.drain("a job's next step could not be planned");
            }
        }
        if self.pipeline.has_canary_failed() {
            self.queue.stop("the canary failed");
        }
    }
}
