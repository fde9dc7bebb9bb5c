//! `ixbuild.yaml`: how jobs run, and what analysis may assume. The comments on the fields are the
//! descriptions in the published JSON Schema.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use ixbuild_core::diagnostic::{Diagnostic, Rule, Severity, Source};
use ixbuild_core::job::{Env, Job, JobKind, Scenario, Step, Variables};
use ixbuild_core::text::List;
use ixbuild_core::tree::Tree;
use ixbuild_core::yaml::Document;
use schemars::JsonSchema;
use serde::Deserialize;

use super::steps::{Metric, NONE, Repeat, Rows, Serve, Stall, StepSettings, Stop};
use super::typed;
use super::workflow::{Launch, Workflow};

/// The settings lie at the top of the workspace, or beside the master configs.
pub const AT_TOP: &str = "ixbuild.yaml";
pub const IN_CONFIGS: &str = "configs/ixbuild.yaml";
pub const PATHS: [&str; 2] = [IN_CONFIGS, AT_TOP];

/// Where a tree has its settings, or would have them.
pub fn path(tree: &Tree) -> &'static str {
    if tree.resolve(IN_CONFIGS).node.is_some() { IN_CONFIGS } else { AT_TOP }
}

pub fn document(tree: &Tree) -> ixbuild_core::error::Result<Option<Document>> {
    let path = path(&tree.hiding(&[]));
    Ok(tree.read(path)?.map(|bytes| Document::parse(path, &bytes)).transpose()?)
}

/// Settings for ixbuild.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Bash that runs one job. The job's parameters are its environment.
    pub command: String,
    /// The benchmarks by name, each with its parameters and a `matrix` of the values to sweep.
    #[schemars(with = "BTreeMap<String, Option<BTreeMap<String, serde_json::Value>>>")]
    pub keys: ReadElsewhere,
    /// Globs of the files to store. Each must match a file that is not empty, or the job has failed. A job with none is timed.
    pub outputs: List,
    /// Globs of files to store if the job leaves them.
    pub optional_outputs: List,
    /// Globs of files that jobs depend on, on top of what analysis finds. `file.yaml:selector` and absolute paths work.
    pub inputs: List,
    /// A step before the measurement, which jobs share. They get its outputs, and depend on those.
    pub build: Option<StepSettings>,
    /// A server that starts once for the jobs that share it. Each job is still stored and reused alone.
    pub serve: Option<Serve>,
    /// A job fails if its log and files have not grown for this long, as in `30m`. It is not hashed.
    pub stall: Stall,
    /// Skips the points of a curve that lie past a limit. It is not hashed.
    pub stop: Option<Stop>,
    /// A step after the measurement. It runs on any machine, from the stored outputs, and editing it measures nothing.
    pub process: Option<StepSettings>,
    /// How many samples each job takes. It is not hashed.
    pub repeat: Repeat,
    /// The numbers that `compare`, `history` and `report` are about. The default is all that they find.
    #[schemars(with = "BTreeMap<String, Metric>")]
    pub metrics: Metrics,
    /// Where the rows of the outputs are, and what names each. The files of known programs need none.
    pub rows: Option<Rows>,
    /// Globs of files that jobs neither get nor depend on. An absolute one keeps outside files from counting.
    pub ignore: List,
    /// With `false`, a job gets only its hashed inputs, and what it reads in the workspace is not watched.
    pub observe: Option<Flag>,
    /// Variables for every job. They are hashed.
    pub env: Env,
    /// Variables passed through from the caller. Their values are never hashed or recorded.
    pub pass_env: List,
    /// Variables passed through from the caller, whose values are hashed.
    pub hash_env: List,
    /// Further `pass-env` names whose values are masked in logs and outputs. `!NAME` says that one is no secret.
    pub secrets: List,
    /// Bash that must succeed on a job's outputs before they are stored.
    pub accept: Option<String>,
    /// Bash that runs after every job, failed and cancelled ones too.
    pub cleanup: Option<String>,
    /// Changes to these settings for some jobs, applied in order.
    pub overrides: Vec<Override>,
    /// Further fields that `fixed-seq-len` and `agentic-coding` keys may have.
    pub fields: List,
    /// A command that prints the jobs as `{"KEY": [row, ...]}`. It needs the caller's consent.
    pub generator: Option<String>,
    /// Runner labels that Slurm serves, each with its `sbatch` arguments.
    pub slurm: BTreeMap<String, List>,
    /// A folder that Slurm's nodes share, for scratch folders. The default is inside the clone.
    pub scratch: Option<String>,
    /// A glob whose `*` stands for a node's name up to its `_`. It finds the launchers of unlisted labels.
    pub launchers: Option<String>,
    /// Facts about code outside the repository.
    pub analysis: Analysis,
    /// A severity for each rule of `check` that should not keep its own.
    pub severity: BTreeMap<Rule, Severity>,
    /// Results older than this, as in `30d` or `12h`, are measured again.
    pub max_age: Option<String>,
    /// Measure a whole curve again when one of its points must run.
    pub whole_curves: Flag,
    /// Treat each file edit that has landed on the base branch as deferred, for the jobs that its change did not declare.
    pub defer_landed: Flag,
    /// `env` is a preset's, which only guesses at a workflow's defaults.
    #[serde(skip)]
    pub has_preset_env: bool,
    /// `command` is a preset's.
    #[serde(skip)]
    pub has_preset_command: bool,
}

