//! Follows Python: a module's imports and literals, and the modules that it may load by a computed name.

use std::collections::BTreeSet;
use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node, path};
use rustc_hash::FxHashSet;

use super::Closure;
use crate::collected::Granularity;
use crate::graph::{Hash, Level, Use, Vertex};
use crate::mentions;
use crate::notes::{Note, NoteKind};
use crate::python::{Facts, Module};
use crate::value::{self as symbols, HOST, WORD};

/// A Python file that the closure has come to.
pub(super) struct Loaded {
    node: Arc<Node>,
    module: Arc<Module>,
    roots: Vec<Arc<str>>,
    executable: bool,
    /// The file may be read as text, so its docstrings count too.
    is_whole: bool,
    /// The file counts by its bytes, and so needs no entry for its meaning.
    is_hashed: bool,
    /// The module's facts, without the imports of subcommands that it is not run with.
    facts: Facts,
    is_followed: bool,
}

impl Loaded {
    /// Whether this file may add to a dictionary from which `other` takes the names of modules to import.
    fn may_extend_table_of(&self, other: &Self) -> bool {
        let is_named =
            |table: &String| !self.module.only_read.contains(table) && self.module.names.all.contains(table);
        self.node.path != other.node.path && other.facts.tables.iter().any(is_named)
    }
}

