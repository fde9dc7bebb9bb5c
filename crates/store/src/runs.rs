//! How far a scope had come when each run ended. A run does not store the results that it reuses, so this mark is what
//! lets its id stand for those too.
//!
//! A mark is an empty file, named by the run's [`short_hash`] and the highest [rank](super::RecordName::rank) it knew.

use ixbuild_core::error::Result;

use super::{Namespace, short_hash};

pub(super) const FOLDER: &str = "runs";

impl Namespace {
    pub fn mark_run(&self, run: &str, rank: i64) -> Result<()> {
        self.write(&self.folder(format_args!("{FOLDER}/{:016x}_{rank}", short_hash(run))), std::io::empty())
    }

    /// The highest rank that a run knew, if it left a mark here.
    pub fn rank_after(&self, run: &str) -> Result<Option<i64>> {
        let prefix = format!("{:016x}_", short_hash(run));
        Ok(self.names_in(FOLDER)?.iter().filter_map(|mark| mark.strip_prefix(&prefix)?.parse().ok()).max())
    }
}
