//! How the interpreter adds to the job's [effects](super::effects).
//!
//! A command is recorded with its arguments and environment unless it [is silent](Interpreter::is_silent). Whatever it
//! then sets or starts follows from that entry, and so may be [named by the clock](Interpreter::derived). Where the
//! meaning of commands is not certain, their [text counts too](Interpreter::is_verbatim).

use ixbuild_core::job::is_variable_name;
use ixbuild_core::text::is_among;

use super::Interpreter;
use super::builtins::split_options;
use super::effects::{EffectLine, Mark, Reach, Tag};
use super::state::{ExitStatus, Slots, State, Variable, VariableStore, mix};
use super::term::{END, Fields, Terms, digest, is_exact};
use super::variables::Setting;
use crate::syntax::Token;
use crate::value::{Text, Truth, is_many, is_symbol};

pub(super) const STDOUT: usize = 0;
pub(super) const STDERR: usize = 1;

/// A digest of some of a state's variables. Updating it costs only as much as has changed.
#[derive(Default)]
pub(super) struct VariableDigest {
    slots: Slots,
    by_slot: Vec<Token>,
    /// A sum, so that the order of assignments does not matter.
    total: Token,
}

impl VariableDigest {
    /// Brings the digest up to date with `state`, and returns the slots whose share has changed.
    fn update(
        &mut self,
        store: &VariableStore,
        state: &State,
        counts: fn(&str, &Variable) -> bool,
    ) -> Vec<usize> {
        let mut changed = Vec::new();
        for slot in state.variables.changed_since(&self.slots) {
            let (name, variable) = (store.name(slot), store.stored(state, slot));
            let share = match state.variables.id(slot) != 0 && counts(name, variable) {
                true => digest(&format!("{name}={}", store.describe(variable))),
                false => 0,
            };
            self.by_slot.resize(self.by_slot.len().max(slot + 1), 0);
            let before = std::mem::replace(&mut self.by_slot[slot], share);
            self.total = self.total.wrapping_sub(before).wrapping_add(share);
            if share != before {
                changed.push(slot);
            }
        }
        self.slots = state.variables.clone();
        changed
    }
}

/// Whether a command may depend on a variable without naming it. Bash itself reads some that are not exported.
pub(super) fn is_ambient(name: &str, variable: &Variable) -> bool {
    const READ_BY_BASH: &str = "IFS TZ TMPDIR CDPATH GLOBIGNORE EXECIGNORE OPTIND OPTERR PS4 TIMEFORMAT \
        POSIXLY_CORRECT FUNCNEST TMOUT";
    variable.exported != Truth::No
        || name.starts_with("LC_")
        || name.starts_with("BASH_") && name != "BASH_REMATCH"
        || is_among(READ_BY_BASH, name)
}

