//! The detail behind a reason: the lines of a file that changed, and the commit that changed them.

mod edits;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use self::edits::{Edit, Edits};
use crate::deps::Reach;
use crate::error::Result;
use crate::job::Job;
use crate::manifest::{Difference, Section};
use crate::plan::verdict::Stale;
use crate::plan::{Item, Plan};
use crate::snapshot::{Resolved, Snapshot};
use crate::store::Stored;
use crate::tree::{Commit, CommitId, Tree};

/// How many commits back a change is looked for.
const MOST_COMMITS: usize = 2000;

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
}

/// What a job's inputs are being compared with.
enum Earlier<'a> {
    Base(&'a Snapshot<'a>),
    Result(Stored),
}

pub struct Explanation {
    pub causes: Vec<Cause>,
    /// For each file that changed, the hunks that the job reaches.
    pub diffs: BTreeMap<String, Vec<Hunk>>,
}

pub struct Explainer<'a> {
    plan: &'a Plan<'a>,
    past: HashMap<CommitId, Snapshot<'a>>,
}

impl<'a> Explainer<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        Self { plan, past: HashMap::new() }
    }

    pub fn explain(&mut self, item: &Item) -> Result<Explanation> {
        let span = self.plan.span;
        let changed = item
            .effect
            .as_ref()
            .map(|effect| &effect.differences)
            .filter(|differences| !differences.is_empty());
        let (differences, earlier) = match (changed.zip(span.base.as_ref()), &item.verdict) {
            (Some((differences, base)), _) => (differences.clone(), Earlier::Base(&base.snapshot)),
            (None, Err(Stale::InputsChanged { last, .. })) => self.since(item, last),
            (None, Ok(valid)) if !valid.waivers.is_empty() => self.since(item, &valid.stored),
            _ => return Ok(Explanation { causes: Vec::new(), diffs: BTreeMap::new() }),
        };
        let edited = differences.iter().filter(|difference| {
            !matches!(
                difference.entry.section,
                Section::Present | Section::Absent | Section::Submodule | Section::Link
            )
        });
        let mut diffs = BTreeMap::new();
        for path in edited.filter_map(|difference| difference.entry.path()).collect::<BTreeSet<_>>() {
            diffs.extend(
                self.diff(path, &earlier, &item.resolved.reach).map(|hunks| (path.to_owned(), hunks)),
            );
        }
        let since = match &earlier {
            Earlier::Base(base) => base.tree.commit(),
            Earlier::Result(stored) => stored
                .record()
                .ok()
                .and_then(|record| span.head.tree.repo()?.try_resolve(&record.provenance.commit?)),
        };
        let cause =
            |difference| Ok(Cause { author: self.author(&item.job, &difference, since)?, difference });
        Ok(Explanation { causes: differences.into_iter().map(cause).collect::<Result<_>>()?, diffs })
    }

    fn since(&self, item: &Item, stored: &Stored) -> (Vec<Difference>, Earlier<'a>) {
        let differences = self.plan.judge.differences(&item.job, &item.resolved, stored);
        (differences.unwrap_or_default(), Earlier::Result(stored.clone()))
    }

    /// `None` if either version is missing, large or not text.
    fn diff(&self, path: &str, earlier: &Earlier, reach: &Reach) -> Option<Vec<Hunk>> {
        let head = &self.plan.span.head;
        let old = match earlier {
            Earlier::Base(base) => edits::text(&base.tree, path)?.to_owned(),
            Earlier::Result(stored) => {
                let sources = stored.record().and_then(|record| stored.shelf.sources(&record)).ok()?;
                let file = sources.iter().find(|file| file.path == path)?;
                String::from_utf8(stored.shelf.blob(file.blob).ok()?).ok()?
            }
        };
        let (diff, reached) = (edits::diff(&old, edits::text(&head.tree, path)?), reach.lines.get(path));
        let script = reached.and(head.tree.node(path)).and_then(|node| head.analyzer().script(node).ok());
        let mut hunks = Vec::new();
        for hunk in diff.unified_diff().context_radius(1).iter_hunks() {
            let mut edits = hunk.ops().iter().filter(|op| op.tag() != similar::DiffTag::Equal);
            let line = edits
                .find_map(|edit| edits::first_reached(edit.new_range(), reached?))
                .map(|line| line as u32);
            let regions = script
                .iter()
                .flat_map(|script| &script.regions)
                .filter(|region| line.is_some_and(|line| (region.lines.0..=region.lines.1).contains(&line)));
            hunks.push((
                line.is_some(),
                Hunk { within: regions.map(|region| region.name.clone()).collect(), text: hunk.to_string() },
            ));
        }
        let any_reached = hunks.iter().any(|(is_reached, _)| *is_reached);
        Some(
            hunks
                .into_iter()
                .filter(|(is_reached, _)| *is_reached || !any_reached)
                .map(|(_, hunk)| hunk)
                .collect(),
        )
    }

    /// The job as a commit has it.
    fn at(&mut self, commit: CommitId, job: &Job) -> Result<Option<Arc<Resolved>>> {
        let head = &self.plan.span.head;
        if let std::collections::hash_map::Entry::Vacant(slot) = self.past.entry(commit) {
            slot.insert(head.workspace.past(commit, &head.config.settings)?);
        }
        let snapshot = &self.past[&commit];
        snapshot
            .counterpart(job)
            .map(|twin| snapshot.resolve(&[twin], None).map(|()| snapshot.resolved(twin).clone()))
            .transpose()
    }

    /// The newest commit before which the entry had another value.
    fn author(&mut self, job: &Job, difference: &Difference, since: Option<CommitId>) -> Result<Author> {
        let head = &self.plan.span.head;
        let Some((repo, tip)) =
            head.tree.repo().and_then(|repo| Some((repo, head.tree.commit().or(repo.head().ok()?)?)))
        else {
            return Ok(Author::Unknown);
        };
        if difference.entry.section.is_observed() {
            let path = &difference.entry.name;
            let state = |tree: &Tree| {
                tree.node(path).filter(|node| !node.ignored).map(|node| tree.summary(node).ok())
            };
            let mut commits = repo
                .history(tip)
                .take(MOST_COMMITS)
                .map_while(Result::ok)
                .take_while(|commit| Some(commit.id) != since);
            return Ok(match difference.entry.section {
                Section::Observed if state(&head.tree) != state(&head.tree.at(tip)?) => Author::Uncommitted,
                Section::Observed => commits
                    .find(|commit| repo.touches(commit, path).is_ok_and(|touches| touches))
                    .map_or(Author::Unknown, Author::Commit),
                _ => Author::Unknown,
            });
        }
        let is_as_now = |resolved: &Option<Arc<Resolved>>| {
            let same_name = |entry: &&crate::manifest::Entry| {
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
        for commit in repo
            .history(tip)
            .take(MOST_COMMITS)
            .map_while(Result::ok)
            .take_while(|commit| Some(commit.id) != since)
        {
            let Some(&parent) = commit.parents.first() else { break };
            let changed = head.tree.at(commit.id)?.changed_paths(&head.tree.at(parent)?)?;
            let is_setup = |path: &str| {
                head.config.files.iter().any(|file| file == path && file != crate::config::changelog::PATH)
                    || path.starts_with(".github/")
            };
            let could_matter = |path: &Arc<str>| match difference.entry.section.is_file() {
                true => {
                    later.as_ref().is_some_and(|later| {
                        later.reach.is_touched(&mut head.changes(std::slice::from_ref(path)))
                    }) || is_setup(path)
                }
                false => is_setup(path),
            };
            if changed.iter().any(could_matter) {
                later = self.at(parent, job)?;
                if !is_as_now(&later) {
                    return Ok(Author::Commit(commit));
                }
            }
        }
        Ok(Author::Unknown)
    }
}

/// What can move outside git under a job: its image, unless that is pinned, and what analysis found.
pub fn unpinned(snapshot: &Snapshot, job: &Job, resolved: &Resolved) -> Vec<String> {
    let image = job
        .image()
        .filter(|image| snapshot.config.pins.digest(image).is_none())
        .map(|image| format!("image {image}"));
    let found = resolved.reach.notes.iter().filter(|note| note.kind == crate::deps::NoteKind::Unpinned);
    image.into_iter().chain(found.map(ToString::to_string)).collect()
}
