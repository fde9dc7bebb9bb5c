//! A partial evaluator for bash. It runs nothing.
//!
//! Evaluation starts at a job's command with its environment, and yields what the job does ([`effects`]), the commands
//! that do it ([`residual`]) and, through a [`Resolver`], the files that they can touch. What is not known is a
//! hole in a [value](crate::value), and a condition on a hole keeps both arms ([`flow`]). What cannot be followed
//! widens the dependency ([`widen`]).
//!
//! To model a builtin, add a line to the table in [`builtins`]; for a program, to the one in [`programs`].

mod arithmetic;
mod builtins;
mod calls;
mod command;
mod conditions;
mod effects;
mod evaluator;
mod exec;
mod expand;
mod flow;
mod jumps;
mod loops;
mod parameters;
mod programs;
mod read;
mod record;
mod redirect;
mod residual;
mod scripts;
mod state;
mod tables;
mod term;
mod variables;
mod widen;

use std::rc::Rc;

use ixbuild_core::job::BASH_OPTIONS;
use ixbuild_core::limits;

pub use self::effects::EffectLine;
use self::effects::{Effects, Reach, Tag};
pub use self::evaluator::{Evaluator, Shape};
use self::record::VariableDigest;
use self::residual::Residual;
use self::state::{ExitStatus, SourceFile, State, Variable, VariableStore};
use self::term::Operands;
use crate::analyzer::Analyzer;
use crate::collected::Collected;
use crate::dependencies::EntryPoint;
use crate::files::Files;
use crate::graph::{Level, Location, Use, Vertex};
use crate::notes::{Note, NoteKind};
use crate::resolve::{FileSystem, LookupCache, Mounts, Resolver};
use crate::syntax::{Function, Lines, Token};
use crate::value::{HOST, Text, WORD, WORKSPACE, hole, literal};

fn dead() -> State {
    thread_local!(static DEAD: State = State::unreached());
    DEAD.with(State::clone)
}

#[derive(Clone, Copy, PartialEq)]
enum Shell {
    Same,
    /// The shell's output is collected, as by `$(...)` or a pipe.
    Captured,
}

/// The states that have left a loop's body early.
struct Exits {
    broken: State,
    continued: State,
    /// How many unknown conditions the loop stands under.
    unknown_branches: u32,
}

/// A function or script being run.
struct Frame {
    origin: Rc<SourceFile>,
    /// The function's address, which is only compared.
    function: Option<*const Function>,
    /// A digest of the function's name, and the line that calls it.
    name: Token,
    line: u32,
    /// Where the frame's local variables start in [`State::hidden`].
    locals: usize,
    /// How many unknown conditions the call depends on.
    unknown_branches: u32,
    returned: State,
    /// Some path has returned from the frame without a certain failure.
    may_succeed: bool,
}

/// What belongs to one shell process and does not vary with the path taken.
struct Process {
    name: Text,
    /// Where the process's frames start in [`Interpreter::frames`]. A subshell's include those of its parent.
    first_frame: usize,
    /// Where the frames start that this process entered itself. A `return` from an earlier one acts as `exit`.
    first_own_frame: usize,
    loops: Vec<Exits>,
    exited: State,
    /// The last state that was joined into `exited`.
    last_exit: State,
    /// The process may end early, as under `set -e`.
    aborted: bool,
    /// Some path has left the process without a certain failure.
    may_succeed: bool,
    capturing: bool,
    /// For standard output and standard error: the redirections in force lead to the job's log, or nowhere.
    logs: [bool; 2],
    /// For each stream: `exec`, or unknown code, may have redirected it for good.
    reopened: [bool; 2],
    /// For each stream: it led to the log wherever the shell may have ended, and so does for the traps.
    logs_at_exit: [bool; 2],
    /// The current command is within `time`.
    is_timed: bool,
    /// The real output may hold more, or less, than [`State::output`].
    is_output_imprecise: bool,
    input: Text,
    /// How many conditions the current command is part of.
    conditions: u32,
    /// The command that started the process is part of a condition, so its failure is tolerated.
    tolerated: bool,
    unknown_branches_at_start: u32,
    mounts: Rc<Mounts>,
}

