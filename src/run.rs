//! `ixbuild run`.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use clap::{Args, ValueEnum};
use console::style;
use indexmap::IndexMap;
use indicatif::ProgressBar;
use ixbuild_core::error::{Context, Error};
use ixbuild_core::job::{JobId, LOCAL, Step};
use ixbuild_core::text::{count, duration, some_of};
use ixbuild_metrics::lack_of_metrics;
use ixbuild_plan::explain::advice;
use ixbuild_plan::{Plan, Selection};
use ixbuild_results::backlog::{self, Backlog};
use ixbuild_run as run;
use ixbuild_run::local::Local;
use ixbuild_run::queue::Policy;
use ixbuild_run::slurm::Slurm;
use ixbuild_run::{Event, Options, Outcome, Report};
use ixbuild_store::Store;
use ixbuild_sweep::snapshot::Workspace;
use ixbuild_validity::freshness::VerifyLevel;
use ixbuild_validity::range::CommitRange;
use ixbuild_validity::stale::Stale;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::output::{self, cell, hours, number, say};
use crate::{Done, Limits, Pick, Session};

/// Slurm jobs that are queued or running at once, unless `--jobs` says otherwise.
const SLURM_IN_FLIGHT: usize = 100;
/// How many reasons for a lack of metrics a run gives.
const MOST_LACKS: usize = 5;

/// Run the jobs that have no valid result, and reuse the rest
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild run
  ixbuild run gzip-text --force --out results
  ixbuild run gzip-text --commits HEAD~50..HEAD
  ixbuild run --all --spot-check
  ixbuild run --all --catch-up --max-gpu-hours 200
  ixbuild run --base origin/main --canary --retries 1 --max-gpu-hours 500")]
