//! `ixbuild cache`.

use std::collections::HashSet;
use std::io::Write;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use ixbuild_core::error::Error;
use ixbuild_core::text::{count, duration};
use ixbuild_plan::keep;
use ixbuild_store::{Damage, Record, RecordName, RecordStatus, Store, Unreadable};
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::VerifyLevel;

use crate::output::{self, cell, say};
use crate::{Done, Session};

/// Look after the stored results
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild cache ls 'gzip-*'
  ixbuild cache verify
  ixbuild cache gc --dry-run")]
pub struct Cache {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the results that this scope can read, newest first
    #[command(after_help = "Example:\n  ixbuild cache ls 'gzip-*' --failures")]
    Ls {
        /// Keys, job ids, or globs over either
        names: Vec<String>,
        /// List failed attempts in place of results
        #[arg(long)]
        failures: bool,
        /// Print the whole records, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Read every result whole, and set the damaged ones aside
    #[command(after_help = "Example:\n  ixbuild cache verify --shared")]
    Verify {
        /// Verify the shared store, not this machine's
        #[arg(long)]
        shared: bool,
    },
    Gc(crate::gc::Gc),
    /// Send this scope's results that the shared store lacks
    #[command(after_help = "Example:\n  IXBUILD_SCOPE=pr-7 ixbuild cache push")]
    Push,
    /// Fetch the results that the current jobs would reuse, to work without the shared store
    #[command(after_help = "Example:\n  ixbuild cache pull")]
    Pull {
        /// Fetch every result that this scope can read
        #[arg(long)]
        all: bool,
    },
}

impl Cache {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let workspace = session.workspace()?;
        let store = session.store(workspace)?;
        let needs_shared = matches!(
            self.action,
            Action::Push
                | Action::Pull { .. }
                | Action::Verify { shared: true }
                | Action::Gc(crate::gc::Gc { shared: true, .. })
        );
        if needs_shared && !store.is_shared() {
            return Err(Error::input(
                "there is no shared store",
                "set IXBUILD_REMOTE to a folder or to s3://bucket/prefix",
            )
            .into());
        }
        match self.action {
            Action::Ls { names, failures, json } => list(out, &store, &names, failures, json),
            Action::Verify { shared } => verify(out, &store, shared),
            Action::Gc(gc) => gc.run(workspace, &store, out),
            Action::Push => {
                let unscoped = || {
                    Error::input(
                        "unscoped results stay on this machine",
                        "set IXBUILD_SCOPE to the scope that they were measured in",
                    )
                };
                let shared = store.shared_namespace().ok_or_else(unscoped)?;
                copied(out, "Sent", Store::copy_missing(&store.own, shared, |_| true)?)
            }
            Action::Pull { all } => {
                let wanted = (!all).then(|| reused(session.revisions(None, None)?, &store)).transpose()?;
                let is_wanted = |name: &_| wanted.as_ref().is_none_or(|wanted| wanted.contains(name));
                copied(out, "Fetched", store.pull(is_wanted)?)
            }
        }
    }
}

fn reused(revisions: &Revisions, store: &Store) -> Result<HashSet<RecordName>, Error> {
    let reused = keep::reused(revisions, &revisions.freshness(revisions.index(store)?, VerifyLevel::Quick))?;
    Ok(reused.into_iter().map(|valid| valid.stored.name).collect())
}

fn copied(out: &mut dyn Write, verb: &str, (copied, damaged): (usize, Vec<String>)) -> Done {
    damaged.iter().for_each(|what| say(format_args!("warning: left out a damaged {}", cell(what))));
    writeln!(out, "{verb} {}.", count(copied, "result"))?;
    Ok(u8::from(!damaged.is_empty()))
}

fn list(out: &mut dyn Write, store: &Store, names: &[String], failures: bool, json: bool) -> Done {
    let record_status = if failures { RecordStatus::Failures } else { RecordStatus::Results };
    let mut records = Vec::new();
    for listed in store.attempts(&[record_status], |_| true)? {
        match listed.record() {
            Ok(record) => records.push(record),
            Err(Unreadable::Damaged(_)) if listed.is_newer()? => {}
            Err(Unreadable::Damaged(what)) => {
                say(format_args!("warning: result {:?} is damaged: {what}", listed.name.fingerprint.0))
            }
            Err(Unreadable::Failed(error)) => return Err(error.into()),
        }
    }
    records
        .retain(|record| names.is_empty() || names.iter().any(|name| record.job.is_named(&record.key, name)));
    if json {
        output::json(out, &serde_json::json!({ "records": records }))?;
        return Ok(0);
    }
    let row = |record: &Record| {
        let (made, size) =
            (&record.provenance, HumanBytes(record.outputs.iter().map(|file| file.size).sum()));
        let remark = match &record.failure {
            Some(failure) => failure,
            None if made.flaky => "flaky",
            None if made.imported => "imported",
            None => "",
        };
        [
            record.job.to_string(),
            record.fingerprint.0.short(12),
            record.scope.clone(),
            made.finished.strftime("%Y-%m-%d %H:%M").to_string(),
            duration(made.seconds),
            size.to_string(),
            made.run.clone(),
            remark.to_owned(),
        ]
    };
    let columns = ["job", "fingerprint", "scope", "finished (UTC)", "took", "outputs", "run", ""];
    output::headed_table(out, columns, records.iter().map(row))?;
    Ok(0)
}

fn verify(out: &mut dyn Write, store: &Store, shared: bool) -> Done {
    let (sound, damaged) = store.verify(shared)?;
    for Damage { label, scope, what, is_set_aside } in &damaged {
        let fate = match is_set_aside {
            true => "it is set aside, and `ixbuild run` measures it again",
            false => "its outputs are whole and still count",
        };
        writeln!(out, "{} in scope {scope}: {}; {fate}", cell(label), cell(what))?;
    }
    writeln!(out, "{} sound, {} damaged.", count(sound, "result"), damaged.len())?;
    Ok(u8::from(!damaged.is_empty()))
}
