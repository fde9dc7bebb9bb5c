//! `ixbuild cache gc`.

use std::io::Write;
use std::time::Duration;

use clap::Args;
use indicatif::HumanBytes;
use ixbuild_core::text::count;
use ixbuild_plan::keep::{GcOverrides, Kept, Survey};
use ixbuild_run::journal;
use ixbuild_store::gc::{self, Policy};
use ixbuild_store::{RecordStatus, Store};
use ixbuild_sweep::snapshot::Workspace;

use crate::Done;
use crate::output::cell;

const DEFAULT_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Drop old results that no branch, work tree or stash would reuse, and old failed attempts
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild cache gc --dry-run
  ixbuild cache gc --older-than 0 --ignore 'old-*'
  ixbuild cache gc --max-size 20GB")]
pub struct Gc {
    /// Only say what would be dropped
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Drop only what is this old [default: 30d, or any age with --max-size]
    #[arg(long, value_name = "DURATION", value_parser = ixbuild_core::text::parse_duration)]
    older_than: Option<Duration>,
    /// Drop the oldest until the store is this small, as in 500MB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text).or(Err("write it like 500MB or 20GB")))]
    max_size: Option<u64>,
    /// Collect the shared store, not this machine's
    #[arg(long)]
    pub shared: bool,
    /// Disregard what this branch, stash or work tree needs; `*` works, and it can be repeated
    #[arg(long, value_name = "NAME")]
    ignore: Vec<String>,
    /// Also drop results of a scope that the shared store is not known to have
    #[arg(long)]
    unsent: bool,
    /// Also drop results that cannot be judged here, such as those of other hardware
    #[arg(long)]
    unjudged: bool,
}

impl Gc {
    pub fn run(self, workspace: &Workspace, store: &Store, out: &mut dyn Write) -> Done {
        let older_than = self.older_than.or(self.max_size.is_none().then_some(DEFAULT_AGE));
        let policy = Policy { older_than, max_bytes: self.max_size, dry_run: self.dry_run };
        let overrides =
            GcOverrides { unsent: self.unsent, unjudged: self.unjudged, ignored: self.ignore.into() };
        let survey = Survey::of(workspace, store, self.shared, &overrides)?;
        let is_needless = |scope: &_, name: &_| survey.kept(scope, name).is_none();
        let collected = gc::collect(store, self.shared, policy, is_needless, || journal::records(store))?;
        for (scope, record_status, record) in collected.dropped.iter().filter(|_| self.dry_run) {
            let what = record.as_ref().map_or("a damaged record".to_owned(), |record| {
                format!("{} from {}", record.job, record.provenance.finished.strftime("%Y-%m-%d %H:%M"))
            });
            writeln!(out, "{scope}/{record_status}: {}", cell(what))?;
        }
        if !self.dry_run && !self.shared {
            journal::sweep(store, older_than.unwrap_or_default());
        }
        let results =
            collected.dropped.iter().filter(|(_, status, _)| *status == RecordStatus::Results).count();
        let [dropped, kept] = if self.dry_run { ["Would drop", "keep"] } else { ["Dropped", "kept"] };
        writeln!(
            out,
            "{dropped} {} and {} ({}), and {kept} {} ({}).",
            count(results, "result"),
            count(collected.dropped.len() - results, "failed or damaged attempt"),
            HumanBytes(collected.freed_bytes),
            count(collected.kept.len(), "result"),
            HumanBytes(collected.kept_bytes)
        )?;
        let reasons = [
            (Some(Kept::Needed), "that a branch, work tree or stash needs"),
            (Some(Kept::Behind), "that a branch, work tree or stash reuses as behind"),
            (Some(Kept::Unsent), "that the shared store is not known to have (`cache push`, or --unsent)"),
            (Some(Kept::Unjudged), "that cannot be judged on this machine (--unjudged)"),
            (None, "that nothing needs, within the limits (--older-than, --max-size)"),
        ];
        for (reason, words) in reasons {
            match collected.kept.iter().filter(|(scope, name)| survey.kept(scope, name) == reason).count() {
                0 => {}
                number => writeln!(out, "  {} {words}", count(number, "result"))?,
            }
        }
        Ok(0)
    }
}
