//! Values that are worked out once for each key, and never go out of date.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::hash::Hash;
use std::sync::{Arc, OnceLock, RwLock};

use rustc_hash::FxHashMap;

/// A cache for one thread. Computing one value may ask the cache for another.
pub struct Cache<K, V>(RefCell<FxHashMap<K, V>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn get<E>(&self, key: K, work: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        if let Some(known) = self.0.borrow().get(&key) {
            return Ok(known.clone());
        }
        let worked = work()?;
        self.0.borrow_mut().insert(key, worked.clone());
        Ok(worked)
    }
}

/// A cache for many threads. The first to ask for a value computes it, and the others wait.
pub struct SharedCache<K, V>(RwLock<FxHashMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for SharedCache<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V: Clone> SharedCache<K, V> {
    pub fn get<Q>(&self, key: &Q, work: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        const UNPOISONED: &str = "no thread panics under this lock";
        let known = self.0.read().expect(UNPOISONED).get(key).cloned();
        let cell = known
            .unwrap_or_else(|| self.0.write().expect(UNPOISONED).entry(key.to_owned()).or_default().clone());
        cell.get_or_init(work).clone()
    }
}
