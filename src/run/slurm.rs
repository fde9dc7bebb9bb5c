//! Runs jobs through Slurm, which does the placing and the queueing.
//!
//! One `squeue` watches every job, and the batch script writes down how its job ended, so no accounting
//! database is needed. An attempt is known by a token in its comment, which is on record before `sbatch`
//! runs: whenever ixbuild dies, the next run can find out whether the job was submitted.

use std::collections::HashMap;
use std::fs::File;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use super::executor::{End, Executor, Launch, Status, Update};
use crate::config::runners::Runners;
use crate::config::sbatch::words;
use crate::error::{Context, Error, Result};
use crate::job::{self, Env, Job};
use crate::text::shell_word;

const COMMENT: &str = "ixbuild:";
/// The bounds on the time between two calls of `squeue`. It grows while nothing happens.
const POLL: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(30));
/// How long a shared file system may take to show the status of a job that Slurm says has ended.
const STATUS_DELAY: Duration = Duration::from_secs(60);
/// How long a job that Slurm does not list, and that left no status, is still looked for.
const ABSENCE: Duration = Duration::from_secs(10);
/// How long cancelled jobs are waited for. The next run looks after any that are left.
const CANCEL_PATIENCE: Duration = Duration::from_secs(60);
/// What `sbatch` says when the controller is away or busy, and may or may not have taken the job.
const TRANSIENT: [&str; 7] = [
    "Unable to contact",
    "timed out",
    "temporarily",
    "Connection re",
    "Zero Bytes",
    "standby",
    "Transport endpoint",
];
/// A job's `sbatch` arguments: the GPUs and nodes that its parameters ask for, unless the label's own do.
pub fn arguments(job: &Job, runners: &Runners, own: &[String]) -> Vec<String> {
    let own = words(own);
    let given =
        |options: &[&str]| own.iter().any(|word| options.iter().any(|option| word.starts_with(option)));
    let gpus = crate::inferencex::gpus(job);
    let named = job::integer(&job.params, "nodes").or(crate::inferencex::resources(&job.params).1);
    let per_node = runners.fact(job.runner(), "gpus-per-node").filter(|_| job.is_multinode());
    let nodes = named
        .or(per_node.map(|per_node| (gpus + per_node - 1) / per_node))
        .or((!job.is_multinode()).then_some(1))
        .map(|nodes| nodes.max(1));
    let mut arguments = Vec::new();
    arguments.extend(
        nodes
            .filter(|_| !given(&["-N", "--nodes="]) && !own.iter().any(|word| word == "--nodes"))
            .map(|nodes| format!("--nodes={nodes}")),
    );
    if gpus > 0 && !given(&["--gres", "--gpus", "-G"]) {
        arguments.push(
            nodes.map_or(format!("--gpus={gpus}"), |nodes| {
                format!("--gres=gpu:{}", (gpus + nodes - 1) / nodes)
            }),
        );
    }
    [arguments, own].concat()
}

struct Watched {
    launch: Launch,
    id: Option<String>,
    running: bool,
    /// `sbatch` failed in a way that leaves open whether Slurm took it.
    unsure: bool,
    /// Since when it has been expected to have a status, and has had none.
    overdue: Option<Instant>,
    cancelled: Option<Instant>,
}

/// A line of `squeue`.
struct Listed {
    id: String,
    state: String,
    nodes: String,
}

pub struct Slurm {
    /// What Slurm's own commands need of the caller's environment.
    client: Env,
    watched: HashMap<usize, Watched>,
    updates: Vec<(usize, Update)>,
    last_poll: Instant,
    last_news: Instant,
}

