//! InferenceX's rules for `fixed-seq-len` and `agentic-coding` keys, and the reading of a key by them.

use ixbuild_config::fields::{Checked, Checker, Spec, Type, optional, required};
use ixbuild_config::runners::Runners;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::job::{LOCAL, Params, Scenario, integer};
use ixbuild_core::yaml::Node;
use serde_json::{Value, json};

use super::rows::{Arm, Concurrency, Sweep};

const COUNT: Type = Type::Number(1);
const COMPONENT: Type = Type::Mapping(&[required("name", Type::Text), required("version", Type::Text)]);

const KEY: &[Spec] = &[
    required("model", Type::Text),
    required("model-prefix", Type::Text),
    required("precision", Type::Text),
    required("framework", Type::Text),
    optional("image", Type::Text),
    optional("runner", Type::Text),
    optional("multinode", Type::Flag),
    optional("disagg", Type::Flag),
    optional("router", COMPONENT),
    optional("kv-p2p-transfer", Type::Text),
    optional("scenarios", Type::Nested),
    optional("seq-len-configs", Type::Nested),
    optional("exclude", Type::Nested),
    optional("skip", Type::Nested),
];
const FIXED: &[Spec] =
    &[required("isl", COUNT), required("osl", COUNT), required("search-space", Type::Nested)];
const AGENTIC: &[Spec] = &[optional("dram-utilization", Type::Share), required("search-space", Type::Nested)];
const ROW: &[Spec] = &[
    optional("conc-start", COUNT),
    optional("conc-end", COUNT),
    optional("conc-list", Type::Counts),
    optional("spec-decoding", Type::OneOf(&["mtp", "draft_model", "none"])),
    optional("router", COMPONENT),
];
const SINGLE_NODE: &[Spec] = &[
    required("tp", COUNT),
    optional("pp", COUNT),
    optional("dcp-size", COUNT),
    optional("pcp-size", COUNT),
    optional("ep", Type::Number(0)),
    optional("dp-attn", Type::Flag),
];
const WORKER: Type = Type::Mapping(&[
    required("num-worker", Type::Number(0)),
    required("tp", Type::Number(0)),
    optional("pp", COUNT),
    optional("dcp-size", COUNT),
    optional("pcp-size", COUNT),
    required("ep", Type::Number(0)),
    required("dp-attn", Type::Flag),
    optional("hardware", Type::Text),
    optional("additional-settings", Type::Texts),
]);
const MULTI_NODE: &[Spec] =
    &[required("prefill", WORKER), required("decode", WORKER), optional("kv-p2p-transfer", Type::Text)];
const OFFLOAD: &[Spec] = &[
    optional("kv-offloading", Type::OneOf(&["none", "dram"])),
    optional(
        "kv-offload-backend",
        Type::Mapping(&[required("name", Type::Text), optional("version", Type::Text)]),
    ),
];
const EARLY_AGENTIC: &[Spec] = &[optional("duration", COUNT)];
const EARLY_OFFLOAD: &[Spec] = &[
    optional("kv-offloading", Type::Text),
    optional("offloading", Type::Text),
    optional("total-cpu-dram-gb", Type::Number(0)),
];
const NAMED_BACKEND: &[Spec] = &[optional("kv-offload-backend", Type::Text)];

/// Which rules a set of master configs was written under.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Era {
    /// Before `kv-p2p-transfer`: agentic rows had other fields, and some rules did not exist.
    Early,
    Current,
}

impl Era {
    pub fn of<'a>(mut keys: impl Iterator<Item = &'a Node>) -> Self {
        if keys.any(|key| key.get("kv-p2p-transfer").is_some()) { Self::Current } else { Self::Early }
    }

    /// What to tell someone who asks for the rows of such configs.
    pub fn warning(self) -> Option<Diagnostic> {
        let message =
            "these configs predate August 2026, whose rules for evals and agentic rows are applied to them";
        (self == Self::Early)
            .then(|| Diagnostic::new(message).hint("the generator of their own commit may print other rows"))
    }
}

