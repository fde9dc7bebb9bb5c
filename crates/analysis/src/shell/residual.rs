//! The residual program: the commands that a job can reach, in order, for each script and function.
//!
//! The program is not hashed: it says which scripts and functions are behind a change of
//! [effects](super::effects).
//! A condition that is known leaves no token, and neither does the arm that it rules out.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::graph::Location;
use crate::graph::{Level, Use, Vertex};
use crate::syntax::Token;

/// Structure that shapes what the commands around it do.
#[derive(Clone, Copy)]
pub enum Marker {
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
    Define,
}

struct Unit {
    node: Vertex,
    /// Where the script or function was first entered.
    from: Location,
    executable: bool,
    tokens: Vec<u8>,
}

#[derive(Default)]
pub struct Residual {
    /// A function is known by its name alone, so that moving it to another file changes nothing.
    units: IndexMap<(bool, Option<Arc<str>>), Unit, FxBuildHasher>,
    open: Vec<usize>,
}

impl Residual {
    /// Sends tokens to a script or function until [`Residual::leave`].
    pub fn enter(&mut self, node: Vertex, from: Location, executable: bool) {
        let unit = self.units.entry(match &node {
            Vertex::Function { name, .. } => (true, Some(name.clone())),
            script => (false, script.path().cloned()),
        });
        self.open.push(unit.index());
        unit.or_insert_with(|| Unit { node, from, executable, tokens: Vec::with_capacity(1024) });
    }

    pub fn leave(&mut self) {
        self.mark(Marker::End);
        self.open.pop();
    }

    pub fn push(&mut self, token: Token) {
        // The job's own command is among its settings.
        if let Some(&open) = self.open.last() {
            self.units[open].tokens.extend_from_slice(&token.to_le_bytes());
        }
    }

    pub fn mark(&mut self, mark: Marker) {
        self.push(mark as Token);
    }

    /// A digest of every token so far.
    pub fn digest(&self) -> Token {
        ixbuild_core::digest::Digest::of_parts(self.units.values().map(|unit| &unit.tokens)).as_u128()
    }

    pub fn uses(&mut self) -> impl Iterator<Item = Use> {
        self.units.drain(..).map(|(_, Unit { node, from, executable, tokens })| {
            Use::new(from, node, Level::Commands { tokens: tokens.into(), executable })
        })
    }
}
