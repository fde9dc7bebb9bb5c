//! The changelog only grows, and only at its end.

use std::collections::{HashMap, HashSet};

use ixbuild_config::changelog::{self, Entry};
use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::error::Result;
use ixbuild_core::text::some_of;
use ixbuild_core::tree::{Commit, Tree};

use super::Finding;
use ixbuild_validity::decisions::Decisions;
use ixbuild_validity::{Base, Revisions};

pub(super) fn findings(revisions: &Revisions, base: &Base) -> Result<Vec<Finding>> {
    let (old, new) = (&base.changelog.entries, &revisions.changelog.entries);
    let paired = changelog::pair(&base.changelog.entry_ids(), &revisions.changelog.entry_ids());
    let last_old = paired.iter().rposition(Option::is_some);
    let restore = format!("restore it as {} has it, and add a new entry at the end", base.revision);
    let mut problems = Vec::new();
    let mut previous = None;
    for (index, (entry, was)) in new.iter().zip(&paired).enumerate() {
        let (message, hint) = match was.map(|was| (was, &old[was])) {
            None if Some(index) < last_old => ("a new entry is not at the end", "move it there"),
            None => continue,
            Some((was, _)) if previous.replace(was) > Some(was) => ("an old entry has moved", &*restore),
            Some((_, was)) if !was.entry_id.says_the_same(&entry.entry_id) => {
                ("an old entry is reworded", &*restore)
            }
            Some((_, was))
                if changelog::is_placeholder(&entry.link) && !changelog::is_placeholder(&was.link) =>
            {
                ("an old entry has lost its link", &*restore)
            }
            Some(_) => continue,
        };
        problems.push(Diagnostic::new(message).at(entry.span.clone()).hint(hint));
    }

    let earlier = Decisions::new(&base.snapshot, old, Some(&base.snapshot), Default::default());
    let kept: HashSet<_> = paired.iter().flatten().collect();
    let mut lost: Vec<&Entry> = Vec::new();
    for index in (0..old.len()).filter(|index| !kept.contains(index)) {
        let landing = earlier.history.commit(earlier.ledger.depth(index)?)?;
        if !is_reverted(landing, &base.snapshot.tree, &revisions.head.tree)? {
            lost.push(&old[index]);
        }
    }
    if let Some(first) = lost.first() {
        let labels = some_of(lost.iter().map(|entry| entry.label()), 3);
        let source = &revisions.changelog.source;
        let line = first.span.line.min(source.text.lines().count() as u32).max(1);
        let diagnostic =
            Diagnostic::new(format!("old entries are changed or lost. In {}: {labels}", base.revision));
        problems.push(diagnostic.at(source.at(line, 0)).hint(format!(
            "restore them as {} has them; `ixbuild changelog merge` keeps them through a rebase",
            base.revision
        )));
    }
    Ok(problems.into_iter().map(|diagnostic| Finding::new(Rule::ChangelogEdited, diagnostic, [])).collect())
}

/// Whether the head takes out, line for line, what the commit that brought an entry put in.
fn is_reverted(landing: Option<Commit>, base: &Tree, head: &Tree) -> Result<bool> {
    let Some(commit) = landing else { return Ok(false) };
    let Some(&parent) = commit.parents.first() else { return Ok(false) };
    let (after, before) = (base.at(commit.id)?, base.at(parent)?);
    let mut paths = after.changed_paths(&before)?;
    paths.retain(|path| **path != *changelog::PATH);
    for path in &paths {
        let mut balance: HashMap<Vec<u8>, i64> = HashMap::new();
        for (tree, sign) in [(&after, 1), (&before, -1), (head, 1), (base, -1)] {
            let is_file = tree.node(path).is_some_and(|node| node.kind == ixbuild_core::tree::Kind::File);
            let bytes = if is_file { tree.read(path)?.unwrap_or_default() } else { Vec::new() };
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                *balance.entry(line.to_vec()).or_default() += sign;
            }
        }
        if balance.values().any(|&left| left != 0) {
            return Ok(false);
        }
    }
    // An entry with no change of its own is a refresh. Without it, the results that it voided would count again.
    Ok(!paths.is_empty())
}
