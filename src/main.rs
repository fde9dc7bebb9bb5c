//! Arguments in, text out. Only this crate prints, or reads the caller's `IXBUILD_*` variables.

mod audit;
mod backlog;
mod cache;
mod changelog;
mod check;
mod commits;
mod compare;
mod export;
mod gc;
mod github;
mod graph;
mod help;
mod history;
mod import;
mod init;
mod lock;
mod log;
mod matrix;
mod measuring;
mod output;
mod plan;
mod print;
mod report;
mod reuse;
mod run;
mod shell;
mod why;

use std::cell::OnceCell;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use ixbuild_core::diagnostic::{Diagnostic, Severity};
use ixbuild_core::error::{Context, Error};
use ixbuild_core::job::Env;
use ixbuild_core::limits;
use ixbuild_core::text::parse_duration;
use ixbuild_plan::Selection;
use ixbuild_plan::cost::Budget;
use ixbuild_store::{Scope, Store};
use ixbuild_sweep::snapshot::{Snapshot, Workspace};
use ixbuild_validity::Revisions;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "Examples:
  ixbuild init                find this project's benchmarks
  ixbuild compare --measure   is my branch slower?
  ixbuild plan                what would run, and why
  ixbuild run                 run that, and reuse the rest

Environment:
  IXBUILD_REMOTE   a shared store: a folder, or s3://bucket/prefix
  IXBUILD_SCOPE    whose results to read and write: trusted, or a name such as pr-7
  IXBUILD_RUN_ID   the id under which a run's results are recorded

Exit codes: 0 done; 1 a job failed or could not run, or a check failed; 2 bad usage or input;
3 `compare --check`, `bisect` or a spot check is inconclusive.";

const INFERENCEX: &str = "For InferenceX's scenarios";

/// Says whether a change makes your benchmarks slower, and runs only those that it can affect.
#[derive(Parser)]
#[command(name = "ixbuild", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    /// Look for the workspace from DIR upward
    #[arg(short = 'C', value_name = "DIR", global = true)]
    folder: Option<PathBuf>,
    /// Let the repository's code run: the settings' `generator`, or InferenceX's own for `check` and imports
    #[arg(long, global = true, env = "IXBUILD_ALLOW_GENERATOR", hide_env_values = true, value_parser = clap::builder::FalseyValueParser::new())]
    allow_generator: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Plan(plan::Plan),
    Why(why::Why),
    Graph(graph::Graph),
    Audit(audit::Audit),
    Run(run::Run),
    Shell(shell::Shell),
    Log(log::Log),
    ReuseSweepRun(reuse::Reuse),
    Import(import::Import),
    Lock(lock::Lock),
    Cache(cache::Cache),
    Check(check::Check),
    Changelog(changelog::Changelog),
    Export(export::Export),
    Compare(compare::Compare),
    History(history::History),
    Bisect(commits::Bisect),
    Report(report::Report),
    Init(init::Init),
    Matrix(matrix::Matrix),
    Print(print::Print),
}

impl Command {
    fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        match self {
            Self::Plan(command) => command.run(session, out),
            Self::Why(command) => command.run(session, out),
            Self::Graph(command) => command.run(session, out),
            Self::Audit(command) => command.run(session, out),
            Self::Check(command) => command.run(session, out),
            Self::Changelog(command) => command.run(session, out),
            Self::ReuseSweepRun(command) => command.run(session, out),
            Self::Import(command) => command.run(session, out),
            Self::Lock(command) => command.run(session, out),
            Self::Export(command) => command.run(session, out),
            Self::Compare(command) => command.run(session, out),
            Self::Report(command) => command.run(session, out),
            Self::Init(command) => command.run(session, out),
            Self::Print(command) => command.run(out),
            Self::Run(command) => command.run(session, out),
            Self::Shell(command) => command.run(session, out),
            Self::History(command) => command.run(session, out),
            Self::Bisect(command) => command.run(session, out),
            Self::Log(command) => command.run(session, out),
            Self::Cache(command) => command.run(session, out),
            Self::Matrix(command) => command.run(session, out),
        }
    }
}

