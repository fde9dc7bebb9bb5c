//! From the paths in a script to the files of the workspace, through folders, mounts and copies.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Machine;
use super::pattern::{self, Pattern};
use super::symbols::{
    self, COMPUTED, HOST, MANY, OUTSIDE, Text, Truth, WORD, WORKSPACE, bare, hole, is_symbol,
};
use crate::deps::found::{How, Missing, NoteKind};
use crate::deps::mentions;
use crate::manifest::{Entry, Section};
use crate::tree::{Kind, Node, path};

/// Why a path is looked up, which decides how far a hole in it widens and how a file there counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    /// It is run or sourced.
    Executed,
    /// A text tool or a redirection reads it.
    Read,
    /// A tool reads all below it.
    Searched,
    /// It is a whole argument of some program.
    Argument,
    /// It is a word inside some text.
    Named,
    /// It is in a program's environment.
    Environment,
    /// Only its existence is asked. It counts by content unless something else makes it count.
    Tested,
}

/// What running a path may run.
pub(super) enum Target {
    /// `altered` if the job may have written to it.
    File {
        node: Arc<Node>,
        name: Text,
        altered: bool,
    },
    Missing,
    Unknown(Text),
}

struct Copy {
    to: String,
    from: Arc<Node>,
    /// Its files count already.
    taken: bool,
}

/// Where paths can lead from one folder, with these mounts and this many copies.
struct View {
    folder: Text,
    mounts: std::rc::Rc<[(String, String)]>,
    copies: usize,
    /// The workspace's folders that it may be, unless it could be anywhere.
    folders: Option<Vec<Arc<Node>>>,
    /// The first names of the copies below it.
    copied: Vec<String>,
    /// The first names of the absolute paths that lead into the workspace.
    tops: Vec<String>,
    /// For each text that has been counted from here, a bit for each usage.
    counted: FxHashMap<Box<str>, Counted>,
}

#[derive(Clone, Copy, Default)]
struct Counted {
    as_path: u8,
    named_something: u8,
    as_argument: u8,
}

/// What the job may have done to its files so far. It only grows.
#[derive(Default)]
pub(super) struct Disk {
    /// Rises with every change.
    pub version: usize,
    /// A program has run that could have made any file.
    stirred: bool,
    /// Absolute paths that may have been written, or removed.
    changed: FxHashSet<String>,
    /// Those with holes that still single files out, each with the text after its last hole.
    changed_like: Vec<(String, String)>,
    /// The last names of paths that programs were given, and may have made.
    named: FxHashSet<Box<str>>,
    copies: Vec<Copy>,
    views: Vec<View>,
    /// Scripts that are absent, each with whether the job needs it.
    missing: Vec<(Missing, bool)>,
    /// What descriptors other than 0 may read.
    pub opened: Text,
    /// Folders that the shell has left.
    pub visited: Vec<Text>,
    /// The mounts of every container so far.
    pub mounts: Vec<(String, String)>,
}

impl Disk {
    pub fn stir(&mut self) {
        self.version += usize::from(!self.stirred);
        self.stirred = true;
    }

    pub fn copies(&self) -> usize {
        self.copies.len()
    }

    /// The job is sure to fail here, so the last script that it looked for in vain was needed.
    pub fn fail(&mut self) {
        if let Some((_, needed)) = self.missing.last_mut() {
            *needed = true;
        }
    }

    fn may_have_changed(&self, absolute: &str) -> bool {
        let name = inner(absolute);
        let covers = |(vague, end): &(String, String)| name.ends_with(end) && pattern::fits(vague, name);
        self.changed.contains(absolute)
            || path::ancestors(absolute).any(|folder| self.changed.contains(folder))
            || self.changed_like.iter().any(covers)
    }
}

/// An absolute path as one from the workspace, if it lies there.
fn inside(absolute: &str) -> Option<&str> {
    path::below(absolute, WORKSPACE).map(|rest| rest.trim_start_matches('/'))
}

/// As [`inside`], but a path that lies elsewhere stays as it is.
fn inner(absolute: &str) -> &str {
    inside(absolute).unwrap_or(absolute)
}

