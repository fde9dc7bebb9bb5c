//! `matrix full-sweep` and `matrix test-config`: the rows that InferenceX's generator prints, for the same flags.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indexmap::IndexMap;
use ixbuild_config::runners::Runners;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Params, Scenario, integer};
use ixbuild_core::text::wildcard;
use rayon::prelude::*;

use super::rows::{Arm, Concurrency, lengths_name, text};
use super::trim::{smoke, trim_marked};
use super::{Sweep, evals};

/// A key of a master config.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub name: &'a str,
    pub faults: &'a [Diagnostic],
    pub sweep: &'a Sweep,
}

#[derive(Debug, Args)]
pub struct Shared {
    /// Master configs
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    pub config_files: Vec<PathBuf>,
    /// Runner labels and hardware
    #[arg(long, value_name = "FILE", default_value = "configs/runners.yaml")]
    pub runner_config: PathBuf,
    /// Mark no row for evaluation
    #[arg(long, conflicts_with_all = ["evals_only", "all_evals"])]
    no_evals: bool,
    /// Print only the eval rows
    #[arg(long)]
    evals_only: bool,
    /// Print an eval row for everything that can be evaluated
    #[arg(long)]
    all_evals: bool,
    /// Keep the lowest concurrency of each configuration
    #[arg(long)]
    trim_conc: bool,
    /// Print the lowest concurrency and one eval of each configuration
    #[arg(long, conflicts_with_all = ["trim_conc", "no_evals", "evals_only", "all_evals"])]
    smoke: bool,
    /// Make a row for each node whose name holds this text
    #[arg(long, value_name = "TEXT")]
    runner_node_filter: Option<String>,
    /// Keep these scenarios
    #[arg(long, num_args = 1.., value_parser = PossibleValuesParser::new(["fixed-seq-len", "agentic-coding", "video-generation"]).try_map(|name| name.parse::<Scenario>()))]
    scenario_type: Vec<Scenario>,
    /// Keep these sequence lengths
    #[arg(long, num_args = 1.., value_parser = ["1k1k", "8k1k"])]
    seq_lens: Vec<String>,
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
pub struct FullSweep {
    #[command(flatten)]
    pub shared: Shared,
    /// Keep keys that start with one of these
    #[arg(long, num_args = 1..)]
    model_prefix: Vec<String>,
    /// Keep these precisions
    #[arg(long, num_args = 1..)]
    precision: Vec<String>,
    /// Keep these frameworks
    #[arg(long, num_args = 1..)]
    framework: Vec<String>,
    /// Keep these runner labels
    #[arg(long, num_args = 1..)]
    runner_type: Vec<String>,
    /// The factor between the concurrencies of a range
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(i64).range(2..))]
    step_size: i64,
    /// The lowest concurrency
    #[arg(long)]
    min_conc: Option<i64>,
    /// The highest concurrency
    #[arg(long)]
    max_conc: Option<i64>,
    /// Drop single-node fixed-length rows with a higher tp
    #[arg(long)]
    max_tp: Option<i64>,
    /// Lower the ep of single-node fixed-length rows to this
    #[arg(long)]
    max_ep: Option<i64>,
    /// Keep single-node keys
    #[arg(long)]
    single_node: bool,
    /// Keep multi-node keys
    #[arg(long)]
    multi_node: bool,
}

#[derive(Debug, Args)]
pub struct TestConfig {
    #[command(flatten)]
    pub shared: Shared,
    /// Key names, with * and ?
    #[arg(long, required = true, num_args = 1..)]
    config_keys: Vec<String>,
    /// Keep these concurrencies
    #[arg(long, num_args = 1..)]
    conc: Vec<i64>,
    /// Keep the rows with these names, each of which must be one row's
    #[arg(long, num_args = 1..)]
    exp_names: Vec<String>,
}

