//! Shell libraries that are sourced by scripts which are only read as text.
//!
//! Such a script is not evaluated, so nothing is known of its calls but the words in it. A library's top level counts,
//! with each function that those words, or the words of a function that counts, could name.

use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::MODULE_BODY;
use ixbuild_core::tree::Node;
use rustc_hash::FxHashSet;

use super::Closure;
use crate::graph::{Hash, Level, Use, Vertex};
use crate::mentions;
use crate::syntax::{Function, Script, Statement};
use crate::value::{is_plain, pattern};

#[derive(Default)]
pub(super) struct Libraries {
    /// Scripts that have yet to be searched for the names of functions.
    pub callers: Vec<Arc<Node>>,
    names: FxHashSet<String>,
    /// Words with holes, such as `run_$kind`.
    patterns: FxHashSet<String>,
    /// The functions that nothing has named so far, each with its file.
    uncalled: Vec<(Arc<Node>, Arc<Function>)>,
}

impl Libraries {
    pub fn take_words(&mut self, code: &str) {
        for word in mentions::words(&mentions::abstract_expansions(code)) {
            if is_plain(word) {
                self.names.insert(word.to_owned());
            } else if word.contains(char::is_alphabetic) && !word.contains('/') {
                self.patterns.insert(word.to_owned());
            }
        }
    }

    fn may_call(&self, name: &str) -> bool {
        // Bash calls this one itself.
        name == "command_not_found_handle"
            || mentions::words(name).all(|word| self.names.contains(word))
            || self.patterns.iter().any(|word| pattern::fits(word, name))
    }
}

impl Closure<'_, '_> {
    pub(super) fn load_library(&mut self, node: &Arc<Node>, script: &Script) {
        let mut top = script.words.clone();
        for statement in &script.body {
            if let Statement::Define(function) = statement {
                top = top.replacen(&format!("{}()\n{};\n", &*function.name, function.words), "", 1);
                self.libraries.uncalled.push((node.clone(), function.clone()));
            }
        }
        self.collected
            .assume("a script that is read as text calls only those functions that it names".to_owned());
        self.count_code(node, MODULE_BODY, &top);
    }

    /// Counts the functions that the code so far may call. Returns whether there were any.
    pub(super) fn reach_functions(&mut self) -> bool {
        if self.libraries.uncalled.is_empty() {
            return false;
        }
        for caller in std::mem::take(&mut self.libraries.callers) {
            let bytes = self.files.bytes(&caller);
            self.libraries.take_words(&String::from_utf8_lossy(bytes.unwrap_or_default()));
        }
        let uncalled = std::mem::take(&mut self.libraries.uncalled).into_iter();
        let (called, uncalled): (Vec<_>, _) =
            uncalled.partition(|(_, function)| self.libraries.may_call(&function.name));
        self.libraries.uncalled = uncalled;
        called.iter().for_each(|(node, function)| self.count_code(node, &function.name, &function.words));
        !called.is_empty()
    }

    fn count_code(&mut self, node: &Arc<Node>, unit: &str, words: &str) {
        let digest = Digest::of(words);
        self.collected.uses.push(Use::new(
            self.parents[&node.path].clone(),
            Vertex::Path(node.path.clone()),
            Level::Library { unit: unit.into(), words: Hash { digest, executable: false } },
        ));
        self.libraries.take_words(words);
        self.collected.location = Some((node.path.clone(), 0));
        let first = self.queue.len();
        self.scan_part(node, Some(digest), words, super::Reading { finds_libraries: true, is_member: false });
        self.attribute(first);
    }
}
