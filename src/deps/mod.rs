//! What each job can reach: the commands of its scripts, and the files that they lead to.
//!
//! [`shell`] evaluates the job's command, and asks for the files that it touches. [`closure`] follows each
//! of those to what it imports or names. Nothing here runs the repository's code, and nothing here knows
//! any one repository: such facts come from the settings' `analysis` section.

mod closure;
mod found;
mod mentions;
mod python;
pub mod recipe;
pub mod shell;
mod unpinned;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::{Arc, OnceLock, RwLock};

use globset::GlobMatcher;
use rustc_hash::{FxHashMap, FxHashSet};

use self::found::{Found, How, Probes, Request, Wanted};
pub use self::found::{Missing, Note, NoteKind};
pub use self::mentions::is_shell_name;
use self::recipe::Recipe;
use self::shell::Need;
use self::shell::syntax::{Lines, Script};
use crate::config::settings::Analysis;
use crate::digest::Digest;
use crate::error::Result;
use crate::job::Env;
use crate::manifest::{Entry, Part, Section};
use crate::tree::{Kind, Node, Tree, path};
use crate::yaml::Document;

/// An entry's value for content with this digest.
fn value(digest: Digest, executable: bool) -> Arc<str> {
    (digest.short(32) + if executable { "+x" } else { "" }).into()
}

/// A map whose values are worked out once, by whichever thread asks first.
struct Memo<K, V>(RwLock<FxHashMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    fn get<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&self, key: &Q, work: impl FnOnce() -> V) -> V
    where
        K: std::borrow::Borrow<Q>,
    {
        let known = self.0.read().expect("no thread panics under this lock").get(key).cloned();
        let cell = known.unwrap_or_else(|| {
            self.0
                .write()
                .expect("no thread panics under this lock")
                .entry(key.to_owned())
                .or_default()
                .clone()
        });
        cell.get_or_init(work).clone()
    }
}

/// Parsed files by content, which every tree of one command shares.
#[derive(Default)]
pub struct Parsed {
    scripts: Memo<Digest, Result<Arc<Script>, String>>,
    code: Memo<String, Option<Arc<Script>>>,
    python: Memo<Digest, Option<Arc<python::Module>>>,
    recipes: Memo<(Digest, Option<String>), Option<Arc<Recipe>>>,
}

pub struct Analyzer<'a> {
    tree: &'a Tree,
    assumed: &'a Analysis,
    /// They reach jobs through their parameters, so no widening takes them in.
    configs: &'a [String],
    parsed: &'a Parsed,
    recipes: Vec<GlobMatcher>,
    closures: Memo<Request, Arc<Found>>,
    matches: Memo<String, Arc<[Arc<Node>]>>,
    /// Every file and folder that git does not ignore.
    everything: OnceLock<Vec<Arc<Node>>>,
}

/// Where analysis of one job starts.
pub struct Start<'a> {
    pub commands: Vec<&'a str>,
    pub env: &'a Env,
    /// Variables that are set to values which are not known.
    pub unknown: &'a [String],
    /// The families of the nodes that may run it.
    pub families: &'a [Option<String>],
    /// Globs, with their variables filled in.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Record the lines reached.
    pub explain: bool,
}

impl Start<'_> {
    fn is_output(&self, file: &str) -> bool {
        let covers = |glob: &String| match glob.rfind(['*', '?', ']', '}', '\\']) {
            Some(last) => {
                let start = glob.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
                file.ends_with(glob[last + 1..].trim_start_matches('/'))
                    && file.starts_with(start.trim_start_matches("./"))
                    && path::glob(glob).is_ok_and(|glob| glob.is_match(file))
            }
            None => path::below(file, glob.trim_end_matches('/')).is_some(),
        };
        self.outputs.iter().any(covers)
    }
}

/// What a job can reach.
#[derive(Debug, Default)]
pub struct Reach {
    pub part: Arc<Part>,
    /// The files, links, folders and submodules that its scratch folder holds, in order.
    pub paths: Vec<Arc<str>>,
    pub notes: Vec<Note>,
    pub missing: Vec<Missing>,
    /// The lines of the commands reached, if [`Start::explain`] asked for them.
    pub lines: BTreeSet<(Arc<str>, Lines)>,
    /// An input or output glob that the job's variables lead out of the workspace.
    pub escaping: Option<String>,
    /// What it reaches depends on which node runs it.
    pub varies_by_family: bool,
    /// For each variable of the job, in order.
    needs: Vec<Need>,
    probes: Probes,
    closures: Vec<Arc<Found>>,
}

impl Reach {
    /// Whether it holds, unchanged, for a job that differs from its own only in the values of variables.
    pub fn holds_for(&self, own: &Env, other: &Env) -> bool {
        own.len() == other.len()
            && own
                .iter()
                .zip(other)
                .zip(&self.needs)
                .all(|(((name, then), (other_name, now)), need)| need.is_met(then, now) && name == other_name)
    }

