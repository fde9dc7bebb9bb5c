//! One thread's analyses of one tree. Jobs that take the same path through their scripts share one.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::found::{Found, How, Request, Wanted};
use super::shell::symbols::Text;
use super::shell::{Condition, Evaluation, Evaluator, Shape};
use super::{Analyzer, Changed, Reach, Start, recipe, value};
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::limits;
use ixbuild_core::manifest::{Entry, Part, Section};
use ixbuild_core::tree::{Kind, Node, path};

/// How many analyses of jobs that differ only in their particulars are kept to try.
const RECENT: usize = 16;

/// All of a [`Start`] but the values of its particulars.
type Outline = (Shape, [Vec<Text>; 5]);

/// What is kept of one job's analysis, and what another's particulars must meet to share it.
type Analysis = (Vec<Condition>, Shared);

enum Shared {
    Reach(Arc<Reach>),
    /// One for each family. Each job has errands of its own to run.
    Evaluations(Vec<Evaluation>),
}

pub struct Worker<'a> {
    analyzer: &'a Analyzer<'a>,
    evaluator: Evaluator<'a>,
    known: FxHashMap<Outline, Vec<Analysis>>,
    /// The last analysis that was taken over from another tree, and what it became.
    again: Option<(Arc<Reach>, Arc<Reach>)>,
}

impl<'a> Worker<'a> {
    pub fn new(analyzer: &'a Analyzer<'a>) -> Self {
        Self { analyzer, evaluator: Evaluator::new(analyzer), known: FxHashMap::default(), again: None }
    }

    pub fn reach(&mut self, start: &Start) -> Result<Arc<Reach>> {
        let (is_new, shape) = (self.known.is_empty(), self.evaluator.import(start));
        let texts = |list: &[String]| list.iter().map(|text| text.as_str().into()).collect();
        let lists = [
            start.commands.iter().map(|&command| command.into()).collect(),
            start.families.iter().map(|family| family.as_deref().unwrap_or("/").into()).collect(),
            texts(start.unknown),
            texts(&start.inputs),
            texts(&start.outputs),
        ];
        let outline = (shape, lists);
        for (conditions, shared) in self.known.get_mut(&outline).into_iter().flatten().rev().take(RECENT) {
            match shared {
                _ if !self.evaluator.meets(conditions) => {}
                Shared::Reach(reach) => return Ok(reach.clone()),
                Shared::Evaluations(evaluations) => {
                    if let Some(reach) = self.analyzer.reach_by(evaluations, start, &mut self.evaluator)? {
                        return Ok(reach);
                    }
                }
            }
        }
        let mut evaluations = Vec::<Evaluation>::new();
        for family in start.families {
            if evaluations.last().is_none_or(|last| last.needs_family) {
                evaluations.push(self.evaluator.evaluate(start, &outline.0, family.as_deref()));
            }
        }
        let (conditions, has_overflowed) =
            (self.evaluator.take_conditions(), self.evaluator.has_overflowed());
        let reach = self.analyzer.reach_by(&mut evaluations, start, &mut self.evaluator)?;
        let reach = reach.expect("errands have the same outcomes for the same job");
        let shared = match evaluations.iter().all(Evaluation::is_whole) {
            true => Shared::Reach(reach.clone()),
            false => Shared::Evaluations(evaluations),
        };
        self.known.entry(outline).or_default().push((conditions, shared));
        if has_overflowed || self.evaluator.is_bloated() {
            self.known.clear();
            self.evaluator.reset();
        }
        // Symbols that other jobs used up must not make this one's dependencies wider.
        if has_overflowed && !is_new { self.reach(start) } else { Ok(reach) }
    }

    /// As [`Worker::reach`], for a job that has the same start in another tree. `changed` is for evaluations.
    pub fn reach_again(
        &mut self,
        start: &Start,
        other: &Arc<Reach>,
        changed: &mut Changed,
    ) -> Result<Arc<Reach>> {
        let Some(evaluated) = other
            .evaluated
            .as_ref()
            .filter(|_| self.analyzer.past.is_some() && !other.is_evaluation_touched(changed))
        else {
            return self.reach(start);
        };
        if let Some((_, reach)) = self.again.as_ref().filter(|(last, _)| Arc::ptr_eq(last, other)) {
            return Ok(reach.clone());
        }
        let reach = Reach {
            escaping: other.escaping.clone(),
            misses: other.misses.clone(),
            lines: other.lines.clone(),
            evaluated: Some(evaluated.clone()),
            ..Reach::default()
        };
        let reach = Arc::new(self.analyzer.finish(start, evaluated.to_vec(), reach)?);
        self.again = Some((other.clone(), reach.clone()));
        Ok(reach)
    }
}

