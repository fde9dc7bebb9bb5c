//! The memo's jobs as bytes, for the next command. What many analyses share is written once, and named by its position.

use std::hash::Hash;
use std::sync::atomic::Ordering;
use std::sync::{Arc, RwLock};

use fixedbitset::FixedBitSet;
use indexmap::{IndexMap, IndexSet};
use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::{self, Part, Section};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use super::reads::{Read, Reads};
use super::{Memo, MemoEntry, ReadSet, Table, Tracked, UNPOISONED};
use crate::dependencies::Dependencies;
use crate::notes::{Missing, Note};

/// Entries that this command has not used are saved too: as many as it has used, or this many if that is more.
const SPARE_ENTRIES: usize = 2500;

/// The fields of a manifest entry, whose own serialised form needs a self-describing format.
type SavedEntry = (Section, Arc<str>, Arc<str>, Option<Arc<str>>, bool);

fn saved_entry(entry: &manifest::ManifestEntry) -> SavedEntry {
    (entry.section, entry.name.clone(), entry.value.clone(), entry.file.clone(), entry.is_guess)
}

#[derive(Serialize, Deserialize)]
struct Saved {
    reads: Vec<Read>,
    read_sets: Vec<ReadSet>,
    lines: Vec<(Arc<str>, FixedBitSet)>,
    entries: Vec<SavedEntry>,
    paths: Vec<Arc<str>>,
    notes: Vec<Note>,
    analyses: Vec<Packed>,
    /// Each key with one of its analyses, oldest first.
    jobs: Vec<(Digest, usize)>,
}

#[derive(Serialize, Deserialize)]
struct Packed {
    reads: usize,
    digest: Digest,
    entries: Vec<usize>,
    paths: Vec<usize>,
    notes: Vec<usize>,
    missing: Vec<Missing>,
    lines: Vec<usize>,
    escaping: Option<String>,
    varies_by_family: bool,
}

fn positions<'a, T: Hash + Eq>(items: &'a [T], table: &mut IndexSet<&'a T, FxBuildHasher>) -> Vec<usize> {
    items.iter().map(|item| table.insert_full(item).0).collect()
}

fn compact(ids: Vec<u32>) -> ReadSet {
    let mut set = ReadSet::from_sorted_iter(ids).expect("renumbering keeps the order");
    set.optimize();
    set
}

fn items<T: Clone>(positions: &[usize], table: &[T]) -> Vec<T> {
    positions.iter().map(|&position| table[position].clone()).collect()
}

/// Covers the build too, so that one check refuses both damage and another build's memo.
fn checksum(build: Digest, body: &[u8]) -> Digest {
    Digest::of_parts([build, Digest::of(body)])
}

impl Memo {
    /// `build` identifies the program, since another one may analyse differently.
    pub fn save(&self, build: Digest) -> Vec<u8> {
        let table = self.jobs.0.read().expect(UNPOISONED);
        let all = table.iter().flat_map(|(key, entries)| entries.iter().map(move |entry| (*key, entry)));
        let (used, mut spare): (Vec<_>, Vec<_>) =
            all.partition(|(_, entry)| entry.is_used.load(Ordering::Relaxed));
        spare.truncate(used.len().max(SPARE_ENTRIES));
        let mut analyses = IndexMap::<_, _, FxBuildHasher>::default();
        let jobs = spare.into_iter().chain(used);
        let jobs = jobs
            .map(|(key, entry)| (key, analyses.insert_full(Arc::as_ptr(&entry.tracked), &entry.tracked).0))
            .collect();

        let reads = analyses.values().fold(ReadSet::new(), |all, analysis| all | &*analysis.reads);
        let mut new_ids = vec![0; reads.max().map_or(0, |last| last as usize + 1)];
        reads.iter().zip(0..).for_each(|(old, new)| new_ids[old as usize] = new);
        let renumbered = |reads: &ReadSet| Vec::from_iter(reads.iter().map(|old| new_ids[old as usize]));
        let (mut entries, mut paths, mut notes) = Default::default();
        let (mut read_sets, mut lines) =
            (IndexSet::<_, FxBuildHasher>::default(), IndexSet::<_, FxBuildHasher>::default());
        let analyses = analyses.values().map(|analysis| Packed {
            reads: read_sets.insert_full(renumbered(&analysis.reads)).0,
            digest: analysis.part.digest(),
            entries: positions(analysis.part.entries(), &mut entries),
            paths: positions(&analysis.paths, &mut paths),
            notes: positions(&analysis.notes, &mut notes),
            missing: analysis.missing.clone(),
            lines: analysis.lines.iter().map(|file| lines.insert_full(file).0).collect(),
            escaping: analysis.escaping.clone(),
            varies_by_family: analysis.varies_by_family,
        });
        let saved = Saved {
            analyses: analyses.collect(),
            reads: reads.iter().map(|id| self.reads.get(id)).collect(),
            read_sets: read_sets.into_iter().map(compact).collect(),
            lines: lines.into_iter().map(|(file, lines)| (file.clone(), lines.clone())).collect(),
            entries: entries.into_iter().map(saved_entry).collect(),
            paths: paths.into_iter().cloned().collect(),
            notes: notes.into_iter().cloned().collect(),
            jobs,
        };
        let body = postcard::to_stdvec(&saved).expect("a memo serialises");
        [checksum(build, &body).as_ref(), &body].concat()
    }

    /// `None` unless the same build saved exactly these bytes.
    pub fn load(bytes: &[u8], build: Digest) -> Option<Self> {
        let (stored, body) = bytes.split_at_checked(size_of::<Digest>())?;
        if checksum(build, body).as_ref() != stored {
            return None;
        }
        let Saved { reads, read_sets, lines, entries, paths, notes, analyses, jobs } =
            postcard::from_bytes(body).ok()?;
        let entries = entries.into_iter().map(|(section, name, value, file, is_guess)| {
            manifest::ManifestEntry { section, name, value, file, is_guess }
        });
        let (entries, read_sets) =
            (Vec::from_iter(entries), Vec::from_iter(read_sets.into_iter().map(Arc::new)));
        let unpack = |packed: Packed| {
            let value = Dependencies {
                part: Arc::new(Part::known(items(&packed.entries, &entries), packed.digest)),
                paths: items(&packed.paths, &paths),
                notes: items(&packed.notes, &notes),
                missing: packed.missing,
                lines: items(&packed.lines, &lines).into_iter().collect(),
                escaping: packed.escaping,
                varies_by_family: packed.varies_by_family,
            };
            Arc::new(Tracked { value, reads: read_sets[packed.reads].clone() })
        };
        let (reads, analyses) = (Reads::new(reads), Vec::from_iter(analyses.into_iter().map(unpack)));
        let mut table = FxHashMap::<_, Vec<_>>::default();
        for (key, position) in jobs {
            let entry = MemoEntry { tracked: analyses[position].clone(), is_used: false.into() };
            table.entry(key).or_default().push(Arc::new(entry));
        }
        Some(Self { reads, jobs: Table(RwLock::new(table)), ..Self::default() })
    }
}
