//! The detail behind a reason: the lines of a file that changed, and the commit that changed them.

pub mod advice;
pub mod attempts;
mod edits;
pub mod effects;
pub mod jobs;
mod reasons;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexSet;
use ixbuild_analysis::{Dependencies, Note};
use ixbuild_config::changelog;
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::manifest::{Difference, Fingerprint, Section};
use ixbuild_core::text::some_of;
use ixbuild_core::tree::{Commit, CommitId, Tree};
use ixbuild_validity::lags::Lag;

pub use self::edits::{Earlier, Edits, LineEdit};
use crate::{Item, Plan};
use ixbuild_sweep::graph;
use ixbuild_sweep::graph::Routes;
use ixbuild_sweep::snapshot::{JobRef, Resolved, Snapshot};
use ixbuild_validity::diff::SweepDiff;
use ixbuild_validity::freshness::{FreshnessChecker, Valid};
use ixbuild_validity::stale::Stale;
use ixbuild_validity::upgrade::StoredInputs;

/// How many commits back a change is looked for.
const MOST_COMMITS: usize = 2000;
const MOST_SHOWN_FILES: usize = 3;

/// Who made a change.
#[derive(Debug, Clone)]
pub enum Author {
    Commit(Commit),
    Uncommitted,
    Unknown,
}

pub struct Hunk {
    /// The function and the branches that it stands in, outermost first.
    pub within: Vec<String>,
    pub text: String,
}

pub struct Cause {
    pub difference: Difference,
    pub author: Author,
    /// The way by which the job comes to its file.
    pub route: Option<String>,
}

pub struct Explanation {
    pub causes: Vec<Cause>,
    /// What the job does differently.
    pub effects: Vec<effects::EffectChange>,
    /// For each file that changed, the hunks that the job reaches.
    pub diffs: BTreeMap<String, Vec<Hunk>>,
}

pub struct Explainer<'p, 'a> {
    plan: &'p Plan<'a>,
    past: HashMap<CommitId, Snapshot<'a>>,
    edits: Edits<'a>,
}

/// What a job differs from: the base, or else a result of its own.
enum Reference<'a> {
    Base(&'a Snapshot<'a>),
    /// With its fingerprint by today's rules.
    Result(Rc<StoredInputs>, Option<Fingerprint>),
}

impl Reference<'_> {
    fn files(&self) -> Earlier<'_> {
        match self {
            Self::Base(base) => Earlier::Tree(&base.tree),
            Self::Result(stored_inputs, _) => Earlier::Result(stored_inputs),
        }
    }
}

impl<'p, 'a> Explainer<'p, 'a> {
    pub fn new(plan: &'p Plan<'a>) -> Self {
        Self { plan, past: HashMap::new(), edits: Edits::new(&plan.revisions.head.tree) }
    }