impl Sweep {
    pub fn read(checker: &mut Checker, key: &Node, runners: &Runners, era: Era) -> Self {
        let listed = |name| key.get("scenarios").and_then(|scenarios| scenarios.get(name));
        let fixed = listed("fixed-seq-len").or(key.get("seq-len-configs")).map_or(&[][..], Node::items);
        let agentic = listed("agentic-coding").map_or(&[][..], Node::items);
        if fixed.is_empty() && agentic.is_empty() {
            return Self::default();
        }
        // Beside a `matrix` scenario any field is a parameter, but these scenarios still name theirs.
        let fields = checker.mapping(key, &[KEY]);
        let mut reader = Reader { checker, runners, era, key, fields, arms: Vec::new() };
        reader.check_key(!agentic.is_empty());
        fixed.iter().for_each(|group| reader.group(group, Scenario::FixedSeqLen));
        agentic.iter().for_each(|group| reader.group(group, Scenario::AgenticCoding));
        Self { arms: reader.arms }
    }
}

struct Reader<'a, 'b> {
    checker: &'a mut Checker<'b>,
    runners: &'a Runners,
    era: Era,
    key: &'a Node,
    fields: Checked,
    arms: Vec<Arm>,
}

impl Reader<'_, '_> {
    fn flag(&self, name: &str) -> bool {
        self.fields.known.get(name) == Some(&Value::Bool(true))
    }

    fn runner(&self) -> &str {
        self.fields.known.get("runner").and_then(Value::as_str).unwrap_or(LOCAL)
    }

    fn check_key(&mut self, has_agentic: bool) {
        let at = |name| self.key.get(name).unwrap_or(self.key);
        let hosted = self.runner() != LOCAL;
        if hosted && self.key.get("image").is_none_or(Node::is_null) {
            self.checker.fault(self.key, "`image` is missing", "add `image: ...`");
        }
        for name in ["disagg", "kv-p2p-transfer"] {
            if !self.flag("multinode") && self.fields.known.get(name).is_some_and(|value| value != false) {
                self.checker.fault(at(name), &format!("`{name}` needs `multinode: true`"), "remove it");
            }
        }
        if self.era == Era::Current && has_agentic && hosted && !self.runner().starts_with("cluster:") {
            let hint = "agentic points must all run on one fleet: use a `cluster:NAME` label";
            self.checker.fault(at("runner"), "the runner is no cluster", hint);
        }
        self.check_versions(self.key);
    }

    fn check_versions(&mut self, node: &Node) {
        for version in
            ["router", "kv-offload-backend"].into_iter().filter_map(|name| node.get(name)?.get("version"))
        {
            if version.text().is_some_and(|text| text.starts_with("image:")) {
                self.checker.fault(
                    version,
                    "a version names an image",
                    "give the component's own release or commit",
                );
            }
        }
    }

    fn group(&mut self, node: &Node, scenario: Scenario) {
        let tables: &[&[Spec]] = match (scenario, self.era) {
            (Scenario::FixedSeqLen, _) => &[FIXED],
            (_, Era::Current) => &[AGENTIC],
            (_, Era::Early) => &[AGENTIC, EARLY_AGENTIC],
        };
        let group = self.checker.mapping(node, tables);
        for row in node.get("search-space").map_or(&[][..], Node::items) {
            let arm = self.arm(row, &group, scenario);
            self.arms.extend(arm);
        }
    }