impl Interpreter<'_> {
    pub(super) fn terms(&self) -> &Terms {
        &self.store.terms
    }

    pub(super) fn clock(&self) -> Token {
        self.store.terms.clock
    }

    pub(super) fn mark(&self) -> Mark {
        self.effects.mark(self.clock())
    }

    pub(super) fn record(&mut self, reach: Reach, tag: Tag, token: Token) {
        self.effects.push(mix(tag as Token, token), reach);
        self.store.terms.clock += Token::from(reach > Reach::Structure);
    }

    /// Adds a line for people, if effects are listed.
    pub(super) fn list(&mut self, words: impl FnOnce(&Self) -> Vec<String>) {
        if self.terms().keeps_labels() {
            let (depth, words, at) = (self.effects.depth, words(self), self.position());
            self.effects.lines.push(EffectLine { depth, words, at, is_heading: false });
        }
    }

    /// As [`Interpreter::list`], for a line that the following ones stand under.
    pub(super) fn heading(&mut self, text: impl FnOnce(&Self) -> String) {
        self.list(|this| vec![text(this)]);
        if let Some(line) = self.effects.lines.last_mut() {
            line.is_heading = true;
        }
        self.effects.depth += 1;
    }

    /// Starts an effect that encloses others, up to [`Interpreter::close`].
    pub(super) fn open(
        &mut self,
        reach: Reach,
        tag: Tag,
        token: Token,
        heading: impl FnOnce(&Self) -> String,
    ) -> Mark {
        let mark = self.mark();
        self.record(reach, tag, token);
        self.heading(heading);
        mark
    }

    /// Ends the effect opened at `mark`, or removes it if nothing has happened inside.
    pub(super) fn close(&mut self, mark: Mark, token: Token) {
        self.effects.depth -= 1;
        match self.clock() == mark.clock {
            true => self.effects.truncate(mark),
            false => self.record(Reach::Structure, Tag::End, token),
        }
    }

    /// Does some work with [operands](super::term::Operands) of its own.
    pub(super) fn operation<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.operands.open();
        let result = work(self);
        self.operands.close(outer);
        result
    }

    /// A digest that identifies the result of the current operation at this point of the job.
    pub(super) fn outcome(&self) -> Token {
        mix(self.operands.digest(), self.clock())
    }

    /// The term of one more value that the current operation, or the last recorded command, gives.
    pub(super) fn derived(&mut self, text: &Text) -> String {
        let mut term = String::new();
        if is_exact(text) {
            self.terms().push_exact(&mut term, text, &self.store.symbols);
        } else {
            self.operands.push("");
            let name = if is_many(text) { Terms::unknown_fields } else { Terms::unknown };
            term =
                name(self.terms(), self.outcome(), || self.store.symbols.spell(text).replace(is_symbol, "…"));
        }
        term
    }

    pub(super) fn derived_fields(&mut self, texts: &[Text]) -> Fields {
        let terms = texts.iter().map(|text| format!("{}{END}", self.derived(text)));
        Fields { texts: texts.into(), term: terms.collect::<String>().into() }
    }

    /// Identifies an unknown exit status as that of the current operation, or of the last recorded command.
    pub(super) fn name_status(&mut self) {
        if let ExitStatus::Unknown(token) = self.state.status {
            self.state.status = ExitStatus::Unknown(mix(token, self.outcome()));
        }
        self.state.is_checked = false;
    }

    /// Whether a stream surely leads to the job's log, or nowhere.
    pub(super) fn is_log(&self, stream: usize) -> bool {
        self.process.logs[stream] && !self.process.reopened[stream]
    }

    /// Whether commands may mean more than their effects show: after unknown code, under options that are not modelled,
    /// or while they are timed, or while bash traces them into a file.
    pub(super) fn is_verbatim(&self) -> bool {
        let options = self.state.options;
        options.verbatim
            || self.job.is_timed
            || self.process.is_timed
            || options.tainted
            || options.unusual_tests
            || options.xtrace && !self.is_log(STDERR)
    }

    /// Whether this is a builtin whose whole effect is modelled: on variables, on control, or on the log.
    pub(super) fn is_silent(&mut self, name: &str, arguments: &[Text], declared: &[Setting]) -> bool {
        let are_exact = || arguments.iter().all(|argument| is_exact(argument));
        match name {
            ":" | "true" | "false" | "[" | "test" | "source" | "." | "shift" | "return" | "exit" => true,
            "break" | "continue" => are_exact(),
            "unset" => arguments.iter().all(|name| self.is_private(name)),
            "echo" => self.is_log(STDOUT),
            "printf" => {
                let only_prints =
                    |format: &Text| is_exact(format) && !format.starts_with('-') && !format.contains("%n");
                self.is_log(STDOUT) && arguments.first().is_some_and(only_prints)
            }
            "export" | "local" | "declare" | "typeset" | "readonly" => {
                let (options, names) = split_options(arguments, "");
                let are_arrays = names.is_empty() && declared.iter().all(Setting::is_array);
                are_exact()
                    && options.iter().all(|option| option.chars().all(|letter| "-Aarx".contains(letter)))
                    && !(names.is_empty() && declared.is_empty())
                    // `-a` keeps a scalar out of the environment, which is not modelled.
                    && (are_arrays || !options.iter().any(|option| option.contains('a')))
                    // A term does not say on which paths through the function its variable is local.
                    && (name == "export" || self.is_on_every_path())
            }
            _ => false,
        }
    }

    /// Whether this names a global variable that the job has set for its own use.
    fn is_private(&mut self, name: &Text) -> bool {
        let slot = self.store.slot(name);
        let variable = self.store.get(&self.state, slot);
        variable.set == Truth::Yes
            && !variable.read_only
            && !is_ambient(name, &variable)
            && !self.state.functions.contains_key(name)
            && self.state.hidden.iter().all(|hidden| hidden.slot != slot)
    }

    /// A digest of the variables that a command may read without naming them.
    pub(super) fn environment_digest(&mut self) -> Token {
        for slot in self.environment.update(&self.store, &self.state, is_ambient) {
            self.list(|this| {
                let (name, variable) = (this.store.name(slot), this.store.stored(&this.state, slot));
                match variable.set != Truth::No && is_ambient(name, variable) {
                    true => vec!["export".to_owned(), this.show_variable(name, variable)],
                    false => vec!["unset".to_owned(), name.to_string()],
                }
            });
            if let Some((line, at)) = self.effects.lines.last_mut().zip(self.effects.assignments.get(&slot)) {
                line.at = at.clone();
            }
        }
        self.environment.total
    }

    pub(super) fn record_command(&mut self, fields: &Fields, declared: &[Setting], reach: Reach) {
        let environment = self.environment_digest();
        // `read` names what it sets by its place, so the names do not count.
        let is_read = fields.first().is_some_and(|name| &**name == "read") && !self.is_verbatim();
        let names = if is_read { split_options(&fields[1..], "adinNptu").1 } else { &[] };
        let rest = fields
            .split_term(fields.len() - names.len())
            .filter(|(_, rest)| rest.split_terminator(END).all(is_variable_name));
        let mut token =
            rest.map_or_else(|| digest(&fields.term), |(rest, _)| mix(digest(rest), names.len() as Token));
        for setting in declared {
            token = mix(token, digest(&setting.name));
        }
        self.record(reach, Tag::Command, mix(token, environment));
        self.list(|this| {
            let names = declared.iter().map(|setting| setting.name.to_string());
            this.terms().words(&fields.term).into_iter().chain(names).collect()
        });
        // A signal may come during any command, and its trap sees the variables as they are.
        if self.state.options.traps_signals && !self.state.traps.is_empty() {
            self.may_end();
        }
    }

    /// Records which of the last command's possible meanings the following effects belong to.
    pub(super) fn record_alternative(&mut self, text: &str) {
        self.record(Reach::World, Tag::Alternative, crate::syntax::parse::token(text));
    }

    /// The job's own variables are hashed as its parameters, so only changes of them count here.
    pub(super) fn reset_variable_digests(&mut self) {
        self.environment.update(&self.store, &self.state, is_ambient);
        self.all_variables.update(&self.store, &self.state, |_, _| true);
        self.environment.total = 0;
        self.all_variables.total = 0;
    }

    /// Notes that the current operation may read any variable or argument.
    pub(super) fn read_all_variables(&mut self) {
        self.all_variables.update(&self.store, &self.state, |_, _| true);
        self.store.note_read_of_all();
        self.operands.push_token(self.all_variables.total);
        self.operands.push(&self.state.arguments.term);
    }

    pub(super) fn record_all_variables(&mut self) {
        self.read_all_variables();
        self.record(Reach::World, Tag::Variables, self.operands.digest());
        self.list(|_| "(every variable counts here)".split(' ').map(str::to_owned).collect());
    }

    /// Notes that the current operation may set or export any variable.
    pub(super) fn havoc(&mut self) {
        self.record_all_variables();
        self.store.havoc(&mut self.state);
    }

    /// From here on, no variable is certain and the text of every command counts.
    pub(super) fn havoc_for_good(&mut self) {
        self.record_all_variables();
        self.state.havoc_for_good();
        self.state.options.verbatim = true;
    }

    pub(super) fn record_variable(&mut self, slot: usize) {
        let (name, variable) = (self.store.name(slot).clone(), self.store.stored(&self.state, slot).clone());
        let assignment = digest(&format!("{name}={}", self.store.describe(&variable)));
        self.record(Reach::World, Tag::Assignment, assignment);
        self.list(|this| vec![this.show_variable(&name, &variable)]);
    }

    fn show_variable(&self, name: &str, variable: &Variable) -> String {
        format!("{name}={}", self.terms().show(&self.store.term(variable)))
    }
}
