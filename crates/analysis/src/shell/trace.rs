//! The residual program: the commands that a job can reach, in order, for each script and function.
//!
//! Two runs with the same trace, parameters and files do the same. A condition that is known leaves no
//! token, and neither does the arm that it rules out. An unknown one leaves marks around both arms.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::syntax::Token;
use super::text::Text;
use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::{Entry, Section};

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
    file: Option<Arc<str>>,
    executable: bool,
    tokens: Vec<u8>,
}

#[derive(Default)]
pub struct Trace {
    units: IndexMap<(Section, Text), Unit, FxBuildHasher>,
    open: Vec<usize>,
}

impl Trace {
    /// Sends tokens to a script's or a function's entry until [`Trace::leave`].
    pub fn enter(&mut self, section: Section, name: Text, file: Option<&Arc<str>>, executable: bool) {
        let unit = self.units.entry((section, name));
        self.open.push(unit.index());
        unit.or_insert_with(|| Unit { file: file.cloned(), executable, tokens: Vec::with_capacity(1024) });
    }

    pub fn leave(&mut self) {
        self.mark(Mark::End);
        self.open.pop();
    }

    pub fn push(&mut self, token: Token) {
        let open = *self.open.last().expect("the command's own entry is open throughout");
        self.units[open].tokens.extend_from_slice(&token.to_le_bytes());
    }

    pub fn mark(&mut self, mark: Mark) {
        self.push(mark as Token);
    }

    pub fn entries(&mut self) -> impl Iterator<Item = Entry> {
        self.units.drain(..).map(|((section, name), unit)| Entry {
            section,
            name: (*name).into(),
            value: crate::value(Digest::of(unit.tokens), unit.executable),
            file: unit.file,
        })
    }
}
