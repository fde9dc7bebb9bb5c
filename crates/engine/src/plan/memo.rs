//! The analyses of the last large plan, kept so that the same plan again needs none.
//!
//! The memo holds whole or not at all: for this build of ixbuild, the same jobs and settings, and a tree in which
//! all that analysis listed or read is the same. Nothing is ever run, stored or checked on its word.

use rayon::prelude::*;

use crate::snapshot::{JobRef, Snapshot};
use ixbuild_analysis::Packed;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::tree::Seen;
use ixbuild_store::Store;

const NAME: &str = "analyses";
/// Fewer analyses than this are as quickly done again.
const LEAST_ANALYSES: usize = 256;

/// As [`Snapshot::resolve`].
pub fn resolve(head: &Snapshot, jobs: &[JobRef], store: &Store) -> Result<()> {
    // A memo that came with a commit could say anything.
    if jobs.len() < LEAST_ANALYSES || store.is_tracked {
        return head.resolve(jobs, None);
    }
    let key = || head.digest_of_starts(jobs).map(|starts| format!("{} {starts}", env!("CARGO_PKG_VERSION")));
    let recall = |bytes: Vec<u8>| {
        let (seal, body) = bytes.split_at_checked(size_of::<Digest>())?;
        let (own, memo) = rayon::join(key, || serde_json::from_slice::<(Seen, Packed)>(body));
        let (seen, packed) =
            memo.ok().filter(|_| own.is_ok_and(|key| sealed(&key, body).as_ref() == seal))?;
        let (holds, reaches) = rayon::join(|| head.tree.reads_as(&seen), || packed.unpack());
        reaches.filter(|reaches| holds && reaches.len() == jobs.len())
    };
    if let Some(reaches) = store.cached(NAME).and_then(recall) {
        return jobs.par_iter().zip(reaches).try_for_each(|(&job, reach)| head.adopt(job, reach));
    }
    head.resolve(jobs, None)?;
    let pack = || {
        let packed = Packed::new(jobs.iter().map(|&job| &head.resolved(job).reach), LEAST_ANALYSES)?;
        Some(serde_json::to_vec(&(head.tree.seen()?, packed)).expect("a memo serialises"))
    };
    if let (key, Some(body)) = rayon::join(key, pack) {
        store.cache(NAME, &[sealed(&key?, &body).as_ref(), &body].concat());
    }
    Ok(())
}

/// It fails for another key and for damage alike.
fn sealed(key: &str, body: &[u8]) -> Digest {
    Digest::of_parts([key.as_bytes(), Digest::of(body).as_ref()])
}