    /// Whether a change at this path could alter it.
    pub fn depends_on(&self, path: &str) -> bool {
        self.probes.touch(path) || self.closures.iter().any(|closure| closure.probes.touch(path))
    }

    /// Whether it looked at this very path, and not only for paths like it.
    pub fn asks_for(&self, path: &str) -> bool {
        self.probes.asked(path) || self.closures.iter().any(|closure| closure.probes.asked(path))
    }

    /// The files whose content or presence counts.
    pub fn inputs(&self) -> BTreeSet<&str> {
        let counted = self
            .part
            .entries()
            .iter()
            .filter(|entry| !matches!(entry.section, Section::Absent | Section::Present));
        counted.filter_map(Entry::path).collect()
    }
}

impl<'a> Analyzer<'a> {
    pub fn new(tree: &'a Tree, assumed: &'a Analysis, configs: &'a [String], parsed: &'a Parsed) -> Self {
        let recipes = assumed.recipes.iter().filter_map(|glob| path::glob(glob).ok()).collect();
        Self {
            tree,
            assumed,
            configs,
            parsed,
            recipes,
            closures: Memo::default(),
            matches: Memo::default(),
            everything: OnceLock::new(),
        }
    }

    pub fn reach(&self, start: &Start) -> Result<Reach> {
        let mut reach = Reach { needs: vec![Need::Nothing; start.env.len()], ..Reach::default() };
        reach.escaping =
            start.inputs.iter().chain(&start.outputs).find(|glob| !path::is_contained(glob)).cloned();
        let mut by_family = Vec::new();
        for family in start.families {
            let shell::Evaluation { mut found, needs, needs_family } =
                shell::evaluate(self, start, &start.commands, family.as_deref());
            self.declare(start, &mut found);
            reach.needs.iter_mut().zip(needs).for_each(|(need, more)| {
                *need = if more == Need::Nothing || *need == Need::Value { *need } else { more }
            });
            by_family.push((family, self.complete(start, found, &mut reach)?));
            if !needs_family {
                break;
            }
        }
        reach.varies_by_family = by_family.iter().any(|(_, part)| part.digest() != by_family[0].1.digest());
        reach.part =
            Arc::new(if reach.varies_by_family { merge(&by_family) } else { by_family.swap_remove(0).1 });
        reach.paths.sort();
        reach.paths.dedup();
        reach.notes.sort();
        reach.notes.dedup_by(|one, other| one.what == other.what);

        self.tree.verify().map(|()| reach)
    }

