//! A job: one run of the command, with its parameters.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;

/// The runner label of the machine that ixbuild itself runs on.
pub const LOCAL: &str = "local";
/// A job's bash stops at the first failure, as GitHub's `shell: bash` does.
pub const BASH_OPTIONS: [&str; 3] = ["-e", "-o", "pipefail"];

pub type Params = serde_json::Map<String, Value>;
pub type Env = BTreeMap<String, String>;

/// `KEY/POINT`: readable, safe as a path, and independent of images, scripts and the order of rows.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(Arc<str>);

impl JobId {
    pub fn new(key: &str, point: &str) -> Self {
        Self(format!("{}/{}", crate::text::slug(key), crate::text::slug(point)).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part after the key.
    pub fn point(&self) -> &str {
        crate::tree::path::name(&self.0)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum JobKind {
    Throughput,
    Eval,
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Scenario {
    FixedSeqLen,
    AgenticCoding,
    Matrix,
}

/// Which selection of evals a job belongs to. Throughput jobs belong to both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Both,
    /// Replaced by a wider job when all evals are asked for.
    Default,
    AllEvals,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub key: Arc<str>,
    pub kind: JobKind,
    pub scenario: Scenario,
    pub tier: Tier,
    pub params: Params,
}

impl Job {
    pub fn is_selected(&self, all_evals: bool) -> bool {
        self.tier != if all_evals { Tier::Default } else { Tier::AllEvals }
    }

    pub fn runner(&self) -> &str {
        self.params.get("runner").and_then(Value::as_str).unwrap_or(LOCAL)
    }

    pub fn image(&self) -> Option<&str> {
        self.params.get("image").and_then(Value::as_str)
    }

    pub fn is_multinode(&self) -> bool {
        self.scenario != Scenario::Matrix && self.params.contains_key("prefill")
    }

    /// The same for two jobs with the same parameters, whatever their keys are called.
    pub fn identity(&self) -> Digest {
        digest_of(&self.params, &[])
    }
}

/// A digest of parameters that ignores their order, and those named in `without`.
pub fn digest_of(params: &Params, without: &[&str]) -> Digest {
    let mut fields: Vec<_> = params.iter().filter(|(name, _)| !without.contains(&name.as_str())).collect();
    fields.sort_by_key(|&(name, _)| name);
    Digest::of_parts(
        fields
            .into_iter()
            .flat_map(|(name, value)| [name.as_bytes().to_vec(), text_of(value).as_bytes().to_vec()]),
    )
}

/// A parameter as a job sees it: text as it is, a list of scalars joined by spaces, anything else as JSON.
pub fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        Value::Array(items) if !items.iter().any(|item| item.is_array() || item.is_object()) => {
            items.iter().map(text_of).collect::<Vec<_>>().join(" ").into()
        }
        Value::Array(_) | Value::Object(_) => {
            let mut sorted = value.clone();
            sorted.sort_all_objects();
            sorted.to_string().into()
        }
        _ => value.to_string().into(),
    }
}

/// `foo-bar` becomes `FOO_BAR`.
pub fn variable_name(field: &str) -> String {
    field
        .chars()
        .map(|char| if char.is_ascii_alphanumeric() { char.to_ascii_uppercase() } else { '_' })
        .collect()
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|char: char| !char.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn integer(params: &Params, name: &str) -> Option<i64> {
    params.get(name).and_then(|value| value.as_i64().or_else(|| value.as_str()?.parse().ok()))
}