    /// A row of a search space, unless its faults leave too little to make jobs of.
    fn arm(&mut self, node: &Node, group: &Checked, scenario: Scenario) -> Option<Arm> {
        let (multinode, agentic) = (self.flag("multinode"), scenario == Scenario::AgenticCoding);
        let mut tables = vec![ROW, if multinode { MULTI_NODE } else { SINGLE_NODE }];
        if agentic && self.era == Era::Early {
            tables.push(EARLY_OFFLOAD);
            tables.extend(node.get("kv-offload-backend").and_then(Node::text).map(|_| NAMED_BACKEND));
        }
        if agentic {
            tables.push(OFFLOAD);
        }
        let Checked { known: row, other } = self.checker.mapping(node, &tables);
        self.check_versions(node);
        let concurrency = self.concurrency(node, &row);

        let mut template = Params::new();
        for name in ["image", "model", "model-prefix", "precision", "framework"] {
            template.extend(self.fields.known.get(name).map(|value| (name.to_owned(), value.clone())));
        }
        let mut set = |name: &str, value: Value| _ = template.insert(name.to_owned(), value);
        let or = |name: &str, default: Value| row.get(name).cloned().unwrap_or(default);
        set("runner", self.runner().into());
        let lengths =
            if agentic { None } else { Some((integer(&group.known, "isl")?, integer(&group.known, "osl")?)) };
        if let Some((isl, osl)) = lengths {
            set("isl", isl.into());
            set("osl", osl.into());
            set("max-model-len", (isl + osl + 256).into());
        }
        set("spec-decoding", or("spec-decoding", json!("none")));
        if multinode {
            let (prefill, decode) = (
                self.worker(node, row.get("prefill")?.as_object()?),
                self.worker(node, row.get("decode")?.as_object()?),
            );
            if prefill.contains_key("hardware") != decode.contains_key("hardware") {
                self.checker.fault(
                    node,
                    "only one of `prefill` and `decode` names its `hardware`",
                    "name both, or neither",
                );
            }
            set("prefill", prefill.into());
            set("decode", decode.into());
        } else {
            let topology = self.worker(node, &row);
            set("tp", row.get("tp")?.clone());
            ["pp", "dcp-size", "pcp-size"].into_iter().for_each(|name| set(name, topology[name].clone()));
            set("ep", or("ep", json!(1)));
            set("dp-attn", or("dp-attn", json!(false)));
        }
        if multinode || !agentic {
            set("disagg", self.flag("disagg").into());
        }
        if agentic {
            let dram = self.offload(node, &row, group);
            set("kv-offloading", or("kv-offloading", json!("none")));
            set("total-cpu-dram-gb", or("total-cpu-dram-gb", dram.into()));
            set("duration", group.known.get("duration").cloned().unwrap_or(json!(3600)));
            set("scenario-type", scenario.to_string().into());
        } else {
            set("run-eval", false.into());
        }
        for name in ["kv-offload-backend", "offloading", "router", "kv-p2p-transfer"] {
            match (row.get(name), self.fields.known.get(name)) {
                (Some(value), Some(_)) => {
                    self.checker.fault(
                        node,
                        &format!("`{name}` stands on both the key and a row"),
                        "keep one",
                    );
                    set(name, value.clone());
                }
                (Some(value), None) | (None, Some(value)) => set(name, value.clone()),
                (None, None) => {}
            }
        }
        if self.era == Era::Current
            && multinode
            && self.flag("disagg")
            && !template.contains_key("kv-p2p-transfer")
        {
            self.checker.fault(
                node,
                "`kv-p2p-transfer` is missing",
                "`disagg: true` needs it on the key or on every row",
            );
        }
        template.extend(
            self.fields
                .other
                .iter()
                .chain(&group.other)
                .map(|(name, value)| (name.clone(), value.clone()))
                .chain(other),
        );
        Some(Arm { scenario, template, concurrency: concurrency? })
    }

