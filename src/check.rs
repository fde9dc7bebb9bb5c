//! `ixbuild check`.

use std::io::{self, Write};

use clap::{Args, ValueEnum};
use ixbuild_core::diagnostic::{Diagnostic, Rule, Severity, Span};
use ixbuild_core::text::{count, some_of};
use ixbuild_core::tree::path;
use ixbuild_plan::check;
use ixbuild_plan::check::Finding;
use serde_json::json;

use crate::{Done, Session, output};

/// Find faults in the configs and scripts and, with --base, in a change and its changelog entries
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild check
  ixbuild check --base origin/main --format github")]
pub struct Check {
    /// Check one change: from the merge base with REV to the head
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Take this commit in place of the work tree
    #[arg(long, value_name = "REV")]
    head: Option<String>,
    /// `github` prints annotations for a workflow's log
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "table")]
    Terminal,
    Json,
    Markdown,
    Github,
}

impl Check {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = session.revisions(self.base.as_deref(), self.head.as_deref())?;
        let findings = check::check(revisions, &revisions.index(&session.store(revisions.head.workspace)?)?)?;
        match self.format {
            Format::Terminal => terminal(out, &findings)?,
            Format::Json => {
                output::json(out, &json!({ "findings": findings.iter().map(to_json).collect::<Vec<_>>() }))?
            }
            Format::Markdown => markdown(out, &findings)?,
            Format::Github => {
                let prefix = revisions.head.tree.repo().map_or("", |repo| repo.prefix());
                findings.iter().try_for_each(|finding| writeln!(out, "{}", annotation(finding, prefix)))?;
                writeln!(out, "{}", totals(&findings))?;
            }
        }
        Ok(findings.iter().any(|finding| finding.severity == Severity::Error).into())
    }
}

fn totals(findings: &[Finding]) -> String {
    let of = |severity: Severity| {
        count(findings.iter().filter(|finding| finding.severity == severity).count(), &severity.to_string())
    };
    format!("{}, {}, {}.", of(Severity::Error), of(Severity::Warning), of(Severity::Note))
}

/// What a finding of this rule does with the edits that it shows.
fn verb(rule: Rule) -> &'static str {
    if rule == Rule::UndeclaredChange { "changes" } else { "covers" }
}

fn terminal(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    for Finding { severity, diagnostic, keys, edits } in findings {
        write!(out, "{}", output::diagnostic(*severity, &format!("[{}]", diagnostic.rule), diagnostic))?;
        if !keys.iter().all(|key| diagnostic.message.contains(&**key)) {
            writeln!(out, "keys: {}", output::cell(some_of(keys, 12)))?;
        }
        for edit in edits {
            writeln!(out, "{} {}", verb(diagnostic.rule), output::plain(edit))?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{}", totals(findings))
}

fn to_json(finding: &Finding) -> serde_json::Value {
    let span = finding.diagnostic.span.as_ref();
    json!({
        "rule": finding.diagnostic.rule,
        "severity": finding.severity,
        "message": finding.diagnostic.message,
        "keys": finding.keys,
        "file": span.map(|span| &span.source.path),
        "line": span.map(|span| span.line),
        "hint": finding.diagnostic.hint,
        "covers": if finding.diagnostic.rule == Rule::UndeclaredChange { &[] } else { &finding.edits[..] },
        "edits": finding.edits,
    })
}

fn markdown(out: &mut dyn Write, findings: &[Finding]) -> io::Result<()> {
    writeln!(out, "## Check\n\n{}\n", totals(findings))?;
    let row = |Finding { severity, diagnostic: diagnostic @ Diagnostic { rule, .. }, keys, .. }: &Finding| {
        let span = diagnostic.span.as_ref().map(ToString::to_string).unwrap_or_default();
        vec![
            severity.to_string(),
            rule.to_string(),
            span,
            diagnostic.message.clone(),
            some_of(keys, 6),
            diagnostic.hint.clone().unwrap_or_default(),
        ]
    };
    if findings.is_empty() {
        return Ok(());
    }
    output::markdown_table(
        out,
        &["Severity", "Rule", "Where", "Finding", "Keys", "Remedy"],
        findings.iter().map(row),
    )?;
    for finding in findings.iter().filter(|finding| !finding.edits.is_empty()) {
        let (rule, span) = (finding.diagnostic.rule, finding.diagnostic.span.as_ref());
        let span = span.map(ToString::to_string).unwrap_or_default();
        writeln!(out, "\nThe {rule} at {} {}:\n", output::markdown(span), verb(rule))?;
        // Indented, it is a code block that no text can end.
        let edits = output::plain(&finding.edits.join("\n"));
        edits.lines().try_for_each(|line| writeln!(out, "    {}", output::cell(line)))?;
    }
    Ok(())
}

/// A workflow command. `prefix` is the workspace's place in its repository.
fn annotation(Finding { severity, diagnostic, keys, edits }: &Finding, prefix: &str) -> String {
    let Diagnostic { rule, message, span, hint, .. } = diagnostic;
    let data = |text: &str| output::plain(text).replace('%', "%25").replace('\n', "%0A");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let level = if *severity == Severity::Note { "notice".to_owned() } else { severity.to_string() };
    let file = |span: &Span| property(&path::join(prefix, &span.source.path));
    let span = span.as_ref().map(|span| format!("file={},line={},", file(span), span.line));
    let mut lines = vec![message.clone()];
    lines.extend((!keys.is_empty()).then(|| format!("Keys: {}", some_of(keys, 12))));
    lines.extend(hint.clone());
    lines.extend(edits.iter().map(|edit| format!("It {} {edit}", verb(*rule))));
    format!("::{level} {}title={rule}::{}", span.unwrap_or_default(), data(&lines.join("\n")))
}
