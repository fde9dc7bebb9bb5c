//! Decides which job starts next, with no knowledge of processes or files.

use std::collections::VecDeque;

use crate::executor::End;

/// How often a job is started again after a setback that is no fault of its own, on top of its retries.
const MOST_LOSSES: u32 = 3;

/// Where a job runs. Each kind has its own executor and its own bound on jobs in flight.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExecutorKind {
    Local,
    Slurm,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum JobState {
    Waiting,
    /// Another run holds the job's lock or folder.
    Parked,
    /// Another job of this run holds the job's folder.
    Deferred,
    Active,
    Over,
}

#[derive(Debug, Clone)]
pub struct QueueEntry {
    pub executor_kind: ExecutorKind,
    /// How long the job took last time.
    pub seconds: Option<f64>,
    /// How many runs this entry stands for in the estimate. The later runs are queued when it ends.
    pub runs: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// The most jobs in flight, for each executor kind.
    pub limits: [usize; 2],
    pub retries: u32,
    pub fail_fast: bool,
    pub canary: bool,
}

#[derive(Default)]
pub struct Queue {
    entries: Vec<QueueEntry>,
    policy: Policy,
    states: Vec<JobState>,
    /// For each job, how often it has failed and how often it has lost its node.
    setbacks: Vec<(u32, u32)>,
    waiting: [VecDeque<usize>; 2],
    parked: Vec<usize>,
    deferred: VecDeque<usize>,
    active: [usize; 2],
    /// Why nothing more is started.
    stopped: Option<&'static str>,
    /// The jobs in flight are to be cancelled too.
    is_cancelling: bool,
}

impl Queue {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Adds a job behind the waiting jobs or, if `is_urgent`, before them. Returns its number.
    pub fn add(&mut self, entry: QueueEntry, is_urgent: bool) -> usize {
        let (job, waiting) = (self.entries.len(), &mut self.waiting[entry.executor_kind as usize]);
        waiting.insert(if is_urgent { 0 } else { waiting.len() }, job);
        self.entries.push(entry);
        self.states.push(JobState::Waiting);
        self.setbacks.push((0, 0));
        job
    }

    fn set(&mut self, job: usize, state: JobState) {
        let executor_kind = self.entries[job].executor_kind as usize;
        match self.states[job] {
            JobState::Active => self.active[executor_kind] -= 1,
            // A job fails without starting if its server does.
            JobState::Waiting if state != JobState::Active => {
                self.waiting[executor_kind].retain(|&other| other != job)
            }
            JobState::Parked => self.parked.retain(|&other| other != job),
            JobState::Deferred => self.deferred.retain(|&other| other != job),
            JobState::Waiting | JobState::Over => {}
        }
        match state {
            JobState::Waiting => self.waiting[executor_kind].push_front(job),
            JobState::Parked => self.parked.push(job),
            JobState::Deferred => self.deferred.push_back(job),
            JobState::Active => self.active[executor_kind] += 1,
            JobState::Over => {}
        }
        self.states[job] = state;
    }

    /// How many more jobs an executor may be given.
    pub fn room(&self, executor_kind: ExecutorKind) -> usize {
        let limit = if self.stopped.is_none() { self.policy.limits[executor_kind as usize] } else { 0 };
        limit.saturating_sub(self.active[executor_kind as usize])
    }

    /// The job that waits at this position, counting from the one that is next.
    pub fn waiting(&self, executor_kind: ExecutorKind, position: usize) -> Option<usize> {
        self.waiting[executor_kind as usize].get(position).copied()
    }

    /// Marks a waiting job as active.
    pub fn start(&mut self, job: usize) {
        let waiting = &mut self.waiting[self.entries[job].executor_kind as usize];
        waiting.remove(waiting.iter().position(|&other| other == job).expect("the job waits"));
        self.set(job, JobState::Active);
    }

    /// Makes an active job the next to wait.
    pub fn put_back(&mut self, job: usize) {
        self.set(job, JobState::Waiting);
    }

