//! Where the rows that InferenceX's own generator prints differ from ixbuild's.

use std::collections::{BTreeSet, HashMap};

use ixbuild_core::job::{Params, digest_of, text_of};
use ixbuild_core::text::{change, some_of};

use crate::evals;
use crate::matrix::Key;
use crate::rows::{point_name, text};

/// The flags that the generator is run with, in turn.
pub const MODES: [&str; 3] = ["--no-evals", "--evals-only", "--evals-only --all-evals"];

/// A row that only one side has.
pub struct Difference<'k> {
    /// The key with the nearest row.
    pub key: Option<&'k str>,
    pub what: String,
}

/// The rows of all keys, as `test-config` prints them with one of [`MODES`].
pub fn rows(keys: &[Key], mode: &str) -> Vec<Params> {
    let rows: Vec<_> = keys.iter().flat_map(|key| key.sweep.rows(&[])).collect();
    if mode == MODES[0] { rows } else { evals::select(&rows, mode == MODES[2]) }
}

/// The fields in which two rows differ.
fn fields<'r>(ours: &'r Params, theirs: &'r Params) -> BTreeSet<&'r String> {
    ours.keys().chain(theirs.keys()).filter(|name| ours.get(*name) != theirs.get(*name)).collect()
}

/// Compares rows in any order. Each of our unmatched rows is paired with their nearest for the same point.
pub fn differences<'k>(keys: &[Key<'k>], ours: Vec<Params>, theirs: Vec<Params>) -> Vec<Difference<'k>> {
    let (mut unpaired, mut only_ours) = (HashMap::<_, Vec<Params>>::new(), Vec::new());
    theirs.into_iter().for_each(|row| unpaired.entry(digest_of(&row, &[])).or_default().push(row));
    for row in ours {
        if unpaired.get_mut(&digest_of(&row, &[])).and_then(Vec::pop).is_none() {
            only_ours.push(row);
        }
    }
    let mut theirs: Vec<_> = unpaired.into_values().flatten().collect();
    theirs.sort_by_cached_key(|row| digest_of(row, &[]));
    let name = |row: &Params| {
        let kind = if row.contains_key("eval-only") { "eval" } else { "row" };
        format!("the {kind} {} of {} on {}", point_name(row), text(row, crate::MODEL), text(row, "runner"))
    };
    let key_of = |row: &Params| {
        let nearness = |key: &&Key| key.sweep.arms.iter().map(|arm| fields(&arm.template, row).len()).min();
        keys.iter().filter(|key| !key.sweep.arms.is_empty()).min_by_key(nearness).map(|key| key.name)
    };
    let mut differences = Vec::new();
    for row in only_ours {
        let is_same_point =
            |other: &Params| ["model", "conc"].iter().all(|name| row.get(*name) == other.get(*name));
        let candidates = (0..theirs.len()).filter(|&index| is_same_point(&theirs[index]));
        let what = match candidates.min_by_key(|&index| fields(&row, &theirs[index]).len()) {
            Some(nearest) => {
                let other = theirs.remove(nearest);
                let field = |name: &String| {
                    let [ours, theirs] = [&row, &other].map(|row| row.get(name).map(text_of));
                    format!("{name}: {}", change(ours.as_deref(), theirs.as_deref()))
                };
                let changes = some_of(fields(&row, &other).into_iter().map(field), 3);
                format!("changes {}, by {changes}", name(&row))
            }
            None => format!("lacks {}", name(&row)),
        };
        differences.push(Difference { key: key_of(&row), what });
    }
    let added = theirs.iter().map(|row| Difference { key: key_of(row), what: format!("adds {}", name(row)) });
    differences.into_iter().chain(added).collect()
}
