//! Drafts waivers and deferrals: which edits each pins, and the fewest names for its keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, Entry, Pin};
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::text::{shared_bytes, some_of};
use ixbuild_core::tree::path::Globs;

use super::add::Request;
use super::style::Draft;
use ixbuild_validity::change::{Change, Impact};

/// An entry with more names than this also takes in keys that its edits do not reach, if that makes it shorter.
const MOST_EXACT_NAMES: usize = 4;

type Affected<'e, 'a> = &'e (&'a Job, Impact);
type Keys<'k> = BTreeSet<&'k str>;

/// The entries that cover what the request asks them to, and the undeclared jobs that are left.
pub fn drafts<'e, 'a>(
    change: &Change,
    impacts: &'e [(&'a Job, Impact)],
    request: &Request,
) -> Result<(Vec<Draft>, Vec<Affected<'e, 'a>>)> {
    let undeclared = || impacts.iter().filter(|(_, impact)| impact.is_undeclared());
    let named = named_files(change, impacts, request)?;
    refuse_to_overrule(change, impacts, request, &named)?;
    let otherwise = request.covers.iter().find(|(_, paths)| paths.is_empty()).map(|(cover, _)| *cover);
    let cover_of = |file: &Arc<str>| named.get(file).copied().or(otherwise);
    let (covered, rest): (Vec<_>, Vec<_>) = undeclared().partition(|(_, impact)| {
        impact.diff.is_coverable
            && !impact.diff.files.is_empty()
            && impact.diff.files.iter().all(|file| cover_of(file).is_some())
    });
    let mut drafts = Vec::new();
    for (cover, _) in &request.covers {
        let files = covered.iter().flat_map(|(_, impact)| &impact.diff.files);
        let also =
            rest.iter().flat_map(|(_, impact)| &impact.diff.files).filter(|file| named.contains_key(*file));
        let files: BTreeSet<_> = files.chain(also).filter(|file| cover_of(file) == Some(*cover)).collect();
        if files.is_empty() {
            continue;
        }
        refuse_to_waive_deferred(change, *cover, &files)?;
        let is_reached = |(_, impact): &Affected| impact.diff.files.iter().any(|file| files.contains(file));
        // A file that was named is neutral for all, though some jobs are declared for something else.
        let has_other_cause = |(_, impact): &Affected| {
            let (covered, others): (Vec<_>, Vec<_>) =
                impact.diff.files.iter().partition(|file| files.contains(file));
            covered.into_iter().all(|file| named.contains_key(file))
                && (!impact.diff.is_coverable || !others.is_empty())
        };
        let wanted = covered.iter().copied().chain(impacts.iter().filter(has_other_cause)).filter(is_reached);
        let wanted: Keys = wanted.map(|(job, _)| &*job.key).collect();
        let barred =
            impacts.iter().filter(is_reached).map(|(job, _)| &*job.key).filter(|key| !wanted.contains(key));
        let all = change.diff.after.config.key_names();
        let keys = request.keys_or(|| names(&wanted, &barred.collect(), &all.collect()));
        let pins = files.into_iter().map(|file| pin(change, file)).collect::<Result<_>>()?;
        drafts.push(Draft { keys, flags: vec![(cover.field(), true)], pins, ..Draft::default() });
    }
    if let Some((cover, _)) = request.covers.first()
        && !rest.is_empty()
        && (drafts.is_empty() || !request.keys.is_empty() && named.is_empty())
    {
        let (flag, keys) = (cover.field(), Keys::from_iter(rest.iter().map(|(job, _)| &*job.key)));
        return Err(Error::input(
            format!(
                "--{flag} cannot cover {}: a parameter, setting, image or hardware changes, a job is new, or a file that one was seen to read is gone",
                some_of(keys, 5)
            ),
            format!("declare that with `ixbuild changelog add` and no --{flag}"),
        ));
    }
    Ok((drafts, rest))
}

/// A second entry does not take back the first, so one that would say otherwise of the same edits is refused.
fn refuse_to_overrule(
    change: &Change,
    impacts: &[(&Job, Impact)],
    request: &Request,
    named: &BTreeMap<Arc<str>, Cover>,
) -> Result<()> {
    let is_settled = !impacts.iter().any(|(_, impact)| impact.is_undeclared());
    let otherwise =
        request.covers.iter().find(|(_, paths)| paths.is_empty() && is_settled).map(|(cover, _)| *cover);
    for (job, impact) in impacts.iter().filter(|(_, impact)| impact.diff.is_coverable) {
        for file in &impact.diff.files {
            let Some(wanted) = named.get(file).copied().or(otherwise) else { continue };
            let says_otherwise = |entry: &&&Entry| match entry.cover {
                Some(cover) => {
                    cover != wanted
                        && !impact.carried.is_empty()
                        && entry.pins.iter().any(|pin| *pin.path == **file)
                        && (named.contains_key(file) || impact.cover() != Some(wanted))
                }
                None => {
                    is_settled
                        && entry.covers(job, false)
                        && change.entries.iter().all(|other| other.cover.is_none())
                }
            };
            if let Some(entry) = change.entries.iter().find(says_otherwise) {
                let decided = entry.cover.map_or("declared", Cover::participle);
                let diagnostic =
                    Diagnostic::new(format!("the edit of {file} is {decided} by this entry already"));
                let hint = "to decide otherwise, remove the entry and run this again";
                return Err(diagnostic.at(entry.span.clone()).hint(hint).into());
            }
        }
    }
    Ok(())
}

