//! What the settings and a runner label mean for a job: its task, and their part of its manifest.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, MutexGuard};

use ixbuild_analysis::EntryPoint;
use ixbuild_config as config;
use ixbuild_config::settings::{Settings, Task, WorkflowEnv};
use ixbuild_config::workflow::Workflow;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{self, Choices, Env, Job, LOCAL, Step};
use ixbuild_core::manifest::{self, ManifestEntry, Part, Section};

use super::Snapshot;
use ixbuild_observe::{gpus, machine};

/// What the jobs with the same overrides and runner label share.
#[derive(Debug, PartialEq)]
pub struct Setup {
    pub task: Task,
    /// The families of the nodes that may run them.
    pub families: Vec<Option<String>>,
    /// Variables that jobs get but whose values are not hashed.
    unknown: Vec<String>,
    digests: &'static [&'static str],
    pub(super) part: Arc<Part>,
}

#[derive(Default)]
pub(super) struct Setups {
    /// By the overrides that pick a job, its step, the convention of its variables, and its label.
    all: HashMap<(Vec<usize>, Step, &'static str, String), Arc<Setup>>,
    workflows: Vec<(WorkflowEnv, Workflow)>,
}

impl Snapshot<'_> {
    pub fn setup(&self, job: &Job) -> Result<Arc<Setup>> {
        let settings = &self.config.settings;
        let key =
            (settings.picking(job), job.step, job.profile.variables.convention, job.runner().to_owned());
        if let Some(setup) = self.setups().all.get(&key) {
            return Ok(setup.clone());
        }
        let setup = Arc::new(self.setup_under(job, settings)?);
        Ok(self.setups().all.entry(key).or_insert(setup).clone())
    }

    fn setups(&self) -> MutexGuard<'_, Setups> {
        self.setups.lock().expect("no thread panics under this lock")
    }

    pub(super) fn setup_under(&self, job: &Job, settings: &Settings) -> Result<Setup> {
        let (label, variables) = (job.runner(), &job.profile.variables);
        let task = settings.task(&settings.picking(job), |source| self.workflow(source))?;
        let task = task.of_step(job.step);
        let (families, hardware) = match job.step {
            Step::Accept | Step::Process => (vec![None], Vec::new()),
            _ => (self.config.families(&self.tree, label), self.hardware_entries(job, settings)),
        };
        let passed = settings.hash_env.iter().map(|name| {
            let value = std::env::var_os(name).map(|value| Digest::of(value.as_encoded_bytes()).short(32));
            ManifestEntry::new(
                Section::Env,
                format!("{}{name}", manifest::HASHED_VARIABLE),
                value.unwrap_or("unset".to_owned()),
            )
        });
        let passed = passed.collect();
        let is_local = label == LOCAL && job.step.is_measured();
        let has_port = is_local || job.step == Step::Serve || task.serve.is_some();
        let handed_out =
            gpus::VARIABLES.into_iter().filter(|_| is_local).chain(has_port.then_some(job::PORT));
        Ok(Setup {
            families,
            unknown: settings
                .pass_env
                .iter()
                .chain(settings.hash_env.iter())
                .chain(task.unhashed_env.keys())
                .cloned()
                .chain(handed_out.map(str::to_owned))
                .collect(),
            part: Arc::new([task_entries(&task, variables.convention), hardware, passed].concat().into()),
            digests: variables.digests,
            task,
        })
    }

    pub fn workflow(&self, source: &WorkflowEnv) -> Result<Workflow> {
        let mut setups = self.setups();
        if let Some((_, env)) = setups.workflows.iter().find(|(known, _)| known == source) {
            return Ok(env.clone());
        }
        let env = match self.workspace.loader.workflow(&self.tree, source) {
            Err(Error::Input(_)) if self.is_past => Workflow::default(),
            env => env?,
        };
        setups.workflows.push((source.clone(), env.clone()));
        Ok(env)
    }

    fn hardware_entries(&self, job: &Job, settings: &Settings) -> Vec<ManifestEntry> {
        let label = job.runner();
        let hardware = |name: &str, value: &str| ManifestEntry::new(Section::Hardware, name, value);
        let facts = self
            .config
            .runners
            .hardware
            .get(label)
            .filter(|_| !self.config.preset.launch_gives_hardware(job))
            .into_iter()
            .flatten();
        let mut entries: Vec<_> = facts.map(|(name, value)| hardware(name, &job::text_of(value))).collect();
        match settings.slurm.get(label) {
            Some(arguments) => {
                entries.push(hardware("slurm", &config::sbatch::hardware_arguments(arguments).join(" ")))
            }
            None if label == LOCAL => entries
                .extend(machine::entries().into_iter().filter(|entry| machine::counts_for(job.step, entry))),
            None => {}
        }
        entries
    }
}

fn task_entries(task: &Task, convention: &str) -> Vec<ManifestEntry> {
    let setting = |name: &str, value: &str| ManifestEntry::new(Section::Setting, name, value);
    // Order only matters where a pattern takes away from those before it.
    let sorted = |list: &[String]| match list.iter().any(|pattern| pattern.starts_with('!')) {
        true => list.join("\n"),
        false => Vec::from_iter(BTreeSet::from_iter(list.iter().cloned())).join("\n"),
    };
    let mut entries = vec![
        setting("command", task.written_command.as_ref().unwrap_or(&task.command).trim()),
        setting("outputs", &sorted(&task.outputs)),
        setting("variables", convention),
    ];
    let optional = &task.optional_outputs;
    if !optional.is_empty() {
        entries.push(setting("optional-outputs", &sorted(optional)));
    }
    let commands = &task.launch.commands;
    if !commands.is_empty() {
        entries.push(setting(manifest::LAUNCH_STEP, &commands.join("\n")));
    }
    entries.extend(task.env.iter().map(|(name, value)| ManifestEntry::new(Section::Env, &**name, &**value)));
    entries
}

impl Setup {
    pub(super) fn entry_point<'a>(&'a self, env: &'a Env, choices: Choices) -> EntryPoint<'a> {
        let task = &self.task;
        EntryPoint {
            commands: task
                .reset()
                .into_iter()
                .chain([&task.command])
                .chain(&task.ready)
                .map(|code| &**code)
                .collect(),
            inputs: patterns(&task.inputs, env),
            outputs: patterns(task.foreign_outputs.iter().chain(task.all_outputs()), env),
            given: patterns(&task.given, env),
            unknown: &self.unknown,
            digests: self.digests,
            families: &self.families,
            choices,
            is_timed: task.is_timed,
            env,
        }
    }
}

/// The settings' globs with a job's variables filled in, as text.
pub fn patterns<'a>(globs: impl IntoIterator<Item = &'a String>, env: &Env) -> Vec<String> {
    let fill = |glob: &String| {
        // What follows `file.yaml:` is a selector, not a glob.
        let (path, selector) = ixbuild_analysis::recipe::split(glob);
        let escaped = |name: &str| {
            env.get(name).map(|value| {
                value
                    .chars()
                    .flat_map(|char| "*?[]{}\\".contains(char).then_some('\\').into_iter().chain([char]))
                    .collect()
            })
        };
        let mut path = config::substitute(path, escaped);
        if path.starts_with('!') && !glob.starts_with('!') {
            path.insert(0, '\\');
        }
        selector.map_or(path.clone(), |selector| {
            format!("{path}:{}", config::substitute(selector, |name| env.get(name).cloned()))
        })
    };
    globs.into_iter().map(fill).collect()
}
