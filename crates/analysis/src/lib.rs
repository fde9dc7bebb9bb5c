//! What each job can reach: the commands of its scripts, and the files that they lead to.
//!
//! [`shell`] evaluates the job's command, and asks for the files that it touches. [`closure`] follows each
//! of those to what it imports or names. Nothing here runs the repository's code, and nothing here knows
//! any one repository: such facts come from the settings' `analysis` section.

mod assumptions;
mod closure;
mod earlier;
mod found;
mod matching;
mod mentions;
mod packed;
mod probes;
mod python;
mod reach;
pub mod recipe;
pub mod shell;
mod unpinned;
mod worker;

use std::hash::Hash;
use std::sync::{Arc, OnceLock, RwLock};

use globset::GlobMatcher;
use rustc_hash::FxHashMap;

pub use self::assumptions::{Assumptions, Variants};
use self::found::{Found, Request};
pub use self::found::{Lack, Missing, Note, NoteKind};
pub use self::mentions::is_shell_name;
pub use self::packed::Packed;
pub use self::probes::Changed;
use self::probes::Misses;
pub use self::reach::{Reach, Start};
use self::recipe::Recipe;
use self::shell::syntax::Script;
pub use self::worker::Worker;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::manifest::value;
use ixbuild_core::tree::{Kind, Node, Tree, path};
use ixbuild_core::yaml::Document;

/// A map whose values are worked out once, by whichever thread asks first.
struct Memo<K, V>(RwLock<FxHashMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V: Clone> Memo<K, V> {
    fn get<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&self, key: &Q, work: impl FnOnce() -> V) -> V
    where
        K: std::borrow::Borrow<Q>,
    {
        let known = self.0.read().expect("no thread panics under this lock").get(key).cloned();
        let cell = known.unwrap_or_else(|| {
            self.0
                .write()
                .expect("no thread panics under this lock")
                .entry(key.to_owned())
                .or_default()
                .clone()
        });
        cell.get_or_init(work).clone()
    }
}

/// Parsed files by content, which every tree of one command shares.
#[derive(Default)]
pub struct Parsed {
    scripts: Memo<Digest, Result<Arc<Script>, String>>,
    code: Memo<String, Option<Arc<Script>>>,
    python: Memo<Digest, Option<Arc<python::Module>>>,
    recipes: Memo<(Digest, Option<String>), Option<Arc<Recipe>>>,
    globs: Memo<String, Option<Arc<GlobMatcher>>>,
    closures: earlier::Closures,
}

impl Parsed {
    fn glob(&self, glob: &str) -> Option<Arc<GlobMatcher>> {
        self.globs.get(glob, || path::glob(glob).ok().map(Arc::new))
    }
}

pub struct Analyzer<'a> {
    tree: &'a Tree,
    assumed: &'a Assumptions,
    parsed: &'a Parsed,
    recipes: path::Globs,
    closures: Memo<Request, Arc<Found>>,
    /// By file, and by the folder that the job is in.
    scans: Memo<(Arc<str>, Arc<str>), Arc<closure::Scanned>>,
    /// What a script reaches when a program starts it, by the same.
    started: Memo<(Arc<str>, Arc<str>), Arc<Found>>,
    matches: Memo<String, Arc<[Arc<Node>]>>,
    everything: OnceLock<matching::Everything>,
    misses: Misses,
    past: Option<earlier::Past>,
}

impl<'a> Analyzer<'a> {
    pub fn new(tree: &'a Tree, assumed: &'a Assumptions, parsed: &'a Parsed) -> Self {
        let recipes = path::Globs::new(assumed.recipes.iter());
        Self {
            tree,
            assumed,
            parsed,
            recipes,
            closures: Memo::default(),
            scans: Memo::default(),
            started: Memo::default(),
            matches: Memo::default(),
            everything: OnceLock::new(),
            misses: Misses::default(),
            past: None,
        }
    }

