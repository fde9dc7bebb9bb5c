//! Which job starts next. It knows nothing of processes or files.

use std::collections::VecDeque;

use super::executor::End;

/// How often a job is started again after losing its node, on top of its retries.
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
    /// Another run holds its lock.
    Parked,
    Active,
    Over,
}

#[derive(Debug, Clone)]
pub struct QueueEntry {
    pub executor_kind: ExecutorKind,
    /// How long it took last time.
    pub seconds: Option<f64>,
    /// Orders jobs by what they cost, for the canary.
    pub cost: (bool, i64, i64),
}

#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// The most jobs in flight, for each executor kind.
    pub limits: [usize; 2],
    pub retries: u32,
    pub fail_fast: bool,
    pub canary: bool,
}

pub struct Queue {
    entries: Vec<QueueEntry>,
    policy: Policy,
    states: Vec<JobState>,
    /// Failures and losses so far.
    setbacks: Vec<(u32, u32)>,
    waiting: [VecDeque<usize>; 2],
    parked: Vec<usize>,
    active: [usize; 2],
    /// Nothing else starts until this job has passed.
    canary: Option<usize>,
    /// Why nothing more is started.
    stopped: Option<&'static str>,
    /// The jobs in flight are to be cancelled too.
    is_cancelling: bool,
}

impl Queue {
    pub fn new(entries: Vec<QueueEntry>, policy: Policy) -> Self {
        let mut order: Vec<_> = (0..entries.len()).collect();
        // Long jobs go first so that none is left to run alone at the end. An unknown one may be long.
        let length = |job: &usize| entries[*job].seconds.unwrap_or(f64::INFINITY);
        order.sort_by(|one, other| length(other).total_cmp(&length(one)));
        let all_timed = entries.iter().all(|entry| entry.seconds.is_some());
        let price = |job: &usize| {
            Some(&entries[*job]).map(|entry| {
                (
                    entry
                        .seconds
                        .filter(|_| all_timed)
                        .map(|seconds| (seconds * 1000.0) as i64 * entry.cost.1.max(1)),
                    entry.cost,
                )
            })
        };
        let canary = (0..entries.len()).min_by_key(price).filter(|_| policy.canary);
        let waiting = [ExecutorKind::Local, ExecutorKind::Slurm].map(|executor_kind| {
            order.iter().copied().filter(|&job| entries[job].executor_kind == executor_kind).collect()
        });
        let (states, setbacks) = (vec![JobState::Waiting; entries.len()], vec![(0, 0); entries.len()]);
        Self {
            entries,
            policy,
            states,
            setbacks,
            waiting,
            parked: Vec::new(),
            active: [0; 2],
            canary,
            stopped: None,
            is_cancelling: false,
        }
    }

    fn set(&mut self, job: usize, state: JobState) {
        let executor_kind = self.entries[job].executor_kind as usize;
        self.active[executor_kind] -= usize::from(self.states[job] == JobState::Active);
        match state {
            JobState::Waiting => self.waiting[executor_kind].push_front(job),
            JobState::Parked => self.parked.push(job),
            JobState::Active => self.active[executor_kind] += 1,
            JobState::Over => {}
        }
        self.states[job] = state;
    }

    /// Takes the next job that may start.
    pub fn take(&mut self) -> Option<usize> {
        let job = match (self.stopped, self.canary) {
            (Some(_), _) => None,
            (None, Some(canary)) => Some(canary).filter(|&canary| self.states[canary] == JobState::Waiting),
            (None, None) => (0..2)
                .filter(|&executor_kind| self.active[executor_kind] < self.policy.limits[executor_kind])
                .find_map(|executor_kind| {
                    std::iter::from_fn(|| self.waiting[executor_kind].pop_front())
                        .find(|&job| self.states[job] == JobState::Waiting)
                }),
        }?;
        self.set(job, JobState::Active);
        Some(job)
    }

    /// A job is in flight already, from an earlier run.
    pub fn adopt(&mut self, job: usize) {
        self.set(job, JobState::Active);
    }

    pub fn park(&mut self, job: usize) {
        self.set(job, JobState::Parked);
    }