    fn differences<'i>(&self, item: &'i Item) -> Option<(Cow<'i, [Difference]>, Reference<'a>)> {
        let freshness = &self.plan.freshness;
        let changed = item.impact.as_ref().filter(|impact| !impact.diff.differences.is_empty());
        let (differences, stored) = match (changed.zip(self.plan.revisions.base.as_ref()), &item.verdict) {
            (Some((impact, base)), _) => {
                return Some((Cow::from(&impact.diff.differences), Reference::Base(&base.snapshot)));
            }
            (None, Err(Stale::InputsChanged { last, differences })) if !differences.is_empty() => {
                (differences.into(), last)
            }
            (None, Ok(Valid { stored, carried })) if !carried.is_empty() => {
                (freshness.differences(&item.job, &item.resolved, stored).ok()?.into(), stored)
            }
            _ => return None,
        };
        Some((differences, Reference::Result(freshness.stored_inputs(stored).ok()?, stored.fingerprint())))
    }

    /// The edit behind the first thing that differs for a job.
    pub fn first_edit(&mut self, item: &Item) -> Option<(Difference, LineEdit)> {
        let (differences, reference) = self.differences(item)?;
        let first = differences.first()?;
        Some((first.clone(), self.edits.first(reference.files(), first, &item.resolved)?))
    }

    pub fn explain(&mut self, item: &Item) -> Result<Explanation> {
        let Some((differences, reference)) = self.differences(item) else {
            return Ok(Explanation { causes: Vec::new(), effects: Vec::new(), diffs: BTreeMap::new() });
        };
        let without_text = [Section::Present, Section::Absent, Section::Submodule, Section::Link];
        let entries = differences.iter().map(|difference| &difference.entry);
        let edited = entries.filter(|entry| !without_text.contains(&entry.section));
        let mut diffs = BTreeMap::new();
        for path in edited.filter_map(|entry| entry.path()).collect::<BTreeSet<_>>() {
            let hunks = self.diff(path, reference.files(), item.resolved.analysis_of(path));
            diffs.extend(hunks.map(|hunks| (path.to_owned(), hunks)));
        }
        let since = match &reference {
            Reference::Base(base) => base.tree.commit(),
            Reference::Result(stored_inputs, _) => {
                let commit =
                    self.plan.revisions.head.tree.repo().zip(stored_inputs.record.provenance.commit.as_ref());
                commit.and_then(|(repo, commit)| repo.try_resolve(commit))
            }
        };
        let has_files = differences.iter().any(|difference| difference.entry.path().is_some());
        let mut routes =
            if has_files { graph::routes(&self.plan.revisions.head, &item.job)? } else { Routes::new() };
        let has_effects = differences.iter().any(Difference::is_of_effects);
        let effects = if has_effects { self.effects(item, &reference)? } else { Vec::new() };
        let cause = |difference: &Difference| {
            let route = difference.entry.path().and_then(|path| routes.remove(path));
            let author = self.author(&item.job, difference, since)?;
            Ok(Cause {
                route: route.filter(|route| !route.is_empty()),
                author,
                difference: difference.clone(),
            })
        };
        Ok(Explanation { causes: differences.iter().map(cause).collect::<Result<_>>()?, effects, diffs })
    }

    /// Empty if the tree that a result was measured on cannot be rebuilt.
    fn effects(&self, item: &Item, reference: &Reference) -> Result<Vec<effects::EffectChange>> {
        let (head, job) = (&self.plan.revisions.head, &*item.job);
        let since = |earlier: &Snapshot| {
            let steps = item.resolved.build.iter().map(|build| &*build.job).chain([job]);
            let changes = steps.map(|step| effects::changes(earlier, head, step));
            Ok(changes.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        match reference {
            Reference::Base(base) => since(base),
            Reference::Result(stored_inputs, fingerprint) => {
                let rebuild =
                    |fingerprint| self.plan.freshness.measured_tree(job, (stored_inputs, fingerprint));
                fingerprint.and_then(rebuild).map_or(Ok(Vec::new()), |tree| since(&head.on(tree, None)?))
            }
        }
    }

    /// `None` if either version is missing, large or not text.
    fn diff(&self, path: &str, earlier: Earlier, dependencies: &Dependencies) -> Option<Vec<Hunk>> {
        let (head, old) = (&self.plan.revisions.head, earlier.text(path)?);
        let (diff, reached) =
            (edits::diff(&old, edits::text(&head.tree, path)?), dependencies.lines.get(path));
        let script = reached.and(head.tree.node(path)).and_then(|node| head.analyzer.script(node).ok());
        let (mut reached_hunks, mut others) = (Vec::new(), Vec::new());
        for hunk in diff.unified_diff().context_radius(1).iter_hunks() {
            let mut edits = hunk.ops().iter().filter(|op| op.tag() != similar::DiffTag::Equal);
            let Some(line) = edits.find_map(|edit| edits::first_reached(edit.new_range(), reached?)) else {
                others.push(Hunk { within: Vec::new(), text: hunk.to_string() });
                continue;
            };
            let regions = script.iter().flat_map(|script| &script.regions);
            let around = regions.filter(|region| (region.lines.0..=region.lines.1).contains(&(line as u32)));
            let within = around.map(|region| region.name.clone()).collect();
            reached_hunks.push(Hunk { within, text: hunk.to_string() });
        }
        Some(if reached_hunks.is_empty() { others } else { reached_hunks })
    }

    /// The job as a commit has it.
    fn at(&mut self, commit: CommitId, job: &Job) -> Result<Option<Arc<Resolved>>> {
        let head = &self.plan.revisions.head;
        if let std::collections::hash_map::Entry::Vacant(slot) = self.past.entry(commit) {
            slot.insert(head.workspace.past_with_configs(commit, head, &[])?);
        }
        let snapshot = &self.past[&commit];
        let Some(twin) = snapshot.counterpart(job) else { return Ok(None) };
        snapshot.resolve(&[twin])?;
        Ok(Some(snapshot.resolved(twin).clone()))
    }

    /// The newest commit before which the entry had another value.
    fn author(&mut self, job: &Job, difference: &Difference, since: Option<CommitId>) -> Result<Author> {
        let head = &self.plan.revisions.head;
        let Some((repo, tip)) = head.tree.repo().zip(head.tree.tip()?) else { return Ok(Author::Unknown) };
        let history = repo.history(tip).take(MOST_COMMITS).map_while(Result::ok);
        let mut commits = history.take_while(|commit| Some(commit.id) != since);
        if difference.entry.section.is_observed() {
            let path = &difference.entry.name;
            let state = |tree: &Tree| {
                tree.node(path).filter(|node| !node.ignored).map(|node| tree.summary(node).ok())
            };
            return Ok(match difference.entry.section {
                Section::Observed if state(&head.tree) != state(&head.tree.at(tip)?) => Author::Uncommitted,
                Section::Observed => commits
                    .find(|commit| repo.touches(commit, path).is_ok_and(|touches| touches))
                    .map_or(Author::Unknown, Author::Commit),
                _ => Author::Unknown,
            });
        }
        let is_as_now = |resolved: &Option<Arc<Resolved>>| {
            let same_name = |entry: &&ixbuild_core::manifest::ManifestEntry| {
                (entry.section, &entry.name) == (difference.entry.section, &difference.entry.name)
            };
            resolved.as_ref().is_some_and(|resolved| {
                resolved.manifest.entries().find(same_name).map(|entry| &entry.value)
                    == difference.now.as_ref()
            })
        };
        let mut later = self.at(tip, job)?;
        if !is_as_now(&later) {
            return Ok(Author::Uncommitted);
        }
        for commit in commits {
            let Some(&parent) = commit.parents.first() else { break };
            let earlier = Arc::new(head.tree.at(parent)?);
            let is_setup = |path: &Arc<str>| {
                let is_config = head.config.files.iter().any(|file| **file == **path);
                is_config && **path != *ixbuild_config::changelog::PATH || path.starts_with(".github/")
            };
            let reads_other_files = |later: &Arc<Resolved>| {
                let analyzer = head.analyzer.on(earlier.clone());
                later.analyses().any(|analysis| analyzer.changed_path(analysis).is_some())
            };
            if head.tree.at(commit.id)?.changed_paths(&earlier)?.iter().any(is_setup)
                || difference.entry.section.is_file() && later.as_ref().is_some_and(reads_other_files)
            {
                later = self.at(parent, job)?;
                if !is_as_now(&later) {
                    return Ok(Author::Commit(commit));
                }
            }
        }
        Ok(Author::Unknown)
    }
}

/// A deferred change in one line, as a job meets it. `None` if the job cannot be analysed on both sides of it.
pub fn across(freshness: &FreshnessChecker, job: &Job, lag: &Lag) -> Result<Option<String>> {
    let (replay, mut causes) = (&freshness.decisions.replay, IndexSet::new());
    let [before, after] = lag.trees.each_ref().map(|tree| replay.variant(tree, None));
    let [old, new] = lag.trees.each_ref().map(|tree| replay.resolve(job, tree, None));
    let (before, after, Some((old, new))) = (before?, after?, old?.zip(new?)) else { return Ok(None) };
    let (differences, edited) =
        (new.manifest.since(&old.manifest), lag.trees[1].edited_files(&lag.trees[0])?);
    let of_effects = differences.iter().any(Difference::is_of_effects);
    let phrase = of_effects.then(|| effects::changes(&before, &after, job)).transpose()?;
    let phrase = phrase.and_then(|changes| effects::phrase(&changes));
    let mut edits = Edits::new(&after.tree);
    causes.extend(phrase.clone());
    for difference in differences.iter().filter(|difference| phrase.is_none() || !difference.is_of_effects())
    {
        if difference.entry.path().is_none_or(|path| edited.iter().any(|file| **file == *path)) {
            let (earlier, path) =
                (Earlier::Tree(&before.tree), difference.entry.path().filter(|_| causes.is_empty()));
            let detail =
                match &path.map(|path| edits.reached(earlier, path, [&old, &new])).unwrap_or_default()[..] {
                    [] => None,
                    [_] => edits.first(earlier, difference, &new).map(|edit| edit.to_string()),
                    all @ [first, ..] => Some(format!("{} edits of that file, from line {first}", all.len())),
                };
            causes.insert(detail.map_or(difference.to_string(), |detail| format!("{difference} ({detail})")));
        }
    }
    // Only observation ties the job to these.
    let unanalysed =
        || format!("it edits {}", some_of(edited.iter().filter(|file| ***file != *changelog::PATH), 3));
    Ok(Some(if causes.is_empty() { unanalysed() } else { some_of(causes, 2) }))
}

/// How a job differs between two snapshots, in lines for a reader: a phrase or the causes, and the edits that it reaches.
pub fn between(diff: &SweepDiff, [earlier, later]: [JobRef; 2]) -> Result<Vec<String>> {
    let (before, after, job) = (diff.before, diff.after, diff.job(later, Some(earlier))?);
    let (resolved, mut lines) = ([&**before.resolved(earlier), &**after.resolved(later)], Vec::new());
    if job.differences.iter().any(Difference::is_of_effects) {
        lines.extend(effects::phrase(&effects::changes(before, after, after.job(later))?));
    }
    let is_used = |path: &str| job.reads().iter().any(|reads| reads.get(Section::Used, path).is_some());
    let (sure, guessed): (Vec<_>, Vec<_>) = (job.causes().into_iter())
        .partition(|change| !change.entry.is_guess || change.entry.path().is_some_and(is_used));
    if lines.is_empty() && !job.differences.is_empty() {
        let causes = if sure.is_empty() { &guessed } else { &sure };
        lines.push(some_of(causes.iter().map(ToString::to_string), 4));
    }
    let mut edits = Edits::new(&after.tree);
    // A file that analysis only guesses may be one that the job never reads.
    let is_sure =
        |file: &&Arc<str>| sure.is_empty() || sure.iter().any(|change| change.entry.path() == Some(file));
    let shown = job
        .files
        .iter()
        .filter(is_sure)
        .filter_map(|file| edits.show(Earlier::Tree(&before.tree), file, resolved));
    lines.extend(
        shown.take(MOST_SHOWN_FILES).flat_map(|text| Vec::from_iter(text.lines().map(str::to_owned))),
    );
    Ok(lines)
}

/// What can move outside git under a job: its image, unless that is pinned, and what analysis found.
pub fn unpinned(snapshot: &Snapshot, job: &Job, resolved: &Resolved) -> Vec<String> {
    let image = job.image().filter(|image| snapshot.config.pins.digest(image).is_none());
    let image = image.map(|image| format!("image {image}"));
    let notes = resolved.analyses().flat_map(|analysis| &analysis.notes);
    let found = notes.filter(|note| note.kind == ixbuild_analysis::NoteKind::Unpinned);
    image.into_iter().chain(found.map(ToString::to_string)).collect()
}

/// The line of code that a note is about. It names the program that made analysis widen.
pub fn source_of(snapshot: &Snapshot, resolved: &Resolved, note: &Note) -> Option<String> {
    let line = match &note.at {
        Some((file, line)) => {
            edits::text(&snapshot.tree, file)?.lines().nth((*line as usize).checked_sub(1)?)?
        }
        None => Some(resolved.setup.task.command.trim()).filter(|command| !command.contains('\n'))?,
    };
    Some(line.trim().to_owned())
}
