//! Paths inside a workspace: text with `/` between names, and empty for the workspace itself.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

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

/// Whether a path stays below the folder that it is joined to.
pub fn is_contained(path: &str) -> bool {
    !path.starts_with('/') && !path.contains('\0') && path.split('/').all(|name| name != "..")
}

/// A glob in which `*` stays within one name and `**` crosses folders.
pub fn glob(pattern: &str) -> Result<globset::GlobMatcher, globset::Error> {
    let mut builder = globset::GlobBuilder::new(pattern.trim_start_matches("./").trim_end_matches('/'));
    Ok(builder.literal_separator(true).backslash_escape(true).build()?.compile_matcher())
}

pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '{', '\\'])
}

/// A list of globs. Each covers the files that it matches and all below the folders that it matches, and one
/// that starts with `!` takes away from those before it.
#[derive(Debug, Default)]
pub struct Globs(Vec<(globset::GlobMatcher, bool)>);

impl Globs {
    /// The settings have been validated, so a pattern that is no glob comes from a variable, and covers nothing.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Self {
        let compile = |pattern: &String| {
            let (pattern, adds) = crate::text::sign(pattern);
            Some((glob(pattern).ok()?, adds))
        };
        Self(patterns.into_iter().filter_map(compile).collect())
    }

    /// Only the patterns that take away.
    pub fn negative<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Self {
        Self::new(patterns.into_iter().filter(|pattern| pattern.starts_with('!')))
    }

    /// Whether the last glob that speaks of a path adds it or takes it away.
    fn verdict(&self, path: &str) -> Option<bool> {
        let lineage = || [path].into_iter().chain(ancestors(path)).filter(|path| !path.is_empty());
        self.0.iter().rfind(|(glob, _)| lineage().any(|path| glob.is_match(path))).map(|&(_, adds)| adds)
    }

    pub fn covers(&self, path: &str) -> bool {
        self.verdict(path) == Some(true)
    }

    /// Whether it covers all that a folder could hold.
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
