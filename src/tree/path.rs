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
