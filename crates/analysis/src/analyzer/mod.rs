//! One tree under one set of assumptions: what all threads that analyse it share.

mod answers;
mod matching;

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use ixbuild_core::digest::Digest;
use ixbuild_core::lazy::SharedCache;
use ixbuild_core::tree::path::Globs;
use ixbuild_core::tree::{Node, Tree};
use ixbuild_core::yaml::Document;

use self::answers::CheckedReads;
use self::matching::PathIndex;
use crate::assumptions::Assumptions;
use crate::memo::{Analysis, Memo};
use crate::python;
use crate::recipe::{self, Recipe};
use crate::syntax::{Script, parse};
use crate::value::is_symbol;

pub struct Analyzer {
    /// Analysis reads the tree only through [`Files`](crate::files::Files), which logs each read.
    pub(crate) tree: Arc<Tree>,
    pub(crate) assumed: Assumptions,
    /// A digest of the assumptions, which is part of every key in the memo.
    context: Digest,
    pub(crate) memo: Arc<Memo>,
    checked_reads: CheckedReads,
    matches: SharedCache<String, Arc<[Arc<Node>]>>,
    index: OnceLock<PathIndex>,
    recipes: Globs,
    chosen: Globs,
}

impl Analyzer {
    pub fn new(tree: Arc<Tree>, assumed: Assumptions, memo: Arc<Memo>) -> Self {
        Self {
            context: Digest::of_value(&assumed),
            recipes: Globs::new(assumed.recipes.iter()),
            chosen: Globs::new(assumed.chosen.iter()),
            checked_reads: CheckedReads::default(),
            matches: SharedCache::default(),
            index: OnceLock::new(),
            tree,
            assumed,
            memo,
        }
    }

    /// The same assumptions and memo, on another tree.
    pub fn on(&self, tree: Arc<Tree>) -> Self {
        Self::new(tree, self.assumed.clone(), self.memo.clone())
    }

    pub fn assumes_as(&self, other: &Self) -> bool {
        self.context == other.context
    }

    /// A path that `analysis` read in another tree and that differs here. `None` if the analysis holds here too.
    pub fn changed_path(&self, analysis: &Analysis) -> Option<String> {
        self.failed_read(&analysis.reads).map(|id| self.memo.reads.query(id).path())
    }

    pub(crate) fn key(&self, key: impl Hash) -> Digest {
        Digest::of_value(&(self.context, key))
    }

    pub(crate) fn is_config(&self, node: &Node) -> bool {
        self.assumed.configs.iter().any(|config| *config == *node.path)
    }

    pub fn is_recipe(&self, node: &Node) -> bool {
        recipe::is_yaml(&node.path) && self.is_among_recipes(&node.path)
    }

    pub(crate) fn is_among_recipes(&self, path: &str) -> bool {
        self.recipes.covers(path)
    }

    pub(crate) fn is_chosen(&self, path: &str) -> bool {
        !self.assumed.chosen.is_empty() && self.chosen.covers(path)
    }

    fn text_of<'n>(&self, node: &'n Node) -> Result<(Digest, &'n str), String> {
        let content = self.tree.content(node).map_err(|error| error.to_string())?;
        let bytes = content.bytes.as_deref().ok_or("it is too large to analyse")?;
        let text =
            str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("it is not UTF-8 text")?;
        Ok((content.digest, text))
    }

    /// The syntax tree of a shell script, or why it has none.
    pub fn script(&self, node: &Node) -> Result<Arc<Script>, String> {
        let digest = self.tree.content(node).map_err(|error| error.to_string())?.digest;
        self.memo.parsed.scripts.get(&digest, || {
            let script = match self.text_of(node)?.1 {
                text if text.contains(is_symbol) => Err("it holds private-use characters".to_owned()),
                text => parse::script(text),
            };
            script.map(Arc::new).map_err(|why| format!("it does not parse: {why}"))
        })
    }

    pub(crate) fn inline_script(&self, code: &str) -> Option<Arc<Script>> {
        self.memo.parsed.code.get(code, || parse::script(code).ok().map(Arc::new))
    }

    pub(crate) fn python(&self, node: &Node) -> Option<Arc<python::Module>> {
        let (digest, text) = self.text_of(node).ok()?;
        self.memo.parsed.python.get(&digest, || python::Module::parse(text).map(Arc::new))
    }

    pub(crate) fn inline_python(&self, code: &str) -> Option<Arc<python::Module>> {
        self.memo.parsed.python.get(&Digest::of(code), || python::Module::parse(code).map(Arc::new))
    }

    pub fn recipe(&self, node: &Node, selector: Option<&str>) -> Option<Arc<Recipe>> {
        let (content, variants) = (self.tree.content(node).ok()?, self.assumed.variants);
        self.memo.parsed.recipes.get(&(content.digest, selector.map(str::to_owned), variants), || {
            let document = Document::parse(&node.path, content.bytes.as_deref()?).ok()?;
            Some(Arc::new(Recipe::new(&document, selector, variants)))
        })
    }
}
