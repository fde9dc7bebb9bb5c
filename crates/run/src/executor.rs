//! What the scheduler needs of a place that runs jobs.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ixbuild_core::error::Result;
use ixbuild_core::job::Env;
use serde::{Deserialize, Serialize};

use crate::outputs::Outputs;

/// The name of the folder that a job runs in. The folder above it is a slot, or is named by the attempt's token.
pub const SCRATCH: &str = "job";
/// In an attempt's folder: the masked log, how it ended, and what the job had written before `cleanup`.
pub const LOG: &str = "log";
pub const STATUS: &str = "status.json";
pub const KEPT: &str = "kept";
/// The status is written over this file of spaces and then renamed, which needs no room on a full disk.
pub const STATUS_DRAFT: &str = "status.partial";
/// What the job's folder held when it started, what to watch, and what the job was seen to read.
pub const CONTENTS: &str = "contents";
pub const ORDERS: &str = "orders";
pub const FINDINGS: &str = "findings.json";
/// A job may leave the digest of the image that it really ran in this file.
pub const DIGEST_FILE: &str = "image-digest.txt";

/// All that an executor needs to run one attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub job: String,
    /// Tells this attempt from every other.
    pub token: String,
    pub folder: PathBuf,
    /// Where the command runs.
    pub workspace: PathBuf,
    pub command: String,
    /// For a job with a server: the bash that resets the server before the command, and that checks on it afterwards.
    #[serde(default)]
    pub reset: Option<String>,
    #[serde(default)]
    pub handover: Option<String>,
    /// For such a job: the attempt folder of its server.
    #[serde(default)]
    pub server: Option<PathBuf>,
    #[serde(default)]
    pub is_server: bool,
    /// The names of the GPUs and the port that it must have to itself. Its supervisor waits for their locks, and holds them
    /// until the job's last process has gone, even if the run is killed.
    #[serde(default)]
    pub exclusive: Vec<String>,
    pub accept: Option<String>,
    pub cleanup: Option<String>,
    pub outputs: Outputs,
    /// Variables that may be written down.
    pub env: Env,
    /// The caller's variables. They may be secret.
    pub passed: Env,
    pub masked: Vec<String>,
    pub timeout: Option<Duration>,
    #[serde(default)]
    pub stall: Option<Duration>,
    /// The nodes that the runner label lists, and the family to take the name of on any other.
    pub nodes: Vec<String>,
    pub family: Option<String>,
    pub slurm_arguments: Vec<String>,
}

/// What the process that watched a job wrote down when it ended.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ExitReport {
    /// As bash gives it: 128 and the number for a signal.
    pub code: i32,
    /// The code is that of `accept`, not of the command.
    pub refused: bool,
    /// The code is that of `reset`.
    pub reset_failed: bool,
    /// Its server did not answer afterwards.
    pub server_failed: bool,
    pub timed_out: bool,
    pub stalled: bool,
    pub cancelled: bool,
    /// Its outputs could not be set aside, and `cleanup` changed them.
    pub spoiled: bool,
    /// Its folder was gone when it was to start.
    #[serde(rename = "homeless")]
    pub work_dir_missing: bool,
    pub seconds: f64,
    pub machine: String,
}

impl ExitReport {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.join(STATUS)).ok()?).ok()
    }

    /// Whether the command itself ran to its end and succeeded.
    pub fn has_finished(&self) -> bool {
        (self.code == 0 || self.refused) && !self.cancelled
    }

    /// Whether ixbuild had to end it.
    pub fn was_stopped(&self) -> bool {
        self.cancelled || self.timed_out || self.stalled
    }

    /// Whether its server can be trusted with another job.
    pub fn leaves_server_usable(&self) -> bool {
        !(self.was_stopped() || self.reset_failed || self.server_failed)
    }

    /// Bash gives these codes for a program that it cannot find or start.
    pub fn is_accept_broken(&self) -> bool {
        self.refused && matches!(self.code, 126 | 127)
    }

    pub fn end(&self) -> End {
        let signal = nix::sys::signal::Signal::try_from(self.code - 128).ok();
        match (self.code, signal) {
            _ if self.reset_failed && (self.timed_out || self.stalled) => {
                End::Failed("`reset` did not finish".to_owned())
            }
            _ if self.timed_out => End::Failed("it timed out".to_owned()),
            _ if self.stalled => {
                End::Failed("its log and files did not grow for the time of `stall`".to_owned())
            }
            _ if self.cancelled => End::Cancelled,
            _ if self.work_dir_missing => End::Lost("its folder was removed before it started".to_owned()),
            _ if self.spoiled => {
                End::Failed("`cleanup` changed outputs that there was no room to set aside".to_owned())
            }
            _ if self.server_failed => End::Failed("its server died, or no longer answers".to_owned()),
            (0, _) => End::Passed,
            (code, _) if self.reset_failed => End::Failed(format!("`reset` failed (exit {code})")),
            (code, _) if self.is_accept_broken() => {
                End::Failed(format!("`accept` could not be run (exit {code})"))
            }
            (code, _) if self.refused => End::Failed(format!("`accept` refused its outputs (exit {code})")),
            (code, Some(signal)) => End::Failed(format!("exit {code}, as after {signal}")),
            (code, None) => End::Failed(format!("exit {code}")),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum End {
    Passed,
    Failed(String),
    Cancelled,
    /// Its node failed or was taken away, or another process used its GPU. That is no fault of the job's.
    Lost(String),
    /// The executor would not take it, and would not a second time.
    Refused(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    /// It has left the queue, for the named machine.
    Running(String),
    Ended(End),
    /// It may still be queued or running, and is left on record for the next run to adopt.
    OutOfSight(String),
}

/// Jobs are known by the scheduler's index for them.
pub trait Executor {
    /// Starts or queues an attempt. While `job_lock` is open, no other run touches the job.
    fn submit(&mut self, job: usize, launch: Launch, job_lock: &File) -> Result<()>;
    /// Watches an attempt that an earlier run submitted, and that has outlived it.
    fn adopt(&mut self, job: usize, launch: Launch);
    /// What has happened since the last call. It does not wait.
    fn poll(&mut self) -> Vec<(usize, Update)>;
    /// The process from which all of a running job's own descend, if it runs on this machine.
    fn process(&self, _job: usize) -> Option<u32> {
        None
    }
    /// Asks for these jobs to stop. Each still ends through [`Executor::poll`].
    fn cancel(&mut self, jobs: &[usize]);
}