/// Fails on the first fault, as InferenceX's scripts refuse a config with any.
pub(super) fn refuse_faults<'a>(
    keys: impl IntoIterator<Item = &'a Key<'a>>,
    runners: &'a Runners,
) -> Result<()> {
    let mut faults = runners.faults.iter().chain(keys.into_iter().flat_map(|key| key.faults));
    faults.next().map_or(Ok(()), |fault| Err(fault.clone().into()))
}

/// The keys that names and globs stand for, in the order named, each once.
pub(super) fn resolve<'a, 'b>(
    keys: &'a [Key<'a>],
    names: impl IntoIterator<Item = &'b str>,
) -> Result<Vec<&'a Key<'a>>, Diagnostic> {
    let mut found = IndexMap::new();
    for name in names {
        let mut matches = keys.iter().filter(|key: &&Key| wildcard(name, key.name)).peekable();
        if matches.peek().is_none() {
            let known = keys.iter().map(|key| key.name);
            return Err(Diagnostic::new(format!("no key matches `{name}`")).suggest(
                name,
                known,
                "`ixbuild plan` lists the keys",
            ));
        }
        found.extend(matches.map(|key| (&key.name, key)));
    }
    Ok(found.into_values().collect())
}

impl Shared {
    fn arms<'a>(&self, key: &'a Key) -> impl Iterator<Item = &'a Arm> {
        key.sweep.arms.iter().filter(|arm| {
            let any_length = self.seq_lens.is_empty() || arm.scenario != Scenario::FixedSeqLen;
            (self.scenario_type.is_empty() || self.scenario_type.contains(&arm.scenario))
                && (any_length || self.seq_lens.contains(&lengths_name(&arm.template)))
        })
    }

    /// The nodes among `candidates` to make rows for: none without a filter, and `None` if it leaves none.
    fn nodes<'a>(&self, candidates: impl Iterator<Item = &'a String>) -> Option<Vec<&'a str>> {
        let Some(filter) = self.runner_node_filter.as_ref().filter(|filter| !filter.is_empty()) else {
            return Some(Vec::new());
        };
        Some(candidates.filter(|node| node.contains(filter)).map(String::as_str).collect::<Vec<_>>())
            .filter(|nodes| !nodes.is_empty())
    }

    fn with_evals(&self, mut rows: Vec<Params>) -> Vec<Params> {
        if self.all_evals || self.evals_only && !self.trim_conc {
            rows = evals::select(&rows, self.all_evals);
        } else if !self.no_evals {
            evals::mark(&mut rows);
        }
        if self.trim_conc {
            rows = trim_marked(rows);
        }
        match () {
            () if self.smoke => smoke(rows),
            () if self.evals_only => {
                rows.into_iter().filter(|row| row["run-eval"] == true).map(evals::eval_only).collect()
            }
            () => rows,
        }
    }
}

impl FullSweep {
    pub fn rows(&self, keys: &[Key], runners: &Runners) -> Result<Vec<Params>> {
        if self.min_conc.zip(self.max_conc).is_some_and(|(least, most)| least > most) {
            return Err(Error::input("--min-conc is above --max-conc", "swap them"));
        }
        if let Some(label) = self.runner_type.iter().find(|label| !runners.labels.contains_key(*label)) {
            let diagnostic = Diagnostic::new(format!("unknown runner label `{label}`"));
            return Err(diagnostic
                .suggest(label, runners.labels.keys().map(String::as_str), "runners.yaml lists the labels")
                .into());
        }
        let named = |key: &&Key| {
            self.model_prefix.is_empty()
                || self.model_prefix.iter().any(|prefix| key.name.starts_with(prefix))
        };
        // A fault may have cost a key all of its arms, and then only its name can exclude it.
        let is_wanted = |key: &&Key| {
            key.sweep.arms.is_empty()
                || self.shared.arms(key).any(|arm| self.arm_rows(arm, runners).is_some())
        };
        let faulty = keys.iter().filter(|key| !key.faults.is_empty());
        refuse_faults(faulty.filter(named).filter(is_wanted), runners)?;
        let rows = keys.par_iter().filter(named).flat_map_iter(|key| {
            self.shared.arms(key).filter_map(|arm| self.arm_rows(arm, runners)).flatten()
        });
        Ok(self.shared.with_evals(rows.collect()))
    }