/// A field that another reader checks, so that an edit of it leaves the [`Settings`] equal.
pub type ReadElsewhere = serde::de::IgnoredAny;

pub type Metrics = IndexMap<String, Metric>;

/// Settings for the jobs that `when` picks. `inputs`, `env` and `metrics` add to what stands; the rest replace it.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Override {
    pub when: When,
    pub command: Option<String>,
    pub outputs: Option<List>,
    pub optional_outputs: Option<List>,
    pub inputs: List,
    pub env: Env,
    pub accept: Option<String>,
    pub cleanup: Option<String>,
    pub build: Option<StepSettings>,
    pub serve: Option<Serve>,
    pub stall: Option<Stall>,
    pub stop: Option<Stop>,
    pub process: Option<StepSettings>,
    pub repeat: Option<Repeat>,
    #[schemars(with = "BTreeMap<String, Metric>")]
    pub metrics: Metrics,
    pub rows: Option<Rows>,
    /// Takes the literal `env:` values of a GitHub workflow, its inputs' defaults, and its launch step.
    pub workflow_env: Option<WorkflowEnv>,
}

/// A job is picked if it meets every condition given.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    /// Key names, with `*`.
    pub key: Option<List>,
    pub kind: Option<JobKind>,
    pub scenario: Option<Scenario>,
    pub multinode: Option<Flag>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkflowEnv {
    /// The workflow's path from the top of the repository.
    pub file: String,
    /// A step whose `run` holds this text launches the job. Its `env`, and its commands up to that text, count.
    pub step: Option<String>,
    /// That step's script is run, in place of the line of `command` that holds the same text.
    pub run: Flag,
    /// Variables that only steer scheduling. Jobs get them, but their values are not hashed.
    pub unhashed: List,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Analysis {
    /// Absolute paths at which outside code mounts or copies the workspace, or with `FOLDER:PATH` one of its folders.
    pub mounts: List,
    /// Patterns of outside files that jobs source, and that set nothing a job branches on.
    pub outside_includes: List,
    /// Variables, with `*`, that hosts or outside code set, so that their values are unknown.
    pub host_env: List,
    /// Globs of YAML files that count, by value, only for a job that names them, though it copies them all.
    pub recipes: List,
    /// Globs of files among which programs choose. No text in Python, variable or folder around them makes one count.
    pub chosen: List,
    /// Workspace folders and configs, with `*`, that programs name, write in or mount, and never read whole.
    pub not_read_whole: List,
    /// For an outside program, bash that stands for its calls back into the workspace.
    pub calls: BTreeMap<String, String>,
    /// For a script that runs `eval` on a program's output, bash that stands for that output.
    pub evals: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(!try_from, transparent)]
pub struct Flag(pub bool);

impl TryFrom<String> for Flag {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        ixbuild_core::yaml::boolean(&text).map(Self).ok_or("expected `true` or `false`")
    }
}

