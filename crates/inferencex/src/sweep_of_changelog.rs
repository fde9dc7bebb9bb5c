//! `matrix changelog`: the sweep that InferenceX's planner prints for new entries.

use std::collections::{BTreeSet, HashMap, HashSet};

use clap::Args;
use indexmap::IndexMap;
use ixbuild_config::changelog::{Changelog, Entry};
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Params, Scenario};
use serde_json::{Value, json};

use super::matrix::{Key, refuse_faults, resolve};
use super::rows::{self, concurrencies, lengths_name, text, without_concurrency, workers};
use super::{Layout, Sources, evals, trim};

const SCENARIOS: [Scenario; 3] = [Scenario::FixedSeqLen, Scenario::AgenticCoding, Scenario::VideoGeneration];

#[derive(Debug, Args)]
pub struct Options {
    /// The commit before the change
    #[arg(long, value_name = "REV")]
    pub base_ref: String,
    /// The commit after it
    #[arg(long, value_name = "REV")]
    pub head_ref: String,
    /// The changelog's path in the workspace
    #[arg(long, value_name = "FILE")]
    pub changelog_file: String,
    /// Keep the lowest concurrency of each configuration
    #[arg(long)]
    trim_conc: bool,
    /// Widen every entry's evals
    #[arg(long)]
    all_evals: bool,
    /// Drop the throughput rows
    #[arg(long)]
    evals_only: bool,
}

/// Which scenarios of which keys earlier entries have asked for.
#[derive(Default)]
struct Asked<'a>(HashSet<(&'a str, Scenario)>);

impl<'a> Asked<'a> {
    /// The keys and scenarios of an entry that no earlier one asked for. Keys with the same scenarios are grouped.
    fn rest(&mut self, entry: &Entry, keys: &[&'a Key<'a>]) -> IndexMap<Vec<Scenario>, Vec<&'a Key<'a>>> {
        let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
        for &key in keys {
            let fresh =
                |&scenario: &Scenario| entry.covers_scenario(scenario) && self.0.insert((key.name, scenario));
            groups.entry(SCENARIOS.into_iter().filter(fresh).collect::<Vec<_>>()).or_default().push(key);
        }
        groups.retain(|scenarios, _| !scenarios.is_empty());
        groups
    }
}

fn rows_of(keys: &[&Key], scenarios: &[Scenario]) -> Vec<Params> {
    keys.iter().flat_map(|key| key.sweep.rows(scenarios)).collect()
}

