//! Closures that were worked out at one commit, for use at any other that leaves alone what they asked of the tree.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::found::{Found, Request};
use super::{Analyzer, Changed, Memo, closure};
use ixbuild_core::digest::Digest;
use ixbuild_core::tree::CommitId;

/// The latest closure of each request, with its commit and a digest of what analysis assumed there.
pub(super) type Closures = Mutex<FxHashMap<Request, (CommitId, Digest, Arc<Found>)>>;

/// For a tree of the past: its commit, what it assumes, and how it differs from other commits.
pub(super) struct Past {
    commit: CommitId,
    facts: Digest,
    changes: Memo<CommitId, Option<Arc<Mutex<Changed>>>>,
}

impl Analyzer<'_> {
    /// Lets it share closures with other commits. It is for trees whose jobs are only compared, and never run.
    pub fn of_the_past(mut self) -> Self {
        self.past =
            self.tree.commit().map(|commit| Past { commit, facts: self.facts(), changes: Memo::default() });
        self
    }

    pub(super) fn closure(&self, request: &Request) -> Arc<Found> {
        self.closures.get(request, || {
            let Some(past) = &self.past else { return Arc::new(closure::of(self, request)) };
            let all = || self.parsed.closures.lock().expect("no thread panics under this lock");
            let earlier = all().get(request).cloned();
            let holds =
                |(commit, facts, found): &_| *facts == past.facts && self.leaves_alone(past, *commit, found);
            let found =
                earlier.filter(holds).map_or_else(|| Arc::new(closure::of(self, request)), |known| known.2);
            all().insert(request.clone(), (past.commit, past.facts, found.clone()));
            found
        })
    }

    fn leaves_alone(&self, past: &Past, other: CommitId, found: &Arc<Found>) -> bool {
        let changed = past.changes.get(&other, || {
            let paths = self.tree.changed_paths(&self.tree.at(other).ok()?).ok()?;
            Some(Arc::new(Mutex::new(Changed::new(&paths, &self.assumed.configs))))
        });
        changed.is_some_and(|changed| {
            let mut changed = changed.lock().expect("no thread panics under this lock");
            ![found].into_iter().chain(&found.scans).any(|found| found.is_touched(&mut changed))
        })
    }
}
