//! Which rows InferenceX also evaluates for accuracy.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Params, Scenario};

use super::rows::{concurrencies, lengths_name, scenario, text, without_concurrency};

const LEAST_CONCURRENCY: i64 = 16;

fn is_agentic(row: &Params) -> bool {
    scenario(row) == Scenario::AgenticCoding
}

fn is_evaluable(row: &Params) -> bool {
    is_agentic(row) || lengths_name(row) == "8k1k"
}

/// The rows that compete with this one for an eval.
fn group(row: &Params) -> Digest {
    let fields: &[&str] = match (row.contains_key("prefill"), is_agentic(row)) {
        (true, _) => return without_concurrency(row),
        (false, true) => &["model", "runner", "framework", "precision"],
        (false, false) => &["model", "runner", "framework", "precision", "spec-decoding", "dp-attn"],
    };
    Digest::of_parts(fields.iter().map(|name| text(row, name)))
}

/// The rows picked by default, each with the concurrency to evaluate at.
///
/// Single-node fixed-length rows are picked at their group's highest and median concurrency. Other groups
/// give their first row with the highest.
fn picks(rows: &[Params], agentic_too: bool) -> Vec<(usize, i64)> {
    let mut groups: IndexMap<Digest, Vec<(usize, i64)>> = IndexMap::new();
    for (index, row) in
        rows.iter().enumerate().filter(|(_, row)| is_evaluable(row) && (agentic_too || !is_agentic(row)))
    {
        let any_goes = is_agentic(row) && !row.contains_key("prefill");
        if let Some(highest) =
            concurrencies(row).into_iter().max().filter(|&conc| any_goes || conc >= LEAST_CONCURRENCY)
        {
            groups.entry(group(row)).or_default().push((index, highest));
        }
    }
    let mut picked = Vec::new();
    for members in groups.into_values() {
        let levels = Vec::from_iter(members.iter().map(|&(_, conc)| conc).collect::<BTreeSet<_>>());
        let (highest, median) = (levels[levels.len() - 1], levels[levels.len() / 2]);
        let first = &rows[members[0].0];
        if first.contains_key("prefill") || is_agentic(first) {
            picked.extend(members.into_iter().find(|&(_, conc)| conc == highest));
        } else {
            picked.extend(members.into_iter().filter(|&(_, conc)| conc == highest || conc == median));
        }
    }
    picked.sort_unstable();
    picked
}

fn set_picked(row: &mut Params, conc: i64) {
    row.insert("run-eval".to_owned(), true.into());
    if row.contains_key("prefill") {
        row.insert("eval-conc".to_owned(), conc.into());
    }
}

/// Sets `run-eval` on every row of a throughput sweep.
pub fn mark(rows: &mut [Params]) {
    rows.iter_mut().for_each(|row| _ = row.insert("run-eval".to_owned(), false.into()));
    for (index, conc) in picks(rows, false) {
        set_picked(&mut rows[index], conc);
    }
}

/// The eval jobs of these rows: the default picks, or all that can be evaluated.
pub fn select(rows: &[Params], all: bool) -> Vec<Params> {
    let pick = |(index, conc): (usize, i64)| {
        let mut row = rows[index].clone();
        set_picked(&mut row, conc);
        row
    };
    let mut selected = if all { widest(rows) } else { picks(rows, true).into_iter().map(pick).collect() };
    selected.iter_mut().for_each(|row| _ = row.insert("eval-only".to_owned(), true.into()));
    selected
}

/// Multi-node rows of one topology merge, since one server can take all their concurrencies in turn.
fn widest(rows: &[Params]) -> Vec<Params> {
    let mut merged: IndexMap<Result<Digest, usize>, (&Params, BTreeSet<i64>)> = IndexMap::new();
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| is_evaluable(row)) {
        let group = if row.contains_key("prefill") { Ok(without_concurrency(row)) } else { Err(index) };
        merged.entry(group).or_insert((row, BTreeSet::new())).1.extend(concurrencies(row));
    }
    let eval = |(row, levels): (&Params, BTreeSet<i64>)| {
        let mut row = row.clone();
        row.insert("run-eval".to_owned(), true.into());
        if row.contains_key("prefill") {
            match is_agentic(&row) {
                true => row.insert("eval-conc".to_owned(), levels.last().copied().into()),
                false => row.insert("eval-all-concs".to_owned(), true.into()),
            };
            row["conc"] = levels.into_iter().collect();
        }
        row
    };
    merged.into_values().map(eval).collect()
}
