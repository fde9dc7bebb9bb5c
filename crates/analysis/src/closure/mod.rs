//! Everything that a requested file leads to: a Python file's imports, and the files that any text names.

mod libraries;
mod python;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::tree::{Kind, Node, path};
use rustc_hash::{FxHashMap, FxHashSet};

use self::libraries::Libraries;
use self::python::Loaded;
use crate::analyzer::Analyzer;
use crate::collected::{Caller, Collected, Granularity, Request, RequestKind, Scanned};
use crate::files::Files;
use crate::graph::{Hash, Level, Location};
use crate::memo::Tracked;
use crate::notes::{Note, NoteKind};
use crate::python::guess_imports;
use crate::shell::Evaluator;
use crate::value::{self as symbols, HOST, WORD};
use crate::{mentions, recipe};

/// All that a request leads to, memoised. A use whose `from` is `None` is of the requested file itself.
pub fn of(files: &Rc<Files>, request: &Request) -> Arc<Tracked<Collected>> {
    files.memoize(&files.analyzer.memo.closures, request, || {
        let mut closure = Closure::new(files, &request.folder);
        closure.enqueue(request);
        closure.finish()
    })
}

struct Closure<'w, 'a> {
    analyzer: &'a Analyzer,
    files: &'w Rc<Files<'a>>,
    folder: &'w Arc<str>,
    /// What first led to each file.
    parents: FxHashMap<Arc<str>, Location>,
    collected: Collected,
    seen: FxHashSet<(Arc<str>, Granularity)>,
    queue: Vec<(Arc<Node>, Granularity)>,
    /// Files of which the job may use any, such as those of a folder. They are followed after all others.
    guesses: Vec<(Arc<Node>, Granularity, Location)>,
    libraries: Libraries,
    python: Vec<Loaded>,
    /// Code that is not followed uses the modules, and may read their docstrings.
    reads_docstrings: bool,
    /// Imports that were not found, each with the folders that were tried.
    unresolved: BTreeMap<String, Vec<Arc<str>>>,
    /// Folders that may have been added to `sys.path`.
    added: BTreeSet<Arc<str>>,
    /// A folder that is not known may have been added to `sys.path`.
    anywhere: bool,
}

/// A folder's path, and its node if the tree has one of exactly that path.
type Folder<'a> = (&'a str, Option<&'a Arc<Node>>);

/// What is known of a text that is scanned.
#[derive(Clone, Copy, Default)]
struct Reading {
    /// The scripts that the text sources count [by function](libraries).
    finds_libraries: bool,
    /// The text is only read because its whole folder counts.
    is_member: bool,
}

impl<'w, 'a> Closure<'w, 'a> {
    fn new(files: &'w Rc<Files<'a>>, folder: &'w Arc<str>) -> Self {
        Self {
            analyzer: files.analyzer,
            files,
            parents: FxHashMap::default(),
            folder,
            collected: Collected::default(),
            seen: FxHashSet::default(),
            queue: Vec::new(),
            libraries: Libraries::default(),
            python: Vec::new(),
            guesses: Vec::new(),
            reads_docstrings: false,
            unresolved: BTreeMap::new(),
            added: BTreeSet::new(),
            anywhere: false,
        }
    }

    fn queue_path(&mut self, path: &str, granularity: Granularity) {
        self.queue.extend(self.files.node(path).map(|node| (node.clone(), granularity)));
    }

    fn enqueue(&mut self, request: &Request) {
        match &request.what {
            RequestKind::File(path, granularity) => self.queue_path(path, granularity.clone()),
            RequestKind::Module { name, roots, caller: Caller::Main(first) } => {
                self.run_module(name, roots, first.as_deref())
            }
            RequestKind::Module { name, roots, caller: Caller::Unknown } => {
                self.reads_docstrings = true;
                self.run_module(name, roots, None)
            }
            RequestKind::Library(path, caller) => {
                self.libraries.take_words(caller);
                self.queue_path(path, Granularity::Library);
            }
            RequestKind::Named(code) => self.scan(code, &request.folder, Reading::default()),
        }
    }

    fn finish(mut self) -> Collected {
        self.attribute(0);
        self.exhaust_queue();
        let certain = self.collected.uses.len();
        while !self.guesses.is_empty() {
            for (node, granularity, from) in std::mem::take(&mut self.guesses) {
                self.parents.entry(node.path.clone()).or_insert(from);
                self.queue.push((node, granularity));
            }
            self.exhaust_queue();
        }
        self.collected.uses[certain..].iter_mut().for_each(|usage| usage.is_guess = true);
        self.collected
    }

