//! The scheduler, with an executor that runs nothing and ends each attempt as a test says.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::sync::atomic::{AtomicUsize, Ordering};

use ixbuild_core::error::Result;
use ixbuild_core::job::Env;
use ixbuild_plan::{Plan, Selection};
use ixbuild_run::executor::{End, Executor, Launch, Update};
use ixbuild_run::queue::Policy;
use ixbuild_run::{Options, Outcome, Run};
use ixbuild_store::{Scope, Store};
use ixbuild_sweep::snapshot::Workspace;
use ixbuild_validity::Revisions;
use tempfile::TempDir;

#[derive(Default)]
struct Fake<'a> {
    /// How the attempts end, in order of submission. The rest pass.
    ends: VecDeque<End>,
    /// Set when the first attempt is submitted, as by Ctrl-C.
    interrupt: Option<&'a AtomicUsize>,
    running: VecDeque<(usize, End)>,
    is_idle_poll: bool,
    /// The `SIZE` of each attempt.
    submitted: String,
    most_at_once: usize,
}

impl Executor for Fake<'_> {
    fn submit(&mut self, job: usize, launch: Launch, _: &File) -> Result<()> {
        fs::write(launch.workspace.join("result.json"), &launch.env["SIZE"]).unwrap();
        self.submitted += &launch.env["SIZE"];
        self.running.push_back((job, self.ends.pop_front().unwrap_or(End::Passed)));
        self.most_at_once = self.most_at_once.max(self.running.len());
        self.is_idle_poll = true;
        self.interrupt.inspect(|signal| signal.store(2, Ordering::Relaxed));
        Ok(())
    }

    fn adopt(&mut self, _: usize, _: Launch) {
        unreachable!("every attempt ends within its run")
    }

    /// Nothing ends while the scheduler is still starting jobs.
    fn poll(&mut self) -> Vec<(usize, Update)> {
        if std::mem::take(&mut self.is_idle_poll) {
            return Vec::new();
        }
        Vec::from_iter(self.running.pop_front().map(|(job, end)| (job, Update::Ended(end))))
    }

    fn cancel(&mut self, jobs: &[usize]) {
        for (_, end) in self.running.iter_mut().filter(|(job, _)| jobs.contains(job)) {
            *end = End::Cancelled;
        }
    }
}

/// Four jobs, for a label that is mapped to Slurm.
fn sweep() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("configs")).unwrap();
    let write = |name, text| fs::write(folder.path().join("configs").join(name), text).unwrap();
    write("ixbuild.yaml", "command: bench\noutputs: [result.json]\nslurm: { big: [] }\nobserve: false\n");
    write(
        "a-master.yaml",
        "sort:\n  runner: big\n  scenarios:\n    matrix:\n      - { size: [1, 2, 3, 4] }\n",
    );
    folder
}

fn run(folder: &TempDir, policy: Policy, fake: &mut Fake) -> String {
    let workspace = Workspace::find(folder.path(), false).unwrap();
    let store = Store::open(&workspace.tree, Scope::named("").unwrap(), None, &Env::new()).unwrap();
    let revisions = Revisions::open(&workspace, None, None).unwrap();
    let plan = Plan::new(&revisions, &store, &Selection::default()).unwrap();
    let options = Options { policy, fleet: true, run_id: "test".to_owned(), ..Options::default() };
    let quiet = AtomicUsize::new(0);
    let signal = fake.interrupt.unwrap_or(&quiet);
    let run = Run::new(&plan, &store, &options).unwrap();
    let report = run.execute([&mut Fake::default(), fake], signal, &mut |_| {}).unwrap();
    let word = |outcome: &Outcome| match outcome {
        Outcome::Reused(_) => "reused",
        Outcome::Ran { flaky: false, .. } => "ran",
        Outcome::Ran { flaky: true, .. } => "flaky",
        Outcome::Failed { .. } => "failed",
        _ => "skipped",
    };
    report.outcomes.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn at_once(limit: usize) -> Policy {
    Policy { limits: [limit; 2], ..Policy::default() }
}

fn ending<'a>(ends: impl Into<VecDeque<End>>) -> Fake<'a> {
    Fake { ends: ends.into(), ..Fake::default() }
}

fn failure() -> End {
    End::Failed("exit 1".to_owned())
}

#[test]
fn jobs_fill_the_limit_and_never_exceed_it() {
    let mut fake = Fake::default();
    assert_eq!(run(&sweep(), at_once(3), &mut fake), "ran ran ran ran");
    assert_eq!((fake.most_at_once, fake.submitted.len()), (3, 4));
}

#[test]
fn only_what_failed_runs_the_next_time() {
    let (folder, mut second) = (sweep(), Fake::default());
    assert_eq!(run(&folder, at_once(1), &mut ending([End::Passed, failure()])), "ran failed ran ran");
    assert_eq!(run(&folder, at_once(1), &mut second), "reused flaky reused reused");
    assert_eq!(second.submitted, "2");
}

#[test]
fn a_lost_node_uses_up_no_retry_and_makes_no_result_flaky() {
    let mut fake = ending([End::Lost("its node failed".to_owned())]);
    assert_eq!(run(&sweep(), at_once(1), &mut fake), "ran ran ran ran");
    assert_eq!(fake.submitted.matches('1').count(), 2);
}

#[test]
fn a_failure_is_retried_as_often_as_asked_and_a_refusal_never() {
    let policy = Policy { retries: 1, ..at_once(4) };
    let refusal = End::Refused("no such partition".to_owned());
    let mut fake = ending([failure(), refusal, End::Passed, End::Passed, failure()]);
    assert_eq!(run(&sweep(), policy, &mut fake), "failed failed ran ran");
    assert_eq!(fake.submitted, "12341");
}

#[test]
fn a_failed_canary_starts_nothing_else() {
    let mut fake = ending([failure()]);
    let policy = Policy { canary: true, ..at_once(4) };
    assert_eq!(run(&sweep(), policy, &mut fake), "failed skipped skipped skipped");
    assert_eq!(fake.submitted, "1");
}

#[test]
fn an_interrupt_cancels_what_runs_and_stores_none_of_it() {
    let (folder, signal) = (sweep(), AtomicUsize::new(0));
    let mut fake = Fake { interrupt: Some(&signal), ..Fake::default() };
    assert_eq!(run(&folder, at_once(1), &mut fake), "skipped skipped skipped skipped");
    assert_eq!(run(&folder, at_once(1), &mut Fake::default()), "ran ran ran ran");
}
