//! InferenceX's rules for `fixed-seq-len` and `agentic-coding` keys, and the reading of a key by them. Those that the
//! late layout adds are in [`late`].

use ixbuild_config::fields::{Checked, Checker, Spec, Type, optional, required};
use ixbuild_core::job::{LOCAL, Params, Scenario, integer};
use ixbuild_core::yaml::Node;
use serde_json::{Value, json};

use super::late::schema as late;
use super::rows::{Arm, Concurrency, Sweep};
use super::{Layout, Sources};

pub const COUNT: Type = Type::Number(1);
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
pub const fn worker_fields(count: Spec) -> [Spec; 10] {
    [
        count,
        required("tp", Type::Number(0)),
        optional("pp", COUNT),
        optional("dcp-size", COUNT),
        optional("pcp-size", COUNT),
        optional("dwdp-size", COUNT),
        required("ep", Type::Number(0)),
        required("dp-attn", Type::Flag),
        optional("hardware", Type::Text),
        optional("additional-settings", Type::Texts),
    ]
}
const WORKER_FIELDS: &[Spec] = &worker_fields(required("num-worker", Type::Number(0)));
pub const WORKER: Type = Type::Mapping(WORKER_FIELDS);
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

pub const TABLES: [&[Spec]; 9] =
    [KEY, FIXED, AGENTIC, ROW, SINGLE_NODE, WORKER_FIELDS, OFFLOAD, EARLY_AGENTIC, EARLY_OFFLOAD];

impl Sweep {
    pub fn read(checker: &mut Checker, key: &Node, sources: Sources) -> Self {
        let listed = |name| key.get("scenarios").and_then(|scenarios| scenarios.get(name));
        let fixed = listed("fixed-seq-len").or(key.get("seq-len-configs")).map_or(&[][..], Node::items);
        let [agentic, video] =
            ["agentic-coding", "video-generation"].map(|name| listed(name).map_or(&[][..], Node::items));
        let is_late = sources.layout == Layout::Late;
        if let Some(group) = video.first().filter(|_| !is_late) {
            checker.fault(group, "`video-generation` has no launcher", "it needs InferenceX's `infx/launch`");
        }
        if fixed.is_empty() && agentic.is_empty() && (video.is_empty() || !is_late) {
            return Self::default();
        }
        // The late generator gains fields from week to week, and they are passed on.
        checker.reserved = is_late.then(|| &late::RESERVED[..]);
        // Beside a `matrix` scenario any field is a parameter, but these scenarios still name theirs.
        let fields = checker.mapping(key, &[KEY, if is_late { late::KEY } else { &[] }]);
        let mut reader = Reader { checker, sources, key, fields, arms: Vec::new() };
        reader.check_key(!agentic.is_empty() || !video.is_empty());
        fixed.iter().for_each(|group| reader.group(group, Scenario::FixedSeqLen));
        agentic.iter().for_each(|group| reader.group(group, Scenario::AgenticCoding));
        video.iter().filter(|_| is_late).for_each(|group| reader.video_group(group));
        Self { arms: reader.arms }
    }
}

pub struct Reader<'a, 'b> {
    pub checker: &'a mut Checker<'b>,
    pub sources: Sources<'a>,
    key: &'a Node,
    pub fields: Checked,
    pub(crate) arms: Vec<Arm>,
}

impl Reader<'_, '_> {
    fn is_early(&self) -> bool {
        self.sources.layout == Layout::Early
    }

    /// What every row takes from the key.
    pub fn key_fields(&self) -> Params {
        let given = |name: &str| Some((name.to_owned(), self.fields.known.get(name)?.clone()));
        let given =
            ["image", "model", "model-prefix", "precision", "framework"].into_iter().filter_map(given);
        given.chain([("runner".to_owned(), self.runner().into())]).collect()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.fields.known.get(name) == Some(&Value::Bool(true))
    }

    pub fn runner(&self) -> &str {
        self.fields.known.get("runner").and_then(Value::as_str).unwrap_or(LOCAL)
    }

