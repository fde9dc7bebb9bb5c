//! `ixbuild plan --behind`, and the verdicts of a spot check.

use std::io::Write;

use console::style;
use ixbuild_core::text::count;
use ixbuild_plan::cost::Total;
use ixbuild_results::backlog::{Backlog, Conclusion, Debt};
use serde_json::json;

use crate::Done;
use crate::output::{self, cell};

/// GitHub limits a comment to 65,536 characters.
const MOST_MARKDOWN_ROWS: usize = 60;

fn cost(backlog: &Backlog, debt: &Debt) -> Total {
    Total::of(debt.jobs.iter().map(|&job| &backlog.plan.items[job]))
}

/// The jobs that are behind by a change, and what it would cost to measure them.
fn reach(backlog: &Backlog, debt: &Debt) -> String {
    let (jobs, total) = (backlog.describe_jobs(debt), cost(backlog, debt));
    if total.hours > 0.0 { format!("{jobs}; {} GPU-hours", crate::plan::in_words(total)) } else { jobs }
}

fn totals(backlog: &Backlog) -> String {
    let jobs =
        std::collections::HashSet::<_>::from_iter(backlog.debts.iter().flat_map(|debt| &debt.jobs)).len();
    match jobs {
        0 => "No result is behind.".to_owned(),
        1 => format!("1 job is behind, by {}.", count(backlog.debts.len(), "change")),
        _ => format!("{} are behind, by {}.", count(jobs, "job"), count(backlog.debts.len(), "change")),
    }
}

pub fn table(out: &mut dyn Write, backlog: &Backlog) -> Done {
    let mut has_unchecked = false;
    for debt in &backlog.debts {
        writeln!(out, "{}\n  {}", style(cell(debt.title())).bold(), cell(reach(backlog, debt)))?;
        let verdict = backlog.verdict(debt)?;
        has_unchecked |= verdict.conclusion == Conclusion::Unchecked;
        let checked =
            (verdict.conclusion != Conclusion::Unchecked).then(|| format!("Spot check: {}", verdict.summary));
        for line in backlog.describe_edit(debt)?.into_iter().chain(checked).chain(verdict.advice) {
            writeln!(out, "  {}", cell(line))?;
        }
    }
    let next = if has_unchecked {
        " `ixbuild plan --spot-check` shows the few that could speak for the rest."
    } else {
        ""
    };
    writeln!(out, "{}{}{next}", if backlog.debts.is_empty() { "" } else { "\n" }, totals(backlog))?;
    Ok(0)
}

/// The heading of the backlog's table, and its rows.
pub fn rows(backlog: &Backlog) -> Result<([&'static str; 4], Vec<Vec<String>>), ixbuild_core::error::Error> {
    let row = |debt| {
        let verdict = backlog.verdict(debt)?;
        let checked =
            verdict.advice.iter().fold(verdict.summary, |summary, advice| format!("{summary}. {advice}"));
        Ok(vec![
            debt.title(),
            reach(backlog, debt),
            backlog.describe_edit(debt)?.unwrap_or_default(),
            checked,
        ])
    };
    let rows = backlog.debts.iter().map(row).collect::<Result<_, ixbuild_core::error::Error>>()?;
    Ok((["Change", "Behind by it", "Edit", "Spot check"], rows))
}

/// It is empty if nothing is behind.
pub fn markdown(out: &mut dyn Write, backlog: &Backlog) -> Done {
    let (heading, rows) = rows(backlog)?;
    if !rows.is_empty() {
        writeln!(out, "\n<details><summary>{}</summary>\n", totals(backlog))?;
        let older = rows.len().saturating_sub(MOST_MARKDOWN_ROWS);
        output::markdown_table(out, &heading, rows.into_iter().skip(older))?;
        if older > 0 {
            writeln!(out, "`ixbuild plan --behind` lists {} too.\n", count(older, "older change"))?;
        }
        writeln!(out, "</details>")?;
    }
    Ok(0)
}

pub fn json(out: &mut dyn Write, backlog: &Backlog) -> Done {
    let mut changes = Vec::new();
    for debt in &backlog.debts {
        let total = cost(backlog, debt);
        changes.push(json!({
            "commit": debt.lag.commit,
            "edit": backlog.describe_edit(debt)?,
            "jobs": Vec::from_iter(debt.jobs.iter().map(|&job| &backlog.job(job).id)),
            "gpu-hours": (total.unknown == 0).then_some(total.hours),
            "spot-check": backlog.verdict(debt)?,
        }));
    }
    output::json(out, &json!({ "changes": changes }))?;
    Ok(0)
}

/// Says what a spot check has shown of each change. Gives 1 if any moved a job, and else 3 if any is left in doubt.
pub fn verdicts(out: &mut dyn Write, backlog: &Backlog) -> Done {
    let verdicts = backlog.debts.iter().map(|debt| backlog.verdict(debt)).collect::<Result<Vec<_>, _>>()?;
    let unreached = backlog.beyond_reach();
    let mut text = match unreached {
        0 if verdicts.is_empty() && backlog.plan.revisions.base.is_some() => {
            "The change leaves no measured job undeclared, so there is nothing to check.\n".to_owned()
        }
        0 if verdicts.is_empty() => "No result is behind, so there is nothing to check.\n".to_owned(),
        0 => String::new(),
        jobs => format!(
            "Not checked, for lack of a result from before or since more than files change: {}.\n",
            count(jobs, "job")
        ),
    };
    for (debt, verdict) in backlog.debts.iter().zip(&verdicts) {
        let summary = style(cell(&verdict.summary));
        let summary = match verdict.conclusion {
            Conclusion::Moved | Conclusion::Suspect => summary.red(),
            Conclusion::Inconclusive | Conclusion::Unchecked => summary.yellow(),
            Conclusion::NoMove => summary.green(),
        };
        text += &format!("\n{}\n  {summary}\n", style(cell(debt.title())).bold());
        text.extend(verdict.advice.iter().map(|advice| format!("  {}\n", cell(advice))));
    }
    // The exit code must give the verdict, whether or not anyone reads this.
    _ = out.write_all(text.as_bytes());
    Ok(match verdicts.iter().map(|verdict| verdict.conclusion).min() {
        Some(Conclusion::Moved | Conclusion::Suspect) => 1,
        Some(Conclusion::Inconclusive | Conclusion::Unchecked) => 3,
        _ if unreached > 0 => 3,
        Some(Conclusion::NoMove) | None => 0,
    })
}