impl Slurm {
    pub fn new(caller: &Env) -> Self {
        let kept = |(name, _): &(&String, &String)| {
            ["PATH", "HOME", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER"].contains(&name.as_str())
        };
        let client = caller.iter().filter(kept).map(|(name, value)| (name.clone(), value.clone())).collect();
        Self {
            client,
            watched: HashMap::new(),
            updates: Vec::new(),
            last_poll: Instant::now(),
            last_news: Instant::now(),
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.client).stdin(Stdio::null());
        // Ctrl-C must not cut a submission off halfway.
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command
    }

    /// This user's attempts, by token, including those that ended in the last few minutes.
    fn list(&self) -> Result<HashMap<String, Listed>> {
        let user = nix::unistd::getuid().to_string();
        let output = self
            .command("squeue")
            .args(["--noheader", "--all", "--states=all", "--user", &user, "--format=%i|%T|%N|%k"])
            .output();
        let output = output.context(|| "cannot run squeue".to_owned())?;
        if !output.status.success() {
            return Err(Error::input(
                format!("Slurm does not answer: {}", complaint(&output)),
                "check `sinfo`, and SLURM_CONF",
            ));
        }
        let read = |line: &str| {
            let [id, state, nodes, comment] = line.splitn(4, '|').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some((
                comment.strip_prefix(COMMENT)?.trim().to_owned(),
                Listed { id: id.to_owned(), state: state.to_owned(), nodes: nodes.to_owned() },
            ))
        };
        Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(read).collect())
    }

    /// Finds out, before anything is spent, whether Slurm can be reached.
    pub fn prove_reachable(&self) -> Result<()> {
        self.list().map(drop)
    }

    fn sbatch(&mut self, job: usize) -> Result<()> {
        let launch = &self.watched[&job].launch;
        let mut command = self.command("sbatch");
        command.envs(&launch.passed).env("IXBUILD_MASKED", launch.masked.join("\n"));
        command.arg(format!("--job-name={}", launch.job)).args(&launch.slurm_arguments);
        // A requeued job would start again in a used folder. ixbuild retries with a new one.
        command.args([
            "--parsable",
            "--no-requeue",
            "--export=ALL",
            "--output=slurm.out",
            "--error=slurm.out",
            &format!("--comment={COMMENT}{}", launch.token),
        ]);
        let output = command
            .arg("--chdir")
            .arg(&launch.folder)
            .arg(launch.folder.join("batch.sh"))
            .output()
            .context(|| "cannot run sbatch".to_owned())?;
        let watched = self.watched.get_mut(&job).expect("it is watched");
        let said = complaint(&output);
        watched.unsure = !output.status.success();
        if output.status.success() {
            watched.id = String::from_utf8_lossy(&output.stdout).trim().split(';').next().map(str::to_owned);
        } else if !TRANSIENT.iter().any(|words| said.contains(words)) {
            self.end(job, End::Refused(format!("Slurm refused it: {said}")));
        }
        Ok(())
    }

    fn end(&mut self, job: usize, end: End) {
        self.watched.remove(&job);
        self.updates.push((job, Update::Ended(end)));
        self.last_news = Instant::now();
    }

    fn observe(&mut self, job: usize, listed: Option<&Listed>) {
        let watched = self.watched.get_mut(&job).expect("it is watched");
        let (was_running, asked_to_stop) = (watched.running, watched.cancelled.is_some());
        if let Some(listed) = listed {
            (watched.id, watched.unsure) = (Some(listed.id.clone()), false);
            watched.running |= listed.state == "RUNNING";
            if watched.running && !was_running {
                self.updates.push((job, Update::Running(listed.nodes.clone())));
                self.last_news = Instant::now();
            }
        }
        let status = Status::read(&watched.launch.folder);
        let state = listed.map(|listed| listed.state.as_str());
        let end = match conclude(state, status.as_ref(), asked_to_stop) {
            Conclusion::Ended(end) => end,
            Conclusion::Going => return,
            Conclusion::Unrecorded if asked_to_stop => End::Cancelled,
            Conclusion::Unrecorded => {
                let waited = watched.overdue.get_or_insert_with(Instant::now).elapsed();
                let started = watched.launch.folder.join(super::executor::LOG).exists();
                match state {
                    Some("COMPLETED") if waited < STATUS_DELAY => return,
                    Some(_) if waited < ABSENCE && started => return,
                    Some(state) => End::Failed(format!(
                        "Slurm says {state}, but its batch script left no status; can the node reach {}?",
                        watched.launch.folder.display()
                    )),
                    None if waited < ABSENCE => return,
                    None if watched.unsure && !started => {
                        watched.overdue = None;
                        match self.sbatch(job) {
                            Ok(()) => return,
                            Err(error) => End::Refused(error.to_string()),
                        }
                    }
                    None => End::Lost("Slurm no longer lists it, and it left no status".to_owned()),
                }
            }
        };
        self.end(job, end);
    }

