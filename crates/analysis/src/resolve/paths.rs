//! From the paths in a script to the files of the workspace, through folders, mounts and copies.

use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node, path};
use rustc_hash::FxHashSet;

use super::Resolver;
use super::cache::{CacheEntry, PathQuery, PathResult};
use super::file_system::Copy;
use crate::notes::{Note, NoteKind};
use crate::value::{
    self as symbols, ANY_NUMBER, COMPUTED, HOST, Text, WORD, WORKSPACE, is_number, is_symbol,
};

/// Why a path is looked up, which decides how far a hole in it widens and how a file there counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    /// The file is run or sourced.
    Executed,
    /// A text tool or a redirection reads the file.
    Read,
    /// The file is read for its size or a checksum, so the files that it names do not count.
    Measured,
    /// A tool reads everything below the folder.
    Searched,
    /// The path is a whole argument of some program.
    Argument,
    /// The path is a word inside some text.
    Named,
    /// The path is in a program's environment.
    Environment,
    /// The path is tested for existence. A file there counts by content, unless it counts in some other way.
    Tested,
}

/// An absolute path made relative to the workspace, if it lies there.
pub fn inside(absolute: &str) -> Option<&str> {
    path::below(absolute, WORKSPACE).map(|rest| rest.trim_start_matches('/'))
}

/// As [`inside`], but a path that lies elsewhere stays as it is.
pub fn inner(absolute: &str) -> &str {
    inside(absolute).unwrap_or(absolute)
}

/// Whether a path with holes says enough to single files out: more than an extension.
pub fn is_distinct(inexact: &str) -> bool {
    let split = inexact.rsplit_once('.').filter(|(_, extension)| !extension.contains('/'));
    let stem = split.map_or(inexact, |(stem, _)| stem);
    stem.contains(char::is_alphanumeric)
        || stem.split('/').any(|name| !name.is_empty() && name.chars().all(is_number))
}

/// Drops `.`, `..` and doubled slashes, by the text alone.
pub fn tidy(absolute: &str) -> String {
    let mut names: Vec<&str> = Vec::with_capacity(16);
    if absolute.starts_with('/') {
        names.push("");
    }
    for name in absolute.split('/').filter(|name| !matches!(*name, "" | ".")) {
        let is_known_folder = |last: &str| {
            !matches!(last, "" | "..") && !last.contains([HOST, COMPUTED]) && last != &WORKSPACE[1..]
        };
        if names.pop_if(|last| name == ".." && is_known_folder(last)).is_none() {
            names.push(name);
        }
    }
    if names == [""] { "/".to_owned() } else { names.join("/") }
}

impl Resolver<'_, '_> {
    /// Every absolute path that a text without choices can be, as the host sees it.
    pub fn absolute(&mut self, text: &str) -> Vec<String> {
        let whole = if text.starts_with(['/', HOST, COMPUTED]) {
            vec![text.to_owned()]
        } else if self.folder.strip_prefix(WORKSPACE).is_some_and(symbols::is_plain) {
            return vec![[self.folder, "/", text].concat()];
        } else {
            self.symbols.options(self.folder).iter().map(|folder| [folder, "/", text].concat()).collect()
        };
        let mut paths = Vec::with_capacity(whole.len());
        for absolute in whole {
            let mounted = self.mounts.list.iter().filter_map(|(inside, host)| {
                Some((inside.len(), host, self.symbols.below(&absolute, inside)?))
            });
            let host =
                mounted.max_by_key(|&(length, ..)| length).map(|(_, host, rest)| format!("{host}/{rest}"));
            let assumed =
                self.analyzer.assumed.mounted(&absolute).map(|inside| format!("{WORKSPACE}/{inside}"));
            let in_workspace = host.clone().filter(|host| host.starts_with(WORKSPACE));
            paths.push(in_workspace.or(assumed).or(host).unwrap_or(absolute));
        }
        paths
    }

    /// As [`Resolver::absolute`], cached.
    pub fn places(&mut self, text: &Text) -> Rc<CacheEntry<PathResult>> {
        self.cached(PathQuery::Absolute, text, |this| PathResult {
            texts: this.absolute(text).into_iter().map(Text::from).collect(),
            ..PathResult::default()
        })
    }

    /// The current folder, if it is a known one of the workspace, and else the workspace.
    pub fn home_folder(&mut self) -> Arc<str> {
        if &**self.folder == WORKSPACE {
            return self.files.root().path.clone();
        }
        let folders = self.absolute(".");
        let known = |absolute: &String| {
            let folder = inside(absolute).filter(|folder| symbols::is_known(folder))?;
            Some(self.nodes_at(folder, Access::Tested).first()?.path.clone())
        };
        folders.iter().find_map(known).unwrap_or_default()
    }

