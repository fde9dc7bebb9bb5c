//! The script, module or code that Python is given, and the folders that it imports from.

use std::sync::Arc;

use ixbuild_core::tree::{Kind, path};

use super::Resolver;
use super::cache::PathQuery;
use super::files::Target;
use super::paths::Access;
use crate::collected::{Caller, Granularity, RequestKind};
use crate::python;
use crate::value::{Text, WORKSPACE};

impl Resolver<'_, '_> {
    fn python_roots(&mut self, first: Option<Arc<str>>) -> Vec<Arc<str>> {
        first.into_iter().chain(self.path_folders()).chain(self.installed_sources()).collect()
    }

    /// The workspace's folders in `PYTHONPATH`.
    fn path_folders(&mut self) -> Vec<Arc<str>> {
        let (mut roots, value) = (Vec::new(), self.python_path.clone());
        for entry in self.symbols.versions(&value).iter().flat_map(|version| version.split(':')) {
            let nodes = self.nodes(&entry.into(), Access::Tested);
            roots.extend(nodes.iter().filter(|node| node.kind != Kind::File).map(|node| node.path.clone()));
        }
        roots
    }

    /// A program that is not followed may import anything from `PYTHONPATH`.
    pub fn take_import_folders(&mut self) {
        let value = self.python_path.clone();
        self.once(PathQuery::ImportFolders, &value, |this| {
            for root in this.path_folders() {
                for folder in this.nodes(&format!("{WORKSPACE}/{root}").into(), Access::Argument) {
                    this.read_folder(&folder, Granularity::Importable);
                }
            }
        });
    }

    pub fn python_module(&mut self, module: &Text, caller: Caller) {
        let query = PathQuery::Module(self.python_path.clone(), caller.clone());
        self.once(query, module, |this| {
            let here = this.home_folder();
            let roots = this.python_roots(Some(here.clone()));
            let name = this.symbols.spell(module).into_owned();
            this.collected.request(RequestKind::Module { name, roots, caller }, here);
        });
    }

    pub fn python_script(&mut self, script: &Text) {
        let script = self.symbols.any_field(script);
        for target in self.targets(&script, true) {
            if let Target::File { node, altered, .. } = target {
                let query = PathQuery::PythonFile(self.python_path.clone());
                self.once(query, &(*node.path).into(), |this| {
                    let roots = this.python_roots(Some(path::parent(&node.path).into()));
                    this.request(&node, Granularity::Python(roots));
                });
                if altered {
                    self.request(&node, Granularity::Bytes);
                }
            }
        }
        self.argument(&script, Access::Tested);
    }

    pub fn python_code(&mut self, code: &Text) {
        let query = PathQuery::PythonCode(self.python_path.clone());
        self.once(query, code, |this| {
            for version in this.symbols.versions(code) {
                let Some(parsed) = this.analyzer.inline_python(&version) else {
                    this.scan(&version);
                    python::guess_imports(&version)
                        .for_each(|module| this.python_module(&module.into(), Caller::Unknown));
                    continue;
                };
                let facts = &parsed.facts;
                facts.modules().for_each(|module| this.python_module(&module.into(), Caller::Unknown));
                for literal in &facts.literals {
                    let has_word = literal.contains(char::is_alphanumeric);
                    let access = if has_word { Access::Argument } else { Access::Named };
                    this.argument(&literal.as_str().into(), access);
                }
            }
        });
    }
}
