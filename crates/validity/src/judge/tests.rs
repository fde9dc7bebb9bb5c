//! The judge and the ledger, on histories that are written out here. No repository is involved.

use std::cell::Cell;
use std::collections::BTreeSet;

use ixbuild_config::changelog::{Changelog, PATH};
use ixbuild_core::job::{JobId, JobKind, Scenario, Step, Tier};

use super::*;
use crate::ledger::Rewrite;

const WAIVE_A: &str = "config-keys: ['*'], perf-neutral: true, covers: { a: none -> none }";
const DEFER_B: &str = "config-keys: ['*'], defer: true, covers: { b: none -> none }";
const DEFER_C: &str = "config-keys: ['*'], defer: true, covers: { c: none -> none }";
const DECLARE: &str = "config-keys: [red], rerun: false";
const REFRESH: &str = "config-keys: [red], rerun: true";

/// The changes since a result of `red` was measured, oldest first. Each is given as the files of the job that it edits,
/// one letter each, and the entries that it adds. The last one is at depth 1, and nothing is pending.
#[derive(Default)]
struct Story {
    changes: Vec<(&'static str, Vec<&'static str>)>,
    defers_landed: bool,
    /// The result was measured on a branch that added this entry.
    seen: Option<usize>,
    /// The key came after all of the changes.
    is_new_key: bool,
    is_contested: bool,
    has_other_cause: bool,
}

fn story(changes: &[(&'static str, &[&'static str])]) -> Story {
    Story {
        changes: changes.iter().map(|(edits, entries)| (*edits, entries.to_vec())).collect(),
        ..Story::default()
    }
}

fn changelog(entries: &[&str]) -> Changelog {
    let line = |(number, fields)| format!("- {{ description: [Entry {number}], pr-link: XXX, {fields} }}\n");
    let log =
        Changelog::parse(PATH, entries.iter().enumerate().map(line).collect::<String>().as_bytes()).unwrap();
    assert!(log.entries.iter().all(|entry| entry.faults.is_empty()));
    log
}

fn red() -> Job {
    Job {
        id: JobId::new("red", "job"),
        key: "red".into(),
        kind: JobKind::Throughput,
        scenario: Scenario::Matrix,
        tier: Tier::Both,
        step: Step::Measure,
        params: Default::default(),
        profile: Default::default(),
    }
}

struct Fake<'f>(&'f Story, &'f Ledger<'f>);

impl Story {
    fn edits_at(&self, depth: Depth) -> impl Iterator<Item = (Depth, String)> {
        self.changes[self.changes.len() - depth].0.chars().map(move |file| (depth, file.to_string()))
    }

    fn edits(&self) -> BTreeSet<(Depth, String)> {
        (1..=self.changes.len()).flat_map(|depth| self.edits_at(depth)).collect()
    }

    fn verdict(&self) -> &'static str {
        let log = changelog(&Vec::from_iter(self.changes.iter().flat_map(|(_, entries)| entries).copied()));
        let (ids, mut rewrites) = (log.entry_ids(), Vec::new());
        let mut rest = ids.iter().cloned();
        for (_, entries) in &self.changes {
            rewrites.insert(0, Vec::from_iter(rest.by_ref().take(entries.len())));
        }
        rewrites.insert(PENDING, Vec::new());
        let rewrite = |depth: Depth| {
            Ok(rewrites.get(depth).map(|added| Rewrite { old_tail: Vec::new(), new_tail: added.clone() }))
        };
        let ledger = Ledger::new(log.entries.iter().collect(), self.defers_landed.then_some(1), rewrite);
        let unseen = ledger.unseen_by(&Vec::from_iter(self.seen.map(|position| ids[position].clone())));
        let origin = Origin {
            key: "red",
            base: Some(self.changes.len() + 1),
            is_on_base_branch: self.seen.is_none(),
            drafts: &[],
        };
        let inputs = if self.edits().is_empty() { Inputs::Same } else { Inputs::Edited(origin) };
        match judge(
            &red(),
            &Evidence { inputs, outside: &[], unseen: &unseen },
            &ledger,
            &Fake(self, &ledger),
        )
        .unwrap()
        {
            Verdict::Counts(used) if Decision::cover_of(&used) == Some(Cover::Deferral) => "behind",
            Verdict::Counts(_) => "fresh",
            Verdict::InputsChanged => "stale",
            Verdict::NeedsRefresh(_) => "refreshed",
        }
    }
}