enum Failure {
    Product(Error),
    /// Standard output could not be written.
    Output(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Product(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

/// A command's exit code.
type Done = Result<u8, Failure>;

/// What the caller has chosen, for every command.
struct Session {
    folder: PathBuf,
    allow_generator: bool,
    env: Env,
    workspace: OnceCell<&'static Workspace>,
}

impl Session {
    fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// It lasts as long as the process, which saves taking it apart piece by piece.
    fn workspace(&self) -> Result<&'static Workspace, Error> {
        if let Some(workspace) = self.workspace.get() {
            return Ok(workspace);
        }
        let workspace = Box::leak(Box::new(Workspace::find(&self.folder, self.allow_generator)?));
        Ok(self.workspace.get_or_init(|| workspace))
    }

    fn revisions(
        &self,
        base: Option<&str>,
        head: Option<&str>,
    ) -> Result<&'static Revisions<'static>, Error> {
        Ok(Box::leak(Box::new(Revisions::open(self.workspace()?, base, head)?)))
    }

    /// A change's base as a head of its own, for running its jobs.
    fn base_alone(&self, base: &Snapshot) -> Result<&'static Revisions<'static>, Error> {
        let tree = Arc::new(base.tree.hiding(&[]));
        Ok(Box::leak(Box::new(Revisions::of(self.workspace()?, tree)?)))
    }

    /// The change since the merge base with `base`, or else with the base branch.
    fn branch(&self, base: Option<String>, head: Option<&str>) -> Result<&'static Revisions<'static>, Error> {
        let default = || {
            let base = self.workspace()?.repo("finding what has changed")?.default_base();
            base.map(|base| base.to_string())
                .ok_or_else(|| Error::input("there is no commit to compare with", "commit first"))
        };
        self.revisions(Some(&base.map_or_else(default, Ok)?), head)
    }

    fn store(&self, workspace: &Workspace) -> Result<Store, Error> {
        let scope = Scope::named(self.variable("IXBUILD_SCOPE").unwrap_or_default())?;
        let mut store = Store::open(&workspace.tree, scope, self.variable("IXBUILD_REMOTE"), &self.env)?;
        store.on_upgrade = output::upgrade_progress;
        // They are still read where they are.
        if let Err(error) = store.absorb() {
            warn(
                Severity::Warning,
                &Diagnostic::new(error.to_string()).hint("until that works, `git clean` deletes them"),
            );
        }
        Ok(store)
    }

    fn run_id(&self) -> String {
        let given = self.variable("IXBUILD_RUN_ID").or(self.variable("GITHUB_RUN_ID")).map(str::to_owned);
        given.unwrap_or_else(|| {
            format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"), std::process::id())
        })
    }
}

/// Which trees a command looks at.
#[derive(Args)]
struct Range {
    /// Look at one change: from the merge base with REV to the head
    #[arg(long, value_name = "REV", group = "start")]
    base: Option<String>,
    /// As --base, for commits that have landed on the base branch: each is a change of its own
    #[arg(long, value_name = "REV", group = "start")]
    since: Option<String>,
    /// Take this commit in place of the work tree
    #[arg(long, value_name = "REV")]
    head: Option<String>,
}

impl Range {
    fn start(&self) -> Option<&str> {
        self.base.as_deref().or(self.since.as_deref())
    }

    fn open(&self, session: &Session) -> Result<&'static Revisions<'static>, Error> {
        let revisions = Revisions::open(session.workspace()?, self.start(), self.head.as_deref())?;
        Ok(Box::leak(Box::new(Revisions { has_landed: self.since.is_some(), ..revisions })))
    }
}

/// Which jobs a command is about.
#[derive(Args)]
struct Pick {
    /// Keys, job ids, or globs over either; all jobs by default
    #[arg(value_name = "KEY|JOB|GLOB")]
    names: Vec<String>,
    #[command(flatten)]
    range: Range,
    /// Run new and changed jobs that no changelog entry declares
    #[arg(long, requires = "start")]
    undeclared: bool,
    /// Measure the jobs whose results are behind, too
    #[arg(long)]
    catch_up: bool,
    /// Hold a job that has failed N times with these inputs, in place of paying for it again
    #[arg(long, value_name = "N")]
    max_failures: Option<std::num::NonZeroUsize>,
    /// Leave out the jobs whose runner is not `local`
    #[arg(long)]
    local_only: bool,
    /// Keep only the lowest concurrency of each configuration
    #[arg(long, help_heading = INFERENCEX)]
    trim_conc: bool,
    /// Evaluate every point that can be, not only the usual few
    #[arg(long, help_heading = INFERENCEX)]
    all_evals: bool,
    /// Leave out the throughput jobs
    #[arg(long, help_heading = INFERENCEX)]
    evals_only: bool,
}

impl Pick {
    fn open(&self, session: &Session) -> Result<(&'static Revisions<'static>, Store, Selection), Error> {
        let revisions = self.range.open(session)?;
        let Self { undeclared, trim_conc, all_evals, evals_only, local_only, .. } = *self;
        let selection = Selection {
            names: self.names.clone(),
            undeclared,
            trim_conc,
            all_evals,
            evals_only,
            local_only,
            catch_up: self.catch_up.then(Budget::default),
            max_failures: self.max_failures.map(usize::from),
            ..Selection::default()
        };
        Ok((revisions, session.store(revisions.head.workspace)?, selection))
    }
}

/// Limits on what is spent.
#[derive(Args)]
struct Limits {
    /// Refuse a run of more GPU-hours, going by past durations; with --catch-up, take the curves that fit
    #[arg(long, value_name = "HOURS", value_parser = parse_hours)]
    max_gpu_hours: Option<f64>,
    /// The same, for the number of jobs
    #[arg(long, value_name = "N")]
    max_jobs: Option<usize>,
    /// Fail a job that runs longer, as in 90, 30m or 8h
    #[arg(long, value_name = "DURATION", value_parser = parse_limit)]
    timeout: Option<Duration>,
}

fn parse_hours(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|hours: &f64| !hours.is_nan()).ok_or("give a number")
}

fn parse_limit(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|limit| !limit.is_zero())
        .ok_or_else(|| "give a duration above 0".to_owned())
}

