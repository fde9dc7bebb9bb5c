//! Shows a reviewer each edit that a change waives or defers, and those that a later edit has outdated.

use indexmap::IndexSet;
use ixbuild_config::changelog::{self, Cover, Entry, Pin};
use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Job};
use ixbuild_core::text::{self, clip, count, shell_word, some_of};
use ixbuild_core::tree::{Tree, Version};
use ixbuild_validity::relabel;
use similar::{ChangeTag, TextDiff};

use super::Finding;
use super::declared::about;
use ixbuild_validity::Base;
use ixbuild_validity::change::{Change, Impact};
use ixbuild_validity::judge::Decision;
use ixbuild_validity::replay::{Edit, Patch};

/// The changed lines of one file that are shown.
const MOST_LINES: usize = 20;
/// The files of a landed commit that are shown.
const MOST_FILES: usize = 10;

pub(super) fn findings(change: &Change, base: &Base, impacts: &[(&Job, Impact)]) -> Result<Vec<Finding>> {
    let (mut patches, mut findings) = (Vec::new(), Vec::new());
    for (&entry, &position) in change.entries.iter().zip(&change.unseen.entries) {
        let Some(cover) = entry.cover else { continue };
        if !entry.covers_own_edits() {
            findings.push(match &entry.commit {
                Some(hash) => waived_commit(change, (entry, position), hash)?,
                None => relabelled(change, (entry, position), impacts),
            });
            continue;
        }
        patches.extend(change.decisions.patch(Decision::Entry(cover, position))?.map(|patch| (entry, patch)));
    }
    for (position, (entry, patch)) in patches.iter().enumerate() {
        let cover = patch.decision.cover();
        let is_written_again = |pin: &&Pin| {
            let later = patches[position + 1..].iter().flat_map(|(_, patch)| &patch.edits);
            later.map(|edit| &*edit.path).any(|path| path == pin.path)
        };
        let outdated = patch.lost.iter().filter(|(_, after)| after.is_none()).map(|(pin, _)| pin);
        let outdated = outdated.filter(|pin| !is_written_again(pin));
        findings.extend(outdated.map(|pin| outdated_by(entry, cover, pin, base)));
        // An edit that starts from a commit of this branch cannot be shown, but is one to know of.
        let from_branch = patch.lost.iter().filter(|(_, after)| after.is_some());
        let mut shown: Vec<_> = from_branch
            .map(|(pin, _)| format!("{}: since a commit of this branch", clip(&pin.path, usize::MAX)))
            .collect();
        let is_carried = |(_, impact): &&(_, Impact)| impact.carried.contains(&patch.decision);
        let jobs = Vec::from_iter(impacts.iter().filter(is_carried));
        let matters = |edit: &&Edit| {
            !entry.pins.is_empty() || jobs.iter().any(|(_, impact)| impact.diff.files.contains(&edit.path))
        };
        for edit in patch.edits.iter().filter(matters) {
            shown.push(show(&patch.after, edit)?);
        }
        let outside = entry.pins.iter().filter(|pin| pin.is_outside());
        let outside = Vec::from_iter(outside.map(|pin| clip(&pin.path, usize::MAX)));
        if !outside.is_empty() {
            shown.push(format!("outside the repository: {}", some_of(&outside, MOST_LINES)));
        }
        shown.extend(checked(entry));
        if !entry.pins.is_empty() && shown.is_empty() {
            continue;
        }
        let (rule, fate, hint) = match cover {
            Cover::Waiver => (
                Rule::Waiver,
                "carries over the results of",
                "remove the entry if an edit could move a measurement",
            ),
            Cover::Deferral => (
                Rule::Deferral,
                "leaves behind the results of",
                "`ixbuild run --catch-up` measures them later",
            ),
        };
        let message = match jobs.len() {
            0 if !outside.is_empty() => {
                format!("this entry {fate} the jobs that read {}", count(outside.len(), "outside file"))
            }
            0 => format!("this {cover} covers no job's whole change"),
            jobs => format!("this entry {fate} {}", count(jobs, "job")),
        };
        let diagnostic = Diagnostic::new(message).at(entry.span.clone()).hint(hint);
        let finding = about(rule, diagnostic, jobs.iter().map(|(job, _)| *job));
        findings.push(Finding { edits: shown, ..finding });
    }
    Ok(findings)
}

fn checked(entry: &Entry) -> Option<String> {
    (!entry.checked.is_empty())
        .then(|| clip(&format!("spot-checked: {}", some_of(&entry.checked, 5)), usize::MAX))
}

