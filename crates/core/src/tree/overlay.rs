//! A tree with some of its files replaced, as a past job or a stash had them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::disk::Disk;
use super::{Children, Content, Kind, Node, Tree, path};

/// What stands at each path instead; `None` for nothing.
pub type Overlay = BTreeMap<Arc<str>, Option<Arc<Node>>>;

impl Node {
    /// A file that exists only in memory.
    pub fn file(path: &str, bytes: Vec<u8>, executable: bool) -> Arc<Self> {
        let node = Arc::new(Self { is_in_memory: true, ..Self::bare(path.into(), Kind::File, false, None) });
        node.content.get_or_init(|| Box::new(Ok(Content::of(bytes, executable))));
        node
    }
}

impl Tree {
    /// A tree with no disk and no git behind it. Each file is a path and its text.
    pub fn in_memory<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let root = Node::new(String::new(), Kind::Folder, false, None);
        root.children.get_or_init(Box::default);
        let file = |(path, text): (&str, &str)| (path.into(), Some(Node::file(path, text.into(), false)));
        Self::of(Disk::default(), root).with(&files.into_iter().map(file).collect())
    }

    /// The same tree with the overlay applied. A path may lead up into the rest of the repository.
    pub fn with(&self, overlay: &Overlay) -> Self {
        let (mut edits, mut outside) = (Vec::new(), Overlay::new());
        for (path, node) in overlay {
            match self.above(path) {
                Some((_, from_top)) => _ = outside.insert(from_top.into(), node.clone()),
                None => edits.push((&**path, node.as_ref())),
            }
        }
        let mut tree = self.with_root(self.edit_folder("", Some(&self.root), &edits));
        if !outside.is_empty() {
            tree.top = self.top().map(|top| top.map(|top| Arc::new(top.with(&outside)))).into();
        }
        tree
    }

    /// The paths of `edits` start from this folder.
    fn edit_folder(
        &self,
        path: &str,
        old: Option<&Arc<Node>>,
        edits: &[(&str, Option<&Arc<Node>>)],
    ) -> Arc<Node> {
        let mut children = old.map_or_else(Children::default, |old| self.children(old).clone());
        let mut below: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for &(relative, node) in edits {
            match (relative.split_once('/'), node) {
                (Some((name, rest)), _) => below.entry(name).or_default().push((rest, node)),
                (None, Some(node)) => _ = children.insert(relative.into(), node.clone()),
                (None, None) => _ = children.swap_remove(relative),
            }
        }
        for (name, edits) in below {
            let old = children.get(name).filter(|old| old.kind == Kind::Folder);
            if old.is_some() || edits.iter().any(|(_, node)| node.is_some()) {
                let folder = self.edit_folder(&path::join(path, name), old, &edits);
                children.insert(name.into(), folder);
            }
        }
        children.sort_unstable_keys();
        let ignored = old.is_some_and(|old| old.ignored) && edits.iter().all(|(_, node)| node.is_none());
        let folder = Node::new(path.to_owned(), Kind::Folder, ignored, None);
        folder.children.get_or_init(|| Box::new(children));
        folder
    }
}
