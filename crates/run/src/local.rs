//! Runs jobs on this machine, each under a [`super::supervisor`].

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::Thread;

use ixbuild_core::error::{Context, Result};

use crate::executor::{End, Executor, ExitReport, Launch, Update};

/// The hidden subcommand that is a supervisor.
pub const SUPERVISE: &str = "supervise";

type JobUpdate = (usize, Update);

pub struct Local {
    /// The ixbuild binary.
    program: PathBuf,
    /// Each supervisor's input. A supervisor stops its job when that closes, so no job outlives a killed ixbuild.
    inputs: HashMap<usize, ChildStdin>,
    processes: HashMap<usize, u32>,
    updates: (Sender<JobUpdate>, Receiver<JobUpdate>),
    scheduler: Thread,
}

impl Local {
    /// Must be made on the scheduler's thread, which it wakes.
    pub fn new(program: PathBuf) -> Self {
        Self {
            program,
            inputs: HashMap::new(),
            processes: HashMap::new(),
            updates: channel(),
            scheduler: std::thread::current(),
        }
    }
}

impl Executor for Local {
    fn submit(&mut self, job: usize, launch: Launch, job_lock: &File) -> Result<()> {
        let starting = || format!("cannot start {}", launch.job);
        // The supervisor holds the lock too, so that it lasts until the job's last process has gone.
        let mut child = Command::new(&self.program)
            .arg(SUPERVISE)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(job_lock.try_clone().context(starting)?)
            .stderr(Stdio::piped())
            .spawn()
            .context(starting)?;
        let mut input = child.stdin.take().expect("it is piped");
        let order = serde_json::to_string(&launch).context(starting)? + "\n";
        input.write_all(order.as_bytes()).context(starting)?;
        self.inputs.insert(job, input);
        self.processes.insert(job, child.id());
        let (updates, scheduler) = (self.updates.0.clone(), self.scheduler.clone());
        _ = updates.send((job, Update::Running(ixbuild_observe::machine::name())));
        std::thread::spawn(move || {
            _ = std::io::copy(&mut child.stderr.take().expect("it is piped"), &mut std::io::sink());
            let unwritten =
                || End::Failed("how it ended could not be written down; the disk may be full".to_owned());
            let end = ExitReport::read(&launch.folder).map_or_else(unwritten, |status| status.end());
            _ = updates.send((job, Update::Ended(end)));
            scheduler.unpark();
            _ = child.wait();
        });
        Ok(())
    }

    fn adopt(&mut self, _job: usize, _launch: Launch) {
        unreachable!("a local job holds its lock until it has ended")
    }

    fn poll(&mut self) -> Vec<(usize, Update)> {
        let updates: Vec<_> = self.updates.1.try_iter().collect();
        let ended = updates.iter().filter(|(_, update)| matches!(update, Update::Ended(_)));
        ended.for_each(|(job, _)| _ = (self.inputs.remove(job), self.processes.remove(job)));
        updates
    }

    fn process(&self, job: usize) -> Option<u32> {
        self.processes.get(&job).copied()
    }

    fn cancel(&mut self, jobs: &[usize]) {
        self.inputs.retain(|job, _| !jobs.contains(job));
    }
}
