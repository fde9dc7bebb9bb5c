//! Mistakes in the settings that would only show after a job has been paid for.

use std::collections::HashSet;
use std::process::{Command, Stdio};
use std::sync::Arc;

use indexmap::IndexSet;
use ixbuild_config::settings::Task;
use ixbuild_config::steps::Stop;
use ixbuild_config::{self as config, sbatch};
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{self, Env, Job, LOCAL, Step};
use ixbuild_core::rows::number;
use ixbuild_core::text::count;
use ixbuild_core::tree::path;

use crate::{FINGERPRINT_DIGITS, Options};
use ixbuild_plan::{Action, Plan};
use ixbuild_sweep::snapshot::{Resolved, Snapshot};

/// Refuses to book other machines unasked, and to run anything but what was planned elsewhere.
pub fn check_selection(plan: &Plan, options: &Options) -> Result<()> {
    if !options.fleet
        && !options.step.is_some_and(Step::follows_measurement)
        && plan.count(Action::Run) > 0
        && plan.items.iter().all(|item| item.job.runner() != LOCAL)
    {
        let message = format!("this would book {} on other machines", count(plan.count(Action::Run), "job"));
        return Err(Error::input(message, "name keys or jobs, or pass --base REV or --all"));
    }
    let Some(planned) = &options.expect else { return Ok(()) };
    let head = &plan.revisions.head;
    // A group that is run again may by now have points that are known to be past their limit.
    let skipped = plan.skipped.iter().filter_map(|skipped| head.counterpart(&skipped.job));
    let all = plan.items.iter().map(|item| &item.resolved).chain(skipped.map(|job| head.resolved(job)));
    let found = crate::expected(all.map(|resolved| resolved.fingerprint));
    if planned.len() >= FINGERPRINT_DIGITS && found.to_string().starts_with(planned) {
        return Ok(());
    }
    let jobs = match &plan.items[..] {
        [item] => format!("{} has", item.job.id),
        items => format!("the {} that are selected have", count(items.len(), "job")),
    };
    Err(Error::input(
        format!("{jobs} the fingerprint {found}, not the planned {planned}"),
        "check out the commit that was planned, with the same ixbuild; a `local` job must be planned where it runs",
    ))
}

/// Checks the settings of the steps that are about to run.
pub fn check(head: &Snapshot, steps: &[(Arc<Job>, Arc<Resolved>)], caller: &Env) -> Result<()> {
    if let Some(fault) = steps.iter().find_map(|(_, resolved)| resolved.blockers.first()) {
        return Err(fault.clone().into());
    }
    for (job, resolved) in steps.iter().filter(|(job, _)| job.step == Step::Measure) {
        let pinned = job.image().filter(|image| head.config.pins.images.contains_key(*image));
        pinned.map_or(Ok(()), |image| head.check_pin(image, resolved))?;
    }
    check_parameter_names(head)?;
    let (mut setups, mut codes) = (HashSet::new(), HashSet::new());
    for (job, resolved) in steps.iter().filter(|(_, resolved)| setups.insert(Arc::as_ptr(&resolved.setup))) {
        let (setup, task) = (&resolved.setup, &resolved.setup.task);
        let command = match job.step {
            Step::Measure => "command".to_owned(),
            Step::Accept => "accept".to_owned(),
            step => format!("{step}.command"),
        };
        let steps = [
            (&*command, Some(&task.command)),
            ("serve.ready", task.ready.as_ref()),
            ("serve.reset", task.reset()),
            ("accept", task.accept.as_ref()),
            ("cleanup", task.cleanup.as_ref()),
        ];
        for (field, code) in steps.into_iter().filter_map(|(field, code)| Some((field, code?))) {
            if codes.insert(code)
                && let Some(complaint) = syntax_error(code, caller)?
            {
                return Err(fault(
                    head,
                    code,
                    format!("`{field}` is not valid bash: {complaint}"),
                    "mend it",
                )
                .into());
            }
        }
        // A job that names the script may write it.
        if let Some((code, dependencies)) = task.cleanup.as_ref().zip(head.cleanup_dependencies(job, setup)?)
            && let Some(missing) = dependencies
                .missing
                .iter()
                .find(|missing| !head.mentions(resolved, path::name(&missing.path)))
        {
            let message = format!("`cleanup` runs {}, which does not exist", missing.path);
            return Err(fault(head, code, message, "add the script, or mend the path").into());
        }
        for (position, glob) in task.outputs.iter().enumerate() {
            check_variables(head, job, task, glob)?;
            let is_a_name = !glob.starts_with('!') && !path::is_glob(glob);
            if is_a_name && path::Globs::negative(&task.outputs[position..]).excludes(glob) {
                let message =
                    format!("a later `!` pattern takes away the output `{glob}`, so every job would fail");
                return Err(fault(head, glob, message, "put it after that pattern").into());
            }
        }
        if head.config.settings.slurm.contains_key(job.runner())
            && job.step.is_measured()
            && head.config.preset.has_own_launchers()
        {
            let message = format!(
                "this repository's launchers allocate their own nodes, so with `slurm` each job on `{}` would hold two sets of GPUs",
                job.runner()
            );
            return Err(Error::input(
                message,
                "remove `slurm`, and run on the login node with RUNNER_NAME set",
            ));
        }
        for argument in
            head.config.settings.slurm.get(job.runner()).into_iter().flat_map(|arguments| arguments.iter())
        {
            if let Some(option) = sbatch::unusable(&sbatch::words(std::slice::from_ref(argument))) {
                let message = format!("with `{option}`, sbatch would not queue exactly one job and return");
                return Err(fault(head, argument, message, "remove it").into());
            }
        }
    }
    check_secrets(head).map_err(Into::into)
}

