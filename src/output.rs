//! Text for terminals, Markdown and CI logs. Users' text passes through here, and stays text.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use ixbuild_core::diagnostic::{Diagnostic, Severity};
use ixbuild_core::text::{clip, count};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Markdown,
}

/// Writes a line to standard error. A closed one is no reason to stop a run.
pub fn say(line: impl Display) {
    _ = writeln!(io::stderr().lock(), "{line}");
}

/// Text that can neither steer a terminal nor, once it is indented behind a bar, a GitHub runner.
pub fn plain(text: &str) -> String {
    console::strip_ansi_codes(text)
        .replace(|char: char| char.is_control() && char != '\n', " ")
        .replace("##[", "# #[")
}

/// Someone else's lines, set off by a bar.
pub fn quoted(text: &str, indent: &str) -> String {
    plain(text).lines().map(|line| format!("{indent}| {line}\n")).collect()
}

/// One line of plain text, fit for a table's cell.
pub fn cell(text: impl Display) -> String {
    let text = plain(&text.to_string()).replace('\n', " ");
    if text.trim_start().starts_with("::") { format!("'{text}'") } else { text }
}

/// A problem with its source line and its remedy.
pub fn diagnostic(severity: Severity, label: &str, diagnostic: &Diagnostic) -> String {
    let word = style(format!("{severity}{label}")).bold();
    let word = match severity {
        Severity::Error => word.red(),
        Severity::Warning => word.yellow(),
        _ => word.cyan(),
    };
    let (first, rest) = diagnostic.message.split_once('\n').unwrap_or((&diagnostic.message, ""));
    let mut text = format!("{word}: {}\n{}", plain(first), quoted(rest, "  "));
    if let Some(span) = &diagnostic.span {
        text += &format!("  {}\n", cell(span));
        if let Some(line) = span.line_text().map(plain).filter(|line| !line.trim().is_empty()) {
            let column = span.column.saturating_sub(1) as usize;
            let skipped = if column > 100 { column - 60 } else { 0 };
            text += &format!("  | {}\n", clip(&String::from_iter(line.chars().skip(skipped)), 140));
            let is_in_word = |char: &char| !char.is_whitespace() && !":,]}".contains(*char);
            let width = line.chars().skip(column).take_while(is_in_word).count();
            if span.column > 0 {
                text += &format!("  | {}{}\n", " ".repeat(column - skipped), "^".repeat(width.clamp(1, 60)));
            }
        }
    }
    text.extend(diagnostic.hint.iter().map(|hint| format!("{}: {}\n", style("hint").bold(), cell(hint))));
    text
}

/// Writes rows with their columns lined up.
pub fn table(out: &mut dyn Write, rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut lined = tabwriter::TabWriter::new(Vec::new()).minwidth(0).padding(2).ansi(true);
    rows.into_iter().try_for_each(|row| writeln!(lined, "{}", row.join("\t")))?;
    let text = lined.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
    String::from_utf8_lossy(&text).lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}

/// As [`table`], under a heading. Its cells are made plain here.
pub fn headed_table<const N: usize, R: IntoIterator<Item: Display>>(
    out: &mut dyn Write,
    names: [&str; N],
    rows: impl IntoIterator<Item = R>,
) -> io::Result<()> {
    let rows = rows.into_iter().map(|row| row.into_iter().map(cell).collect());
    table(out, [heading(names)].into_iter().chain(rows))
}

pub fn heading<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.iter().map(|name| style(name).dim().to_string()).collect()
}

/// Text as Markdown shows it, with no markup, link or mention of its own.
pub fn markdown(text: impl Display) -> String {
    let mut escaped = String::new();
    for char in cell(text).chars() {
        match char {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '@' => escaped += "@\u{200b}",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '!' | '$' => escaped.extend(['\\', char]),
            _ => escaped.push(char),
        }
    }
    escaped.replace("://", "\\://")
}

/// Writes a Markdown table. Its cells are escaped here.
pub fn markdown_table(
    out: &mut dyn Write,
    names: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    writeln!(out, "| {} |\n|{}", names.join(" | "), "---|".repeat(names.len()))?;
    rows.into_iter().try_for_each(|row| {
        writeln!(out, "| {} |", row.iter().map(markdown).collect::<Vec<_>>().join(" | "))
    })?;
    writeln!(out)
}

pub fn json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// A progress bar on a terminal, and a hidden one elsewhere.
pub fn bar(length: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:24} {pos}/{len} {wide_msg}").expect("the template is well formed");
    ProgressBar::new(length as u64).with_style(style.progress_chars("=> "))
}

pub fn warn_of_renamed(files: &[std::path::PathBuf]) {
    for file in files {
        say(format_args!(
            "warning: a file that ixbuild did not write was in the way, and is now {}",
            cell(file.display())
        ));
    }
}

/// Shows how far the upgrade of old results has come: a bar on a terminal, and a line for each tenth elsewhere.
pub fn upgrade_progress(done: usize, total: usize) {
    static BAR: LazyLock<ProgressBar> = LazyLock::new(|| bar(0));
    if done == 0 {
        say(format_args!("Deriving the fingerprints of {} from an older ixbuild.", count(total, "result")));
        BAR.reset();
        BAR.set_length(total as u64);
    } else if done == total {
        BAR.finish_and_clear();
    } else if !BAR.is_hidden() {
        BAR.inc(1);
    } else if total >= 100 && done.is_multiple_of(total / 10) {
        say(format_args!("  {done} of {total}"));
    }
}

/// "1,820", or nothing for zero.
pub fn number(count: usize) -> String {
    if count == 0 { String::new() } else { indicatif::HumanCount(count as u64).to_string() }
}

pub fn hours(hours: f64) -> String {
    if hours < 10.0 { format!("{hours:.2}") } else { indicatif::HumanCount(hours.round() as u64).to_string() }
}

pub fn note_if_unshared(store: &ixbuild_store::Store) {
    if store.is_shared() && store.shared_namespace().is_none() {
        say(
            "note: IXBUILD_SCOPE is not set, so nothing is uploaded to IXBUILD_REMOTE, and these results stay on this machine",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text() {
        assert_eq!(markdown("a|b <i> [x](http://y)\n# z"), "a\\|b &lt;i&gt; \\[x\\](http\\://y) \\# z");
        assert_eq!(
            quoted("::set-output x\n\x1b[2J##[error]y\r::z", " "),
            " | ::set-output x\n | # #[error]y ::z\n"
        );
    }
}