    fn guess(&mut self, files: impl Iterator<Item = (Arc<Node>, Granularity)>) {
        let from = &self.collected.location;
        self.guesses.extend(files.map(|(node, granularity)| (node, granularity, from.clone())));
    }

    /// Follows all that the queue leads to, except the guesses.
    fn exhaust_queue(&mut self) {
        loop {
            while let Some((node, granularity)) = self.queue.pop() {
                let queued = self.queue.len();
                if self.seen.insert((node.path.clone(), granularity.clone())) {
                    let first = self.collected.uses.len();
                    self.collected.location = Some((node.path.clone(), 0));
                    self.visit(&node, granularity);
                    self.attribute(queued);
                    // The uses of the file itself come from whatever named it.
                    let uses = self.collected.uses[first..].iter_mut();
                    for usage in uses.filter(|usage| usage.of.path() == Some(&node.path)) {
                        usage.from = self.parents[&node.path].clone();
                    }
                }
            }
            if self.follow_modules() || self.reach_functions() {
                continue;
            }
            // What one file adds to `sys.path` holds for all, so imports that failed are tried there too.
            self.collected.location = None;
            for (module, roots) in self.unresolved.clone() {
                self.import_from_added(&module, &roots);
            }
            self.queue
                .retain(|(node, granularity)| !self.seen.contains(&(node.path.clone(), granularity.clone())));
            self.attribute(0);
            if self.queue.is_empty() {
                return self.count_python();
            }
        }
    }

    /// Records the current location as the parent of the queued files from index `first` on.
    fn attribute(&mut self, first: usize) {
        for (node, _) in &self.queue[first..] {
            self.parents.entry(node.path.clone()).or_insert_with(|| self.collected.location.clone());
        }
    }

