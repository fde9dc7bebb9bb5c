//! Control flow: lists, conditions, loops and subshells.
//!
//! A known condition takes its one arm. An unknown one takes both and joins their states, and a loop whose
//! end is unknown repeats until its state stops changing.

use ixbuild_core::limits;

use super::residual::Marker;
use super::state::ExitStatus;
use super::syntax::{ArmEnd, CaseArm, Statement, Token, Word};
use super::{Exits, Interpreter, Shell};
use crate::value::{HOST, Join, Text, Truth, hole, is_many};

/// Rounds of a loop that are followed one by one while its course is known.
const MOST_KNOWN_ROUNDS: usize = 128;
/// Rounds of an unknown loop after which values that still change become holes.
const ROUNDS_BEFORE_WIDENING: usize = 3;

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
        if !self.state.live || self.steps > limits::SHELL_STEPS {
            return;
        }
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
                if self.state.status.succeeded() == Truth::Maybe {
                    self.record_status();
                    self.residual.mark(Marker::Not);
                }
                self.state.status = ExitStatus::of(!self.state.status.succeeded());
                return;
            }
            Statement::Timed(inner) => return self.marked(Marker::Timed, |this| this.statement(inner)),
            Statement::Subshell(block) => _ = self.subshell(Shell::Same, |this| this.block(block)),
            Statement::Background(inner) => {
                self.fs.note_unknown_writes();
                self.residual.mark(Marker::Background);
                self.subshell(Shell::Same, |this| this.statement(inner));
                self.state.status = ExitStatus::Code(0);
                self.process.is_output_imprecise = true;
            }
            Statement::Pipe(stages) => self.marked(Marker::Pipe, |this| this.pipe(stages)),
            Statement::Case { subject, token, arms } => return self.case(subject, *token, arms),
            Statement::For { name, values, token, lines, body } => {
                self.record_command(*token, *lines);
                let values = match values {
                    Some(words) => self.fields(words),
                    None => self.state.arguments.to_vec(),
                };
                return self.for_loop(&name.into(), &values, body);
            }
            Statement::While { condition, body, step } => return self.while_loop(condition, body, step),
            Statement::Define(function) => return self.define(function),
            Statement::Redirected(inner, redirects, token) => {
                self.residual.push(*token);
                self.redirected(redirects, true, |this| {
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

    /// The status is about to matter. Folded conditions leave no token, so the residual program must get it from here.
    pub(super) fn record_status(&mut self) {
        self.residual.mark(Marker::ExitStatus);
        self.residual.push(self.state.status.token());
    }

    /// Under `set -e`, a failure ends the shell.
    fn may_fail(&mut self) {
        if self.state.live
            && self.state.options.errexit
            && self.state.status != ExitStatus::Code(0)
            && self.process.conditions == 0
        {
            self.record_status();
            self.may_abort();
        }
    }

    /// The shell may end here. Evaluation goes on, which can only reach more.
    pub(super) fn may_abort(&mut self) {
        self.process.aborted = true;
        if !self.state.traps.is_empty() {
            self.may_end();
        }
    }

    /// The shell may end in the state that it has now.
    pub(super) fn may_end(&mut self) {
        let process = &mut self.process;
        if self.state.live {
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
                self.record_status();
                self.state.status = ExitStatus::UNKNOWN;
                let succeed = |this: &mut Self| {
                    this.state.status = ExitStatus::Code(0);
                    this.state.folder = entered.unwrap_or_else(|| this.state.folder.clone());
                    then(this);
                };
                self.both(succeed, otherwise);
            }
        }
    }

    pub(super) fn both(&mut self, one: impl FnOnce(&mut Self), other: impl FnOnce(&mut Self)) {
        let start = self.state.clone();
        (self.unknown_branches, self.forks) = (self.unknown_branches + 1, self.forks + 1);
        self.residual.mark(Marker::Branch);
        one(self);
        let mut joined = std::mem::replace(&mut self.state, start);
        self.residual.mark(Marker::Otherwise);
        other(self);
        self.residual.mark(Marker::End);
        self.unknown_branches -= 1;
        std::mem::swap(&mut joined, &mut self.state);
        self.store.join(&mut self.state, joined, Join::Arms);
    }

    /// Something that a program may do on the side. What it prints is lost among the program's own output.
    pub(super) fn maybe(&mut self, inner: impl FnOnce(&mut Self)) {
        let (capturing, is_output_imprecise) =
            (std::mem::take(&mut self.process.capturing), self.process.is_output_imprecise);
        self.both(inner, |_| ());
        (self.process.capturing, self.process.is_output_imprecise) = (capturing, is_output_imprecise);
    }

    /// Does `act` for whichever of the options is the real one.
    pub(super) fn for_any<T>(&mut self, options: &[T], act: &mut dyn FnMut(&mut Self, &T)) {
        match options {
            [] => {}
            [only] => act(self, only),
            [first, rest @ ..] => {
                let act = std::cell::RefCell::new(act);
                self.both(|this| act.borrow_mut()(this, first), |this| this.for_any(rest, *act.borrow_mut()));
            }
        }
    }

    fn pipe(&mut self, stages: &[Statement]) {
        let outer_input = self.process.input.clone();
        let mut any_status = ExitStatus::Code(0);
        for (index, stage) in stages.iter().enumerate() {
            let shell = if index + 1 == stages.len() { Shell::Same } else { Shell::Captured };
            let printed = self.subshell(shell, |this| this.statement(stage));
            // A stage can die of a closed pipe.
            any_status = any_status.join(self.state.status).join(ExitStatus::UNKNOWN);
            self.process.input = printed;
            self.record_status();
        }
        self.process.input = outer_input;
        if self.state.options.pipefail {
            self.state.status = any_status;
        }
    }

    /// Runs `inner` in a copy of the shell, and gives what it printed if that is captured.
    pub(super) fn subshell(&mut self, shell: Shell, inner: impl FnOnce(&mut Self)) -> Text {
        let parent = self.state.clone();
        let child = self.process.child(shell, self.frames.len());
        let outer = std::mem::replace(&mut self.process, child);
        self.state.clear_traps();
        if shell == Shell::Captured {
            self.state.output = "".into();
        }
        self.residual.mark(Marker::Subshell);
        inner(self);
        self.finish_process();
        self.residual.mark(Marker::End);
        let ended = std::mem::replace(&mut self.state, parent);
        let process = std::mem::replace(&mut self.process, outer);
        self.entered = None;
        // One that never ends is killed, and what it printed by then is not known.
        self.state.status = if process.aborted || !ended.live {
            ended.status.join(ExitStatus::UNKNOWN)
        } else {
            ended.status
        };
        let uncertain = process.is_output_imprecise || !ended.live;
        if shell == Shell::Captured {
            return if uncertain {
                self.store.symbols.one_of([ended.output, hole(HOST)])
            } else {
                ended.output
            };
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
            self.record_status();
            self.state.status = ExitStatus::UNKNOWN;
            for code in traps.iter() {
                self.both(|this| this.run_trap(code), |_| ());
            }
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
        self.effects = false;
        let subject = self.text(subject);
        if self.effects {
            self.residual.push(subject_token);
        }
        self.case_arms(&subject, subject_token, arms, false);
    }

    fn case_arms(&mut self, subject: &Text, subject_token: Token, arms: &[CaseArm], ran: bool) {
        for (index, arm) in arms.iter().enumerate() {
            let mut matched = Truth::No;
            for (pattern, token) in &arm.patterns {
                self.effects = false;
                let truth = self.matches(subject, pattern);
                if truth == Truth::Maybe || self.effects {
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
                    return self
                        .both(take, |this| this.case_arms(subject, subject_token, &arms[index + 1..], ran));
                }
            }
        }
        if !ran {
            self.state.status = ExitStatus::Code(0);
        }
    }

    fn in_loop(&mut self, rounds: impl FnOnce(&mut Self)) {
        self.process.loops.push(Exits { broken: super::dead(), continued: super::dead() });
        rounds(self);
        let exits = self.process.loops.pop().expect("it was pushed above");
        self.store.join(&mut self.state, exits.broken, Join::Arms);
    }

    fn round(&mut self, body: &[Statement]) {
        self.residual.mark(Marker::Round);
        self.block(body);
        let exits = self.process.loops.last_mut().expect("a loop is open");
        let continued = std::mem::replace(&mut exits.continued, super::dead());
        self.store.join(&mut self.state, continued, Join::Arms);
    }

    /// Repeats `round` any number of times. The state ends as what holds before any round.
    fn fixpoint(&mut self, mut round: impl FnMut(&mut Self)) {
        self.unknown_branches += 1;
        self.residual.mark(Marker::Loop);
        for count in 0.. {
            let (mut start, fs) = (self.state.clone(), self.fs.version);
            round(self);
            self.steps += 1;
            std::mem::swap(&mut start, &mut self.state);
            let changed = self.store.join(
                &mut self.state,
                start,
                if count < ROUNDS_BEFORE_WIDENING { Join::Rounds } else { Join::Widen },
            );
            if !(changed || fs != self.fs.version && count < 2 * ROUNDS_BEFORE_WIDENING)
                || self.steps > limits::SHELL_STEPS
            {
                break;
            }
        }
        self.residual.mark(Marker::End);
        self.unknown_branches -= 1;
    }

    fn for_loop(&mut self, name: &Text, values: &[Text], body: &[Statement]) {
        let all = (values.len() > MOST_KNOWN_ROUNDS).then(|| [self.store.symbols.many_of(values)]);
        if values.first().is_none_or(|first| is_many(first)) || all.is_some() {
            self.state.status = self.state.status.join(ExitStatus::Code(0));
        }
        self.in_loop(|this| {
            for value in all.as_ref().map_or(values, |all| all) {
                let field = this.store.symbols.any_field(value);
                let round = |this: &mut Self| {
                    this.assign(name, field.clone());
                    this.round(body);
                };
                match is_many(value) {
                    _ if !this.state.live => break,
                    true => this.fixpoint(round),
                    false => round(this),
                }
            }
        });
        if values.is_empty() {
            self.state.status = ExitStatus::Code(0);
        }
        self.residual.mark(Marker::End);
    }

    fn while_loop(&mut self, condition: &[Statement], body: &[Statement], step: &[Statement]) {
        self.in_loop(|this| {
            let mut status = ExitStatus::Code(0);
            // Tests the condition, lets the paths on which it fails leave, and runs the body on the rest.
            let mut round = |this: &mut Self| {
                this.condition(|this| this.block(condition));
                this.entered = None;
                let holds = if this.state.live { this.state.status.succeeded() } else { Truth::Yes };
                if holds == Truth::Maybe {
                    this.record_status();
                    this.residual.mark(Marker::Branch);
                }
                if holds != Truth::Yes {
                    let leaving = this.state.with_status(status);
                    this.store.join(
                        &mut this.process.loops.last_mut().expect("a loop is open").broken,
                        leaving,
                        Join::Arms,
                    );
                }
                this.state.live &= holds != Truth::No;
                if this.state.live {
                    this.unknown_branches += u32::from(holds == Truth::Maybe);
                    this.state.status = ExitStatus::Code(0);
                    this.round(body);
                    status = this.state.status;
                    this.block(step);
                    this.unknown_branches -= u32::from(holds == Truth::Maybe);
                }
                let certain =
                    holds != Truth::Maybe && !this.process.loops.last().expect("a loop is open").broken.live;
                (certain, this.state.live)
            };
            let (mut rounds, mut polls) = (0, 0);
            let entered = loop {
                let (forks, arguments) = (this.forks, this.state.arguments.len());
                let (certain, live) = round(this);
                rounds += 1;
                // A loop that waits for something unknown gains nothing from being followed round by round.
                polls += usize::from(this.forks != forks && this.state.arguments.len() == arguments);
                if !live || !certain || rounds == MOST_KNOWN_ROUNDS || polls > ROUNDS_BEFORE_WIDENING {
                    break live;
                }
            };
            if entered {
                this.fixpoint(|this| _ = round(this));
                this.state.live = false;
                let broken = &mut this.process.loops.last_mut().expect("a loop is open").broken;
                broken.status = broken.status.join(ExitStatus::UNKNOWN);
                // A loop with no way out ends by a signal, and its shell's traps still run.
                if !broken.live {
                    (this.state.live, this.state.status) = (true, ExitStatus::UNKNOWN);
                    this.may_end();
                    this.state.live = false;
                }
            }
            if rounds > 1 || entered {
                this.residual.mark(Marker::End);
            }
        });
    }
}
