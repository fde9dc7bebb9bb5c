//! Paths inside a workspace: text with `/` between names, and empty for the workspace itself.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use crate::lazy::SharedCache;

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { [folder, "/", name].concat() }
}

/// The folder and the name.
pub fn split(path: &str) -> (&str, &str) {
    path.bytes().rposition(|byte| byte == b'/').map_or(("", path), |at| (&path[..at], &path[at + 1..]))
}

pub fn parent(path: &str) -> &str {
    split(path).0
}

pub fn name(path: &str) -> &str {
    split(path).1
}

/// The folders above a path, nearest first, ending with the workspace.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path))).skip(1)
}

/// What follows `folder` in a path at or below it.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    match path.strip_prefix(folder)? {
        rest if folder.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix('/'),
    }
}

/// Splits items into at most `most` groups by the folders of their paths, as finely as that allows. Each group comes
/// with the deepest folder that holds it, or with the path of its only item.
pub fn grouped<'a, T>(
    items: Vec<&'a T>,
    path_of: impl Fn(&T) -> &str,
    most: usize,
) -> Vec<(&'a str, Vec<&'a T>)> {
    let common_folder = |items: &[&'a T]| {
        let first = path_of(items[0]);
        let mut folders = [first].into_iter().chain(ancestors(first));
        folders
            .find(|folder| items.iter().all(|item| below(path_of(item), folder).is_some()))
            .unwrap_or_default()
    };
    let mut groups = Vec::from_iter((!items.is_empty()).then(|| (common_folder(&items), items)));
    let mut next = 0;
    while let Some((folder, items)) = groups.get(next) {
        let mut parts = std::collections::BTreeMap::<_, Vec<_>>::new();
        for &item in items {
            let rest = below(path_of(item), folder).unwrap_or_default().trim_start_matches('/');
            parts.entry(rest.split('/').next()).or_default().push(item);
        }
        if parts.len() > 1 && groups.len() + parts.len() - 1 <= most {
            groups.remove(next);
            groups.extend(parts.into_values().map(|part| (common_folder(&part), part)));
        } else {
            next += 1;
        }
    }
    groups.sort_by_key(|(folder, _)| *folder);
    groups
}

/// Whether a path stays below the folder that it is joined to.
pub fn is_contained(path: &str) -> bool {
    !path.starts_with('/') && !path.contains('\0') && path.split('/').all(|name| name != "..")
}

/// Whether a glob of the settings, with or without its `!`, is about files outside the workspace.
pub fn is_outside(pattern: &str) -> bool {
    let (pattern, _) = crate::text::sign(pattern);
    pattern.starts_with('/') || pattern.starts_with("~/")
}

/// A glob in which `*` stays within one name and `**` crosses folders.
#[derive(Debug)]
pub struct Glob(String);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self(pattern.trim_start_matches("./").trim_end_matches('/').to_owned())
    }

    pub fn compile(&self) -> Result<globset::GlobMatcher, globset::Error> {
        let mut builder = globset::GlobBuilder::new(&self.0);
        Ok(builder.literal_separator(true).backslash_escape(true).build()?.compile_matcher())
    }

    /// The text that every match starts and ends with. `None` for a plain path.
    fn ends(&self) -> Option<(&str, &str)> {
        let end = self.0.rsplit(['*', '?', ']', '}', '\\']).next()?;
        Some((self.0.split_once(SPECIAL)?.0, end.trim_start_matches('/')))
    }

    /// The texts between its slashes and stars, up to its first other special character. Every match holds them.
    fn first_parts(&self) -> impl Iterator<Item = &str> {
        self.0.split(['?', '[', '{', '\\']).take(1).flat_map(|plain| plain.split(['*', '/']))
    }

    /// A pattern for `find . -path` that matches at least the same paths.
    pub fn for_find(&self) -> String {
        self.ends().map_or_else(|| format!("./{}", self.0), |(start, end)| format!("./{start}*{end}"))
    }

    /// The settings have been validated, so a pattern that is no glob comes from a variable. It matches nothing.
    pub fn matches(&self, path: &str) -> bool {
        static COMPILED: LazyLock<SharedCache<String, Option<Arc<globset::GlobMatcher>>>> =
            LazyLock::new(SharedCache::default);
        // Each job may have globs of its own, and their plain parts rule most paths out without compiling them.
        let Some((start, end)) = self.ends() else { return self.0 == path };
        path.starts_with(start)
            && path.ends_with(end)
            && self.first_parts().all(|part| path.contains(part))
            && COMPILED
                .get(&*self.0, || self.compile().ok().map(Arc::new))
                .is_some_and(|glob| glob.is_match(path))
    }
}

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(SPECIAL)
}

