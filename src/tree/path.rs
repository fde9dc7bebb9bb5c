//! Paths inside a workspace: text with `/` between names, and empty for the workspace itself.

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

    pub fn excludes(&self, path: &str) -> bool {
        self.verdict(path) == Some(false)
    }
}
