//! The residual program: the commands that a job can reach, in order, for each script and function.
//!
//! Two runs with the same trace, parameters and files do the same. A condition that is known leaves no
//! token, and neither does the arm that it rules out. An unknown one leaves marks around both arms.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::syntax::Token;
use crate::digest::Digest;
use crate::manifest::{Entry, Section};

/// Structure that shapes what the commands around it do.
#[derive(Clone, Copy)]
pub enum Mark {
    Branch = 1000,
    Otherwise,
    End,
    Loop,
    Round,
    Subshell,
    Pipe,
    Background,
    Not,
    Timed,
    Status,
    Define,
}

struct Unit {
    entry: Entry,
    executable: bool,
    tokens: Vec<u8>,
}

#[derive(Default)]
pub struct Trace {
    units: Vec<Unit>,
    index: FxHashMap<(Section, Arc<str>), usize>,
    open: Vec<usize>,
}

impl Trace {
    /// Sends tokens to a script's or a function's entry until [`Trace::leave`].
    pub fn enter(&mut self, section: Section, name: &Arc<str>, file: Option<&Arc<str>>, executable: bool) {
        let index = *self.index.entry((section, name.clone())).or_insert(self.units.len());
        if index == self.units.len() {
            let entry = Entry { section, name: name.clone(), value: name.clone(), file: file.cloned() };
            self.units.push(Unit { entry, executable, tokens: Vec::with_capacity(512) });
        }
        self.open.push(index);
    }

    pub fn leave(&mut self) {
        self.mark(Mark::End);
        self.open.pop();
    }

    pub fn push(&mut self, token: Token) {
        let open = *self.open.last().expect("the command's own entry is open throughout");
        self.units[open].tokens.extend(token.to_le_bytes());
    }

    pub fn mark(&mut self, mark: Mark) {
        self.push(mark as Token);
    }

    pub fn entries(self) -> impl Iterator<Item = Entry> {
        let finish = |unit: Unit| Entry {
            value: crate::deps::value(Digest::of(unit.tokens), unit.executable),
            ..unit.entry
        };
        self.units.into_iter().map(finish)
    }
}
