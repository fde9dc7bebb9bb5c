//! `ixbuild import`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use ixbuild_run::import::folder;
use ixbuild_run::promote::Destination;

use crate::{Done, Session};

/// Store results that were measured elsewhere, as those of the commit that they measured
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild import results --measured v1.4
  IXBUILD_SCOPE=trusted ixbuild import results --measured 8dc7ef6

`ixbuild plan` then shows which of them are fresh, behind or stale today.")]
pub struct Import {
    /// It holds each job's files in KEY/POINT/, as `run --out` writes them
    #[arg(value_name = "DIR")]
    results: PathBuf,
    /// The commit that they measured
    #[arg(long, value_name = "REV")]
    measured: String,
    /// List what would be taken and refused, and store nothing
    #[arg(long)]
    dry_run: bool,
}

impl Import {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = session.revisions(None, None)?;
        let store = session.store(revisions.head.workspace)?;
        let measured = revisions.head.workspace.repo("--measured")?.resolve(&self.measured)?;
        let destination = Destination::new(revisions, &store, self.dry_run)?;
        let outcome = folder::import(revisions, &self.results, measured, &destination, &session.env)?;
        crate::reuse::summary(out, &outcome, &store, self.dry_run)?;
        Ok((!outcome.refused.is_empty()).into())
    }
}