    fn scancel(&self, ids: Vec<&str>) {
        // A failure shows as a job that goes on being listed, and is then tried again.
        if !ids.is_empty() {
            _ = self.command("scancel").args(ids).output();
        }
    }
}

fn complaint(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    said.lines()
        .map(|line| line.trim().trim_start_matches("sbatch: ").trim_start_matches("error: "))
        .collect::<Vec<_>>()
        .join("; ")
}

#[derive(Debug, PartialEq)]
enum Conclusion {
    Going,
    Ended(End),
    /// It should have ended, but neither Slurm nor its script says how.
    Unrecorded,
}

/// Slurm's word comes first: a job that traps the signal can exit 0 with half its work done.
fn conclude(state: Option<&str>, status: Option<&Status>, asked_to_stop: bool) -> Conclusion {
    let failed = |why: &str| Conclusion::Ended(End::Failed(why.to_owned()));
    let lost = |why: &str| Conclusion::Ended(End::Lost(why.to_owned()));
    match (state, status.map(Status::end)) {
        (Some("TIMEOUT" | "DEADLINE"), _) => failed("it reached Slurm's time limit"),
        (Some("OUT_OF_MEMORY"), _) => failed("it ran out of memory"),
        (Some("NODE_FAIL" | "BOOT_FAIL"), _) => lost("its node failed"),
        (Some("PREEMPTED"), _) => lost("it was preempted"),
        (Some("CANCELLED" | "REVOKED"), _) | (Some("COMPLETED" | "FAILED") | None, Some(End::Cancelled)) => {
            if asked_to_stop {
                Conclusion::Ended(End::Cancelled)
            } else {
                failed("it was cancelled in Slurm")
            }
        }
        (Some("COMPLETED" | "FAILED") | None, end) => end.map_or(Conclusion::Unrecorded, Conclusion::Ended),
        (Some(_), _) => Conclusion::Going,
    }
}

fn script(launch: &Launch) -> String {
    let list = |items: Vec<String>| {
        format!("({})", items.iter().map(|item| shell_word(item)).collect::<Vec<_>>().join(" "))
    };
    let data = [
        ("folder", shell_word(&launch.folder.to_string_lossy())),
        ("command", shell_word(&launch.command)),
        ("accept", shell_word(launch.accept.as_deref().unwrap_or_default())),
        ("cleanup", shell_word(launch.cleanup.as_deref().unwrap_or_default())),
        ("timeout", launch.timeout.map_or(0, |limit| limit.as_secs_f64().ceil() as u64).to_string()),
        ("family", shell_word(launch.family.as_deref().unwrap_or_default())),
        ("nodes", list(launch.nodes.clone())),
        ("passed", list(launch.passed.keys().cloned().collect())),
        ("env", list(launch.env.iter().map(|(name, value)| format!("{name}={value}")).collect())),
    ];
    include_str!("batch.sh")
        .replace("#@DATA@", &data.map(|(name, value)| format!("ix_{name}={value}")).join("\n"))
}

