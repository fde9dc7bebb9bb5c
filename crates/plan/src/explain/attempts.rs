//! The attempts on record for one job.

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::text::some_of;
use ixbuild_store::{Listed, RecordName, RecordStatus, Store, short_hash};
use ixbuild_sweep::snapshot::{JobRef, Snapshot};
use ixbuild_validity::Revisions;

pub struct Attempts<'a> {
    pub id: &'a str,
    head: &'a Snapshot<'a>,
    /// `None` for a step's id, and for a job that is gone.
    job: Option<JobRef>,
}

impl<'a> Attempts<'a> {
    /// Fails if `name` stands for several jobs.
    pub fn of(revisions: &'a Revisions<'a>, name: &'a str) -> Result<Self> {
        let (head, is_id) = (&revisions.head, name.contains(['/', ':']) && !name.contains('*'));
        let jobs = revisions.named(&[name.to_owned()]);
        let jobs = if is_id { jobs.unwrap_or_default() } else { jobs? };
        let mut ids = jobs.iter().map(|&job| head.job(job).id.as_str());
        if jobs.len() > 1 {
            let message = format!("`{name}` stands for {} jobs", jobs.len());
            return Err(Error::input(message, format!("name one: {}", some_of(ids, 6))));
        }
        Ok(Self { id: ids.next().unwrap_or(name), head, job: jobs.first().copied() })
    }

    /// All but the `skipped` newest, newest first. Fails if that leaves none.
    pub fn list(&self, store: &Store, skipped: usize) -> Result<Vec<Listed>> {
        let Self { id, head, job } = *self;
        head.resolve(job.as_slice())?;
        // A result that is reused may have been measured under another name.
        let fingerprint = job.map(|job| head.resolved(job).fingerprint);
        let is_its = |name: &RecordName| name.job == short_hash(id) || Some(name.fingerprint) == fingerprint;
        let mut attempts = store.attempts(&[RecordStatus::Results, RecordStatus::Failures], is_its)?;
        // A promoted copy is no second attempt.
        attempts.dedup_by_key(|attempt| (attempt.name.finished_ms, attempt.name.run));
        if attempts.len() > skipped {
            return Ok(attempts.split_off(skipped));
        }
        let diagnostic = Diagnostic::new(format!("`{id}` has no such attempt on record"));
        let known = head.default_jobs().into_iter().map(|job| head.job(job).id.as_str());
        Err(Error::from(match job {
            Some(_) => diagnostic.hint("run it first"),
            None => diagnostic.suggest(id, known, "`ixbuild plan --each` lists the jobs"),
        }))
    }
}
