//! A three-way merge of changelogs, entry by entry: the base branch's bytes, then the other branch's entries.

use ixbuild_config::changelog::{self, Changelog, EntryId};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::tree::{Tree, path};

use super::{line_ending, link_of, with_link};

pub struct Merged {
    pub text: String,
    /// The text holds conflict markers.
    pub conflicts: bool,
}

/// One version of the file.
struct Side<'a> {
    text: &'a str,
    log: Changelog,
    ids: Vec<EntryId>,
    /// For each entry, the blank lines and comments above it, and its text.
    entries: Vec<(&'a str, &'a str)>,
    tail: &'a str,
}

impl<'a> Side<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let log = Changelog::parse(changelog::PATH, text.as_bytes()).ok()?;
        let (mut lead, pieces) = changelog::split(text);
        let mut entries = Vec::new();
        for piece in pieces {
            let is_filler = |line: &&str| line.trim().is_empty() || line.starts_with('#');
            let trailing = piece.split_inclusive('\n').rev().take_while(is_filler);
            let (body, rest) = piece.split_at(piece.len() - trailing.map(str::len).sum::<usize>());
            entries.push((std::mem::replace(&mut lead, rest), body));
        }
        let tail = if lead.trim() == "[]" { "" } else { lead };
        (entries.len() == log.entries.len()).then(|| Self { text, ids: log.entry_ids(), log, entries, tail })
    }

    /// For each of the ancestor's entries, its index here; and the indexes of the entries that are new here.
    fn against(&self, ancestor: &Self) -> (Vec<Option<usize>>, Vec<usize>) {
        let (mut kept, mut added) = (vec![None; ancestor.ids.len()], Vec::new());
        for (index, was) in changelog::pair(&ancestor.ids, &self.ids).into_iter().enumerate() {
            was.map_or_else(|| added.push(index), |was| kept[was] = Some(index));
        }
        (kept, added)
    }

    /// The evidence that this side is the base branch: whether all its new entries have landed there, and have links.
    fn base_evidence(&self, ancestor: &Self, landed: &[EntryId]) -> (bool, bool) {
        let added = self.against(ancestor).1;
        (
            added.iter().all(|&index| landed.contains(&self.ids[index])),
            !added.iter().any(|&index| changelog::is_placeholder(&self.log.entries[index].link)),
        )
    }
}

fn conflict(ours: &str, theirs: &str) -> String {
    let lines = |text: &str| {
        if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") }
    };
    format!("<<<<<<< ours\n{}=======\n{}>>>>>>> theirs\n", lines(ours), lines(theirs))
}

/// The entries of `base`, or else of the usual base branches. Git starts a driver at the top of the repository,
/// wherever the workspace lies. The work tree is half merged, so only commits are read.
pub fn landed(tree: &Tree, base: Option<&str>) -> Result<Vec<EntryId>> {
    let Some(repo) = tree.repo() else { return Ok(Vec::new()) };
    let tips = match base {
        Some(base) => vec![repo.resolve(base)?],
        None => repo.base_branches().collect(),
    };
    if tips.is_empty() && repo.try_resolve("HEAD").is_some() {
        let message = "there is no origin/HEAD, main or master to tell whose entries come first";
        return Err(Error::input(message, "add `--base BRANCH` to the merge driver's command"));
    }
    let mut landed = Vec::new();
    for tip in tips {
        let tree = tree.at(tip)?;
        for file in tree.files().iter().filter(|file| path::name(&file.path) == changelog::PATH) {
            let bytes = tree.read(&file.path)?.unwrap_or_default();
            landed.extend(Changelog::salvage(&file.path, &bytes).entry_ids());
        }
    }
    Ok(landed)
}

/// Git calls the base branch "ours" in a rebase, and either in a merge, so `landed`, the entries of the base
/// branch, tells the sides apart. `pull` fills the other branch's placeholders.
pub fn merge([ancestor, ours, theirs]: [&str; 3], landed: &[EntryId], pull: Option<&str>) -> Merged {
    let [Some(ancestor), Some(one), Some(other)] = [ancestor, ours, theirs].map(Side::read) else {
        return Merged { text: conflict(ours, theirs), conflicts: true };
    };
    let swapped = other.base_evidence(&ancestor, landed) > one.base_evidence(&ancestor, landed);
    let (trunk, branch) = if swapped { (other, one) } else { (one, other) };
    let ((in_trunk, trunk_added), (in_branch, branch_added)) =
        (trunk.against(&ancestor), branch.against(&ancestor));

    // What the branch did to old entries, as when a later commit of it fills in a link.
    let mut conflicts = false;
    let mut texts: Vec<_> =
        trunk.entries.iter().map(|&(lead, body)| (lead.to_owned(), body.to_owned())).collect();
    let mut orphans = String::new();
    for (index, &(old_lead, old)) in ancestor.entries.iter().enumerate() {
        let (lead, edited) = in_branch[index].map_or(("", ""), |index| branch.entries[index]);
        let same = |one: &str, other: &str| one.trim_end().lines().eq(other.trim_end().lines());
        let Some((merged_lead, merged)) = in_trunk[index].map(|index| &mut texts[index]) else {
            if !edited.is_empty() && !same(edited, old) {
                orphans += &if swapped { conflict(edited, "") } else { conflict("", edited) };
                conflicts = true;
            }
            continue;
        };
        if !same(lead, old_lead) && same(merged_lead, old_lead) && (index > 0 || !edited.is_empty())
            || edited.is_empty() && merged_lead.trim().is_empty()
        {
            *merged_lead = lead.to_owned();
        }
        if same(edited, old) || same(edited, merged) {
            continue;
        }
        conflicts |= !same(merged, old);
        *merged = match (same(merged, old), swapped) {
            (true, _) => edited.to_owned(),
            (false, true) => conflict(edited, merged),
            (false, false) => conflict(merged, edited),
        };
    }

    let ending = line_ending(trunk.text);
    let mut text = String::new();
    let mut push = |piece: &str| {
        if !piece.is_empty() && !text.is_empty() && !text.ends_with('\n') && text != "\u{feff}" {
            text += ending;
        }
        text += piece;
    };
    texts.iter().for_each(|(lead, body)| [lead, body].into_iter().for_each(|piece| push(piece)));
    push(trunk.tail);
    push(&orphans);
    let mut unclaimed = trunk_added;
    let mut is_spaced = !trunk.tail.is_empty() && trunk.tail.trim().is_empty();
    for index in branch_added {
        let (entry, (lead, body)) = (&branch.log.entries[index], branch.entries[index]);
        let is_twin = |&index: &usize| {
            let other = &trunk.log.entries[index];
            other.entry_id.says_the_same(&entry.entry_id)
                && (other.link == entry.link || changelog::is_placeholder(&entry.link))
        };
        if let Some(twin) = unclaimed.iter().position(is_twin) {
            unclaimed.remove(twin);
            continue;
        }
        // The first entry's lead is the file's header, which the base branch has too.
        let first_lead = if trunk.entries.is_empty() { "" } else { ending };
        let lead = if index > 0 { lead } else { first_lead };
        push(if std::mem::take(&mut is_spaced) { lead.trim_start() } else { lead });
        push(&pull.map_or_else(|| body.to_owned(), |pull| with_link(body, &link_of(Some(pull), &trunk.log))));
    }
    if ![ancestor.tail, trunk.tail, ""].iter().any(|tail| tail.trim() == branch.tail.trim()) {
        push(branch.tail);
    }
    Merged { text, conflicts }
}
