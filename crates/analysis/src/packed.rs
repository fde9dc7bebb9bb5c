//! The analyses of many jobs, with what they share written once.

use std::hash::Hash;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::{Missing, Note, Reach};
use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::{Entry, Part};

/// It holds what a plan shows, and not what `run` and `why` need: see [`Reach::is_recalled`].
#[derive(Serialize, Deserialize)]
pub struct Packed {
    entries: Vec<Entry>,
    notes: Vec<Note>,
    reaches: Vec<Indexed>,
    /// For each job, its place in `reaches`.
    jobs: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Indexed {
    digest: Digest,
    entries: Vec<usize>,
    notes: Vec<usize>,
    missing: Vec<Missing>,
    escaping: Option<String>,
    varies_by_family: bool,
}

fn places<'a, T: Hash + Eq>(items: &'a [T], table: &mut IndexSet<&'a T, FxBuildHasher>) -> Vec<usize> {
    items.iter().map(|item| table.insert_full(item).0).collect()
}

fn items<T: Clone>(places: &[usize], table: &[T]) -> Option<Vec<T>> {
    places.iter().map(|&place| table.get(place).cloned()).collect()
}

impl Packed {
    /// `None` if the jobs have fewer than `least` analyses between them.
    pub fn new<'a>(jobs: impl Iterator<Item = &'a Arc<Reach>>, least: usize) -> Option<Self> {
        let mut distinct = IndexMap::<_, _, FxBuildHasher>::default();
        let jobs = jobs.map(|reach| distinct.insert_full(Arc::as_ptr(reach), reach).0).collect();
        if distinct.len() < least {
            return None;
        }
        let (mut entries, mut notes) = Default::default();
        let index = |reach: &'a Arc<Reach>| Indexed {
            digest: reach.part.digest(),
            entries: places(reach.part.entries(), &mut entries),
            notes: places(&reach.notes, &mut notes),
            missing: reach.missing.clone(),
            escaping: reach.escaping.clone(),
            varies_by_family: reach.varies_by_family,
        };
        Some(Self {
            reaches: distinct.into_values().map(index).collect(),
            entries: entries.into_iter().cloned().collect(),
            notes: notes.into_iter().cloned().collect(),
            jobs,
        })
    }

    /// One for each job, in the order that they were given.
    pub fn unpack(self) -> Option<Vec<Arc<Reach>>> {
        let unpack = |indexed: Indexed| {
            Some(Arc::new(Reach {
                part: Arc::new(Part::known(items(&indexed.entries, &self.entries)?, indexed.digest)),
                notes: items(&indexed.notes, &self.notes)?,
                missing: indexed.missing,
                escaping: indexed.escaping,
                varies_by_family: indexed.varies_by_family,
                is_recalled: true,
                ..Reach::default()
            }))
        };
        items(&self.jobs, &self.reaches.into_iter().map(unpack).collect::<Option<Vec<_>>>()?)
    }
}
