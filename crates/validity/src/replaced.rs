//! Results that `--force` or a later import has set aside. They stay in the store, and count for nothing.

use std::collections::HashSet;

use ixbuild_core::error::Result;
use ixbuild_store::{MeasurementId, Stored, Unreadable};

/// Is asked about a job's results in turn, newest first, and learns from each which older ones it replaced.
#[derive(Default)]
pub struct Replaced {
    /// Results whose records have not been read yet. Most jobs stop at their newest result, and read none.
    unread: Vec<Stored>,
    ids: HashSet<MeasurementId>,
}

impl Replaced {
    /// Whether one of the results that it was asked about before has replaced this one.
    pub fn holds(&mut self, stored: &Stored) -> Result<bool> {
        // The samples of one run do not replace each other, which saves a request to a shared store for each.
        let may_replace = |newer: &mut Stored| newer.namespace.is_local || newer.name.run != stored.name.run;
        for newer in self.unread.extract_if(.., may_replace) {
            match newer.record() {
                Ok(record) => self.ids.extend(record.replaces),
                Err(Unreadable::Damaged(_)) => {}
                Err(Unreadable::Failed(error)) => return Err(error),
            }
        }
        self.unread.push(stored.clone());
        Ok(self.ids.contains(&MeasurementId::from(&stored.name)))
    }
}
