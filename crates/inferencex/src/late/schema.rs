//! The fields and rules that the late layout adds to a key.

use std::sync::LazyLock;

use ixbuild_config::fields::{Checked, Spec, Type, optional, required};
use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::job::{Params, Scenario, integer};
use ixbuild_core::tree::path;
use ixbuild_core::yaml::Node;
use serde_json::{Value, json};

use super::{MULTI_NODE_RECIPES, SINGLE_NODE_RECIPES, clusters, recipes};
use crate::rows::{self, Arm, Concurrency, text};
use crate::schema::{self, COUNT, Reader, WORKER, worker_fields};

pub const KEY: &[Spec] = &[required("srt-recipe-dir", Type::Text)];
pub const ROW: &[Spec] = &[required("srt-recipe", Type::Text), optional("cpu-power", Type::Flag)];
/// This field belongs on a multi-node group of fixed lengths, or on an agentic row.
pub const REQUIRE_POWER: &[Spec] = &[optional("require-power", Type::Flag)];
pub const MULTI_NODE: &[Spec] = &[
    optional("prefill", WORKER),
    optional("decode", WORKER),
    optional("worker", Type::Mapping(&worker_fields(optional("num-worker", COUNT)))),
    optional("num-nodes", COUNT),
    optional("eval-srt-recipe", Type::Text),
    optional("power", Type::Flag),
    optional("kv-p2p-transfer", Type::Text),
];
const VIDEO: &[Spec] =
    &[required("spec", Type::Text), required("set", Type::Text), required("search-space", Type::Nested)];
const VIDEO_ROW: &[Spec] =
    &[required("gpus", COUNT), required("conc-list", Type::Counts), required("srt-recipe", Type::Text)];

/// Names that mean something somewhere in a key or a row. In any other place they are mistakes, not new fields.
pub static RESERVED: LazyLock<Vec<&str>> = LazyLock::new(|| {
    const DERIVED: &str = "conc exp-name max-model-len node-count decode-cpu-dram-gb scenario-type run-eval \
        eval-only eval-conc eval-all-concs eval-framework eval-suite recipe-fingerprint";
    let tables = [KEY, ROW, REQUIRE_POWER, MULTI_NODE, VIDEO, VIDEO_ROW].into_iter().chain(schema::TABLES);
    tables.flatten().map(|spec| spec.name).chain(DERIVED.split_whitespace()).collect()
});

impl Reader<'_, '_> {
    /// A row of a key without `disagg` has one `worker`. It becomes `prefill`, beside a `decode` with no workers.
    pub(crate) fn pair_workers(&mut self, node: &Node, row: &mut Params) {
        let (needed, refused) = (["prefill", "decode"], ["worker", "num-nodes"]);
        let (needed, refused) = if self.flag("disagg") { (needed, refused) } else { (refused, needed) };
        let hint = format!("with `disagg: {}`, a row has `{}`", self.flag("disagg"), needed.join("` and `"));
        if let Some(name) = refused.into_iter().find(|name| node.get(name).is_some()) {
            self.checker.fault(node, &format!("`{name}` is out of place"), &hint);
        } else if let Some(name) = needed.into_iter().find(|name| node.get(name).is_none_or(Node::is_null)) {
            self.checker.fault(node, &format!("`{name}` is missing"), &hint);
        }
        if let Some(Value::Object(mut worker)) = row.shift_remove("worker") {
            worker.entry("num-worker").or_insert(json!(1));
            row.insert("prefill".to_owned(), worker.clone().into());
            worker.shift_remove("additional-settings");
            worker.insert("num-worker".to_owned(), json!(0));
            row.insert("decode".to_owned(), worker.into());
        }
    }

    /// Adds a row's recipes, power flags and nodes to the template that the August layout's rules have made.
    pub(crate) fn complete(&mut self, node: &Node, row: &Params, group: &Checked, template: &mut Params) {
        self.add_recipes(node, row, template);
        for name in ["power", "cpu-power", "require-power"] {
            if row.get(name).or(group.known.get(name)) == Some(&Value::Bool(true)) {
                template.insert(name.to_owned(), true.into());
            }
        }
        let (has, is_fixed) =
            (|name| template.contains_key(name), rows::scenario(template) == Scenario::FixedSeqLen);
        let mut concurrencies = row.get("conc-list").map(rows::numbers).unwrap_or_default();
        concurrencies.sort_unstable();
        let rules = [
            (
                concurrencies.windows(2).any(|pair| pair[0] == pair[1]),
                "`conc-list` repeats a value",
                "list each once",
            ),
            (
                has("cpu-power") && !has("power") && (has("prefill") || !is_fixed),
                "`cpu-power` needs `power`",
                "remove it",
            ),
            (
                has("require-power") && is_fixed && rows::lengths_name(template) != "8k1k",
                "`require-power` stands on other lengths than 8k1k",
                "remove it",
            ),
        ];
        for (_, message, hint) in rules.into_iter().filter(|(is_broken, ..)| *is_broken) {
            self.checker.fault(node, message, hint);
        }
        rows::workers(template).for_each(|(role, worker)| self.check_worker(node, role, worker));
        let Some(Value::Object(decode)) = template.get("decode") else { return };
        let to_dram = self.flag("disagg") && text(template, "kv-offloading") == "dram";
        let dram = self.dram_gb(decode, true, group).ok().filter(|&share| to_dram && share > 0);
        template.extend(dram.map(|share| ("decode-cpu-dram-gb".to_owned(), share.into())));
        match integer(row, "num-nodes").or_else(|| self.node_count(template)) {
            Some(nodes) => _ = template.insert("node-count".to_owned(), nodes.into()),
            None => self.checker.fault(
                node,
                "a row's nodes cannot be counted",
                "give its cluster `gpus-per-node`",
            ),
        }
    }

