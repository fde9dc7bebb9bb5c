//! The words in some text that could be paths.

use crate::value::HOST;

pub fn is_separator(char: char) -> bool {
    char.is_ascii_whitespace() || char.is_ascii() && br#"=,:;|&<>()[]{}`"'@\"#.contains(&(char as u8))
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_separator).filter(|word| !word.is_empty())
}

/// The words of an argument that look like files, with any `:selector[i]` kept on.
pub fn file_words(argument: &str) -> impl Iterator<Item = &str> {
    argument
        .split(|char| is_separator(char) && !matches!(char, ':' | '[' | ']'))
        .filter(|word| word.contains(['.', '/']))
}

/// Whether a word may be a Python module for some program to run. Many other programs have a `-m`, so a word
/// that is all holes does not count.
pub fn is_module(previous: &str, word: &str) -> bool {
    previous == "-m" && word.contains(char::is_alphabetic)
}

pub fn is_shell(name: &str) -> bool {
    matches!(name, "bash" | "sh" | "dash")
}

pub fn is_python(name: &str) -> bool {
    name.strip_prefix("python")
        .is_some_and(|version| version.chars().all(|char| char.is_ascii_digit() || char == '.'))
}

pub fn is_shell_name(path: &str) -> bool {
    [".sh", ".bash", ".slurm", ".sbatch"].iter().any(|extension| path.ends_with(extension))
}

/// Whether a file is documentation, going by its name. The files that it mentions do not count.
pub fn is_prose(file: &str) -> bool {
    const DOCUMENTS: &str =
        "AUTHORS CHANGELOG CHANGES CONTRIBUTING COPYING INSTALL LICENSE NEWS NOTICE README TODO";
    let name = ixbuild_core::tree::path::name(file);
    [".md", ".rst", ".html", ".patch", ".diff"].iter().any(|ending| name.ends_with(ending))
        || ixbuild_core::text::is_among(DOCUMENTS, name.trim_end_matches(".txt"))
}

/// Whether a file is a script or a makefile, going by its name and its start.
pub fn is_code(path: &str, text: &str) -> bool {
    is_shell_name(path)
        || text.starts_with("#!")
        || ["akefile", ".mk", "CMakeLists.txt"].iter().any(|end| path.ends_with(end))
}

/// The comment lines that tools read: a script's inline metadata, a batch system's options, and the like.
pub fn directives(text: &str) -> impl Iterator<Item = &str> {
    const STARTS: [&str; 13] = [
        "#SBATCH",
        "#PBS",
        "#BSUB",
        "#$ ",
        "#FLUX",
        "#COBALT",
        "#!",
        "#@",
        "# @",
        "#cloud-config",
        "%YAML",
        "# cython:",
        "# distutils:",
    ];
    let mut in_metadata = false;
    // Indentation is kept, since it makes `sbatch` pass over a directive.
    text.lines().map(str::trim_end).filter(move |line| {
        let line = line.trim_start();
        // From `# /// script` to the end of that comment.
        in_metadata = line.starts_with("# /// ") || in_metadata && line.starts_with('#');
        in_metadata || line.starts_with(['#', '%']) && STARTS.iter().any(|start| line.starts_with(start))
    })
}

/// Whether a line is a `#` comment, which C's `#include "file"` is not.
fn is_comment(line: &str) -> bool {
    let is_include = |rest: &str| {
        let file = rest.trim_start().strip_prefix("include");
        file.is_some_and(|file| file.trim_start().starts_with(['"', '<']))
    };
    line.trim_start().strip_prefix('#').is_some_and(|rest| !is_include(rest))
}

/// Shell-like text with comment lines and quotes dropped, and a hole for each expansion and wildcard.
pub fn abstract_expansions(text: &str) -> String {
    let mut abstracted = String::with_capacity(text.len());
    let mut inner = String::new();
    for line in text.lines().filter(|line| !is_comment(line)) {
        let plain = line.bytes().position(|byte| matches!(byte, b'"' | b'\'' | b'*' | b'$'));
        let (plain, rest) = line.split_at(plain.unwrap_or(line.len()));
        abstracted += plain;
        let mut chars = rest.chars().peekable();
        // Expansions being read, each with its closing bracket. What they hold is scanned on its own.
        let mut open: Vec<char> = Vec::new();
        while let Some(char) = chars.next() {
            let into = if open.is_empty() { &mut abstracted } else { &mut inner };
            match (char, chars.peek()) {
                ('"' | '\'', _) => {}
                ('*', _) => into.push(crate::value::WORD),
                ('$', Some(&bracket @ ('(' | '{'))) => {
                    into.push(HOST);
                    inner.push(' ');
                    open.push(if bracket == '(' { ')' } else { '}' });
                    chars.next();
                }
                ('$', _) => {
                    into.push(HOST);
                    while chars.next_if(|char| char.is_ascii_alphanumeric() || *char == '_').is_some() {}
                }
                // `${name:-default}`
                (':', Some('-' | '=')) if open.last() == Some(&'}') => {
                    into.push(' ');
                    chars.next();
                }
                _ if open.last() == Some(&char) => {
                    open.pop();
                    inner.push(' ');
                }
                _ => into.push(char),
            }
        }
        abstracted.extend(["\n", &std::mem::take(&mut inner), "\n"]);
    }
    abstracted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expansions_become_holes_and_their_insides_are_kept() {
        let abstracted =
            abstract_expansions("# old.sh\n. \"$(dirname x/y)/lib.sh\" ${A:-data/a.txt}").replace(HOST, "?");
        assert_eq!(
            words(&abstracted).collect::<Vec<_>>(),
            [".", "?/lib.sh", "?", "dirname", "x/y", "A", "data/a.txt"]
        );
    }
}
