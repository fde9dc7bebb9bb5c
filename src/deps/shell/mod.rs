//! A partial evaluator for bash. It runs nothing.
//!
//! It starts at a job's command with the job's environment, and yields the commands that the job can reach
//! ([`trace`]) and the files that they can touch ([`files`]). What it cannot know is a hole in a value
//! ([`symbols`]), and a condition on a hole keeps both arms ([`flow`]). What it cannot follow widens the
//! dependency ([`widen`]).
//!
//! To teach it a builtin, add a line to the table in [`builtins`]; for a program, to the one in [`programs`].

mod arithmetic;
mod builtins;
mod command;
mod conditions;
mod disk;
mod expand;
mod files;
mod flow;
mod globs;
mod launchers;
mod parameters;
pub mod parse;
mod paths;
pub mod pattern;
mod programs;
mod scripts;
mod state;
pub mod symbols;
pub mod syntax;
mod trace;
mod variables;
mod widen;
mod words;

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;

use self::state::{Memory, Origin, State, Status, Variable};
use self::symbols::{COMPUTED, HOST, Text, WORD, WORKSPACE, hole};
use self::syntax::{Function, Lines, Token};
use self::trace::Trace;
use super::found::{Found, Note, NoteKind};
use super::{Analyzer, Start};
use crate::limits;
use crate::manifest::{self, Section};

/// Text from a file or a parameter. Characters that would pass for symbols become a hole.
fn literal(text: &str) -> Cow<'_, str> {
    if symbols::is_plain(text) {
        text.into()
    } else {
        text.replace(symbols::is_symbol, &COMPUTED.to_string()).into()
    }
}

fn dead() -> State {
    thread_local!(static DEAD: State = State::unreached());
    DEAD.with(State::clone)
}

#[derive(Clone, Copy, PartialEq)]
enum Shell {
    Same,
    /// Its output is collected, as by `$(...)` or a pipe.
    Captured,
}

/// The states that have left a loop's body early.
struct Exits {
    broken: State,
    continued: State,
}

/// A function or script being run.
struct Frame {
    origin: Rc<Origin>,
    function: Option<Arc<Function>>,
    /// Where its local variables start in [`State::hidden`].
    locals: usize,
    returned: State,
    /// It belongs to the shell that this one is a subshell of, so `return` acts as `exit`.
    inherited: bool,
}

/// What belongs to one shell process and does not vary with the path taken.
struct Process {
    name: Text,
    frames: Vec<Frame>,
    loops: Vec<Exits>,
    exited: State,
    /// It may end early, as under `set -e`.
    aborted: bool,
    capturing: bool,
    /// Its output may hold more, or less, than [`State::output`].
    muddled: bool,
    input: Text,
    /// How many conditions the current command is part of.
    conditions: u32,
    /// Whether the command that started it is part of one.
    tolerated: bool,
    guesses_at_start: u32,
    /// For a container: each path inside, and the path that is mounted there.
    mounts: Rc<[(String, String)]>,
}

impl Process {
    fn child(&self, shell: Shell) -> Self {
        let inherit = |frame: &Frame| Frame {
            origin: frame.origin.clone(),
            function: frame.function.clone(),
            locals: frame.locals,
            returned: dead(),
            inherited: true,
        };
        Self {
            name: self.name.clone(),
            frames: self.frames.iter().map(inherit).collect(),
            loops: Vec::new(),
            exited: dead(),
            aborted: false,
            capturing: self.capturing || shell == Shell::Captured,
            muddled: false,
            input: self.input.clone(),
            conditions: 0,
            tolerated: self.tolerated || self.conditions > 0,
            guesses_at_start: self.guesses_at_start,
            mounts: self.mounts.clone(),
        }
    }
}

struct Machine<'a> {
    analyzer: &'a Analyzer<'a>,
    start: &'a Start<'a>,
    memory: Memory<'a>,
    state: State,
    process: Process,
    disk: disk::Disk,
    trace: Trace,
    found: Found,
    line: u32,
    steps: usize,
    /// Scripts and strings of code that are open inside each other.
    depth: usize,
    /// How many unknown conditions the current command depends on.
    guesses: u32,
    /// How many unknown conditions there have been.
    forks: usize,
    /// An expansion did something, so the test around it cannot fold away.
    effects: bool,
    /// The status of the current command's last substitution.
    substituted: Option<Status>,
    /// Where the last command, a `cd`, leads if it succeeds.
    entered: Option<Text>,
    /// A digest of the regular-expression tests so far, on which `BASH_REMATCH` depends.
    matched: Token,
    widening: widen::Taken,
}

/// What one evaluation reached, and what it needed to know of each parameter for that.
pub struct Evaluation {
    pub found: Found,
    pub needs: Vec<Need>,
    /// It looked at the node's name.
    pub needs_family: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    /// All but the numbers in it.
    Shape,
    Value,
}

