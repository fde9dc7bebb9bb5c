//! The rows of a job that has no outputs: the results that a known program printed, or else the timing of its command.
//!
//! A benchmark harness runs for a set time, however fast the code is. So where one has printed results, the timing of the
//! whole command says nothing, and is only there for `metrics` to name.

use std::path::Path;

use ixbuild_config::steps::Rows;
use ixbuild_core::job::{Params, Scenario};
use ixbuild_core::limits;
use ixbuild_store::{Loaded, Namespace, Record};

use super::file::{File, too_large};
use crate::formats;

/// What messages call the log.
const NAME: &str = "its log";

/// An error is a sentence about the job.
pub fn file(namespace: &Namespace, record: &Record, settings: &Rows) -> Loaded<Result<File, String>> {
    let Some(log) = record.log else {
        return Ok(Err("it has neither outputs nor a log".to_owned()));
    };
    let Some(log) = namespace.small_blob(log, limits::CONFIG_BYTES)? else {
        let limit = limits::CONFIG_BYTES >> 20;
        return Ok(Err(format!("it printed over {limit} MiB; send that to /dev/null, or set `outputs`")));
    };
    // Where no timer ran, as on a Slurm node that cannot start ixbuild, only the job's duration is known.
    let mut timing = Params::from_iter([("wall_seconds".to_owned(), record.provenance.seconds.into())]);
    timing.extend(record.usage.into_iter().flat_map(|usage| {
        let peak_mb = usage.peak_bytes as f64 / 1e6;
        [("wall_seconds", usage.wall_seconds), ("cpu_seconds", usage.cpu_seconds), ("peak_mb", peak_mb)]
            .map(|(name, value)| (name.to_owned(), value.into()))
    }));
    let mut documents = formats::documents_in_log(&String::from_utf8_lossy(&log));
    match documents.first_mut() {
        Some(printed) => printed.extend(timing),
        None => documents
            .push(Params::from_iter(timing.into_iter().chain([("timed_by".to_owned(), "ixbuild".into())]))),
    }
    Ok(of(documents, settings.clone()).map_err(|why| format!("{NAME} {why}")))
}

fn of(documents: Vec<Params>, settings: Rows) -> Result<File, String> {
    File { path: NAME.to_owned(), documents, ..File::default() }.with_rows(Scenario::Matrix, settings, &[])
}

/// Why the log of a timed job, which lies on disk, makes the job a failure, if it does.
pub fn failure_in_log(log: &Path) -> Option<String> {
    log.metadata().ok().filter(|found| too_large(found.len()).is_none())?;
    let documents = formats::documents_in_log(&String::from_utf8_lossy(&std::fs::read(log).ok()?));
    of(documents, Rows::default()).ok()?.failure()
}
