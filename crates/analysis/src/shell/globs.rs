//! Pathname expansion.

use std::sync::Arc;

use super::Machine;
use super::paths::Usage;
use super::pattern::{self, Pattern};
use super::symbols::{self, HOST, Text, Truth, WORD, WORKSPACE, many};
use ixbuild_core::tree::{Kind, Node, path};

/// A glob with a hole for each wildcard.
fn blur_glob(glob: &str) -> String {
    let (mut vague, mut depth) = (String::new(), 0_usize);
    // With `globstar`, or `dotglob`, a wildcard goes further than a word does.
    for char in glob.replace("**", &HOST.to_string()).chars() {
        match char {
            '[' | '(' => depth += 1,
            ']' | ')' | '*' | '?' => {
                depth = depth.saturating_sub(usize::from(matches!(char, ']' | ')')));
                vague.truncate(vague.trim_end_matches(['@', '!', '+', WORD]).len());
                vague.push(WORD);
            }
            _ if depth == 0 => vague.push(char),
            _ => {}
        }
    }
    vague
}

impl Machine<'_> {
    /// The fields that a glob expands to. `field` is its text, for where nothing matches.
    pub(super) fn glob(&mut self, glob: &str, field: &str, is_many: bool) -> Vec<Text> {
        let known = self.memory.symbols.known(glob.strip_prefix(WORKSPACE).unwrap_or(glob)).map(|rest| {
            if glob.starts_with(WORKSPACE) { format!("{WORKSPACE}{rest}") } else { rest.into_owned() }
        });
        let exact = known
            .as_deref()
            .filter(|_| !is_many && !self.state.options.odd_globs)
            .and_then(|glob| self.matches_of(glob));
        let vague = blur_glob(field);
        let may_grow = self.disk.stirred
            || !self.disk.copies.is_empty()
            || self.disk.changed.iter().any(|changed| {
                pattern::fits(path::name(&vague), path::name(changed))
                    || !symbols::is_plain(path::name(changed))
            });
        match exact {
            Some(matches) if !may_grow && matches.is_empty() => vec![field.into()],
            Some(matches) if !may_grow => matches,
            _ => {
                // The glob's own text stands in for the files that match it, here and in what was copied.
                self.versions(&vague.as_str().into())
                    .iter()
                    .for_each(|version| _ = self.mention(version, Usage::Tested));
                let any = self.memory.symbols.one_of(exact.into_iter().flatten().chain([vague.into()]));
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
        let tree = self.analyzer.tree;
        let base = self
            .found
            .find(tree, path::below(absolute, WORKSPACE).filter(|inside| symbols::is_plain(inside))?);
        let mut matches: Vec<(String, &Arc<Node>)> =
            base.map(|base| (prefix.to_owned(), base)).into_iter().collect();
        let names: Vec<_> = rest.split('/').collect();
        for (index, name) in names.iter().enumerate() {
            let pattern = Pattern::new(name).filter(|_| !matches!(*name, "" | "." | ".."))?;
            let mut next = Vec::new();
            for (text, folder) in matches {
                if folder.kind == Kind::Submodule {
                    return None;
                }
                let is_special = |char| "*?[]()\\@!+|".contains(char);
                let (start, end) = (
                    name.split(is_special).next().unwrap_or(name),
                    name.rsplit_once(is_special).map_or("", |(_, end)| end),
                );
                self.found.probes.watch(&path::join(&folder.path, &format!("{start}{HOST}{end}")));
                for (child, node) in tree
                    .children(folder)
                    .iter()
                    .filter(|(child, _)| !child.starts_with('.') || name.starts_with('.'))
                {
                    match pattern.matches(child) {
                        Truth::Maybe => return None,
                        Truth::Yes if self.is_leftover(node) => {}
                        Truth::Yes => next.push((
                            format!("{text}{child}{}", if index + 1 < names.len() { "/" } else { "" }),
                            self.found.find(tree, &node.path)?,
                        )),
                        Truth::No => {}
                    }
                }
            }
            matches = next;
        }
        matches.sort_by(|one, other| one.0.cmp(&other.0));
        matches.iter().for_each(|(text, node)| self.count_node(node, text, Usage::Tested));
        Some(matches.into_iter().map(|(text, _)| text.into()).collect())
    }
}
