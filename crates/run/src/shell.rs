//! A job's folder and environment, for a person to work in. Nothing of it is stored.

use std::process::Command;

use ixbuild_core::error::{Error, Result};
use ixbuild_store::Store;

use crate::Options;
use crate::attempt::Attempt;
use crate::pipeline::Work;
use crate::prepare::{Preparer, Resources};
use crate::provenance::GitState;
use crate::queue::ExecutorKind;
use ixbuild_plan::Plan;

/// The folder is cleared when this is dropped.
pub struct JobFolder {
    attempt: Attempt,
    /// Bash, in that folder and with the job's variables alone.
    pub bash: Command,
}

impl JobFolder {
    /// Makes the folder of a plan's first job, with the outputs of its build.
    pub fn new(plan: &Plan, store: &Store, options: &Options) -> Result<Self> {
        let item = &plan.items[0];
        let work = Work {
            item: 0,
            job: item.job.clone(),
            resolved: item.resolved.clone(),
            executor_kind: ExecutorKind::Local,
            given: item.built.clone(),
            held: Vec::new(),
            missing: 1,
        };
        let preparer = Preparer::new(plan, store, options, GitState::none());
        let _writing = store.writing()?;
        let (attempt, launch) =
            preparer.attempt(&work, 1, false, Resources::default())?.ok_or_else(|| {
                Error::input(
                    "a run is using the one folder that this job's build works in",
                    "try again once it has ended",
                )
            })?;
        let mut bash = Command::new("bash");
        bash.current_dir(&launch.workspace).env_clear().envs(&launch.passed).envs(&launch.env);
        Ok(Self { attempt, bash })
    }
}

impl Drop for JobFolder {
    fn drop(&mut self) {
        self.attempt.discard();
    }
}