/// Whether a path with holes says enough to single files out: more than an extension.
fn is_distinct(vague: &str) -> bool {
    let stem = vague
        .rsplit_once('.')
        .filter(|(_, extension)| !extension.contains('/'))
        .map_or(vague, |(stem, _)| stem);
    stem.contains(char::is_alphanumeric)
}

/// Drops `.`, `..` and doubled slashes, by the text alone.
fn tidy(absolute: &str) -> String {
    let mut names: Vec<&str> = Vec::new();
    for name in absolute.split('/').filter(|name| !matches!(*name, "" | ".")) {
        match names.last() {
            Some(last)
                if name == ".."
                    && *last != ".."
                    && !last.contains([HOST, COMPUTED])
                    && *last != &WORKSPACE[1..] =>
            {
                _ = names.pop()
            }
            _ => names.push(name),
        }
    }
    [if absolute.starts_with('/') { "/" } else { "" }, &names.join("/")].concat()
}

impl Machine<'_> {
    /// Every absolute path that a text without choices can be, as the host sees it.
    pub(super) fn absolute(&mut self, text: &str) -> Vec<String> {
        let whole = if text.starts_with(['/', HOST, COMPUTED]) {
            vec![text.to_owned()]
        } else if self.state.folder.strip_prefix(WORKSPACE).is_some_and(symbols::is_plain) {
            return vec![[&self.state.folder, "/", text].concat()];
        } else {
            self.memory
                .symbols
                .options(&self.state.folder)
                .iter()
                .map(|folder| [folder, "/", text].concat())
                .collect()
        };
        let mut paths = Vec::with_capacity(whole.len());
        for absolute in whole {
            let mounted = self
                .process
                .mounts
                .iter()
                .filter_map(|(inside, host)| Some((inside.len(), host, path::below(&absolute, inside)?)));
            let host =
                mounted.max_by_key(|&(length, ..)| length).map(|(_, host, rest)| format!("{host}/{rest}"));
            let assumed = self
                .analyzer
                .assumed
                .mounts
                .iter()
                .find_map(|mount| path::below(&absolute, mount.trim_end_matches('/')));
            let assumed = assumed.map(|rest| format!("{WORKSPACE}/{rest}"));
            paths.push(
                host.clone()
                    .filter(|host| host.starts_with(WORKSPACE))
                    .or(assumed)
                    .or(host)
                    .unwrap_or(absolute),
            );
        }
        paths
    }

    /// The current folder, if it is a known one of the workspace, and else the workspace.
    pub(super) fn home_folder(&mut self) -> Arc<str> {
        if &*self.state.folder == WORKSPACE {
            return self.analyzer.tree.root().path.clone();
        }
        let folders = self.absolute(".");
        let known =
            |absolute: &String| Some(self.analyzer.tree.resolve(inside(absolute)?).node?.path.clone());
        folders.iter().find_map(known).unwrap_or_default()
    }

    /// The workspace paths whose content an absolute path may have: itself, and what was copied there.
    fn sources(&self, absolute: &str) -> Vec<String> {
        let mut sources = Vec::new();
        match inside(absolute) {
            Some(inside) => sources.push(inside.to_owned()),
            None => sources.extend(
                Some(absolute.strip_prefix('/').unwrap_or(absolute))
                    .filter(|rest| rest.starts_with([HOST, COMPUTED]))
                    .map(|rest| format!("/{rest}")),
            ),
        }
        if !self.disk.copies.is_empty() {
            let tidied = tidy(absolute);
            let copied = |copy: &Copy| {
                Some(
                    path::join(&copy.from.path, path::below(&tidied, &copy.to)?)
                        .trim_end_matches('/')
                        .to_owned(),
                )
            };
            sources.extend(self.disk.copies.iter().filter_map(copied));
        }
        sources
    }

    /// What a workspace path may be. A leading slash marks one that could start anywhere.
    fn nodes_at(&mut self, source: &str, usage: Usage) -> Vec<Arc<Node>> {
        if symbols::is_plain(source) {
            return self.found.find(self.analyzer.tree, source).into_iter().cloned().collect();
        }
        let symbols = &self.memory.symbols;
        let vague = tidy(&source.replace(|char| symbols.is_number(char), &WORD.to_string()));
        let (anywhere, vague) = vague.strip_prefix('/').map_or((false, &*vague), |rest| (true, rest));
        let within_name = vague.replace(HOST, &WORD.to_string());
        // A name that a host supplies is tested for where it stands, not in every folder below.
        let vague = if usage == Usage::Tested && !anywhere { &within_name } else { vague };
        let reads = matches!(usage, Usage::Read | Usage::Searched);
        let boundless = usage == Usage::Executed || (reads && vague.contains(COMPUTED));
        let pattern = match is_distinct(vague) || boundless {
            // What stands before a hole and `..` says nothing of where the path ends.
            true => vague
                .rsplit_once("../")
                .map_or_else(|| vague.to_owned(), |(_, rest)| format!("{HOST}/{rest}")),
            false
                if vague.contains('/')
                    || !vague.contains(char::is_alphanumeric)
                        && !(reads && !anywhere && symbols.known(source).is_some()) =>
            {
                return Vec::new();
            }
            false => vague.replace(is_symbol, &WORD.to_string()),
        };
        if boundless
            && !pattern.contains(|char: char| !is_symbol(char) && char != '/')
            && pattern.contains([HOST, COMPUTED])
        {
            self.take_workspace("a path is not known");
            return Vec::new();
        }
        let mut nodes = self.found.matching(self.analyzer, &pattern).to_vec();
        // Any word of a command or its environment would otherwise find every folder of that name.
        nodes.retain(|node| {
            let is_singled_out = || pattern.matches('/').count() > 1 || !node.path.contains('/');
            node.kind != Kind::Folder
                || !pattern.starts_with(HOST)
                || usage == Usage::Searched && is_singled_out()
        });
        if nodes.is_empty() {
            return Vec::new();
        }
        match self.memory.symbols.known(source).map(String::from) {
            Some(spelt) => self.nodes_at(&spelt, usage),
            None => {
                self.note(NoteKind::Widened, format!("every file like {pattern}"));
                nodes
            }
        }
    }

    /// Whether a text is sure to name nothing in the workspace. Most arguments and variables do not, and
    /// their first name is enough to tell.
    fn leads_nowhere(&mut self, text: &str) -> bool {
        let view = self.current_view();
        let view = &self.disk.views[view];
        let (absolute, rest) = text.strip_prefix('/').map_or((false, text), |rest| (true, rest));
        let first = &rest[..rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len())];
        let known = &first[..first.bytes().position(|byte| !byte.is_ascii()).unwrap_or(first.len())];
        let is_number = known.is_empty() && first.starts_with(|char| self.memory.symbols.is_number(char));
        let could_be = |name: &str| match known.len() == first.len() {
            true => name == first,
            false => {
                name.starts_with(known)
                    && (!is_number || name.starts_with(|char: char| char.is_ascii_digit()))
            }
        };
        if matches!(first, "" | "." | "..") || (known.is_empty() && !is_number) {
            return false;
        }
        if absolute {
            return !view.tops.iter().any(|top| could_be(top) || !top.is_ascii());
        }
        let Some(folders) = &view.folders else { return false };
        let holds = |folder: &Arc<Node>| {
            let children = self.analyzer.tree.children(folder);
            if known.len() == first.len() {
                children.contains_key(first)
            } else {
                children.keys().any(|name| could_be(name))
            }
        };
        if view.copied.iter().any(|name| could_be(name) || !name.is_ascii()) || folders.iter().any(holds) {
            return false;
        }
        match known.len() == first.len() {
            true => self.found.probes.ask_name(first),
            false => folders.iter().for_each(|folder| self.found.probes.watch_start(&folder.path, known)),
        }
        true
    }

    fn current_view(&mut self) -> usize {
        let is_current = |view: &View| {
            view.copies == self.disk.copies.len()
                && std::rc::Rc::ptr_eq(&view.mounts, &self.process.mounts)
                && view.folder == self.state.folder
        };
        self.disk.views.iter().rposition(is_current).unwrap_or_else(|| {
            let view = self.view();
            self.disk.views.push(view);
            self.disk.views.len() - 1
        })
    }

    fn view(&mut self) -> View {
        let top =
            |absolute: &str| absolute.split('/').find(|name| !name.is_empty()).unwrap_or_default().to_owned();
        let mounted =
            self.process.mounts.iter().map(|(inside, _)| inside).chain(self.analyzer.assumed.mounts.iter());
        let tops = mounted
            .chain(self.disk.copies.iter().map(|copy| &copy.to).filter(|to| !to.starts_with(WORKSPACE)))
            .map(|absolute| top(absolute))
            .collect();
        let (mut folders, mut copied) = (Some(Vec::new()), Vec::new());
        for absolute in self.absolute(".") {
            let here = tidy(&absolute);
            copied.extend(self.disk.copies.iter().filter_map(|copy| path::below(&copy.to, &here)).map(top));
            // A container's folder may lie above a mount.
            let own = self.memory.symbols.options(&self.state.folder);
            let is_below = |inside: &String| {
                own.iter().any(|folder| {
                    path::below(inside, folder.trim_end_matches('/')).is_some_and(|rest| !rest.is_empty())
                })
            };
            let mut above = self
                .process
                .mounts
                .iter()
                .map(|(inside, _)| inside)
                .chain(self.analyzer.assumed.mounts.iter())
                .any(is_below);
            for source in self.sources(&here) {
                above |=
                    source.contains([HOST, COMPUTED]) && !is_distinct(&source) || source.starts_with('/');
                let nodes = if above { Vec::new() } else { self.nodes_at(&source, Usage::Searched) };
                above |= nodes.iter().any(|node| node.kind != Kind::Folder);
                folders.iter_mut().for_each(|folders| folders.extend_from_slice(&nodes));
            }
            folders = folders.filter(|_| !above);
        }
        View {
            folder: self.state.folder.clone(),
            mounts: self.process.mounts.clone(),
            copies: self.disk.copies.len(),
            folders,
            copied,
            tops,
            counted: FxHashMap::default(),
        }
    }

    /// The files and folders that a text without choices may name.
    pub(super) fn nodes(&mut self, text: &str, usage: Usage) -> Vec<Arc<Node>> {
        let mut nodes = Vec::new();
        if text.is_empty() || text.len() > 4096 || self.leads_nowhere(text) {
            return nodes;
        }
        for absolute in self.absolute(text) {
            for source in self.sources(&absolute) {
                nodes.extend(self.nodes_at(&source, usage));
            }
        }
        nodes.retain(|node| !self.analyzer.is_leftover(self.start, &node.path));
        nodes
    }

    pub(super) fn request(&mut self, node: &Arc<Node>, how: How) {
        let folder = self.home_folder();
        self.found.request(node, how, folder);
    }

    /// Counts whatever a text without choices names, and says whether it names anything.
    pub(super) fn mention(&mut self, text: &str, usage: Usage) -> bool {
        if text.is_empty() || self.leads_nowhere(text) {
            return false;
        }
        let (view, bit) = (self.current_view(), 1 << usage as u8);
        if let Some(counted) =
            self.disk.views[view].counted.get(text).filter(|counted| counted.as_path & bit != 0)
        {
            return counted.named_something & bit != 0;
        }
        let nodes = self.nodes(text, usage);
        nodes.iter().for_each(|node| self.count_node(node, text, usage));
        let counted = self.disk.views[view].counted.entry(text.into()).or_default();
        counted.as_path |= bit;
        counted.named_something |= if nodes.is_empty() { 0 } else { bit };
        !nodes.is_empty()
    }

    pub(super) fn count_node(&mut self, node: &Arc<Node>, text: &str, usage: Usage) {
        match (node.kind, usage) {
            (Kind::Folder, Usage::Tested) => self.found.present(node),
            (Kind::Folder, Usage::Read | Usage::Executed) => {}
            (Kind::Folder, Usage::Named) if node.path.is_empty() || !text.contains('/') => {}
            (Kind::Folder, Usage::Environment) if node.path.is_empty() => {}
            (Kind::Folder, _) => self.read_folder(node),
            (_, Usage::Environment) if self.analyzer.is_recipe(node) => {}
            (_, Usage::Environment | Usage::Tested) => self.request(node, How::IfUnused),
            (_, Usage::Read | Usage::Searched | Usage::Executed) => self.request(node, How::Bytes),
            (_, Usage::Argument | Usage::Named) => self.request(node, How::Meaning),
        }
    }

    pub(super) fn read_folder(&mut self, folder: &Arc<Node>) {
        let shown = if folder.path.is_empty() { "the workspace" } else { &folder.path };
        if self
            .analyzer
            .assumed
            .not_read_whole
            .iter()
            .any(|listed| crate::text::wildcard(&tidy(listed), &folder.path))
        {
            self.found.present(folder);
            return self.found.assume(format!("no program reads all of {shown}"));
        }
        self.note(NoteKind::Widened, format!("all of {shown}, which a program is given"));
        self.request(folder, How::Bytes);
    }

    /// Counts what a field names, whole or in its words.
    pub(super) fn argument(&mut self, field: &str, usage: Usage) {
        if self.memory.symbols.has_choice(field) {
            let (view, bit) = (self.current_view(), 1 << usage as u8);
            let counted = self.disk.views[view].counted.entry(field.into()).or_default();
            if counted.as_argument & bit != 0 {
                return;
            }
            counted.as_argument |= bit;
            return self
                .versions(&bare(field).into())
                .iter()
                .for_each(|version| self.argument(version, usage));
        }
        let text = bare(field);
        if !text.starts_with("--") {
            self.mention(text, usage);
            text.strip_prefix('-')
                .and_then(|option| option.get(1..))
                .map(|attached| self.mention(attached, usage));
        }
        if text.bytes().any(|byte| mentions::is_separator(byte.into())) {
            let value = text.split_once('=').map(|(_, value)| value);
            value.map(|value| self.mention(value, usage));
            let inner = if usage == Usage::Environment { usage } else { Usage::Named };
            for word in mentions::words(text).filter(|word| {
                Some(*word) != value
                    && (inner == Usage::Named || word.contains(['/', '.']) || !text.contains(' '))
            }) {
                self.mention(word, inner);
            }
        }
    }

    /// Counts a file that is read as text, and gives a hole for that text.
    pub(super) fn read_file(&mut self, field: &Text, usage: Usage) -> Text {
        let any = self.memory.symbols.any_field(field);
        let mut from_repository = false;
        for option in self.memory.symbols.options(&any) {
            from_repository |=
                self.mention(&option, usage) || (option.starts_with(OUTSIDE) && option.ends_with(COMPUTED));
        }
        hole(if from_repository { COMPUTED } else { HOST })
    }

    /// The job may write or remove this path.
    pub(super) fn write_file(&mut self, field: &Text) {
        for version in self.versions(&bare(field).into()) {
            for absolute in self.absolute(&version) {
                // Its folder must exist in the scratch folder as it does here.
                if let Some(folder) = path::below(&absolute, WORKSPACE)
                    .map(path::parent)
                    .filter(|folder| !folder.is_empty() && symbols::is_plain(folder))
                {
                    self.found.keep_folder(self.analyzer.tree, folder);
                }
                let absolute = tidy(&absolute);
                if absolute != WORKSPACE && !self.disk.changed.contains(&absolute) {
                    let vague = inner(&absolute);
                    if !symbols::is_plain(vague) && is_distinct(vague) {
                        let end = vague.rsplit(is_symbol).next().unwrap_or_default();
                        self.disk.changed_like.push((vague.to_owned(), end.to_owned()));
                    }
                    self.disk.changed.insert(absolute);
                    self.disk.version += 1;
                }
            }
        }
    }

    /// A program was given this, and may make a file of that name.
    pub(super) fn may_make(&mut self, field: &str) {
        let name = field.rsplit(['/', '=', ' ']).next().unwrap_or(field);
        if name.contains('.') && !self.disk.named.contains(name) {
            self.disk.named.insert(name.into());
        }
    }

    /// Records a copy. A file counts at once; a folder's files count as they are named, or once a program runs.
    pub(super) fn copy(&mut self, from: &Arc<Node>, to: &str, into: bool) {
        let mut taken = from.kind != Kind::Folder;
        match from.kind {
            Kind::Folder => self.found.present(from),
            _ if self.analyzer.is_recipe(from) => self.found.present(from),
            _ => self.request(from, How::Meaning),
        }
        for absolute in self.absolute(to) {
            let inside = into.then(|| format!("{absolute}/{}", path::name(&from.path)));
            for to in [Some(absolute), inside].into_iter().flatten().map(|to| tidy(&to)) {
                // A copy outside the workspace, or one that holds an output, has readers that are not seen.
                let holds_output = |file: &&Arc<Node>| {
                    self.start.is_output(&path::join(
                        inner(&to),
                        path::below(&file.path, &from.path).unwrap_or_default(),
                    ))
                };
                let seen = to.starts_with(WORKSPACE)
                    && !self.analyzer.tree.files_under(from, false).iter().any(holds_output);
                if !taken && !seen {
                    self.take_copy(from);
                    taken = true;
                }
                if !self.disk.copies.iter().any(|copy| copy.to == to && Arc::ptr_eq(&copy.from, from)) {
                    self.disk.copies.push(Copy { to, from: from.clone(), taken });
                    self.disk.version += 1;
                }
            }
        }
    }

    fn take_copy(&mut self, folder: &Arc<Node>) {
        if folder.path.is_empty() { self.read_folder(folder) } else { self.request(folder, How::Copied) }
    }

    pub(super) fn take_copies(&mut self) {
        for index in 0..self.disk.copies.len() {
            if !std::mem::replace(&mut self.disk.copies[index].taken, true) {
                self.take_copy(&self.disk.copies[index].from.clone());
            }
        }
    }

    /// What running or sourcing a path may run. If it is surely absent and `needed`, the job is blocked.
    pub(super) fn targets(&mut self, field: &Text, needed: bool) -> Vec<Target> {
        let mut targets = Vec::new();
        let mut absent = Vec::new();
        for option in self.memory.symbols.options(field) {
            let absolutes = self.absolute(&option);
            let altered = absolutes.iter().any(|absolute| self.disk.may_have_changed(&tidy(absolute)));
            let exact = absolutes.iter().all(|absolute| {
                absolute.starts_with(WORKSPACE) && self.memory.symbols.known(inner(absolute)).is_some()
            });
            let nodes = self.nodes(&option, Usage::Executed);
            let (files, others): (Vec<_>, Vec<_>) = nodes
                .into_iter()
                .filter(|node| node.kind != Kind::Folder)
                .partition(|node| node.kind == Kind::File);
            others.iter().for_each(|node| self.request(node, How::Bytes));
            let copied = |node: &Arc<Node>| {
                !absolutes.iter().any(|absolute| tidy(inner(absolute)) == *node.path)
                    && !self.disk.copies.is_empty()
            };
            let surely = exact && others.is_empty() && !files.iter().all(copied);
            let is_absent = exact && files.is_empty() && others.is_empty() && !altered;
            for node in files {
                let name = if exact { option.clone() } else { format!("{WORKSPACE}/{}", node.path).into() };
                if !targets.iter().any(
                    |target| matches!(target, Target::File { node: known, .. } if Arc::ptr_eq(known, &node)),
                ) {
                    targets.push(Target::File { node, name, altered });
                }
            }
            if is_absent {
                absent.extend(
                    absolutes.iter().map(|absolute| self.memory.symbols.spell(inner(absolute)).into_owned()),
                );
            }
            match surely {
                true => {}
                false if is_absent && !self.disk.stirred && option.contains(['/', '.']) => {
                    targets.push(Target::Missing)
                }
                false => targets.push(Target::Unknown(option)),
            }
        }
        if absent.len() >= targets.len() {
            for path in absent.into_iter().rev().take(1).filter(|path| needed || path.ends_with(".sh")) {
                self.miss(&path, self.process.conditions == 0 && !self.process.tolerated);
            }
        }
        targets
    }

    fn miss(&mut self, path: &str, needed: bool) {
        let resolved = self.analyzer.tree.resolve(path);
        let name = path::name(path);
        // A program that has run may have made a folder, or a file whose name it was told.
        let in_new_folder = resolved.missing.as_ref().is_some_and(|(_, missing)| missing != name);
        let may_be_made =
            self.disk.stirred && (in_new_folder || self.disk.named.contains(name) || !name.contains('.'));
        if self.guesses == 0 && !may_be_made {
            let missing = Missing { path: tidy(path), escapes: resolved.escapes, at: self.position() };
            self.disk.missing.push((missing, needed));
        }
    }

    pub(super) fn settle_disk(&mut self) {
        let missing = std::mem::take(&mut self.disk.missing).into_iter().filter(|(_, needed)| *needed);
        self.found.missing.extend(missing.map(|(missing, _)| missing));
    }

    /// `-f`, `-d` and their kin.
    pub(super) fn test_file(&mut self, operator: &str, field: &Text) -> Truth {
        let any = self.memory.symbols.any_field(field);
        let options = self.memory.symbols.options(&any);
        Truth::of_all(options.iter().map(|option| self.test_path(operator, option)).collect::<Vec<_>>())
    }

    fn test_path(&mut self, operator: &str, text: &str) -> Truth {
        let nodes = self.nodes(text, Usage::Tested);
        nodes.iter().for_each(|node| self.count_node(node, text, Usage::Tested));
        let absolutes = self.absolute(text);
        let [absolute] = &absolutes[..] else { return Truth::Maybe };
        let inside = inside(absolute).filter(|inside| symbols::is_plain(inside));
        let (Some(inside), false) = (inside, self.disk.may_have_changed(&tidy(absolute))) else {
            return if text.is_empty() { Truth::No } else { Truth::Maybe };
        };
        let resolved = self.analyzer.tree.resolve(inside);
        match resolved.node.filter(|node| nodes.iter().any(|kept| Arc::ptr_eq(kept, node))) {
            _ if text.is_empty() => Truth::No,
            _ if resolved.escapes
                || resolved.through.iter().any(|node| node.kind == Kind::Link)
                    && matches!(operator, "-L" | "-h") =>
            {
                Truth::Maybe
            }
            None => {
                self.found.entries.push(Entry::new(Section::Absent, tidy(inside), ""));
                if inside.ends_with(".sh") {
                    self.miss(inside, false);
                }
                let made_below =
                    self.disk.changed.iter().any(|changed| changed.starts_with(absolute.as_str()));
                if self.disk.stirred || made_below || !self.disk.copies.is_empty() {
                    Truth::Maybe
                } else {
                    Truth::No
                }
            }
            Some(node) => match (operator, node.kind) {
                (_, Kind::Submodule) => Truth::Maybe,
                ("-e" | "-a" | "-r", _) => Truth::Yes,
                ("-f", kind) => (kind == Kind::File && !inside.ends_with('/')).into(),
                ("-d", kind) => (kind == Kind::Folder).into(),
                ("-x", Kind::File) if !self.disk.stirred => {
                    self.analyzer.tree.content(node).map_or(Truth::Maybe, |content| content.executable.into())
                }
                _ => Truth::Maybe,
            },
        }
    }

    /// Where `cd` leads, and whether that exists.
    pub(super) fn folder_at(&mut self, target: &Text) -> (Text, Truth) {
        let exists = self.test_file("-d", target);
        let mut folders = Vec::new();
        for option in self.memory.symbols.options(target) {
            let bases = if option.starts_with(['/', HOST, COMPUTED]) {
                vec!["".into()]
            } else {
                self.memory.symbols.options(&self.state.folder)
            };
            folders.extend(bases.iter().map(|base| {
                Text::from(tidy(&if base.is_empty() {
                    option.to_string()
                } else {
                    format!("{base}/{option}")
                }))
            }));
        }
        // `cd` and `pwd -P` treat a link in the path differently from other commands.
        let physical: Vec<Text> = self
            .versions(target)
            .iter()
            .flat_map(|option| self.nodes(option, Usage::Tested))
            .map(|node| tidy(&format!("{WORKSPACE}/{}", node.path)).into())
            .collect();
        if folders.iter().all(|folder| folder.starts_with(WORKSPACE) && symbols::is_plain(inner(folder)))
            && exists == Truth::Yes
        {
            folders.extend(physical);
        }
        (self.memory.symbols.one_of(folders), if target.is_empty() { Truth::Maybe } else { exists })
    }

    /// The fields that a glob expands to. `field` is its text, for where nothing matches.
    pub(super) fn glob(&mut self, glob: &str, field: &str, many: bool) -> Vec<Text> {
        let known = self.memory.symbols.known(glob.strip_prefix(WORKSPACE).unwrap_or(glob)).map(|rest| {
            if glob.starts_with(WORKSPACE) { format!("{WORKSPACE}{rest}") } else { rest.into_owned() }
        });
        let exact = known
            .as_deref()
            .filter(|_| !many && !self.state.options.odd_globs)
            .and_then(|glob| self.matches_of(glob));
        let vague = blur_glob(field);
        let may_grow = self.disk.stirred
            || !self.disk.copies.is_empty()
            || self.disk.changed.iter().any(|changed| {
                pattern::fits(path::name(&vague), path::name(changed))
                    || !symbols::is_plain(path::name(changed))
            });
        match exact {
            Some(matches) if !may_grow && matches.is_empty() => vec![field.into()],
            Some(matches) if !may_grow => matches,
            _ => {
                // The glob's own text stands in for the files that match it, here and in what was copied.
                self.versions(&vague.as_str().into())
                    .iter()
                    .for_each(|version| _ = self.mention(version, Usage::Tested));
                let any = self.memory.symbols.one_of(exact.into_iter().flatten().chain([vague.into()]));
                vec![format!("{MANY}{any}").into()]
            }
        }
    }

    /// The paths that a known glob matches in the workspace as it was planned, ignored files included.
    fn matches_of(&mut self, glob: &str) -> Option<Vec<Text>> {
        let start = glob
            .find(['*', '?', '[', '(', '\\'])
            .map_or(0, |at| glob[..at].rfind('/').map_or(0, |slash| slash + 1));
        let (prefix, rest) = glob.split_at(start);
        let absolutes = self.absolute(if prefix.is_empty() { "." } else { prefix });
        let [absolute] = &absolutes[..] else { return None };
        let tree = self.analyzer.tree;
        let base = self
            .found
            .find(tree, path::below(absolute, WORKSPACE).filter(|inside| symbols::is_plain(inside))?);
        let mut matches: Vec<(String, &Arc<Node>)> =
            base.map(|base| (prefix.to_owned(), base)).into_iter().collect();
        let names: Vec<_> = rest.split('/').collect();
        for (index, name) in names.iter().enumerate() {
            let pattern = Pattern::new(name).filter(|_| !matches!(*name, "" | "." | ".."))?;
            let mut next = Vec::new();
            for (text, folder) in matches {
                if folder.kind == Kind::Submodule {
                    return None;
                }
                self.found.probes.watch(&folder.path, "");
                for (child, node) in tree
                    .children(folder)
                    .iter()
                    .filter(|(child, _)| !child.starts_with('.') || name.starts_with('.'))
                {
                    match pattern.matches(child, &|_| false) {
                        Truth::Maybe => return None,
                        Truth::Yes if self.analyzer.is_leftover(self.start, &node.path) => {}
                        Truth::Yes => next.push((
                            format!("{text}{child}{}", if index + 1 < names.len() { "/" } else { "" }),
                            self.found.find(tree, &node.path)?,
                        )),
                        Truth::No => {}
                    }
                }
            }
            matches = next;
        }
        matches.sort_by(|one, other| one.0.cmp(&other.0));
        matches.iter().for_each(|(text, node)| self.count_node(node, text, Usage::Tested));
        Some(matches.into_iter().map(|(text, _)| text.into()).collect())
    }
}

/// A glob with a hole for each wildcard.
fn blur_glob(glob: &str) -> String {
    let (mut vague, mut depth) = (String::new(), 0_usize);
    // With `globstar`, or `dotglob`, a wildcard goes further than a word does.
    for char in glob.replace("**", &HOST.to_string()).chars() {
        match char {
            '[' | '(' => depth += 1,
            ']' | ')' | '*' | '?' => {
                depth = depth.saturating_sub(usize::from(matches!(char, ']' | ')')));
                vague.truncate(vague.trim_end_matches(['@', '!', '+', WORD]).len());
                vague.push(WORD);
            }
            _ if depth == 0 => vague.push(char),
            _ => {}
        }
    }
    vague
}
