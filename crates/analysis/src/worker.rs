//! One thread's analyses of one tree: from a job's entry point to its graphs, and from those to its dependencies.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ixbuild_core::error::Result;
use ixbuild_core::job::Choices;
use ixbuild_core::limits;
use ixbuild_core::tree::{Kind, Node, path};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analyzer::Analyzer;
use crate::collected::{Collected, Granularity, Request, RequestKind};
use crate::dependencies::{Dependencies, EntryPoint};
use crate::files::Files;
use crate::graph::{self, Graph, Hash, Level, Use};
use crate::memo::{Analysis, Tracked};
use crate::shell::{EffectLine, Evaluator, Shape};
use crate::value::Text;
use crate::value::numbers::Condition;
use crate::{closure, fingerprint, recipe};

/// How many analyses of jobs that differ only in their numbers are kept to try.
const RECENT: usize = 16;

/// All of an [`EntryPoint`] but the values of its numbers. Only jobs with equal outlines can share an analysis.
type Outline = (Shape, [Vec<Text>; 6], Choices, bool);

/// An analysis, with what another job's numbers must meet to share it.
type Guarded = (Vec<Condition>, Arc<Analysis>);

pub struct Worker<'a> {
    files: Rc<Files<'a>>,
    evaluator: Evaluator<'a>,
    shared: FxHashMap<Outline, Vec<Guarded>>,
}

impl<'a> Worker<'a> {
    pub fn new(analyzer: &'a Analyzer) -> Self {
        let files = Rc::new(Files::new(analyzer));
        Self { evaluator: Evaluator::new(files.clone()), files, shared: FxHashMap::default() }
    }

    pub fn analyse(&mut self, job: &EntryPoint) -> Result<Arc<Analysis>> {
        let analyzer = self.files.analyzer;
        let key = analyzer.key(job);
        let analysis = match analyzer.memo.jobs.get(key, |reads| analyzer.failed_read(reads).is_none()) {
            Some(known) => known,
            None => self.share(job).inspect(|new| analyzer.memo.jobs.insert(key, new.clone()))?,
        };
        analyzer.tree.verify().map(|()| analysis)
    }

    /// A graph for each of the job's node families, or one for all. The memo keeps no graphs, so this always analyses.
    pub fn graphs(mut self, job: &EntryPoint) -> Result<Vec<Graph>> {
        let shape = self.evaluator.import(job);
        Ok(self.build(job, &shape)?.0)
    }

    /// What the job does, for people: on each of its node families, or once for all.
    pub fn effects(mut self, job: &EntryPoint) -> Vec<(Option<String>, Vec<EffectLine>)> {
        self.evaluator.lists_effects = true;
        let (shape, mut all) = (self.evaluator.import(job), Vec::new());
        for family in job.families {
            let evaluation = self.evaluator.evaluate(job, &shape, family.as_deref());
            all.push((family.clone().filter(|_| evaluation.reads_runner_name), evaluation.effects));
            if !evaluation.reads_runner_name {
                break;
            }
        }
        all
    }

    /// The analysis of an earlier job whose numbers take the same branches, or else a new one.
    fn share(&mut self, job: &EntryPoint) -> Result<Arc<Analysis>> {
        let (is_first, shape) = (self.shared.is_empty(), self.evaluator.import(job));
        let texts = |list: &[String]| list.iter().map(|text| text.as_str().into()).collect();
        let lists = [
            job.commands.iter().map(|&command| command.into()).collect(),
            job.families.iter().map(|family| family.as_deref().unwrap_or("/").into()).collect(),
            texts(job.unknown),
            texts(&job.inputs),
            texts(&job.outputs),
            texts(&job.given),
        ];
        let outline = (shape, lists, job.choices.clone(), job.is_timed);
        let mut recent = self.shared.get(&outline).into_iter().flatten().rev().take(RECENT);
        if let Some((_, analysis)) = recent.find(|(conditions, _)| self.evaluator.meets(conditions)) {
            return Ok(analysis.clone());
        }
        self.files.analyzer.memo.analysed.fetch_add(1, Ordering::Relaxed);
        let Tracked { value, reads } = self.files.clone().track(|| self.dependencies(job, &outline.0));
        let (conditions, has_overflowed) =
            (self.evaluator.take_conditions(), self.evaluator.has_overflowed());
        let analysis = Arc::new(Tracked { value: value?, reads });
        self.shared.entry(outline).or_default().push((conditions, analysis.clone()));
        if has_overflowed || self.evaluator.is_bloated() {
            self.shared.clear();
            self.evaluator.reset();
        }
        // Symbols that other jobs used up must not make this one's dependencies wider.
        if has_overflowed && !is_first { self.share(job) } else { Ok(analysis) }
    }

