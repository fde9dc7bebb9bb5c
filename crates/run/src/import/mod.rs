//! Stores results that were measured elsewhere, under the fingerprints that their jobs had then.

pub mod folder;
pub mod run;

use ixbuild_core::tree::Commit;
use ixbuild_store::Provenance;

/// The commit's time is the earliest at which a job can have run.
fn provenance(commit: &Commit, run: &str, machine: String) -> Provenance {
    Provenance {
        commit: Some(commit.id.to_string()),
        finished: commit.time,
        run: run.to_owned(),
        attempt: 1,
        imported: true,
        machine,
        ..Provenance::default()
    }
}
