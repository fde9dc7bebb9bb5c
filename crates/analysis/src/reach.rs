//! Where the analysis of a job starts, and what it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::Analyzer;
use super::found::{Found, GIT_FILES, GIT_TOP, Missing, Note};
use super::probes::{Changed, Misses, Probes};
use ixbuild_core::job::Env;
use ixbuild_core::manifest::{Entry, Part, Section};
use ixbuild_core::tree::path;

/// Where analysis of one job starts.
pub struct Start<'a> {
    pub commands: Vec<&'a str>,
    pub env: &'a Env,
    /// Variables that are set to values which are not known.
    pub unknown: &'a [String],
    /// Those of `env` that are hashes of the others. Each is taken for an unknown word, so that jobs share more.
    pub digests: &'a [&'a str],
    /// The families of the nodes that may run it.
    pub families: &'a [Option<String>],
    /// Globs, with their variables filled in.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl Start<'_> {
    pub(super) fn is_output(&self, analyzer: &Analyzer, file: &str) -> bool {
        let covers = |glob: &str| match glob
            .bytes()
            .rposition(|byte| matches!(byte, b'*' | b'?' | b']' | b'}' | b'\\'))
        {
            Some(last) => {
                let start = || glob.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
                file.ends_with(glob[last + 1..].trim_start_matches('/'))
                    && file.starts_with(start().trim_start_matches("./"))
                    && analyzer.parsed.glob(glob).is_some_and(|glob| glob.is_match(file))
            }
            None => path::below(file, glob.trim_end_matches('/')).is_some(),
        };
        ixbuild_core::text::last_match(self.outputs.iter(), covers) == Some(true)
    }
}

/// What a job can reach.
#[derive(Debug, Default)]
pub struct Reach {
    pub part: Arc<Part>,
    /// The files, links, folders and submodules that its scratch folder holds, in order.
    pub paths: Vec<Arc<str>>,
    pub notes: Vec<Note>,
    pub missing: Vec<Missing>,
    /// For each script, the lines of the commands reached.
    pub lines: BTreeMap<Arc<str>, FixedBitSet>,
    /// An input or output glob that the job's variables lead out of the workspace.
    pub escaping: Option<String>,
    /// What it reaches depends on which node runs it.
    pub varies_by_family: bool,
    /// It comes from an earlier command, and so lacks its paths, its lines, and what it asked of the tree.
    pub(super) is_recalled: bool,
    pub(super) probes: Probes,
    pub(super) misses: Misses,
    pub(super) closures: Vec<Arc<Found>>,
    /// In the past: what evaluation found for each family, before any of its requests was followed.
    pub(super) evaluated: Option<Arc<[Found]>>,
}

impl Reach {
    /// Whether this change could alter it.
    pub fn is_touched(&self, changed: &mut Changed) -> bool {
        self.is_evaluation_touched(changed) || self.closures.iter().any(|closure| closure.is_touched(changed))
    }

    pub(super) fn is_evaluation_touched(&self, changed: &mut Changed) -> bool {
        let misses = || self.misses.lock().expect("no thread panics under this lock");
        let size = misses().len();
        self.is_recalled
            || changed.touches(&self.probes)
            || changed.touches_shared(&self.misses, size, |changed, _| changed.touches(&misses()))
    }

    pub fn asks_git_for_files(&self) -> bool {
        self.notes.iter().any(|note| note.what == GIT_FILES)
    }

    pub fn asks_git_for_top(&self) -> bool {
        self.notes.iter().any(|note| note.what == GIT_TOP)
    }

    /// The files whose content or presence counts.
    pub fn inputs(&self) -> BTreeSet<&str> {
        let counted = self
            .part
            .entries()
            .iter()
            .filter(|entry| !matches!(entry.section, Section::Absent | Section::Present));
        counted.filter_map(Entry::path).collect()
    }
}
