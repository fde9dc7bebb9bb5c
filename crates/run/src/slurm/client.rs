//! Calls `sbatch`, `squeue` and `scancel`, and records where each job was submitted.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use ixbuild_config::sbatch::{self, value_of};
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::Env;
use serde::{Deserialize, Serialize};

use crate::executor::Launch;

const COMMENT: &str = "ixbuild:";
/// In an attempt's folder.
pub const SCRIPT: &str = "batch.sh";
const SUBMISSION: &str = "submission.json";

/// Where to ask about a job. The run that adopts it may be another user's, or set up for another cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    /// As `--clusters` takes them. With none, the local cluster and its federation are asked.
    clusters: Option<String>,
    user: u32,
    conf: Option<String>,
}

/// What is known of a job's submission. It is saved in the attempt's folder, for the next run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub route: Route,
    pub id: Option<String>,
    /// `sbatch` accepted the job, but `squeue` has never shown it, so its absence there means nothing.
    pub is_hidden: bool,
    /// ixbuild has asked Slurm to cancel the job.
    pub is_cancelled: bool,
}

impl Submission {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(SUBMISSION)).ok()?).ok()
    }

    /// Saves the submission. If that fails, the job is still found by its token.
    pub fn write(&self, folder: &Path) {
        _ = fs::write(folder.join(SUBMISSION), serde_json::to_vec(self).expect("a submission serialises"));
    }
}

/// A line of `squeue`.
pub struct Listed {
    pub id: String,
    pub state: String,
    pub nodes: String,
    cluster: Option<String>,
    /// The job's comment and folder. Both hold the token, since a site's plugin may rewrite the comment.
    labels: String,
}

impl Route {
    /// Whether the route names a single cluster. A job id is only unique within one.
    pub fn is_one_cluster(&self) -> bool {
        self.clusters.as_ref().is_none_or(|clusters| clusters != "all" && !clusters.contains(','))
    }

    /// Keeps to the cluster that a job has been found on.
    pub fn narrow(&mut self, listed: &Listed) {
        if !self.is_one_cluster() && listed.cluster.is_some() {
            self.clusters = listed.cluster.clone();
        }
    }
}

impl Listed {
    pub fn is(&self, launch: &Launch, submission: &Submission) -> bool {
        // Ids are used again, so one only counts where Slurm shows no folder that would say more.
        let has_its_id = submission.id.as_ref() == Some(&self.id) && self.labels.ends_with('|');
        self.labels.contains(&launch.token) || has_its_id && !self.labels.contains(COMMENT)
    }
}

/// What Slurm's commands need of the caller's environment.
pub struct Client(Env);

impl Client {
    pub fn new(caller: &Env) -> Self {
        let names =
            "PATH HOME LD_LIBRARY_PATH SLURM_CONF SLURM_CONF_SERVER SLURM_SACK_SOCKET SLURM_JWT".split(' ');
        Self(
            names
                .chain(sbatch::HARMLESS_VARIABLES)
                .filter_map(|name| Some((name.to_owned(), caller.get(name)?.clone())))
                .collect(),
        )
    }

    /// Where a job with these `sbatch` arguments goes from here.
    pub fn route(&self, arguments: &[String]) -> Route {
        Route {
            clusters: value_of(arguments, &["-M", "--clusters", "--cluster"]).map(str::to_owned),
            user: nix::unistd::getuid().as_raw(),
            conf: self.0.get("SLURM_CONF").cloned(),
        }
    }

    fn command(&self, program: &str, route: &Route) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.0).stdin(Stdio::null());
        let conf = route.conf.iter().filter(|conf| Path::new(conf).exists());
        command.envs(conf.map(|conf| ("SLURM_CONF", conf)));
        // Ctrl-C must not cut a submission off halfway.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command
    }

    /// A user's jobs, including those that ended in the last few minutes.
    pub fn list(&self, route: &Route) -> Result<Vec<Listed>> {
        let mut squeue = self.command("squeue", route);
        squeue.args(["--noheader", "--all", "--states=all", "--user", &route.user.to_string()]);
        let clusters = route.clusters.as_ref().map(|clusters| format!("--clusters={clusters}"));
        squeue.args(["--format=%i|%T|%N|%k|%Z", clusters.as_deref().unwrap_or("--federation")]);
        let output = squeue.output().context(|| "cannot run squeue".to_owned())?;
        if !output.status.success() {
            let message = format!("Slurm does not answer: {}", error_text(&output));
            return Err(Error::input(message, "check `sinfo`, and SLURM_CONF"));
        }
        let (mut listed, mut cluster) = (Vec::new(), None);
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            let fields: Vec<_> = line.splitn(4, '|').map(str::to_owned).collect();
            match <[String; 4]>::try_from(fields) {
                Ok([id, state, nodes, labels]) => {
                    listed.push(Listed { id, state, nodes, cluster: cluster.clone(), labels })
                }
                Err(_) => cluster = line.strip_prefix("CLUSTER: ").map(str::to_owned).or(cluster),
            }
        }
        Ok(listed)
    }

    /// Submits a job, and notes its id and cluster. The inner error is what `sbatch` said instead.
    ///
    /// `sbatch` holds the lock too, so that if this run is killed, the next cannot look for the job before it is queued.
    pub fn submit(
        &self,
        launch: &Launch,
        submission: &mut Submission,
        job_lock: &File,
    ) -> Result<Result<(), String>> {
        let running = || "cannot run sbatch".to_owned();
        let mut sbatch = self.command("sbatch", &submission.route);
        sbatch.stdin(job_lock.try_clone().context(running)?);
        sbatch.envs(&launch.passed).env("IXBUILD_MASKED", launch.masked.join("\n"));
        sbatch.arg(format!("--job-name={}", launch.job)).args(&launch.slurm_arguments);
        // A requeued job would start again in a used folder. ixbuild retries with a new one.
        sbatch.args(["--parsable", "--no-requeue", "--export=ALL"]);
        sbatch.args(["--output=slurm.out", "--error=slurm.out"]);
        sbatch.arg(format!("--comment={COMMENT}{}", launch.token));
        sbatch.arg("--chdir").arg(&launch.folder).arg(launch.folder.join(SCRIPT));
        let output = sbatch.output().context(running)?;
        if !output.status.success() {
            return Ok(Err(error_text(&output)));
        }
        // A site's wrapper may print lines of its own around `ID` or `ID;CLUSTER`.
        for line in String::from_utf8_lossy(&output.stdout).lines().map(str::trim) {
            let (id, cluster) = line.split_once(';').unwrap_or((line, ""));
            if id.parse::<u64>().is_ok() {
                submission.id = Some(id.to_owned());
                if !cluster.is_empty() {
                    submission.route.clusters = Some(cluster.to_owned());
                }
            }
        }
        Ok(Ok(()))
    }

    /// Cancels jobs. If that fails, `squeue` goes on listing them, and the caller tries again.
    pub fn cancel(&self, route: &Route, ids: &[&str]) {
        let mut scancel = self.command("scancel", route);
        scancel.args(route.clusters.iter().map(|clusters| format!("--clusters={clusters}")));
        _ = scancel.args(ids).output();
    }
}

fn error_text(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    said.lines()
        .map(|line| line.trim().trim_start_matches("sbatch: ").trim_start_matches("error: "))
        .collect::<Vec<_>>()
        .join("; ")
}