/// The settings of one job, with its overrides applied.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Task {
    pub command: String,
    /// `command` as the settings have it, if the script of a workflow's step has taken the place of a line.
    pub written_command: Option<String>,
    pub outputs: List,
    pub optional_outputs: List,
    pub inputs: Vec<String>,
    pub env: Env,
    /// Set for the job, but left out of its fingerprint.
    pub unhashed_env: Env,
    /// What the launch step of its `workflow-env` adds.
    pub launch: Launch,
    pub accept: Option<String>,
    pub cleanup: Option<String>,
    pub build: Option<StepSettings>,
    pub serve: Option<Serve>,
    /// For a server: the bash that says whether it answers.
    pub ready: Option<String>,
    /// For a build: the folders that are carried to the next one.
    pub keep: List,
    pub stall: Stall,
    pub stop: Option<Stop>,
    pub process: Option<StepSettings>,
    /// For a measurement: it has no files to be judged by, so ixbuild times its command.
    pub is_timed: bool,
    pub repeat: usize,
    pub metrics: Metrics,
    pub rows: Option<Rows>,
    /// Globs of the files that an earlier step puts in its folder.
    pub given: Vec<String>,
    /// Globs of what the job's other steps write. A run by hand leaves such files in the work tree.
    pub foreign_outputs: Vec<String>,
}

impl Task {
    /// The globs of all that its result holds.
    pub fn all_outputs(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().chain(self.optional_outputs.iter())
    }

    /// The bash that resets the job's server before it, if there is any.
    pub fn reset(&self) -> Option<&String> {
        self.serve.as_ref().map(|serve| &serve.reset).filter(|reset| reset.trim() != NONE)
    }

    /// The task of one of a job's steps, from that of its measurement.
    pub fn of_step(self, step: Step) -> Self {
        let raw: Vec<_> = self.all_outputs().cloned().collect();
        let given = self.build.iter().flat_map(StepSettings::all_outputs).cloned().collect();
        // A build or a server lacks most of the variables that other steps name their outputs by.
        let later = raw.iter().chain(self.process.iter().flat_map(StepSettings::all_outputs));
        let foreign_outputs = later.filter(|glob| !glob.contains('$')).cloned().collect();
        let (settings, rest) = match step {
            Step::Measure => {
                let is_timed = self.outputs.is_empty()
                    && self.process.as_ref().is_none_or(|step| step.outputs.is_empty());
                return Self { given, is_timed, ..self };
            }
            Step::Build => (self.build, Self { foreign_outputs, ..Self::default() }),
            Step::Serve => {
                let Serve { command, ready, inputs, .. } = self.serve.unwrap_or_default();
                let (ready, stall, cleanup) = (Some(ready), self.stall, self.cleanup);
                let settings = StepSettings { command, inputs, ..StepSettings::default() };
                (Some(settings), Self { foreign_outputs, given, ready, stall, cleanup, ..Self::default() })
            }
            Step::Accept | Step::Process => (
                match step {
                    Step::Accept => {
                        self.accept.map(|command| StepSettings { command, ..StepSettings::default() })
                    }
                    _ => self.process,
                },
                Self {
                    launch: self.launch.without_script(),
                    foreign_outputs: raw.clone(),
                    given: raw,
                    ..Self::default()
                },
            ),
        };
        let StepSettings { command, outputs, optional_outputs, inputs, keep, .. } =
            settings.unwrap_or_default();
        let (env, unhashed_env, inputs) = (self.env, self.unhashed_env, inputs.to_vec());
        Self { command, outputs, optional_outputs, inputs, keep, env, unhashed_env, repeat: 1, ..rest }
    }

