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

/// The variable that tells a job, or a server and its jobs, which port to use.
pub const PORT: &str = "PORT";

pub type Params = serde_json::Map<String, Value>;
pub type Env = BTreeMap<String, String>;

/// `KEY/POINT`: readable, safe as a path, and independent of images, scripts and the order of rows.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(Arc<str>);

impl JobId {
    pub fn new(key: &str, point: &str) -> Self {
        Self(format!("{}/{}", crate::text::slug(key), crate::text::slug(point)).into())
    }

    /// The id of a step that jobs share, as in `build:POINT`. No key's name holds a colon once it is in an id.
    pub fn of_shared(step: Step, point: &str) -> Self {
        Self(format!("{step}:{}", crate::text::slug(point)).into())
    }

    /// The id of a step that follows this measurement, as in `KEY/POINT:process`.
    pub fn of_step(&self, step: Step) -> Self {
        Self(format!("{self}:{step}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether a name or glob stands for this job of that key.
    pub fn is_named(&self, key: &str, name: &str) -> bool {
        crate::text::wildcard(name, key) || crate::text::wildcard(name, &self.0)
    }

    /// The part after the key.
    pub fn point(&self) -> &str {
        crate::tree::path::name(&self.0)
    }
}

/// From an id as it is shown.
impl From<&str> for JobId {
    fn from(id: &str) -> Self {
        Self(id.into())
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
    VideoGeneration,
    Matrix,
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    Build,
    /// A server that stays up while several jobs measure it.
    Serve,
    #[default]
    Measure,
    /// A run of `accept` on stored outputs, after `accept` was edited.
    Accept,
    Process,
}

impl Step {
    pub fn is_measurement(&self) -> bool {
        *self == Self::Measure
    }

    /// Whether it runs while the clock does, and so holds the job's GPUs and port.
    pub fn is_measured(self) -> bool {
        matches!(self, Self::Serve | Self::Measure)
    }

    /// Whether it works on a measurement's stored outputs. Such a step runs on any machine.
    pub fn follows_measurement(self) -> bool {
        matches!(self, Self::Accept | Self::Process)
    }
}

/// Which selection of evals a job belongs to. Throughput jobs belong to both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Both,
    /// Replaced by a wider job when all evals are asked for.
    Default,
    AllEvals,
}

/// How a job's parameters become variables. The settings' `env` and a workflow's launch step come in between.
#[derive(Debug, Clone, Default)]
pub struct Variables {
    /// The name of the rules that made them. It is hashed.
    pub convention: &'static str,
    /// A workflow input's default replaces these.
    pub fallbacks: Vec<(String, String)>,
    /// The settings replace these.
    pub derived: Vec<(String, String)>,
    /// Nothing replaces these.
    pub overrides: Vec<(String, String)>,
    /// An input that is empty by default is left unset.
    pub omits_empty_defaults: bool,
    /// Those that are hashes of the others.
    pub digests: &'static [&'static str],
}

/// What a job's launcher will choose by its parameters, where analysis cannot tell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Choices {
    /// Further `inputs`.
    pub inputs: Vec<String>,
    /// Settings from elsewhere, as text. The files that they name count.
    pub text: String,
    /// What its folder must hold, though the content does not count.
    pub present: Vec<String>,
    /// Globs of files in the rest of the repository. Those that add start with `../`.
    pub outside: Vec<String>,
}

/// A job before it has an id.
#[derive(Debug)]
pub struct Point {
    pub name: String,
    pub kind: JobKind,
    pub scenario: Scenario,
    pub tier: Tier,
    pub params: Params,
}

#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub key: Arc<str>,
    pub kind: JobKind,
    pub scenario: Scenario,
    pub tier: Tier,
    /// The configs list measurements. The jobs of the other steps are made from those.
    pub step: Step,
    pub params: Params,
    pub profile: Profile,
}

/// What follows from a job's parameters. Expansion works it out, so that no later stage has to know their meaning.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    pub variables: Variables,
    /// It is plotted and published together with the other jobs of this curve.
    pub curve: String,
    /// Curves that agree on this can be drawn on one chart.
    pub chart: String,
    /// The GPUs that it holds while it runs, and its nodes if it names them.
    pub gpus: i64,
    pub nodes: Option<i64>,
    pub is_multinode: bool,
    /// The parameters that are mappings of further parameters.
    pub groups: &'static [&'static str],
    /// How long it measures for, if it says.
    pub stated_seconds: Option<f64>,
    /// Orders like jobs from the lightest to the heaviest.
    pub load: i64,
    pub model: Option<String>,
    /// What an entry's `eval-min-prefill-ep` is held against.
    pub prefill_ep: Option<i64>,
}

impl Job {
    pub fn is_selected(&self, all_evals: bool) -> bool {
        self.tier != if all_evals { Tier::Default } else { Tier::AllEvals }
    }

    /// The job's runner label. A step that follows the measurement runs on this machine.
    pub fn runner(&self) -> &str {
        self.params
            .get("runner")
            .and_then(Value::as_str)
            .filter(|_| !self.step.follows_measurement())
            .unwrap_or(LOCAL)
    }

    pub fn image(&self) -> Option<&str> {
        self.params.get("image").and_then(Value::as_str)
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
