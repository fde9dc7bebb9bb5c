//! What counts when analysis cannot follow: every function, every file that some text names, or the whole
//! workspace. Each widening leaves a note for `why`.

use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::tree::Node;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Interpreter;
use super::effects::{Reach, Tag};
use super::state::{ExitStatus, Slots, State, mix};
use crate::collected::RequestKind;
use crate::notes::NoteKind;
use crate::resolve::{Access, ContextKey};
use crate::syntax::Function;
use crate::syntax::parse::token;
use crate::value::{HOST, OUTSIDE, Text, Truth, as_number, hole};

pub(super) type Failure = (Option<(Arc<str>, u32)>, Vec<Text>);

/// What widening has counted so far, so that nothing is counted twice.
#[derive(Default)]
pub(super) struct Widened {
    functions: Vec<Arc<Function>>,
    runs_in_any_context: FxHashSet<Arc<str>>,
    calls_in_any_context: Vec<(*const Function, State)>,
    /// The variables as they were when they were last scanned for file names: all of them, or the exported ones,
    /// from one context.
    scanned: FxHashMap<(bool, ContextKey), Slots>,
    /// Each failure that seems sure, with the variables that were found unset on the way there.
    pub failures: Vec<Failure>,
    pub exports_functions: bool,
    /// How many strings of code are open in the current file.
    pub in_string: u32,
}

impl Widened {
    /// The variables as they were when the function was followed with nothing known, from this folder and among
    /// these functions. `None` for the first such call.
    pub fn earlier_call_in_any_context(&mut self, function: &Function, state: &State) -> Option<Slots> {
        let is_same = |(called, then): &&(*const Function, State)| {
            std::ptr::eq(*called, function)
                && Rc::ptr_eq(&then.functions, &state.functions)
                && (&then.folder, then.options) == (&state.folder, state.options)
        };
        let earlier = self.calls_in_any_context.iter().find(is_same).map(|(_, then)| then.variables.clone());
        if earlier.is_none() {
            self.calls_in_any_context.push((function as *const _, state.clone()));
        }
        earlier
    }

    pub fn is_first_run_in_any_context(&mut self, script: &Node) -> bool {
        self.runs_in_any_context.insert(script.path.clone())
    }
}

impl Interpreter<'_> {
    /// Code that was not followed has run in this shell. It may have called any function, set any variable,
    /// changed folder, or left.
    pub(super) fn unknown_code(&mut self, why: &str) {
        self.state.options.may_change_folder = true;
        self.outside_code(why);
    }

    /// As [`Interpreter::unknown_code`], for code that is not the repository's, and so does not know its folders.
    pub(super) fn outside_code(&mut self, why: &str) {
        self.count_all_functions(why);
        self.scan_variables();
        self.store.havoc(&mut self.state);
        let may_change_folder = self.state.options.may_change_folder;
        if !may_change_folder {
            self.collected.assume("outside code does not move to another folder of the workspace".to_owned());
        }
        let symbols = &mut self.store.symbols;
        let elsewhere = if may_change_folder { hole(HOST) } else { OUTSIDE.into() };
        self.state.folder = symbols.one_of([self.state.folder.clone(), elsewhere]);
        let arguments = symbols.many_of(&[&self.state.arguments, &[hole(HOST)][..]].concat());
        self.state.arguments = self.derived_fields(&[arguments]);
        self.keep_redirections([false; 2]);
        self.state.options.tainted = true;
        self.state.status = self.outside_effects();
        self.name_status();
        self.may_abort();
        let leaving = State { jumps: self.clock(), ..self.state.clone() };
        let left = self.process.loops.iter_mut().map(|exits| &mut exits.broken);
        let returned = self.frames[self.process.first_own_frame..].last_mut();
        for exit in left.chain(returned.map(|frame| &mut frame.returned)) {
            self.store.gather(exit, leaving.clone());
        }
    }

    /// The job seems sure to fail here. If it has a result all the same, something outside has set a variable.
    pub(super) fn record_certain_failure(&mut self) {
        let (position, unset) = (self.position(), self.store.take_unset_reads());
        self.widening.failures.push((position, unset));
    }

    /// Applies what any program may do unasked: make files, print, and read what was copied for it.
    pub(super) fn outside_effects(&mut self) -> ExitStatus {
        self.fs.note_unknown_writes();
        self.resolver().take_copies();
        self.printed_unknown()
    }

    /// Every function that is defined counts whole, with the files that it names.
    pub(super) fn count_all_functions(&mut self, why: &str) {
        let defined = self.state.functions.values().flat_map(|definitions| definitions.iter().flatten());
        let mut new: Vec<_> = defined
            .filter(|(function, _)| !self.widening.functions.iter().any(|taken| Arc::ptr_eq(taken, function)))
            .cloned()
            .collect();
        new.sort_by_cached_key(|(function, _)| (function.name.to_string(), token(&function.words)));
        if !why.is_empty() {
            self.note(NoteKind::Widened, format!("every function, because {why}"));
        }
        for (function, origin) in new {
            self.residual.enter(origin.node_of(&function), self.position(), false);
            self.residual.push(token(&function.words));
            self.residual.leave();
            self.record(Reach::World, Tag::Verbatim, mix(function.token, token(&function.words)));
            let folder = self.resolver().home_folder();
            self.collected.request(RequestKind::Named(function.words.to_string()), folder);
            self.widening.functions.push(function);
        }
    }

    /// Counts every variable and the files that they name, since unknown code can read any.
    pub(super) fn scan_variables(&mut self) {
        self.record_all_variables();
        self.scan_slots(false);
    }

    /// Counts the files that exported variables name, since a program can read them.
    pub(super) fn scan_environment(&mut self) {
        self.scan_slots(true);
    }

    fn scan_slots(&mut self, exported_only: bool) {
        let key = (exported_only, self.resolver().context_key());
        let before = self.widening.scanned.insert(key, self.state.variables.clone());
        self.scan_since(&before.unwrap_or_default(), exported_only);
    }

    /// Counts the files that variables name, if they have been set since `before`.
    pub(super) fn scan_since(&mut self, before: &Slots, exported_only: bool) {
        // Most values are empty or a number, and if one number names no file, none does.
        let mut numbers_name_no_file = None;
        for slot in self.state.variables.changed_since(before) {
            // A followed script's imports are found exactly, and neither the node's name nor a hash is a path.
            let is_spared = self.state.variables.id(slot) == 0
                || exported_only && self.store.stored(&self.state, slot).exported == Truth::No
                || matches!(&**self.store.name(slot), "PYTHONPATH" | "RUNNER_NAME" | "GITHUB_WORKSPACE")
                || self.job.digests.contains(&&**self.store.name(slot));
            if !is_spared {
                for text in self.store.peek(&self.state, slot).items() {
                    let names_no_file = text.is_empty()
                        || as_number(text).is_some()
                            && *numbers_name_no_file
                                .get_or_insert_with(|| self.resolver().names_no_file(text));
                    if !names_no_file {
                        self.resolver().argument(text, Access::Environment);
                    }
                }
            }
        }
    }
}
