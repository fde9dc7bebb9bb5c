//! The files and folders that a path with holes can be.

use std::collections::BTreeSet;
use std::sync::Arc;

use ixbuild_core::tree::{Node, path};

use super::Analyzer;
use crate::value::{COMPUTED, HOST, is_symbol, pattern};

/// Every folder and file that git does not ignore, except the configs.
pub struct PathIndex {
    nodes: Vec<Arc<Node>>,
    /// Each path's [`ending`], with its place in `nodes`, in order.
    by_ending: Vec<(u64, usize)>,
}

/// Up to the last eight bytes, last first, so that texts which end alike sort together.
fn ending(text: &str, padding: u8) -> u64 {
    let mut bytes = text.bytes().rev();
    u64::from_be_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(padding)))
}

impl PathIndex {
    fn of(analyzer: &Analyzer) -> Self {
        let tree = &analyzer.tree;
        let mut parents: Vec<_> = tree.files().iter().map(|file| path::parent(&file.path)).collect();
        parents.dedup();
        let folders: BTreeSet<_> =
            parents.into_iter().flat_map(|parent| path::ancestors(parent).chain([parent])).collect();
        let folders =
            folders.into_iter().filter(|folder| !folder.is_empty()).filter_map(|folder| tree.node(folder));
        let nodes: Vec<_> =
            folders.chain(tree.files().iter().filter(|file| !analyzer.is_config(file))).cloned().collect();
        let mut by_ending: Vec<_> = nodes.iter().map(|node| ending(&node.path, 0)).zip(0..).collect();
        by_ending.sort_unstable();
        Self { nodes, by_ending }
    }

    /// The nodes whose paths end with `end`, in order. Only eight bytes are compared, so there may be others.
    fn ending_in(&self, end: &str) -> impl Iterator<Item = &Arc<Node>> {
        let (least, most) = (ending(end, 0), ending(end, u8::MAX));
        let from = &self.by_ending[self.by_ending.partition_point(|&(key, _)| key < least)..];
        let mut places = fixedbitset::FixedBitSet::with_capacity(self.nodes.len());
        places.extend(from.iter().take_while(|&&(key, _)| key <= most).map(|&(_, place)| place));
        places.into_ones().map(|place| &self.nodes[place])
    }
}

impl Analyzer {
    pub(crate) fn matching(&self, inexact: &str) -> Arc<[Arc<Node>]> {
        self.matches.get(inexact, || {
            // A leading hole and its slash may also stand for the workspace itself.
            let from_top = inexact.strip_prefix([HOST, COMPUTED]).and_then(|rest| rest.strip_prefix('/'));
            let pieces = || from_top.unwrap_or(inexact).split(is_symbol);
            let (least, longest) =
                (pieces().map(str::len).sum(), pieces().max_by_key(|piece| piece.len()).unwrap_or_default());
            let start = inexact.split(is_symbol).next().unwrap_or_default();
            let may_be_hidden =
                !path::name(inexact).starts_with(is_symbol) || !path::name(inexact).contains('.');
            let fits = |path: &str| {
                path.len() >= least
                    && path.starts_with(start)
                    && (may_be_hidden || !path::name(path).starts_with('.'))
                    && path.contains(longest)
                    && from_top.into_iter().chain([inexact]).any(|inexact| pattern::fits(inexact, path))
            };
            let index = self.index.get_or_init(|| PathIndex::of(self));
            let candidates = index.ending_in(pieces().next_back().unwrap_or_default());
            candidates.filter(|node| fits(&node.path)).cloned().collect()
        })
    }
}