    /// The workspace paths whose content an absolute path may have: itself, and what was copied there.
    pub fn sources(&self, absolute: &str) -> Vec<String> {
        let rest = absolute.strip_prefix('/').unwrap_or(absolute);
        let mut sources = match inside(absolute) {
            Some(inside) => vec![inside.to_owned()],
            None if rest.starts_with([HOST, COMPUTED]) => vec![format!("/{rest}")],
            None => Vec::new(),
        };
        if !self.fs.copies.is_empty() {
            let tidied = tidy(absolute);
            let copied = |copy: &Copy| {
                let rest = self.symbols.below(&tidied, &copy.to)?;
                Some(path::join(&copy.from.path, &rest).trim_end_matches('/').to_owned())
            };
            sources.extend(self.fs.copies.iter().filter_map(copied));
        }
        sources
    }

    /// The nodes that a workspace path may be. A leading slash marks a path that could start anywhere.
    pub fn nodes_at(&mut self, source: &str, access: Access) -> Vec<Arc<Node>> {
        if symbols::is_plain(source) {
            let found = self.collected.find(self.files, source);
            // The `..` may lead out of a folder that the job has made.
            let tidied =
                || source.contains("..").then(|| self.collected.find(self.files, &tidy(source))).flatten();
            return found.or_else(tidied).into_iter().cloned().collect();
        }
        let (folder, start) = path::split(source.split(is_symbol).next().unwrap_or_default());
        let mut source = source.to_owned();
        if !source.starts_with('/') && !source.contains("..") {
            match self.collected.find(self.files, folder) {
                Some(node) if node.kind == Kind::Submodule => return vec![node.clone()],
                // If no name goes on with a digit here, the job's number need not be known.
                Some(node) if !symbols::is_known(&source) || self.files.has_numbered_child(node, start) => {
                    source = path::join(&node.path, source[folder.len()..].trim_start_matches('/'));
                }
                _ => return Vec::new(),
            }
        }
        if let Some(spelt) = self.symbols.known(&source).map(String::from) {
            return self.nodes_at(&spelt, access);
        }
        let inexact = tidy(&source.replace(is_number, ANY_NUMBER));
        let (anywhere, inexact) = inexact.strip_prefix('/').map_or((false, &*inexact), |rest| (true, rest));
        let within_name = inexact.replace(HOST, &WORD.to_string());
        // A name that a host supplies is tested for where it stands, not in every folder below.
        let inexact = if access == Access::Tested && !anywhere { &within_name } else { inexact };
        // In a message, `${elapsed}s` is a quantity.
        let unit = inexact
            .strip_prefix([HOST, WORD])
            .filter(|unit| unit.len() <= 3 && unit.chars().all(|char| char.is_ascii_alphabetic()));
        if access == Access::Named && unit.is_some_and(|unit| !unit.is_empty()) {
            self.collected
                .assume("an unknown word that ends in a unit such as `s` or `GB` names no file".to_owned());
            return Vec::new();
        }
        let reads = matches!(access, Access::Read | Access::Measured | Access::Searched);
        let boundless = access == Access::Executed || (reads && inexact.contains(COMPUTED));
        let pattern = match is_distinct(inexact) || boundless {
            // What stands before a hole and `..` says nothing of where the path ends.
            true => inexact
                .rsplit_once("../")
                .map_or_else(|| inexact.to_owned(), |(_, rest)| format!("{HOST}/{rest}")),
            false if inexact.contains('/') || !inexact.contains(char::is_alphanumeric) => return Vec::new(),
            false => inexact.replace(is_symbol, &WORD.to_string()),
        };
        if boundless
            && !pattern.contains(|char: char| !is_symbol(char) && char != '/')
            && pattern.contains([HOST, COMPUTED])
        {
            self.take_workspace("a path is not known");
            return Vec::new();
        }
        // Some file matches with digits in general, so the job's actual numbers must decide.
        if pattern.contains(is_number) && !self.files.matching(&pattern).is_empty() {
            return self.nodes_at(&self.symbols.spell(&source), access);
        }
        let mut nodes = self.files.matching(&pattern).to_vec();
        // Any word of a command or its environment would otherwise find every folder of that name.
        nodes.retain(|node| {
            node.kind != Kind::Folder
                || !pattern.starts_with(HOST)
                || access == Access::Searched
                || inexact.contains("../")
        });
        if !nodes.is_empty() {
            self.collected.note_here(Note::new(NoteKind::Widened, format!("every file like {pattern}")));
        }
        nodes
    }

    /// The files and folders that a text without choices may name.
    pub fn look_up(&mut self, text: &str, access: Access) -> Vec<Arc<Node>> {
        let mut nodes = Vec::new();
        if text.is_empty() || text.len() > 4096 || self.names_no_file(text) {
            return nodes;
        }
        for absolute in self.absolute(text) {
            for source in self.sources(&absolute) {
                nodes.extend(self.nodes_at(&source, access));
            }
        }
        let mut seen = FxHashSet::default();
        nodes.retain(|node| seen.insert(Arc::as_ptr(node)) && !self.is_leftover(node));
        nodes
    }

    pub fn is_leftover(&mut self, node: &Node) -> bool {
        let may_be = self.files.may_be_leftover(node);
        self.lookups.job_specific += usize::from(may_be);
        may_be && self.job.is_output(&node.path)
    }
}
