//! Follows Python: a module's imports and literals, and the definitions that reached code refers to.

use std::collections::BTreeSet;
use std::sync::Arc;

use ixbuild_core::manifest::MODULE_BODY;
use ixbuild_core::tree::{Kind, Node, path};

use super::Closure;
use crate::collected::Granularity;
use crate::graph::{Hash, Level, Use, Vertex};
use crate::python::{Facts, Module};
use crate::value::{self as symbols, HOST, WORD};
use crate::{Note, NoteKind, mentions};

/// A Python file that the closure has come to.
pub(super) struct Loaded {
    node: Arc<Node>,
    module: Arc<Module>,
    roots: Vec<Arc<str>>,
    /// If it is run with one that is known.
    first_argument: Option<String>,
    executable: bool,
    /// All of it counts, docstrings too.
    is_whole: bool,
    /// It counts by its bytes, and so needs no entry here.
    is_hashed: bool,
    /// For its body and then each definition: whether that is reached.
    reached: Vec<bool>,
    /// Those of all that is reached, and whether they have yet to be followed.
    facts: Facts,
    has_grown: bool,
}

impl Loaded {
    /// Whether it may add to a table that another file takes modules from.
    fn may_extend_table_of(&self, other: &Self) -> bool {
        let is_named = |table: &String| {
            !self.module.only_read.contains(table)
                && self.module.units().any(|unit| unit.references.names.contains(table))
        };
        self.node.path != other.node.path && other.facts.tables.iter().any(is_named)
    }
}

impl Closure<'_, '_> {
    /// Only a file that Python itself runs or imports counts by less than all of it.
    pub(super) fn load(
        &mut self,
        node: &Arc<Node>,
        module: Arc<Module>,
        granularity: &Granularity,
        executable: bool,
    ) {
        let (roots, first_argument, is_whole) = match granularity {
            Granularity::Python(roots) => (roots.clone(), None, false),
            Granularity::Subcommand(roots, first) => (roots.clone(), Some(first.clone()), false),
            _ => (vec![path::parent(&node.path).into(), self.folder.clone()], None, true),
        };
        // A file that knows where it lies, and starts programs, may start itself with another subcommand.
        let has = |fact: fn(&Facts) -> bool| module.units().any(|unit| fact(&unit.facts));
        let first_argument =
            first_argument.filter(|_| !(has(|own| own.finds_itself) && has(|own| own.spawns)));
        if *granularity == Granularity::Member {
            return module.units().for_each(|unit| self.imports(node, &unit.facts, &roots, true));
        }
        self.python.push(Loaded {
            is_whole,
            first_argument,
            is_hashed: *granularity == Granularity::Bytes,
            reached: vec![false; module.definitions.len() + 1],
            facts: Facts::default(),
            has_grown: false,
            node: node.clone(),
            module,
            roots,
            executable,
        });
    }

    /// Reaches what the code so far refers to, and follows that. Says whether there was any.
    pub(super) fn reach_definitions(&mut self) -> bool {
        let mut all = std::mem::take(&mut self.python);
        while all.iter_mut().map(|file| self.reach(file)).filter(|&has_grown| has_grown).count() > 0 {}
        for index in 0..all.len() {
            let Facts { dynamic, tables, .. } = &all[index].facts;
            if !dynamic
                && !tables.is_empty()
                && all.iter().any(|other| other.may_extend_table_of(&all[index]))
            {
                all[index].facts.dynamic = true;
                all[index].has_grown = true;
            }
        }
        let has_grown = all.iter().any(|file| file.has_grown);
        for file in all.iter_mut().filter(|file| file.has_grown) {
            file.has_grown = false;
            self.follow(file);
        }
        self.python = all;
        has_grown
    }