pub struct Run {
    #[command(flatten)]
    pick: Pick,
    /// Run jobs on other runners than `local` too, without naming them
    #[arg(long)]
    all: bool,
    /// Jobs in flight at once [default: 1 on this machine, 100 in Slurm]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=900))]
    jobs: Option<u32>,
    /// Write every selected job's outputs, fresh or reused, to DIR/<job id>/, in place of its earlier ones
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Measure again, though there is a valid result
    #[arg(long)]
    force: bool,
    /// Measure and judge only a few cheap jobs for each commit that results are behind by or, with --base, for the undeclared edits
    #[arg(long, conflicts_with_all = ["catch_up", "undeclared", "trim_conc", "force"])]
    spot_check: bool,
    /// Measure each commit after A up to B, oldest first, as far as the limits allow. Commits at which a job is the same share a result
    #[arg(long, value_name = "A..B", conflicts_with_all = ["start", "head", "out", "force", "spot_check", "step", "in_place", "expect"])]
    commits: Option<String>,
    /// With --commits: take this file or folder from the work tree at every commit, such as a benchmark that is new
    #[arg(long, value_name = "PATH", requires = "commits")]
    with: Vec<String>,
    /// Measure nothing: run only the builds that the jobs lack, or only process their stored results
    #[arg(long, value_enum, conflicts_with_all = ["out", "in_place", "force", "catch_up", "spot_check"])]
    step: Option<OtherStep>,
    /// Run in the work tree, not in a scratch folder, and verify the inputs before and after
    #[arg(long)]
    in_place: bool,
    /// Show what the jobs print, as they print it
    #[arg(long)]
    follow: bool,
    /// Try a failed job up to N more times
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Cancel the other jobs when one fails
    #[arg(long)]
    fail_fast: bool,
    /// Run the cheapest job first, and nothing else if it fails
    #[arg(long)]
    canary: bool,
    #[command(flatten)]
    limits: Limits,
    /// Refuse unless the named jobs have this fingerprint, as planned elsewhere. Commas may separate their ids
    #[arg(long, value_name = "FINGERPRINT", requires = "names")]
    expect: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OtherStep {
    Build,
    Process,
}

impl Run {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let (revisions, store, selection) = self.pick.open(session)?;
        recover(revisions.head.workspace, &store, session)?;
        let verify_level = if self.out.is_some() { VerifyLevel::Everything } else { VerifyLevel::Local };
        // A job that was planned elsewhere was planned to run, perhaps to catch up.
        let exactly = self.expect.is_some();
        let catch_up = (exactly || self.pick.catch_up).then(|| self.limits.budget());
        let names = match exactly {
            true => selection.names.iter().flat_map(|names| names.split(',')).map(str::to_owned).collect(),
            false => selection.names,
        };
        let selection = Selection { names, force: self.force, exactly, verify_level, catch_up, ..selection };
        let options = self.options(session);
        if let Some(commits) = &self.commits {
            let range = CommitRange::parse(revisions.head.workspace, commits, &self.with, &session.folder)?;
            return crate::commits::backfill(&range, &store, &selection, options, out);
        }
        if self.spot_check && !exactly {
            let (plan, owed) = backlog::spot_check(revisions, &store, &selection, &self.limits.budget())?;
            let code = execute(&plan, &store, &options, self.out.as_deref(), out)?;
            if code > 128 {
                return Ok(code);
            }
            let after =
                Plan::new(revisions, &store, &Selection { only_picks: true, exactly: true, ..selection })?;
            return Ok(match crate::backlog::verdicts(out, &Backlog::of(&after, &owed)?)? {
                0 => code,
                verdict => verdict,
            });
        }
        let mut plan = backlog::plan(revisions, &store, &selection)?;
        // What an edited `accept` refuses must be measured, unless an older result passes. So the plan is made again
        // until no result is left to check.
        let mut checked = HashSet::new();
        while options.step != Some(Step::Build)
            && plan.unchecked().filter(|&name| checked.insert(name)).count() > 0
        {
            if let (_, signal @ 1..) = carry_out(&plan, &store, &options.for_checks(), true)? {
                return Ok(128 + signal as u8);
            }
            plan = backlog::plan(revisions, &store, &selection)?;
        }
        if !checked.is_empty() {
            say(format_args!(
                "`accept` has changed, and has checked {}.",
                count(checked.len(), "stored result")
            ));
            for item in &plan.items {
                if let Err(Stale::Rejected(why)) = &item.verdict {
                    say(cell(format_args!("It does not pass for {}: {why}", item.job.id)));
                }
            }
        }
        let code = execute(&plan, &store, &options, self.out.as_deref(), out)?;
        let unbuilt =
            if code == 0 && options.step == Some(Step::Build) { plan.unbuilt_in_base() } else { Vec::new() };
        let Some(base) = revisions.base.as_ref().filter(|_| !unbuilt.is_empty()) else { return Ok(code) };
        say("Building the base too.");
        let selection = Selection { names: unbuilt, exactly: true, ..Selection::default() };
        execute(
            &Plan::new(session.base_alone(&base.snapshot)?, &store, &selection)?,
            &store,
            &options,
            None,
            out,
        )
    }

    fn is_bare(&self) -> bool {
        !self.all && self.pick.range.start().is_none() && self.pick.names.is_empty()
    }

    fn options(&self, session: &Session) -> Options {
        let usual = self.limits.options(session);
        let limits = self.jobs.map_or(usual.policy.limits, |jobs| [jobs as usize; 2]);
        Options {
            policy: Policy { limits, retries: self.retries, fail_fast: self.fail_fast, canary: self.canary },
            in_place: self.in_place,
            follow: self.follow,
            fleet: !self.is_bare(),
            step: self.step.map(|step| match step {
                OtherStep::Build => Step::Build,
                OtherStep::Process => Step::Process,
            }),
            expect: self.expect.clone(),
            ..usual
        }
    }
}

/// Stores what earlier runs have left unfinished. It comes before the plan.
pub fn recover(workspace: &Workspace, store: &Store, session: &Session) -> Result<(), Error> {
    let collected = run::recover(workspace, store, &session.env)?;
    if collected > 0 {
        say(format_args!(
            "Stored {} that finished after an earlier run had stopped.",
            count(collected, "job")
        ));
    }
    Ok(())
}

/// The default options for `ixbuild run JOB`.
pub fn default_options(session: &Session) -> Options {
    Options {
        policy: Policy { limits: [1, SLURM_IN_FLIGHT], ..Policy::default() },
        fleet: true,
        run_id: session.run_id(),
        caller: session.env.clone(),
        ..Options::default()
    }
}