    fn check_worker(&mut self, node: &Node, role: &str, worker: &Params) {
        let is_split = |name| integer(worker, name).is_some_and(|size| size != 1);
        let is_otherwise_split = ["tp", "ep", "pp", "dcp-size", "pcp-size"].into_iter().any(is_split);
        if is_split("dwdp-size")
            && (role != "prefill" || is_otherwise_split || text(worker, "dp-attn") == "true")
        {
            let hint = "it is for a `prefill` with no other parallelism";
            self.checker.fault(node, "`dwdp-size` is out of place", hint);
        }
        if rows::settings(worker).any(|(name, _)| matches!(name, "CONFIG_FILE" | "EVAL_CONFIG_FILE")) {
            self.checker.fault(
                node,
                "`additional-settings` names a recipe",
                "use `srt-recipe` or `eval-srt-recipe`",
            );
        }
    }

    /// Adds a row's recipes as paths from the workspace, and checks that each file and variant exists.
    fn add_recipes(&mut self, node: &Node, row: &Params, template: &mut Params) {
        let home = if self.flag("multinode") { MULTI_NODE_RECIPES } else { SINGLE_NODE_RECIPES };
        let Some(folder) = self.fields.known.get("srt-recipe-dir").and_then(Value::as_str) else { return };
        let folder = path::join(home, folder);
        for name in ["srt-recipe", "eval-srt-recipe"].into_iter().filter(|name| row.contains_key(*name)) {
            let reference = path::join(&folder, &text(row, name));
            let file = recipes::split(&reference).0;
            let found = match file.split('/').any(|name| matches!(name, "" | "." | "..")) {
                true => Err(Diagnostic::new(format!("{file} is no plain path"))
                    .hint("drop `.`, `..` and extra slashes")),
                false => self.sources.recipes.read(self.sources.tree, file),
            };
            if let Err(fault) = found.and_then(|recipe| recipe.select(&reference).map(drop)) {
                let place = self.checker.document.at(node.get(name).unwrap_or(node));
                self.checker.report(Diagnostic { span: fault.span.clone().or(Some(place)), ..fault });
            }
            template.insert(name.to_owned(), reference.into());
        }
    }

    /// A row's nodes: as its recipe states them or, failing that, from its workers' settings and GPUs.
    fn node_count(&self, row: &Params) -> Option<i64> {
        let reference = text(row, "srt-recipe");
        let (file, selector) = recipes::split(&reference);
        let stated = || {
            let recipe = self.sources.recipes.read(self.sources.tree, file).ok()?;
            let variant = recipe.select(&reference).ok()?[0];
            recipes::node_count(&variant.value)
                .filter(|_| variant.selector == selector && !selector.ends_with(']'))
        };
        let of_role = |(role, worker): (&str, &Params)| {
            let setting = format!("{}_NODES", role.to_uppercase());
            let stated = rows::settings(worker).find(|(name, _)| *name == setting);
            stated.and_then(|(_, nodes)| nodes.parse::<u32>().ok().map(i64::from)).or_else(|| {
                let label = worker.get("hardware").and_then(Value::as_str).unwrap_or(self.runner());
                let per_node = clusters::gpus_per_node(self.sources.runners, label)?;
                Some(rows::role_gpus(worker).saturating_add(per_node - 1) / per_node)
            })
        };
        stated().or_else(|| {
            rows::workers(row).map(of_role).try_fold(0, |sum: i64, nodes| sum.checked_add(nodes?))
        })
    }

    /// Reads a `video-generation` group. One job serves all of a row's concurrencies in turn.
    pub(crate) fn video_group(&mut self, node: &Node) {
        let group = self.checker.mapping(node, &[VIDEO]);
        let (spec, tree) = (text(&group.known, "spec"), self.sources.tree);
        if self.flag("multinode") {
            self.checker.fault(
                node,
                "`video-generation` stands with `multinode: true`",
                "it runs on one node",
            );
        }
        let file = format!("../video-generation/specs/{spec}");
        if let Some(named) = node.get("spec").filter(|_| spec.contains('/') || tree.version(&file).is_none())
        {
            let diagnostic = Diagnostic::new(format!("{file} does not exist")).under(Rule::MissingFile);
            self.checker
                .report(diagnostic.at(self.checker.document.at(named)).hint("name a file of that folder"));
        }
        for line in node.get("search-space").map_or(&[][..], Node::items) {
            let Checked { known: row, other } = self.checker.mapping(line, &[VIDEO_ROW]);
            let mut template = self.key_fields();
            self.add_recipes(line, &row, &mut template);
            let fixed = json!({
                "spec-decoding": "none", "disagg": false, "dp-attn": false, "run-eval": false,
                "scenario-type": Scenario::VideoGeneration, "gpus": row.get("gpus"),
            });
            template.extend(fixed.as_object().expect("it is one").clone());
            template.extend(group.known.clone());
            self.pass_on(&group, other, &mut template);
            let concurrency = Concurrency::List(row.get("conc-list").map(rows::numbers).unwrap_or_default());
            self.arms.push(Arm { scenario: Scenario::VideoGeneration, template, concurrency });
        }
    }
}
