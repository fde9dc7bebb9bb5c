//! `ixbuild lock`.

use std::io::Write;

use clap::Args;
use ixbuild_core::text::{clip, count};
use ixbuild_plan::lock::{PinChange, PinUpdate};

use crate::output::{self, cell};
use crate::{Done, Session};

/// Pin each image tag to the digest that its registry gives now
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild lock --dry-run
  ixbuild lock 'dsr1-*'

IXBUILD_REGISTRY_LOGINS holds logins for private images, as in 'host=user:password host2=...'.")]
pub struct Lock {
    /// Pin only the images of these keys
    #[arg(value_name = "KEY|GLOB")]
    names: Vec<String>,
    /// Say what would go stale, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Lock {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let logins = session.variable("IXBUILD_REGISTRY_LOGINS").unwrap_or_default();
        let update = PinUpdate::new(session.revisions(None, None)?, &self.names, logins)?;
        update.failures.iter().for_each(crate::report);
        writeln!(
            out,
            "{} {} stale: {} of {} changed.",
            count(update.changes.iter().map(|change| change.jobs).sum(), "job"),
            if self.dry_run { "would go" } else { "will be" },
            update.changes.len(),
            count(update.images, "pin")
        )?;
        let row = |PinChange { image, digest, was_pinned, jobs }: &PinChange| {
            let what = if *was_pinned { "moved" } else { "pinned" };
            vec![what.to_owned(), cell(image), cell(clip(digest, 20)), count(*jobs, "job")]
        };
        output::table(out, update.changes.iter().map(row))?;
        if !self.dry_run {
            update.write()?;
        }
        Ok((!update.failures.is_empty()).into())
    }
}