impl Options {
    /// The keys are the work tree's, as for InferenceX's script. The base's are loaded for `append-only` alone.
    pub fn sweep<'k>(
        &self,
        before: &Changelog,
        after: &Changelog,
        (all, sources): (&[Key], Sources),
        base: impl FnOnce() -> Result<Vec<Key<'k>>>,
    ) -> Result<Value> {
        let entries = new_entries(before, after)?;
        let mut named = Vec::new();
        for &entry in entries.iter().filter(|entry| !entry.retired) {
            let keys = resolve(all, entry.names.iter().map(|(name, _)| name.as_str()));
            let keys = keys.map_err(|diagnostic| diagnostic.at(entry.span.clone()))?;
            refuse_faults(keys.iter().copied(), sources.runners)?;
            named.push((entry, keys));
        }
        let base = entries.iter().any(|entry| entry.append_only).then(base).transpose()?;
        if let Some(base) = &base {
            if !entries.iter().all(|entry| entry.append_only) || self.all_evals || self.evals_only {
                return Err(Error::input(
                    "`append-only` entries cannot share a sweep with other entries or eval flags",
                    "split the change",
                ));
            }
            refuse_edits_outside(&entries, base, all)?;
        }
        named.retain(|(entry, _)| entry.cover.is_none());
        named.sort_by_key(|(entry, _)| !entry.all_evals);

        let (mut throughput, mut eval_rows) = (Vec::new(), Vec::new());
        let (mut measured, mut evaluated) = (Asked::default(), Asked::default());
        for (entry, keys) in &named {
            if !(self.evals_only || entry.evals_only || entry.all_evals) {
                for (scenarios, keys) in measured.rest(entry, keys) {
                    let rows = rows_of(&keys, &scenarios);
                    throughput.extend(match &base {
                        Some(base) => {
                            let old_keys = resolve(base, keys.iter().map(|key| key.name))?;
                            appended(&rows_of(&old_keys, &scenarios), rows)
                                .map_err(|diagnostic| diagnostic.at(entry.span.clone()))?
                        }
                        None => rows,
                    });
                }
            }
            if !(entry.append_only || entry.no_evals) {
                for (scenarios, keys) in evaluated.rest(entry, keys) {
                    let selected =
                        evals::select(&rows_of(&keys, &scenarios), self.all_evals || entry.all_evals);
                    eval_rows
                        .extend(selected.into_iter().filter(|row| entry.wants_eval(rows::prefill_ep(row))));
                }
            }
        }
        match sources.layout {
            _ if !self.trim_conc => {}
            Layout::Late => throughput = trim::trim_marked(throughput),
            _ => trim(&mut throughput, |row| Some(row)),
        }
        evals::collapse(&mut eval_rows, |row| row);
        for row in &mut throughput {
            row.insert("recipe-fingerprint".to_owned(), sources.recipe_fingerprint(row)?.into());
        }
        let entries = entries.iter().map(|entry| metadata(entry, sources.layout)).collect();
        Ok(self.document(throughput, eval_rows, entries))
    }

    fn document(&self, throughput: Vec<Params>, eval_rows: Vec<Params>, entries: Value) -> Value {
        let mut document = json!({
            "single_node": {}, "multi_node": {},
            "evals": [], "agentic_evals": [], "multinode_evals": [], "multinode_agentic_evals": [],
            "changelog_metadata": {
                "base_ref": self.base_ref,
                "head_ref": self.head_ref,
                "entries": entries,
            },
        });
        let push = |list: &mut Value, row: Params| match list {
            Value::Array(rows) => rows.push(with_defaults(row)),
            _ => *list = json!([with_defaults(row)]),
        };
        for row in throughput {
            let size = if row.contains_key("prefill") { "multi_node" } else { "single_node" };
            push(&mut document[size][lengths_name(&row)], row);
        }
        for row in eval_rows {
            let size = if row.contains_key("prefill") { "multinode_" } else { "" };
            let scenario = if rows::scenario(&row) == Scenario::AgenticCoding { "agentic_" } else { "" };
            push(&mut document[format!("{size}{scenario}evals")], row);
        }
        document
    }
}

/// The added entries. Like InferenceX's gate, this lets a change only add lines and drop blank ones.
fn new_entries<'a>(before: &Changelog, after: &'a Changelog) -> Result<Vec<&'a Entry>> {
    let mut later = after.source.text.split_inclusive('\n');
    for (index, line) in before.source.text.split_inclusive('\n').enumerate() {
        if !line.trim().is_empty() && !later.any(|kept| kept == line) {
            let diagnostic = Diagnostic::new("a line of the changelog was changed or deleted")
                .at(before.source.at(index as u32 + 1, 0));
            return Err(diagnostic.hint("restore it: this gate only lets entries be added").into());
        }
    }
    let entries: Vec<_> =
        after.added_since(&before.entry_ids()).into_iter().map(|index| &after.entries[index]).collect();
    match entries.iter().flat_map(|entry| &entry.faults).next() {
        Some(fault) => Err(fault.clone().into()),
        None if entries.is_empty() => {
            Err(Error::input("the changelog has no new entry", "add one with `ixbuild changelog add`"))
        }
        None => Ok(entries),
    }
}

fn refuse_edits_outside(entries: &[&Entry], base: &[Key], head: &[Key]) -> Result<()> {
    for name in base.iter().chain(head).map(|key| key.name) {
        for scenario in SCENARIOS {
            let rows = |keys: &[Key]| {
                let key = keys.iter().find(|key| key.name == name);
                key.map(|key| key.sweep.rows(&[scenario])).unwrap_or_default()
            };
            let (before, after) = (rows(base), rows(head));
            let declared =
                entries.iter().any(|entry| entry.names_key(name) && entry.covers_scenario(scenario));
            if before != after && (!declared || before.is_empty() || after.is_empty()) {
                let message = format!(
                    "an `append-only` change alters the {scenario} scenario of `{name}`, which it does not extend"
                );
                return Err(Error::input(message, "use an ordinary entry"));
            }
        }
    }
    Ok(())
}

