//! Which rows InferenceX also evaluates for accuracy.

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexMap;
use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Params, Scenario, integer};

use super::rows::{concurrencies, lengths_name, scenario, text, without_concurrency, workers};
use crate::Layout;

const LEAST_CONCURRENCY: i64 = 16;
pub const DEFAULT_FRAMEWORK: &str = "lm-eval";
/// Models whose makers have a suite of their own, which the late layout runs at every agentic point.
const VENDOR_SUITES: [(&str, Suite); 2] = [
    ("kimik3", ["kimi-vendor", "kimi_tool_call_schema_full"]),
    ("minimaxm3", ["minimax-vendor", "minimax_m3_full"]),
];
const GSM8K: Suite = [DEFAULT_FRAMEWORK, ""];
/// The fields that hold a [`Suite`].
pub const SUITE_FIELDS: [&str; 2] = ["eval-framework", "eval-suite"];
const DEPLOYMENT: [&str; 4] = ["model", "runner", "framework", "precision"];

type Suite = [&'static str; 2];

fn is_agentic(row: &Params) -> bool {
    scenario(row) == Scenario::AgenticCoding
}

fn is_late(row: &Params) -> bool {
    Layout::of_row(row) == Layout::Late
}

fn is_evaluable(row: &Params) -> bool {
    is_agentic(row) || lengths_name(row) == "8k1k"
}

fn highest(row: &Params) -> i64 {
    concurrencies(row).into_iter().max().unwrap_or_default()
}

fn digest<'a>(row: &Params, fields: impl IntoIterator<Item = &'a &'a str>) -> Digest {
    Digest::of_parts(fields.into_iter().map(|name| text(row, name)))
}

fn vendor_suite(row: &Params) -> Option<Suite> {
    let is_row_model = |(model, _): &(&str, _)| row.get(crate::MODEL).is_some_and(|prefix| prefix == model);
    let (_, suite) = VENDOR_SUITES.into_iter().find(is_row_model)?;
    (is_agentic(row) && is_late(row)).then_some(suite)
}

/// A key that is equal for the rows that compete for one eval.
fn group(row: &Params) -> Digest {
    let further: &[&str] = match (row.contains_key("prefill"), is_agentic(row)) {
        (true, _) => return without_concurrency(row),
        (false, true) if is_late(row) => &["spec-decoding", "dp-attn", "image"],
        (false, true) => &[],
        (false, false) => &["spec-decoding", "dp-attn"],
    };
    digest(row, DEPLOYMENT.iter().chain(further))
}