impl Process {
    /// A shell that has done nothing yet, and prints to the job's log.
    fn new(name: Text, input: Text, mounts: Rc<Mounts>) -> Self {
        Self {
            name,
            first_frame: 0,
            first_own_frame: 0,
            loops: Vec::new(),
            exited: dead(),
            last_exit: dead(),
            aborted: false,
            may_succeed: false,
            capturing: false,
            logs: [true; 2],
            reopened: [false; 2],
            logs_at_exit: [true; 2],
            is_timed: false,
            is_output_imprecise: false,
            input,
            conditions: 0,
            tolerated: false,
            unknown_branches_at_start: 0,
            mounts,
        }
    }

    fn child(&self, shell: Shell, frames: usize) -> Self {
        Self {
            first_frame: self.first_frame,
            first_own_frame: frames,
            capturing: self.capturing || shell == Shell::Captured,
            logs: [self.logs[0] && shell != Shell::Captured, self.logs[1]],
            reopened: self.reopened,
            is_timed: self.is_timed,
            tolerated: self.tolerated || self.conditions > 0,
            unknown_branches_at_start: self.unknown_branches_at_start,
            ..Self::new(self.name.clone(), self.input.clone(), self.mounts.clone())
        }
    }
}

struct Interpreter<'a> {
    analyzer: &'a Analyzer,
    files: &'a Files<'a>,
    job: &'a EntryPoint<'a>,
    store: VariableStore<'a>,
    state: State,
    process: Process,
    frames: Vec<Frame>,
    /// Every script that has been run.
    scripts: Vec<Rc<SourceFile>>,
    lookups: LookupCache,
    fs: FileSystem,
    effects: Effects,
    operands: Operands,
    /// Digests of the variables that any command may read, and of all variables.
    environment: VariableDigest,
    all_variables: VariableDigest,
    residual: Residual,
    collected: Collected,
    line: u32,
    steps: usize,
    /// Scripts and strings of code that are open inside each other.
    depth: usize,
    /// How many unknown conditions the current command depends on.
    unknown_branches: u32,
    /// How many unknown conditions there have been.
    forks: usize,
    /// An expansion did something, so the test around it cannot fold away.
    is_impure: bool,
    /// The status of the current command's last substitution.
    substituted: Option<ExitStatus>,
    /// The current command has a here-string or here-document as its input.
    has_own_input: bool,
    /// Where the last command, a `cd`, leads if it succeeds.
    entered: Option<Text>,
    /// How often `$?` has been read.
    status_reads: usize,
    /// A digest of the lines that may have failed, which a trap can ask for.
    checked_lines: Token,
    widening: widen::Widened,
}

impl<'a> Interpreter<'a> {
    fn new(
        files: &'a Files<'a>,
        job: &'a EntryPoint<'a>,
        store: VariableStore<'a>,
        lookups: LookupCache,
    ) -> Self {
        Self {
            analyzer: files.analyzer,
            files,
            job,
            store,
            state: State::default(),
            process: Process::new("bash".into(), "".into(), Rc::default()),
            frames: Vec::new(),
            scripts: Vec::new(),
            lookups,
            fs: FileSystem::default(),
            effects: Effects::default(),
            operands: Operands::default(),
            environment: VariableDigest::default(),
            all_variables: VariableDigest::default(),
            residual: Residual::default(),
            collected: Collected::default(),
            line: 0,
            steps: 0,
            depth: 0,
            unknown_branches: 0,
            forks: 0,
            is_impure: false,
            substituted: None,
            has_own_input: false,
            entered: None,
            status_reads: 0,
            checked_lines: 0,
            widening: widen::Widened::default(),
        }
    }