/// Carries out a plan, and shows its progress. `is_quiet` leaves out what starts and what passes. Gives the number of
/// the signal that stopped it too, or zero.
pub fn carry_out(
    plan: &Plan,
    store: &Store,
    options: &Options,
    is_quiet: bool,
) -> Result<(Report, usize), Error> {
    let run = run::Run::new(plan, store, options)?;
    if !is_quiet {
        crate::plan::warn_of_faults(plan);
        run.warnings().for_each(|warning| say(format_args!("warning: {warning}")));
        if run.steps() > 0 {
            output::note_if_unshared(store);
        }
    }
    let (mut local, mut slurm) = (
        Local::new(std::env::current_exe().context(|| "cannot find ixbuild's own binary".to_owned())?),
        Slurm::new(&options.caller),
    );
    run.slurm_labels().iter().try_for_each(|arguments| slurm.prove_reachable(arguments))?;
    static SIGNAL: LazyLock<Result<Arc<AtomicUsize>, Error>> =
        LazyLock::new(|| watch_signals().context(|| "cannot watch for signals".to_owned()));
    let signal = SIGNAL.clone()?;
    let mut progress = Progress {
        bar: if is_quiet { ProgressBar::hidden() } else { output::bar(run.steps()) },
        total: run.steps(),
        done: 0,
        running: BTreeSet::new(),
        estimate: None,
    };
    let report = run.execute([&mut local, &mut slurm], &signal, &mut |event| match event {
        Event::Queued(_)
        | Event::Started { .. }
        | Event::Serving { .. }
        | Event::Finished { outcome: Outcome::Ran { .. }, .. }
            if is_quiet => {}
        // The plan that follows a check reports what came of it.
        Event::Finished { .. } if options.step == Some(Step::Accept) => {}
        event => progress.show(event),
    });
    progress.bar.finish_and_clear();
    Ok((report?, signal.load(Ordering::Relaxed)))
}

/// Carries out a plan, writes the outputs to `folder` if there is one, and says how it went.
pub fn execute(
    plan: &Plan,
    store: &Store,
    options: &Options,
    folder: Option<&Path>,
    out: &mut dyn Write,
) -> Done {
    if let Some(folder) = folder {
        std::fs::create_dir_all(folder).context(|| format!("cannot make {}", folder.display()))?;
    }
    let (mut report, signal) = carry_out(plan, store, options, false)?;
    warn_of_lacking_metrics(plan, &report);
    let delivered = folder.map_or(Ok(Vec::new()), |folder| report.deliver(plan, store, folder));
    // The exit code must say how the jobs went, whether or not anyone reads this.
    _ = summary(out, plan, &report).and_then(|()| out.flush());
    output::warn_of_renamed(&delivered?);
    warn_of_unsent(&report);
    Ok(match signal {
        0 => u8::from(report.summary.failed + report.summary.not_run + report.unsent.len() > 0),
        signal => 128 + signal as u8,
    })
}

pub fn warn_of_unsent(report: &Report) {
    if let Some(error) = report.unsent.first() {
        crate::report(error);
        say(format_args!(
            "{} kept here but not shared. Send them with `ixbuild cache push`.",
            count(report.unsent.len(), "result")
        ));
    }
}

/// Names the jobs that have just run and left nothing to judge them by, while that is cheap to mend.
fn warn_of_lacking_metrics(plan: &Plan, report: &Report) {
    let mut lacking = IndexMap::<_, Vec<_>>::new();
    for ((item, outcome), sample) in plan.items.iter().zip(&report.outcomes).zip(&report.samples) {
        let sample = sample.clone().filter(|_| matches!(outcome, Outcome::Ran { .. }));
        if let Some(why) =
            sample.and_then(|sample| lack_of_metrics(&plan.revisions.head, &item.job, &item.resolved, sample))
        {
            lacking.entry(why).or_default().push(item.job.id.as_str());
        }
    }
    for (why, jobs) in lacking.iter().take(MOST_LACKS) {
        say(cell(format_args!("note: {}: {why}", some_of(jobs, 3))));
    }
}