    fn arm_rows(&self, arm: &Arm, runners: &Runners) -> Option<Vec<Params>> {
        let allows =
            |values: &[String], field| values.is_empty() || values.contains(&text(&arm.template, field));
        let of_its_size = self.single_node == self.multi_node || self.multi_node == arm.is_multinode();
        let filters =
            [(&self.precision, "precision"), (&self.framework, "framework"), (&self.runner_type, "runner")];
        if !of_its_size || !filters.into_iter().all(|(values, field)| allows(values, field)) {
            return None;
        }
        let nodes = self.shared.nodes(runners.nodes(&text(&arm.template, "runner")).iter())?;
        let values = self.concurrencies(arm)?;
        if arm.is_multinode() || arm.scenario != Scenario::FixedSeqLen {
            return Some(arm.rows(&values, &nodes));
        }
        if self.max_tp.is_some_and(|most| integer(&arm.template, "tp") > Some(most))
            || self.max_ep.is_some_and(|most| most <= 0)
        {
            return None;
        }
        let mut rows = arm.rows(&values, &nodes);
        if let Some(most) = self.max_ep.filter(|&most| integer(&arm.template, "ep") > Some(most)) {
            rows.iter_mut().for_each(|row| row["ep"] = most.into());
        }
        Some(rows)
    }

    /// The bounds only filter agentic and video rows. They move the ends of a single-node range, and a fixed-length
    /// row that lies wholly above them runs at the upper bound.
    fn concurrencies(&self, arm: &Arm) -> Option<Vec<i64>> {
        let (least, most) = (self.min_conc.unwrap_or(1), self.max_conc.unwrap_or(i64::MAX));
        let mut values = arm.concurrency.values(self.step_size);
        values.retain(|&value| value >= least);
        let within: Vec<_> = values.iter().copied().filter(|&value| value <= most).collect();
        match arm.concurrency {
            _ if arm.scenario != Scenario::FixedSeqLen => Some(within),
            _ if values.is_empty() || least <= 0 || most <= 0 => None,
            Concurrency::Range(start, end) if !arm.is_multinode() => {
                Some(Concurrency::Range(start.max(least).min(most), end.min(most)).values(self.step_size))
            }
            _ if within.is_empty() => Some(vec![most]),
            _ => Some(within),
        }
    }
}

impl TestConfig {
    pub fn rows(&self, keys: &[Key], runners: &Runners) -> Result<Vec<Params>> {
        let keys = resolve(keys, self.config_keys.iter().map(String::as_str))?;
        refuse_faults(keys.iter().copied(), runners)?;
        let mut rows = Vec::new();
        for arm in keys.into_iter().flat_map(|key| self.shared.arms(key)) {
            let label = text(&arm.template, "runner");
            let candidates: indexmap::IndexSet<_> =
                [&label].into_iter().chain(runners.nodes(&label)).collect();
            let mut values = arm.concurrency.values(2);
            values.retain(|value| self.conc.is_empty() || self.conc.contains(value));
            if let Some(nodes) = self.shared.nodes(candidates.into_iter()) {
                rows.extend(arm.rows(&values, &nodes));
            }
        }
        for name in &self.exp_names {
            let count = rows.iter().filter(|row| row["exp-name"] == *name).count();
            if count != 1 {
                let message =
                    format!("`{name}` is the `exp-name` of {}", ixbuild_core::text::count(count, "row"));
                return Err(Error::input(
                    message,
                    "leave --exp-names out to see the names, and narrow them with --conc",
                ));
            }
        }
        rows.retain(|row| self.exp_names.is_empty() || self.exp_names.contains(&text(row, "exp-name")));
        Ok(self.shared.with_evals(rows))
    }
}