/// The rows picked for GSM8K by default. Each is evaluated at its highest concurrency.
///
/// Single-node fixed-length rows are picked at their group's highest and median concurrency. Other groups
/// give their first row with the highest.
fn picks(rows: &[Params], agentic_too: bool) -> Vec<usize> {
    let mut groups: IndexMap<Digest, Vec<(usize, i64)>> = IndexMap::new();
    let is_spread = |row: &Params| is_agentic(row) && row.contains_key("prefill");
    let loaded = rows.iter().filter(|row| is_spread(row) && highest(row) >= LEAST_CONCURRENCY);
    let loaded: HashSet<_> = loaded.map(|row| digest(row, &DEPLOYMENT)).collect();
    for (index, row) in
        rows.iter().enumerate().filter(|(_, row)| is_evaluable(row) && (agentic_too || !is_agentic(row)))
    {
        let group = match highest(row) {
            LEAST_CONCURRENCY.. => group(row),
            _ if is_agentic(row) && !is_spread(row) => group(row),
            // A deployment that never reaches the least concurrency still gets one eval.
            _ if is_spread(row) && is_late(row) && !loaded.contains(&digest(row, &DEPLOYMENT)) => {
                digest(row, &DEPLOYMENT)
            }
            _ => continue,
        };
        groups.entry(group).or_default().push((index, highest(row)));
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
    picked.into_iter().map(|(index, _)| index).collect()
}

/// A copy of a row, marked to be evaluated with `suite`.
fn evaluated(row: &Params, suite: Suite) -> Params {
    let mut row = row.clone();
    row.insert("run-eval".to_owned(), true.into());
    if row.contains_key("prefill") {
        row.insert("eval-conc".to_owned(), highest(&row).into());
    }
    if is_late(&row) {
        row.extend(SUITE_FIELDS.into_iter().zip(suite).map(|(name, value)| (name.to_owned(), value.into())));
    }
    row
}

/// An evaluated row as a job of its own.
pub fn eval_only(mut row: Params) -> Params {
    row.insert("eval-only".to_owned(), true.into());
    if is_late(&row) {
        row.shift_remove("require-power");
    }
    row
}

/// The evaluated rows, each with its position. GSM8K beside a vendor's suite is a further row, after all the others.
fn default_evals(rows: &[Params], agentic_too: bool) -> Vec<(usize, Params)> {
    let vendors =
        rows.iter().enumerate().filter_map(|(index, row)| Some((index, evaluated(row, vendor_suite(row)?))));
    let picked = picks(rows, agentic_too).into_iter().map(|index| match vendor_suite(&rows[index]) {
        Some(_) => (rows.len() + index, eval_only(evaluated(&rows[index], GSM8K))),
        None => (index, evaluated(&rows[index], GSM8K)),
    });
    let mut evals: Vec<_> = vendors.chain(picked).collect();
    evals.sort_by_key(|&(position, _)| position);
    collapse(&mut evals, |(_, row)| row);
    evals
}

/// Sets `run-eval` on every row of a throughput sweep.
pub fn mark(rows: &mut Vec<Params>) {
    let (evals, count) = (default_evals(rows, rows.first().is_some_and(is_late)), rows.len());
    rows.iter_mut().for_each(|row| _ = row.insert("run-eval".to_owned(), false.into()));
    for (position, row) in evals {
        if position < count { rows[position] = row } else { rows.push(row) }
    }
}

/// The eval jobs of these rows: the default picks, or all that can be evaluated.
pub fn select(rows: &[Params], all: bool) -> Vec<Params> {
    let default = || default_evals(rows, true).into_iter().map(|(_, row)| row).collect();
    if all { widest(rows) } else { default() }.into_iter().map(eval_only).collect()
}

/// All possible evals. Multi-node rows of one topology merge, since one server can take their concurrencies in turn.
fn widest(rows: &[Params]) -> Vec<Params> {
    let mut merged = IndexMap::<_, (&Params, BTreeSet<i64>)>::new();
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| is_evaluable(row)) {
        let group = if row.contains_key("prefill") { Ok(without_concurrency(row)) } else { Err(index) };
        for key in vendor_suite(row).map(|suite| (Err(index), suite)).into_iter().chain([(group, GSM8K)]) {
            merged.entry(key).or_insert((row, BTreeSet::new())).1.extend(concurrencies(row));
        }
    }
    let eval = |((_, suite), (row, levels)): ((_, Suite), (&Params, BTreeSet<i64>))| {
        let mut row = evaluated(row, suite);
        if row.contains_key("prefill") {
            if is_agentic(&row) {
                row["eval-conc"] = levels.last().copied().into();
            } else {
                row.shift_remove("eval-conc");
                row.insert("eval-all-concs".to_owned(), true.into());
            }
            row["conc"] = levels.into_iter().collect();
        }
        row
    };
    let mut evals = merged.into_iter().map(eval).collect();
    collapse(&mut evals, |row| row);
    evals
}

/// The late layout keeps one of the evals that the dashboard cannot tell apart, since they differ only in image or
/// offloading: the first without offloading, or else the first.
pub fn collapse<T>(items: &mut Vec<T>, row_of: impl Fn(&mut T) -> &mut Params) {
    const SHOWN: [&str; 7] =
        ["model-prefix", "spec-decoding", "disagg", "isl", "osl", "eval-framework", "eval-suite"];
    const TOPOLOGY: [&str; 4] = ["tp", "ep", "dp-attn", "num-worker"];
    let mut rows: Vec<_> = items.iter_mut().map(row_of).enumerate().filter(|(_, row)| is_late(row)).collect();
    rows.sort_by_key(|(_, row)| row.get("kv-offloading").is_some_and(|mode| mode != "none"));
    let (mut claimed, mut lost) = (HashSet::new(), HashSet::new());
    for (index, row) in rows {
        let topology = workers(row).map(|(_, worker)| digest(worker, &TOPOLOGY));
        let shown = digest(row, DEPLOYMENT.iter().chain(&SHOWN).chain(&TOPOLOGY));
        let identity = Digest::of_parts(topology.chain([shown]));
        let mut free = integer(row, "eval-conc").map_or_else(|| concurrencies(row), |conc| vec![conc]);
        free.retain(|&conc| claimed.insert((identity, conc)));
        if free.is_empty() {
            lost.insert(index);
        } else if row.contains_key("eval-all-concs") {
            row["conc"] = free.into();
        }
    }
    let mut indexes = 0..;
    items.retain(|_| indexes.next().is_some_and(|index| !lost.contains(&index)));
}