/// The names that a glob starts with, up to the first with a wildcard.
pub fn fixed_part(glob: &str) -> String {
    Vec::from_iter(glob.split('/').take_while(|name| !is_glob(name))).join("/")
}

/// A list of globs. Each covers the files that it matches and all below the folders that it matches, and one
/// that starts with `!` takes away from those before it.
#[derive(Debug, Default)]
pub struct Globs(Vec<(Glob, bool)>);

impl Globs {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Self {
        let signed = patterns.into_iter().map(|pattern| crate::text::sign(pattern));
        Self(signed.map(|(pattern, adds)| (Glob::new(pattern), adds)).collect())
    }

    /// Only the patterns that take away.
    pub fn negative<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Self {
        Self::new(patterns.into_iter().filter(|pattern| pattern.starts_with('!')))
    }

    /// Whether the last glob that matches a path, or a folder above it, adds the path or takes it away.
    fn verdict(&self, path: &str) -> Option<bool> {
        let lineage = || [path].into_iter().chain(ancestors(path)).filter(|path| !path.is_empty());
        self.0.iter().rfind(|(glob, _)| lineage().any(|path| glob.matches(path))).map(|&(_, adds)| adds)
    }

    pub fn covers(&self, path: &str) -> bool {
        self.verdict(path) == Some(true)
    }

    /// Whether the globs cover all that a folder could hold.
    pub fn covers_whole(&self, folder: &str) -> bool {
        self.covers(folder) && self.0.iter().all(|&(_, adds)| adds)
    }

    pub fn excludes(&self, path: &str) -> bool {
        self.verdict(path) == Some(false)
    }
}

/// Bytes that are not UTF-8 stand in a path as the private-use characters from here on.
const ESCAPES: u32 = 0xF700;

fn escaped_byte(char: char) -> Option<u8> {
    u8::try_from(u32::from(char).wrapping_sub(ESCAPES)).ok().filter(|byte| !byte.is_ascii())
}

/// A file name as text. No two names give the same.
pub fn from_bytes(name: &[u8]) -> String {
    let escape =
        |&byte: &u8| char::from_u32(ESCAPES + u32::from(byte)).expect("it is a private-use character");
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for char in chunk.valid().chars() {
            match escaped_byte(char) {
                Some(_) => text.extend(char.to_string().as_bytes().iter().map(escape)),
                None => text.push(char),
            }
        }
        text.extend(chunk.invalid().iter().map(escape));
    }
    text
}

pub fn from_os(name: impl AsRef<OsStr>) -> String {
    from_bytes(name.as_ref().as_bytes())
}

/// Undoes [`from_bytes`].
pub fn to_bytes(path: &str) -> Cow<'_, [u8]> {
    if path.is_ascii() {
        return path.as_bytes().into();
    }
    let bytes = |char| escaped_byte(char).map_or_else(|| char.to_string().into_bytes(), |byte| vec![byte]);
    path.chars().flat_map(bytes).collect()
}

/// Where a path lies below a folder on disk.
pub fn on_disk(folder: &Path, path: &str) -> PathBuf {
    if path.is_empty() { folder.to_owned() } else { folder.join(OsStr::from_bytes(&to_bytes(path))) }
}
