//! Finishes what earlier runs left undone, before a new plan is made.

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Env;
use ixbuild_core::manifest::VERSION;
use ixbuild_store::{self as store, Store, Unreadable};

use crate::attempt::Attempt;
use crate::executor::End;
use crate::journal;
use crate::journal::JobLock;
use ixbuild_sweep::snapshot::Workspace;
use ixbuild_validity::upgrade;
use ixbuild_validity::upgrade::StoredInputs;

/// Stores the attempts that ended while no run was watching, and sends what the shared store lacks. Gives how
/// many of those attempts had passed.
pub fn recover(workspace: &Workspace, store: &Store, caller: &Env) -> Result<usize> {
    let mut passed = 0;
    for (path, seen) in journal::in_flight(store) {
        if seen.record.scope != store.scope.to_string() {
            continue;
        }
        let Some(job_lock) = JobLock::of(path)? else {
            if seen.record.manifest.version == VERSION {
                continue;
            }
            // It knows the job by another fingerprint, so neither run would wait for the other.
            return Err(Error::input(
                format!("an older ixbuild is running {} here", seen.record.job),
                "wait for it, or stop it",
            ));
        };
        // It is read again under the lock, since another run may have been storing it.
        let Some(attempt) = job_lock.left_over()? else { continue };
        match attempt.end_unwatched() {
            Some(end) => {
                let stored = attempt.store(store, &job_lock, end, caller)?;
                passed += usize::from(stored.end == End::Passed);
            }
            None if attempt.record.manifest.version < VERSION => {
                upgrade_journal(workspace, store, &job_lock, attempt)?
            }
            None => {}
        }
    }
    if let Some(shared) = store.shared_namespace() {
        Store::copy_missing(&store.own, shared, |_| true)?;
    }
    // These only free room and show results, and a store that cannot be written to can still be reused from.
    _ = store::gc::drop_sent(store, || journal::records(store));
    _ = store.fill_mirror();
    Ok(passed)
}

/// Files a job that an older release left in Slurm under today's fingerprint, so that it is adopted and not
/// submitted again. One whose fingerprint cannot be derived is stored once it has ended.
fn upgrade_journal(workspace: &Workspace, store: &Store, old: &JobLock, mut attempt: Attempt) -> Result<()> {
    let stored_inputs = match StoredInputs::of(&store.own, attempt.record.clone()) {
        Err(Unreadable::Damaged(_)) => return Ok(()),
        stored_inputs => stored_inputs?,
    };
    let Some(Ok(manifest)) = upgrade::derive(workspace, &[stored_inputs])?.pop() else { return Ok(()) };
    let Some(job_lock) = JobLock::take(store, manifest.fingerprint())? else { return Ok(()) };
    if job_lock.left_over()?.is_some_and(|other| other.launch.token != attempt.launch.token) {
        return Ok(());
    }
    let _writing = store.writing()?;
    attempt.record.fingerprint = manifest.fingerprint();
    attempt.record.manifest = store.own.put_manifest(&manifest)?;
    job_lock.write_journal(&attempt)?;
    old.remove_journal()
}
