//! Edits of the changelog's text that leave every other byte alone.

pub mod add;
mod cover;
pub mod merge;
mod outside;
mod relabel;
mod style;

use std::io::Write;
use std::path::Path;

use ixbuild_config::changelog::{self, Changelog};
use ixbuild_core::error::{Context, Error, Result};

const PLACEHOLDER: &str = "XXX";

/// A changelog file's text; empty if there is none.
pub fn read(file: &Path) -> Result<String> {
    match std::fs::read_to_string(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
        text => text.context(|| format!("cannot read {} as UTF-8", file.display())),
    }
}

/// Replaces a file in one step, keeping its permissions and any link to it.
pub fn write(file: &Path, text: &str) -> Result<()> {
    let replace = || {
        std::fs::OpenOptions::new().create(true).append(true).open(file)?;
        let file = file.canonicalize()?;
        let mut draft = tempfile::NamedTempFile::new_in(file.parent().expect("a file lies in a folder"))?;
        draft.as_file().set_permissions(file.metadata()?.permissions())?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&file).map(drop).map_err(std::io::Error::from)
    };
    replace().context(|| format!("cannot write {}", file.display()))
}

/// A scalar as YAML 1.1 reads it back unchanged: plain where that is safe, and else quoted.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|char: char| char.is_ascii_alphabetic())
        && text.chars().all(|char| char.is_ascii_alphanumeric() || "-_./:".contains(char))
        && !text.ends_with(':')
        && !text.eq_ignore_ascii_case("null")
        && ixbuild_core::yaml::boolean(text).is_none();
    if is_plain { text.to_owned() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let escape = |char: char| match char {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' => format!("\\u{:04x}", char as u32),
        _ => char.to_string(),
    };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}

/// A pull request's link, from its URL, or from its number and the links that the changelog has.
pub fn link_of(pull: Option<&str>, log: &Changelog) -> String {
    let Some(pull) = pull.map(|pull| pull.trim_start_matches('#')) else { return PLACEHOLDER.to_owned() };
    let start = log.entries.iter().rev().find_map(|entry| entry.link.rsplit_once("/pull/"));
    match start {
        _ if !pull.bytes().all(|byte| byte.is_ascii_digit()) => pull.to_owned(),
        Some((start, _)) => format!("{start}/pull/{pull}"),
        None => format!("#{pull}"),
    }
}

/// An entry's text with its placeholder link filled in.
fn with_link(entry: &str, link: &str) -> String {
    let pattern = regex::Regex::new(r#"(?m)((?:^[ -]*|[{,] *)pr-link: *)(?:"[^"]*XXX"|'[^']*XXX'|\S*XXX\b)"#)
        .expect("it is well formed");
    pattern.replace(entry, |found: &regex::Captures| format!("{}{}", &found[1], scalar(link))).into_owned()
}

/// The text with the placeholders of these entries filled in, and how many there were.
pub fn fill_links(text: &str, entries: &[usize], pull: &str) -> Result<(String, usize)> {
    let log = Changelog::parse(changelog::PATH, text.as_bytes())?;
    let (header, pieces) = changelog::split(text);
    if pieces.len() != log.entries.len() {
        return Err(not_a_block_list());
    }
    let link = link_of(Some(pull), &log);
    let fill = |(index, piece): (usize, &&str)| {
        if entries.contains(&index) { with_link(piece, &link) } else { piece.to_string() }
    };
    let filled: Vec<_> = pieces.iter().enumerate().map(fill).collect();
    let count = filled.iter().zip(&pieces).filter(|(now, was)| now != *was).count();
    Ok((header.to_owned() + &filled.concat(), count))
}

fn not_a_block_list() -> Error {
    Error::input(
        format!("{} is not a list that can be added to", changelog::PATH),
        "start each entry on a line of its own, with `- config-keys:`",
    )
}

fn line_ending(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}