    /// A job's variables, with those of the settings and of the launch step among them.
    pub fn variables(&self, of_job: &Variables) -> Env {
        let Launch { defaults, exports, .. } = &self.launch;
        let fallbacks = of_job
            .fallbacks
            .iter()
            .map(|(name, usual)| (name.clone(), defaults.get(name).unwrap_or(usual).clone()));
        let mut env: Env = fallbacks.chain(of_job.derived.iter().cloned()).collect();
        let applies = |(name, value): &(&String, &String)| {
            self.env.contains_key(*name)
                || !(env.contains_key(*name) || of_job.omits_empty_defaults && value.is_empty())
        };
        let defaults: Vec<_> = defaults.iter().filter(applies).collect();
        env.extend(
            self.env.iter().chain(defaults).chain(exports).map(|(name, value)| (name.clone(), value.clone())),
        );
        env.extend(of_job.overrides.iter().cloned());
        env
    }
}

impl When {
    pub fn picks(&self, job: &Job) -> bool {
        self.key.as_ref().is_none_or(|keys| keys.matches(&job.key))
            && self.kind.is_none_or(|kind| kind == job.kind)
            && self.scenario.is_none_or(|scenario| scenario == job.scenario)
            && self.multinode.is_none_or(|Flag(multinode)| multinode == job.profile.is_multinode)
    }
}

impl Settings {
    /// Reads a settings file. One that gives no `command` keeps the rest of `preset`, if there is one.
    pub fn read(file: Option<Document>, preset: Option<&str>) -> Result<Self, Diagnostic> {
        let preset = preset.map(|text| Document::of(Source::new("the built-in preset", text))).transpose()?;
        let mut fields = IndexMap::new();
        let stands_alone = file.as_ref().is_some_and(|file| file.root.get("command").is_some());
        let layers: Vec<_> = preset.iter().filter(|_| !stands_alone).chain(&file).collect();
        for document in &layers {
            if let Some(duplicate) = document.duplicates.first() {
                return Err(duplicate.diagnostic());
            }
            document.fields("settings")?;
            fields.extend(typed::fields(&document.root));
        }
        let Some(&document) = layers.last() else {
            return Err(Diagnostic::new(format!("{AT_TOP} is missing")).hint("write one with `ixbuild init`"));
        };
        let settings: Self = typed::read(fields, document)?;
        super::validate::settings(&settings, document)?;
        let sets = |field| file.as_ref().is_some_and(|file| file.root.get(field).is_some());
        let has_preset_env = !stands_alone && !sets("env") && !sets("overrides");
        Ok(Self { has_preset_env, has_preset_command: !stands_alone, ..settings })
    }

    /// Whether both say the same of which files count.
    pub fn counts_files_as(&self, other: &Self) -> bool {
        let varied =
            |rule: &Override| (!rule.inputs.is_empty()).then(|| (rule.when.clone(), rule.inputs.clone()));
        (&self.inputs, &self.ignore, &self.analysis) == (&other.inputs, &other.ignore, &other.analysis)
            && self.overrides.iter().filter_map(varied).eq(other.overrides.iter().filter_map(varied))
            && self.builds().map(|build| &build.inputs).eq(other.builds().map(|build| &build.inputs))
            && self
                .servers()
                .map(|(_, serve)| &serve.inputs)
                .eq(other.servers().map(|(_, serve)| &serve.inputs))
    }

    /// Every `build` that a job could have.
    pub fn builds(&self) -> impl Iterator<Item = &StepSettings> {
        self.build.iter().chain(self.overrides.iter().flat_map(|rule| &rule.build))
    }

    /// Every `serve` that a job could have, with the field that holds it.
    pub fn servers(&self) -> impl Iterator<Item = (&'static str, &Serve)> {
        let varied = self.overrides.iter().flat_map(|rule| &rule.serve).map(|serve| ("overrides", serve));
        self.serve
            .iter()
            .map(|serve| ("serve", serve))
            .chain(varied)
            .filter(|(_, serve)| **serve != Serve::default())
    }

