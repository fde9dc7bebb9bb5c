//! `python`: the script, module or code that it is given, and the folders that it imports from.

use std::sync::Arc;

use super::Machine;
use super::files::Target;
use super::paths::Usage;
use super::symbols::{WORKSPACE, bare};
use super::text::Text;
use super::views::Question;
use crate::found::How;
use crate::python;
use ixbuild_core::tree::{Kind, path};

/// Python's `-m` or `-c`, then the module, code or script, and then the arguments of that.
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

impl Machine<'_> {
    pub(super) fn python(&mut self, arguments: &[Text]) {
        let (mode, subject, rest) = command_line(arguments);
        match (mode, &subject) {
            (Some('m'), Some(module)) => {
                self.versions(&bare(module)).iter().for_each(|module| self.python_module(module));
                // `timeit` and its kin run the code that they are given.
                rest.iter().filter(|word| word.contains("import ")).for_each(|code| self.python_code(code));
                return self.known_program(&["python -m ", module].concat().into(), rest);
            }
            (Some(_), Some(code)) => self.python_code(code),
            (None, Some(script)) => self.python_script(script),
            _ => self.python_code(&self.process.input.clone()),
        }
        if subject.is_some() {
            self.scan(&self.process.input.clone());
        }
        self.pass_arguments(rest, true);
        self.scan_environment();
        self.state.status = self.outside_effects();
    }

    pub(super) fn python_path(&mut self) -> Text {
        self.memory.python_path(&self.state)
    }

    fn python_roots(&mut self, first: Option<Arc<str>>) -> Vec<Arc<str>> {
        first.into_iter().chain(self.path_folders()).chain(self.installed_sources()).collect()
    }

    /// The workspace's folders in `PYTHONPATH`.
    fn path_folders(&mut self) -> Vec<Arc<str>> {
        let (mut roots, value) = (Vec::new(), self.python_path());
        for entry in self.versions(&value).iter().flat_map(|version| version.split(':')) {
            let nodes = self.nodes(&entry.into(), Usage::Tested);
            roots.extend(nodes.iter().filter(|node| node.kind != Kind::File).map(|node| node.path.clone()));
        }
        roots
    }

    /// A program that is not followed may import anything from `PYTHONPATH`.
    pub(super) fn take_import_folders(&mut self) {
        let value = self.python_path();
        self.once(Question::ImportFolders, &value, |this| {
            for root in this.path_folders() {
                this.mention(&format!("{WORKSPACE}/{root}").into(), Usage::Argument);
            }
        });
    }

    pub(super) fn python_module(&mut self, module: &Text) {
        let question = Question::Module(self.python_path());
        self.once(question, module, |this| {
            let here = this.home_folder();
            let roots = this.python_roots(Some(here.clone()));
            this.found.request_module(this.memory.symbols.spell(module).into_owned(), roots, here);
        });
    }

    fn python_script(&mut self, script: &Text) {
        let script = self.memory.symbols.any_field(script);
        for target in self.targets(&script, true) {
            if let Target::File { node, altered, .. } = target {
                let question = Question::PythonFile(self.python_path());
                self.once(question, &(*node.path).into(), |this| {
                    let roots = this.python_roots(Some(path::parent(&node.path).into()));
                    this.request(&node, How::Python(roots));
                });
                altered.then(|| self.request(&node, How::Bytes));
            }
        }
        self.argument(&script, Usage::Tested);
    }

    fn python_code(&mut self, code: &Text) {
        let question = Question::PythonCode(self.python_path());
        self.once(question, code, |this| {
            for version in this.versions(code) {
                let Some(parsed) = this.analyzer.inline_python(&version) else {
                    this.scan(&version);
                    python::guess_imports(&version).for_each(|module| this.python_module(&module.into()));
                    continue;
                };
                parsed.modules().for_each(|module| this.python_module(&module.into()));
                for literal in &parsed.literals {
                    let usage =
                        if literal.contains(char::is_alphanumeric) { Usage::Argument } else { Usage::Named };
                    this.argument(&literal.as_str().into(), usage);
                }
            }
        });
    }
}