    fn concurrency(&mut self, node: &Node, row: &Params) -> Option<Concurrency> {
        let list: Vec<i64> = row.get("conc-list").map(super::rows::numbers).unwrap_or_default();
        let range = integer(row, "conc-start").zip(integer(row, "conc-end"));
        let (message, hint) = match (range, list.is_empty()) {
            (None, false) => return Some(Concurrency::List(list)),
            (Some((start, end)), true) if start <= end => return Some(Concurrency::Range(start, end)),
            (Some(_), true) => ("`conc-start` is above `conc-end`", "swap them"),
            (Some(_), false) => ("a row has both `conc-list` and a range", "keep one"),
            (None, true) => ("a row has no concurrency", "give `conc-list`, or `conc-start` and `conc-end`"),
        };
        let refused =
            |name: &&str| node.get(name).is_some_and(|value| !value.is_null()) && !row.contains_key(*name);
        if node.is_map() && !["conc-start", "conc-end", "conc-list"].iter().any(refused) {
            self.checker.fault(node, message, hint);
        }
        None
    }

    /// A server's topology with its defaults filled in.
    fn worker(&mut self, node: &Node, given: &Params) -> Params {
        let mut worker = given.clone();
        for name in ["pp", "dcp-size", "pcp-size"] {
            worker.entry(name).or_insert(json!(1));
        }
        if integer(&worker, "tp").zip(integer(&worker, "dcp-size")).is_some_and(|(tp, dcp)| tp % dcp != 0) {
            self.checker.fault(node, "`tp` is no multiple of `dcp-size`", "change one of them");
        }
        worker
    }

    /// Checks a row's KV offloading, and gives its share of the node's memory in GB.
    fn offload(&mut self, node: &Node, row: &Params, group: &Checked) -> i64 {
        let to_dram = row.get("kv-offloading").is_some_and(|mode| mode == "dram");
        if self.era == Era::Current {
            if !self.flag("multinode") && node.get("kv-offloading").is_none() {
                self.checker.fault(
                    node,
                    "`kv-offloading` is missing",
                    "add `kv-offloading: none`, or `dram`",
                );
            }
            if to_dram != node.get("kv-offload-backend").is_some_and(|backend| !backend.is_null()) {
                self.checker.fault(
                    node,
                    "`kv-offloading: dram` and `kv-offload-backend` do not stand together",
                    "give both, or neither",
                );
            }
        }
        if !to_dram || row.contains_key("total-cpu-dram-gb") {
            return 0;
        }
        self.dram_gb(row, group).unwrap_or_else(|(message, hint)| {
            // Multi-node rows got no share at all under the early rules.
            if self.era == Era::Current || !self.flag("multinode") {
                self.checker.fault(node, &message, hint);
            }
            0
        })
    }

    fn dram_gb(&self, row: &Params, group: &Checked) -> Result<i64, (String, &'static str)> {
        /// 3 TB, which InferenceX takes as the most that a node offers.
        const MOST_MIB: i64 = 2_861_022;
        const PARTS: i128 = 1_000_000_000_000;
        let share = group.known.get("dram-utilization").and_then(Value::as_f64);
        let share =
            share.ok_or(("`dram-utilization` is missing".to_owned(), "`kv-offloading: dram` needs it"))?;
        let fact = |name| {
            let missing = || {
                (
                    format!("the runner `{}` has no `{name}`", self.runner()),
                    "add it under `hardware` in runners.yaml",
                )
            };
            self.runners.fact(self.runner(), name).ok_or_else(missing)
        };
        let (mib, per_node) = (fact("available-cpu-dram-mib")?.min(MOST_MIB), fact("gpus-per-node")?);
        let prefill = row.get("prefill").and_then(Value::as_object);
        let gpus = super::rows::server_gpus(prefill.unwrap_or(row));
        let fits = match prefill {
            Some(_) => gpus > 0 && (gpus % per_node == 0 || per_node % gpus == 0),
            None => gpus <= per_node,
        };
        if !fits {
            return Err((
                format!("{gpus} GPUs do not fit nodes of {per_node}"),
                "change `tp`, `pp` or `pcp-size`",
            ));
        }
        // Whole numbers, because InferenceX computes in decimals and a float would round some shares down.
        let bytes =
            i128::from(mib << 20) * (share * PARTS as f64).round() as i128 * i128::from(gpus.min(per_node));
        Ok((bytes / i128::from(per_node) / PARTS / 1_000_000_000) as i64)
    }
}
