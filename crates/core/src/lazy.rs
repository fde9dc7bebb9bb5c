//! Values that one thread works out once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

/// Working one out may ask for another.
pub struct Memo<K, V>(RefCell<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    pub fn get<E>(&self, key: K, work: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        if let Some(known) = self.0.borrow().get(&key) {
            return Ok(known.clone());
        }
        let worked = work()?;
        self.0.borrow_mut().insert(key, worked.clone());
        Ok(worked)
    }
}