    fn run_job(&mut self, shape: &Shape, family: Option<&str>) {
        self.import(shape, family);
        self.reset_variable_digests();
        self.job.given.iter().filter(|glob| !glob.starts_with('!')).for_each(|glob| self.fs.receive(glob));
        for command in &self.job.commands {
            self.shell_with(&BASH_OPTIONS.map(Text::from), false, &literal(command).into(), &[]);
            self.record(Reach::World, Tag::Exit, self.state.status.token());
        }
        if self.steps > limits::SHELL_STEPS {
            self.resolver().take_workspace(&format!("analysis used up its {} steps", limits::SHELL_STEPS));
        }
        self.resolver().mention_forgotten();
        self.resolver().report_missing();
        self.collected.uses.push(Use::new(None, Vertex::Command, Level::Effects(self.effects.tokens())));
        self.collected.uses.extend(self.residual.uses());
    }

    fn import(&mut self, shape: &Shape, family: Option<&str>) {
        let mut set = |name: &Text, variable| {
            let slot = self.store.slot(name);
            self.store.put(&mut self.state, slot, variable);
            slot
        };
        shape.iter().for_each(|(name, value)| _ = set(name, Variable::exported(value.clone())));
        let is_modelled = |name: &&String| ["HOME", "TMPDIR", "PATH"].contains(&name.as_str());
        for name in
            self.job.unknown.iter().filter(|name| !is_modelled(name) && !self.job.env.contains_key(*name))
        {
            set(&name.as_str().into(), Variable::of_host(hole(HOST)));
        }
        set(&"GITHUB_WORKSPACE".into(), Variable::exported(WORKSPACE.into()));
        let node = family.map_or_else(|| hole(HOST), |family| format!("{}_{WORD}", literal(family)).into());
        let slot = set(&"RUNNER_NAME".into(), Variable::exported(node));
        self.store.watch(&self.state, slot);
    }

    /// The functions and scripts that this shell is in, outermost first.
    fn frames(&self) -> &[Frame] {
        &self.frames[self.process.first_frame..]
    }

    /// The innermost frame, if this very process entered it.
    fn own_frame(&mut self) -> Option<&mut Frame> {
        self.frames[self.process.first_own_frame..].last_mut()
    }

    fn origin(&self) -> &Rc<SourceFile> {
        &self.frames().last().expect("code runs inside a frame").origin
    }

    /// The file being evaluated, and the line.
    fn position(&self) -> Location {
        Some((self.frames.last()?.origin.file.as_ref()?.path.clone(), self.line))
    }

    /// Finds what paths mean to the current command.
    fn resolver(&mut self) -> Resolver<'_, 'a> {
        self.collected.location = self.position();
        Resolver {
            analyzer: self.analyzer,
            files: self.files,
            job: self.job,
            folder: &self.state.folder,
            mounts: &self.process.mounts,
            python_path: self.store.python_path(&self.state),
            is_certain: self.unknown_branches == 0,
            may_fail: self.process.conditions > 0 || self.process.tolerated,
            symbols: &mut self.store.symbols,
            fs: &mut self.fs,
            lookups: &mut self.lookups,
            collected: &mut self.collected,
        }
    }

    fn note(&mut self, kind: NoteKind, what: impl Into<String>) {
        self.resolver().collected.note_here(Note::new(kind, what));
    }

    /// Moves to a command, unless it stands in a string of code, whose lines are not the file's.
    fn move_to(&mut self, lines: Lines) {
        if self.widening.in_string == 0 {
            self.line = lines.0;
        }
    }

    /// Adds a command to the residual program.
    fn reach(&mut self, token: Token, lines: Lines) {
        self.move_to(lines);
        self.residual.push(token);
        if self.is_verbatim() {
            self.record(Reach::World, Tag::Verbatim, token);
        }
        if self.widening.in_string == 0 {
            let (mut reached, end) = (self.origin().reached.borrow_mut(), lines.1.max(lines.0) as usize + 1);
            reached.grow(end.next_multiple_of(1024));
            reached.insert_range(lines.0 as usize..end);
        }
    }

    fn print(&mut self, text: &str) {
        if self.process.capturing {
            self.process.is_output_imprecise |= self.process.aborted;
            self.state.output = self.store.symbols.bounded([&self.state.output, text].concat().into());
        }
    }
}