    pub fn unfinished(&self) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(|&job| self.states[job] != JobState::Over)
    }

    pub fn park(&mut self, job: usize) {
        self.set(job, JobState::Parked);
    }

    /// Sets a job aside until another has ended.
    pub fn defer(&mut self, job: usize) {
        self.set(job, JobState::Deferred);
    }

    /// Lets parked jobs be tried again, after those that wait.
    pub fn unpark(&mut self) {
        for job in std::mem::take(&mut self.parked) {
            self.states[job] = JobState::Waiting;
            self.waiting[self.entries[job].executor_kind as usize].push_back(job);
        }
    }

    /// Records how an attempt ended, and returns whether the job will be tried again.
    pub fn ended(&mut self, job: usize, end: &End) -> bool {
        let (failures, losses) = &mut self.setbacks[job];
        let again = self.stopped.is_none()
            && match end {
                End::Failed(_) => std::mem::replace(failures, *failures + 1) < self.policy.retries,
                End::Lost(_) => std::mem::replace(losses, *losses + 1) < MOST_LOSSES,
                End::Passed | End::Cancelled | End::Refused(_) => false,
            };
        self.set(job, if again { JobState::Waiting } else { JobState::Over });
        if let Some(next) = self.deferred.front().copied() {
            self.set(next, JobState::Waiting);
        }
        if *end != End::Passed && !again && self.policy.fail_fast {
            self.stop("another job failed, with --fail-fast");
        }
        again
    }

    /// Starts no more jobs, and lets those in flight finish.
    pub fn drain(&mut self, why: &'static str) {
        self.stopped.get_or_insert(why);
    }

    /// Starts no more jobs, and has those in flight cancelled.
    pub fn stop(&mut self, why: &'static str) {
        if !std::mem::replace(&mut self.is_cancelling, true) {
            self.stopped = Some(why);
        }
    }

    pub fn is_cancelling(&self) -> bool {
        self.is_cancelling
    }

    pub fn stopped(&self) -> Option<&'static str> {
        self.stopped
    }

    pub fn active(&self, executor_kind: ExecutorKind) -> Vec<usize> {
        let jobs = (0..self.states.len()).filter(|&job| self.states[job] == JobState::Active);
        jobs.filter(|&job| self.entries[job].executor_kind == executor_kind).collect()
    }

    pub fn is_over(&self) -> bool {
        let none_wait = self.parked.is_empty() && self.waiting.iter().all(VecDeque::is_empty);
        self.active == [0; 2] && (self.stopped.is_some() || none_wait)
    }

    /// About how long the rest will take, given how long each active job has run. A job that has never run is taken to
    /// last `typical` seconds or, without that, the mean of the others.
    pub fn remaining(&self, elapsed: impl Fn(usize) -> f64, typical: Option<f64>) -> Option<f64> {
        let known: Vec<_> = self.entries.iter().filter_map(|entry| entry.seconds).collect();
        let typical =
            typical.or((!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64))?;
        let mut loads = [(0.0, 0.0_f64); 2];
        for (job, entry) in
            self.entries.iter().enumerate().filter(|&(job, _)| self.states[job] != JobState::Over)
        {
            let left = (entry.seconds.unwrap_or(typical) * entry.runs as f64 - elapsed(job)).max(0.0);
            let (total, longest) = &mut loads[entry.executor_kind as usize];
            (*total, *longest) = (*total + left, longest.max(left));
        }
        let duration =
            |((total, longest), limit): ((f64, f64), usize)| longest.max(total / limit.max(1) as f64);
        loads.into_iter().zip(self.policy.limits).map(duration).reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(seconds: &[Option<f64>], policy: Policy) -> Queue {
        let mut queue = Queue::new(policy);
        for &seconds in seconds {
            queue.add(QueueEntry { executor_kind: ExecutorKind::Local, seconds, runs: 1 }, false);
        }
        queue
    }

    fn take(queue: &mut Queue) -> Option<usize> {
        let job = queue.waiting(ExecutorKind::Local, 0).filter(|_| queue.room(ExecutorKind::Local) > 0)?;
        queue.start(job);
        Some(job)
    }

    fn started(queue: &mut Queue) -> Vec<usize> {
        std::iter::from_fn(|| take(queue)).collect()
    }

    #[test]
    fn jobs_start_in_order_up_to_the_limit_and_urgent_ones_first() {
        let mut queue = queue(&[None; 3], Policy { limits: [2, 0], ..Policy::default() });
        assert_eq!(started(&mut queue), [0, 1]);
        queue.add(QueueEntry { executor_kind: ExecutorKind::Local, seconds: None, runs: 1 }, true);
        queue.ended(1, &End::Passed);
        assert_eq!(started(&mut queue), [3]);
    }

    #[test]
    fn a_lost_node_uses_up_no_retry_but_cannot_loop() {
        let mut queue = queue(&[None], Policy { limits: [1, 0], ..Policy::default() });
        let mut attempts = 0;
        while take(&mut queue).is_some() {
            attempts += 1;
            queue.ended(0, &End::Lost(String::new()));
        }
        assert_eq!(attempts, 1 + MOST_LOSSES);
    }

    #[test]
    fn the_estimate_is_bounded_by_the_longest_job_and_by_the_total() {
        let estimate = |limit| {
            queue(&[Some(10.0), Some(2.0), None], Policy { limits: [limit, 0], ..Policy::default() })
                .remaining(|_| 0.0, None)
        };
        assert_eq!((estimate(1), estimate(3)), (Some(18.0), Some(10.0)));
    }
}