    /// Lets parked jobs be tried again, after those that wait.
    pub fn unpark(&mut self) {
        for job in std::mem::take(&mut self.parked) {
            self.states[job] = JobState::Waiting;
            self.waiting[self.entries[job].executor_kind as usize].push_back(job);
        }
    }

    /// Takes in how an attempt ended, and says whether the job will be tried again.
    pub fn ended(&mut self, job: usize, end: &End) -> bool {
        let (failures, losses) = &mut self.setbacks[job];
        let again = self.stopped.is_none()
            && match end {
                End::Failed(_) => std::mem::replace(failures, *failures + 1) < self.policy.retries,
                End::Lost(_) => std::mem::replace(losses, *losses + 1) < MOST_LOSSES,
                End::Passed | End::Cancelled | End::Refused(_) => false,
            };
        self.set(job, if again { JobState::Waiting } else { JobState::Over });
        let is_canary = self.canary.take_if(|canary| *canary == job && !again).is_some();
        match (end, again) {
            (End::Passed, _) | (_, true) => {}
            _ if is_canary => self.stop("the canary failed"),
            _ if self.policy.fail_fast => self.stop("another job failed, with --fail-fast"),
            _ => {}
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
        (0..self.states.len())
            .filter(|&job| {
                self.states[job] == JobState::Active && self.entries[job].executor_kind == executor_kind
            })
            .collect()
    }

    pub fn is_over(&self) -> bool {
        let none_wait = || {
            self.parked.is_empty()
                && self.waiting.iter().flatten().all(|&job| self.states[job] != JobState::Waiting)
        };
        self.active == [0; 2] && (self.stopped.is_some() || none_wait())
    }

    /// About how long the rest will take, given how long each active job has run. Jobs with no past are taken
    /// to be like the others, or like `typical`.
    pub fn remaining(&self, elapsed: impl Fn(usize) -> f64, typical: Option<f64>) -> Option<f64> {
        let known: Vec<_> = self.entries.iter().filter_map(|entry| entry.seconds).collect();
        let typical =
            typical.or((!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64))?;
        let mut executor_kinds = [(0.0, 0.0_f64); 2];
        for (job, entry) in
            self.entries.iter().enumerate().filter(|&(job, _)| self.states[job] != JobState::Over)
        {
            let left = (entry.seconds.unwrap_or(typical) - elapsed(job)).max(0.0);
            let (total, longest) = &mut executor_kinds[entry.executor_kind as usize];
            (*total, *longest) = (*total + left, longest.max(left));
        }
        executor_kinds
            .iter()
            .zip(self.policy.limits)
            .map(|((total, longest), limit)| longest.max(total / limit.max(1) as f64))
            .reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(seconds: &[Option<f64>], policy: Policy) -> Queue {
        Queue::new(
            seconds
                .iter()
                .map(|&seconds| QueueEntry {
                    executor_kind: ExecutorKind::Local,
                    seconds,
                    cost: (false, 0, 0),
                })
                .collect(),
            policy,
        )
    }

    fn started(queue: &mut Queue) -> Vec<usize> {
        std::iter::from_fn(|| queue.take()).collect()
    }

    #[test]
    fn unknown_and_long_jobs_start_first_up_to_the_limit() {
        let mut queue =
            queue(&[Some(1.0), Some(9.0), None, Some(5.0)], Policy { limits: [3, 0], ..Policy::default() });
        assert_eq!(started(&mut queue), [2, 1, 3]);
        queue.ended(1, &End::Passed);
        assert_eq!(started(&mut queue), [0]);
    }

    #[test]
    fn the_cheapest_job_is_the_canary_and_its_failure_stops_the_rest() {
        let policy = Policy { limits: [4, 0], canary: true, retries: 1, ..Policy::default() };
        let mut queue = queue(&[Some(9.0), Some(1.0), Some(5.0)], policy);
        for again in [true, false] {
            assert_eq!(started(&mut queue), [1]);
            assert_eq!(queue.ended(1, &End::Failed(String::new())), again);
        }
        assert!(started(&mut queue).is_empty() && queue.is_over());
    }

    #[test]
    fn a_lost_node_uses_up_no_retry_but_cannot_loop() {
        let mut queue = queue(&[None], Policy { limits: [1, 0], ..Policy::default() });
        let mut attempts = 0;
        while queue.take().is_some() {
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
