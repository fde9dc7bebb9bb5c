//! Associative arrays whose keys and values are all known, such as a table of models.
//!
//! A lookup by a known key gives just that entry, so the others are no part of a job's effects. Any other use takes the
//! array for one that is not modelled.

use std::rc::Rc;

use super::Interpreter;
use super::state::{Table, Variable};
use super::term::is_exact;
use crate::syntax::Arithmetic;
use crate::value::Text;

impl Interpreter<'_> {
    pub(super) fn table(&mut self, name: &Text) -> Option<Rc<Table>> {
        let slot = self.store.slot(name);
        self.store.stored(&self.state, slot).table.as_ref()?;
        self.store.read(&self.state, slot).table
    }

    /// The key that a subscript spells, if it is known. Evaluating the subscript has no side effects.
    pub(super) fn key(&mut self, subscript: &Arithmetic) -> Option<String> {
        let key = self.text(subscript.key.as_ref()?);
        self.store.symbols.known(&key).filter(|key| !key.is_empty()).map(String::from)
    }

    /// The table of `items`, which are keys and values in turn, if all are known.
    pub(super) fn entries(&self, items: &[Text]) -> Option<Table> {
        let entry = |pair: &[Text]| Some((self.store.symbols.known(&pair[0])?.into_owned(), pair[1].clone()));
        items.iter().all(|item| is_exact(item)).then(|| items.chunks_exact(2).map(entry).collect())?
    }

    /// Attaches its known entries to a variable that has just been set.
    pub(super) fn set_table(&mut self, name: &Text, table: Table) {
        let slot = self.store.slot(name);
        let variable = self.store.get(&self.state, slot);
        if !variable.read_only && !variable.recased && !self.is_verbatim() {
            self.store.put(&mut self.state, slot, Variable { table: Some(Rc::new(table)), ..variable });
        }
    }
}
