//! Code that a command brings in: `source`, `eval`, traps, and new shells.

use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::limits;
use ixbuild_core::text::wildcard;
use ixbuild_core::tree::Node;

use super::builtins::split_options;
use super::effects::{Reach, Tag};
use super::state::{Definitions, ExitStatus, Options, SourceFile, Variable, mix};
use super::term::{digest, is_exact};
use super::{Interpreter, Shell};
use crate::collected::Granularity;
use crate::graph;
use crate::notes::NoteKind;
use crate::resolve::{Access, Target};
use crate::syntax::Script;
use crate::value::{self as symbols, COMPUTED, HOST, Join, Text, Truth, bare, hole, is_many};

/// Files that tools write for sourcing, each with the variables that it sets. All may add to `PATH`.
const USUAL_INCLUDES: [(&str, &str); 3] = [
    ("*/bin/activate", "VIRTUAL_ENV VIRTUAL_ENV_PROMPT CONDA_PREFIX CONDA_DEFAULT_ENV"),
    ("*/.cargo/env", ""),
    (
        "/etc/os-release",
        "ID ID_LIKE NAME PRETTY_NAME VERSION VERSION_ID VERSION_CODENAME UBUNTU_CODENAME PLATFORM_ID",
    ),
];

/// A string of code is evaluated once for each text that it can be, up to this many.
const MOST_VERSIONS: usize = 4;
/// Scripts that are open inside each other.
const MOST_NESTING: usize = 24;

/// Whether a hole continues the name of a variable or a function, or bounds a range, and so is no mere data.
fn has_hole_in_syntax(code: &str) -> bool {
    let in_name = |char: char| char.is_ascii_alphanumeric() || char == '_' || symbols::is_symbol(char);
    code.match_indices(symbols::is_symbol).any(|(at, hole)| {
        let (before, after) = (&code[..at], &code[at + hole.len()..]);
        let (lead, rest) = (before.trim_end_matches(in_name), after.trim_start_matches(in_name));
        ["$", "${", "${#", "${!", "function "].iter().any(|start| lead.ends_with(start))
            || rest.trim_start().starts_with("()")
            || before.ends_with("..") && after.starts_with(['}', '.'])
            || before.ends_with('{') && after.starts_with("..")
    })
}