    /// Adds the `inputs` of the settings. They may be git-ignored, and count however they are used.
    fn declare(&self, start: &Start, found: &mut Found) {
        for input in &start.inputs {
            let (glob, selector) = recipe::split(input);
            let how = |node: &Node| match selector {
                None if !recipe::is_yaml(&node.path) && !node.path.ends_with(".py") => How::Bytes,
                None => How::Meaning,
                Some(selector) => {
                    // One that came in a variable is escaped like the glob before it.
                    How::Recipe { selector: Some(selector.replace('\\', "")), commands_followed: false }
                }
            };
            let fixed = glob.split('/').take_while(|name| !path::is_glob(name)).collect::<Vec<_>>().join("/");
            let matcher = path::glob(glob).ok().filter(|_| path::is_glob(glob));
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
                            && matcher.as_ref().is_none_or(|glob| {
                                [name.as_str()]
                                    .into_iter()
                                    .chain(path::ancestors(&name))
                                    .any(|path| glob.is_match(path))
                            })
                    };
                    self.tree
                        .files_under(folder, true)
                        .into_iter()
                        .filter(picked)
                        .for_each(|file| found.request(file, how(file), "".into()));
                }
                Some(file) => found.request(file, how(file), "".into()),
                None => found.entries.push(Entry::new(Section::Absent, glob, "")),
            }
        }
    }

    /// Follows an evaluation's requests, and gives all of its entries.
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
            let closure = self.closures.get(request, || Arc::new(closure::of(self, request)));
            found.entries.extend(
                closure.entries.iter().filter(|entry| !self.is_leftover(start, &entry.name)).cloned(),
            );
            found.paths.extend(closure.paths.iter().filter(|path| !self.is_leftover(start, path)).cloned());
            found.notes.extend_from_slice(&closure.notes);
            found.failure = found.failure.take().or_else(|| closure.failure.clone());
            reach.closures.push(closure);
        };
        for request in strong {
            // A launcher's text tools go over the whole of a recipe, of which the job then uses one variant.
            let superseded = file_of(request).is_some_and(|(path, how)| {
                has_variant.contains(&path)
                    && !matches!(how, How::Recipe { selector: Some(_), .. })
                    && (how != How::Bytes || self.recipes.iter().any(|glob| glob.is_match(&*path)))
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
            !reach.closures[first_closure..].iter().any(|closure| closure.probes.asked(&missing.path))
        });
        reach.missing.extend(
            found
                .missing
                .into_iter()
                .filter(|missing| !reach.missing.iter().any(|known| known.path == missing.path))
                .collect::<Vec<_>>(),
        );
        reach.paths.extend(found.paths);
        reach.notes.extend(found.notes);
        reach.lines.extend(found.lines);
        reach.probes.extend(&found.probes);
        found.failure.map_or(Ok(found.entries.into()), Err)
    }

    /// A result that an earlier run left in the work tree is no input of the next.
    fn is_leftover(&self, start: &Start, path: &str) -> bool {
        self.tree.node(path).is_some_and(|node| node.kind == Kind::File && self.tree.is_untracked(node))
            && start.is_output(path)
    }

    fn is_config(&self, node: &Node) -> bool {
        self.configs.iter().any(|config| *config == *node.path)
    }

    pub fn is_recipe(&self, node: &Node) -> bool {
        recipe::is_yaml(&node.path) && self.recipes.iter().any(|glob| glob.is_match(&*node.path))
    }

    fn matching(&self, vague: &str) -> Arc<[Arc<Node>]> {
        self.matches.get(vague, || {
            let everything = self.everything.get_or_init(|| {
                let folders: BTreeSet<_> = self
                    .tree
                    .files()
                    .iter()
                    .flat_map(|file| path::ancestors(&file.path))
                    .filter(|folder| !folder.is_empty())
                    .collect();
                let files = self.tree.files().iter().filter(|file| !self.is_config(file));
                folders
                    .into_iter()
                    .filter_map(|folder| self.tree.node(folder))
                    .chain(files)
                    .cloned()
                    .collect()
            });
            // A leading hole and its slash may also stand for the workspace itself.
            let from_top = vague
                .strip_prefix([shell::symbols::HOST, shell::symbols::COMPUTED])
                .and_then(|rest| rest.strip_prefix('/'));
            let longest = from_top
                .unwrap_or(vague)
                .split(shell::symbols::is_symbol)
                .max_by_key(|piece| piece.len())
                .unwrap_or_default();
            let fits = |node: &&Arc<Node>| {
                node.path.contains(longest)
                    && [Some(vague), from_top]
                        .into_iter()
                        .flatten()
                        .any(|vague| shell::pattern::fits(vague, &node.path))
            };
            let may_be_hidden =
                !path::name(vague).starts_with(shell::symbols::is_symbol) || !path::name(vague).contains('.');
            let (start, end) = (
                vague.split(shell::symbols::is_symbol).next().unwrap_or_default(),
                from_top.unwrap_or(vague).rsplit(shell::symbols::is_symbol).next().unwrap_or_default(),
            );
            let may_fit = |node: &&Arc<Node>| {
                node.path.starts_with(start)
                    && node.path.ends_with(end)
                    && (may_be_hidden || !path::name(&node.path).starts_with('.'))
            };
            everything.iter().filter(may_fit).filter(fits).cloned().collect()
        })
    }

    fn text_of<'n>(&self, node: &'n Node) -> Result<(Digest, &'n str), String> {
        let content = self.tree.content(node).map_err(|error| error.to_string())?;
        let bytes = content.bytes.as_deref().ok_or("it is too large to analyse")?;
        Ok((
            content.digest,
            str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("it is not UTF-8 text")?,
        ))
    }

    pub fn script(&self, node: &Node) -> Result<Arc<Script>, String> {
        let digest = self.tree.content(node).map_err(|error| error.to_string())?.digest;
        self.parsed.scripts.get(&digest, || {
            let text = self.text_of(node)?.1.replace(shell::symbols::is_symbol, "\0");
            let script = if text.contains('\0') {
                Err("it holds private-use characters".to_owned())
            } else {
                shell::parse::script(&text)
            };
            script.map(Arc::new).map_err(|why| format!("it does not parse: {why}"))
        })
    }

    fn code(&self, code: &str, parse: fn(&str) -> Result<Script, String>) -> Option<Arc<Script>> {
        self.parsed.code.get(code, || parse(code).ok().map(Arc::new))
    }

    fn python(&self, node: &Node) -> Option<Arc<python::Module>> {
        let (digest, text) = self.text_of(node).ok()?;
        self.parsed.python.get(&digest, || python::Module::parse(text).map(Arc::new))
    }

    fn inline_python(&self, code: &str) -> Option<Arc<python::Module>> {
        self.parsed.python.get(&Digest::of(code), || python::Module::parse(code).map(Arc::new))
    }

    pub fn recipe(&self, node: &Node, selector: Option<&str>) -> Option<Arc<Recipe>> {
        let content = self.tree.content(node).ok()?;
        let read = || {
            Some(Arc::new(Recipe::new(
                &Document::parse(&node.path, content.bytes.as_deref()?).ok()?,
                selector,
            )))
        };
        self.parsed.recipes.get(&(content.digest, selector.map(str::to_owned)), read)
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
