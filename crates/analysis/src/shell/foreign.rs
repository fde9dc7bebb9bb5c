//! Programs that are not modelled. One may read any file that its arguments, input or environment name, and may
//! run any script among them.

use std::sync::Arc;

use super::Machine;
use super::command::Lookup;
use super::paths::Usage;
use super::programs::{is_python, is_shell};
use super::state::Variable;
use super::symbols::{self, HOST, Join, Text, Truth, WORKSPACE, bare, hole, many};
use super::views::{Answer, Question};
use crate::found::How;
use crate::{mentions, recipe};
use ixbuild_core::tree::{Kind, Node, path};

/// What a program may run because an argument names it.
#[derive(Clone, PartialEq)]
enum Code {
    Script { path: Arc<str>, name: Text },
    Recipe { folder: Text, commands: Vec<String>, env: Vec<(String, String)> },
}

impl Machine<'_> {
    /// `xargs`, `find` and `parallel` put words of their own in the command that they are given.
    pub(super) fn filling_program(&mut self, name: &Text, arguments: &[Text]) {
        // A later `-i` is the command's own, and `find` has `-iname`.
        let options = arguments.iter().take_while(|word| &**name != "find" && word.starts_with('-')).count();
        let own = arguments.iter().enumerate().find_map(|(index, option)| match &**option {
            "-I" => arguments.get(index + 1).cloned(),
            option => {
                let short = || option.strip_prefix("-i").filter(|_| index < options);
                option.strip_prefix("-I").or(option.strip_prefix("--replace=")).or_else(short).map(Text::from)
            }
        });
        let (mark, word) = (own.filter(|own| !own.is_empty()).unwrap_or_else(|| "{}".into()), hole(HOST));
        let fill = |argument: &Text| match &**argument {
            ";" | "+" | ":::" => many(&word),
            _ => argument.replace(&*mark, &word).into(),
        };
        let filled: Vec<_> = arguments.iter().map(fill).chain([many(&word)]).collect();
        self.unknown_program(name, &filled);
    }

    /// A program may have written anything below `folder`, as `tar -x` and `patch` do.
    pub(super) fn overwrite(&mut self, folder: &Text) {
        // After a `cd` that may have failed, marking the old folder too would put every script in doubt.
        if let [place] = &self.places(folder).texts[..] {
            self.disk.change(&super::paths::tidy(place).into());
        }
    }

    pub(super) fn unknown_program(&mut self, name: &Text, arguments: &[Text]) {
        // It may be a wrapper, as `mpirun` and `numactl` are, around a command that is.
        let wrapped = arguments
            .iter()
            .map(|argument| path::name(argument))
            .position(|name| is_shell(name) || is_python(name))
            .filter(|&at| at + 1 < arguments.len() && self.depth < 16);
        if let Some(at) = wrapped {
            self.depth += 1;
            self.maybe(|this| {
                this.subshell_in_doubt(|this| this.run(&arguments[at..], Vec::new(), Lookup::Programs))
            });
            self.depth -= 1;
        }
        self.pass_arguments(&arguments[..wrapped.unwrap_or(arguments.len())], false);
        self.scan_code(&self.process.input.clone());
        self.scan_environment();
        self.take_import_folders();
        if let Some(code) = self.analyzer.assumed.calls.get(&**name) {
            self.maybe(|this| this.shell_of_code(&super::literal(code).into(), &[], false));
        }
        self.state.status = self.outside_effects();
    }

    /// Counts what a program's arguments name. `followed` is for a program of the workspace's own.
    pub(super) fn pass_arguments(&mut self, arguments: &[Text], followed: bool) {
        for (index, argument) in arguments.iter().enumerate() {
            self.disk.given.insert(argument.clone());
            if index > 0 && &*arguments[index - 1] == "-m" {
                for module in
                    self.versions(&bare(argument)).iter().filter(|word| mentions::is_module("-m", word))
                {
                    self.python_module(module);
                }
            }
            for code in self.errand(argument, move |this, argument| this.code_in(argument, followed)) {
                match code {
                    Code::Script { path, name } => {
                        let node = self.analyzer.tree.node(&path).expect("it was found in this tree");
                        self.run_blindly(node, &name);
                    }
                    Code::Recipe { folder, commands, env } => {
                        commands.iter().for_each(|command| self.call_back(command, &folder, &env))
                    }
                }
            }
        }
    }

    /// Counts what an argument names, and gives the code in that.
    fn code_in(&mut self, argument: &Text, followed: bool) -> Vec<Code> {
        let runnable = self.ask(Question::Passed, argument, |this| this.count_passed(argument));
        let code = |(node, word): (&Arc<Node>, &Text)| match recipe::split(word) {
            (_, selector) if recipe::is_yaml(&node.path) => self.pass_recipe(node, selector, followed),
            (file, _) => Some(Code::Script { path: node.path.clone(), name: file.into() }),
        };
        runnable.nodes.iter().zip(&runnable.texts).filter_map(code).collect()
    }

    /// Gives the recipes and scripts that an argument names, each with the word that does. All else just counts.
    fn count_passed(&mut self, argument: &Text) -> Answer {
        let mut runnable = Answer::default();
        for version in self.versions(&bare(argument)) {
            let mut is_recipe = false;
            for word in mentions::file_words(&version) {
                let (file, selector) = recipe::split(word);
                for node in self.look_up(file, Usage::Argument) {
                    let is_yaml = node.kind == Kind::File && recipe::is_yaml(&node.path);
                    is_recipe |= is_yaml && (selector.is_some() || word == &*version);
                    if is_yaml || self.is_shell_script(&node) {
                        runnable.nodes.push(node);
                        runnable.texts.push(word.into());
                    }
                }
            }
            // The folder of a file that it is to write must be in the scratch folder too.
            let folder = path::parent(version.rsplit('=').next().unwrap_or_default());
            for folder in self
                .look_up(folder, Usage::Tested)
                .iter()
                .filter(|_| symbols::is_known(folder.trim_start_matches(WORKSPACE)))
            {
                self.found.paths.extend(
                    (folder.kind == Kind::Folder && !folder.path.is_empty()).then(|| folder.path.clone()),
                );
            }
            if !is_recipe {
                self.argument(&version, Usage::Argument);
            }
        }
        runnable
    }

    /// A program is given a YAML file, and may run the commands in it.
    fn pass_recipe(&mut self, node: &Arc<Node>, selector: Option<&str>, followed: bool) -> Option<Code> {
        let selector = selector.and_then(|selector| self.memory.symbols.known(selector)).map(String::from);
        self.request(node, How::Recipe { selector: selector.clone(), commands_followed: true });
        self.open(node);
        let recipe = self.analyzer.recipe(node, selector.as_deref())?;
        let is_inert = recipe.commands.is_empty() || followed && self.analyzer.is_recipe(node);
        (!is_inert).then(|| Code::Recipe {
            folder: format!("{WORKSPACE}/{}", path::parent(&node.path)).into(),
            commands: recipe.commands.clone(),
            env: recipe.env.clone(),
        })
    }

    /// One of a recipe's commands, with the variables that the recipe sets.
    fn call_back(&mut self, command: &str, folder: &Text, env: &[(String, String)]) {
        let run = |this: &mut Self| {
            for (name, value) in env {
                let slot = this.memory.slot(&name.as_str().into());
                let old = this.memory.get(&this.state, slot);
                let either = this.memory.join_variables(
                    &Variable::exported(super::literal(value).into()),
                    &old,
                    Join::Arms,
                );
                this.memory.put(&mut this.state, slot, Variable { exported: Truth::Yes, ..either });
            }
            // Its paths may be meant from the recipe's folder or the workspace, as well as from here.
            let folders = [WORKSPACE.into(), folder.clone(), this.state.folder.clone()];
            if !command.split_whitespace().any(|word| word.starts_with('/') && mentions::is_shell_name(word))
            {
                this.state.folder = this.memory.symbols.one_of(folders);
            }
            let shell = if command.contains(char::is_whitespace) { "" } else { "bash " };
            this.shell_of_code(&super::literal(&[shell, command].concat()).into(), &[], false);
        };
        if self.depth < 16 {
            self.maybe(|this| this.spawn(run));
        }
    }
}