impl Need {
    /// Whether an evaluation made with one value holds for another.
    pub fn is_met(self, then: &str, now: &str) -> bool {
        let shape = |value| state::pieces(value).map(|(text, number)| number.is_none().then_some(text));
        self == Self::Nothing || then == now || (self == Self::Shape && shape(then).eq(shape(now)))
    }
}

/// Evaluates `commands` in turn, for a node of `family`.
pub fn evaluate(analyzer: &Analyzer, start: &Start, commands: &[&str], family: Option<&str>) -> Evaluation {
    let process = Process {
        name: "bash".into(),
        frames: Vec::new(),
        loops: Vec::new(),
        exited: dead(),
        aborted: false,
        capturing: false,
        muddled: false,
        input: "".into(),
        conditions: 0,
        tolerated: false,
        guesses_at_start: 0,
        mounts: Rc::new([]),
    };
    let mut machine = Machine {
        analyzer,
        start,
        memory: Memory::new(&analyzer.assumed.host_env),
        state: State::default(),
        process,
        disk: disk::Disk::default(),
        trace: Trace::default(),
        found: Found::default(),
        line: 0,
        steps: 0,
        depth: 0,
        guesses: 0,
        forks: 0,
        effects: false,
        substituted: None,
        entered: None,
        matched: 0,
        widening: widen::Taken::default(),
    };
    machine.import(family);
    machine.trace.enter(Section::Script, &manifest::COMMAND.into(), None, false);
    for command in commands {
        machine.shell_of_code(&literal(command).as_ref().into(), &[], false);
        if matches!(machine.state.status, Status::Code(1..)) {
            machine.trace_status();
        }
    }
    machine.finish()
}

impl Machine<'_> {
    fn import(&mut self, family: Option<&str>) {
        for (name, value) in self.start.env {
            self.memory.import(&mut self.state, name, value);
        }
        let node = family.map_or_else(|| hole(HOST), |family| format!("{}_{WORD}", literal(family)).into());
        self.memory.import_hidden(&mut self.state, "RUNNER_NAME", node);
        let mut set = |name: &str, variable| {
            let slot = self.memory.slot(name);
            self.memory.put(&mut self.state, slot, variable);
        };
        for name in self
            .start
            .unknown
            .iter()
            .filter(|name| !["RUNNER_NAME", "HOME", "TMPDIR", "PATH"].contains(&name.as_str()))
        {
            set(name, Variable::of_host(hole(HOST)));
        }
        set("GITHUB_WORKSPACE", Variable::exported(WORKSPACE.into()));
    }

    fn finish(mut self) -> Evaluation {
        if self.steps > limits::SHELL_STEPS {
            self.take_workspace(&format!("analysis used up its {} steps", limits::SHELL_STEPS));
        }
        self.mention_forgotten();
        self.settle_disk();
        self.found.entries.extend(self.trace.entries());
        let looked_at = self.memory.symbols.looked_at();
        let need = |(index, read): (usize, &bool)| {
            let hidden = index < symbols::Sources::BITS as usize && looked_at >> index & 1 == 0;
            match (read, hidden) {
                (false, _) => Need::Nothing,
                (true, true) => Need::Shape,
                (true, false) => Need::Value,
            }
        };
        let needs = self.memory.read[..self.start.env.len()].iter().enumerate().map(need).collect();
        Evaluation { found: self.found, needs, needs_family: self.memory.read[self.start.env.len()] }
    }

    fn origin(&self) -> &Rc<Origin> {
        &self.process.frames.last().expect("code runs inside a frame").origin
    }

    /// The file being evaluated, and the line.
    fn position(&self) -> Option<(Arc<str>, u32)> {
        Some((self.process.frames.last()?.origin.file.as_ref()?.path.clone(), self.line))
    }

    fn note(&mut self, kind: NoteKind, what: impl Into<String>) {
        let note = Note {
            kind,
            what: what.into().replace(WORKSPACE, ".").replace(symbols::is_symbol, "*"),
            at: self.position(),
        };
        self.found.note(note);
    }

    /// Moves to a command, unless it stands in a string of code, whose lines are not the file's.
    fn move_to(&mut self, lines: Lines) {
        if self.widening.in_string == 0 {
            self.line = lines.0;
        }
    }

    /// Adds a command to the trace.
    fn reach(&mut self, token: Token, lines: Lines) {
        self.move_to(lines);
        self.trace.push(token);
        if let Some((file, _)) =
            self.start.explain.then(|| self.position()).flatten().filter(|_| self.widening.in_string == 0)
        {
            self.found.lines.insert((file, lines));
        }
    }

    fn print(&mut self, text: &str) {
        if self.process.capturing {
            self.process.muddled |= self.process.aborted;
            self.state.output = self.memory.symbols.bounded([&self.state.output, text].concat());
        }
    }
}