/// The first signal stops the run in good order. A second Ctrl-C ends ixbuild at once.
fn watch_signals() -> io::Result<Arc<AtomicUsize>> {
    let (signal, impatient) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    signal_hook::flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, impatient.clone())?;
    signal_hook::flag::register(SIGINT, impatient)?;
    // Under `nohup`, a closed terminal must go on being ignored.
    let ignored = std::fs::read_to_string("/proc/self/status")?
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup = ignored.is_none_or(|mask| mask & 1 == 0).then_some(SIGHUP);
    for number in [SIGINT, SIGTERM].into_iter().chain(hangup) {
        signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
    }
    Ok(signal)
}

/// A bar on a terminal, and a line for each event elsewhere.
struct Progress {
    bar: ProgressBar,
    total: usize,
    done: usize,
    running: BTreeSet<JobId>,
    estimate: Option<f64>,
}

impl Progress {
    fn line(&self, word: console::StyledObject<&str>, text: impl std::fmt::Display) {
        let width = self.total.to_string().len();
        let line = format!("[{:width$}/{}] {:<7} {}", self.done, self.total, word.for_stderr(), cell(text));
        self.bar.suspend(|| say(line));
    }

    fn left(&self) -> String {
        self.estimate
            .filter(|&seconds| seconds >= 1.0 && self.done < self.total)
            .map(|seconds| format!("about {} left", duration(seconds)))
            .unwrap_or_default()
    }

    fn show(&mut self, event: Event) {
        let is_plain = self.bar.is_hidden();
        match event {
            Event::Queued(job) if is_plain => self.line(style("queued"), &job.id),
            Event::Queued(_) => {}
            Event::Started { job, machine } => {
                self.running.insert(job.id.clone());
                let place = if job.runner() == LOCAL { String::new() } else { format!(" on {machine}") };
                if is_plain {
                    self.line(style("started"), format_args!("{}{place}", job.id));
                }
            }
            Event::Adopted(job) => {
                self.line(style("adopted"), format_args!("{}, which an earlier run started", job.id))
            }
            Event::Waiting(job) => {
                self.line(style("waiting"), format_args!("for {}, which another run is at work on", job.id))
            }
            Event::WaitingForGpus { job, obstacles } => {
                self.line(style("waiting"), format_args!("{} for {}", job.id, obstacles.join("; ")))
            }
            Event::Serving { job, seconds } => {
                self.running.remove(&job.id);
                self.line(style("ready").green(), format_args!("{} in {}", job.id, duration(seconds)))
            }
            Event::Retrying { job, why } => {
                self.line(style("retry").yellow(), format_args!("{}: {why}", job.id))
            }
            Event::Note { job, note } => {
                self.line(style("note").yellow(), format_args!("{}: {note}", job.id))
            }
            Event::Output(lines) => self.bar.suspend(|| say(output::quoted(lines, "").trim_end())),
            Event::Stopping(why) => self.line(style("stop").yellow(), why),
            Event::Estimate(steps, seconds) => {
                (self.total, self.estimate) = (self.done + steps, seconds);
                self.bar.set_length(self.total as u64);
            }
            Event::Finished { job, outcome } => {
                let id = &job.id;
                self.running.remove(id);
                self.done += 1;
                self.total = self.total.max(self.done);
                let left = Some(self.left())
                    .filter(|left| is_plain && !left.is_empty())
                    .map(|left| format!("; {left}"))
                    .unwrap_or_default();
                match outcome {
                    Outcome::Ran { stored, flaky } => {
                        self.line(
                            style("done").green(),
                            format_args!(
                                "{id} in {}{}{left}",
                                duration(stored.name.seconds()),
                                if *flaky { ", flaky" } else { "" }
                            ),
                        );
                    }
                    Outcome::Reused(_) => {
                        self.line(style("reused").green(), format_args!("{id}, which has just run"))
                    }
                    Outcome::Failed { why, .. } => {
                        self.line(style("FAILED").red(), format_args!("{id}: {why}"))
                    }
                    Outcome::Skipped(why) => {
                        self.line(style("skipped").yellow(), format_args!("{id}: {why}"))
                    }
                    Outcome::PastLimit(_) | Outcome::Held | Outcome::Blocked => {}
                }
            }
        }
        if !is_plain {
            self.bar.set_position(self.done as u64);
            self.bar.set_message(format!(
                "{}  {}",
                self.left(),
                some_of(self.running.iter().map(JobId::as_str), 3)
            ));
        }
    }
}