impl Limits {
    /// The options of `ixbuild run JOB` with these limits.
    fn options(&self, session: &Session) -> ixbuild_run::Options {
        ixbuild_run::Options { timeout: self.timeout, budget: self.budget(), ..run::default_options(session) }
    }

    fn budget(&self) -> Budget {
        let Self { max_gpu_hours, max_jobs, timeout } = *self;
        Budget { max_jobs, max_gpu_hours, timeout: timeout.map(|limit| limit.as_secs_f64()) }
    }
}

fn warn(severity: Severity, diagnostic: &Diagnostic) {
    output::say(output::diagnostic(severity, "", diagnostic).trim_end());
}

fn report(error: &Error) {
    match error {
        Error::Input(diagnostic) => warn(Severity::Error, diagnostic),
        Error::System { .. } => warn(Severity::Error, &Diagnostic::new(error.to_string())),
    }
}

fn start(cli: Cli) -> Done {
    let folder = cli.folder.unwrap_or_else(|| ".".into());
    let folder = folder.canonicalize().context(|| format!("cannot open {}", folder.display()))?;
    let env = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect();
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let session = Session { folder, allow_generator: cli.allow_generator, env, workspace: OnceCell::new() };
    let code = cli.command.run(&session, &mut out)?;
    session.workspace.get().inspect(|workspace| workspace.save_caches());
    match out.flush() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(code),
    }
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == ixbuild_run::local::SUPERVISE) {
        return ixbuild_run::supervisor::supervise().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == ixbuild_run::node::OBSERVE) {
        return ExitCode::from(ixbuild_run::node::observe(std::env::args_os().skip(2)).unwrap_or(127) as u8);
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == ixbuild_run::timer::TIME) {
        return ExitCode::from(ixbuild_run::timer::time(std::env::args_os().skip(2)).unwrap_or(127) as u8);
    }
    let cli = Cli::from_arg_matches(&help::grouped(Cli::command()).get_matches())
        .unwrap_or_else(|error| error.exit());
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // A script that trips the shell parser is hashed whole, and that is all there is to say.
        if !panic.location().is_some_and(|span| span.file().contains("brush-parser")) {
            hook(panic);
            output::say("This is a bug in ixbuild. Please report it, with the command that you ran.");
        }
    }));
    // Deeply nested scripts recurse as deep as they nest, on whichever thread reads them.
    _ = rayon::ThreadPoolBuilder::new().stack_size(limits::STACK_BYTES).build_global();
    let main = std::thread::Builder::new().stack_size(limits::STACK_BYTES).spawn(|| start(cli));
    ExitCode::from(match main.map(|main| main.join()) {
        Ok(Ok(Ok(code))) => code,
        Ok(Ok(Err(Failure::Output(error)))) if error.kind() == io::ErrorKind::BrokenPipe => 0,
        Ok(Ok(Err(Failure::Output(error)))) | Err(error) => {
            warn(Severity::Error, &Diagnostic::new(format!("cannot go on: {error}")));
            2
        }
        Ok(Ok(Err(Failure::Product(error)))) => {
            report(&error);
            2
        }
        Ok(Err(_)) => 101,
    })
}
