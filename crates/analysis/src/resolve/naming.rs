//! The files that a text names: whole, as an argument, or in its words.

use std::sync::Arc;

use ixbuild_core::tree::Node;

use super::Resolver;
use super::cache::{PathQuery, PathResult};
use super::paths::Access;
use crate::collected::{Caller, RequestKind};
use crate::value::{Text, bare, is_symbol};
use crate::{mentions, python, recipe};

impl Resolver<'_, '_> {
    /// The files and folders that a text without choices may name. None of them counts yet.
    pub fn nodes(&mut self, text: &Text, access: Access) -> Vec<Arc<Node>> {
        let find =
            |this: &mut Self| PathResult { nodes: this.look_up(text, access), ..PathResult::default() };
        self.cached(PathQuery::Nodes(access), text, find).nodes.clone()
    }

    /// Counts whatever a text without choices names, and returns those nodes.
    pub fn mention(&mut self, text: &Text, access: Access) -> Vec<Arc<Node>> {
        let count =
            |this: &mut Self| PathResult { nodes: this.count_path(text, access), ..PathResult::default() };
        self.cached(PathQuery::Mention(access), text, count).nodes.clone()
    }

    /// Counts whatever a text may name, as if it were tested for.
    pub fn touch(&mut self, text: &Text) {
        self.symbols.versions(text).iter().for_each(|version| _ = self.mention(version, Access::Tested));
    }

    fn count_path(&mut self, text: &str, access: Access) -> Vec<Arc<Node>> {
        let nodes = self.look_up(text, access);
        nodes.iter().for_each(|node| self.count_node(node, text, access));
        nodes
    }

    /// Counts what one word names. Texts share most of their words, so each word that may name a file is cached.
    fn count_word(&mut self, word: &str, access: Access) {
        if !self.names_no_file(word) {
            self.mention(&word.into(), access);
        }
    }

    /// Counts what a field names, whole or in its words.
    pub fn argument(&mut self, field: &Text, access: Access) {
        self.once(PathQuery::Argument(access), field, |this| {
            let versions = this.symbols.versions(&bare(field));
            versions.iter().for_each(|version| this.count_argument(version, access))
        });
    }

    fn count_argument(&mut self, text: &str, access: Access) {
        if access == Access::Environment && self.analyzer.is_chosen(recipe::split(text).0) {
            return;
        }
        // `FILE:VARIANT` in a variable must not make the whole file count, so the file is only tested for.
        if let (Access::Environment, (file, Some(_))) = (access, recipe::split(text)) {
            return self.count_argument(file, Access::Tested);
        }
        if !text.starts_with("--") {
            self.count_path(text, access);
            if let Some(attached) = text.strip_prefix('-').and_then(|option| option.get(1..)) {
                self.count_path(attached, access);
            }
        }
        if text.bytes().any(|byte| mentions::is_separator(byte.into())) {
            let value = text.split_once('=').map(|(_, value)| value);
            if let Some(value) = value {
                self.count_path(value, access);
            }
            let inner = if access == Access::Environment { access } else { Access::Named };
            let every_word = inner == Access::Named || !text.contains(' ');
            for word in mentions::words(text)
                .filter(|word| Some(*word) != value && (every_word || word.contains(['/', '.'])))
            {
                self.count_word(word, inner);
            }
        }
    }

    /// Counts the files that some text names, such as a program's input.
    pub fn scan(&mut self, text: &Text) {
        let query = PathQuery::Scan(self.python_path.clone());
        self.once(query, text, |this| {
            this.symbols.versions(text).iter().for_each(|version| this.count_words(version, None))
        });
    }

    /// As [`Resolver::scan`], for text that may be shell code, whose variables are then holes.
    pub fn scan_code(&mut self, text: &Text) {
        self.scan_shell(text, false);
    }

    /// Scans shell code. With `is_whole`, no other code runs in its shell, so it calls only the functions it names.
    pub fn scan_shell(&mut self, text: &Text, is_whole: bool) {
        if !text.is_empty() {
            let query = PathQuery::ScanCode(self.python_path.clone(), is_whole);
            self.once(query, text, |this| {
                let versions = this.symbols.versions(text);
                let as_code = |version: &Text| version.replace(is_symbol, "${_}") + "\n";
                let all = is_whole.then(|| String::from_iter(versions.iter().map(as_code)));
                for version in versions {
                    this.count_words(&mentions::abstract_expansions(&version), all.as_deref());
                    python::guess_imports(&version)
                        .for_each(|module| this.python_module(&module.into(), Caller::Unknown));
                }
            });
        }
    }

    fn count_words(&mut self, text: &str, whole_code: Option<&str>) {
        let mut previous = "";
        for word in mentions::words(text) {
            if mentions::is_module(previous, word) {
                self.python_module(&word.into(), Caller::Main(None));
            }
            match whole_code.filter(|_| previous == "source" && mentions::is_shell_name(word)) {
                Some(caller) => {
                    for library in self.nodes(&word.into(), Access::Named) {
                        let folder = self.home_folder();
                        self.collected
                            .request(RequestKind::Library(library.path.clone(), caller.to_owned()), folder);
                    }
                }
                None => self.count_word(word, Access::Named),
            }
            previous = word;
        }
    }

    pub fn mention_forgotten(&mut self) {
        while !self.symbols.forgotten.is_empty() {
            for text in std::mem::take(&mut self.symbols.forgotten) {
                self.once(PathQuery::Forgotten, &text, |this| {
                    for fragment in this.symbols.fragments(&text) {
                        this.argument(&fragment, Access::Environment);
                    }
                });
            }
        }
    }
}
