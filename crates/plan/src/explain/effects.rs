//! How a job's commands have changed, as in `vllm serve: --max-num-seqs 256 -> 8`.

use std::fmt;

use ixbuild_analysis::{EffectLine, Location};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::text::{change, clip, some_of};
use similar::{Algorithm, DiffOp, DiffTag};

use ixbuild_sweep::snapshot::Snapshot;

const LONGEST: usize = 120;
/// How many words before its options name a command.
const MOST_NAME_WORDS: usize = 3;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EffectChange {
    pub what: String,
    /// The command that has changed, or that the change affects.
    pub at: Location,
    /// What kind of change it is, whatever the job's values are: the command or variable, and the options that differ.
    pub shape: String,
    /// The words that replace others.
    pub values: String,
    /// `what` is short, and reads as the script does. It holds nothing that analysis could only approximate.
    is_plain: bool,
    /// The command uses what another has printed.
    uses_output: bool,
}

/// All of these changes in a short phrase, if there is a true one.
pub fn phrase(changes: &[EffectChange]) -> Option<String> {
    let is_short = (1..=2).contains(&changes.len()) && changes.iter().all(|change| change.is_plain);
    is_short.then(|| Vec::from_iter(changes.iter().map(|change| &*change.what)).join("; "))
}

impl fmt::Display for EffectChange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.what)?;
        self.at.as_ref().map_or(Ok(()), |(file, line)| write!(out, " ({file}:{line})"))
    }
}

/// The changes to a job's effects, in the order in which the job runs them.
pub fn changes(before: &Snapshot, after: &Snapshot, job: &Job) -> Result<Vec<EffectChange>> {
    let (old, mut all) = (before.effects(job)?, indexmap::IndexSet::<EffectChange>::new());
    for (family, new) in after.effects(job)? {
        let Some((_, old)) = old.iter().find(|(other, _)| *other == family).or(old.first()) else { continue };
        let [old_words, new_words] =
            [old, &new].map(|lines| Vec::from_iter(lines.iter().map(|line| &line.words)));
        for edit in edits(&old_words, &new_words) {
            let mut gone = Vec::from_iter(&old[edit.old_range()]);
            for line in &new[edit.new_range()] {
                let was = gone.iter().position(|old| subject(old) == subject(line)).map(|at| gone.remove(at));
                all.extend(describe(was, Some(line)));
            }
            all.extend(gone.into_iter().filter_map(|line| describe(Some(line), None)));
        }
    }
    // A command's output is shown as the command itself, so every later use of that output seems to change too.
    let mut causes = Vec::<EffectChange>::new();
    for change in all {
        let is_cause =
            |cause: &EffectChange| !cause.values.is_empty() && change.values.contains(&cause.values);
        if !(change.uses_output && causes.iter().any(is_cause)) {
            causes.push(change);
        }
    }
    Ok(causes)
}

fn edits<T: Ord + std::hash::Hash>(old: &[T], new: &[T]) -> impl Iterator<Item = DiffOp> + use<T> {
    similar::capture_diff_slices(Algorithm::Patience, old, new)
        .into_iter()
        .filter(|edit| edit.tag() != DiffTag::Equal)
}

fn subject(line: &EffectLine) -> Option<&str> {
    line.export().map(|(name, _)| name).or_else(|| line.words.first()?.split(' ').next())
}

fn describe(was: Option<&EffectLine>, now: Option<&EffectLine>) -> Option<EffectChange> {
    let line = now.or(was)?;
    let text = clip(&line.words.join(" "), LONGEST);
    let what = match (was, now, line.export()) {
        (Some(was), Some(_), Some((name, value))) => {
            format!("exports {name}: {}", change(was.export().map(|(_, was)| was), Some(value)))
        }
        (Some(was), Some(now), None) => arguments(was, now),
        (None, _, Some((name, value))) => format!("now exports {name}={}", clip(value, LONGEST)),
        (_, None, Some((name, _))) => format!("no longer exports {name}"),
        // A bare heading says less than the commands under it, and an `unset` only repeats the change to its export.
        _ if line.is_heading && !text.contains(' ') || line.words.len() == 2 && line.words[0] == "unset" => {
            return None;
        }
        (None, ..) if line.is_heading => format!("now has commands under `{text}`"),
        _ if line.is_heading => format!("no longer has commands under `{text}`"),
        (None, ..) => format!("now runs {text}"),
        _ => format!("no longer runs {text}"),
    };
    let is_plain =
        !line.is_heading && what.len() <= LONGEST && !what.contains(['…', '{', '|']) && !what.contains("$(");
    let uses_output = line.words.iter().any(|word| word.contains("$("));
    let (subject, mut values) = (subject(line).unwrap_or_default(), String::new());
    let shape = match was.zip(now) {
        Some((was, now)) => {
            let [old, new] = [was, now].map(words);
            let added = Vec::from_iter(edits(&old, &new).flat_map(|edit| &new[edit.new_range()]).copied());
            values = added.join(" ");
            let options =
                added.iter().filter(|word| word.starts_with("--")).filter_map(|word| word.split('=').next());
            options.fold(format!("changes {subject}"), |shape, option| format!("{shape} {option}"))
        }
        None => format!("{} {subject}", if now.is_some() { "adds" } else { "drops" }),
    };
    Some(EffectChange { what, at: now.and_then(|now| now.at.clone()), shape, values, is_plain, uses_output })
}

fn words(line: &EffectLine) -> Vec<&str> {
    line.words.iter().flat_map(|word| word.split_whitespace()).collect()
}

/// The words that differ between two uses of one program, each with its option.
fn arguments(was: &EffectLine, now: &EffectLine) -> String {
    let [old, new] = [was, now].map(words);
    let shared = old.iter().zip(&new).take_while(|(old, new)| old == new).map(|(word, _)| *word);
    let is_name = |&(at, word): &(usize, &str)| {
        at == 0 || word == "-m" || !word.starts_with('-') && (at == 1 || !word.contains('/'))
    };
    let name =
        Vec::from_iter(shared.take(MOST_NAME_WORDS).enumerate().take_while(is_name).map(|(_, word)| word));
    let edit = |edit: DiffOp| {
        let [gone, added] = [&old[edit.old_range()], &new[edit.new_range()]].map(|words| words.join(" "));
        let option = new[..edit.new_range().start]
            .last()
            .filter(|word| word.starts_with('-') && !added.starts_with('-'));
        match edit.tag() {
            DiffTag::Insert => format!("adds {}", clip(&added, LONGEST)),
            DiffTag::Delete => format!("drops {}", clip(&gone, LONGEST)),
            _ => {
                let change = change(Some(&gone), Some(&added));
                option.map_or(change.clone(), |option| format!("{option} {change}"))
            }
        }
    };
    let edits = some_of(edits(&old, &new).map(edit), 4);
    let edits = if edits.is_empty() { "its words are split differently" } else { &edits };
    format!("{}: {edits}", name.join(" "))
}
