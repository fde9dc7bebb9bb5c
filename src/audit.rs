//! `ixbuild audit`.

use std::io::Write;
use std::time::{Duration, Instant};

use clap::Args;
use ixbuild_core::text::{clip, count, some_of};
use ixbuild_core::tree::Commit;
use ixbuild_plan::audit;
use ixbuild_plan::audit::{Drift, Extent};
use serde_json::json;

use crate::output::{self, Format, cell};
use crate::{Done, Session};

/// Find the keys whose published results no longer match their inputs
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild audit
  ixbuild audit 'qwen3.5-*' --all
  ixbuild audit --since HEAD~20 --format markdown")]
pub struct Audit {
    /// Keys, or globs over them; all keys by default
    #[arg(value_name = "KEY|GLOB")]
    keys: Vec<String>,
    /// List, by commit, every undeclared change after REV
    #[arg(long, value_name = "REV")]
    since: Option<String>,
    /// Look back from this commit
    #[arg(long, value_name = "REV", default_value = "HEAD")]
    head: String,
    /// Follow evals too
    #[arg(long)]
    evals: bool,
    /// Follow every job through every change to shared code, not one for each key and scenario
    #[arg(long)]
    all: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Audit {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let workspace = session.workspace()?;
        let repo = workspace.repo("audit")?;
        if !self.keys.is_empty() {
            session.revisions(None, Some(&self.head))?.named(&self.keys)?;
        }
        let since = self.since.as_deref().map(|since| repo.resolve(since)).transpose()?;
        let extent =
            Extent { keys: self.keys.clone(), since, evals: self.evals, exhaustive: self.is_exhaustive() };
        let (spinner, mut said) = (indicatif::ProgressBar::new_spinner(), Instant::now());
        let audit = audit::audit(workspace, repo.resolve(&self.head)?, &extent, |commit, open| {
            let line = format!("At {}, following {}", dated(commit), count(open, "job"));
            if spinner.is_hidden() && said.elapsed() > Duration::from_secs(3) {
                output::say(&line);
                said = Instant::now();
            }
            spinner.set_message(line);
        });
        spinner.finish_and_clear();
        let audit = audit?;

        let groups = audit.grouped(since.is_some());
        let own_keys = groups.values().filter(|drifts| drifts[0].own).count();
        let jobs = |is_own: bool| {
            audit.drifts.iter().filter(|drift| drift.own == is_own).map(|drift| drift.jobs).sum::<usize>()
        };
        let mut totals = match since {
            Some(_) => format!(
                "{} of {} changed jobs that no entry declared or waived: {} in their own row, script or recipe, and {} in shared code.",
                groups.len(),
                count(audit.commits, "commit"),
                count(jobs(true), "job"),
                count(jobs(false), "job")
            ),
            None => format!(
                "{} of {} changed after they were last declared, {own_keys} in their own row, script or recipe.{}",
                groups.len(),
                count(audit.keys, "key"),
                if self.all {
                    ""
                } else {
                    " One job stood for each key and scenario in shared code; --all follows them all."
                }
            ),
        };
        let is_behind = |drifts: &[&Drift]| drifts.iter().all(|drift| drift.deferred);
        if let behind @ 1.. = groups.values().filter(|drifts| is_behind(drifts)).count() {
            let behind = count(behind, if since.is_some() { "commit" } else { "key" });
            totals +=
                &format!(" For {behind} all of that is deferred, so results from before it are behind.");
        }
        let declared = |drifts: &[&Drift]| audit.declared.get(&drifts[0].key).filter(|_| since.is_none());

        if self.format == Format::Json {
            let group = |drifts: &Vec<&Drift>| match since {
                Some(_) => json!({ "commit": drifts[0].commit, "changes": drifts }),
                None => json!({
                    "key": drifts[0].key,
                    "declared": declared(drifts),
                    "behind": is_behind(drifts),
                    "changes": drifts,
                }),
            };
            let totals = json!({
                "exhaustive": self.is_exhaustive(),
                "commits": audit.commits,
                "keys": audit.keys,
                "own-jobs": jobs(true),
                "shared-jobs": jobs(false),
            });
            let name = if since.is_some() { "commits" } else { "keys" };
            output::json(
                out,
                &json!({ name: Vec::from_iter(groups.values().map(group)), "totals": totals }),
            )?;
            return Ok(0);
        }
        if self.format == Format::Markdown {
            writeln!(out, "## Audit\n\n{totals}\n")?;
        }
        for (name, drifts) in &groups {
            let behind = if is_behind(drifts) { ", behind" } else { "" };
            let title = match (since, declared(drifts)) {
                (Some(_), _) => name.clone(),
                (None, Some(commit)) => format!("{name}{behind}, last declared by {commit}"),
                (None, None) => format!("{name}{behind}, never declared"),
            };
            let rows = drifts.iter().map(|drift| self.row(drift));
            if self.format == Format::Markdown {
                writeln!(out, "### {}\n", output::markdown(title))?;
                let subject = if since.is_some() { "Key" } else { "Commit" };
                output::markdown_table(out, &["In", subject, "Jobs", "Cause"], rows)?;
            } else {
                writeln!(out, "{}", console::style(cell(title)).bold())?;
                let indented =
                    |row: Vec<_>| [String::new()].into_iter().chain(row.iter().map(cell)).collect();
                output::table(out, rows.map(indented))?;
                writeln!(out)?;
            }
        }
        if self.format == Format::Table {
            writeln!(out, "{totals}")?;
        }
        Ok(0)
    }

    fn is_exhaustive(&self) -> bool {
        self.all || self.since.is_some()
    }

    fn row(&self, drift: &Drift) -> Vec<String> {
        let causes = some_of(drift.causes.iter().map(|cause| clip(cause, 160)), 1);
        let edit = drift.edit.as_ref().map(|edit| format!("; {edit}")).unwrap_or_default();
        vec![
            if drift.own { "own" } else { "shared" }.to_owned(),
            if self.since.is_some() { drift.key.to_string() } else { dated(&drift.commit) },
            if drift.own || self.is_exhaustive() { count(drift.jobs, "job") } else { "sampled".to_owned() },
            format!("{}{causes}{edit}", if drift.deferred { "deferred: " } else { "" }),
        ]
    }
}

fn dated(commit: &Commit) -> String {
    format!("{} {}", commit.id.short(), commit.time.strftime("%Y-%m-%d"))
}
