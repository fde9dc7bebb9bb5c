//! A workspace that is a Python project, and so may be installed: its sources, its commands and its lock files.

use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node};

use super::Resolver;
use super::cache::PathQuery;
use super::paths::Access;
use crate::collected::{Caller, Granularity};
use crate::value::{Text, WORKSPACE};

const PROJECT: &str = "pyproject.toml";
/// The files that `uv run` and similar tools read before they run anything.
const LOCKS: [&str; 8] =
    [PROJECT, "uv.lock", "uv.toml", "poetry.lock", "pdm.lock", "Pipfile", "Pipfile.lock", ".python-version"];
const SCRIPT_TABLES: [&[&str]; 2] = [&["project", "scripts"], &["tool", "poetry", "scripts"]];

impl Resolver<'_, '_> {
    fn at_top(&mut self, name: &str) -> Option<Arc<Node>> {
        self.nodes(&format!("{WORKSPACE}/{name}").into(), Access::Tested).pop()
    }

    /// The folder from which the project's packages are imported once it is installed, in a `src` layout.
    pub fn installed_sources(&mut self) -> Option<Arc<str>> {
        let sources = self.at_top("src").filter(|node| node.kind == Kind::Folder)?;
        self.at_top(PROJECT).or_else(|| self.at_top("setup.py")).map(|_| sources.path.clone())
    }

    /// Follows a command that the project installs to its module.
    pub fn console_script(&mut self, name: &Text) {
        let query = PathQuery::ConsoleScript(self.python_path.clone());
        self.once(query, name, |this| {
            let Some(project) = this.at_top(PROJECT) else { return };
            let bytes = this.files.bytes(&project).unwrap_or_default();
            let Ok(all) = toml::from_slice::<toml::Value>(bytes) else { return };
            let entry = |table: &&[&str]| {
                table.iter().try_fold(&all, |value, key| value.get(key))?.get(&**name)?.as_str()
            };
            if let Some((module, _)) =
                SCRIPT_TABLES.iter().find_map(entry).and_then(|entry| entry.split_once(':'))
            {
                this.request(&project, Granularity::Bytes);
                this.python_module(&module.trim().into(), Caller::Unknown);
            }
        });
    }

    pub fn read_lock_files(&mut self) {
        for name in LOCKS {
            self.mention(&name.into(), Access::Read);
        }
    }
}