impl Analyzer<'_> {
    /// What the evaluator's current job reaches, if these evaluations hold for it.
    fn reach_by(
        &self,
        evaluations: &mut [Evaluation],
        start: &Start,
        evaluator: &mut Evaluator,
    ) -> Result<Option<Arc<Reach>>> {
        let evaluated = evaluations.iter_mut().map(|evaluation| evaluator.found_by(start, evaluation));
        let Some(mut evaluated) = evaluated.collect::<Option<Vec<_>>>() else { return Ok(None) };
        for found in &mut evaluated {
            self.declare(start, found);
            self.keep_misses(found);
        }
        let escaping =
            start.inputs.iter().chain(&start.outputs).find(|glob| !path::is_contained(glob)).cloned();
        let mut reach = Reach { escaping, misses: self.misses.clone(), ..Reach::default() };
        for (file, lines) in evaluations.iter().flat_map(|evaluation| &evaluation.lines) {
            reach.lines.entry(file.clone()).or_default().union_with(lines);
        }
        reach.evaluated = self.past.as_ref().map(|_| evaluated.as_slice().into());
        self.finish(start, evaluated, reach).map(|reach| Some(Arc::new(reach)))
    }

    fn finish(&self, start: &Start, evaluated: Vec<Found>, mut reach: Reach) -> Result<Reach> {
        let mut by_family = Vec::new();
        for (family, found) in start.families.iter().zip(evaluated) {
            by_family.push((family, self.complete(start, found, &mut reach)?));
        }
        reach.varies_by_family = by_family.iter().any(|(_, part)| part.digest() != by_family[0].1.digest());
        reach.part =
            Arc::new(if reach.varies_by_family { merge(&by_family) } else { by_family.swap_remove(0).1 });
        reach.paths.sort_unstable();
        reach.paths.dedup();
        reach.notes.sort();
        reach.notes.dedup_by(|one, other| one.what == other.what);
        self.tree.verify().map(|()| reach)
    }

    /// Adds the `inputs` of the settings. They may be git-ignored, and count however they are used.
    fn declare(&self, start: &Start, found: &mut Found) {
        for (position, input) in start.inputs.iter().enumerate().filter(|(_, input)| !input.starts_with('!'))
        {
            let (glob, selector) = recipe::split(input);
            let exceptions = path::Globs::negative(&start.inputs[position..]);
            let how = |node: &Node| match selector {
                None if !recipe::is_yaml(&node.path) && !node.path.ends_with(".py") => How::Bytes,
                None => How::Meaning,
                Some(selector) => {
                    // One that came in a variable is escaped like the glob before it.
                    How::Recipe { selector: Some(selector.replace('\\', "")), commands_followed: false }
                }
            };
            let fixed = glob.split('/').take_while(|name| !path::is_glob(name)).collect::<Vec<_>>().join("/");
            let matcher = path::is_glob(glob).then(|| self.parsed.glob(glob)).flatten();
            match found.find(self.tree, &fixed) {
                Some(folder) if folder.kind == Kind::Folder => {
                    found.probes.watch(&folder.path);
                    let spelt = |file: &Node| {
                        path::join(
                            fixed.trim_start_matches("./"),
                            path::below(&file.path, &folder.path).unwrap_or_default(),
                        )
                    };
                    let picked = |file: &&Arc<Node>| {
                        let name = spelt(file);
                        !self.is_config(file)
                            && !exceptions.excludes(&name)
                            && matcher.as_ref().is_none_or(|glob| {
                                [name.as_str()]
                                    .into_iter()
                                    .chain(path::ancestors(&name))
                                    .any(|path| glob.is_match(path))
                            })
                    };
                    let files: Vec<_> =
                        self.tree.files_under(folder, true).into_iter().filter(picked).collect();
                    self.hash_ahead(&files);
                    for file in &files {
                        if files.len() <= limits::SEARCHED_FILES || self.may_be_code(file) {
                            found.request(file, how(file), "".into());
                        } else if !self.is_leftover(start, &file.path) {
                            found.count_bytes(self.tree, file);
                        }
                    }
                }
                _ if exceptions.excludes(fixed.trim_start_matches("./")) => {}
                Some(file) => found.request(file, how(file), "".into()),
                None => found.entries.push(Entry::new(Section::Absent, glob, "")),
            }
        }
    }

    /// Follows an evaluation's requests, and gives all of its entries.
    ///
    /// Each use of a file adds the entry for its own level, so the highest decides. Only two kinds add none: a mere
    /// test for a file that counts anyway, and the whole of one of the settings' `recipes` beside its variant.
    fn complete(&self, start: &Start, mut found: Found, reach: &mut Reach) -> Result<Part> {
        let requests = std::mem::take(&mut found.requests);
        let file_of = |request: &Request| {
            if let Wanted::File(path, how) = &request.what { Some((path.clone(), how.clone())) } else { None }
        };
        let has_variant: FxHashSet<_> = requests
            .iter()
            .filter_map(file_of)
            .filter(|(_, how)| matches!(how, How::Recipe { selector: Some(_), .. }))
            .map(|(path, _)| path)
            .collect();
        let (weak, strong): (Vec<_>, Vec<_>) =
            requests.iter().partition(|request| matches!(request.what, Wanted::File(_, How::IfUnused)));
        let first_closure = reach.closures.len();
        let mut take = |request: &Request, found: &mut Found| {
            let closure = self.closure(request);
            let counts = |path: &str| !(closure.has_untracked && self.is_leftover(start, path));
            found.entries.extend(closure.entries.iter().filter(|entry| counts(&entry.name)).cloned());
            found.paths.extend(closure.paths.iter().filter(|path| counts(path)).cloned());
            found.notes.extend_from_slice(&closure.notes);
            found.missing.extend_from_slice(&closure.missing);
            found.failure = found.failure.take().or_else(|| closure.failure.clone());
            reach.closures.extend_from_slice(&closure.scans);
            reach.closures.push(closure);
        };
        for request in strong {
            let superseded = file_of(request).is_some_and(|(path, how)| {
                has_variant.contains(&path)
                    && !matches!(how, How::Recipe { selector: Some(_), .. })
                    && self.recipes.covers(&path)
            });
            if !superseded {
                take(request, &mut found);
            }
        }
        for request in weak {
            let path = file_of(request).map(|(path, _)| path);
            if !found.entries.iter().any(|entry| {
                entry.section != Section::Present
                    && entry.section != Section::Function
                    && entry.path() == path.as_deref()
            }) {
                take(request, &mut found);
            }
        }
        // A program that names a script may be what makes it.
        found.missing.retain(|missing| {
            !reach.closures[first_closure..].iter().any(|closure| closure.misses.asked(&missing.path))
        });
        let mut known: FxHashSet<_> = reach.missing.iter().map(|missing| missing.path.clone()).collect();
        reach.missing.extend(found.missing.into_iter().filter(|missing| known.insert(missing.path.clone())));
        reach.paths.extend(found.paths);
        reach.notes.extend(found.notes);
        reach.probes.extend(&found.probes);
        found.failure.map_or(Ok(found.entries.into()), Err)
    }

    fn is_leftover(&self, start: &Start, path: &str) -> bool {
        start.is_output(self, path) && self.tree.node(path).is_some_and(|node| self.may_be_leftover(node))
    }
}

/// One part for several families of nodes. An entry on which they differ says which family has what.
fn merge(by_family: &[(&Option<String>, Part)]) -> Part {
    let mut all: BTreeMap<_, Vec<(&str, &Entry)>> = BTreeMap::new();
    for (family, part) in by_family {
        for entry in part.entries() {
            all.entry((entry.section, &entry.name))
                .or_default()
                .push((family.as_deref().unwrap_or_default(), entry));
        }
    }
    let combine = |versions: Vec<(&str, &Entry)>| {
        let first = versions[0].1.clone();
        // Which family reads a file follows from the traces, so only they need to say.
        if versions.iter().all(|(_, entry)| entry.value == first.value)
            && (versions.len() == by_family.len()
                || !matches!(first.section, Section::Script | Section::Function))
        {
            return first;
        }
        Entry {
            value: value(
                Digest::of_parts(versions.iter().flat_map(|(family, entry)| [*family, &entry.value])),
                first.value.ends_with("+x"),
            ),
            ..first
        }
    };
    all.into_values().map(combine).collect::<Vec<_>>().into()
}
