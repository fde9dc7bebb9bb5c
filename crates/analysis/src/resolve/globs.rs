//! Pathname expansion.

use ixbuild_core::tree::{Kind, path};

use super::Resolver;
use super::paths::Access;
use crate::value::pattern::{self, Pattern};
use crate::value::{self as symbols, HOST, Text, Truth, WORD, WORKSPACE, many};

/// A glob with a hole for each wildcard.
pub(super) fn abstract_glob(glob: &str) -> String {
    let (mut inexact, mut depth) = (String::new(), 0_usize);
    // With `globstar`, or `dotglob`, a wildcard goes further than a word does.
    for char in glob.replace("**", &HOST.to_string()).chars() {
        match char {
            '[' | '(' => depth += 1,
            ']' | ')' | '*' | '?' => {
                depth = depth.saturating_sub(usize::from(matches!(char, ']' | ')')));
                inexact.truncate(inexact.trim_end_matches(['@', '!', '+', WORD]).len());
                inexact.push(WORD);
            }
            _ if depth == 0 => inexact.push(char),
            _ => {}
        }
    }
    inexact
}

impl Resolver<'_, '_> {
    /// The fields that a glob expands to. `field` is its text, for where nothing matches. Only a glob that
    /// `is_plain`, in a single field and under the usual options, is matched exactly.
    pub fn glob(&mut self, glob: &str, field: &str, is_plain: bool) -> Vec<Text> {
        let known = self.symbols.known(glob.strip_prefix(WORKSPACE).unwrap_or(glob)).map(|rest| {
            if glob.starts_with(WORKSPACE) { format!("{WORKSPACE}{rest}") } else { rest.into_owned() }
        });
        let exact = known.as_deref().filter(|_| is_plain).and_then(|glob| self.matches_of(glob));
        let inexact = abstract_glob(field);
        let may_grow = self.fs.has_unknown_writes
            || !self.fs.copies.is_empty()
            || self.fs.changed.iter().any(|changed| {
                pattern::fits(path::name(&inexact), path::name(changed))
                    || !symbols::is_plain(path::name(changed))
            });
        match exact {
            Some(matches) if !may_grow && matches.is_empty() => vec![field.into()],
            Some(matches) if !may_grow => matches,
            _ => {
                // The glob's own text stands in for the files that match it, here and in what was copied.
                self.touch(&inexact.as_str().into());
                let any = self.symbols.one_of(exact.into_iter().flatten().chain([inexact.into()]));
                vec![many(&any)]
            }
        }
    }

    /// The paths that a known glob matches in the workspace as it was planned, ignored files included.
    fn matches_of(&mut self, glob: &str) -> Option<Vec<Text>> {
        let start = glob
            .find(['*', '?', '[', '(', '\\'])
            .map_or(0, |at| glob[..at].rfind('/').map_or(0, |slash| slash + 1));
        let (prefix, rest) = glob.split_at(start);
        let absolutes = self.absolute(if prefix.is_empty() { "." } else { prefix });
        let [absolute] = &absolutes[..] else { return None };
        let inside = path::below(absolute, WORKSPACE).filter(|inside| symbols::is_plain(inside))?;
        let base = self.collected.find(self.files, inside);
        let mut matches = Vec::from_iter(base.map(|base| (prefix.to_owned(), base)));
        let names: Vec<_> = rest.split('/').collect();
        for (index, name) in names.iter().enumerate() {
            let pattern = Pattern::new(name).filter(|_| !matches!(*name, "" | "." | ".."))?;
            let mut next = Vec::new();
            for (text, folder) in matches {
                if folder.kind == Kind::Submodule {
                    return None;
                }
                let is_special = |char| "*?[]()\\@!+|".contains(char);
                let start = name.split(is_special).next().unwrap_or(name);
                let end = name.rsplit_once(is_special).map_or("", |(_, end)| end);
                for node in self.files.children_like(folder, start, end) {
                    let child = path::name(&node.path);
                    if child.starts_with('.') && !name.starts_with('.') {
                        continue;
                    }
                    match pattern.matches(child) {
                        Truth::Maybe => return None,
                        Truth::Yes if self.is_leftover(node) => {}
                        Truth::Yes => next.push((
                            format!("{text}{child}{}", if index + 1 < names.len() { "/" } else { "" }),
                            self.collected.find(self.files, &node.path)?,
                        )),
                        Truth::No => {}
                    }
                }
            }
            matches = next;
        }
        matches.sort_by(|left, right| left.0.cmp(&right.0));
        matches.iter().for_each(|(text, node)| self.count_node(node, text, Access::Tested));
        Some(matches.into_iter().map(|(text, _)| text.into()).collect())
    }
}
