//! Reading many commits. Neighbours share most keys and entries, so each is parsed once, on its own.
//!
//! What is read here has the values that the whole file gives, but not its line numbers. A file whose pieces do not
//! stand alone, as with aliases, is read whole.

use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexMap;
use ixbuild_config::changelog::{self, Changelog, Entry, EntryId};
use ixbuild_config::settings::Settings;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::limits;
use ixbuild_core::tree::Tree;
use ixbuild_core::yaml::Document;
use rustc_hash::FxHashMap;

use crate::keys;
use crate::keys::Key;
use crate::preset::rows::Sources;

#[derive(Default)]
pub struct History {
    keys: Mutex<FxHashMap<Box<str>, Option<Arc<Piece>>>>,
    entries: Mutex<FxHashMap<Box<str>, Option<Arc<Entry>>>>,
}

/// One top-level field of a master config.
struct Piece {
    document: Arc<Document>,
    /// What it was last read as, and a digest of all else that went into that.
    read: Mutex<Option<(Digest, Option<Arc<Key>>)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics under this lock")
}

/// The file's text, unless it would be refused or is absent.
fn text_of(tree: &Tree, path: &str) -> Option<String> {
    let bytes = tree.read(path).ok()?.filter(|bytes| bytes.len() <= limits::CONFIG_BYTES)?;
    String::from_utf8(bytes).ok()
}

fn is_comment(text: &str) -> bool {
    text.lines().map(str::trim_start).all(|line| line.is_empty() || line.starts_with('#'))
}

/// Each piece starts at a line that is not indented.
fn top_level(text: &str) -> impl Iterator<Item = &str> {
    let starts_piece =
        |&at: &usize| text[at..].starts_with(|char: char| !char.is_whitespace() && char != '#');
    let ends = text.match_indices('\n').map(|(at, _)| at + 1).filter(starts_piece).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end]))
        .filter(|piece| !is_comment(piece))
}

fn remember<T: Clone>(known: &Mutex<FxHashMap<Box<str>, T>>, text: &str, parse: impl FnOnce() -> T) -> T {
    let earlier = lock(known).get(text).cloned();
    earlier.unwrap_or_else(|| {
        let parsed = parse();
        lock(known).entry(text.into()).or_insert(parsed).clone()
    })
}

impl History {
    /// `None` if the master configs must be read whole.
    pub(super) fn keys(
        &self,
        masters: &[String],
        settings: &Settings,
        sources: Sources,
        runners_text: &str,
    ) -> Option<Vec<Arc<Key>>> {
        let mut pieces = Vec::new();
        for path in masters {
            for text in top_level(&text_of(sources.tree, path)?) {
                pieces.push(remember(&self.keys, text, || {
                    let document = Document::parse(path, text.as_bytes())
                        .ok()
                        .filter(|document| document.root.fields().len() == 1)?;
                    Some(Arc::new(Piece { document: Arc::new(document), read: Mutex::default() }))
                })?);
            }
        }
        let layout =
            sources.layout.with_keys(pieces.iter().map(|piece| &piece.document.root.fields()[0].value));
        let context = Digest::of_parts([runners_text, &format!("{layout:?} {:?}", settings.fields)]);
        let mut all = IndexMap::new();
        for piece in pieces {
            let mut read = lock(&piece.read);
            if read.as_ref().is_none_or(|(known, _)| *known != context) {
                let keys = keys::read(
                    std::slice::from_ref(&piece.document),
                    None,
                    settings,
                    Sources { layout, ..sources },
                )
                .ok()?;
                *read = Some((context, keys.into_iter().next().map(Arc::new)));
            }
            all.extend(read.iter().filter_map(|(_, key)| key.clone()).map(|key| (key.name.clone(), key)));
        }
        (all.values().map(|key| key.size()).sum::<usize>() <= limits::JOBS)
            .then(|| all.into_values().collect())
    }

    /// The entries of a changelog's text, if each can be read on its own.
    fn entries_in(&self, text: &str) -> Option<Vec<Arc<Entry>>> {
        let one = |text: &str| {
            remember(&self.entries, text, || {
                let [entry] =
                    Changelog::parse(changelog::PATH, text.as_bytes()).ok()?.entries.try_into().ok()?;
                Some(Arc::new(entry))
            })
        };
        let (before, entries) = changelog::split(text);
        is_comment(before).then(|| entries.into_iter().map(one).collect()).flatten()
    }

    /// The changelog's entries, as far as they can be read.
    pub fn entries(&self, tree: &Tree) -> Result<Vec<Arc<Entry>>> {
        let whole =
            || Ok(ixbuild_config::load_changelog(tree, true)?.entries.into_iter().map(Arc::new).collect());
        text_of(tree, changelog::PATH).and_then(|text| self.entries_in(&text)).map_or_else(whole, Ok)
    }

    /// The ids of the entries of two changelogs, less some or all of those that both start with. An entry that is appended
    /// to a long changelog thus costs no more than one that is appended to a short one.
    pub fn changelog_tails(&self, trees: [&Tree; 2]) -> Result<[Vec<EntryId>; 2]> {
        let ids =
            |entries: Vec<Arc<Entry>>| Vec::from_iter(entries.iter().map(|entry| entry.entry_id.clone()));
        let tails = || {
            let [old, new] = trees.map(|tree| text_of(tree, changelog::PATH));
            let (old, new) = old.zip(new)?;
            let start = changelog::shared_start(&old, &new);
            Some([self.entries_in(&old[start..])?, self.entries_in(&new[start..])?])
        };
        Ok(match tails() {
            Some(tails) => tails,
            None => [self.entries(trees[0])?, self.entries(trees[1])?],
        }
        .map(ids))
    }
}
