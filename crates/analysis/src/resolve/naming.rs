//! The files that a text names: whole, as an argument, or in its words.

use std::sync::Arc;

use ixbuild_core::tree::Node;

use super::Resolver;
use super::cache::{Answer, Question};
use super::paths::Usage;
use crate::value::{Text, bare};
use crate::{mentions, python, recipe};

impl Resolver<'_, '_> {
    /// The files and folders that a text without choices may name. None of them counts yet.
    pub fn nodes(&mut self, text: &Text, usage: Usage) -> Vec<Arc<Node>> {
        let find = |this: &mut Self| Answer { nodes: this.look_up(text, usage), ..Answer::default() };
        self.ask(Question::Nodes(usage), text, find).nodes.clone()
    }

    /// Counts whatever a text without choices names, and gives that.
    pub fn mention(&mut self, text: &Text, usage: Usage) -> Vec<Arc<Node>> {
        let count = |this: &mut Self| Answer { nodes: this.count_path(text, usage), ..Answer::default() };
        self.ask(Question::Mention(usage), text, count).nodes.clone()
    }

    fn count_path(&mut self, text: &str, usage: Usage) -> Vec<Arc<Node>> {
        let nodes = self.look_up(text, usage);
        nodes.iter().for_each(|node| self.count_node(node, text, usage));
        nodes
    }

    /// Texts that differ have most of their words in common, so those that take any work are remembered.
    fn count_word(&mut self, word: &str, usage: Usage) {
        if !self.leads_nowhere(word) {
            self.mention(&word.into(), usage);
        }
    }

    /// Counts what a field names, whole or in its words.
    pub fn argument(&mut self, field: &Text, usage: Usage) {
        self.once(Question::Argument(usage), field, |this| {
            this.symbols.versions(&bare(field)).iter().for_each(|version| this.count_argument(version, usage))
        });
    }

    fn count_argument(&mut self, text: &str, usage: Usage) {
        // It asks for no more than one variant.
        if let (Usage::Environment, (file, Some(_))) = (usage, recipe::split(text)) {
            return self.count_argument(file, Usage::Tested);
        }
        if !text.starts_with("--") {
            self.count_path(text, usage);
            text.strip_prefix('-')
                .and_then(|option| option.get(1..))
                .map(|attached| self.count_path(attached, usage));
        }
        if text.bytes().any(|byte| mentions::is_separator(byte.into())) {
            let value = text.split_once('=').map(|(_, value)| value);
            value.map(|value| self.count_path(value, usage));
            let inner = if usage == Usage::Environment { usage } else { Usage::Named };
            let every_word = inner == Usage::Named || !text.contains(' ');
            for word in mentions::words(text)
                .filter(|word| Some(*word) != value && (every_word || word.contains(['/', '.'])))
            {
                self.count_word(word, inner);
            }
        }
    }

    /// Counts the files that some text names, such as a program's input.
    pub fn scan(&mut self, text: &Text) {
        let question = Question::Scan(self.python_path.clone());
        self.once(question, text, |this| {
            this.symbols.versions(text).iter().for_each(|version| this.count_words(version))
        });
    }

    /// As [`Resolver::scan`], for text that may be shell code, whose variables are then holes.
    pub fn scan_code(&mut self, text: &Text) {
        if !text.is_empty() {
            let question = Question::ScanCode(self.python_path.clone());
            self.once(question, text, |this| {
                for version in this.symbols.versions(text) {
                    this.count_words(&mentions::blur_expansions(&version));
                    python::guess_imports(&version).for_each(|module| this.python_module(&module.into()));
                }
            });
        }
    }

    fn count_words(&mut self, text: &str) {
        let mut previous = "";
        for word in mentions::words(text) {
            if mentions::is_module(previous, word) {
                self.python_module(&word.into());
            }
            self.count_word(word, Usage::Named);
            previous = word;
        }
    }

    pub fn mention_forgotten(&mut self) {
        while !self.symbols.forgotten.is_empty() {
            for text in std::mem::take(&mut self.symbols.forgotten) {
                self.once(Question::Forgotten, &text, |this| {
                    for fragment in this.symbols.fragments(&text) {
                        this.argument(&fragment, Usage::Environment);
                    }
                });
            }
        }
    }
}
