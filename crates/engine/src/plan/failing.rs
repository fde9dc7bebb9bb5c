//! Holds the jobs that keep failing, so that each push does not pay for them again.

use std::collections::HashMap;

use ixbuild_core::error::Result;
use ixbuild_store::{RecordStatus, Store};

use super::verdict::Stale;
use super::{Action, Plan};

impl Plan<'_> {
    /// A failure counts if it is in this scope, was not an interruption, and came after the last result with the same
    /// fingerprint.
    pub(super) fn hold_failing(&mut self, store: &Store, limit: usize) -> Result<()> {
        let to_run = self.items.iter().filter(|item| item.action == Action::Run && item.verdict.is_err());
        let mut failures: HashMap<_, usize> = to_run.map(|item| (item.resolved.fingerprint, 0)).collect();
        for attempt in
            store.attempts(&[RecordStatus::Failures], |name| failures.contains_key(&name.fingerprint))?
        {
            let mut results = self.freshness.index.with_fingerprint(attempt.name.fingerprint);
            if attempt.namespace.scope == store.scope
                && results.all(|result| result.name.rank < attempt.name.rank)
                && attempt.record().is_ok_and(|record| !record.provenance.interrupted)
            {
                *failures.entry(attempt.name.fingerprint).or_default() += 1;
            }
        }
        for item in self.items.iter_mut().filter(|item| item.action == Action::Run && item.verdict.is_err()) {
            let times = failures[&item.resolved.fingerprint];
            if times >= limit {
                (item.action, item.verdict) = (Action::Hold, Err(Stale::KeepsFailing(times)));
            }
        }
        Ok(())
    }
}