    /// A folder that words are looked for in.
    fn place<'p>(&self, folder: &'p str) -> (&'p str, Option<&'a Arc<Node>>) {
        (folder, self.files.node(folder).filter(|node| node.kind == Kind::Folder))
    }

    fn scan_file(&mut self, node: &Arc<Node>, text: &str, is_member: bool) {
        self.libraries.callers.push(node.clone());
        // A script without `#!` may be sourced itself, by code that calls functions which the script does not name.
        let is_program = text.starts_with("#!") && self.files.script(node).is_ok();
        self.scan_part(node, None, text, Reading { finds_libraries: is_program, is_member });
    }

    /// As [`Closure::scan`], memoised. `part` is the text's digest, or `None` if the text is the whole file.
    fn scan_part(&mut self, node: &Arc<Node>, part: Option<Digest>, text: &str, reading: Reading) {
        let key = (&node.path, part, self.folder, reading.is_member);
        let scanned = self.files.memoize(&self.analyzer.memo.scans, key, || {
            let mut closure = Closure::new(self.files, self.folder);
            // The text comes from this file, so the memo entry must depend on its content.
            _ = self.files.content(node);
            closure.scan(text, path::parent(&node.path), reading);
            let named = closure.queue.into_iter().map(|(node, granularity)| (node.path.clone(), granularity));
            Scanned { named: named.collect(), unresolved: closure.unresolved, collected: closure.collected }
        });
        for (path, granularity) in &scanned.named {
            self.queue_path(path, granularity.clone());
        }
        for (module, roots) in &scanned.unresolved {
            self.unresolved.entry(module.clone()).or_insert_with(|| roots.clone());
        }
        self.collected.absorb(&scanned.collected);
    }

    fn visit(&mut self, node: &Arc<Node>, granularity: Granularity) {
        match node.kind {
            Kind::Folder => {
                self.collected.present(node);
                let wanted = |file: &&&Arc<Node>| {
                    !(self.analyzer.is_config(file)
                        || self.analyzer.is_chosen(&file.path) && !self.analyzer.is_chosen(&node.path)
                        || granularity == Granularity::Copied && self.analyzer.is_recipe(file))
                };
                let files = self.files.files_under(node, false);
                self.files.hash_ahead(&files);
                let granularity_of = |file: &Node| match granularity {
                    Granularity::Importable if file.path.ends_with(".py") => Granularity::Meaning,
                    _ => Granularity::Member,
                };
                self.guess(files.iter().filter(wanted).map(|&file| (file.clone(), granularity_of(file))));
            }
            Kind::Link => self.queue.extend(
                self.collected.find(self.files, &node.path).map(|target| (target.clone(), granularity)),
            ),
            Kind::Submodule => {
                let content = self.collected.keep(self.files, node);
                let state = content.and_then(|content| content.bytes.as_deref()).unwrap_or_default();
                self.collected
                    .add(node.path.clone(), Level::Submodule(String::from_utf8_lossy(state).into()));
            }
            Kind::File if granularity == Granularity::Started => self.evaluate(node),
            Kind::File => self.file(node, granularity),
        }
    }

    /// Evaluates a script that a program starts, with arguments and variables that are not known.
    fn evaluate(&mut self, script: &Node) {
        let found = self.files.memoize(&self.analyzer.memo.started, (&script.path, self.folder), || {
            Evaluator::new(self.files.clone()).started(&script.path, self.folder)
        });
        for usage in &found.uses {
            match usage.level {
                // The job's own evaluation may reach other commands of the same scripts, so these count whole.
                Level::Commands { .. } => {
                    usage.of.path().into_iter().for_each(|path| self.queue_path(path, Granularity::Bytes))
                }
                Level::Effects(_) => {}
                _ => self.collected.uses.push(usage.clone()),
            }
        }
        found.requests.keys().for_each(|request| self.enqueue(request));
        self.collected.paths.extend_from_slice(&found.paths);
        found.notes.iter().for_each(|note| self.collected.note(note.clone()));
    }

    fn file(&mut self, node: &Arc<Node>, granularity: Granularity) {
        self.collected.has_untracked |= self.files.may_be_leftover(node);
        let member = granularity == Granularity::Member;
        // A config names the files of every job, not of this one.
        if granularity == Granularity::BytesAlone
            || self.analyzer.is_config(node)
            || member && !self.files.may_be_code(node)
        {
            return self.collected.count_bytes(self.files, node);
        }
        let Some(content) = self.collected.keep(self.files, node) else { return };
        if granularity == Granularity::Library
            && let Ok(script) = self.files.script(node)
        {
            return self.load_library(node, &script);
        }
        let by_bytes = (member || granularity == Granularity::Bytes) && !self.analyzer.is_recipe(node);
        let hash = |digest| Hash { digest, executable: content.executable };
        let mut understood = false;
        if matches!(granularity, Granularity::Python(_) | Granularity::Subcommand(..))
            || node.path.ends_with(".py")
        {
            if let Some(module) = self.files.python(node) {
                self.load(node, module, &granularity, content.executable);
                understood = true;
            }
        } else if recipe::is_yaml(&node.path) {
            let (selector, followed) = match &granularity {
                Granularity::Recipe { selector, commands_followed } => {
                    (selector.as_deref(), *commands_followed)
                }
                _ => (None, false),
            };
            if let Some(recipe) = self.files.recipe(node, selector) {
                if !by_bytes {
                    let (selector, meaning) =
                        (selector.map(recipe::label).map(Arc::from), hash(recipe.digest));
                    self.collected.add(node.path.clone(), Level::Yaml { selector, meaning });
                }
                let commands = recipe.commands.iter().filter(|_| !followed && !self.analyzer.is_recipe(node));
                if !member {
                    let lines: Vec<_> = recipe.texts.iter().chain(commands).map(String::as_str).collect();
                    self.scan(&lines.join("\n"), path::parent(&node.path), Reading::default());
                }
                understood = true;
            }
        }
        if by_bytes || !understood {
            self.collected.add(node.path.clone(), Level::Bytes(hash(content.digest)));
        }
        if !understood
            && !mentions::is_prose(&node.path)
            && let Some(Ok(text)) = content.bytes.as_deref().map(str::from_utf8)
            && (!member || mentions::is_code(&node.path, text))
        {
            let queued = self.queue.len();
            self.scan_file(node, text, member);
            if self.parents[&node.path].is_none()
                && self.queue.len() > queued
                && mentions::is_shell_name(&node.path)
            {
                let what = format!("all that {} names, because it is read as text", node.path);
                self.collected.note(Note::new(NoteKind::Widened, what));
            }
            if node.path.ends_with(".py") {
                let roots = [path::parent(&node.path).into(), self.folder.clone()];
                self.reads_docstrings = true;
                guess_imports(text).for_each(|module| self.import(module, &roots, &roots));
            }
        }
    }

    /// Counts the files that some text names, from the job's folder or from `home`.
    fn scan(&mut self, text: &str, home: &str, Reading { finds_libraries, is_member }: Reading) {
        let (abstracted, folder) = (mentions::abstract_expansions(text), self.folder);
        let places = [self.place(folder), self.place(home)];
        let (mut previous, mut seen) = ("", FxHashSet::default());
        let lines = text.lines().map(str::trim).filter(|line| line.contains(' ') && line.contains('.'));
        let mut words = mentions::words(&abstracted).chain(lines).peekable();
        while let Some(word) = words.next() {
            if mentions::is_module(previous, word) {
                self.run_module(word, &[self.folder.clone(), "".into()], words.peek().copied());
            }
            let (is_sourced, first) =
                (finds_libraries && matches!(previous, "source" | "."), self.queue.len());
            let beside = word.strip_prefix(HOST).and_then(|rest| rest.strip_prefix('/')).filter(|name| {
                !home.is_empty()
                    && symbols::is_plain(name)
                    && !name.contains('/')
                    && self.files.node(&path::join(home, name)).is_some()
            });
            match beside.filter(|_| is_member) {
                _ if !seen.insert((word, is_sourced)) => {}
                Some(name) => {
                    self.collected.assume(
                        "in a folder that counts whole, `$DIR/NAME` is that folder's own file".to_owned(),
                    );
                    self.mention(name, &places[1..], false);
                }
                None => self.mention(word, &places, word.contains('/')),
            }
            for (node, granularity) in self.queue[first..].iter_mut().filter(|_| is_sourced) {
                if mentions::is_shell_name(&node.path) {
                    *granularity = Granularity::Library;
                }
            }
            previous = word;
        }
    }

    fn mention(&mut self, word: &str, folders: &[Folder], folders_too: bool) {
        let inside = word.starts_with('/').then(|| self.analyzer.assumed.mounted(word)).flatten();
        if !word.contains(char::is_alphanumeric)
            || word.len() > 512
            || (word.starts_with('/') && inside.is_none())
        {
            return;
        }
        let anywhere = word.starts_with(HOST) && word.contains('/');
        let top = &[("", Some(self.files.root()))];
        let (word, folders) = inside.as_deref().map_or((word, folders), |inside| (inside, top));
        for (folder, node) in if anywhere { top } else { folders } {
            // Most words are no paths, which their first component shows cheaply.
            let first = word.split('/').next().unwrap_or(word);
            if symbols::is_plain(word)
                && !matches!(first, "" | "." | "..")
                && node.is_some_and(|node| !self.files.has_child(node, first))
            {
                continue;
            }
            let joined = path::join(folder, word.trim_start_matches("./"));
            let nodes = if symbols::is_plain(word) {
                // The word may name a file to write, whose folder must exist.
                if word.contains('/') {
                    let above = self.files.node(path::parent(&joined));
                    above.into_iter().for_each(|folder| self.collected.need_folder(folder));
                }
                self.collected.find(self.files, &joined).into_iter().cloned().collect()
            } else if word.contains('/')
                && path::name(word).split('.').next().is_some_and(|stem| stem.contains(char::is_alphanumeric))
                || word.contains('/') && !word.starts_with(symbols::is_symbol)
            {
                let inexact =
                    joined.rsplit_once("../").map_or(joined.clone(), |(_, rest)| format!("{HOST}/{rest}"));
                self.files.matching(&inexact).to_vec()
            } else if word.contains('.') && !word.contains('/') {
                self.files.matching(&joined.replace(symbols::is_symbol, &WORD.to_string())).to_vec()
            } else {
                Vec::new()
            };
            // A folder that contains the scanned file is a place to look in, not something that is read whole.
            let counts = |node: &Arc<Node>| match node.kind {
                Kind::Folder => {
                    folders_too
                        && !anywhere
                        && !node.path.is_empty()
                        && !folders.iter().any(|(base, _)| path::below(base, &node.path).is_some())
                }
                // A recipe counts for a job that names it, and a hole at the end of a word names none.
                _ if self.analyzer.is_recipe(node) => recipe::is_yaml(word),
                _ => !self.analyzer.is_config(node) || symbols::is_plain(word),
            };
            // A name that is all holes stands for its folder's files, and they count as a folder's do.
            let is_any = path::name(word).chars().all(symbols::is_symbol);
            let granularity = if is_any { Granularity::Member } else { Granularity::Meaning };
            let assumed = &self.analyzer.assumed.not_read_whole;
            let is_spared = |node: &Node| {
                assumed.matches(&node.path)
                    && (node.kind == Kind::Folder
                        || !symbols::is_plain(word)
                        || self.analyzer.is_config(node))
            };
            let (spared, nodes): (Vec<_>, Vec<_>) =
                nodes.into_iter().filter(counts).partition(|node| is_spared(node));
            if !spared.is_empty() {
                self.collected.assume("no program reads all of what `not-read-whole` lists".to_owned());
            }
            self.queue.extend(nodes.into_iter().map(|node| (node, granularity.clone())));
        }
    }
}
