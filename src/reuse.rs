//! `ixbuild reuse-sweep-run`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use ixbuild_core::error::Error;
use ixbuild_run::import::workflow as import;
use ixbuild_run::import::workflow::Import;
use ixbuild_run::promote;
use ixbuild_run::promote::{Destination, Outcome};
use ixbuild_store::{Scope, Store};

use crate::output::{self, cell};
use crate::{Done, Session};

/// Copy into this scope the results that a run measured or reused, each only if it is still valid
#[derive(Args)]
#[command(group = ArgGroup::new("source").args(["run", "pr"]).required(true).multiple(true), after_help = "Examples:
  IXBUILD_SCOPE=trusted ixbuild reuse-sweep-run --pr 7
  ixbuild reuse-sweep-run 1234567 --dry-run
  ixbuild reuse-sweep-run 1234567 --from downloaded --measured 8dc7ef6")]
pub struct Reuse {
    #[arg(value_name = "RUN_ID")]
    run: Option<String>,
    /// Take from the scope pr-N: with no run id, each job's newest valid result
    #[arg(long, value_name = "N")]
    pr: Option<u64>,
    /// Judge by this commit in place of the work tree
    #[arg(long, value_name = "REV")]
    head: Option<String>,
    /// List what would be taken and refused, and copy nothing
    #[arg(long)]
    dry_run: bool,
    /// Import a run of InferenceX's own workflow, from the folder that `gh run download` wrote
    #[arg(long, value_name = "DIR", requires_all = ["run", "measured"], conflicts_with = "pr")]
    from: Option<PathBuf>,
    /// The commit that the imported run measured
    #[arg(long, value_name = "REV", requires = "from")]
    measured: Option<String>,
    /// --measured is a pull request's head, and this was the base branch's tip at the time
    #[arg(long, value_name = "REV", requires = "from")]
    merged_into: Option<String>,
    /// The imported pull request had no `agentx-fast` label
    #[arg(long, requires = "from")]
    full_length: bool,
}

impl Reuse {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = session.revisions(None, self.head.as_deref())?;
        let store = session.store(revisions.head.workspace)?;
        let destination = || Destination::new(revisions, &store, self.dry_run);
        let outcome =
            if let (Some(folder), Some(run), Some(measured)) = (&self.from, &self.run, &self.measured) {
                let repo = revisions.head.workspace.repo("--measured")?;
                let merged_into = self.merged_into.as_deref().map(|tip| repo.resolve(tip)).transpose()?;
                let (measured, full_length) = (repo.resolve(measured)?, self.full_length);
                let import = Import { folder, run, measured, merged_into, full_length };
                import::import(revisions, &import, &destination()?, &session.env)?
            } else {
                let scope = self.pr.map(|number| Scope::Named(format!("pr-{number}")));
                let Some(offered) = promote::offered(revisions, &store, self.run.as_deref(), scope)? else {
                    let unknown = Error::input(
                        format!("no other scope holds a result of run `{}`", self.run.unwrap_or_default()),
                        "check the id and IXBUILD_REMOTE; --from imports a downloaded run",
                    );
                    // One pull request's mistake is told apart from a store that cannot be read.
                    crate::report(&unknown);
                    return Ok(if self.pr.is_some() { 1 } else { 2 });
                };
                if let Some(number) = self.pr.filter(|_| offered.all().is_empty()) {
                    output::say(format_args!("note: the scope pr-{number} holds no result"));
                }
                promote::promote(revisions, offered, &destination()?)?
            };
        summary(out, &outcome, &store, self.dry_run)?;
        Ok(0)
    }
}

pub fn summary(out: &mut dyn Write, outcome: &Outcome, store: &Store, dry_run: bool) -> io::Result<()> {
    output::note_if_unshared(store);
    let taken = if dry_run { "would take" } else { "took" };
    let row = |what: &str, job: &str, why: &str| vec![what.to_owned(), cell(job), cell(why)];
    let listed =
        outcome.taken.iter().map(|(job, is_behind)| row(taken, job, if *is_behind { "behind" } else { "" }));
    output::table(out, listed.chain(outcome.refused.iter().map(|(job, why)| row("refused", job, why))))?;
    let behind = outcome.taken.iter().filter(|(_, is_behind)| *is_behind).count();
    writeln!(
        out,
        "Into {}: {taken} {}{}, refused {}, had {} already.",
        store.scope,
        outcome.taken.len(),
        if behind > 0 { format!(" ({behind} behind)") } else { String::new() },
        outcome.refused.len(),
        outcome.present.len()
    )
}
