//! What a GitHub workflow gives the step that launches a job.

use std::sync::LazyLock;

use ixbuild_core::job::{Env, Params, is_variable_name};
use ixbuild_core::yaml::Node;
use regex::Regex;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workflow {
    /// The literal values of the workflow's `env:`.
    pub env: Env,
    pub launch: Launch,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Launch {
    /// The values of the variables that come from inputs, when the caller gives none.
    pub defaults: Env,
    /// The literal variables that the step exports before it launches.
    pub exports: Env,
    /// The step's other commands up to the launch, except those that only print or name the result.
    pub commands: Vec<String>,
    /// The text that identified the step, if the job runs the step itself. `commands` then holds its whole script.
    pub run_for: Option<String>,
    /// The variables that ixbuild does not evaluate, each with its expression or the line that writes it to `GITHUB_ENV`.
    pub computed: Env,
}

impl Workflow {
    /// The launch step is any whose `run` holds the text `launcher`.
    pub fn read(root: &Node, launcher: Option<&str>, runs_step: bool) -> Self {
        let jobs = || root.get("jobs").into_iter().flat_map(Node::fields).map(|job| &job.value);
        let code = |step: &'_ Node| {
            step.get("run")
                .and_then(Node::text)
                .map(str::to_owned)
                .filter(|run| launcher.is_some_and(|text| run.contains(text)))
        };
        let steps = || jobs().filter_map(|job| job.get("steps")).flat_map(Node::items);
        let levels = [root].into_iter().chain(jobs()).chain(steps().filter(|step| code(step).is_some()));
        let mut workflow = Self::default();
        for field in levels.filter_map(|level| level.get("env")).flat_map(Node::fields) {
            match field.value.text().unwrap_or_default() {
                text if text.contains("${{") => {
                    workflow.env.remove(&field.name);
                    match default_of(root, text) {
                        Some(value) => workflow.launch.defaults.insert(field.name.clone(), value),
                        None => workflow.launch.computed.insert(field.name.clone(), text.to_owned()),
                    };
                }
                text => _ = workflow.env.insert(field.name.clone(), text.to_owned()),
            }
        }
        let earlier =
            steps().take_while(|step| code(step).is_none()).filter_map(|step| step.get("run")?.text());
        for line in earlier.flat_map(str::lines).filter(|line| line.contains("GITHUB_ENV")) {
            let name = line.split_once('=').and_then(|(start, _)| start.rsplit([' ', '"', '\'']).next());
            workflow.launch.computed.extend(name.map(|name| (name.to_owned(), line.trim().to_owned())));
        }
        for (code, launcher) in steps().filter_map(code).zip(launcher.into_iter().cycle()) {
            if runs_step {
                let has_here_document = code.replace("<<<", "").contains("<<");
                let counts = |line: &&str| {
                    has_here_document || !line.trim_start().starts_with('#') && !line.is_empty()
                };
                workflow.launch.commands = code.lines().filter(counts).map(str::to_owned).collect();
                workflow.launch.run_for = Some(launcher.to_owned());
                break;
            }
            workflow.launch.add_step(&code, launcher);
        }
        workflow
    }
}

impl Launch {
    /// For a step that gets the job's variables, and launches nothing.
    pub fn without_script(self) -> Self {
        let commands = if self.run_for.is_some() { Vec::new() } else { self.commands };
        Self { commands, run_for: None, ..self }
    }

    /// A variable that the workflow computes from a field of this row, and that `env` lacks.
    pub fn lacking(&self, row: &Params, env: &Env) -> Option<&str> {
        let is_in_row = |rest: &str| {
            let field = rest.strip_prefix('.').or(rest.strip_prefix("['")).unwrap_or_default();
            field
                .split(|char: char| !char.is_alphanumeric() && !"_-".contains(char))
                .next()
                .is_some_and(|name| row.contains_key(name))
        };
        let reads_row = |text: &str| text.split("(inputs.config)").skip(1).any(is_in_row);
        let mut computed = self.computed.iter();
        computed.find(|(name, text)| !env.contains_key(*name) && reads_row(text)).map(|(name, _)| &**name)
    }

    fn add_step(&mut self, code: &str, launcher: &str) {
        let lines: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
        let end = lines.iter().position(|line| line.contains(launcher)).map_or(0, |at| at + 1);
        let mut guards = Vec::new();
        for line in &lines[..end] {
            let words = shlex::split(line).unwrap_or_default();
            let assignment = |word: &String| {
                word.split_once('=')
                    .filter(|(name, _)| is_variable_name(name))
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
            };
            let is_one_command = !line.contains([';', '&', '|', '`']) && !line.contains("$(");
            match words.split_first().map(|(first, rest)| (first.as_str(), rest)) {
                Some(("export", rest)) if is_one_command && !line.starts_with(' ') && !line.contains('$') => {
                    self.exports.extend(rest.iter().filter_map(assignment))
                }
                _ if line.trim().is_empty() || line.trim() == "set -x" => {}
                Some(("echo", _))
                    if is_one_command && (!line.contains('>') || line.contains("GITHUB_ENV")) => {}
                Some(("export", [only])) if is_one_command && only.starts_with("RESULT_FILENAME=") => {}
                // A condition counts only if some command in it does.
                Some(("if", _)) if line.trim_end().ends_with("then") => {
                    guards.push((self.commands.len(), line.trim()))
                }
                Some(("fi", [])) => {
                    let guard = guards.pop().filter(|&(start, _)| start < self.commands.len());
                    self.commands.extend(
                        guard.map(|(start, guard)| {
                            format!("the last {} {guard}", self.commands.len() - start)
                        }),
                    );
                }
                _ => self.commands.push(line.trim().to_owned()),
            }
        }
        self.commands.extend(guards.into_iter().map(|(_, guard)| guard.to_owned()));
    }
}

/// The value of `${{ inputs.NAME }}` or `${{ inputs.NAME && 'A' || 'B' }}` under the input's default.
fn default_of(root: &Node, expression: &str) -> Option<String> {
    static INPUT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\$\{\{\s*inputs\.([\w-]+)\s*(?:&&\s*'([^']+)'\s*\|\|\s*'([^']*)'\s*)?\}\}$")
            .expect("it is valid")
    });
    let found = INPUT.captures(expression)?;
    let default = root.get("on")?.get("workflow_call")?.get("inputs")?.get(&found[1])?.get("default")?;
    let is_set = !matches!(default.text(), None | Some("" | "false"));
    let chosen = found.get(if is_set { 2 } else { 3 }).map(|arm| arm.as_str());
    Some(chosen.or(default.text()).unwrap_or_default().to_owned())
}