    fn dependencies(&mut self, job: &EntryPoint, shape: &Shape) -> Result<Dependencies> {
        let (graphs, mut collected) = self.build(job, shape)?;
        let mut parts: Vec<_> = job.families.iter().zip(graphs.iter().map(fingerprint::part)).collect();
        collected.varies_by_family = parts.iter().any(|(_, part)| part.digest() != parts[0].1.digest());
        let are_alike = parts.iter().all(|(_, part)| *part == parts[0].1);
        collected.part =
            Arc::new(if are_alike { parts.swap_remove(0).1 } else { fingerprint::merge(&parts) });
        let inputs = job.inputs.iter().filter(|glob| !path::is_outside(glob));
        collected.escaping = inputs.chain(&job.outputs).find(|glob| !path::is_contained(glob)).cloned();
        collected.paths.sort_unstable();
        collected.paths.dedup();
        collected.paths.shrink_to_fit();
        collected.notes.sort();
        collected.notes.dedup_by(|note, earlier| note.what == earlier.what);
        self.files.analyzer.tree.verify().map(|()| collected)
    }

    /// The job's graphs, and all of its dependencies that are not hashed.
    fn build(&mut self, job: &EntryPoint, shape: &Shape) -> Result<(Vec<Graph>, Dependencies)> {
        let (mut graphs, mut all) = (Vec::new(), Dependencies::default());
        for family in job.families {
            let evaluation = self.evaluator.evaluate(job, shape, family.as_deref());
            for (file, lines) in evaluation.lines {
                all.lines.entry(file).or_default().union_with(&lines);
            }
            let mut collected = evaluation.collected;
            collected.location = None;
            self.declare(job, &job.inputs, &mut collected);
            self.choose(job, &mut collected);
            self.follow_requests(job, &mut collected);
            collected.failure.map_or(Ok(()), Err)?;
            let mut known: FxHashSet<_> = all.missing.iter().map(|missing| missing.path.clone()).collect();
            let given = path::Globs::new(&job.given);
            collected.missing.retain(|missing| !given.covers(&missing.path));
            all.missing
                .extend(collected.missing.into_iter().filter(|missing| known.insert(missing.path.clone())));
            all.paths.extend(collected.paths);
            all.notes.extend(collected.notes);
            graphs.push(Graph::new(collected.uses));
            // Only a job that looks at its node's name can fare differently on the others.
            if !evaluation.reads_runner_name {
                break;
            }
        }
        Ok((graphs, all))
    }

    /// Adds what the job's launcher will choose.
    fn choose(&self, job: &EntryPoint, collected: &mut Collected) {
        let Choices { inputs, text, present, outside } = &job.choices;
        self.declare(job, inputs, collected);
        if !text.is_empty() {
            collected.request(RequestKind::Named(text.clone()), "".into());
        }
        present.iter().filter_map(|path| self.files.node(path)).for_each(|node| collected.present(node));
        let picked = path::Globs::new(outside);
        let files = outside.iter().filter(|path| path.starts_with("../"));
        for (path, summary) in files.flat_map(|path| self.files.files_above(path)) {
            if picked.covers(&path) {
                collected.paths.push(path.as_str().into());
                collected
                    .add(path, Level::Bytes(Hash { digest: summary.digest, executable: summary.executable }));
            }
        }
    }

