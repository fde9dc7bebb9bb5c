//! What a job does to the world, in order. This is what its fingerprint holds of shell code.
//!
//! The list is a program without variables or functions: commands with the [terms](super::term) of their arguments and
//! environment, within the unknown conditions, loops, subshells and redirections that they stand under. Two jobs with
//! the same list, parameters and files do the same.

use std::sync::Arc;

use ixbuild_core::digest::Digest;

use crate::graph::Location;
use crate::syntax::Token;

/// What sort of entry a token belongs to.
#[derive(Clone, Copy)]
pub enum Tag {
    Command = 1,
    /// A new shell starts on a file.
    Script,
    /// One of several things that a command may name.
    Alternative,
    /// The text of a command or function, where its effects cannot be told.
    Verbatim,
    Assignment,
    /// All variables, for code that may read or set any.
    Variables,
    Definition,
    Branch,
    Otherwise,
    Loop,
    /// What one round of a loop leaves for the next.
    Carry,
    Subshell,
    Pipe,
    Background,
    Timed,
    Redirection,
    Trap,
    End,
    /// Under `set -e`, the shell ends here unless this status is zero.
    Check,
    /// The shell ends here if this expansion fails.
    Abort,
    Exit,
    /// `return`, `break` or `continue`, under an unknown condition.
    Jump,
    /// A loop is left here unless this status is zero.
    Until,
    /// Where earlier jumps lead.
    Landing,
}

/// How far an effect reaches.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    /// The entry only groups the entries within it, and means nothing without any.
    Structure,
    /// The effect may print or change the shell, but changes nothing outside.
    Shell,
    World,
}

/// One effect, for people.
#[derive(Debug, Clone, PartialEq)]
pub struct EffectLine {
    /// How many conditions, loops and shells enclose the effect.
    pub depth: usize,
    pub words: Vec<String>,
    pub at: Location,
    /// The line only introduces the deeper lines after it.
    pub is_heading: bool,
}

impl EffectLine {
    /// The variable that the line exports, with its value.
    pub fn export(&self) -> Option<(&str, &str)> {
        match &self.words[..] {
            [first, setting] if first == "export" => setting.split_once('='),
            _ => None,
        }
    }
}

/// A position in the list of effects.
#[derive(Clone, Copy)]
pub struct Mark {
    entries: usize,
    lines: usize,
    pub clock: Token,
}

#[derive(Default)]
pub struct Effects {
    entries: Vec<(Token, Reach)>,
    /// Empty unless effects are listed.
    pub lines: Vec<EffectLine>,
    pub depth: usize,
    /// Where each slot's variable was last assigned, if effects are listed.
    pub assignments: rustc_hash::FxHashMap<usize, Location>,
}

impl Effects {
    pub fn push(&mut self, token: Token, reach: Reach) {
        self.entries.push((token, reach));
    }

    pub fn mark(&self, clock: Token) -> Mark {
        Mark { entries: self.entries.len(), lines: self.lines.len(), clock }
    }

    pub fn lines_since(&self, mark: Mark) -> &[EffectLine] {
        &self.lines[mark.lines..]
    }

    pub fn reaches_world_since(&self, mark: Mark) -> bool {
        self.entries[mark.entries..].iter().any(|&(_, reach)| reach == Reach::World)
    }

    pub fn digest_since(&self, mark: Mark) -> Token {
        Digest::of(bytes(&self.entries[mark.entries..])).as_u128()
    }

    pub fn truncate(&mut self, mark: Mark) {
        self.entries.truncate(mark.entries);
        self.lines.truncate(mark.lines);
    }

    /// Keeps the entries, but shows none of them.
    pub fn unlist_since(&mut self, mark: Mark) {
        self.lines.truncate(mark.lines);
    }

    pub fn tokens(&self) -> Arc<[u8]> {
        bytes(&self.entries).into()
    }

    /// The lines, without headings that have nothing under them. An empty `if` stays if it has an `else`.
    pub fn into_lines(self) -> Vec<EffectLine> {
        let mut kept: Vec<EffectLine> = Vec::new();
        for line in self.lines.into_iter().rev() {
            let leads = |next: &EffectLine| {
                next.depth > line.depth
                    || next.depth == line.depth && next.is_heading && next.words == ["else"]
            };
            if !line.is_heading || kept.last().is_some_and(leads) {
                kept.push(line);
            }
        }
        kept.reverse();
        kept
    }
}

fn bytes(entries: &[(Token, Reach)]) -> Vec<u8> {
    entries.iter().flat_map(|(token, _)| token.to_le_bytes()).collect()
}
