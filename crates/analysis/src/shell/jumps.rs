//! `return`, `exit`, `break` and `continue`, and the places that they lead to.

use super::Interpreter;
use super::builtins::Call;
use super::effects::{Reach, Tag};
use super::state::{ExitStatus, State, mix};
use crate::value::{Join, Truth, is_many};

impl Interpreter<'_> {
    /// Whether every path from a point with this many `unknown_branches` comes here, unless it ends the shell.
    pub(super) fn is_certain_since(&self, unknown_branches: u32) -> bool {
        let has_returned =
            self.frames[self.process.first_own_frame..].last().is_some_and(|frame| frame.returned.live);
        self.unknown_branches == unknown_branches && !has_returned && !self.has_left_loop()
    }

    /// Whether every path through this function that has not returned comes here.
    pub(super) fn is_on_every_path(&self) -> bool {
        self.unknown_branches == self.frames().last().map_or(0, |frame| frame.unknown_branches)
            && !self.has_left_loop()
    }

    /// Whether some path has taken a `break` or `continue` whose target is still ahead.
    fn has_left_loop(&self) -> bool {
        self.process.loops.iter().any(|exits| exits.broken.live || exits.continued.live)
    }

    /// The state to take to a jump's target. A certain jump leaves no effect, as the commands it skips leave none.
    pub(super) fn start_jump(&mut self, is_certain: bool) -> State {
        if !is_certain {
            self.record(Reach::Shell, Tag::Jump, 0);
        }
        State { jumps: if is_certain { 0 } else { self.clock() }, ..self.state.clone() }
    }

    /// Joins the paths that have jumped here into the current state.
    pub(super) fn land(&mut self, jumped: State) {
        if jumped.live && (jumped.jumps != 0 || self.state.live) {
            self.record(Reach::Shell, Tag::Landing, jumped.jumps);
        }
        let condition = mix(jumped.jumps, self.clock());
        self.store.join(&mut self.state, jumped, Join::Arms, condition);
        self.state.jumps = 0;
    }

    /// `return` and `exit`.
    pub(super) fn leave(&mut self, call: Call) -> ExitStatus {
        if call.arguments.len() <= 1 && !call.arguments.iter().any(|argument| is_many(argument)) {
            return self.leave_with(call);
        }
        // With too many arguments, bash complains and goes on.
        self.perhaps(|this| this.state.status = this.leave_with(call), |this| this.may_abort());
        ExitStatus::UNKNOWN
    }

    fn leave_with(&mut self, call: Call) -> ExitStatus {
        if call.arguments.is_empty() {
            self.read_status();
        } else {
            let code = self.count(call.arguments, 0);
            self.state.status =
                code.map_or(ExitStatus::Unknown(self.operands.digest()), |code| ExitStatus::Code(code as u8));
        }
        self.state.is_checked = false;
        let (returns, status) = (call.name == "return", self.state.status);
        let fails = self.always_fails(returns);
        if fails {
            self.record_certain_failure();
        }
        // The code after a failing `return` is still followed, because it shows what the job is meant to use.
        let goes_on = fails && returns;
        let is_outermost = matches!(self.frames(), [only] if only.function.is_none());
        let (state, started_under) =
            (self.state.clone(), self.own_frame().map(|frame| frame.unknown_branches));
        match started_under.filter(|_| returns) {
            // Outside a function or a sourced script, `return` only complains.
            _ if is_outermost && returns => self.may_abort(),
            Some(unknown_branches) => {
                let leaving = self.start_jump(!goes_on && self.is_certain_since(unknown_branches));
                if leaving.jumps != 0 {
                    self.list(|_| vec!["return".to_owned()]);
                }
                let frame = self.frames.last_mut().expect("it has a frame of its own");
                frame.may_succeed |= status.succeeded() != Truth::No;
                self.store.gather(&mut frame.returned, leaving);
                self.state.live = false;
            }
            None => {
                self.list(|_| vec!["exit".to_owned(), status.to_string()]);
                self.end_process();
            }
        }
        if goes_on {
            let state = State { jumps: self.clock(), ..state };
            match self.process.loops.last_mut() {
                Some(exits) => self.store.gather(&mut exits.broken, state),
                None => self.land(state),
            }
            self.fs.has_failed = true;
        }
        if self.state.live { ExitStatus::Unknown(mix(status.token(), self.clock())) } else { status }
    }

    /// Whether every run of this shell ends here in a failure, or every run of this function in one that nothing
    /// tests for.
    fn always_fails(&self, returns: bool) -> bool {
        let is_untested = self.process.conditions == 0 && !self.process.tolerated;

        self.state.status.succeeded() == Truth::No
            && !self.has_left_loop()
            && match self.frames[self.process.first_own_frame..].last().filter(|_| returns) {
                Some(frame) => {
                    is_untested && !frame.may_succeed && self.unknown_branches == frame.unknown_branches
                }
                None => {
                    let has_returned = self.frames().iter().any(|frame| frame.may_succeed);
                    self.unknown_branches == self.process.unknown_branches_at_start
                        && !self.process.may_succeed
                        && !has_returned
                }
            }
    }

    pub(super) fn end_process(&mut self) {
        self.record(Reach::Shell, Tag::Exit, self.state.status.token());
        self.process.may_succeed |= self.state.status.succeeded() != Truth::No;
        if self.unknown_branches == 0 && self.state.status.succeeded() == Truth::No {
            self.fs.fail();
        }
        self.may_end();
        self.state.live = false;
    }

    /// `break` and `continue`.
    pub(super) fn jump(&mut self, call: Call) -> ExitStatus {
        self.state.status = ExitStatus::Code(0);
        let open = self.process.loops.len();
        let levels = self.count(call.arguments, 1).filter(|&level| level > 0).map_or(0..open, |level| {
            open.saturating_sub(level)..open.saturating_sub(level - 1).max(1).min(open)
        });
        let is_certain = match &self.process.loops[levels.clone()] {
            [only] => self.is_certain_since(only.unknown_branches),
            _ => false,
        };
        let leaving = self.start_jump(is_certain);
        if !is_certain {
            self.list(|_| vec![call.name.to_owned()]);
        }
        for exits in &mut self.process.loops[levels] {
            let target = if call.name == "break" { &mut exits.broken } else { &mut exits.continued };
            self.store.gather(target, leaving.clone());
        }
        // Outside any loop of this process, the jump does nothing in some subshells and ends others.
        if open == 0 {
            self.may_abort();
        }
        self.state.live = open == 0;
        ExitStatus::Code(0)
    }
}
