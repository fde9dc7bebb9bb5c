//! A tree as a job sees it: with its git-ignored files, and without what earlier runs and builds have left.

use std::sync::Arc;

use ixbuild_config::changelog;
use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::{self, ManifestEntry, Section};
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_core::tree::{Kind, Node, Summary, Tree};

use crate::NOTHING;

/// The file that marks Cargo's build folder. That folder is not copied, since Cargo would not reuse it at another path.
const CARGO_MARKER: &str = ".rustc_info.json";
pub const BYTECODE: &str = "__pycache__";
/// File endings of Python's modules, and of its records of what is installed.
const IMPORTABLE: [&str; 7] = [".py", ".pyc", ".so", ".pth", ".dist-info", ".egg-info", ".egg-link"];

pub struct View<'a> {
    tree: &'a Tree,
    outputs: Globs,
    /// The output globs that name their folder. Only these hide ignored files: `**/*.json` spares `node_modules`.
    anchored_outputs: Globs,
}

pub fn is_module(name: &str) -> bool {
    IMPORTABLE.iter().any(|end| name.ends_with(end))
}

/// The forms in which Python could import `module`: `.py` for `NAME.py`, `/__init__.py` for a package, and so on.
/// `names` are a folder's entries, each with whether it is a folder.
pub(super) fn module_forms<'n>(
    module: &str,
    names: impl Iterator<Item = (&'n str, bool)>,
    is_package: impl Fn() -> bool,
) -> Arc<str> {
    let forms = names.filter_map(|(name, is_folder)| match name.strip_prefix(module)? {
        "" if is_folder => Some(if is_package() { "/__init__.py" } else { "/" }),
        ending @ (".py" | ".pyc") => Some(ending),
        ending => Some(ending).filter(|ending| ending.starts_with('.') && ending.ends_with(".so")),
    });
    let forms = Vec::from_iter(forms).join(" ");
    if forms.is_empty() { NOTHING.into() } else { forms.into() }
}

impl<'a> View<'a> {
    pub fn new(tree: &'a Tree, outputs: &[String]) -> Self {
        let anchored = outputs.iter().filter(|glob| !glob.starts_with("**"));
        Self { tree, outputs: Globs::new(outputs), anchored_outputs: Globs::new(anchored) }
    }

    fn cargo_marker(&self, folder: &'a Node) -> Option<&'a Arc<Node>> {
        self.tree.children(folder).get(CARGO_MARKER).filter(|_| self.tree.is_untracked(folder))
    }

    /// Whether jobs see this child of a folder.
    fn shows(&self, folder: &Node, child: &'a Node) -> bool {
        match child.kind {
            Kind::Folder => {
                path::name(&child.path) != BYTECODE
                    && self.tree.can_list(child)
                    && self.cargo_marker(child).is_none()
            }
            Kind::File => {
                let outputs = if folder.ignored { &self.anchored_outputs } else { &self.outputs };
                !(outputs.covers(&child.path) && self.tree.is_untracked(child))
            }
            Kind::Link | Kind::Submodule => true,
        }
    }

    fn children(&self, folder: &'a Node) -> impl Iterator<Item = &'a Arc<Node>> {
        self.tree.children(folder).values().filter(move |child| self.shows(folder, child))
    }

    /// The files, links, submodules and empty folders to give a job, and the files that are withheld because they
    /// look like its outputs. `None` if there are more than `most`.
    pub fn nodes(&self, most: usize) -> Option<[Vec<&'a Arc<Node>>; 2]> {
        let (mut nodes, mut withheld, mut pending) = (Vec::new(), Vec::new(), vec![self.tree.root()]);
        while let Some(folder) = pending.pop().filter(|_| nodes.len() <= most) {
            let children = self.tree.children(folder);
            if children.is_empty() {
                nodes.push(folder);
            }
            for child in children.values() {
                match (child.kind, self.shows(folder, child)) {
                    (Kind::Folder, true) => pending.push(child),
                    (_, true) => nodes.push(child),
                    (Kind::Folder, false) if self.tree.can_list(child) => match self.cargo_marker(child) {
                        // Copying the marker hides the folder in the job's copy too.
                        Some(marker) => nodes.push(marker),
                        // Compiling a large package again would show in the measurement.
                        None => pending.extend(child.path.contains("-packages/").then_some(child)),
                    },
                    (Kind::File, false) if !child.ignored => withheld.push(child),
                    (_, false) => {}
                }
            }
        }
        (nodes.len() <= most).then_some([nodes, withheld])
    }

    /// What stands at a path or, for one inside a submodule, the submodule.
    pub fn node(&self, path: &str) -> Option<&'a Arc<Node>> {
        let step = |folder: &'a Arc<Node>, name| match folder.kind {
            Kind::Submodule => Some(folder),
            _ => self.tree.children(folder).get(name).filter(|child| self.shows(folder, child)),
        };
        path.split('/').filter(|name| !name.is_empty()).try_fold(self.tree.root(), step)
    }