    /// A digest of all that it assumes.
    pub fn facts(&self) -> Digest {
        Digest::of(format!("{:?}", (self.assumed, self.tree.hidden())))
    }

    /// A result that an earlier run left in the work tree is no input of the next.
    fn may_be_leftover(&self, node: &Node) -> bool {
        node.kind == Kind::File && self.tree.is_untracked(node)
    }

    fn keep_misses(&self, found: &mut Found) {
        if !found.misses.is_empty() {
            self.misses
                .lock()
                .expect("no thread panics under this lock")
                .extend(&std::mem::take(&mut found.misses));
        }
    }

    /// Whether a file among many is worth reading for the names of others.
    fn may_be_code(&self, node: &Node) -> bool {
        node.kind != Kind::File
            || node.path.ends_with(".py")
            || recipe::is_yaml(&node.path)
            || mentions::is_code(&node.path, "")
            || !path::name(&node.path).contains('.')
                && self.tree.summary(node).is_ok_and(|own| own.executable)
    }

    /// Hashes many files at once, ahead of their use.
    fn hash_ahead(&self, files: &[&Arc<Node>]) {
        use rayon::prelude::*;
        // A pool of its own, since a thread that waited here could take up work that waits for this very thread.
        let pool = (files.len() > ixbuild_core::limits::SEARCHED_FILES)
            .then(|| rayon::ThreadPoolBuilder::new().build().ok());
        if let Some(pool) = pool.flatten() {
            let hash = || pool.install(|| files.par_iter().for_each(|file| _ = self.tree.summary(file)));
            std::thread::scope(|scope| _ = scope.spawn(hash));
        }
    }

    fn is_config(&self, node: &Node) -> bool {
        self.assumed.configs.iter().any(|config| *config == *node.path)
    }

    pub fn is_recipe(&self, node: &Node) -> bool {
        recipe::is_yaml(&node.path) && self.recipes.covers(&node.path)
    }

    fn text_of<'n>(&self, node: &'n Node) -> Result<(Digest, &'n str), String> {
        let content = self.tree.content(node).map_err(|error| error.to_string())?;
        let bytes = content.bytes.as_deref().ok_or("it is too large to analyse")?;
        Ok((
            content.digest,
            str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("it is not UTF-8 text")?,
        ))
    }

    pub fn script(&self, node: &Node) -> Result<Arc<Script>, String> {
        let digest = self.tree.content(node).map_err(|error| error.to_string())?.digest;
        self.parsed.scripts.get(&digest, || {
            let text = self.text_of(node)?.1.replace(shell::symbols::is_symbol, "\0");
            let script = if text.contains('\0') {
                Err("it holds private-use characters".to_owned())
            } else {
                shell::parse::script(&text)
            };
            script.map(Arc::new).map_err(|why| format!("it does not parse: {why}"))
        })
    }

    fn code(&self, code: &str, parse: fn(&str) -> Result<Script, String>) -> Option<Arc<Script>> {
        self.parsed.code.get(code, || parse(code).ok().map(Arc::new))
    }

    fn python(&self, node: &Node) -> Option<Arc<python::Module>> {
        let (digest, text) = self.text_of(node).ok()?;
        self.parsed.python.get(&digest, || python::Module::parse(text).map(Arc::new))
    }

    fn inline_python(&self, code: &str) -> Option<Arc<python::Module>> {
        self.parsed.python.get(&Digest::of(code), || python::Module::parse(code).map(Arc::new))
    }

    pub fn recipe(&self, node: &Node, selector: Option<&str>) -> Option<Arc<Recipe>> {
        let content = self.tree.content(node).ok()?;
        let read = || {
            Some(Arc::new(Recipe::new(
                &Document::parse(&node.path, content.bytes.as_deref()?).ok()?,
                selector,
                self.assumed.variants,
            )))
        };
        self.parsed.recipes.get(&(content.digest, selector.map(str::to_owned)), read)
    }
}
