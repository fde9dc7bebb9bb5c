//! Sweeps that are cut down to the lowest concurrency of each configuration.

use std::collections::HashMap;

use indexmap::IndexMap;
use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Params, digest_of};

use crate::evals::{self, SUITE_FIELDS};
use crate::rows::{POINT_FIELDS, concurrencies, concurrency_field, text, without_concurrency};

/// Shrinks a list of concurrencies to its lowest value. Returns whether the row has a list.
fn shrink(row: &mut Params, least: i64) -> bool {
    let list = row.get_mut(concurrency_field(row)).filter(|value| value.is_array());
    list.map(|list| *list = vec![least].into()).is_some()
}

/// Keeps the lowest concurrency of each configuration. A row with a list stays, and its list shrinks.
pub fn trim<T>(items: &mut Vec<T>, row_of: impl Fn(&mut T) -> Option<&mut Params>) {
    let mut lowest: HashMap<Digest, (i64, usize)> = HashMap::new();
    let mut groups = Vec::new();
    for (index, item) in items.iter_mut().enumerate() {
        let row = row_of(item).and_then(|row| Some((concurrencies(row).into_iter().min()?, row)));
        groups.push(row.and_then(|(least, row)| {
            if shrink(row, least) {
                return None;
            }
            let group = without_concurrency(row);
            let best = lowest.entry(group).or_insert((least, index));
            *best = (least, index).min(*best);
            Some(group)
        }));
    }
    let mut kept = (0..).zip(groups).map(|(at, group)| group.is_none_or(|group| lowest[&group].1 == at));
    items.retain(|_| kept.next().unwrap_or(true));
}

/// The late generator's `--trim-conc`. Rows with lists compete too, and the row that stays takes over its group's eval.
pub fn trim_marked(rows: Vec<Params>) -> Vec<Params> {
    let mut groups: IndexMap<_, Vec<(i64, usize, Params)>> = IndexMap::new();
    for (index, row) in rows.into_iter().enumerate() {
        let suite = row.contains_key("eval-only").then(|| SUITE_FIELDS.map(|name| text(&row, name)));
        let group = (digest_of(&row, &[POINT_FIELDS, &SUITE_FIELDS].concat()), suite);
        let least = concurrencies(&row).into_iter().min().unwrap_or(1);
        groups.entry(group).or_default().push((least, index, row));
    }
    let keep = |members: Vec<(i64, usize, Params)>| {
        let is_evaluated = members.iter().any(|(.., row)| text(row, "run-eval") == "true");
        let (least, index, mut row) = members.into_iter().min_by_key(|&(least, index, _)| (least, index))?;
        let has_list = shrink(&mut row, least);
        if is_evaluated {
            row.insert("run-eval".to_owned(), true.into());
        }
        if has_list && (is_evaluated || row.contains_key("eval-conc")) {
            row.insert("eval-conc".to_owned(), least.into());
        }
        Some((index, row))
    };
    let mut kept: Vec<_> = groups.into_values().filter_map(keep).collect();
    kept.sort_by_key(|&(index, _)| index);
    kept.into_iter().map(|(_, row)| row).collect()
}

/// `--smoke`: for each configuration, its lowest concurrency and one of its evals.
pub fn smoke(mut marked: Vec<Params>) -> Vec<Params> {
    let eval = |row: &Params| {
        let mut row = evals::eval_only(row.clone());
        if let Some(conc) = row.get("eval-conc").cloned() {
            row.extend([("conc".to_owned(), vec![conc].into()), ("eval-all-concs".to_owned(), false.into())]);
        }
        row
    };
    let evals = marked.iter().filter(|row| text(row, "run-eval") == "true").map(eval).collect();
    marked.iter_mut().for_each(|row| _ = row.insert("run-eval".to_owned(), false.into()));
    [trim_marked(marked), trim_marked(evals)].concat()
}