    /// Every `stop` that a job could have, with the field that holds it.
    pub fn stops(&self) -> impl Iterator<Item = (&'static str, &Stop)> {
        let varied = self.overrides.iter().flat_map(|rule| &rule.stop).map(|stop| ("overrides", stop));
        self.stop
            .iter()
            .map(|stop| ("stop", stop))
            .chain(varied)
            .filter(|(_, stop)| **stop != Stop::default())
    }

    /// The positions of the overrides that pick a job.
    pub fn picking(&self, job: &Job) -> Vec<usize> {
        (0..self.overrides.len()).filter(|&index| self.overrides[index].when.picks(job)).collect()
    }

    pub fn observes(&self) -> bool {
        self.observe != Some(Flag(false))
    }

    pub fn max_age(&self) -> Option<std::time::Duration> {
        humantime::parse_duration(self.max_age.as_ref()?).ok()
    }

    pub fn severity(&self, rule: Rule) -> Option<Severity> {
        self.severity.get(&rule).copied()
    }

    /// Applies the overrides with these indexes.
    pub fn task<E>(
        &self,
        picked: &[usize],
        mut workflow: impl FnMut(&WorkflowEnv) -> Result<Workflow, E>,
    ) -> Result<Task, E> {
        let mut task = Task {
            command: self.command.clone(),
            outputs: self.outputs.clone(),
            optional_outputs: self.optional_outputs.clone(),
            inputs: self.inputs.to_vec(),
            env: self.env.clone(),
            accept: self.accept.clone(),
            cleanup: self.cleanup.clone(),
            build: self.build.clone(),
            serve: self.serve.clone(),
            stall: self.stall,
            stop: self.stop.clone(),
            process: self.process.clone(),
            repeat: self.repeat.0,
            metrics: self.metrics.clone(),
            rows: self.rows.clone(),
            ..Task::default()
        };
        for rule in picked.iter().map(|&index| self.overrides[index].clone()) {
            task.command = rule.command.unwrap_or(task.command);
            task.outputs = rule.outputs.unwrap_or(task.outputs);
            task.optional_outputs = rule.optional_outputs.unwrap_or(task.optional_outputs);
            task.accept = rule.accept.or(task.accept);
            task.cleanup = rule.cleanup.or(task.cleanup);
            task.build = rule.build.or(task.build);
            task.serve = rule.serve.or(task.serve);
            task.stall = rule.stall.unwrap_or(task.stall);
            task.stop = rule.stop.or(task.stop);
            task.process = rule.process.or(task.process);
            task.repeat = rule.repeat.map_or(task.repeat, |repeat| repeat.0);
            task.metrics.extend(rule.metrics);
            task.rows = rule.rows.or(task.rows);
            task.inputs.extend(rule.inputs.iter().cloned());
            task.env.extend(rule.env);
            let Some(source) = &rule.workflow_env else { continue };
            let Workflow { env, mut launch } = workflow(source)?;
            launch.defaults.retain(|name, _| {
                !source.unhashed.matches(name) && (self.has_preset_env || !task.env.contains_key(name))
            });
            launch.exports.retain(|name, _| !source.unhashed.matches(name));
            launch.computed.retain(|name, _| !source.unhashed.matches(name));
            task.launch = launch;
            for (name, value) in env {
                if source.unhashed.matches(&name) { &mut task.unhashed_env } else { &mut task.env }
                    .insert(name, value);
            }
        }
        if let Some(text) = &task.launch.run_for {
            let script = task.launch.commands.join("\n");
            let lines = task.command.lines().map(|line| if line.contains(text) { &script } else { line });
            let command = Vec::from_iter(lines).join("\n");
            task.written_command = Some(std::mem::replace(&mut task.command, command));
        }
        task.build.take_if(|step| step.is_empty());
        task.serve.take_if(|serve| serve.command.is_empty());
        task.stop.take_if(|stop| stop.when.is_none());
        task.process.take_if(|step| step.is_empty());
        Ok(task)
    }
}