impl Executor for Slurm {
    fn submit(&mut self, job: usize, launch: Launch, _claim: &File) -> Result<()> {
        let path = launch.folder.join("batch.sh");
        std::fs::write(&path, script(&launch)).context(|| format!("cannot write {}", path.display()))?;
        self.watched.insert(
            job,
            Watched { launch, id: None, running: false, unsure: false, overdue: None, cancelled: None },
        );
        self.last_news = Instant::now();
        self.sbatch(job).inspect_err(|_| _ = self.watched.remove(&job))
    }

    fn adopt(&mut self, job: usize, launch: Launch) {
        self.watched.insert(
            job,
            Watched { launch, id: None, running: false, unsure: false, overdue: None, cancelled: None },
        );
    }

    fn poll(&mut self) -> Vec<(usize, Update)> {
        let waited = self.last_poll.elapsed();
        let due = (self.last_news.elapsed() / 10).clamp(POLL.0, POLL.1);
        let expects_news = |watched: &Watched| {
            watched.cancelled.is_some() || watched.launch.folder.join(super::executor::STATUS).exists()
        };
        if waited >= POLL.0
            && !self.watched.is_empty()
            && (waited >= due || self.watched.values().any(expects_news))
        {
            // While the controller is away, nothing is known, and so nothing is concluded.
            if let Ok(listed) = self.list() {
                let mut jobs: Vec<_> =
                    self.watched.iter().map(|(&job, watched)| (job, watched.launch.token.clone())).collect();
                jobs.sort();
                jobs.into_iter().for_each(|(job, token)| self.observe(job, listed.get(&token)));
                let missed = self
                    .watched
                    .values()
                    .filter(|watched| watched.cancelled.is_some())
                    .filter_map(|watched| listed.get(&watched.launch.token));
                self.scancel(
                    missed
                        .filter(|listed| listed.state != "COMPLETING")
                        .map(|listed| listed.id.as_str())
                        .collect(),
                );
            }
            self.last_poll = Instant::now();
        }
        let given_up: Vec<_> = self
            .watched
            .iter()
            .filter(|(_, watched)| watched.cancelled.is_some_and(|since| since.elapsed() > CANCEL_PATIENCE))
            .map(|(&job, _)| job)
            .collect();
        given_up.into_iter().for_each(|job| {
            self.end(
                job,
                End::Refused("Slurm did not confirm that it was cancelled; check `squeue`".to_owned()),
            )
        });
        std::mem::take(&mut self.updates)
    }

    fn cancel(&mut self, jobs: &[usize]) {
        self.watched
            .iter_mut()
            .filter(|(job, _)| jobs.contains(job))
            .for_each(|(_, watched)| watched.cancelled = Some(Instant::now()));
        self.scancel(jobs.iter().filter_map(|job| self.watched.get(job)?.id.as_deref()).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_exits_0_on_slurms_signal_has_not_passed() {
        let passed = Status::default();
        let end = |state| conclude(Some(state), Some(&passed), false);
        assert_eq!(end("COMPLETED"), Conclusion::Ended(End::Passed));
        assert_eq!(end("COMPLETING"), Conclusion::Going);
        for state in ["TIMEOUT", "OUT_OF_MEMORY", "CANCELLED"] {
            assert!(matches!(end(state), Conclusion::Ended(End::Failed(_))), "{state}");
        }
        for state in ["NODE_FAIL", "PREEMPTED"] {
            assert!(matches!(end(state), Conclusion::Ended(End::Lost(_))), "{state}");
        }
    }

    #[test]
    fn a_job_that_has_aged_out_is_judged_by_its_status() {
        assert_eq!(conclude(None, Some(&Status::default()), false), Conclusion::Ended(End::Passed));
        assert_eq!(
            conclude(None, Some(&Status { code: 3, ..Status::default() }), false),
            Conclusion::Ended(End::Failed("exit 3".into()))
        );
        assert_eq!(conclude(None, None, false), Conclusion::Unrecorded);
    }
}
