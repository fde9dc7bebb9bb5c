//! The points that a key leaves out: for good with `exclude`, or for a stated reason with `skip`.

use ixbuild_config::fields::Checker;
use ixbuild_core::job::{self, Params};
use ixbuild_core::rows::flat;
use ixbuild_core::yaml::{Field, Kind, Node};
use serde_json::Value;

pub const EXCLUDE: &str = "exclude";
pub const SKIP: &str = "skip";

/// A rule that matches a point if, for each parameter that it names, the point has one of the listed values.
#[derive(Debug)]
pub struct Exclusion {
    values: Vec<(String, Vec<Value>)>,
    /// Why the points are skipped, unless they are excluded.
    pub reason: Option<String>,
}

impl Exclusion {
    pub fn matches(&self, params: &Params) -> bool {
        let nested = flat(params);
        self.values.iter().all(|(name, values)| {
            let actual = params.get(name).or_else(|| nested.get(name)).map(job::text_of);
            actual.is_some_and(|actual| values.iter().any(|value| job::text_of(value) == actual))
        })
    }
}

/// The values that a field of a `matrix` item or of an exclusion lists.
pub fn values_of(field: &Field) -> Vec<Value> {
    match &field.value.kind {
        Kind::List(values) => values.iter().map(Node::value_for_job).collect(),
        _ => vec![field.value.value_for_job()],
    }
}

fn reason(checker: &mut Checker, mapping: &Node) -> Option<String> {
    let node = mapping.get(SKIP)?;
    let is_words = |text: &&str| {
        text.contains(char::is_alphabetic) && ixbuild_core::yaml::boolean(text).is_none() && !node.is_null()
    };
    let reason = node.text().filter(is_words);
    if reason.is_none() {
        let hint =
            "say why the points are broken, as in `skip: runs out of memory`; a parameter needs another name";
        checker.fault(node, "`skip` gives no reason", hint);
    }
    reason.map(|text| text.trim().to_owned())
}

/// A key's `exclude` and `skip`, and the `skip` of its `matrix` items. `names` gives the names of its parameters.
pub fn read(
    checker: &mut Checker,
    key: &Node,
    items: &[Node],
    names: impl Fn() -> Vec<String>,
) -> Vec<Exclusion> {
    let values = |mapping: &Node| {
        let fields = mapping.fields().iter().filter(|field| field.name != SKIP);
        fields.map(|field| (field.name.clone(), values_of(field))).collect()
    };
    let mut all = Vec::new();
    if let Some(listed) = key.get(EXCLUDE).filter(|node| !node.is_null()) {
        let is_list = matches!(listed.kind, Kind::List(_));
        let names = names();
        for rule in if is_list { listed.items() } else { std::slice::from_ref(listed) } {
            if rule.fields().iter().all(|field| field.name == SKIP) {
                let hint = "write it like `exclude: [{ level: 2 }]`; a parameter needs another name";
                checker.fault(rule, "`exclude` names no parameter", hint);
                continue;
            }
            for field in
                rule.fields().iter().filter(|field| field.name != SKIP && !names.contains(&field.name))
            {
                let message = format!("`exclude` names `{}`, which is no parameter", field.name);
                let diagnostic = checker.diagnostic(checker.document.at_name(field), &message);
                let known = names.iter().map(String::as_str);
                checker.report(diagnostic.suggest(&field.name, known, "remove it"));
            }
            all.push(Exclusion { values: values(rule), reason: reason(checker, rule) });
        }
    }
    for item in items {
        let skipped = reason(checker, item);
        all.extend(skipped.map(|reason| Exclusion { values: values(item), reason: Some(reason) }));
    }
    all.extend(reason(checker, key).map(|reason| Exclusion { values: Vec::new(), reason: Some(reason) }));
    all
}