impl<'a> Closure<'_, 'a> {
    fn init_of(&mut self, folder: &str) -> Option<&'a Arc<Node>> {
        self.collected.find(self.files, &path::join(folder, "__init__.py"))
    }

    pub(super) fn load(
        &mut self,
        node: &Arc<Node>,
        module: Arc<Module>,
        granularity: &Granularity,
        executable: bool,
    ) {
        let (roots, first_argument, is_whole) = match granularity {
            Granularity::Python(roots) => (roots.clone(), None, false),
            Granularity::Subcommand(roots, first) => (roots.clone(), Some(first), false),
            _ => (vec![path::parent(&node.path).into(), self.folder.clone()], None, true),
        };
        if *granularity == Granularity::Member {
            return self.imports(node, &module.facts, &roots, true);
        }
        let mut facts = module.facts.clone();
        // A file that uses `__file__` and starts programs may start itself with another subcommand.
        let first_argument = first_argument.filter(|_| !(facts.finds_itself && facts.spawns));
        if first_argument.is_some_and(|first| facts.keep_subcommand(first)) {
            self.collected.assume(format!("no other code changes the arguments of {}", node.path));
        }
        self.python.push(Loaded {
            is_hashed: *granularity == Granularity::Bytes,
            is_followed: false,
            node: node.clone(),
            is_whole,
            facts,
            module,
            roots,
            executable,
        });
    }

    /// Follows the modules that have been loaded since the last call. Returns whether there were any.
    pub(super) fn follow_modules(&mut self) -> bool {
        let mut all = std::mem::take(&mut self.python);
        for index in 0..all.len() {
            let Facts { dynamic, tables, .. } = &all[index].facts;
            if !dynamic && !tables.is_empty() && all.iter().any(|file| file.may_extend_table_of(&all[index]))
            {
                all[index].facts.dynamic = true;
                all[index].is_followed = false;
            }
        }
        let has_new = all.iter().any(|file| !file.is_followed);
        for file in all.iter_mut().filter(|file| !file.is_followed) {
            file.is_followed = true;
            self.follow(file);
        }
        self.python = all;
        has_new
    }

    fn follow(&mut self, Loaded { node, facts, roots, .. }: &Loaded) {
        self.collected.location = Some((node.path.clone(), 0));
        let first = self.queue.len();
        self.imports(node, facts, roots, false);
        let named = self.queue.len();
        self.python_data(node, facts);
        // Only a chosen file may lead to other chosen files, as a setup script does to the data beside it.
        let chooses = !self.analyzer.is_chosen(&node.path);
        let chosen =
            self.queue.extract_if(named.., |(file, _)| chooses && self.analyzer.is_chosen(&file.path));
        if chosen.count() > 0 {
            self.collected.assume("of the files that `chosen` lists, it reads only its own".to_owned());
        }
        self.computed_imports(node, facts, roots);
        let is_started = |(file, granularity): &&(Arc<Node>, Granularity)| {
            facts.spawns && *granularity == Granularity::Meaning && mentions::is_shell_name(&file.path)
        };
        let scripts = self.queue[named..].iter().filter(is_started);
        let scripts: Vec<_> = scripts.map(|(script, _)| (script.clone(), Granularity::Started)).collect();
        self.queue.extend(scripts);
        self.attribute(first);
    }

    /// Adds a use for each module that has been loaded.
    pub(super) fn count_python(&mut self) {
        let names = || self.python.iter().map(|file| &file.module.names);
        let reads_all = self.reads_docstrings || names().any(|names| names.may_read_any_docstring());
        let objects: FxHashSet<&str> = names().flat_map(|names| &names.objects).map(String::as_str).collect();
        for file in self.python.iter().filter(|file| !file.is_hashed) {
            let digest = file.module.digest(|name| reads_all || file.is_whole || objects.contains(name));
            self.collected.uses.push(Use::new(
                self.parents[&file.node.path].clone(),
                Vertex::Path(file.node.path.clone()),
                Level::Python(Hash { digest, executable: file.executable }),
            ));
        }
    }

    fn imports(&mut self, node: &Node, module: &Facts, roots: &[Arc<str>], member: bool) {
        let queued = self.queue.len();
        if module.edits_path && !member {
            self.add_import_folders(node, module);
        }
        for (name, first_argument) in &module.modules_run {
            self.run_module(name, roots, first_argument.as_deref());
        }
        for import in &module.imports {
            let package = path::ancestors(&node.path).nth((import.level as usize).wrapping_sub(1));
            let package: Vec<Arc<str>> = package.map(Arc::from).into_iter().collect();
            let from = if import.level == 0 { roots } else { &package };
            self.import(&import.module, from, roots);
            // `from . import x` runs the package itself.
            if let Some(init) = package.first().and_then(|folder| self.init_of(folder)) {
                self.queue.push((init.clone(), Granularity::Python(roots.to_vec())));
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

    /// Queues the files that a Python file's literals and globs name.
    fn python_data(&mut self, node: &Node, module: &Facts) {
        let home = path::parent(&node.path);
        let folders = [&**self.folder].into_iter().chain(path::ancestors(&node.path));
        let folders = Vec::from_iter(folders.map(|folder| self.place(folder)));
        for literal in BTreeSet::from_iter(&module.literals) {
            self.mention(literal, &folders, true);
            if literal.contains(mentions::is_separator) {
                self.scan(literal, home, super::Reading::default());
            }
        }
        let below = module.globs.iter().map(|glob| path::join(self.folder, glob));
        let beside = module.lists_own_folder.then(|| path::join(home, &HOST.to_string()));
        for glob in below.chain(beside) {
            let files = self.files.matching(&glob);
            self.queue.extend(files.iter().map(|file| (file.clone(), Granularity::Member)));
        }
    }

    /// Queues the files that a module may import by a path, or by a computed name.
    fn computed_imports(&mut self, node: &Node, module: &Facts, roots: &[Arc<str>]) {
        for name in &module.loaded_files {
            let files = self.files.matching(&format!("{HOST}/{name}"));
            self.queue.extend(files.iter().map(|file| (file.clone(), Granularity::Python(roots.to_vec()))));
        }
        if module.dynamic {
            let home = path::parent(&node.path);
            let is_package = |folder: &&str| self.init_of(folder).is_some();
            let top = path::ancestors(&node.path).take_while(is_package).last().unwrap_or(home);
            let shown = if top.is_empty() { "the workspace" } else { top };
            let what = format!("all Python below {shown}, because {} imports by a computed name", node.path);
            self.collected.note(Note::new(NoteKind::Widened, what));
            let files = self.files.matching(&path::join(top, &format!("{HOST}.py")));
            self.guess(files.iter().map(|file| (file.clone(), Granularity::Python(roots.to_vec()))));
        }
    }

    /// `python -m NAME`.
    pub(super) fn run_module(&mut self, name: &str, roots: &[Arc<str>], first_argument: Option<&str>) {
        let first = self.queue.len();
        self.import(name, roots, roots);
        self.import(&format!("{name}.__main__"), roots, roots);
        let Some(argument) = first_argument else { return };
        for (_, granularity) in
            self.queue[first..].iter_mut().filter(|(file, _)| !file.path.ends_with("__init__.py"))
        {
            *granularity = Granularity::Subcommand(roots.to_vec(), argument.to_owned());
        }
    }

    /// Imports a dotted name from each folder of `from` that has it, with its packages' `__init__.py`.
    pub(super) fn import(&mut self, module: &str, from: &[Arc<str>], roots: &[Arc<str>]) {
        let mut resolved = false;
        for root in from {
            let mut at = root.to_string();
            for name in module.split('.').filter(|name| !name.is_empty()) {
                let package = path::join(&at, name);
                for candidate in [format!("{package}.py"), path::join(&package, "__init__.py")] {
                    let files = match symbols::is_plain(&candidate) {
                        true => self.collected.find(self.files, &candidate).into_iter().cloned().collect(),
                        false => {
                            let mut files = self.files.matching(&candidate).to_vec();
                            files.retain(|file| !self.analyzer.is_chosen(&file.path));
                            files
                        }
                    };
                    resolved |= !files.is_empty();
                    let files = files.into_iter().map(|file| (file, Granularity::Python(roots.to_vec())));
                    if symbols::is_plain(&candidate) { self.queue.extend(files) } else { self.guess(files) }
                }
                at = package;
            }
        }
        if !resolved && std::ptr::eq(from, roots) {
            self.unresolved.entry(module.to_owned()).or_insert_with(|| roots.to_vec());
        }
    }

    /// The folders that a file may add to `sys.path`: those above it, and those that its literals name.
    fn add_import_folders(&mut self, node: &Node, module: &Facts) {
        let mut folders: Vec<String> =
            path::ancestors(&node.path).chain([&**self.folder]).map(str::to_owned).collect();
        let above = folders.len();
        let is_name = |text: &&String| symbols::is_plain(text) && !text.contains(char::is_whitespace);
        let (names, mut next) = (Vec::from_iter(module.literals.iter().filter(is_name)), 0);
        while let Some(folder) = folders.get(next).cloned() {
            for name in &names {
                if let Some(found) = self.collected.find(self.files, &path::join(&folder, name))
                    && found.kind == Kind::Folder
                    && !folders.iter().any(|known| **known == *found.path)
                {
                    folders.push(found.path.to_string());
                }
            }
            next += 1;
        }
        self.anywhere |= !module.finds_itself && folders.len() == above;
        self.added.extend(folders.into_iter().map(Arc::from));
    }

    pub(super) fn import_from_added(&mut self, module: &str, roots: &[Arc<str>]) {
        let top = module.split('.').next().unwrap_or(module);
        let mut folders = self.added.clone();
        for ending in
            [format!("{top}.py"), format!("{top}/__init__.py")].into_iter().filter(|_| self.anywhere)
        {
            let found = self.files.matching(&format!("{HOST}/{ending}"));
            let holders = found.iter().filter_map(|node| node.path.strip_suffix(&ending));
            folders.extend(holders.map(|folder| folder.trim_end_matches('/').into()));
        }
        self.import(module, &Vec::from_iter(folders), roots);
    }
}
