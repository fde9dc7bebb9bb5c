//! What counts when analysis cannot follow: every function, every file that some text names, or the whole
//! workspace. Each widening leaves a note for `why`.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Machine;
use super::parse::token;
use super::paths::Usage;
use super::state::Status;
use super::symbols::{HOST, Join, Text, Truth, hole};
use super::syntax::Function;
use crate::deps::found::{How, NoteKind};
use crate::deps::mentions;
use crate::manifest::Section;
use crate::tree::Node;

/// What has been widened to already.
#[derive(Default)]
pub(super) struct Taken {
    functions: Vec<Arc<Function>>,
    blind_runs: FxHashSet<Arc<str>>,
    /// For each slot, the variable that was last scanned for file names.
    scanned: Vec<u32>,
    /// The folder and disk from which they were scanned.
    scanned_from: (Text, usize),
    pub exports_functions: bool,
    /// How many strings of code are open in the current file.
    pub in_string: u32,
}

impl Taken {
    pub fn first_blind_run(&mut self, script: &Node) -> bool {
        self.blind_runs.insert(script.path.clone())
    }
}

impl Machine<'_> {
    /// Code that was not followed has run in this shell. It may have called any function, set any variable,
    /// changed folder, or left.
    pub(super) fn unknown_code(&mut self, why: &str) {
        self.take_functions(why);

        self.scan_variables();
        self.memory.doubt(&mut self.state);
        let symbols = &mut self.memory.symbols;
        self.state.folder = symbols.join(&self.state.folder, &hole(HOST), Join::Arms);
        self.state.arguments = [symbols.many_of(&[&self.state.arguments, &[hole(HOST)][..]].concat())].into();
        self.state.options.tainted = true;
        self.state.status = self.outside_effects();
        self.may_abort();
        let left = self.process.loops.iter_mut().map(|exits| &mut exits.broken);
        for exit in left.chain(
            self.process.frames.last_mut().filter(|frame| !frame.inherited).map(|frame| &mut frame.returned),
        ) {
            self.memory.join(exit, self.state.clone(), Join::Arms);
        }
    }

    /// What any program may do without being told to: make files, print, and read what was copied for it.
    pub(super) fn outside_effects(&mut self) -> Status {
        self.disk.stir();
        self.take_copies();
        self.printed_unknown()
    }

    /// Every function that is defined counts whole, with the files that it names.
    pub(super) fn take_functions(&mut self, why: &str) {
        let defined = self.state.functions.values().flat_map(|definitions| definitions.iter().flatten());
        let mut new: Vec<_> = defined
            .filter(|(function, _)| !self.widening.functions.iter().any(|taken| Arc::ptr_eq(taken, function)))
            .cloned()
            .collect();
        new.sort_by(|(one, _), (other, _)| (&one.name, &one.words).cmp(&(&other.name, &other.words)));
        if !why.is_empty() {
            self.note(NoteKind::Widened, format!("every function, because {why}"));
        }
        for (function, origin) in new {
            self.trace.enter(
                Section::Function,
                &function.name,
                origin.file.as_ref().map(|file| &file.path),
                false,
            );
            self.trace.push(token(&function.words));
            self.trace.leave();
            let folder = self.home_folder();
            self.found.request_text(&function.words, folder);
            self.widening.functions.push(function);
        }
    }

    pub(super) fn take_workspace(&mut self, why: &str) {
        self.note(NoteKind::Widened, format!("the whole workspace, because {why}"));
        self.request(self.analyzer.tree.root(), How::Bytes);
    }

    /// Unknown code can read any variable.
    pub(super) fn scan_variables(&mut self) {
        self.scan_slots(false);
    }

    /// A program can read the files that its environment names.
    pub(super) fn scan_environment(&mut self) {
        self.scan_slots(true);
    }

    fn scan_slots(&mut self, exported_only: bool) {
        let from = (self.state.folder.clone(), self.disk.copies());
        if self.widening.scanned_from != from {
            (self.widening.scanned_from, self.widening.scanned) = (from, Vec::new());
        }
        self.widening.scanned.resize(self.widening.scanned.len().max(self.state.slots()), 0);
        for slot in 0..self.state.slots() {
            let id = self.state.id(slot);
            if id == 0
                || id == self.widening.scanned[slot]
                || (exported_only && self.memory.stored(&self.state, slot).exported == Truth::No)
            {
                continue;
            }
            self.widening.scanned[slot] = id;
            // A followed script's imports are found exactly, and the node's name is no path.
            if !matches!(&*self.memory.names[slot], "PYTHONPATH" | "RUNNER_NAME" | "GITHUB_WORKSPACE") {
                for text in self.memory.peek(&self.state, slot).items() {
                    self.argument(text, Usage::Environment);
                }
            }
        }
    }

    /// Counts the files that some text names, such as a program's input.
    pub(super) fn scan(&mut self, text: &Text) {
        for fragment in self.versions(text) {
            let mut previous = "";
            for word in mentions::words(&fragment) {
                if mentions::is_module(previous, word) {
                    self.python_module(word);
                }
                self.mention(word, Usage::Named);
                previous = word;
            }
        }
    }

    /// As [`Machine::scan`], for text that may be shell code, whose variables are then holes.
    pub(super) fn scan_code(&mut self, text: &str) {
        if !text.is_empty() {
            for version in self.versions(&text.into()) {
                self.scan(&mentions::blur_expansions(&version).into());
            }
        }
    }

    /// The texts that this one can be or, if they are too many, all of their pieces.
    pub(super) fn versions(&self, text: &Text) -> Vec<Text> {
        let symbols = &self.memory.symbols;
        if symbols.has_choice(text) {
            symbols.try_options(text).unwrap_or_else(|| symbols.fragments(text))
        } else {
            vec![text.clone()]
        }
    }

    pub(super) fn mention_forgotten(&mut self) {
        let forgotten: FxHashSet<_> =
            std::mem::take(&mut self.memory.symbols.forgotten).into_iter().collect();
        for fragment in
            forgotten.iter().flat_map(|text| self.memory.symbols.fragments(text)).collect::<FxHashSet<_>>()
        {
            self.argument(&fragment, Usage::Environment);
        }
    }
}