    /// Adds the files that `inputs` match. They may be git-ignored, and count however they are used.
    fn declare(&self, job: &EntryPoint, inputs: &[String], collected: &mut Collected) {
        for (position, input) in
            inputs.iter().enumerate().filter(|(_, input)| !input.starts_with('!') && !path::is_outside(input))
        {
            let (glob, selector) = recipe::split(input);
            let exceptions = path::Globs::negative(&inputs[position..]);
            // A selector that came from a variable is escaped, like the glob before it.
            let selector = selector.map(|selector| selector.replace('\\', ""));
            let granularity = |path: &str| match selector {
                Some(_) => Granularity::Recipe { selector: selector.clone(), commands_followed: false },
                None if recipe::is_yaml(path) || path.ends_with(".py") => Granularity::Meaning,
                None => Granularity::Bytes,
            };
            let request = |file: &Node| RequestKind::File(file.path.clone(), granularity(&file.path));
            let fixed = path::fixed_part(glob);
            let matcher = path::is_glob(glob).then(|| path::Globs::new([&glob.to_owned()]));
            match collected.find(&self.files, &fixed) {
                Some(folder) if folder.kind == Kind::Folder => {
                    let picked = |file: &&Arc<Node>| {
                        let rest = path::below(&file.path, &folder.path).unwrap_or_default();
                        let name = path::join(fixed.trim_start_matches("./"), rest);
                        !self.files.analyzer.is_config(file)
                            && !exceptions.excludes(&name)
                            && matcher.as_ref().is_none_or(|glob| glob.covers(&name))
                    };
                    let files: Vec<_> =
                        self.files.files_under(folder, true).into_iter().filter(picked).collect();
                    self.files.hash_ahead(&files);
                    for file in &files {
                        if files.len() <= limits::SEARCHED_FILES || self.files.may_be_code(file) {
                            collected.request(request(file), "".into());
                        } else if !self.is_leftover(job, &file.path) {
                            collected.count_bytes(&self.files, file);
                        }
                    }
                }
                _ if exceptions.excludes(fixed.trim_start_matches("./")) => {}
                Some(file) => collected.request(request(file), "".into()),
                None => collected.add(glob, Level::Absent),
            }
        }
    }

    /// Adds all that each request leads to. Only two kinds are left out: a mere test for a file that counts anyway,
    /// and the whole of one of the assumed `recipes` beside its variant.
    fn follow_requests(&self, job: &EntryPoint, collected: &mut Collected) {
        let requests = std::mem::take(&mut collected.requests);
        let is_variant =
            |granularity: &Granularity| matches!(granularity, Granularity::Recipe { selector: Some(_), .. });
        let has_variant = |path: &Arc<str>| {
            let mut all = requests.keys().map(|request| &request.what);
            all.any(|what| matches!(what, RequestKind::File(file, how) if file == path && is_variant(how)))
        };
        let is_test = |request: &Request| matches!(request.what, RequestKind::File(_, Granularity::IfUnused));
        let (tests, others): (Vec<_>, Vec<_>) = requests.iter().partition(|(request, _)| is_test(request));
        let mut closures = Vec::new();
        for (request, from) in others.into_iter().chain(tests) {
            let is_needless = match &request.what {
                RequestKind::File(path, Granularity::IfUnused) => collected.uses.iter().any(|usage| {
                    matches!(&usage.of, graph::Vertex::Path(used) if used == path)
                        && !matches!(usage.level, Level::Exists | Level::Passed)
                }),
                RequestKind::File(path, granularity) => {
                    !is_variant(granularity)
                        && self.files.analyzer.is_among_recipes(path)
                        && has_variant(path)
                }
                _ => false,
            };
            if is_needless {
                continue;
            }
            let closure = closure::of(&self.files, request);
            let counts = |path: &str| !(closure.has_untracked && self.is_leftover(job, path));
            let uses = closure.uses.iter().filter(|usage| usage.of.path().is_none_or(|path| counts(path)));
            collected.uses.extend(
                uses.map(|usage| Use { from: usage.from.clone().or_else(|| from.clone()), ..usage.clone() }),
            );
            collected.paths.extend(closure.paths.iter().filter(|path| counts(path)).cloned());
            collected.notes.extend_from_slice(&closure.notes);
            collected.missing.extend_from_slice(&closure.missing);
            collected.failure = collected.failure.take().or_else(|| closure.failure.clone());
            closures.push(closure);
        }
        // A program that names a script may be what makes it.
        collected.missing.retain(|missing| {
            !closures.iter().any(|closure| self.files.was_sought(&closure.reads, &missing.path))
        });
    }

    fn is_leftover(&self, job: &EntryPoint, path: &str) -> bool {
        job.is_output(path)
            && !job.inputs.iter().any(|input| input == path)
            && self.files.node(path).is_some_and(|node| self.files.may_be_leftover(node))
    }
}
