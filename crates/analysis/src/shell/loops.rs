//! Loops. One whose course is known is followed round by round. Any other repeats until its state stops changing.

use indexmap::IndexSet;
use ixbuild_core::limits;

use super::effects::{Reach, Tag};
use super::record::is_ambient;
use super::residual::Marker;
use super::state::{ExitStatus, State, Value, mix};
use super::term::{Fields, digest};
use super::{Exits, Interpreter, dead};
use crate::syntax::{Statement, Token};
use crate::value::{Join, Text, Truth, is_many};

/// Rounds of a loop that are followed one by one while its course is known.
const MOST_KNOWN_ROUNDS: usize = 128;
/// Rounds of an unknown loop after which values that still change become holes.
const ROUNDS_BEFORE_WIDENING: usize = 3;

/// What one round of a loop may leave for the next. At the head of a round each gets a term of its own, like a phi node.
#[derive(Default)]
struct Carried {
    slots: IndexSet<usize>,
    /// The slots that no command of the loop reads. They count only where they are read after it.
    unread: IndexSet<usize>,
    arguments: bool,
}

impl Interpreter<'_> {
    fn in_loop(&mut self, rounds: impl FnOnce(&mut Self)) {
        let unknown_branches = self.unknown_branches;
        self.process.loops.push(Exits { broken: dead(), continued: dead(), unknown_branches });
        rounds(self);
        let exits = self.process.loops.pop().expect("it was pushed above");
        self.land(exits.broken);
    }

    fn innermost_loop(&mut self) -> &mut Exits {
        self.process.loops.last_mut().expect("a loop is open")
    }

    fn round(&mut self, body: &[Statement]) {
        self.residual.mark(Marker::Round);
        self.block(body);
        let continued = std::mem::replace(&mut self.innermost_loop().continued, dead());
        self.land(continued);
    }

    /// Repeats `round` any number of times, once for each field of `over`. The state ends as what holds before any
    /// round.
    ///
    /// The effects of the last round stand for every round, since it starts with a new term for all that a round
    /// changes.
    fn fixpoint(&mut self, over: &str, mut round: impl FnMut(&mut Self)) {
        self.unknown_branches += 1;
        self.residual.mark(Marker::Loop);
        let (entry, mut carried, first) = (self.state.clone(), Carried::default(), self.mark());
        let (reads, mut last_values) = (self.store.reads_so_far(), Vec::new());
        for count in 0.. {
            self.effects.unlist_since(first);
            let mark = self.open(Reach::World, Tag::Loop, digest(over), |this| match over {
                "" => "repeat".to_owned(),
                over => format!("for each of {}", this.terms().show(over)),
            });
            self.rename(&carried);
            let (mut start, fs, status_reads) = (self.state.clone(), self.fs.version, self.status_reads);
            round(self);
            self.steps += 1;
            let carries_more = self.state.live && self.carry(&mut carried, [&entry, &start], reads);
            last_values = Vec::from_iter(
                carried.unread.iter().map(|&slot| (slot, self.store.digest_at(&self.state, slot))),
            );
            let is_status_read = self.status_reads != status_reads;
            self.close(mark, if is_status_read { self.state.status.token() } else { 0 });

            std::mem::swap(&mut start, &mut self.state);
            let how = if count < ROUNDS_BEFORE_WIDENING { Join::Rounds } else { Join::Widen };
            let condition = self.clock();
            let changed = self.store.join(&mut self.state, start, how, condition);
            let has_written = fs != self.fs.version && count < 2 * ROUNDS_BEFORE_WIDENING;
            if !(changed || carries_more || has_written) || self.steps > limits::SHELL_STEPS {
                break;
            }
        }
        self.leave_unread(&last_values);
        self.residual.mark(Marker::End);
        self.unknown_branches -= 1;
    }

    /// Makes what the last round left in the unread variables part of their terms, on each way out of the loop.
    fn leave_unread(&mut self, last_values: &[(usize, Token)]) {
        let loops = self.process.loops.iter_mut().flat_map(|exits| [&mut exits.broken, &mut exits.continued]);
        let returned =
            self.frames[self.process.first_own_frame..].last_mut().map(|frame| &mut frame.returned);
        let states = loops.chain(returned).chain([&mut self.state, &mut self.process.exited]);
        for state in states.filter(|state| state.live) {
            for &(slot, last) in last_values {
                let current = self.store.digest_at(state, slot);
                self.store.rename(state, slot, mix(current, last));
            }
        }
    }

    fn rename(&mut self, carried: &Carried) {
        let clock = self.clock();
        for (&slot, rank) in carried.slots.iter().zip(1..) {
            self.store.rename(&mut self.state, slot, mix(clock, rank));
        }
        for &slot in &carried.unread {
            let current = self.store.digest_at(&self.state, slot);
            self.store.rename(&mut self.state, slot, mix(clock, current));
        }
        if carried.arguments {
            self.state.arguments.term = self.terms().unknown_arguments(mix(clock, 0));
        }
        if let ExitStatus::Unknown(token) = self.state.status {
            self.state.status = ExitStatus::Unknown(mix(token, clock));
        }
    }

    /// Records the carried values on `entry` and after a round. Returns whether this round added to `carried`.
    fn carry(&mut self, carried: &mut Carried, [entry, start]: [&State; 2], reads_before: usize) -> bool {
        let size = |carried: &Carried| (carried.slots.len(), carried.unread.len(), carried.arguments);
        let before = size(carried);
        let mut changed = self.state.variables.changed_since(&start.variables);
        changed.retain(|slot| self.store.stored(&self.state, *slot) != self.store.stored(start, *slot));
        for slot in changed.into_iter().chain(std::mem::take(&mut carried.unread)) {
            let is_ambient = [&self.state, start]
                .iter()
                .any(|state| is_ambient(self.store.name(slot), self.store.stored(state, slot)));
            match is_ambient || self.store.is_read_since(slot, reads_before) || carried.slots.contains(&slot)
            {
                true => carried.slots.insert(slot),
                false => carried.unread.insert(slot),
            };
        }
        carried.arguments |= self.state.arguments.term != start.arguments.term;
        let mut all = String::new();
        for state in [entry, &self.state] {
            for &slot in &carried.slots {
                let variable = self.store.get(state, slot);
                all.extend([&self.store.describe(&variable), "\0"]);
            }
            all.extend([if carried.arguments { &*state.arguments.term } else { "" }, "\0"]);
        }
        self.record(Reach::World, Tag::Carry, digest(&all));
        before != size(carried)
    }

    pub(super) fn for_loop(&mut self, name: &Text, values: &Fields, body: &[Statement]) {
        let all = (values.len() > MOST_KNOWN_ROUNDS).then(|| [self.store.symbols.many_of(&**values)]);
        if values.first().is_none_or(|first| is_many(first)) || all.is_some() {
            self.state.status = self.state.status.join(ExitStatus::Code(0));
        }
        self.in_loop(|this| {
            for (index, value) in all.as_ref().map_or(&**values, |all| all).iter().enumerate() {
                let field = this.store.symbols.any_field(value);
                if !this.state.live {
                    break;
                } else if is_many(value) {
                    this.fixpoint(&values.term, |this| {
                        this.assign(name, field.clone());
                        this.round(body);
                    });
                } else {
                    let label = || this.terms().show(&values.term);
                    let unknown = || this.terms().unknown(mix(digest(&values.term), index as Token), label);
                    let term = values.term_of(index).map_or_else(unknown, str::to_owned);
                    this.set_to(name, Value::Scalar(field), term, false);
                    this.round(body);
                }
            }
        });
        if values.is_empty() {
            self.state.status = ExitStatus::Code(0);
        }
        self.residual.mark(Marker::End);
    }

    pub(super) fn while_loop(&mut self, condition: &[Statement], body: &[Statement], step: &[Statement]) {
        self.in_loop(|this| {
            // The status that the body last left, and whether `set -e` has seen it.
            let mut last = (ExitStatus::Code(0), true);
            let (mut rounds, mut polls) = (0, 0);
            let entered = loop {
                let (forks, arguments) = (this.forks, this.state.arguments.len());
                let is_certain = this.while_round([condition, body, step], &mut last);
                rounds += 1;
                // A loop that waits for something unknown gains nothing from being followed round by round.
                polls += usize::from(this.forks != forks && this.state.arguments.len() == arguments);
                if !this.state.live
                    || !is_certain
                    || rounds == MOST_KNOWN_ROUNDS
                    || polls > ROUNDS_BEFORE_WIDENING
                {
                    break this.state.live;
                }
            };
            if entered {
                this.fixpoint("", |this| _ = this.while_round([condition, body, step], &mut last));
                this.state.live = false;
                let clock = this.clock();
                let broken = &mut this.innermost_loop().broken;
                broken.status = ExitStatus::Unknown(mix(mix(broken.status.token(), last.0.token()), clock));
                broken.is_checked = broken.passes_errexit() && (last.1 || last.0 == ExitStatus::Code(0));
                // A loop with no way out ends by a signal, and its shell's traps still run.
                if !broken.live {
                    this.state.live = true;
                    this.state.status = ExitStatus::UNKNOWN;
                    this.may_end();
                    this.state.live = false;
                }
            }
            if rounds > 1 || entered {
                this.residual.mark(Marker::End);
            }
        });
    }

    /// Tests the condition, lets the paths on which it fails leave, and runs the body on the rest. Returns whether the
    /// loop's course is still known.
    fn while_round(
        &mut self,
        [condition, body, step]: [&[Statement]; 3],
        last: &mut (ExitStatus, bool),
    ) -> bool {
        self.condition(|this| this.block(condition));
        self.entered = None;
        let status = self.state.status;
        let holds = if self.state.live { status.succeeded() } else { Truth::Yes };
        if holds != Truth::Yes {
            let leaving = if holds == Truth::Maybe {
                self.residual.mark(Marker::Branch);
                self.record(Reach::Shell, Tag::Until, status.token());
                self.list(|this| {
                    let line = format!("while {}", this.condition_label(status.token()));
                    line.split(' ').map(str::to_owned).collect()
                });
                State { jumps: self.clock(), ..self.state.clone() }
            } else {
                let started_under = self.innermost_loop().unknown_branches;
                self.start_jump(self.is_certain_since(started_under))
            };
            let exits = self.process.loops.last_mut().expect("a loop is open");
            self.store.gather(&mut exits.broken, State { status: last.0, is_checked: last.1, ..leaving });
        }
        self.state.live &= holds != Truth::No;
        if self.state.live {
            self.unknown_branches += u32::from(holds == Truth::Maybe);
            self.state.status = ExitStatus::Code(0);
            self.round(body);
            *last = (self.state.status, self.state.is_checked);
            self.condition(|this| this.block(step));
            self.unknown_branches -= u32::from(holds == Truth::Maybe);
        }
        holds != Truth::Maybe && !self.innermost_loop().broken.live
    }
}
