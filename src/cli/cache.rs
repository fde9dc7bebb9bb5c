//! `ixbuild cache`.

use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use clap::{Args, Subcommand};
use indicatif::HumanBytes;

use super::output::{self, cell, heading, say};
use super::{Done, Session};
use crate::error::Error;
use crate::plan::keep;
use crate::plan::verdict::Scrutiny;
use crate::run::attempt;
use crate::store::gc::{self, Policy};
use crate::store::{Drawer, Record, Scope, Store, Unreadable};
use crate::text::{count, duration, wildcard};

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
    /// Drop results that no current job would reuse, and failed attempts
    #[command(
        after_help = "Examples:\n  ixbuild cache gc --dry-run\n  ixbuild cache gc --older-than 30d\n  ixbuild cache gc --max-size 20GB"
    )]
    Gc {
        /// Only say what would be dropped
        #[arg(short = 'n', long)]
        dry_run: bool,
        /// Drop only what is this old [default: any age here, and 30d in the shared store]
        #[arg(long, value_name = "DURATION", value_parser = crate::text::parse_duration)]
        older_than: Option<Duration>,
        /// Drop the oldest until the store is this small, as in 500MB
        #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text).or(Err("write it like 500MB or 20GB")))]
        max_size: Option<u64>,
        /// Collect the shared store, not this machine's
        #[arg(long)]
        shared: bool,
    },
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
        let store = session.store(session.workspace()?)?;
        let needs_shared = matches!(
            self.action,
            Action::Push
                | Action::Pull { .. }
                | Action::Verify { shared: true }
                | Action::Gc { shared: true, .. }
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
            Action::Gc { dry_run, older_than, max_size, shared } => {
                let default_age = Duration::from_secs(if shared { 30 * 24 * 3600 } else { 0 });
                collect(
                    out,
                    session,
                    &store,
                    shared,
                    Policy {
                        older_than: older_than.or(max_size.is_none().then_some(default_age)),
                        max_bytes: max_size,
                        dry_run,
                    },
                )
            }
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
                let wanted = (!all)
                    .then(|| keep::reused(session.span(None, None)?, store.index()?, Scrutiny::Quick))
                    .transpose()?;
                let _writing = store.writing()?;
                let pull = |scope: &Scope| match &store.shelves(scope)[..] {
                    [local, shared] => Store::copy_missing(shared, local, |name| {
                        wanted.as_ref().is_none_or(|wanted| wanted.contains(name))
                    }),
                    _ => Ok((0, Vec::new())),
                };
                copied(
                    out,
                    "Fetched",
                    HashSet::from([store.scope.clone(), Scope::Trusted])
                        .iter()
                        .map(pull)
                        .collect::<Result<_, _>>()?,
                )
            }
        }
    }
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
                Ok(record) => records.push(record),
                Err(Unreadable::Damaged(what)) => {
                    say(format_args!("warning: result {:?} is damaged: {what}", name.fingerprint.0))
                }
                Err(Unreadable::Failed(error)) => return Err(error.into()),
            }
        }
    }
    records.retain(|record| {
        names.is_empty()
            || names.iter().any(|name| wildcard(name, &record.key) || wildcard(name, record.job.as_str()))
    });
    records.sort_by_key(|record| std::cmp::Reverse(record.provenance.finished));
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

fn collect(out: &mut dyn Write, session: &Session, store: &Store, shared: bool, policy: Policy) -> Done {
    let needed = keep::Needed::of(session.span(None, None)?, store)?;
    let in_flight = || Ok(attempt::in_flight(store).into_iter().map(|attempt| attempt.record).collect());
    let collected = gc::collect(store, shared, policy, |name| needed.holds(name), in_flight)?;
    for (scope, drawer, record) in collected.dropped.iter().filter(|_| policy.dry_run) {
        let what = record.as_ref().map_or("a damaged record".to_owned(), |record| {
            format!("{} from {}", record.job, record.provenance.finished.strftime("%Y-%m-%d %H:%M"))
        });
        writeln!(out, "{scope}/{drawer}: {}", cell(what))?;
    }
    if !policy.dry_run && !shared {
        attempt::sweep(store);
    }
    let results = collected.dropped.iter().filter(|(_, drawer, _)| *drawer == Drawer::Results).count();
    let (dropped, failed, kept) = (
        count(results, "result"),
        count(collected.dropped.len() - results, "failed or damaged attempt"),
        count(collected.kept_results, "result"),
    );
    let verbs = if policy.dry_run { ["Would drop", "keep"] } else { ["Dropped", "kept"] };
    writeln!(
        out,
        "{} {dropped} and {failed} ({}), and {} {kept} ({}).",
        verbs[0],
        HumanBytes(collected.freed_bytes),
        verbs[1],
        HumanBytes(collected.kept_bytes)
    )?;
    Ok(0)
}
