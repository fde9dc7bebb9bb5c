//! Where the analysis of a job starts, and what is kept of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use ixbuild_core::job::{Choices, Env};
use ixbuild_core::manifest::{ManifestEntry, Part, Section};

use crate::notes::{Missing, Note, Topic};

/// All that analysis is told of one job.
#[derive(Hash)]
pub struct EntryPoint<'a> {
    pub commands: Vec<&'a str>,
    pub env: &'a Env,
    /// Variables that are set to values which are not known, unless `env` has them.
    pub unknown: &'a [String],
    /// The variables of `env` that are hashes of the others. Each is taken as unknown, so that jobs share more.
    pub digests: &'a [&'a str],
    /// The families of the nodes that may run the job.
    pub families: &'a [Option<String>],
    /// Globs, with their variables filled in.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Globs of the files that an earlier step has put in the job's folder.
    pub given: Vec<String>,
    pub choices: Choices,
    /// The job is judged by how long it takes or by what it prints, so even code with no other effect counts.
    pub is_timed: bool,
}

impl<'a> EntryPoint<'a> {
    /// A command and its variables alone.
    pub fn new(command: &'a str, env: &'a Env) -> Self {
        let [inputs, outputs, given] = Default::default();
        Self {
            commands: vec![command],
            env,
            unknown: &[],
            digests: &[],
            families: &[None],
            inputs,
            outputs,
            given,
            choices: Choices::default(),
            is_timed: false,
        }
    }

    pub(crate) fn is_output(&self, file: &str) -> bool {
        ixbuild_core::tree::path::Globs::new(&self.outputs).covers(file)
    }
}

/// What a job can reach.
#[derive(Debug, Default, PartialEq)]
pub struct Dependencies {
    pub part: Arc<Part>,
    /// The files, links, folders and submodules that the job's folder must hold, sorted. Some may start with `../`.
    pub paths: Vec<Arc<str>>,
    pub notes: Vec<Note>,
    pub missing: Vec<Missing>,
    /// For each script, the lines of the commands reached.
    pub lines: BTreeMap<Arc<str>, FixedBitSet>,
    /// An input or output glob that the job's variables lead out of the workspace.
    pub escaping: Option<String>,
    /// What the job reaches depends on which node runs it.
    pub varies_by_family: bool,
}

impl Dependencies {
    pub fn has_note_on(&self, topic: Topic) -> bool {
        self.notes.iter().any(|note| note.topic.as_ref() == Some(&topic))
    }

    /// The files whose content counts.
    pub fn inputs(&self) -> BTreeSet<&str> {
        let counts = |entry: &&ManifestEntry| !matches!(entry.section, Section::Absent | Section::Present);
        self.part.entries().iter().filter(counts).filter_map(ManifestEntry::path).collect()
    }
}