/// Warnings of what Slurm is not asked for, though the caller may think so.
pub fn slurm_warnings(plan: &Plan, caller: &Env) -> IndexSet<String> {
    let (config, mut warnings) = (&plan.revisions.head.config, IndexSet::new());
    let is_dropped = |name: &&String| {
        let mut passed = config.settings.pass_env.iter().chain(config.settings.hash_env.iter());
        name.starts_with("SBATCH_")
            && !sbatch::HARMLESS_VARIABLES.contains(&name.as_str())
            && !passed.any(|own| own == *name)
    };
    let dropped = Vec::from_iter(caller.keys().filter(is_dropped));
    for job in plan.items.iter().filter(|item| item.action == Action::Run).map(|item| &item.job) {
        let Some(arguments) = config.settings.slurm.get(job.runner()) else { continue };
        warnings.extend(dropped.iter().map(|name| {
            format!("sbatch does not get {name}, which may choose hardware; write that option under `slurm`, or list the variable in `hash-env`")
        }));
        if job.profile.gpus > 0
            && !sbatch::asks_for_cpus(&crate::slurm::arguments(job, &config.runners, arguments))
        {
            warnings.insert(format!(
                "jobs on `{}` ask for GPUs and no CPUs, so Slurm may give each one core; add --cpus-per-gpu or --exclusive under `slurm`, or the parameter `cpus`",
                job.runner()
            ));
        }
    }
    warnings
}

/// A warning for each parameter that a server's code uses and does not get. With `${TP:-1}`, nothing else would show that.
pub fn unseen_parameters(plan: &Plan) -> IndexSet<String> {
    let (head, mut seen, mut warnings) = (&plan.revisions.head, HashSet::new(), IndexSet::new());
    for item in plan.items.iter().filter(|item| item.action == Action::Run) {
        let Some(server) = item.resolved.server.as_ref().filter(|server| seen.insert(Arc::as_ptr(server)))
        else {
            continue;
        };
        for (name, variable) in item.job.params.keys().map(|name| (name, job::variable_name(name))) {
            let ends = " \"'\n/:-}),".chars();
            let in_bash = ends.flat_map(|end| [format!("${variable}{end}"), format!("${{{variable}{end}")]);
            let mut spellings = in_bash.chain([format!("\"{variable}\""), format!("'{variable}'")]);
            let is_last = server.resolved.setup.task.command.ends_with(&format!("${variable}"));
            if !server.job.params.contains_key(name)
                && (is_last || spellings.any(|text| head.mentions(&server.resolved, &text)))
            {
                warnings.insert(format!(
                    "the server's code uses ${variable}, but does not get the job's value; list `{name}` under `serve.by`"
                ));
            }
        }
    }
    warnings
}