    fn check_key(&mut self, needs_cluster: bool) {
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
        if !self.is_early() && needs_cluster && hosted && !self.runner().starts_with("cluster:") {
            let hint = "agentic and video points must all run on one fleet: use a `cluster:NAME` label";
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
        let tables: &[&[Spec]] = match (scenario, self.sources.layout) {
            (Scenario::FixedSeqLen, Layout::Late) if self.flag("multinode") => &[FIXED, late::REQUIRE_POWER],
            (Scenario::FixedSeqLen, _) => &[FIXED],
            (_, Layout::Early) => &[AGENTIC, EARLY_AGENTIC],
            _ => &[AGENTIC],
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
        let is_late = self.sources.layout == Layout::Late;
        let workers = if is_late { late::MULTI_NODE } else { MULTI_NODE };
        let mut tables = vec![ROW, if multinode { workers } else { SINGLE_NODE }];
        if is_late {
            tables.extend([late::ROW].into_iter().chain(agentic.then_some(late::REQUIRE_POWER)));
        }
        if agentic && self.is_early() {
            tables.push(EARLY_OFFLOAD);
            tables.extend(node.get("kv-offload-backend").and_then(Node::text).map(|_| NAMED_BACKEND));
        }
        if agentic {
            tables.push(OFFLOAD);
        }
        let Checked { known: mut row, other } = self.checker.mapping(node, &tables);
        if is_late && multinode && node.is_map() {
            self.pair_workers(node, &mut row);
        }
        self.check_versions(node);
        let concurrency = self.concurrency(node, &row);

        let mut template = self.key_fields();
        let mut set = |name: &str, value: Value| _ = template.insert(name.to_owned(), value);
        let or = |name: &str, default: Value| row.get(name).cloned().unwrap_or(default);
        if !agentic {
            let (isl, osl) = (integer(&group.known, "isl")?, integer(&group.known, "osl")?);
            set("isl", isl.into());
            set("osl", osl.into());
            set("max-model-len", (isl + osl + 256).into());
        }
        set("spec-decoding", or("spec-decoding", json!("none")));
        if multinode {
            let prefill = self.worker(node, row.get("prefill")?.as_object()?);
            let decode = self.worker(node, row.get("decode")?.as_object()?);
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
            if row.contains_key(name) && self.fields.known.contains_key(name) {
                self.checker.fault(node, &format!("`{name}` stands on both the key and a row"), "keep one");
            }
            if let Some(value) = row.get(name).or(self.fields.known.get(name)) {
                set(name, value.clone());
            }
        }
        if !self.is_early() && multinode && self.flag("disagg") && !template.contains_key("kv-p2p-transfer") {
            self.checker.fault(
                node,
                "`kv-p2p-transfer` is missing",
                "`disagg: true` needs it on the key or on every row",
            );
        }
        if is_late {
            self.complete(node, &row, group, &mut template);
        }
        self.pass_on(group, other, &mut template);
        Some(Arm { scenario, template, concurrency: concurrency? })
    }

    /// Adds the fields that no rule names: the key's, the group's, and then the row's.
    pub fn pass_on(&self, group: &Checked, of_row: Params, template: &mut Params) {
        template.extend([self.fields.other.clone(), group.other.clone(), of_row].into_iter().flatten());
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
        if !self.is_early() {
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
        let prefill = row.get("prefill").and_then(Value::as_object);
        self.dram_gb(prefill.unwrap_or(row), prefill.is_some(), group).unwrap_or_else(|(message, hint)| {
            // Multi-node rows got no share at all under the early rules.
            if !self.is_early() || !self.flag("multinode") {
                self.checker.fault(node, &message, hint);
            }
            0
        })
    }

    /// A server's share of its node's memory in GB, or a message and a hint. A worker may span several nodes.
    pub fn dram_gb(
        &self,
        server: &Params,
        is_worker: bool,
        group: &Checked,
    ) -> Result<i64, (String, &'static str)> {
        /// 3 TB, which InferenceX takes as the most that a node offers.
        const MOST_MIB: i64 = 2_861_022;
        const PARTS: i128 = 1_000_000_000_000;
        let share = group.known.get("dram-utilization").and_then(Value::as_f64);
        let share =
            share.ok_or(("`dram-utilization` is missing".to_owned(), "`kv-offloading: dram` needs it"))?;
        let fact = |name| {
            let missing = || format!("the runner `{}` has no `{name}`", self.runner());
            let fact = self.sources.runners.fact(self.runner(), name);
            fact.ok_or_else(|| (missing(), "add it to that label's record in runners.yaml"))
        };
        let (mib, per_node) = (fact("available-cpu-dram-mib")?.min(MOST_MIB), fact("gpus-per-node")?);
        let gpus = super::rows::server_gpus(server);
        let fits = match is_worker {
            true => gpus > 0 && (gpus % per_node == 0 || per_node % gpus == 0),
            false => gpus <= per_node,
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
