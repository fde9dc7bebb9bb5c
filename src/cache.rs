//! `ixbuild cache`.

use std::collections::HashSet;
use std::io::Write;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;

use crate::output::{self, cell, heading, say};
use crate::{Done, Session};
use ixbuild_core::error::Error;
use ixbuild_core::text::{count, duration, wildcard};
use ixbuild_engine::plan::verdict::Scrutiny;
use ixbuild_engine::plan::{Span, keep};
use ixbuild_store::{Drawer, Name, Record, Scope, Store, Unreadable};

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
            Action::Ls { names, failures, json } => {
                list(out, &store, &names, if failures { Drawer::Failures } else { Drawer::Results }, json)
            }
            Action::Verify { shared } => verify(out, &store, shared),
            Action::Gc(gc) => gc.run(workspace, &store, out),
            Action::Push => {
                let unscoped = || {
                    Error::input(
                        "unscoped results stay on this machine",
                        "set IXBUILD_SCOPE to the scope that they were measured in",
                    )
                };
                copied(
                    out,
                    "Sent",
                    vec![Store::copy_missing(
                        &store.own,
                        store.shared_shelf().ok_or_else(unscoped)?,
                        |_| true,
                    )?],
                )
            }
            Action::Pull { all } => {
                let wanted = (!all).then(|| reused(session.span(None, None)?, &store)).transpose()?;
                let _writing = store.writing()?;
                let pull = |scope: &Scope| match &store.shelves(scope)[..] {
                    [local, shared] => Store::copy_missing(shared, local, |name| {
                        wanted.as_ref().is_none_or(|wanted| wanted.contains(name))
                    }),
                    _ => Ok((0, Vec::new())),
                };
                let pulled = HashSet::from([store.scope.clone(), Scope::Trusted])
                    .iter()
                    .map(pull)
                    .collect::<Result<_, _>>()?;
                store.fill_mirror()?;
                copied(out, "Fetched", pulled)
            }
        }
    }
}

fn reused(span: &Span, store: &Store) -> Result<HashSet<Name>, Error> {
    let reused = keep::reused(span, &span.judge(span.index(store)?, Scrutiny::Quick))?;
    Ok(reused.into_iter().map(|valid| valid.stored.name).collect())
}

fn copied(out: &mut dyn Write, verb: &str, copies: Vec<(usize, Vec<String>)>) -> Done {
    let damaged: Vec<_> = copies.iter().flat_map(|(_, damaged)| damaged).collect();
    damaged.iter().for_each(|what| say(format_args!("warning: left out a damaged {}", cell(what))));
    writeln!(out, "{verb} {}.", count(copies.iter().map(|(copied, _)| copied).sum(), "result"))?;
    Ok(u8::from(!damaged.is_empty()))
}

fn list(out: &mut dyn Write, store: &Store, names: &[String], drawer: Drawer, json: bool) -> Done {
    let (mut records, mut seen) = (Vec::new(), HashSet::new());
    for shelf in store.readable() {
        for name in shelf.list(drawer)?.into_iter().filter(|name| seen.insert(*name)) {
            match shelf.record(drawer, &name) {
                Ok(record) => records.push((name.rank, record)),
                Err(Unreadable::Damaged(_)) if shelf.is_newer(drawer, &name)? => {}
                Err(Unreadable::Damaged(what)) => {
                    say(format_args!("warning: result {:?} is damaged: {what}", name.fingerprint.0))
                }
                Err(Unreadable::Failed(error)) => return Err(error.into()),
            }
        }
    }
    records.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
    let mut records: Vec<_> = records.into_iter().map(|(_, record)| record).collect();
    records.retain(|record| {
        names.is_empty()
            || names.iter().any(|name| wildcard(name, &record.key) || wildcard(name, record.job.as_str()))
    });
    if json {
        output::json(out, &serde_json::json!({ "records": records }))?;
        return Ok(0);
    }
    let row = |record: &Record| {
        let (made, size) =
            (&record.provenance, HumanBytes(record.outputs.iter().map(|file| file.size).sum()));
        let remark = record.failure.as_deref().unwrap_or(if made.flaky {
            "flaky"
        } else if made.imported {
            "imported"
        } else {
            ""
        });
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
        .map(cell)
        .into()
    };
    output::table(
        out,
        [heading(["job", "fingerprint", "scope", "finished (UTC)", "took", "outputs", "run", ""])]
            .into_iter()
            .chain(records.iter().map(row)),
    )?;
    Ok(0)
}

fn verify(out: &mut dyn Write, store: &Store, shared: bool) -> Done {
    let (mut sound, mut damaged) = (0, 0);
    for shelf in store.all_shelves(shared)? {
        let mut checked = HashSet::new();
        for name in shelf.list(Drawer::Results)? {
            let record = shelf.record(Drawer::Results, &name);
            if record.is_err() && shelf.is_newer(Drawer::Results, &name)? {
                continue;
            }
            let label = record
                .as_ref()
                .map_or_else(|_| format!("result {:?}", name.fingerprint.0), |record| record.job.to_string());
            let measurement = record.clone().and_then(|record| {
                shelf.check_outputs(&record, u64::MAX).and_then(|()| shelf.blob(record.seen))
            });
            let rest = record.and_then(|record| {
                let sources = shelf
                    .sources(&record)?
                    .into_iter()
                    .map(|file| (file.blob, format!("its copy of {}", file.path)));
                let own = record.log.map(|log| (log, "its log")).into_iter().chain([
                    (record.manifest.setup, "its manifest"),
                    (record.manifest.files, "its manifest"),
                ]);
                let mut blobs = own
                    .chain(record.circumstances.map(|blob| (blob, "its list of inputs")))
                    .map(|(blob, what)| (blob, what.to_owned()))
                    .chain(sources)
                    .filter(|(blob, _)| checked.insert(*blob));
                blobs.try_for_each(|(blob, what)| shelf.copy_blob(blob, &what, &mut std::io::sink()))
            });
            match (measurement.map(drop), rest) {
                (Ok(()), Ok(())) => sound += 1,
                (Err(Unreadable::Failed(error)), _) | (_, Err(Unreadable::Failed(error))) => {
                    return Err(error.into());
                }
                (Err(Unreadable::Damaged(what)), _) => {
                    damaged += 1;
                    shelf.set_aside(&name)?;
                    writeln!(
                        out,
                        "{} in scope {}: {}; it is set aside, and `ixbuild run` measures it again",
                        cell(label),
                        shelf.scope,
                        cell(what)
                    )?;
                }
                (_, Err(Unreadable::Damaged(what))) => {
                    damaged += 1;
                    writeln!(
                        out,
                        "{} in scope {}: {}; its outputs are whole and still count",
                        cell(label),
                        shelf.scope,
                        cell(what)
                    )?;
                }
            }
        }
    }
    writeln!(out, "{} sound, {damaged} damaged.", count(sound, "result"))?;
    Ok(u8::from(damaged > 0))
}
