//! `ixbuild audit`.

use std::cmp::Reverse;
use std::io::Write;
use std::time::{Duration, Instant};

use clap::Args;
use indexmap::IndexMap;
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
            let line = format!(
                "At {} {}, following {}",
                commit.id.short(),
                commit.time.strftime("%Y-%m-%d"),
                count(open, "job")
            );
            if spinner.is_hidden() && said.elapsed() > Duration::from_secs(3) {
                output::say(&line);
                said = Instant::now();
            }
            spinner.set_message(line);
        });
        spinner.finish_and_clear();
        let audit = audit?;

        let mut groups: IndexMap<String, Vec<&Drift>> = IndexMap::new();
        for drift in &audit.drifts {
            groups
                .entry(if since.is_some() { drift.commit.to_string() } else { drift.key.to_string() })
                .or_default()
                .push(drift);
        }
        groups.values_mut().for_each(|drifts| drifts.sort_by_key(|drift| !drift.own));
        if since.is_none() {
            groups.sort_by_key(|key, drifts| (Reverse(drifts[0].own), key.clone()));
        }
        let own = groups.values().filter(|drifts| drifts[0].own).count();
        let jobs = |own: bool| {
            audit.drifts.iter().filter(|drift| drift.own == own).map(|drift| drift.jobs).sum::<usize>()
        };
        let totals = match since {
            Some(_) => format!(
                "{} of {} changed jobs that no entry declared or waived: {} in their own row, script or recipe, and {} in shared code.",
                groups.len(),
                count(audit.commits, "commit"),
                count(jobs(true), "job"),
                count(jobs(false), "job")
            ),
            None => format!(
                "{} of {} changed after they were last declared, {own} in their own row, script or recipe.{}",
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
        let totals = match groups.values().filter(|drifts| is_behind(drifts)).count() {
            0 => totals,
            behind => {
                let behind = count(behind, if since.is_some() { "commit" } else { "key" });
                format!(
                    "{totals} For {behind} all of that is deferred, so results from before it are behind."
                )
            }
        };
        let declared = |drifts: &[&Drift]| audit.declared.get(&drifts[0].key).filter(|_| since.is_none());

        if self.format == Format::Json {
            let commit = |commit: &Commit| {
                json!({
                    "id": commit.id.to_string(),
                    "time": commit.time,
                    "subject": commit.subject,
                })
            };
            let change = |drift: &&Drift| {
                json!({
                    "key": drift.key,
                    "commit": commit(&drift.commit),
                    "jobs": drift.jobs,
                    "own": drift.own,
                    "deferred": drift.deferred,
                    "causes": drift.causes,
                    "edit": drift.edit,
                })
            };
            let group = |drifts: &Vec<&Drift>| {
                let changes: Vec<_> = drifts.iter().map(change).collect();
                match since {
                    Some(_) => json!({ "commit": commit(&drifts[0].commit), "changes": changes }),
                    None => {
                        json!({
                            "key": drifts[0].key,
                            "declared": declared(drifts).map(|last| commit(last)),
                            "behind": is_behind(drifts),
                            "changes": changes,
                        })
                    }
                }
            };
            let totals = json!({
                "exhaustive": self.is_exhaustive(),
                "commits": audit.commits,
                "keys": audit.keys,
                "own-jobs": jobs(true),
                "shared-jobs": jobs(false),
            });
            output::json(
                out,
                &json!({
                    if since.is_some() { "commits" } else { "keys" }: groups.values().map(group).collect::<Vec<_>>(),
                    "totals": totals,
                }),
            )?;
            return Ok(0);
        }
        if self.format == Format::Markdown {
            writeln!(out, "## Audit\n\n{totals}\n")?;
        }
        for (name, drifts) in &groups {
            let last = declared(drifts).map(|commit| format!(", last declared by {commit}"));
            let title = format!(
                "{name}{}{}",
                if since.is_none() && is_behind(drifts) { ", behind" } else { "" },
                last.unwrap_or(if since.is_some() { "" } else { ", never declared" }.to_owned())
            );
            let rows = self.rows(drifts);
            if self.format == Format::Markdown {
                writeln!(out, "### {}\n", output::markdown(title))?;
                output::markdown_table(
                    out,
                    &["In", if since.is_some() { "Key" } else { "Commit" }, "Jobs", "Cause"],
                    rows,
                )?;
            } else {
                writeln!(out, "{}", console::style(cell(title)).bold())?;
                output::table(
                    out,
                    rows.into_iter()
                        .map(|row| [String::new()].into_iter().chain(row.iter().map(cell)).collect()),
                )?;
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

    fn rows(&self, drifts: &[&Drift]) -> Vec<Vec<String>> {
        let name = |drift: &Drift| match self.since {
            Some(_) => drift.key.to_string(),
            None => format!("{} {}", drift.commit.id.short(), drift.commit.time.strftime("%Y-%m-%d")),
        };
        let row = |drift: &&Drift| {
            let causes = some_of(drift.causes.iter().map(|cause| clip(cause, 160)), 1);
            vec![
                if drift.own { "own" } else { "shared" }.to_owned(),
                name(drift),
                if drift.own || self.is_exhaustive() {
                    count(drift.jobs, "job")
                } else {
                    "sampled".to_owned()
                },
                format!(
                    "{}{causes}{}",
                    if drift.deferred { "deferred: " } else { "" },
                    drift.edit.as_ref().map(|edit| format!("; {edit}")).unwrap_or_default()
                ),
            ]
        };
        drifts.iter().map(row).collect()
    }
}