fn waived_commit(change: &Change, (entry, position): (&Entry, usize), hash: &str) -> Result<Finding> {
    let decisions = &change.decisions;
    let Some(depth) = decisions.waived_depth(position)? else {
        let diagnostic = Diagnostic::new(format!(
            "this entry waives {hash}, which is no first-parent commit of the base branch"
        ));
        let hint = "`ixbuild plan --behind` lists the commits that can be waived";
        return Ok(Finding::new(Rule::Schema, diagnostic.at(entry.span.clone()).hint(hint), []));
    };
    let (history, decision) = (&decisions.history, Decision::Entry(Cover::Waiver, position));
    let patch = Patch::between(decision, history.tree_at(depth + 1)?, history.tree_at(depth)?)?;
    let commit = history.commit(depth)?.map_or(hash.to_owned(), |commit| commit.to_string());
    let edits = Vec::from_iter(patch.edits.iter().filter(|edit| *edit.path != *changelog::PATH));
    let mut shown =
        edits.iter().take(MOST_FILES).map(|edit| show(&patch.after, edit)).collect::<Result<Vec<_>>>()?;
    shown.extend(
        (edits.len() > MOST_FILES).then(|| format!("and {}", count(edits.len() - MOST_FILES, "more file"))),
    );
    shown.push(checked(entry).unwrap_or("no spot check stands behind it".to_owned()));
    let diagnostic = Diagnostic::new(format!("this entry waives the landed commit {commit}"));
    let diagnostic =
        diagnostic.at(entry.span.clone()).hint("remove the entry if the commit could move a measurement");
    Ok(Finding { edits: shown, ..Finding::new(Rule::Waiver, diagnostic, []) })
}

/// The values are those of the configs, whatever the entry's text says.
fn relabelled(change: &Change, (entry, position): (&Entry, usize), impacts: &[(&Job, Impact)]) -> Finding {
    let is_carried =
        |(_, impact): &&(_, Impact)| impact.carried.contains(&Decision::Entry(Cover::Waiver, position));
    let (jobs, mut shown) = (Vec::from_iter(impacts.iter().filter(is_carried)), IndexSet::new());
    for (job, earlier) in
        jobs.iter().filter_map(|(job, impact)| Some((job, change.diff.before.job(impact.diff.earlier?))))
    {
        for name in relabel::differing(&earlier.params, &job.params) {
            let [was, now] = [earlier, job].map(|job| job.params.get(name).map(job::text_of));
            shown.insert(format!("{name}: {}", text::change(was.as_deref(), now.as_deref())));
        }
    }
    let message = format!(
        "this entry relabels the results of {}, which are not measured again",
        count(jobs.len(), "job")
    );
    let diagnostic = Diagnostic::new(message)
        .at(entry.span.clone())
        .hint("remove the entry unless that is what already ran");
    Finding {
        edits: shown.into_iter().collect(),
        ..about(Rule::Waiver, diagnostic, jobs.iter().map(|(job, _)| *job))
    }
}

fn outdated_by(entry: &Entry, cover: Cover, pin: &Pin, base: &Base) -> Finding {
    let message = format!(
        "{} was edited again after this {cover} was written, so it no longer covers that file",
        pin.path
    );
    let hint = format!(
        "if it holds for the whole edit: ixbuild changelog add -m {} --base {} --{} {}",
        shell_word(&clip(entry.description.first().map_or("What changed", String::as_str), 200)),
        shell_word(&base.revision),
        cover.field(),
        shell_word(&pin.path)
    );
    Finding::new(Rule::OutdatedEntry, Diagnostic::new(message).at(entry.span.clone()).hint(hint), [])
}

/// A line for the file, and then the lines that it gains and loses.
fn show(tree: &Tree, Edit { path, before, after }: &Edit) -> Result<String> {
    let text = |version: &Version| match version {
        None => Ok(Some(String::new())),
        Some(node) => tree.bytes_of(path, node).map(|bytes| String::from_utf8(bytes?.to_vec()).ok()),
    };
    let name = clip(path, usize::MAX);
    let how = match (before, after) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "edited",
    };
    let Some((old, new)) = text(before)?.zip(text(after)?) else {
        return Ok(format!("{name}: {how}"));
    };
    let diff = TextDiff::from_lines(&old, &new);
    let changes: Vec<_> = diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal).collect();
    let added = changes.iter().filter(|line| line.tag() == ChangeTag::Insert).count();
    let mut lines = vec![format!("{name}: {how}, +{added} -{}", changes.len() - added)];
    lines.extend(changes.iter().take(MOST_LINES).map(|line| {
        let number = line.new_index().or(line.old_index()).unwrap_or_default() + 1;
        format!("{number:>5} {}{}", line.tag(), clip(line.value().trim_end(), 160))
    }));
    if changes.len() > MOST_LINES {
        lines.push(format!("      and {}", count(changes.len() - MOST_LINES, "more line")));
    }
    Ok(lines.join("\n"))
}