/// The edited files that the request's paths stand for.
fn named_files(
    change: &Change,
    impacts: &[(&Job, Impact)],
    request: &Request,
) -> Result<BTreeMap<Arc<str>, Cover>> {
    let edited: BTreeSet<_> = impacts.iter().flat_map(|(_, impact)| &impact.diff.files).collect();
    let mut named = BTreeMap::new();
    let paths = request.covers.iter().flat_map(|(cover, paths)| paths.iter().map(move |path| (*cover, path)));
    for (cover, path) in paths.filter(|(_, path)| !ixbuild_core::tree::path::is_outside(path)) {
        let glob = Globs::new([path]);
        let files: Vec<_> =
            edited.iter().filter(|file| path.is_empty() || ****file == **path || glob.covers(file)).collect();
        let all_edits =
            || change.diff.after.tree.hiding(&[]).edited_files(&change.diff.before.tree.hiding(&[]));
        // An edit that changes no job needs no cover.
        if files.is_empty() && !all_edits()?.iter().any(|file| **file == **path || glob.covers(file)) {
            let all = format!("the edits that change jobs are in: {}", some_of(&edited, 8));
            let hint = if edited.is_empty() { "--base starts the change elsewhere" } else { &all };
            return Err(Error::input(format!("`{path}` has no edit in this change, and is no key"), hint));
        }
        for &file in files {
            if named.insert(file.clone(), cover).is_some_and(|other| other != cover) {
                return Err(Error::input(format!("{file} is both waived and deferred"), "name it once"));
            }
        }
    }
    Ok(named)
}

/// A new pin starts at the base, so it would take in the edit that an outdated deferral was written for.
fn refuse_to_waive_deferred(change: &Change, cover: Cover, files: &BTreeSet<&Arc<str>>) -> Result<()> {
    let deferrals =
        change.entries.iter().filter(|entry| cover == Cover::Waiver && entry.cover == Some(Cover::Deferral));
    for (entry, earlier) in deferrals.flat_map(|entry| entry.pins.iter().map(move |pin| (entry, pin))) {
        if files.iter().any(|file| ***file == *earlier.path)
            && pin(change, &earlier.path)?.after != earlier.after
        {
            let diagnostic = Diagnostic::new(format!(
                "this entry defers an earlier edit of {}, which a waiver would take in",
                earlier.path
            ));
            return Err(diagnostic
                .at(entry.span.clone())
                .hint("use --defer for that file, or remove the entry")
                .into());
        }
    }
    Ok(())
}

fn pin(change: &Change, path: &str) -> Result<Pin> {
    let [before, after] = [change.diff.before, change.diff.after].map(|side| {
        let tree = side.tree.hiding(&[]);
        tree.content_id(path, &tree.version(path))
    });
    Ok(Pin { path: path.to_owned(), before: before?, after: after? })
}

/// Names that take in all of `wanted` and none of `barred`.
pub(super) fn names(wanted: &Keys, barred: &Keys, all: &Keys) -> Vec<String> {
    let exact = globs(wanted, &(all - wanted));
    if exact.len() <= MOST_EXACT_NAMES {
        return exact;
    }
    let exceptions = globs(barred, wanted).into_iter().map(|name| format!("!{name}"));
    let all_but = ["*".to_owned()].into_iter().chain(exceptions).collect();
    [all_but, globs(wanted, barred)].into_iter().min_by_key(Vec::len).unwrap_or(exact)
}

/// The fewest keys and `PREFIX*` globs that match all of `wanted` and none of `others`.
fn globs(wanted: &Keys, others: &Keys) -> Vec<String> {
    let shared = |one: &str, other: &str| shared_bytes(one.chars(), other.chars());
    let is_free = |prefix: &str| others.range(prefix..).next().is_none_or(|other| !other.starts_with(prefix));
    // Sorted keys that share a prefix stand together.
    let mut groups: Vec<(&str, bool)> = Vec::new();
    for &key in wanted {
        match groups.last_mut() {
            Some((prefix, is_glob)) if is_free(&key[..shared(prefix, key)]) => {
                (*prefix, *is_glob) = (&key[..shared(prefix, key)], true)
            }
            _ => groups.push((key, false)),
        }
    }
    groups.into_iter().map(|(prefix, is_glob)| prefix.to_owned() + if is_glob { "*" } else { "" }).collect()
}

#[cfg(test)]
mod tests {
    fn names(wanted: &str, barred: &str, unreached: &str) -> String {
        let [wanted, barred, unreached] =
            [wanted, barred, unreached].map(|keys| keys.split_whitespace().collect());
        super::names(&wanted, &barred, &(&(&wanted | &barred) | &unreached)).join(" ")
    }

    #[test]
    fn a_few_keys_are_named_exactly() {
        assert_eq!(names("a-1 a-2 b-1", "", "b-2"), "a-* b-1");
        assert_eq!(names("a b", "", ""), "*");
        assert_eq!(names("ab", "abc", ""), "ab");
    }

    #[test]
    fn many_keys_are_named_by_their_exceptions() {
        assert_eq!(names("a b c d e", "", "f"), "*");
        assert_eq!(names("a b c d e", "f-1 f-2", "g"), "* !f-*");
    }
}
