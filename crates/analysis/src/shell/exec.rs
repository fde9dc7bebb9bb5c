//! Running programs: finding the one that a name stands for, and following those that have no model.
//!
//! A program with no model may read any file that its arguments, input or environment name, and run any such script.

use ixbuild_core::tree::path;

use super::Interpreter;
use super::command::Search;
use super::state::{ExitStatus, Variable};
use crate::collected::{Caller, Granularity};
use crate::mentions::{self, is_python, is_shell};
use crate::resolve::{Access, Code, Target};
use crate::value::{Text, Truth, WORKSPACE, bare, literal};

/// Splits Python's command line: `m` or `c` if it has that option, the module, code or script, and its arguments.
fn command_line(mut arguments: &[Text]) -> (Option<char>, Option<Text>, &[Text]) {
    while let Some((word, rest)) = arguments.split_first() {
        let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
            return (None, Some(word.clone()).filter(|script| &**script != "-"), rest);
        };
        arguments = rest;
        if let Some(at) = letters.find(['m', 'c', 'W', 'X']).filter(|_| !letters.starts_with('-')) {
            let mut value = Some(Text::from(&letters[at + 1..]));
            if at + 1 == letters.len() {
                (value, arguments) = (rest.first().cloned(), rest.get(1..).unwrap_or_default());
            }
            if let Some(mode @ ('m' | 'c')) = letters[at..].chars().next() {
                return (Some(mode), value, arguments);
            }
        }
    }
    (None, None, arguments)
}

impl Interpreter<'_> {
    /// Runs a program that is named by a path, or found through `PATH`.
    pub(super) fn run_program(&mut self, name: &Text, arguments: &[Text]) {
        if !name.contains('/') {
            for path in self.find_on_path(name) {
                self.perhaps(|this| this.run_program(&path, arguments), |_| ());
            }
            return self.known_program(name, arguments);
        }
        // These wrappers only fetch and start their build tool, which reads its folder.
        if matches!(path::name(name), "gradlew" | "mvnw") {
            self.resolver().argument(&".".into(), Access::Argument);
        }
        let targets = self.resolver().targets(name, false);
        self.for_any(&targets, &mut |this, target| match target {
            Target::File { node, name, .. } => match this.resolver().interpreter(node).as_deref() {
                Some(shell) if is_shell(shell) => {
                    let options = this.resolver().shebang_options(node);
                    this.run_target(target, &options, arguments, shell != "bash")
                }
                Some(interpreter) if is_python(interpreter) => {
                    this.python(&[std::slice::from_ref(name), arguments].concat())
                }
                _ => {
                    this.resolver().request(node, Granularity::Bytes);
                    this.unknown_program(name, arguments);
                }
            },
            Target::Missing => this.state.status = ExitStatus::Code(127),
            Target::Unknown(name) => this.known_program(&path::name(name).into(), arguments),
        });
    }

    /// The paths in the workspace at which `PATH` finds this name.
    pub(super) fn find_on_path(&mut self, name: &Text) -> Vec<Text> {
        let search = self.store.search_path(&self.state).filter(|_| !name.contains('/'));
        search.map(|search| self.resolver().on_path(name, search)).unwrap_or_default()
    }

    pub(super) fn python(&mut self, arguments: &[Text]) {
        let ((mode, subject, rest), input) = (command_line(arguments), self.process.input.clone());
        match (mode, &subject) {
            (Some('m'), Some(module)) => {
                let first = rest.first().filter(|word| word.is_plain()).map(|word| word.to_string());
                for module in self.store.symbols.versions(&bare(module)).iter() {
                    self.resolver().python_module(module, Caller::Main(first.clone()));
                }
                for test in rest.iter().filter(|word| &**module == "unittest" && !word.starts_with('-')) {
                    self.resolver().python_module(test, Caller::Unknown);
                }
                // Modules such as `timeit` run the code that they are given.
                rest.iter()
                    .filter(|word| word.contains("import "))
                    .for_each(|code| self.resolver().python_code(code));
                return self.known_program(&["python -m ", module].concat().into(), rest);
            }
            (Some(_), Some(code)) => self.resolver().python_code(code),
            (None, Some(script)) => self.resolver().python_script(script),
            _ => self.resolver().python_code(&input),
        }
        if subject.is_some() {
            self.resolver().scan(&input);
        }
        self.pass_arguments(rest, true);
        self.scan_environment();
        self.state.status = self.outside_effects();
    }

    pub(super) fn unknown_program(&mut self, name: &Text, arguments: &[Text]) {
        // The program may wrap a shell or Python, as `mpirun` and `numactl` do.
        let is_interpreter = |word: &Text| is_shell(path::name(word)) || is_python(path::name(word));
        let wrapped = arguments.iter().position(is_interpreter);
        let wrapped = wrapped.filter(|&at| at + 1 < arguments.len() && self.depth < 16);
        if let Some(at) = wrapped {
            self.depth += 1;
            self.maybe(|this| {
                this.havocked_subshell(|this| this.run(&arguments[at..], Vec::new(), Search::Programs))
            });
            self.depth -= 1;
        }
        self.pass_arguments(&arguments[..wrapped.unwrap_or(arguments.len())], false);
        let input = self.process.input.clone();
        self.resolver().scan_code(&input);
        self.scan_environment();
        self.resolver().take_import_folders();
        if let Some(code) = self.analyzer.assumed.calls.get(&**name) {
            self.maybe(|this| {
                this.spawn(|this| {
                    this.inherit_unknown_variables();
                    this.shell_with(&[], false, &literal(code).into(), &[])
                })
            });
        }
        self.state.status = self.outside_effects();
    }

    /// Counts what a program's arguments name. `followed` says that the program's code is in the workspace.
    pub(super) fn pass_arguments(&mut self, arguments: &[Text], followed: bool) {
        for (index, argument) in arguments.iter().enumerate() {
            self.fs.given.insert(argument.clone());
            if index > 0 && &*arguments[index - 1] == "-m" {
                let words = self.store.symbols.versions(&bare(argument));
                for module in words.iter().filter(|word| mentions::is_module("-m", word)) {
                    self.resolver().python_module(module, Caller::Unknown);
                }
            }
            for code in self.resolver().code_in(argument, followed) {
                match code {
                    Code::Script { node, name } => self.run_in_any_context(&node, &name),
                    Code::Recipe { folder, commands, env } => {
                        commands.iter().for_each(|command| self.call_back(command, &folder, &env))
                    }
                }
            }
        }
    }

    /// Evaluates a command that a program may run from a recipe, with the variables that the recipe sets.
    fn call_back(&mut self, command: &str, folder: &Text, env: &[(String, String)]) {
        let run = |this: &mut Self| {
            for (name, value) in env {
                let slot = this.store.slot(&name.as_str().into());
                let old = this.store.get(&this.state, slot);
                let either = this.store.either(&Variable::exported(literal(value).into()), &old);
                this.store.put(&mut this.state, slot, Variable { exported: Truth::Yes, ..either });
            }
            this.inherit_unknown_variables();
            // The command's paths may start from the recipe's folder or the workspace, as well as from here.
            let folders = [WORKSPACE.into(), folder.clone(), this.state.folder.clone()];
            if !command.split_whitespace().any(|word| word.starts_with('/') && mentions::is_shell_name(word))
            {
                this.state.folder = this.store.symbols.one_of(folders);
            }
            let shell = if command.contains(char::is_whitespace) { "" } else { "bash " };
            this.shell_with(&[], false, &literal(&[shell, command].concat()).into(), &[]);
        };
        if self.depth < 16 {
            self.maybe(|this| this.spawn(run));
        }
    }
}