fn syntax_error(code: &str, caller: &Env) -> Result<Option<String>> {
    let mut bash = Command::new("bash");
    // Code that turns `extglob` on is valid, though `-n` does not run that line.
    bash.args(["-n", "-O", "extglob", "-c", code])
        .env_clear()
        .envs(caller.get_key_value("PATH"))
        .stdin(Stdio::null());
    let output = bash.output().context(|| "cannot run bash".to_owned())?;
    let said = String::from_utf8_lossy(&output.stderr);
    let first = said.lines().next().unwrap_or_default().trim_start_matches("bash: -c: ");
    Ok((!output.status.success()).then(|| first.to_owned()))
}

/// A variable that no job has stands for nothing, so the glob would miss the file that the job writes.
fn check_variables(head: &Snapshot, job: &Job, task: &Task, glob: &str) -> Result<()> {
    let variables = head.env(job, task);
    let mut unknown = config::unset_variables(glob, &variables);
    if let Some(name) = unknown.first().filter(|_| job.step == Step::Build) {
        let message = format!("the build's output `{glob}` uses ${name}, which the build does not see");
        return Err(fault(head, glob, message, "list that parameter under `by`").into());
    }
    for job in head.jobs_of(|_| !unknown.is_empty()).into_iter().map(|job| head.job(job)) {
        let env = head.env(job, &head.setup(job)?.task);
        unknown.retain(|name| !env.contains_key(name));
    }
    let Some(name) = unknown.first() else { return Ok(()) };
    let diagnostic = fault(
        head,
        glob,
        format!("the output `{glob}` uses ${name}, which is no job's parameter and not in `env`"),
        "",
    );
    Err(diagnostic.suggest(name, variables.keys().map(String::as_str), "write `*` in its place").into())
}

/// With a misspelt name under `by`, jobs that need different builds or servers would share one. With one under
/// `along`, no curve would end.
fn check_parameter_names(head: &Snapshot) -> Result<(), Diagnostic> {
    let known = || head.config.keys.iter().flat_map(|key| key.jobs()).flat_map(|job| job.params.keys());
    let settings = &head.config.settings;
    let lists =
        settings.builds().map(|build| &build.by).chain(settings.servers().map(|(_, serve)| &serve.by));
    for name in lists.flat_map(|by| by.iter()).filter(|name| *name != "runner") {
        if !known().any(|known| job::variable_name(known) == job::variable_name(name)) {
            let diagnostic =
                fault(head, name, format!("`by` names `{name}`, which is no job's parameter"), "");
            return Err(diagnostic.suggest(name, known().map(String::as_str), "remove it"));
        }
    }
    for (_, Stop { along, .. }) in settings.stops() {
        let jobs = head.config.keys.iter().flat_map(|key| key.jobs());
        let mut numeric =
            jobs.flat_map(|job| job.params.keys().filter(|name| number(&job.params, name).is_some()));
        if !numeric.any(|name| job::variable_name(name) == job::variable_name(along)) {
            let diagnostic =
                fault(head, along, format!("`along` names `{along}`, for which no job has a number"), "");
            return Err(diagnostic.suggest(
                along,
                known().map(String::as_str),
                "name a parameter such as `conc`",
            ));
        }
    }
    Ok(())
}

/// A misspelt name under `secrets` would leave the real one unmasked.
fn check_secrets(head: &Snapshot) -> Result<(), Diagnostic> {
    let settings = &head.config.settings;
    for name in settings
        .secrets
        .iter()
        .filter(|name| !name.contains(['*', '?', '!']) && !settings.pass_env.contains(name))
    {
        let is_near = |other: &&String| {
            strsim::damerau_levenshtein(name, other) <= 1 && !settings.secrets.matches(other)
        };
        if let Some(meant) = settings.pass_env.iter().find(is_near) {
            return Err(fault(
                head,
                name,
                format!("the secret `{name}` is not in `pass-env`"),
                &format!("did you mean `{meant}`?"),
            ));
        }
    }
    Ok(())
}

/// A problem at the value of the settings that holds this text.
fn fault(head: &Snapshot, text: &str, message: String, hint: &str) -> Diagnostic {
    let span = config::span_in_settings(&head.tree, text);
    Diagnostic { span, ..Diagnostic::new(message).hint(hint) }
}
