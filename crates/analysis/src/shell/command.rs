//! Simple commands: expansion, redirection, and finding what a name stands for.

use ixbuild_core::tree::path;

use super::Interpreter;
use super::builtins::{self, Call};
use super::state::ExitStatus;
use super::syntax::{Piece, Redirect, Simple, Word, WordPart};
use super::variables::Setting;
use crate::resolve::Access;
use crate::value::{COMPUTED, HOST, Join, MANY, OUTSIDE, Text, Truth, WORKSPACE, bare, hole, is_many};

/// Where a command's name is looked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Search {
    Anything,
    /// As by `command` and `builtin`.
    NoFunctions,
    /// As by another program.
    Programs,
}

impl Interpreter<'_> {
    pub(super) fn simple(&mut self, simple: &Simple) {
        self.move_to(simple.lines);
        (self.effects, self.substituted, self.entered) = (false, None, None);
        let fields = match &simple.words[..] {
            // Many commands only print a message.
            [name, message @ ..] if self.prints_to_log(name, simple) && self.skim(message) => {
                self.state.status = ExitStatus::Code(0);
                return self.record_command(simple.token, simple.lines);
            }
            words => self.fields(words),
        };
        let declared: Vec<_> =
            simple.declarations.iter().map(|assignment| self.setting(assignment)).collect();
        let bare_command = simple.assignments.is_empty() && simple.redirects.is_empty() && !self.effects;
        if let Some(truth) = bare_command.then(|| self.guard(&fields)).flatten() {
            if truth == Truth::Maybe {
                self.record_command(simple.token, simple.lines);
            }
            self.state.status = ExitStatus::of(truth);
            return;
        }
        self.record_command(simple.token, simple.lines);

        let locals = self.state.hidden.len();
        for assignment in &simple.assignments {
            let setting = self.setting(assignment);
            if !fields.is_empty() {
                let slot = self.store.slot(&setting.name);
                self.store.hide(&mut self.state, slot);
            }
            self.apply(setting);
            if !fields.is_empty() {
                self.export(&(&assignment.name).into());
            }
        }
        let status = self.substituted.unwrap_or(ExitStatus::Code(0));
        let is_exec = fields.first().is_some_and(|name| &**name == "exec");
        let changes_shell = !simple.redirects.is_empty()
            && fields
                .first()
                .is_some_and(|name| self.state.functions.contains_key(name) || builtins::changes_shell(name));
        self.redirected(&simple.redirects, changes_shell, |this| {
            if is_exec && !simple.redirects.is_empty() {
                this.fs.opened =
                    this.store.symbols.one_of([this.fs.opened.clone(), this.process.input.clone()]);
                this.process.is_output_imprecise = true;
            }
            this.has_own_input = matches!(simple.redirects[..], [Redirect::Text { descriptor: 0, .. }]);
            match fields.is_empty() {
                true => this.state.status = status,
                false => this.run(&fields, declared, Search::Anything),
            }
        });
        if is_exec
            && simple.redirects.iter().any(|redirect| {
                matches!(
                    redirect,
                    Redirect::Read { descriptor: 0, .. } | Redirect::Text { descriptor: 0, .. }
                )
            })
        {
            self.process.input = self.fs.opened.clone();
        }
        if !simple.assignments.is_empty() && !fields.is_empty() {
            self.store.reveal(&mut self.state, locals);
        }
    }

    fn prints_to_log(&self, name: &Word, simple: &Simple) -> bool {
        matches!(&name.0[..], [WordPart { piece: Piece::Text(name), .. }]
            if &**name == "echo" && !self.state.functions.contains_key(&name.into()))
            && !self.process.capturing
            && simple.assignments.is_empty()
            && simple.redirects.is_empty()
    }

    /// The answer of a command that only answers: a test, or `true` or `false` as a condition.
    fn guard(&mut self, fields: &[Text]) -> Option<Truth> {
        let (name, arguments) = fields.split_first()?;
        if !matches!(&**name, "[" | "test" | "true" | "false") || self.state.functions.contains_key(name) {
            return None;
        }
        match (&**name, arguments) {
            ("[", [inner @ .., close]) if &**close == "]" => Some(self.test_arguments(inner)),
            ("test", _) => Some(self.test_arguments(arguments)),
            ("true" | "false", []) if self.process.conditions > 0 => Some((&**name == "true").into()),
            _ => None,
        }
    }

    /// Runs `inner` with its redirections. If one can fail, a command that `changes_shell` may not have run.
    pub(super) fn redirected(
        &mut self,
        redirects: &[Redirect],
        changes_shell: bool,
        inner: impl FnOnce(&mut Self),
    ) {
        if redirects.is_empty() {
            return inner(self);
        }
        let (outer_input, outer_capturing) = (self.process.input.clone(), self.process.capturing);
        let (mut can_fail, mut to_file) = (false, false);
        for redirect in redirects {
            match redirect {
                Redirect::Read { descriptor, path } => {
                    let path = self.text(path);
                    let content = self.resolver().read_file(&path, Access::Read);
                    can_fail |= !path.starts_with("/dev/") && !path.starts_with(&format!("{OUTSIDE}/fd/"));
                    self.feed(*descriptor, content);
                }
                Redirect::Text { descriptor, text } => {
                    let text = self.text(text);
                    self.feed(*descriptor, text);
                }
                Redirect::Write { descriptor, path } => {
                    let path = self.text(path);
                    self.process.capturing &= *descriptor != 1;
                    self.process.is_output_imprecise |=
                        path.starts_with("/dev/") && !matches!(&*path, "/dev/null" | "/dev/stderr");
                    if !path.starts_with("/dev/") {
                        self.resolver().write_file(&path);
                        (can_fail, to_file) = (true, to_file || *descriptor == 1);
                    }
                }
                Redirect::Duplicate { descriptor, of } => {
                    let of = self.text(of);
                    match (*descriptor, &*of) {
                        (1, "2") => self.process.capturing = false,
                        (2, "1") if !self.process.capturing => {}
                        (0, _) => self.process.input = self.fs.opened.clone(),
                        (_, other) => {
                            self.process.is_output_imprecise = true;
                            if other.parse::<u8>().is_err() && other != "-" {
                                self.resolver().write_file(&of);
                            }
                        }
                    }
                }
            }
        }
        let skipped = (can_fail && changes_shell).then(|| self.state.clone());
        // What goes into a file may name others, for whatever reads it later.
        let outer_output = to_file.then(|| std::mem::take(&mut self.state.output));
        self.process.capturing |= to_file;
        inner(self);
        if let Some(outer_output) = outer_output {
            let written = std::mem::replace(&mut self.state.output, outer_output);
            self.resolver().scan_code(&written);
            // A `return` or `exit` inside has carried the file's text along as output.
            self.process.is_output_imprecise |= changes_shell;
        }
        if let Some(skipped) = skipped {
            self.store.join(&mut self.state, skipped, Join::Arms);
        }
        if can_fail {
            self.state.status = self.state.status.join(ExitStatus::UNKNOWN);
            self.process.is_output_imprecise |= !to_file;
        }
        (self.process.input, self.process.capturing) = (outer_input, outer_capturing);
    }

    fn feed(&mut self, descriptor: i32, text: Text) {
        match descriptor {
            0 => self.process.input = text,
            _ => self.fs.opened = self.store.symbols.one_of([self.fs.opened.clone(), text]),
        }
    }

    /// Runs the command that these fields spell.
    pub(super) fn run(&mut self, fields: &[Text], declared: Vec<Setting>, search: Search) {
        let Some((name, arguments)) = fields.split_first() else {
            self.state.status = ExitStatus::Code(0);
            return;
        };
        if !name.is_plain() {
            return self.run_uncertain(name, arguments, search);
        }
        match self.state.functions.get(name).filter(|_| search == Search::Anything).cloned() {
            Some(definitions) => self.for_any(&definitions, &mut |this, definition| match definition {
                Some((function, origin)) => this.call(function, origin, arguments),
                None => this.run(fields, Vec::new(), Search::NoFunctions),
            }),
            None => match builtins::find(name).filter(|_| search != Search::Programs) {
                Some(builtin) => {
                    let status = builtin(self, Call { name, arguments, declared });
                    self.state.status = status;
                }
                None => self.run_program(name, arguments),
            },
        }
    }

    fn run_uncertain(&mut self, name: &Text, arguments: &[Text], search: Search) {
        let (mut options, mut programs) = (self.store.symbols.options(&bare(name)), Vec::new());
        // Programs of one name that lie outside the workspace all do the same.
        options.retain(|option| {
            let program = Text::from(path::name(option));
            let is_outside = !is_many(name)
                && option.starts_with(['/', HOST])
                && option.contains('/')
                && self.is_outside(option);
            let is_repeat = is_outside && programs.contains(&program);
            if is_outside {
                programs.push(program);
            }
            !is_repeat
        });
        self.for_any(&options, &mut |this, option| {
            let option: Text = this.store.symbols.spell(option).into();
            let mut fields: Vec<Text> = match is_many(name) {
                true => option.split_ascii_whitespace().map(Text::from).collect(),
                false => vec![option.clone()],
            };
            // Fields that came out of a list may stand in any order and number.
            fields.extend(
                is_many(name)
                    .then(|| format!("{MANY}{HOST}").into())
                    .filter(|_| option.contains([HOST, COMPUTED])),
            );
            fields.extend_from_slice(arguments);
            match fields.split_first() {
                Some((name, arguments)) if !name.is_plain() && !option.trim().is_empty() => {
                    this.run_unnamed(name, arguments, search)
                }
                _ => this.run(&fields, Vec::new(), search),
            }
        });
    }

    fn is_outside(&mut self, program: &Text) -> bool {
        !self.state.functions.contains_key(program)
            && !self.resolver().places(program).texts.iter().any(|place| place.starts_with(WORKSPACE))
            && self.resolver().nodes(program, Access::Executed).is_empty()
    }

    /// A command whose name has a hole. Without a slash, it could be any function or builtin.
    fn run_unnamed(&mut self, name: &Text, arguments: &[Text], search: Search) {
        if name.contains('/') {
            return self.run_program(name, arguments);
        }
        if name.contains(COMPUTED) {
            self.resolver().take_workspace("a command's name is computed");
        }
        if search != Search::Programs {
            self.unknown_code("a command's name is not known");
        }
        self.unknown_program(&hole(HOST), arguments);
    }
}