impl Interpreter<'_> {
    pub(super) fn source(&mut self, arguments: &[Text]) -> ExitStatus {
        let Some((path, arguments)) = split_options(arguments, "").1.split_first() else {
            return ExitStatus::UNKNOWN;
        };
        let path = self.store.symbols.any_field(path);
        let given = (!arguments.is_empty()).then(|| self.derived_fields(arguments));
        let outer = given.clone().map(|given| std::mem::replace(&mut self.state.arguments, given));
        let paths = self.find_on_path(&path).into_iter().chain([path]);
        let path = self.store.symbols.one_of(paths);
        let targets = self.resolver().targets(&path, true);
        // A script that is sure to be the one leaves only its own effects.
        let is_sure = is_exact(&path) && matches!(targets[..], [Target::File { altered: false, .. }]);
        if !is_sure {
            let environment = self.environment_digest();
            self.record(Reach::World, Tag::Command, mix(self.operands.digest(), environment));
            self.list(|this| {
                this.terms().words(this.operands.term()).into_iter().filter(|word| !word.is_empty()).collect()
            });
        }
        self.for_any(&targets, &mut |this, target| match target {
            Target::File { node, name, altered } => {
                if !is_sure {
                    this.record_alternative(&node.path);
                }
                if !this.run_file(node, name) || *altered {
                    this.unknown_code(&format!("{} is sourced, but cannot be followed", node.path));
                }
            }
            Target::Missing => this.state.status = ExitStatus::Code(1),
            Target::Unknown(name) => this.source_unknown(name),
        });
        if !is_sure {
            self.name_status();
        }
        if let Some((given, outer)) = given.zip(outer) {
            // Arguments that the script itself sets may outlive it.
            let inner = std::mem::replace(&mut self.state.arguments, outer.clone());
            if inner.term != given.term {
                self.operands.push(&[&*outer.term, &inner.term].join("\0"));
                let either = self.store.symbols.join_fields(&outer, &inner, Join::Arms);
                self.state.arguments = self.derived_fields(&either);
            }
        }
        self.state.status
    }

    /// Sources a file from outside the workspace, or one that the job has made.
    fn source_unknown(&mut self, name: &Text) {
        let shown = name.replace(symbols::is_symbol, "?");
        let is_written = self.resolver().was_written(name);
        let usual = USUAL_INCLUDES.iter().find(|(glob, _)| wildcard(glob, &shown) && !is_written);
        if usual.is_none() && !self.analyzer.assumed.outside_includes.matches(&shown) {
            let input = self.process.input.clone();
            self.resolver().scan_code(&input);
            self.state.options.may_change_folder |= is_written || name.contains(COMPUTED);
            return self.outside_code(&format!("{name} is sourced from outside, or is generated"));
        }
        match usual {
            Some(_) => self.note(NoteKind::Assumed, format!("{name} only sets its usual variables")),
            None => self.note(NoteKind::Assumed, format!("{name} sets nothing that the job branches on")),
        }
        self.record_all_variables();
        self.admit_foreign_variables();
        for variable in usual.iter().flat_map(|(_, variables)| variables.split_whitespace()) {
            let slot = self.store.slot(&variable.into());
            let kept = self.store.get(&self.state, slot);
            let either = self.store.either(&kept, &Variable::of_host(hole(HOST)));
            self.store.put(&mut self.state, slot, Variable { term: None, ..either });
        }
        self.fs.note_unknown_writes();
        self.state.status = self.printed_unknown();
    }

    /// Notes that an image or an outside script may have set this shell's variables.
    pub(super) fn admit_foreign_variables(&mut self) {
        self.store.terms.environment = self.clock();
        self.store.terms.is_foreign = true;
    }

    /// This process starts with the variables of an image or of an outside launcher.
    pub(super) fn inherit_unknown_variables(&mut self) {
        self.admit_foreign_variables();
        self.store.terms.inherits_unknown = true;
    }

    /// Evaluates a script in this shell. If that fails, counts the whole file and returns false.
    fn run_file(&mut self, node: &Arc<Node>, name: &Text) -> bool {
        let is_too_deep = self.depth >= MOST_NESTING;
        let script = if is_too_deep { Err("scripts nest too deep".into()) } else { self.files.script(node) };
        let script = match script {
            Ok(script) => script,
            Err(why) => {
                self.note(NoteKind::Widened, format!("all of {}, because {why}", node.path));
                self.resolver().request(node, Granularity::Bytes);
                return false;
            }
        };
        let executable = self.collected.keep(self.files, node).is_some_and(|content| content.executable);
        let origin = SourceFile::new(Some(node.clone()), name.clone());
        self.scripts.push(origin.clone());
        let in_string = std::mem::take(&mut self.widening.in_string);
        self.residual.enter(graph::Vertex::Path(node.path.clone()), self.position(), executable);
        self.residual.push(script.header);
        if self.frames().is_empty() {
            let token = mix(mix(digest(&node.path), script.header), executable.into());
            self.record(Reach::World, Tag::Script, token);
        }
        self.in_frame(&origin, None, |this| this.run_script(&script));
        self.residual.leave();
        self.widening.in_string = in_string;
        true
    }

    fn run_script(&mut self, script: &Script) {
        self.depth += 1;
        if script.body.is_empty() {
            self.state.status = ExitStatus::Code(0);
        }
        self.block(&script.body);
        self.depth -= 1;
    }

    /// Evaluates a string of code, taking its holes for data. Returns whether all of it was known and parsed.
    fn run_code(&mut self, code: &Text, has_own_shell: bool) -> bool {
        let versions =
            self.store.symbols.try_options(code).filter(|versions| versions.len() <= MOST_VERSIONS);
        let mut followed = true;
        self.for_any(&versions.unwrap_or_else(|| vec![code.clone()]), &mut |this, code| {
            this.record_alternative(code);
            let symbols = &this.store.symbols;
            // A number may be part of a name or a range.
            let code = &if code.is_plain() { code.clone() } else { Text::from(symbols.spell(code)) };
            let is_syntax = |char| matches!(char, HOST | COMPUTED) || ";&|$`'\"\\(<>#\n".contains(char);
            let hides_code = !code.is_plain()
                && code.matches(symbols::is_symbol).any(|symbol| symbols.any(symbol, &is_syntax));
            let is_small = this.depth < MOST_NESTING && code.len() as u64 <= limits::SMALL_FILE_BYTES;
            let can_parse = is_small && (code.is_plain() || !has_hole_in_syntax(code));
            let script = can_parse.then(|| this.analyzer.inline_script(code)).flatten();
            followed &= script.is_some() && !hides_code;
            let Some(script) = script else { return this.resolver().scan_shell(code, has_own_shell) };
            if hides_code {
                code.matches(symbols::is_symbol).for_each(|symbol| this.resolver().scan_code(&symbol.into()));
            }
            this.widening.in_string += 1;
            this.run_script(&script);
            this.widening.in_string -= 1;
        });
        followed
    }

    pub(super) fn eval(&mut self, arguments: &[Text]) -> ExitStatus {
        let mut code = self.join_list(arguments, " ");
        let listed = self.position().and_then(|(file, _)| self.analyzer.assumed.evals.get_key_value(&*file));
        if let Some((file, stand_in)) = listed.filter(|_| {
            code.chars().all(symbols::is_symbol)
                && self.store.symbols.any(&code, &|char| matches!(char, HOST | COMPUTED))
        }) {
            self.collected.assume(format!("`eval` in {file} does no more than `{}`", stand_in.trim()));
            code = symbols::literal(stand_in).into();
        }
        let before = self.state.clone();
        if !self.run_code(&code, false) {
            let condition = self.clock();
            self.store.join(&mut self.state, before, Join::Arms, condition);
            self.state.options.may_change_folder |= self.store.symbols.derived(&code) == COMPUTED;
            self.outside_code("`eval` runs code that is not known");
        }
        self.state.status
    }

    pub(super) fn run_trap(&mut self, code: &Text) {
        if self.frames().is_empty() {
            let origin = SourceFile::new(None, self.process.name.clone());
            return self.in_frame(&origin, None, |this| this.run_trap(code));
        }
        let before = self.state.variables.clone();
        self.eval(std::slice::from_ref(code));
        // The script may go on after a signal, with what its trap has set.
        if self.state.options.traps_signals && self.state.live {
            let changed = self.state.variables.changed_since(&before);
            changed.into_iter().for_each(|slot| self.record_variable(slot));
        }
    }

    /// A signal can come between any two commands, so its trap sees any state, and what it sets is never known.
    pub(super) fn signal_trap(&mut self, code: &Text) {
        self.heading(|_| "on that signal".to_owned());
        self.subshell(Shell::Same, |this| {
            // The trap's reads are recorded when it is evaluated again, as the shell ends.
            this.store.havoc(&mut this.state);
            let before = this.state.clone();
            this.unknown_branches += 1;
            this.run_trap(code);
            this.unknown_branches -= 1;
            if this.state.live {
                this.store.volatile.extend(this.state.variables.changed_since(&before.variables));
            }
            this.state.clear_traps();
        });
        self.effects.depth -= 1;
        self.may_abort();
    }

    /// Starts a program that inherits the exported variables and the folder, and nothing else.
    pub(super) fn spawn(&mut self, inner: impl FnOnce(&mut Self)) {
        self.subshell(Shell::Same, |this| {
            this.store.keep_exported(&mut this.state);
            this.store.terms.environment = this.clock();
            inner(this);
        });
    }

    fn new_shell(&mut self, name: &Text, arguments: &[Text], posix: bool, inner: impl FnOnce(&mut Self)) {
        self.spawn(|this| {
            let tainted = this.state.options.tainted;
            (this.process.name, this.process.unknown_branches_at_start) =
                (name.clone(), this.unknown_branches);
            (this.process.first_frame, this.state.hidden) = (this.frames.len(), Rc::default());
            this.state.arguments = this.derived_fields(arguments);
            this.state.status = ExitStatus::Code(0);
            this.state.has_background = false;
            this.process.is_timed = false;
            this.effects.depth += 1;
            this.state.options = Options {
                unusual_tests: posix,
                verbatim: this.state.is_havocked_for_good(),
                ..Options::default()
            };
            let exported = (this.widening.exports_functions && !tainted).then_some(&*this.state.functions);
            let inherit = |(name, all): (&Text, &Definitions)| {
                (name.clone(), all.iter().cloned().chain([None]).collect())
            };
            this.state.functions = Rc::new(exported.into_iter().flatten().map(inherit).collect());
            let startup = Text::from("BASH_ENV");
            let slot = this.store.slot(&startup);
            if this.store.stored(&this.state, slot).set != Truth::No {
                let path = this.variable(&startup).value.items().to_vec();
                this.in_frame(&SourceFile::new(None, "".into()), None, |this| _ = this.source(&path));
            }
            inner(this);
            this.effects.depth -= 1;
        });
    }

    /// `bash OPTIONS -c CODE [NAME ARGUMENT...]`
    pub(super) fn shell_with(&mut self, options: &[Text], posix: bool, code: &Text, arguments: &[Text]) {
        let (name, arguments) =
            arguments.split_first().map_or(("bash".into(), arguments), |(name, rest)| (bare(name), rest));
        // The code has no lines of its own, so messages name the line that starts the shell.
        let file = self.frames().last().and_then(|frame| frame.origin.file.clone());
        self.new_shell(&name, arguments, posix, |this| {
            this.apply_options(options);
            this.in_frame(&SourceFile::new(file, "".into()), None, |this| {
                if !this.run_code(code, true) {
                    this.state.status = this.outside_effects();
                }
            });
        });
    }

    /// `bash` and `sh`, with their options.
    pub(super) fn shell(&mut self, name: &str, arguments: &[Text]) {
        let (options, operands) = split_options(arguments, "oO");
        let has = |letter| super::programs::has_flag(options, letter);
        let posix = name != "bash";
        match operands.split_first() {
            Some((first, _)) if is_many(first) && operands.len() > 1 => {
                self.unknown_program(&hole(HOST), operands)
            }
            Some((code, arguments)) if has('c') => self.shell_with(options, posix, &bare(code), arguments),
            Some((path, arguments)) if !has('s') && &**path != "-" => {
                let path = self.store.symbols.any_field(path);
                let targets = self.resolver().targets(&path, true);
                self.for_any(&targets, &mut |this, target| {
                    this.run_target(target, options, arguments, posix)
                });
            }
            _ if self.process.input.chars().all(|char| char == HOST) => {
                self.unknown_program(&hole(HOST), operands)
            }
            _ => {
                let arguments = [&["bash".into()], operands].concat();
                self.shell_with(options, posix, &self.process.input.clone(), &arguments)
            }
        }
    }

    pub(super) fn run_target(&mut self, target: &Target, options: &[Text], arguments: &[Text], posix: bool) {
        match target {
            Target::File { node, name, altered: false } => self.new_shell(name, arguments, posix, |this| {
                this.apply_options(options);
                if !this.run_file(node, name) {
                    this.unknown_program(name, arguments);
                }
            }),
            Target::File { node, name, altered: true } => {
                self.run_in_any_context(node, name);
                self.unknown_program(name, arguments);
            }
            Target::Missing => self.state.status = ExitStatus::Code(127),
            Target::Unknown(name) => {
                self.resolver().mention(name, Access::Tested);
                self.unknown_program(name, arguments);
            }
        }
    }

    /// Counts a script that something unknown may read, and evaluates it with any arguments and variables.
    pub(super) fn run_in_any_context(&mut self, node: &Arc<Node>, name: &Text) {
        self.resolver().request(node, Granularity::Bytes);
        if self.widening.is_first_run_in_any_context(node) {
            let any = self.store.symbols.many_of([&hole(HOST)]);
            let script = Target::File { node: node.clone(), name: name.clone(), altered: false };
            self.maybe(|this| this.havocked_subshell(|this| this.run_target(&script, &[], &[any], false)));
        }
    }

    pub(super) fn havocked_subshell(&mut self, inner: impl FnOnce(&mut Self)) {
        self.spawn(|this| {
            this.havoc();
            inner(this);
        });
    }
}
