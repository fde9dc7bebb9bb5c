//! A workspace that is a Python project, and so may be installed: its sources, its commands and its lock files.

use std::sync::Arc;

use super::Machine;
use super::paths::Usage;
use super::symbols::{Text, WORKSPACE};
use super::views::Question;
use crate::found::How;
use ixbuild_core::tree::{Kind, Node};

const PROJECT: &str = "pyproject.toml";
/// What `uv run` and its kin read before they run anything.
const LOCKS: [&str; 8] =
    [PROJECT, "uv.lock", "uv.toml", "poetry.lock", "pdm.lock", "Pipfile", "Pipfile.lock", ".python-version"];
const SCRIPT_TABLES: [&[&str]; 2] = [&["project", "scripts"], &["tool", "poetry", "scripts"]];

impl Machine<'_> {
    fn at_top(&mut self, name: &str) -> Option<Arc<Node>> {
        self.nodes(&format!("{WORKSPACE}/{name}").into(), Usage::Tested).pop()
    }

    /// The folder from which the project's packages are imported once it is installed, in a `src` layout.
    pub(super) fn installed_sources(&mut self) -> Option<Arc<str>> {
        let sources = self.at_top("src").filter(|node| node.kind == Kind::Folder)?;
        self.at_top(PROJECT).or_else(|| self.at_top("setup.py")).map(|_| sources.path.clone())
    }

    /// Follows a command that the project installs to its module.
    pub(super) fn console_script(&mut self, name: &Text) {
        let question = Question::ConsoleScript(self.python_path());
        self.once(question, name, |this| {
            let Some(project) = this.at_top(PROJECT) else { return };
            let bytes = this.open(&project).and_then(|content| content.bytes.as_deref()).unwrap_or_default();
            let Ok(all) = toml::from_slice::<toml::Value>(bytes) else { return };
            let entry = |table: &&[&str]| {
                table.iter().try_fold(&all, |value, key| value.get(key))?.get(&**name)?.as_str()
            };
            if let Some((module, _)) =
                SCRIPT_TABLES.iter().find_map(entry).and_then(|entry| entry.split_once(':'))
            {
                this.request(&project, How::Bytes);
                this.python_module(&module.trim().into());
            }
        });
    }

    /// `uv run`, `poetry run` and their kin.
    pub(super) fn project_runner(&mut self, arguments: &[Text]) {
        for name in LOCKS {
            self.mention(&name.into(), Usage::Read);
        }
        arguments.iter().filter(|word| word.is_plain()).for_each(|word| self.console_script(word));
    }
}
