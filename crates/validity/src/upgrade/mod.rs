//! Keeps results reusable when fingerprinting changes.
//!
//! A result of an older fingerprint version gets the fingerprint that today's rules give to the job as it ran
//! ([`derive`]). That is worked out once and stored beside the record, which stays as it is. Every command
//! lists results through [`index`], so none ever compares fingerprints of two versions.

mod derive;
mod stored_inputs;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use ixbuild_core::error::Result;
use ixbuild_core::manifest::VERSION;
use ixbuild_store::{Derivation, Derived, Index, Namespace, Obstacle, Scope, Store, Stored, Unreadable};
use rayon::prelude::*;

pub use self::derive::derive;
pub use self::stored_inputs::{Parts, StoredInputs};
use ixbuild_sweep::snapshot::Workspace;

/// The copies of one measurement in one scope. A finding of another scope is never taken on trust.
type Key = (Scope, u128);

fn key(stored: &Stored) -> Key {
    (stored.namespace.scope.clone(), stored.name.measurement())
}

/// The results on these namespaces, each under its fingerprint by today's rules.
pub fn index(workspace: &Workspace, store: &Store, mut results: Vec<Stored>) -> Result<Index> {
    let mut old: BTreeMap<Key, Vec<Stored>> = BTreeMap::new();
    for stored in results.iter().filter(|stored| stored.name.version < VERSION) {
        old.entry(key(stored)).or_default().push(stored.clone());
    }
    let mut known = known(workspace, store, &old)?;
    let pending: Vec<_> =
        old.iter().filter(|(key, _)| !known.contains_key(key)).map(|(_, copies)| &copies[..]).collect();
    let keeper = Keeper { store, may_share: AtomicBool::new(true) };
    known.par_iter().for_each(|(key, found)| _ = keeper.keep(&old[key], found));
    known.extend(derive_all(workspace, &keeper, &pending)?);
    for stored in results.iter_mut().filter(|stored| stored.name.version < VERSION) {
        stored.derivation = known.get(&key(stored)).and_then(|found| found.first().cloned()).map(Arc::new);
    }
    Ok(Index::new(results))
}

/// The stored findings that still hold, each measurement's from all namespaces, this machine's first.
fn known(
    workspace: &Workspace,
    store: &Store,
    old: &BTreeMap<Key, Vec<Stored>>,
) -> Result<HashMap<Key, Vec<Derivation>>> {
    let mut scopes: Vec<_> = old.keys().map(|(scope, _)| scope).collect();
    scopes.dedup();
    let (mut known, mut standing) = (HashMap::<Key, Vec<Derivation>>::new(), HashMap::new());
    for namespace in scopes.into_iter().flat_map(|scope| store.namespaces(scope)) {
        for (measurement, findings) in Derivation::all(&namespace)? {
            let key = (namespace.scope.clone(), measurement);
            for found in findings.into_iter().filter(|_| old.contains_key(&key)) {
                let still_stands = |obstacle| stored_inputs::still_stands(workspace, &obstacle);
                let check = || found.obstacle().is_ok_and(still_stands);
                if matches!(found.derived, Derived::Fingerprint(_))
                    || *standing.entry(found.derived).or_insert_with(check)
                {
                    known.entry(key.clone()).or_default().push(found);
                }
            }
        }
    }
    for findings in known.values_mut() {
        findings.sort_by_key(|found| matches!(found.derived, Derived::Obstacle(_)));
    }
    Ok(known)
}

/// Derives and stores commit by commit, so that an interrupted upgrade goes on where it stopped.
fn derive_all(
    workspace: &Workspace,
    keeper: &Keeper,
    pending: &[&[Stored]],
) -> Result<Vec<(Key, Vec<Derivation>)>> {
    if pending.is_empty() {
        return Ok(Vec::new());
    }
    let (done, derived) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let finish = |copies: &[Stored], outcome| {
        let found = Derivation::new(&copies[0].name, &outcome);
        let found = keeper.keep(copies, std::slice::from_ref(&found)).unwrap_or(found);
        derived.lock().expect("no thread panics under this lock").push((key(&copies[0]), vec![found]));
        (keeper.store.on_upgrade)(done.fetch_add(1, Ordering::Relaxed) + 1, pending.len());
    };
    (keeper.store.on_upgrade)(0, pending.len());
    let parts = Parts::default();
    let read = |&copies: &&[Stored]| {
        let read = |stored: &Stored| StoredInputs::read(&stored.namespace, stored.record()?, &parts);
        copies[1..].iter().fold(read(&copies[0]), |first, other| first.or_else(|_| read(other)))
    };
    let mut by_commit: HashMap<_, (Vec<_>, Vec<_>)> = HashMap::new();
    for (&copies, stored_inputs) in pending.iter().zip(pending.par_iter().map(read).collect::<Vec<_>>()) {
        match stored_inputs {
            Ok(stored_inputs) => {
                let group = by_commit.entry(stored_inputs.record.provenance.commit.clone()).or_default();
                group.0.push(copies);
                group.1.push(stored_inputs);
            }
            Err(Unreadable::Damaged(what)) => {
                finish(copies, Err(Obstacle { why: what, passing: true, ..Obstacle::default() }))
            }
            Err(Unreadable::Failed(error)) => return Err(error),
        }
    }
    by_commit.into_par_iter().try_for_each(|(_, (results, stored_inputs))| {
        let outcomes = derive(workspace, &stored_inputs)?;
        results.into_par_iter().zip(outcomes).for_each(|(copies, outcome)| finish(copies, outcome));
        Ok::<_, ixbuild_core::error::Error>(())
    })?;
    Ok(derived.into_inner().expect("no thread panics under this lock"))
}

/// Stores findings where it may. Where it cannot, the next command derives them again.
struct Keeper<'a> {
    store: &'a Store,
    /// False once the shared store has refused a write, as it does with credentials that only read.
    may_share: AtomicBool,
}

impl Keeper<'_> {
    /// Puts the first of `findings` beside each copy of its record or, failing that, on this machine. Gives a
    /// stored one, if it wrote any.
    fn keep(&self, copies: &[Stored], findings: &[Derivation]) -> Option<Derivation> {
        let (found, scope) = (&findings[0], &copies[0].namespace.scope);
        if matches!(found.derived, Derived::Obstacle(_))
            && !found.is_stored()
            && found.obstacle().ok()?.passing
        {
            return None;
        }
        let has = |namespace: &Namespace| {
            findings.iter().any(|known| known.derived == found.derived && known.is_on(namespace))
        };
        let put_here = |namespace| self.store.writing().ok().and_then(|_writing| found.put(namespace).ok());
        let mut written = None;
        for namespace in copies.iter().map(|copy| &copy.namespace).filter(|namespace| !has(namespace)) {
            if namespace.is_local {
                written = put_here(namespace).or(written);
            } else if *scope == self.store.scope && self.may_share.load(Ordering::Relaxed) {
                let shared = found.put(namespace).ok();
                self.may_share.fetch_and(shared.is_some(), Ordering::Relaxed);
                written = written.or(shared);
            }
        }
        let local = &self.store.namespaces(scope)[0];
        if found.is_stored() { written } else { written.or_else(|| put_here(local)) }
    }
}