    /// Git holds no empty folder, so one counts only for what is in it.
    fn holds_something(&self, node: &'a Node) -> bool {
        node.kind != Kind::Folder || self.children(node).any(|child| self.holds_something(child))
    }

    fn is_importable(&self, node: &'a Node) -> bool {
        is_module(&node.path)
            || matches!(node.kind, Kind::Link | Kind::Submodule)
            || self.children(node).any(|child| is_module(&child.path))
    }

    fn kind_at(&self, path: &str, node: Option<&'a Arc<Node>>) -> &'static str {
        match node.filter(|node| self.holds_something(node)) {
            Some(node) if *node.path != *path && !path::on_disk(self.tree.folder(), path).exists() => NOTHING,
            Some(node) if node.kind == Kind::Folder => "folder",
            Some(_) => "file",
            None => NOTHING,
        }
    }

    fn module(&self, path: &str) -> Arc<str> {
        let (folder, module) = path::split(path);
        let children = self.node(folder).into_iter().flat_map(|folder| self.children(folder));
        let alike = children
            .filter(|child| path::name(&child.path).starts_with(module) && self.holds_something(child));
        let names = alike.map(|child| (path::name(&child.path), child.kind != Kind::File));
        module_forms(module, names, || self.node(&path::join(path, "__init__.py")).is_some())
    }

    pub fn value(&self, section: Section, name: &str) -> Option<Arc<str>> {
        if let Some((top, name)) = self.tree.above(name) {
            return View::new(top, &[]).value(section, &name);
        }
        let node = self.node(if name == "." { "" } else { name });
        let node = match section {
            Section::Withheld => return Some(if node.is_some() { "given" } else { "" }.into()),
            Section::Exists => return Some(self.kind_at(name, node).into()),
            Section::Module => return Some(self.module(name)),
            _ => node?,
        };
        let of_file = |summary: Summary| manifest::value(summary.digest, summary.executable);
        if node.kind == Kind::Submodule && name != &*node.path {
            return self.tree.digests().of_file(&path::on_disk(self.tree.folder(), name)).ok().map(of_file);
        }
        if (section == Section::Observed) == (node.kind == Kind::Folder) {
            return None;
        }
        if section == Section::Observed {
            return self.tree.summary(node).ok().map(of_file);
        }
        Some(self.listing(node, |child| match section {
            // The first waiver creates the changelog, and that must not make the waived results stale.
            Section::Listing => *child.path != *changelog::PATH,
            _ => self.is_importable(child),
        }))
    }

    fn listing(&self, folder: &'a Node, counts: impl Fn(&'a Node) -> bool) -> Arc<str> {
        let children = self.children(folder).filter(|child| self.holds_something(child) && counts(child));
        manifest::value(Digest::of_parts(children.map(|child| path::name(&child.path))), false)
    }

    /// An entry's value now, if that is not the recorded one.
    pub(super) fn changed_value(&self, entry: &ManifestEntry) -> Option<Option<Arc<str>>> {
        let now = self.value(entry.section, &entry.name);
        // Results of fingerprint version 3 listed the changelog too.
        let is_as_listed = || *entry.name == *"." && self.listing(self.tree.root(), |_| true) == entry.value;
        (now.as_ref() != Some(&entry.value) && !is_as_listed()).then_some(now)
    }
}
