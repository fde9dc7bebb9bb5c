//! A three-way merge of lines. Unlike git's, it takes edits that only touch each other, since pull requests often add
//! lines at the same place. Its result is a candidate, which the caller holds against a digest or a fingerprint.

use std::ops::Range;

use similar::{Algorithm, DiffTag};

#[derive(Debug, PartialEq)]
pub struct Merged {
    /// Our text with all of their edits. Theirs win a conflict.
    pub text: Vec<u8>,
    /// If there was a conflict: our text without the edits that lost.
    pub premise: Option<Vec<u8>>,
}

/// Lines of the base, and the text that replaces them.
struct Hunk {
    old: Range<usize>,
    new: Vec<u8>,
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

fn hunks(base: &[&[u8]], edited: &[u8]) -> Vec<Hunk> {
    let edited = lines(edited);
    let edits = similar::capture_diff_slices(Algorithm::Patience, base, &edited);
    let (mut hunks, mut old, mut new) = (Vec::new(), 0, 0);
    let kept = edits
        .iter()
        .filter(|edit| edit.tag() == DiffTag::Equal)
        .map(|kept| (kept.old_range(), kept.new_range()));
    for (kept_old, kept_new) in kept.chain([(base.len()..base.len(), edited.len()..edited.len())]) {
        if (old, new) != (kept_old.start, kept_new.start) {
            hunks.push(Hunk { old: old..kept_old.start, new: edited[new..kept_new.start].concat() });
        }
        (old, new) = (kept_old.end, kept_new.end);
    }
    hunks
}

fn holds(text: &[u8], part: &[u8]) -> bool {
    let (text, part) = (lines(text), lines(part));
    text.windows(part.len().max(1)).any(|window| window == part)
}

impl Hunk {
    fn conflicts_with(&self, other: &Self) -> bool {
        match self.old.is_empty() && self.old == other.old {
            // Lines that both sides add would come out twice.
            true => holds(&self.new, &other.new) || holds(&other.new, &self.new),
            false => self.old.start < other.old.end && other.old.start < self.old.end,
        }
    }

    /// Whether `other` makes this edit too.
    fn is_part_of(&self, other: &Self) -> bool {
        self.old == other.old
            && (self.new == other.new || self.old.is_empty() && holds(&other.new, &self.new))
    }
}

fn apply(base: &[&[u8]], mut hunks: Vec<&Hunk>, target: &[u8]) -> Vec<u8> {
    hunks.sort_by_key(|hunk| (hunk.old.start, hunk.old.end));
    for second in 1..hunks.len() {
        let (one, other) = (hunks[second - 1], hunks[second]);
        if one.old == other.old && holds(target, &[&other.new[..], &one.new].concat()) {
            hunks.swap(second - 1, second);
        }
    }
    let (mut text, mut done) = (Vec::new(), 0);
    for hunk in hunks {
        text.extend(base[done..hunk.old.start].concat());
        text.extend(&hunk.new);
        done = hunk.old.end;
    }
    [text, base[done..].concat()].concat()
}

/// Where both sides add lines at one place, they come in the order that `target` has them in, or else theirs first.
/// An edit that both sides make is a conflict, unless `may_share` allows it.
pub fn merge([base, ours, theirs]: [&[u8]; 3], target: &[u8], may_share: bool) -> Merged {
    let base = lines(base);
    let (mut ours, theirs) = (hunks(&base, ours), hunks(&base, theirs));
    ours.retain(|hunk| !may_share || !theirs.iter().any(|other| hunk.is_part_of(other)));
    let kept: Vec<_> =
        ours.iter().filter(|hunk| !theirs.iter().any(|other| hunk.conflicts_with(other))).collect();
    Merged {
        text: apply(&base, theirs.iter().chain(kept.iter().copied()).collect(), target),
        premise: (kept.len() < ours.len()).then(|| apply(&base, kept, target)),
    }
}

#[cfg(test)]
mod tests {
    /// Each letter is a line.
    fn merged(texts: [&str; 3], target: &str, may_share: bool) -> (String, Option<String>) {
        let spread = |text: &str| text.bytes().flat_map(|letter| [letter, b'\n']).collect::<Vec<_>>();
        let joined = |text: Vec<u8>| String::from_utf8(text).unwrap().replace('\n', "");
        let merged =
            super::merge(texts.map(spread).each_ref().map(Vec::as_slice), &spread(target), may_share);
        (joined(merged.text), merged.premise.map(joined))
    }

    #[test]
    fn neighbouring_edits_merge() {
        assert_eq!(merged(["abc", "Abc", "aBc"], "", false), ("ABc".into(), None));
        assert_eq!(merged(["abc", "axbc", "ac"], "", false), ("axc".into(), None));
    }

    #[test]
    fn lines_added_at_one_place_take_the_targets_order() {
        assert_eq!(merged(["a", "ax", "ay"], "axy", false), ("axy".into(), None));
        assert_eq!(merged(["a", "ax", "ay"], "ayx", false), ("ayx".into(), None));
    }

    #[test]
    fn a_conflict_names_the_text_that_the_merge_holds_for() {
        assert_eq!(merged(["abc", "Axc", "aYc"], "", false), ("aYc".into(), Some("abc".into())));
        assert_eq!(merged(["abcd", "Abxd", "abYd"], "", false), ("AbYd".into(), Some("Abcd".into())));
    }

    #[test]
    fn half_of_an_edit_is_not_taken_for_its_start() {
        assert_eq!(merged(["abc", "Abc", "AbC"], "", false), ("AbC".into(), Some("abc".into())));
        assert_eq!(merged(["abc", "Abc", "AbC"], "", true), ("AbC".into(), None));
    }
}
