//! Control flow: lists, conditions, pipes and subshells.
//!
//! A known condition takes its one arm. An unknown one takes both, and joins their states.

use ixbuild_core::limits;

use super::effects::{Reach, Tag};
use super::record::{STDERR, STDOUT};
use super::residual::Marker;
use super::state::{ExitStatus, mix};
use super::term::digest;
use super::{Interpreter, Shell};
use crate::syntax::{ArmEnd, CaseArm, Statement, Token, Word};
use crate::value::{HOST, Join, Text, Truth, hole};

impl Interpreter<'_> {
    pub(super) fn block(&mut self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    /// A block whose status is zero if it is empty.
    fn arm(&mut self, block: &[Statement]) {
        if block.is_empty() {
            self.state.status = ExitStatus::Code(0);
        }
        self.block(block);
    }

    pub(super) fn statement(&mut self, statement: &Statement) {
        self.steps += 1;
        if self.state.live && self.steps <= limits::SHELL_STEPS {
            self.operation(|this| this.execute(statement));
        }
    }

    fn execute(&mut self, statement: &Statement) {
        match statement {
            Statement::Simple(simple) => self.simple(simple),
            Statement::Test(test, token, lines) => self.test_command(test, *token, *lines),
            Statement::Arithmetic(arithmetic, token, lines) => {
                self.arithmetic_command(arithmetic, *token, *lines)
            }
            Statement::Group(block) => return self.block(block),
            Statement::And(left, right) => {
                self.condition(|this| this.statement(left));
                return self.branch(|this| this.statement(right), |_| ());
            }
            Statement::Or(left, right) => {
                self.condition(|this| this.statement(left));
                return self.branch(|_| (), |this| this.statement(right));
            }
            Statement::If { condition, then, otherwise } => {
                self.condition(|this| this.block(condition));
                return self.branch(|this| this.arm(then), |this| this.arm(otherwise));
            }
            Statement::Not(inner) => {
                self.condition(|this| this.statement(inner));
                self.entered = None;
                self.state.status = match self.state.status {
                    ExitStatus::Code(code) => ExitStatus::of((code != 0).into()),
                    ExitStatus::Unknown(token) => {
                        self.residual.mark(Marker::Not);
                        let label = || format!("not {}", self.condition_label(token));
                        ExitStatus::Unknown(self.terms().label(mix(Marker::Not as Token, token), label))
                    }
                };
                self.state.is_checked = false;
                return;
            }
            Statement::Timed(inner, is_posix) => {
                // The entry is kept even if the command has no effect, since it still takes time.
                let mark = self.open(Reach::World, Tag::Timed, (*is_posix).into(), |_| "time".to_owned());
                let outer = std::mem::replace(&mut self.process.is_timed, true);
                self.marked(Marker::Timed, |this| this.statement(inner));
                self.process.is_timed = outer;
                let environment = self.environment_digest();
                return self.close(mark, environment);
            }
            Statement::Subshell(block) => {
                let mark = self.mark();
                self.subshell(Shell::Same, |this| this.block(block));
                if self.clock() == mark.clock {
                    self.effects.truncate(mark);
                }
            }
            Statement::Background(inner) => {
                self.fs.note_unknown_writes();
                self.residual.mark(Marker::Background);
                let mark = self.open(Reach::World, Tag::Background, 0, |_| "in the background".to_owned());
                self.subshell(Shell::Same, |this| this.statement(inner));
                self.close(mark, 0);
                self.state.status = ExitStatus::Code(0);
                self.state.has_background = true;
                self.process.is_output_imprecise = true;
            }
            Statement::Pipe(stages) => self.marked(Marker::Pipe, |this| this.pipe(stages)),
            Statement::Case { subject, token, arms } => return self.case(subject, *token, arms),
            Statement::For { name, values, token, lines, body } => {
                self.reach(*token, *lines);
                let values = match values {
                    Some(words) => self.fields(words),
                    None => self.state.arguments.clone(),
                };
                return self.for_loop(&name.into(), &values, body);
            }
            Statement::While { condition, body, step } => return self.while_loop(condition, body, step),
            Statement::Define(function) => return self.define(function),
            Statement::Redirected(inner, redirects, token) => {
                self.residual.push(*token);
                self.redirected(redirects, super::redirect::Command::ANY, |this| {
                    this.marked(Marker::Subshell, |this| this.statement(inner))
                });
            }
        }
        self.may_fail();
    }

    pub(super) fn marked(&mut self, mark: Marker, inner: impl FnOnce(&mut Self)) {
        self.residual.mark(mark);
        inner(self);
        self.residual.mark(Marker::End);
    }

    /// Makes the exit status an operand of the current operation.
    pub(super) fn read_status(&mut self) {
        self.status_reads += 1;
        self.operands.push_token(self.state.status.token());
    }

    pub(super) fn condition_label(&self, condition: Token) -> String {
        self.terms().label_of(condition).unwrap_or_else(|| "that succeeds".to_owned())
    }

    /// Under `set -e`, a failure ends the shell. The check is an effect even where that seems off, since outside code
    /// may turn it on.
    fn may_fail(&mut self) {
        if !self.state.live || self.state.status == ExitStatus::Code(0) || self.process.conditions > 0 {
            return;
        }
        if !std::mem::replace(&mut self.state.is_checked, true) {
            // Whether an `ERR` trap runs depends on the functions around the command.
            let depth = if self.state.options.traps_errors { self.frames().len() } else { 0 };
            self.record(Reach::Shell, Tag::Check, mix(self.state.status.token(), depth as Token));
            self.checked_lines = mix(self.checked_lines, self.line.into());
        }
        if self.state.options.errexit {
            self.may_end_early();
        }
    }

    /// Records that the current operation may end the shell.
    pub(super) fn may_abort(&mut self) {
        self.record(Reach::Shell, Tag::Abort, self.operands.digest());
        self.may_end_early();
    }

    /// Notes that the shell may end here. Evaluation goes on, which can only reach more.
    fn may_end_early(&mut self) {
        self.process.aborted = true;
        if !self.state.traps.is_empty() {
            self.may_end();
        }
    }

    /// Adds the current state to those in which the shell may end.
    pub(super) fn may_end(&mut self) {
        let logs = [STDOUT, STDERR].map(|stream| self.is_log(stream) && self.process.logs_at_exit[stream]);
        let process = &mut self.process;
        if self.state.live {
            process.logs_at_exit = logs;
            self.store.join_ending(&mut process.exited, &self.state, &mut process.last_exit);
        }
    }

    pub(super) fn condition(&mut self, inner: impl FnOnce(&mut Self)) {
        self.process.conditions += 1;
        inner(self);
        self.process.conditions -= 1;
    }

    /// Takes the arm that the status picks, or both.
    fn branch(&mut self, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let entered = self.entered.take();
        match self.state.status.succeeded() {
            _ if !self.state.live => {}
            Truth::Yes => then(self),
            Truth::No => otherwise(self),
            Truth::Maybe => {
                let succeed = |this: &mut Self| {
                    this.state.status = ExitStatus::Code(0);
                    this.state.folder = entered.unwrap_or_else(|| this.state.folder.clone());
                    then(this);
                };
                self.both(self.state.status.token(), succeed, otherwise);
            }
        }
    }

    /// Evaluates both arms and joins their states. `condition` is a digest of what decides between them.
    pub(super) fn both(
        &mut self,
        condition: Token,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        let start = self.state.clone();
        self.unknown_branches += 1;
        self.forks += 1;
        self.residual.mark(Marker::Branch);
        let mark = self.open(Reach::Structure, Tag::Branch, condition, |this| {
            format!("if {}", this.condition_label(condition))
        });
        then(self);
        let mut joined = std::mem::replace(&mut self.state, start);
        self.residual.mark(Marker::Otherwise);
        self.effects.depth -= 1;
        self.open(Reach::Structure, Tag::Otherwise, 0, |_| "else".to_owned());
        otherwise(self);
        self.residual.mark(Marker::End);
        self.close(mark, 0);
        self.unknown_branches -= 1;
        std::mem::swap(&mut joined, &mut self.state);
        self.store.join(&mut self.state, joined, Join::Arms, condition);
    }

    /// Evaluates both arms of a choice that the current operation, or the last recorded command, makes.
    pub(super) fn perhaps(&mut self, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        self.operands.push("");
        self.both(self.terms().label(self.outcome(), || "it comes to that".to_owned()), then, otherwise);
    }

    /// Evaluates code that a program may run. Its output is not captured, and may go elsewhere than to the log.
    pub(super) fn maybe(&mut self, inner: impl FnOnce(&mut Self)) {
        let process = &mut self.process;
        let outer = (
            std::mem::take(&mut process.capturing),
            std::mem::take(&mut process.logs),
            process.is_output_imprecise,
        );
        self.perhaps(inner, |_| ());
        (self.process.capturing, self.process.logs, self.process.is_output_imprecise) = outer;
    }

    /// Evaluates `act` for each option as an alternative, since exactly one of them is the real one.
    pub(super) fn for_any<T>(&mut self, options: &[T], act: &mut dyn FnMut(&mut Self, &T)) {
        match options {
            [] => {}
            [only] => act(self, only),
            [first, rest @ ..] => {
                let act = std::cell::RefCell::new(act);
                self.perhaps(
                    |this| act.borrow_mut()(this, first),
                    |this| this.for_any(rest, *act.borrow_mut()),
                );
            }
        }
    }

    fn pipe(&mut self, stages: &[Statement]) {
        let outer_input = self.process.input.clone();
        let mut any_status = ExitStatus::Code(0);
        let mark = self.open(Reach::World, Tag::Pipe, 0, |_| "pipe".to_owned());
        for (index, stage) in stages.iter().enumerate() {
            let shell = if index + 1 == stages.len() { Shell::Same } else { Shell::Captured };
            let printed = self.subshell(shell, |this| this.statement(stage));
            // A stage can die of a closed pipe.
            any_status = any_status.join(self.state.status).join(ExitStatus::UNKNOWN);
            self.process.input = printed;
        }
        self.close(mark, 0);
        self.state.pipeline = self.clock();
        self.process.input = outer_input;
        if self.state.options.pipefail {
            self.state.status = any_status;
        }
        self.name_status();
    }

    /// Runs `inner` in a copy of the shell, and returns what it printed if that is captured.
    pub(super) fn subshell(&mut self, shell: Shell, inner: impl FnOnce(&mut Self)) -> Text {
        let parent = self.state.clone();
        let child = self.process.child(shell, self.frames.len());
        let outer = std::mem::replace(&mut self.process, child);
        self.state.clear_traps();
        if shell == Shell::Captured {
            self.state.output = "".into();
        }
        self.residual.mark(Marker::Subshell);
        let outer_variables =
            (self.terms().environment, self.terms().is_foreign, self.terms().inherits_unknown);
        self.record(Reach::Structure, Tag::Subshell, mix(self.process.tolerated.into(), shell as Token));
        inner(self);
        self.finish_process();
        self.record(Reach::Structure, Tag::End, self.state.status.token());
        let terms = &mut self.store.terms;
        (terms.environment, terms.is_foreign, terms.inherits_unknown) = outer_variables;
        self.residual.mark(Marker::End);
        let ended = std::mem::replace(&mut self.state, parent);
        let process = std::mem::replace(&mut self.process, outer);
        self.entered = None;
        // A subshell that never ends is killed, and what it printed by then is not known.
        let may_differ = process.aborted || !ended.live;
        self.state.status = if may_differ { ended.status.join(ExitStatus::UNKNOWN) } else { ended.status };
        if let ExitStatus::Unknown(token) = &mut self.state.status {
            *token = mix(*token, self.store.terms.clock);
        }
        self.state.is_checked = false;
        let uncertain = process.is_output_imprecise || !ended.live;
        match (shell, uncertain) {
            (Shell::Captured, true) => return self.store.symbols.one_of([ended.output, hole(HOST)]),
            (Shell::Captured, false) => return ended.output,
            (Shell::Same, _) => {}
        }
        self.process.is_output_imprecise |=
            uncertain || (self.process.aborted && ended.output != self.state.output);
        self.state.output = ended.output;
        hole(HOST)
    }

    /// Gathers the ways in which the shell ends, and runs its traps.
    pub(super) fn finish_process(&mut self) {
        self.gather_exits();
        let status = self.state.status;
        if !self.state.traps.is_empty() {
            let traps = std::mem::take(&mut self.state.traps);
            let mark =
                self.open(Reach::World, Tag::Trap, status.token(), |_| "when the shell ends".to_owned());
            self.state.status = ExitStatus::Unknown(self.clock());
            self.keep_redirections(self.process.logs_at_exit);
            for code in traps.iter() {
                self.perhaps(|this| this.run_trap(code), |_| ());
            }
            self.close(mark, 0);
            self.state.status = status;
            self.gather_exits();
            self.process.is_output_imprecise = true;
        }
    }

    fn gather_exits(&mut self) {
        if self.process.exited.live {
            self.may_end();
            self.state = std::mem::replace(&mut self.process.exited, super::dead());
        }
    }

    fn case(&mut self, subject: &Word, subject_token: Token, arms: &[CaseArm]) {
        self.is_impure = false;
        let subject = self.word(subject, super::expand::Mode::Text);
        if self.is_impure {
            self.residual.push(subject_token);
        }
        self.case_arms(&subject, subject_token, arms, false);
    }

    fn case_arms(&mut self, subject: &(Text, String), subject_token: Token, arms: &[CaseArm], ran: bool) {
        for (index, arm) in arms.iter().enumerate() {
            let (mut matched, mut open_patterns) = (Truth::No, String::new());
            for (pattern, token) in &arm.patterns {
                self.is_impure = false;
                let truth = self.operation(|this| {
                    let truth = this.matches(&subject.0, pattern);
                    open_patterns += if truth == Truth::Maybe { this.operands.term() } else { "" };
                    truth
                });
                if truth == Truth::Maybe || self.is_impure {
                    self.residual.push(subject_token);
                    self.residual.push(*token);
                }
                matched = if truth == Truth::No { matched } else { truth };
                if truth == Truth::Yes {
                    break;
                }
            }
            let take = |this: &mut Self| {
                for (index, arm) in arms.iter().enumerate().skip(index) {
                    this.arm(&arm.body);
                    match arm.end {
                        ArmEnd::FallThrough => {}
                        ArmEnd::TestNext => {
                            return this.case_arms(subject, subject_token, &arms[index + 1..], true);
                        }
                        ArmEnd::Stop => return,
                    }
                }
            };
            self.steps += 1;
            match matched {
                _ if self.steps > limits::SHELL_STEPS || !self.state.live => return,
                Truth::No => {}
                Truth::Yes => return take(self),
                Truth::Maybe => {
                    let terms = self.terms();
                    let label =
                        || format!("{} matches {}", terms.show(&subject.1), terms.show(&open_patterns));
                    let operands = mix(digest(&subject.1), digest(&open_patterns));
                    let condition = terms.label(mix(operands, self.clock()), label);
                    return self.both(condition, take, |this| {
                        this.case_arms(subject, subject_token, &arms[index + 1..], ran)
                    });
                }
            }
        }
        if !ran {
            self.state.status = ExitStatus::Code(0);
        }
    }
}
