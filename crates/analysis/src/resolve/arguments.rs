//! The scripts and recipes among a program's arguments, which it may run.

use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node, path};

use super::cache::{PathQuery, PathResult};
use super::{Access, Resolver};
use crate::collected::Granularity;
use crate::mentions::{self, is_shell};
use crate::recipe;
use crate::value::{self as symbols, Text, WORKSPACE, bare};

/// What a program may run because an argument names it.
pub enum Code {
    Script { node: Arc<Node>, name: Text },
    Recipe { folder: Text, commands: Vec<String>, env: Vec<(String, String)> },
}

impl Resolver<'_, '_> {
    /// Counts what an argument names, and returns the scripts and recipes among that.
    pub fn code_in(&mut self, argument: &Text, followed: bool) -> Vec<Code> {
        let runnable = self.cached(PathQuery::Passed, argument, |this| this.count_passed(argument));
        let code = |(node, word): (&Arc<Node>, &Text)| match recipe::split(word) {
            (_, selector) if recipe::is_yaml(&node.path) => self.pass_recipe(node, selector, followed),
            (file, _) => Some(Code::Script { node: node.clone(), name: file.into() }),
        };
        runnable.nodes.iter().zip(&runnable.texts).filter_map(code).collect()
    }

    /// Returns the YAML files and scripts that an argument names, each with its word, and counts all other files.
    fn count_passed(&mut self, argument: &Text) -> PathResult {
        let mut runnable = PathResult::default();
        for version in self.symbols.versions(&bare(argument)) {
            let mut is_recipe = false;
            for word in mentions::file_words(&version) {
                let (file, selector) = recipe::split(word);
                for node in self.look_up(file, Access::Argument) {
                    let is_yaml = node.kind == Kind::File && recipe::is_yaml(&node.path);
                    is_recipe |= is_yaml && (selector.is_some() || word == &*version);
                    if is_yaml || self.is_shell_script(&node) {
                        runnable.nodes.push(node);
                        runnable.texts.push(word.into());
                    }
                }
            }
            // The argument may be a file to write, whose folder must then be in the scratch folder.
            let folder = path::parent(version.rsplit('=').next().unwrap_or_default());
            let nodes = self.look_up(folder, Access::Tested);
            if symbols::is_known(folder.trim_start_matches(WORKSPACE)) {
                nodes.iter().for_each(|node| self.collected.need_folder(node));
            }
            if !is_recipe {
                self.argument(&version, Access::Argument);
            }
        }
        runnable
    }

    /// Counts a YAML file that a program is given, and returns the commands in it that the program may run.
    fn pass_recipe(&mut self, node: &Arc<Node>, selector: Option<&str>, followed: bool) -> Option<Code> {
        let selector = selector.and_then(|selector| self.symbols.known(selector)).map(String::from);
        self.request(node, Granularity::Recipe { selector: selector.clone(), commands_followed: true });
        let recipe = self.files.recipe(node, selector.as_deref())?;
        let is_inert = recipe.commands.is_empty() || followed && self.analyzer.is_recipe(node);
        (!is_inert).then(|| Code::Recipe {
            folder: format!("{WORKSPACE}/{}", path::parent(&node.path)).into(),
            commands: recipe.commands.clone(),
            env: recipe.env.clone(),
        })
    }

    fn shebang(&mut self, node: &Node) -> Option<Vec<Text>> {
        let bytes = self.files.bytes(node).filter(|bytes| !bytes.contains(&0))?;
        let line = String::from_utf8_lossy(bytes.split(|&byte| byte == b'\n').next()?).into_owned();
        let words = line.strip_prefix("#!").unwrap_or("bash").split_ascii_whitespace().map(path::name);
        Some(words.skip_while(|word| matches!(*word, "env" | "-S")).map(Text::from).collect())
    }

    /// The program that runs a file. Bash runs text with no `#!` line itself.
    pub fn interpreter(&mut self, node: &Node) -> Option<Text> {
        self.shebang(node)?.into_iter().next()
    }

    pub fn shebang_options(&mut self, node: &Node) -> Vec<Text> {
        self.shebang(node).into_iter().flatten().skip(1).collect()
    }

    pub fn is_shell_script(&mut self, node: &Node) -> bool {
        let mut has_shell_shebang = || {
            self.files.bytes(node).is_some_and(|bytes| bytes.starts_with(b"#!"))
                && self.interpreter(node).is_some_and(|name| is_shell(&name))
        };
        node.kind == Kind::File && (mentions::is_shell_name(&node.path) || has_shell_shebang())
    }
}
