//! Everything that a requested file leads to: a Python file's imports, and the files that any text names.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node, path};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::collected::{Collected, Granularity, Request, RequestKind};
use crate::files::Files;
use crate::graph::{Hash, Level};
use crate::memo::Tracked;
use crate::python::{self, Module};
use crate::shell::Evaluator;
use crate::value::{self as symbols, HOST, WORD};
use crate::{Analyzer, Location, Note, NoteKind, mentions, recipe};

/// A use that comes from no location is the request itself.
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
    /// Imports that were not found, each with the folders that were tried.
    unresolved: BTreeMap<String, Vec<Arc<str>>>,
    /// Folders that may have been added to `sys.path`.
    added: BTreeSet<Arc<str>>,
    /// A folder that is not known has been.
    anywhere: bool,
}

/// A folder's path, and its node if the tree has one of exactly that path.
type Folder<'a> = (&'a str, Option<&'a Arc<Node>>);

/// What one file's text names. Many requests lead to the same few scripts.
pub struct Scanned {
    named: Vec<(Arc<str>, Granularity)>,
    unresolved: BTreeMap<String, Vec<Arc<str>>>,
    collected: Collected,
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
            unresolved: BTreeMap::new(),
            added: BTreeSet::new(),
            anywhere: false,
        }
    }

    fn enqueue(&mut self, request: &Request) {
        match &request.what {
            RequestKind::File(path, granularity) => {
                self.queue.extend(self.files.node(path).map(|node| (node.clone(), granularity.clone())))
            }
            RequestKind::Module(name, roots) => self.run_module(name, roots),
            RequestKind::Named(code) => self.scan(code, &request.folder),
        }
    }

    fn finish(mut self) -> Collected {
        let mut attributed = 0;
        loop {
            while !self.queue.is_empty() {
                for (node, _) in &self.queue[attributed..] {
                    self.parents.entry(node.path.clone()).or_insert_with(|| self.collected.location.clone());
                }
                let (node, granularity) = self.queue.pop().expect("it is not empty");
                attributed = self.queue.len();
                if self.seen.insert((node.path.clone(), granularity.clone())) {
                    let first = self.collected.uses.len();
                    self.collected.location = Some((node.path.clone(), 0));
                    self.visit(&node, granularity);
                    // What it names comes from it, and it comes from what named it.
                    for own in self.collected.uses[first..]
                        .iter_mut()
                        .filter(|own| own.of.path() == Some(&node.path))
                    {
                        own.from = self.parents[&node.path].clone();
                    }
                }
            }
            // What one file adds to `sys.path` holds for all, so imports that failed are tried there too.
            self.collected.location = None;
            for (module, roots) in self.unresolved.clone() {
                self.import_from_added(&module, &roots);
            }
            self.queue
                .retain(|(node, granularity)| !self.seen.contains(&(node.path.clone(), granularity.clone())));
            if self.queue.is_empty() {
                return self.collected;
            }
        }
    }

    /// The folders that words are looked for in.
    fn places<'p>(&mut self, folders: impl IntoIterator<Item = &'p str>) -> Vec<Folder<'p>>
    where
        'a: 'p,
    {
        let place =
            |folder: &'p str| (folder, self.files.node(folder).filter(|node| node.kind == Kind::Folder));
        folders.into_iter().map(place).collect()
    }

    fn scan_file(&mut self, node: &Node, text: &str) {
        let scanned = self.files.memoize(&self.analyzer.memo.scans, (&node.path, self.folder), || {
            let mut closure = Closure::new(self.files, self.folder);
            // The text comes from this read, which an entry must rest on too.
            _ = self.files.content(node);
            closure.scan(text, path::parent(&node.path));
            let named = closure
                .queue
                .into_iter()
                .map(|(node, granularity)| (node.path.clone(), granularity))
                .collect();
            Scanned { named, unresolved: closure.unresolved, collected: closure.collected }
        });
        for (path, granularity) in &scanned.named {
            self.queue.extend(self.files.node(path).map(|node| (node.clone(), granularity.clone())));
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
                        || granularity == Granularity::Copied && self.analyzer.is_recipe(file))
                };
                let files = self.files.files_under(node, false);
                self.files.hash_ahead(&files);
                self.queue
                    .extend(files.iter().filter(wanted).map(|&file| (file.clone(), Granularity::Member)));
            }
            Kind::Link => self.queue.extend(
                self.collected.find(self.files, &node.path).map(|target| (target.clone(), granularity)),
            ),
            Kind::Submodule => {
                let state =
                    self.collected.keep(self.files, node).and_then(|content| content.bytes.as_deref());
                self.collected.add(
                    node.path.clone(),
                    Level::Submodule(String::from_utf8_lossy(state.unwrap_or_default()).into()),
                );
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
        for own in &found.uses {
            match own.level {
                // The job's own evaluation may reach other commands of the same scripts, so these count whole.
                Level::Commands { .. } => {
                    let node = own.of.path().and_then(|path| self.files.node(path));
                    self.queue.extend(node.map(|node| (node.clone(), Granularity::Bytes)));
                }
                _ => self.collected.uses.push(own.clone()),
            }
        }
        found.requests.keys().for_each(|request| self.enqueue(request));
        self.collected.paths.extend_from_slice(&found.paths);
        found.notes.iter().for_each(|note| self.collected.note(note.clone()));
    }

    fn run_module(&mut self, name: &str, roots: &[Arc<str>]) {
        self.import(name, roots, roots);
        self.import(&format!("{name}.__main__"), roots, roots);
    }

    fn file(&mut self, node: &Arc<Node>, granularity: Granularity) {
        self.collected.has_untracked |= self.files.may_be_leftover(node);
        let member = granularity == Granularity::Member;
        // A config names the files of every job, not of this one.
        if self.analyzer.is_config(node) || member && !self.files.may_be_code(node) {
            return self.collected.count_bytes(self.files, node);
        }
        let Some(content) = self.collected.keep(self.files, node) else { return };
        let by_bytes = (member || granularity == Granularity::Bytes) && !self.analyzer.is_recipe(node);
        let hash = |digest| Hash { digest, executable: content.executable };
        let mut understood = false;
        if matches!(granularity, Granularity::Python(_)) || node.path.ends_with(".py") {
            if let Some(module) = self.files.python(node) {
                let roots = if let Granularity::Python(roots) = &granularity {
                    roots.clone()
                } else {
                    vec![path::parent(&node.path).into(), self.folder.clone()]
                };
                if !by_bytes {
                    self.collected.add(node.path.clone(), Level::Python(hash(module.digest)));
                }
                self.imports(node, &module, &roots, member);
                if !member {
                    let queued = self.queue.len();
                    self.python_data(node, &module, &roots);
                    let is_started = |(named, granularity): &&(Arc<Node>, Granularity)| {
                        module.spawns
                            && *granularity == Granularity::Meaning
                            && mentions::is_shell_name(&named.path)
                    };
                    let scripts: Vec<_> = self.queue[queued..]
                        .iter()
                        .filter(is_started)
                        .map(|(script, _)| (script.clone(), Granularity::Started))
                        .collect();
                    self.queue.extend(scripts);
                }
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
                    let (selector, meaning) = (selector.map(Arc::from), hash(recipe.digest));
                    self.collected.add(node.path.clone(), Level::Yaml { selector, meaning });
                }
                let commands = recipe.commands.iter().filter(|_| !followed && !self.analyzer.is_recipe(node));
                if !member {
                    let lines: Vec<_> = recipe.texts.iter().chain(commands).map(String::as_str).collect();
                    self.scan(&lines.join("\n"), path::parent(&node.path));
                }
                understood = true;
            }
        }
        if by_bytes || !understood {
            self.collected.add(node.path.clone(), Level::Bytes(hash(content.digest)));
        }
        let prose = [".md", ".rst", ".html", ".patch", ".diff"]
            .iter()
            .any(|extension| node.path.ends_with(extension));
        if let Some(text) = content
            .bytes
            .as_deref()
            .filter(|_| !understood && !prose)
            .and_then(|bytes| str::from_utf8(bytes).ok())
            .filter(|text| !member || mentions::is_code(&node.path, text))
        {
            self.scan_file(node, text);
            if node.path.ends_with(".py") {
                let roots = [path::parent(&node.path).into(), self.folder.clone()];
                python::guess_imports(text).for_each(|module| self.import(module, &roots, &roots));
            }
        }
    }

    /// Counts the files that some text names, from the job's folder or from `home`.
    fn scan(&mut self, text: &str, home: &str) {
        let (abstracted, places) = (mentions::abstract_expansions(text), self.places([&**self.folder, home]));
        let (mut previous, mut seen) = ("", FxHashSet::default());
        for word in mentions::words(&abstracted)
            .chain(text.lines().map(str::trim).filter(|line| line.contains(' ') && line.contains('.')))
        {
            if mentions::is_module(previous, word) {
                let roots = [self.folder.clone(), "".into()];
                self.import(word, &roots, &roots);
            }
            if seen.insert(word) {
                self.mention(word, &places, word.contains('/'));
            }
            previous = word;
        }
    }

    fn mention(&mut self, word: &str, folders: &[Folder], folders_too: bool) {
        let mounts = &self.analyzer.assumed.mounts;
        let inside = |word| mounts.iter().find_map(|mount| path::below(word, mount.trim_end_matches('/')));
        if !word.contains(char::is_alphanumeric)
            || word.len() > 512
            || (word.starts_with('/') && inside(word).is_none())
        {
            return;
        }
        let anywhere = word.starts_with(HOST) && word.contains('/');
        let top = &[("", Some(self.files.root()))];
        let (word, folders) = inside(word).map_or((word, folders), |inside| (inside, top));
        for (folder, node) in if anywhere { top } else { folders } {
            // Most words are no paths, and their first name tells.
            let first = word.split('/').next().unwrap_or(word);
            if symbols::is_plain(word)
                && !matches!(first, "" | "." | "..")
                && node.is_some_and(|node| !self.files.has_child(node, first))
            {
                continue;
            }
            let joined = path::join(folder, word.trim_start_matches("./"));
            let nodes = if symbols::is_plain(word) {
                // It may be a file to write, whose folder must be there.
                if word.contains('/') {
                    let above = self
                        .files
                        .node(path::parent(&joined))
                        .filter(|node| node.kind == Kind::Folder && !node.path.is_empty());
                    self.collected.paths.extend(above.map(|node| node.path.clone()));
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
            // A folder above the text's own is where it looks for things, not something that it reads.
            let counts = |node: &Arc<Node>| match node.kind {
                Kind::Folder => {
                    folders_too
                        && !anywhere
                        && !node.path.is_empty()
                        && !folders.iter().any(|(own, _)| path::below(own, &node.path).is_some())
                }
                // A recipe counts for a job that names it, and a hole at the end of a word names none.
                _ if self.analyzer.is_recipe(node) => recipe::is_yaml(word),
                _ => !self.analyzer.is_config(node) || symbols::is_plain(word),
            };
            // A name that is all holes stands for its folder's files, and they count as a folder's do.
            let granularity = if path::name(word).chars().all(symbols::is_symbol) {
                Granularity::Member
            } else {
                Granularity::Meaning
            };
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

    fn imports(&mut self, node: &Node, module: &Module, roots: &[Arc<str>], member: bool) {
        let queued = self.queue.len();
        if module.edits_path && !member {
            self.add_import_folders(node, module);
        }
        for import in &module.imports {
            let package: Vec<Arc<str>> = path::ancestors(&node.path)
                .nth((import.level as usize).wrapping_sub(1))
                .map(Arc::from)
                .into_iter()
                .collect();
            let from = if import.level == 0 { roots } else { &package };
            self.import(&import.module, from, roots);
            // `from . import x` runs the package itself.
            for own in package
                .iter()
                .filter_map(|folder| self.collected.find(self.files, &path::join(folder, "__init__.py")))
            {
                self.queue.push((own.clone(), Granularity::Python(roots.to_vec())));
            }
            for name in &import.names {
                let submodule = if name == "*" { WORD.to_string() } else { name.clone() };
                self.import(&format!("{}.{submodule}", import.module), from, roots);
            }
        }
        if member {
            self.queue[queued..].iter_mut().for_each(|(_, granularity)| *granularity = Granularity::Member);
        }
    }

    /// What a Python file's literals name, and what it may import by a computed name.
    fn python_data(&mut self, node: &Node, module: &Module, roots: &[Arc<str>]) {
        let home = path::parent(&node.path);
        let folders = self.places([&**self.folder].into_iter().chain(path::ancestors(&node.path)));
        for literal in &module.literals {
            self.mention(literal, &folders, true);
            if literal.contains(mentions::is_separator) {
                self.scan(literal, home);
            }
        }
        let below = module.globs.iter().map(|glob| path::join(self.folder, glob));
        for glob in below
            .chain(module.lists_own_folder.then(|| path::join(home, &HOST.to_string())))
            .collect::<Vec<_>>()
        {
            let files = self.files.matching(&glob);
            self.queue.extend(files.iter().map(|file| (file.clone(), Granularity::Member)));
        }
        if module.dynamic {
            let is_package =
                |folder: &&str| self.collected.find(self.files, &path::join(folder, "__init__.py")).is_some();
            let top = path::ancestors(&node.path).take_while(is_package).last().unwrap_or(home);
            let what = format!(
                "all Python below {}, because {} imports by a computed name",
                if top.is_empty() { "the workspace" } else { top },
                node.path
            );
            self.collected.note(Note::new(NoteKind::Widened, what));
            let files = self.files.matching(&path::join(top, &format!("{HOST}.py")));
            self.queue.extend(files.iter().map(|file| (file.clone(), Granularity::Python(roots.to_vec()))));
        }
    }

    /// Imports a dotted name from each folder of `from` that has it, with its packages' `__init__.py`.
    fn import(&mut self, module: &str, from: &[Arc<str>], roots: &[Arc<str>]) {
        let mut resolved = false;
        for root in from {
            let mut at = root.to_string();
            for name in module.split('.').filter(|name| !name.is_empty()) {
                let package = path::join(&at, name);
                for candidate in [format!("{package}.py"), path::join(&package, "__init__.py")] {
                    let files = match symbols::is_plain(&candidate) {
                        true => self.collected.find(self.files, &candidate).into_iter().cloned().collect(),
                        false => self.files.matching(&candidate).to_vec(),
                    };
                    resolved |= !files.is_empty();
                    self.queue
                        .extend(files.into_iter().map(|file| (file, Granularity::Python(roots.to_vec()))));
                }
                at = package;
            }
        }
        if !resolved && std::ptr::eq(from, roots) {
            self.unresolved.entry(module.to_owned()).or_insert_with(|| roots.to_vec());
        }
    }

    /// The folders that a file may add to `sys.path`: those above it, and those that its literals name.
    fn add_import_folders(&mut self, node: &Node, module: &Module) {
        let mut folders: Vec<String> =
            path::ancestors(&node.path).chain([&**self.folder]).map(str::to_owned).collect();
        let above = folders.len();
        let names: Vec<_> = module
            .literals
            .iter()
            .filter(|literal| symbols::is_plain(literal) && !literal.contains(char::is_whitespace))
            .collect();
        let mut next = 0;
        while let Some(folder) = folders.get(next).cloned() {
            for name in &names {
                let found = self
                    .collected
                    .find(self.files, &path::join(&folder, name))
                    .filter(|found| found.kind == Kind::Folder);
                folders.extend(
                    found.map(|found| found.path.to_string()).filter(|found| !folders.contains(found)),
                );
            }
            next += 1;
        }
        self.anywhere |= !module.finds_itself && folders.len() == above;
        self.added.extend(folders.into_iter().map(Arc::from));
    }

    fn import_from_added(&mut self, module: &str, roots: &[Arc<str>]) {
        let top = module.split('.').next().unwrap_or(module);
        let mut folders = self.added.clone();
        for ending in
            [format!("{top}.py"), format!("{top}/__init__.py")].into_iter().filter(|_| self.anywhere)
        {
            let found = self.files.matching(&format!("{HOST}/{ending}"));
            folders.extend(
                found
                    .iter()
                    .filter_map(|node| Some(node.path.strip_suffix(&ending)?.trim_end_matches('/').into())),
            );
        }
        self.import(module, &Vec::from_iter(folders), roots);
    }
}