    /// Says whether more of the file is reached than before.
    fn reach(&mut self, file: &mut Loaded) -> bool {
        self.references.follow_aliases();
        file.is_whole |= self.references.reflects || self.references.hands_on(&file.node.path);
        let mut has_grown = false;
        let names = [None].into_iter().chain(file.module.definitions.keys().map(Some));
        for ((name, unit), is_reached) in names.zip(file.module.units()).zip(&mut file.reached) {
            if !*is_reached && (file.is_whole || name.is_none_or(|name| self.references.names.contains(name)))
            {
                *is_reached = true;
                has_grown = true;
                file.facts.absorb(&unit.facts);
                if let Some(first) = &file.first_argument
                    && file.facts.keep_subcommand(first)
                {
                    self.collected
                        .assume(format!("no other code changes the arguments of {}", file.node.path));
                }
                file.is_whole |= unit.references.reflects_on_file || unit.facts.reads_itself;
                self.references.absorb(&unit.references);
                let objects = file.facts.imports.iter().filter_map(|import| import.object.as_deref());
                let loaded = unit.facts.loaded_files.iter().map(|name| name.trim_end_matches(".py"));
                objects.chain(loaded).for_each(|module| _ = self.references.hand_over(module));
                let bound = unit.facts.imports.iter().filter_map(|import| import.also_binds(&file.node.path));
                self.references.imported.extend(bound.map(str::to_owned));
            }
        }
        // What it imports with `*` is among its own names.
        let stars = file.facts.imports.iter().filter(|import| file.is_whole && import.names == ["*"]);
        for import in stars {
            has_grown |= self.references.hand_over(import.module.rsplit('.').next().unwrap_or_default());
        }
        file.has_grown |= has_grown;
        has_grown
    }

    fn follow(&mut self, Loaded { node, facts, roots, .. }: &Loaded) {
        self.collected.location = Some((node.path.clone(), 0));
        self.references.reflects |= facts.dynamic;
        let first = self.queue.len();
        self.imports(node, facts, roots, false);
        let named = self.queue.len();
        self.python_data(node, facts);
        // What a chosen file names is its own, like the data beside a setup script.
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

    /// Adds a use for each unit that has been reached.
    pub(super) fn count_python(&mut self) {
        for file in std::mem::take(&mut self.python).into_iter().filter(|file| !file.is_hashed) {
            let Loaded { node, module, reached, executable, .. } = &file;
            let mut units = vec![(None, module.digest)];
            if !file.is_whole {
                let names = [MODULE_BODY].into_iter().chain(module.definitions.keys().map(String::as_str));
                let code = names.zip(module.units()).zip(reached).filter(|(_, is_reached)| **is_reached);
                units = code.map(|((name, unit), _)| (Some(Arc::from(name)), unit.digest)).collect();
                let seen =
                    module.docstrings.iter().filter(|(name, _)| self.references.objects.contains(*name));
                units.extend(seen.map(|(name, &digest)| (Some(format!("{name}.__doc__").into()), digest)));
                if reached.contains(&false) {
                    self.collected.assume(
                        "no library calls a Python function that the job's own code does not name".to_owned(),
                    );
                }
            }
            self.collected.uses.extend(units.into_iter().map(|(unit, digest)| Use {
                from: self.parents[&node.path].clone(),
                of: Vertex::Path(node.path.clone()),
                level: Level::Python { unit, meaning: Hash { digest, executable: *executable } },
            }));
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

    /// What a Python file's literals name.
    fn python_data(&mut self, node: &Node, module: &Facts) {
        let home = path::parent(&node.path);
        let folders = self.places([&**self.folder].into_iter().chain(path::ancestors(&node.path)));
        for literal in BTreeSet::from_iter(&module.literals) {
            self.mention(literal, &folders, true);
            if literal.contains(mentions::is_separator) {
                self.scan(literal, home, super::Reading::default());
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
    }

    /// What it may import by a path, or by a computed name.
    fn computed_imports(&mut self, node: &Node, module: &Facts, roots: &[Arc<str>]) {
        for name in &module.loaded_files {
            let files = self.files.matching(&format!("{HOST}/{name}"));
            self.queue.extend(files.iter().map(|file| (file.clone(), Granularity::Python(roots.to_vec()))));
        }
        if module.dynamic {
            let home = path::parent(&node.path);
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
    fn add_import_folders(&mut self, node: &Node, module: &Facts) {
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

    pub(super) fn import_from_added(&mut self, module: &str, roots: &[Arc<str>]) {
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