impl Facts for Fake<'_> {
    fn replay(&self, route: &Route) -> Result<Option<Vec<Decision>>> {
        let mut covered = BTreeSet::new();
        for &decision in &route.decisions {
            match decision {
                Decision::DeferLanded { from, to } => {
                    covered.extend((to..from).flat_map(|depth| self.0.edits_at(depth)))
                }
                Decision::Entry(_, position) | Decision::WaivedLater { deferral: position, .. } => {
                    let (pins, edits) =
                        (&self.1.entries[position].pins, self.0.edits_at(self.1.depth(position)?));
                    covered.extend(
                        edits.filter(|(_, file)| pins.is_empty() || pins.iter().any(|pin| pin.path == *file)),
                    );
                }
            }
        }
        Ok((covered == self.0.edits()).then(|| route.decisions.clone()))
    }

    fn refreshes_job(&self, entry: usize) -> Result<bool> {
        Ok(self.1.entries[entry].rerun == Some(true) && self.1.entries[entry].names_key("red"))
    }

    fn once_had_id(&self, entry: usize, id: &EntryId) -> Result<bool> {
        Ok(self.1.landing(entry)?.earlier_ids.contains(id))
    }

    /// A commit's hash is its depth, seven times.
    fn waived_depth(&self, entry: usize) -> Result<Option<Depth>> {
        Ok(self.1.entries[entry].commit.as_ref().map(|hash| hash[..1].parse().unwrap()))
    }

    fn may_concern_job(&self, _: usize) -> bool {
        true
    }

    fn had_key(&self, _: Depth, _: &str) -> Result<bool> {
        Ok(!self.0.is_new_key)
    }

    fn had_job(&self, _: Depth) -> Result<bool> {
        Ok(!self.0.is_new_key)
    }

    fn edits_only_changelog(&self, depth: Depth) -> Result<bool> {
        Ok(self.0.edits_at(depth).next().is_none())
    }

    fn is_only_cause(&self, _: usize, _: usize) -> Result<bool> {
        Ok(!self.0.has_other_cause)
    }

    fn is_contested(&self, _: usize, _: &[usize]) -> Result<bool> {
        Ok(self.0.is_contested)
    }
}

#[test]
fn each_edit_needs_a_decision_and_one_deferral_leaves_the_result_behind() {
    assert_eq!(story(&[("", &[DECLARE])]).verdict(), "fresh");
    assert_eq!(story(&[("a", &[])]).verdict(), "stale");
    assert_eq!(story(&[("a", &[WAIVE_A])]).verdict(), "fresh");
    assert_eq!(story(&[("ab", &[WAIVE_A])]).verdict(), "stale");
    assert_eq!(story(&[("a", &[WAIVE_A]), ("b", &[DEFER_B])]).verdict(), "behind");
}

#[test]
fn a_declaration_ends_the_deferrals_up_to_its_own_change() {
    assert_eq!(story(&[("b", &[DEFER_B]), ("", &[DECLARE]), ("c", &[DEFER_C])]).verdict(), "stale");
    assert_eq!(story(&[("b", &[DEFER_B, DECLARE])]).verdict(), "stale");
    assert_eq!(story(&[("", &[DECLARE]), ("c", &[DEFER_C])]).verdict(), "behind");
    assert_eq!(story(&[("b", &[DEFER_B]), ("", &["config-keys: [teal]"])]).verdict(), "behind");
}

#[test]
fn append_only_declares_only_a_job_that_it_adds() {
    let changes: &[(_, &[_])] = &[("b", &[DEFER_B]), ("", &["config-keys: [red], append-only: true"])];
    assert_eq!(story(changes).verdict(), "behind");
    assert_eq!(Story { is_new_key: true, ..story(changes) }.verdict(), "stale");
}

#[test]
fn a_refresh_voids_any_result_that_has_not_seen_it() {
    assert_eq!(story(&[("", &[REFRESH])]).verdict(), "refreshed");
    assert_eq!(story(&[("", &[REFRESH]), ("c", &[DEFER_C])]).verdict(), "refreshed");
    assert_eq!(Story { seen: Some(0), ..story(&[("", &[REFRESH])]) }.verdict(), "fresh");
}

#[test]
fn a_declaration_outweighs_a_waiver_of_its_change_unless_it_has_another_cause() {
    let together = || story(&[("a", &[WAIVE_A, DECLARE])]);
    assert_eq!(together().verdict(), "stale");
    assert_eq!(Story { has_other_cause: true, ..together() }.verdict(), "fresh");
    let unpinned = story(&[("a", &["config-keys: ['*'], perf-neutral: true", DECLARE])]);
    assert_eq!(Story { has_other_cause: true, ..unpinned }.verdict(), "stale");
    // A rebase may land the declaration in a commit of its own.
    assert_eq!(story(&[("a", &[WAIVE_A]), ("", &[DECLARE])]).verdict(), "stale");
    assert_eq!(story(&[("a", &[WAIVE_A]), ("", &["config-keys: [red]"])]).verdict(), "fresh");
}

