//! `ixbuild log`.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use ixbuild_core::error::Error;
use ixbuild_core::text::{count, duration, some_of};
use ixbuild_plan::explain::attempts::Attempts;
use ixbuild_results::deliver::{Delivery, Written};
use ixbuild_run::attempt::Attempt;
use ixbuild_run::executor::{LOG, STATUS};
use ixbuild_run::history::Summary;
use ixbuild_run::journal;
use ixbuild_store::{Listed, Store};

use crate::output::{self, cell, hours, say};
use crate::{Done, Session};

/// Show or follow a job's log, fetch what an attempt wrote, or list past runs
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild log
  ixbuild log gzip-text/conc1-level9
  ixbuild log gzip-text/conc1-level9 --follow
  ixbuild log gzip-text/conc1-level9 --back 2 --out failed")]
pub struct Log {
    /// A job id, a key with one job, or a step's id such as JOB:process; without it, this machine's past runs are listed
    job: Option<String>,
    /// Keep printing until the job ends
    #[arg(short, long, requires = "job")]
    follow: bool,
    /// List the job's attempts, newest first, in place of a log
    #[arg(long, requires = "job", conflicts_with = "follow")]
    attempts: bool,
    /// Show the Nth newest attempt
    #[arg(long, value_name = "N", requires = "job", conflicts_with_all = ["follow", "attempts"], value_parser = clap::value_parser!(u32).range(1..))]
    back: Option<u32>,
    /// Write the attempt's files to DIR, in place of printing its log. Those of a failed one are kept too
    #[arg(long, value_name = "DIR", requires = "job", conflicts_with_all = ["follow", "attempts"])]
    out: Option<std::path::PathBuf>,
    /// Print the list of runs as JSON
    #[arg(long, conflicts_with = "job")]
    json: bool,
}

impl Log {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let workspace = session.workspace()?;
        let store = session.store(workspace)?;
        let Some(name) = &self.job else {
            return runs(out, &store, self.json).map(|()| 0).map_err(Into::into);
        };
        let revisions = session.revisions(None, None)?;
        let job = Attempts::of(revisions, name)?;
        if let Some((_, attempt)) = journal::in_flight(&store)
            .iter()
            .find(|(_, attempt)| attempt.record.job.as_str() == job.id)
            .filter(|_| !self.attempts && self.back.is_none() && self.out.is_none())
            && live(out, attempt, self.follow)?
        {
            return Ok(0);
        }
        let attempts = job.list(&store, self.back.map_or(0, |back| back as usize - 1))?;
        for listed @ Listed { namespace, .. } in if self.attempts { &attempts } else { &attempts[..1] } {
            let mut record = listed.record().map_err(Error::from)?;
            let ending = record.failure.as_deref().unwrap_or("passed");
            let line = cell(format_args!("{}: {ending}", record.provenance));
            if self.attempts {
                writeln!(out, "{line}")?;
                continue;
            }
            say(line);
            record.provenance.gpus.iter().for_each(|gpu| say(cell(gpu)));
            record.provenance.server.iter().for_each(|server| say(cell(server)));
            record.notes.iter().for_each(|note| say(format_args!("note: {}", cell(note))));
            if let Some(folder) = &self.out {
                if !namespace.is_local && !record.unshared.is_empty() {
                    record.outputs.retain(|file| !record.unshared.contains(&file.path));
                    let (files, machine) = (some_of(&record.unshared, 3), &record.provenance.machine);
                    say(cell(format_args!("note: files that are no outputs stayed on {machine}: {files}")));
                }
                let mut delivery = Delivery::to(folder, &workspace.tree)?;
                delivery.add_outputs("", namespace, &record).map_err(Error::from)?;
                output::warn_of_renamed(&delivery.finish(&Written::new())?);
                writeln!(out, "Wrote {} to {}.", count(record.outputs.len(), "file"), folder.display())?;
                continue;
            }
            let mut log = tempfile::spooled_tempfile(1 << 20);
            if let Some(blob) = record.log {
                namespace.copy_blob(blob, "its log", &mut log).map_err(Error::from)?;
            }
            if let Some(blob) = record.server_log {
                log.write_all(b"\n--- what its server printed while it started, and during this job ---\n")?;
                namespace.copy_blob(blob, "its server's log", &mut log).map_err(Error::from)?;
            }
            io::Seek::rewind(&mut log).and_then(|()| io::copy(&mut log, out))?;
        }
        Ok(0)
    }
}

/// Prints the log of an attempt in flight. False if it ended, and was cleared away, before it could be opened.
fn live(out: &mut dyn Write, attempt: &Attempt, follow: bool) -> io::Result<bool> {
    let folder = &attempt.launch.folder;
    let mut log = None;
    loop {
        let ended = !folder.exists() || folder.join(STATUS).exists();
        log = log.or_else(|| File::open(folder.join(LOG)).ok());
        log.iter_mut().try_for_each(|log| io::copy(log, out).map(drop))?;
        out.flush()?;
        if ended || !follow {
            if log.is_none() && !ended {
                say("It has not started yet.");
            }
            return Ok(log.is_some() || !ended);
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn runs(out: &mut dyn Write, store: &Store, json: bool) -> io::Result<()> {
    let runs = Summary::all(store);
    if json {
        return output::json(out, &serde_json::json!({ "runs": runs }));
    }
    let row = |run: &Summary| {
        let saved = if run.gpu_hours_saved > 0.0 {
            format!("{} GPU-hours", hours(run.gpu_hours_saved))
        } else {
            duration(run.seconds_saved)
        };
        let started = run.started.strftime("%Y-%m-%d %H:%M").to_string();
        let counts = [run.ran, run.reused, run.failed, run.not_run].map(|count| count.to_string());
        let start = [run.id.clone(), started, run.scope.clone(), duration(run.seconds)];
        start.into_iter().chain(counts).chain([saved])
    };
    let columns = ["run", "started (UTC)", "scope", "took", "ran", "reused", "failed", "not run", "saved"];
    output::headed_table(out, columns, runs.iter().map(row))
}