/// The points of `after` that `before` lacks. All old points must remain, and new ones must join a curve.
fn appended(before: &[Params], after: Vec<Params>) -> Result<Vec<Params>, Diagnostic> {
    let refuse = |message: &str| {
        Err(Diagnostic::new(format!("an `append-only` change {message}")).hint("use an ordinary entry"))
    };
    let points = |rows: &[Params]| -> HashSet<_> {
        rows.iter()
            .flat_map(|row| concurrencies(row).into_iter().map(|conc| (without_concurrency(row), conc)))
            .collect()
    };
    if after.iter().any(|row| rows::scenario(row) == Scenario::VideoGeneration) {
        return refuse("names a video scenario, whose job measures all of its points together");
    }
    let mut known = points(before);
    if !known.is_subset(&points(&after)) {
        return refuse("alters or removes old points");
    }
    let mut images: HashMap<_, BTreeSet<String>> = HashMap::new();
    before.iter().for_each(|row| _ = images.entry(series(row)).or_default().insert(text(row, "image")));
    let mut added = Vec::new();
    for mut row in after {
        let recipe = without_concurrency(&row);
        let fresh: Vec<_> =
            concurrencies(&row).into_iter().filter(|&conc| known.insert((recipe, conc))).collect();
        if fresh.is_empty() {
            continue;
        }
        if images.get(&series(&row)) != Some(&BTreeSet::from([text(&row, "image")])) {
            return refuse("adds points that join no curve with the same single image");
        }
        if row["conc"].is_array() {
            row["conc"] = fresh.into();
        }
        added.push(row);
    }
    if added.is_empty() { refuse("adds no point") } else { Ok(added) }
}

/// What an appended point must share with the points that it joins.
fn series(row: &Params) -> Vec<String> {
    let mut series =
        Vec::from(["model", "model-prefix", "precision", "framework", "runner"].map(|name| text(row, name)));
    series.extend([lengths_name(row), (text(row, "disagg") == "true").to_string()]);
    series.push(match rows::scenario(row) {
        Scenario::AgenticCoding => (text(row, "kv-offloading") == "none").to_string(),
        _ => text(row, "spec-decoding"),
    });
    series.extend(
        workers(row).map(|(_, worker)| text(worker, "hardware")).filter(|hardware| !hardware.is_empty()),
    );
    series
}

/// A row with the defaults that InferenceX's data models fill in when it prints this sweep.
fn with_defaults(mut row: Params) -> Value {
    let (is_late, is_multinode) = (Layout::of_row(&row) == Layout::Late, row.contains_key("prefill"));
    let [is_fixed, is_agentic] =
        [Scenario::FixedSeqLen, Scenario::AgenticCoding].map(|scenario| rows::scenario(&row) == scenario);
    let has_workers = is_multinode && (is_fixed || is_agentic);
    let defaults = [
        ("eval-only", json!(false), is_fixed),
        ("eval-all-concs", json!(false), is_fixed && is_multinode),
        ("require-power", json!(false), is_late && (is_agentic || has_workers)),
        ("power", json!(false), is_late && has_workers),
        ("cpu-power", json!(false), is_late && (is_fixed || has_workers)),
        ("decode-cpu-dram-gb", json!(0), is_late && is_agentic && is_multinode),
    ];
    for (name, value, _) in defaults.into_iter().filter(|(.., applies)| *applies) {
        row.entry(name).or_insert(value);
    }
    for role in ["prefill", "decode"] {
        if let Some(Value::Object(worker)) = row.get_mut(role) {
            worker.entry("additional-settings").or_insert(json!([]));
            if is_late {
                worker.entry("dwdp-size").or_insert(json!(1));
            }
        }
    }
    row.into()
}

fn metadata(entry: &Entry, layout: Layout) -> Value {
    let mut fields = json!({
        "config-keys": entry.names.iter().map(|(name, _)| name).collect::<Vec<_>>(),
        "description": entry.description,
        "pr-link": entry.link,
        "evals-only": entry.evals_only,
        "all-evals": entry.all_evals,
        "append-only": entry.append_only,
    });
    if layout == Layout::Late {
        (fields["no-evals"], fields["retired"]) = (entry.no_evals.into(), entry.retired.into());
    }
    if let Some(least) = entry.eval_min_prefill_ep {
        fields["eval-min-prefill-ep"] = least.into();
    }
    if !entry.scenarios.is_empty() {
        fields["scenario-type"] = json!(entry.scenarios);
    }
    fields
}