#[test]
fn an_entry_applies_to_a_key_that_it_does_not_name_only_if_it_could_not_have() {
    let waiver = || story(&[("a", &["config-keys: [teal], perf-neutral: true"])]);
    assert_eq!(waiver().verdict(), "stale");
    assert_eq!(Story { is_new_key: true, ..waiver() }.verdict(), "fresh");
    assert_eq!(Story { is_new_key: true, is_contested: true, ..waiver() }.verdict(), "stale");
    let deferral = || story(&[("a", &["config-keys: [teal], defer: true"])]);
    assert_eq!(deferral().verdict(), "stale");
    assert_eq!(Story { is_new_key: true, is_contested: true, ..deferral() }.verdict(), "behind");
}

#[test]
fn defer_landed_defers_all_but_declared_changes_and_the_results_own() {
    let deferring = |changes: &[(_, &[_])]| Story { defers_landed: true, ..story(changes) };
    assert_eq!(deferring(&[("a", &[]), ("b", &[])]).verdict(), "behind");
    assert_eq!(deferring(&[("a", &[WAIVE_A])]).verdict(), "fresh");
    assert_eq!(deferring(&[("a", &[]), ("", &[DECLARE]), ("b", &[])]).verdict(), "stale");
    assert_eq!(
        Story { seen: Some(0), ..deferring(&[("a", &[]), ("", &[DECLARE]), ("b", &[])]) }.verdict(),
        "behind"
    );
    // The result's own pull request edited `c` after measuring.
    assert_eq!(Story { seen: Some(0), ..deferring(&[("a", &[]), ("c", &[DECLARE])]) }.verdict(), "stale");
}

#[test]
fn an_outside_file_is_followed_from_pin_to_pin() {
    let id = |digit: &str| digit.repeat(16);
    let entry = |flag, from, to| {
        format!("config-keys: ['*'], {flag}: true, covers: {{ /lib/c: {} -> {} }}", id(from), id(to))
    };
    let log = changelog(&[&entry("perf-neutral", "1", "2"), &entry("defer", "2", "3")]);
    let follow = |from, to| {
        let change = Pin { path: "/lib/c".to_owned(), before: id(from), after: id(to) };
        let (used, rest) = follow_outside(&red(), change, &Vec::from_iter(&log.entries));
        (Decision::cover_of(&used), rest.before == rest.after)
    };
    assert_eq!(follow("1", "2"), (Some(Cover::Waiver), true));
    assert_eq!(follow("1", "3"), (Some(Cover::Deferral), true));
    assert_eq!(follow("1", "4"), (Some(Cover::Deferral), false));
    assert_eq!(follow("3", "1"), (None, false));
}

#[test]
fn a_later_waiver_of_a_commit_turns_its_deferral_into_a_waiver() {
    let waive = "config-keys: [red], perf-neutral: true, commit: '2222222'";
    assert_eq!(story(&[("b", &[DEFER_B]), ("", &[waive])]).verdict(), "fresh");
    assert_eq!(story(&[("c", &[DEFER_C]), ("b", &[DEFER_B]), ("", &[waive])]).verdict(), "behind");
    assert_eq!(story(&[("b", &[]), ("", &[waive])]).verdict(), "stale");
    let of_another = "config-keys: [teal], perf-neutral: true, commit: '2222222'";
    assert_eq!(story(&[("b", &[DEFER_B]), ("", &[of_another])]).verdict(), "behind");
}

#[test]
fn the_ledger_follows_a_reworded_entry_and_reads_each_change_once_and_only_if_asked() {
    let (today, draft) = (changelog(&[DECLARE, WAIVE_A, DEFER_B]), changelog(&[DEFER_C, DEFER_C, WAIVE_A]));
    let (ids, draft) = (today.entry_ids(), draft.entry_ids().remove(2));
    let rewrites = [
        (vec![], vec![ids[2].clone()]),
        (vec![draft.clone()], vec![ids[1].clone()]),
        (vec![], vec![]),
        (vec![], vec![draft.clone()]),
        (vec![], vec![ids[0].clone()]),
    ];
    let reads = Cell::new(0);
    let ledger = Ledger::new(today.entries.iter().collect(), None, |depth| {
        reads.update(|count| count + 1);
        Ok(rewrites.get(depth).cloned().map(|(old_tail, new_tail)| Rewrite { old_tail, new_tail }))
    });
    assert_eq!(ledger.unseen_by(&[ids[0].clone(), draft.clone()]).lookalikes, [(1, draft.clone())]);
    assert_eq!(reads.get(), 0);
    let landing = ledger.landing(1).unwrap();
    assert_eq!((landing.depth, landing.earlier_ids, reads.get()), (3, vec![draft], 4));
    assert_eq!([2, 0].map(|position| ledger.depth(position).unwrap()), [PENDING, 4]);
    assert_eq!((ledger.added_by(3).unwrap(), ledger.added_by(1).unwrap(), reads.get()), (vec![1], vec![], 5));
}
