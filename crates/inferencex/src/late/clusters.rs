//! The records under `clusters` in `runners.yaml`, and which of their facts bear on a measurement.

use std::collections::BTreeSet;

use ixbuild_config::runners::{Runners, family};
use ixbuild_core::job::{Params, integer, text_of};
use serde_json::Value;

const PREFIX: &str = "cluster:";
/// Fields that only decide when a job starts, on which of the like nodes, and from where its image is fetched.
const SCHEDULING: [&str; 4] = ["exclude", "account", "squash", "job-tag"];
const SCHEDULING_ENDINGS: [&str; 2] = ["time-limit", "timeout-s"];
/// How deep a record is taken apart, so that a message can say what changed.
const DEPTH: usize = 3;

/// The clusters that a label's nodes are in. A node that is only a family, as in `h200-cw_`, stands for any of it.
pub fn of_label<'r>(runners: &'r Runners, label: &str) -> Vec<(&'r str, &'r Params)> {
    let is_among = |node: &String, nodes: &[String]| {
        nodes.iter().any(|member| member == node || node.ends_with('_') && family(member) == family(node))
    };
    let has_node = |name: &str| {
        name == label || runners.nodes(label).iter().any(|node| is_among(node, runners.nodes(name)))
    };
    let records = runners.hardware.iter().filter(|(name, _)| has_node(name));
    records.filter_map(|(name, record)| Some((name.strip_prefix(PREFIX)?, record))).collect()
}

/// A label's GPUs per node. A label with no record takes them from the clusters with its GPU, if those agree.
pub fn gpus_per_node(runners: &Runners, label: &str) -> Option<i64> {
    fn kind(label: &str) -> Option<&str> {
        label.trim_start_matches(PREFIX).split('-').next()
    }
    runners.fact(label, "gpus-per-node").or_else(|| {
        let alike = runners.hardware.iter().filter(|(name, _)| kind(name) == kind(label));
        let mut sizes: BTreeSet<_> =
            alike.filter_map(|(_, record)| integer(record, "gpus-per-node")).collect();
        sizes.pop_first().filter(|_| sizes.is_empty())
    })
}

/// A record without what only steers scheduling, and without the staged models that `may_load` rules out.
pub fn measured_part(record: &Params, may_load: impl Fn(&str) -> bool) -> Value {
    fn prune(value: &mut Value) {
        let Value::Object(fields) = value else { return };
        let schedules = |name: &str| {
            SCHEDULING.contains(&name) || SCHEDULING_ENDINGS.iter().any(|end| name.ends_with(end))
        };
        fields.retain(|name, _| !schedules(name));
        fields.iter_mut().filter(|(name, _)| !name.ends_with("env")).for_each(|(_, field)| prune(field));
    }
    let mut record = Value::from(record.clone());
    if let Some(Value::Object(models)) = record.pointer_mut("/models/entries") {
        models.retain(|name, _| may_load(name));
    }
    prune(&mut record);
    record
}

/// Each fact as `CLUSTER a.b.c`, with its value.
pub fn facts(cluster: &str, record: &Value) -> Vec<(String, String)> {
    let (mut facts, mut pending) = (Vec::new(), vec![(Vec::new(), record)]);
    while let Some((path, value)) = pending.pop() {
        match value.as_object().filter(|_| path.len() < DEPTH) {
            Some(fields) => {
                pending.extend(fields.iter().map(|(name, field)| ([&path[..], &[&**name]].concat(), field)))
            }
            None => facts.push((format!("{cluster} {}", path.join(".")), text_of(value).into_owned())),
        }
    }
    facts
}

/// Adds each name and text in a record, on a line of its own.
pub fn write_texts(value: &Value, out: &mut String) {
    match value {
        Value::String(text) => out.extend([text, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| write_texts(item, out)),
        Value::Object(fields) => {
            for (name, field) in fields {
                out.extend([name, "\n"]);
                write_texts(field, out);
            }
        }
        _ => {}
    }
}
