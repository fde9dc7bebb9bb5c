//! From the paths in a script to the files of the workspace, through folders, mounts and copies.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Machine;
use super::disk::Copy;

use super::symbols::{self, COMPUTED, HOST, Text, WORD, WORKSPACE, bare, is_symbol};
use crate::deps::found::NoteKind;
use crate::deps::mentions;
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

/// Where paths can lead from one folder, with these mounts and this many copies.
pub(super) struct View {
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

/// An absolute path as one from the workspace, if it lies there.
pub(super) fn inside(absolute: &str) -> Option<&str> {
    path::below(absolute, WORKSPACE).map(|rest| rest.trim_start_matches('/'))
}

/// As [`inside`], but a path that lies elsewhere stays as it is.
pub(super) fn inner(absolute: &str) -> &str {
    inside(absolute).unwrap_or(absolute)
}

/// Whether a path with holes says enough to single files out: more than an extension.
pub(super) fn is_distinct(vague: &str) -> bool {
    let stem = vague
        .rsplit_once('.')
        .filter(|(_, extension)| !extension.contains('/'))
        .map_or(vague, |(stem, _)| stem);
    stem.contains(char::is_alphanumeric)
}

/// Drops `.`, `..` and doubled slashes, by the text alone.
pub(super) fn tidy(absolute: &str) -> String {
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
                    || !(vague.contains(char::is_alphanumeric)
                        || reads && !anywhere && symbols.known(source).is_some()) =>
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
            node.kind != Kind::Folder || !pattern.starts_with(HOST) || usage == Usage::Searched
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
}
