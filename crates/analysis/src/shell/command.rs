//! Simple commands: expansion, redirection, and finding what a name stands for.

use ixbuild_core::tree::path;

use super::builtins::{self, Call};
use super::effects::Reach;
use super::record::STDOUT;
use super::state::ExitStatus;
use super::term::Fields;
use super::variables::Setting;
use super::{Interpreter, programs};
use crate::resolve::Access;
use crate::syntax::{Piece, Redirect, RedirectKind, Simple, Word, WordPart};
use crate::value::{COMPUTED, HOST, MANY, Text, Truth, WORKSPACE, bare, hole, is_many};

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
        self.is_impure = false;
        self.substituted = None;
        self.entered = None;
        self.simple_command(simple);
        // Even a command that leaves no effect replaces `PIPESTATUS`.
        self.state.pipeline = 0;
    }

    fn simple_command(&mut self, simple: &Simple) {
        let fields = match &simple.words[..] {
            // Many commands only print a message.
            [name, message @ ..] if self.prints_to_log(name, simple) && self.read_if_simple(message) => {
                self.state.status = ExitStatus::Code(0);
                self.residual.push(simple.token);
                return;
            }
            words => self.fields(words),
        };
        let declared: Vec<_> =
            simple.declarations.iter().map(|assignment| self.setting(assignment)).collect();
        let is_bare = simple.assignments.is_empty() && simple.redirects.is_empty() && !self.is_impure;
        if is_bare && let Some(truth) = self.guard(&fields) {
            self.state.status = ExitStatus::of(truth);
            self.state.is_checked = false;
            if truth == Truth::Maybe || self.process.conditions == 0 {
                self.reach(simple.token, simple.lines);
            }
            if truth == Truth::Maybe {
                self.operands.push(&fields.term);
                self.name_status();
                self.terms().label(self.state.status.token(), || self.terms().show(&fields.term));
            }
            return;
        }
        self.reach(simple.token, simple.lines);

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
        let may_change = |name| self.state.functions.contains_key(name) || builtins::changes_shell(name);
        let changes_shell = !simple.redirects.is_empty() && fields.first().is_some_and(may_change);
        let program = fields.split_first().filter(|_| !changes_shell);
        let access = program.map_or(Access::Read, |(name, arguments)| programs::access_of(name, arguments));
        self.redirected(&simple.redirects, super::redirect::Command { changes_shell, access }, |this| {
            if is_exec && !simple.redirects.is_empty() {
                this.fs.opened =
                    this.store.symbols.one_of([this.fs.opened.clone(), this.process.input.clone()]);
                this.process.is_output_imprecise = true;
            }
            this.has_own_input =
                matches!(simple.redirects[..], [Redirect { kind: RedirectKind::Text, descriptor: 0, .. }]);
            if fields.term.is_empty() {
                this.state.status = status;
                this.state.is_checked = false;
            } else {
                this.operation(|this| this.record_and_run(&fields, declared, !simple.assignments.is_empty()));
            }
        });
        let is_input = |redirect: &Redirect| {
            redirect.descriptor == 0 && matches!(redirect.kind, RedirectKind::Read | RedirectKind::Text)
        };
        if is_exec && simple.redirects.iter().any(is_input) {
            self.process.input = self.fs.opened.clone();
        }
        if !simple.assignments.is_empty() && !fields.is_empty() {
            self.store.reveal(&mut self.state, locals);
        }
    }

    /// Records and runs a command. A function call leaves only its body's effects, and a silent builtin only its own.
    fn record_and_run(&mut self, fields: &Fields, declared: Vec<Setting>, has_prefix: bool) {
        let name = fields.first().filter(|&name| name.is_plain() && fields.term_of(0) == Some(name));
        let definitions = name.and_then(|name| self.state.functions.get(name)).cloned();
        let is_silent = !self.is_verbatim()
            && match definitions.as_deref() {
                Some(definitions) => matches!(definitions, [Some(_)]),
                // Some builtins keep the variables that are assigned before them.
                None => !has_prefix && name.is_some_and(|name| self.is_silent(name, &fields[1..], &declared)),
            };
        if is_silent {
            self.operands.push(&fields.term);
        } else {
            let is_query =
                definitions.is_none() && name.is_some_and(|name| programs::is_query(name, &fields[1..]));
            self.record_command(fields, &declared, if is_query { Reach::Shell } else { Reach::World });
        }
        if let Some([Some((function, origin))]) = definitions.as_deref() {
            return self.call(function, origin, fields.skip(1, self.terms()));
        }
        self.run(fields, declared, Search::Anything);
        // The status of a sourced script is that of its last command.
        if !(is_silent && matches!(&*fields[0], "source" | ".")) {
            self.name_status();
        }
    }

    fn prints_to_log(&self, name: &Word, simple: &Simple) -> bool {
        let [WordPart { piece: Piece::Text(name), .. }] = &name.0[..] else { return false };
        &**name == "echo"
            && !self.state.functions.contains_key(&name.into())
            && self.is_log(STDOUT)
            && !self.is_verbatim()
            && simple.assignments.is_empty()
            && simple.redirects.is_empty()
    }

    /// The result of a command with no effect but its status: a test, or `true` or `false` as a condition.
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
                Some((function, origin)) => {
                    let arguments = this.derived_fields(arguments);
                    this.call(function, origin, arguments)
                }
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
            this.record_alternative(&option);
            let mut fields: Vec<Text> = match is_many(name) {
                true => option.split_ascii_whitespace().map(Text::from).collect(),
                false => vec![option.clone()],
            };
            // Fields that came out of a list may stand in any order and number.
            if is_many(name) && option.contains([HOST, COMPUTED]) {
                fields.push(format!("{MANY}{HOST}").into());
            }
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
            self.state.options.may_change_folder |= name.contains(COMPUTED);
            self.outside_code("a command's name is not known");
        }
        self.unknown_program(&hole(HOST), arguments);
    }
}