/// Names the jobs that failed, did not run or were flaky.
pub fn failures(out: &mut dyn Write, plan: &Plan, report: &Report) -> io::Result<()> {
    let mut skipped: IndexMap<&str, Vec<&str>> = IndexMap::new();
    let (mut flaky, mut failed) = (Vec::new(), BTreeSet::new());
    for (item, outcome) in plan.items.iter().zip(&report.outcomes) {
        let id = item.job.id.as_str();
        match outcome {
            Outcome::Failed { step, why, tail, wrote } => {
                let id = step.as_ref().unwrap_or(&item.job.id);
                // Many jobs may have waited for one build.
                if !failed.insert(id) {
                    continue;
                }
                write!(
                    out,
                    "{} {id}: {}\n{}",
                    style("failed:").red().bold(),
                    cell(why),
                    output::quoted(tail, "  ")
                )?;
                if *id == item.job.id.of_step(Step::Process) {
                    let job = &item.job.id;
                    writeln!(
                        out,
                        "  The measurement is kept. To measure it again: ixbuild run {job} --force"
                    )?;
                }
                if !wrote.is_empty() {
                    writeln!(
                        out,
                        "  It wrote {}. Fetch that with `ixbuild log {id} --out DIR`.",
                        cell(some_of(wrote, 3))
                    )?;
                }
            }
            Outcome::Skipped(why) => skipped.entry(why).or_default().push(id),
            Outcome::Blocked => skipped.entry("blocked by an error above").or_default().push(id),
            Outcome::Ran { flaky: true, .. } => flaky.push(id),
            _ => {}
        }
    }
    for (why, jobs) in skipped {
        writeln!(out, "{} {}: {}", style("not run:").yellow().bold(), some_of(jobs, 3), cell(why))?;
    }
    if !flaky.is_empty() {
        writeln!(out, "{} {}", style("flaky:").yellow().bold(), some_of(flaky, 10))?;
    }
    Ok(())
}

fn summary(out: &mut dyn Write, plan: &Plan, report: &Report) -> io::Result<()> {
    failures(out, plan, report)?;
    let mut past_limit: IndexMap<&str, Vec<&str>> = IndexMap::new();
    for (item, outcome) in plan.items.iter().zip(&report.outcomes) {
        if let Outcome::PastLimit(why) = outcome {
            past_limit.entry(why).or_default().push(item.job.id.as_str());
        }
    }
    for (why, jobs) in &past_limit {
        writeln!(out, "{} {}: {}", style("skipped:").bold(), some_of(jobs, 3), cell(why))?;
    }
    let (totals, skipped) = (&report.summary, past_limit.values().map(Vec::len).sum());
    let others =
        [(totals.failed, "failed"), (totals.not_run, "not run"), (totals.held, "held"), (skipped, "skipped")]
            .into_iter()
            .filter(|(size, _)| *size > 0);
    let others: String = others.map(|(size, what)| format!(", {} {what}", number(size))).collect();
    let behind =
        if plan.behind() > 0 { format!(" ({} behind)", number(plan.behind())) } else { String::new() };
    write!(
        out,
        "{} ran, {} reused{behind}{others}, in {}.",
        totals.ran,
        totals.reused,
        duration(totals.seconds)
    )?;
    if totals.built + totals.processed > 0 {
        let steps = [(totals.built, "Built"), (totals.processed, "Processed")].into_iter();
        steps
            .filter(|(size, _)| *size > 0)
            .try_for_each(|(size, what)| write!(out, " {what}: {}.", number(size)))?;
    }
    if totals.gpu_hours_spent + totals.gpu_hours_saved > 0.0 {
        write!(
            out,
            " GPU-hours: {} spent, {} saved.",
            hours(totals.gpu_hours_spent),
            hours(totals.gpu_hours_saved)
        )?;
    } else if totals.reused > 0 {
        write!(out, " Reuse saved {}.", duration(totals.seconds_saved))?;
    }
    writeln!(out, "{}", if totals.failed > 0 { " `ixbuild log JOB` shows a whole log." } else { "" })?;
    advice::next_steps(plan, &Vec::from_iter(&plan.items))
        .iter()
        .try_for_each(|step| writeln!(out, "{}", cell(step)))
}
