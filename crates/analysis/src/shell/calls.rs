//! Functions: their definitions, and calls of them.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::limits;

use super::Interpreter;
use super::effects::{Reach, Tag};
use super::residual::Marker;
use super::state::{ExitStatus, SourceFile};
use super::term::{Fields, digest};
use crate::resolve::Access;
use crate::syntax::Function;
use crate::value::{COMPUTED, HOST, hole, many};

/// Calls of one function inside itself that are followed.
const MOST_RECURSION: usize = 2;

impl Interpreter<'_> {
    /// Defines a function. That leaves a token only if the definition depends on an unknown condition.
    pub(super) fn define(&mut self, function: &Arc<Function>) {
        if !self.is_certain_since(self.process.unknown_branches_at_start) {
            self.residual.mark(Marker::Define);
            self.residual.push(function.token);
            self.record(Reach::Shell, Tag::Definition, function.token);
        }
        let definition = Some((function.clone(), self.origin().clone()));
        Rc::make_mut(&mut self.state.functions).insert((&function.name).into(), Rc::new([definition]));
        self.state.status = ExitStatus::Code(0);
        if self.state.options.allexport || &*function.name == "command_not_found_handle" {
            self.count_all_functions("a function can be called from anywhere");
            self.record_all_variables();
            self.state.options.verbatim = true;
        }
    }

    pub(super) fn call(&mut self, function: &Arc<Function>, origin: &Rc<SourceFile>, arguments: Fields) {
        let calls =
            self.frames().iter().filter(|frame| frame.function == Some(Arc::as_ptr(function))).count();
        if self.frames().len() > limits::SHELL_DEPTH {
            self.count_all_functions(&format!("calls nest more than {} deep", limits::SHELL_DEPTH));
            return self.skip_call(&arguments);
        }
        match calls.cmp(&MOST_RECURSION) {
            Ordering::Less => self.follow_call(function, origin, arguments),
            // One call with nothing known takes every path that a deeper or a later one can.
            Ordering::Equal => {
                self.skip_call(&arguments);
                match self.widening.earlier_call_in_any_context(function, &self.state) {
                    Some(then) => self.scan_since(&then, false),
                    None => {
                        let any = self.derived_fields(&[many(&hole(COMPUTED))]);
                        self.follow_call(function, origin, any);
                    }
                }
                self.skip_call(&Fields::default());
            }
            Ordering::Greater => self.skip_call(&arguments),
        }
    }

    fn follow_call(&mut self, function: &Arc<Function>, origin: &Rc<SourceFile>, arguments: Fields) {
        let outer_arguments = std::mem::replace(&mut self.state.arguments, arguments);
        let outer_loops = std::mem::take(&mut self.process.loops);
        let locals = self.state.hidden.len();
        self.residual.enter(origin.node_of(function), self.position(), false);
        let in_string = std::mem::replace(&mut self.widening.in_string, u32::from(origin.file.is_none()));
        self.in_frame(origin, Some(function), |this| this.statement(&function.body));
        self.widening.in_string = in_string;
        self.residual.leave();
        self.store.reveal(&mut self.state, locals);
        self.process.loops = outer_loops;
        self.state.arguments = outer_arguments;
    }

    /// A call that is not followed may read its arguments' files, set any variable and print anything.
    fn skip_call(&mut self, arguments: &Fields) {
        // The one call that is followed stands for all, wherever they print.
        self.state.options.verbatim = true;
        self.keep_redirections([false; 2]);
        self.record(Reach::World, Tag::Command, digest(&arguments.term));
        arguments.iter().for_each(|argument| self.resolver().argument(argument, Access::Argument));
        self.havoc();
        self.fs.note_unknown_writes();
        self.print(&hole(HOST));
        self.state.status = ExitStatus::UNKNOWN;
        self.name_status();
    }

    /// Runs a function's body or a sourced script, from which `return` leaves.
    pub(super) fn in_frame(
        &mut self,
        origin: &Rc<SourceFile>,
        function: Option<&Arc<Function>>,
        inner: impl FnOnce(&mut Self),
    ) {
        let frame = super::Frame {
            origin: origin.clone(),
            function: function.map(Arc::as_ptr),
            name: function.map_or(0, |function| function.token),
            line: self.line,
            locals: self.state.hidden.len(),
            returned: super::dead(),
            may_succeed: false,
            unknown_branches: self.unknown_branches,
        };
        let line = self.line;
        self.frames.push(frame);
        inner(self);
        let frame = self.frames.pop().expect("it was pushed above");
        self.land(frame.returned);
        self.state.pipeline = 0;
        // The frame's local variables end here.
        if self.is_verbatim() {
            self.record(Reach::World, Tag::End, 0);
        }
        (self.line, self.entered) = (line, None);
    }
}
