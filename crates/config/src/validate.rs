//! The mistakes in settings that their types do not rule out.

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::job::{Step, is_variable_name};
use ixbuild_core::text::{List, sign};
use ixbuild_core::tree::path;
use ixbuild_core::yaml::Document;

use crate::settings::Settings;
use crate::steps::StepSettings;

/// The top-level field that holds a mistake, the mistake, and how to mend it.
type Fault = (&'static str, String, &'static str);

pub fn settings(settings: &Settings, document: &Document) -> Result<(), Diagnostic> {
    let checks = [check_steps, check_globs, check_variables];
    check_keys(settings, document)
        .and_then(|()| checks.into_iter().try_for_each(|check| check(settings)))
        .map_err(|(field, message, hint)| {
            Diagnostic::new(message)
                .at(document.at(document.root.get(field).unwrap_or(&document.root)))
                .hint(hint)
        })
}

fn check_keys(settings: &Settings, document: &Document) -> Result<(), Fault> {
    match document.root.get("keys").filter(|keys| !keys.is_null()) {
        Some(keys) if !keys.is_map() => {
            let message = format!("`keys` is {}, not a mapping", keys.describe());
            Err(("keys", message, "write it like `keys: { sort: { matrix: { size: [1, 2] } } }`"))
        }
        Some(_) if settings.generator.is_some() => {
            Err(("keys", "both `keys` and `generator` say which jobs there are".to_owned(), "keep one"))
        }
        _ => Ok(()),
    }
}

/// Each `build` and `process`, with the field that holds it.
fn steps(settings: &Settings) -> impl Iterator<Item = (&'static str, Step, &StepSettings)> {
    let general = [("build", Step::Build, &settings.build), ("process", Step::Process, &settings.process)];
    let varied = settings.overrides.iter().flat_map(|rule| {
        [("overrides", Step::Build, &rule.build), ("overrides", Step::Process, &rule.process)]
    });
    general.into_iter().chain(varied).filter_map(|(field, step, given)| Some((field, step, given.as_ref()?)))
}

fn check_steps(settings: &Settings) -> Result<(), Fault> {
    let fail = |field, message: &str, hint| Err((field, message.to_owned(), hint));
    if settings.command.trim().is_empty() {
        return fail("command", "`command` is missing", "add a line like `command: bash run.sh`");
    }
    for (field, step, given) in steps(settings).filter(|(.., given)| **given != StepSettings::default()) {
        if given.is_empty() {
            return fail(field, &format!("a `{step}` has no `command`"), "add one, or remove the step");
        }
        if step == Step::Build && given.outputs.is_empty() {
            return fail(field, "a `build` has no `outputs`", "list the files that jobs need of it");
        }
        if step == Step::Process && !given.by.is_empty() {
            return fail(
                field,
                "only a `build` has `by`",
                "remove it: `process` sees all of a job's parameters",
            );
        }
        if step == Step::Process && !given.keep.is_empty() {
            return fail(field, "only a `build` has `keep`", "remove it");
        }
        let is_folder = |name: &&String| {
            let is_plain =
                !path::is_glob(&super::substitute(name, |_| Some("x".into()))) && !name.starts_with('!');
            is_plain && path::is_contained(name) && !name.trim_matches(['.', '/']).is_empty()
        };
        if let Some(name) = given.keep.iter().find(|name| !is_folder(name)) {
            let message = format!("`keep` names `{name}`, which is no folder below the workspace");
            return fail(field, &message, "write it like `target`, with no `*`");
        }
    }
    for (field, serve) in settings.servers() {
        let required = [
            ("command", &serve.command, "add the bash that runs the server in the foreground"),
            ("ready", &serve.ready, "add a test like `ready: curl -sf localhost:$PORT/health`"),
            (
                "reset",
                &serve.reset,
                "add the bash that empties the server's caches before each job, or `reset: none`",
            ),
        ];
        if let Some((name, _, hint)) = required.into_iter().find(|(_, code, _)| code.trim().is_empty()) {
            return fail(field, &format!("a `serve` has no `{name}`"), hint);
        }
    }
    if let Some((field, _)) = settings.stops().find(|(_, stop)| stop.along.is_empty() || stop.when.is_none())
    {
        return fail(
            field,
            "a `stop` needs `along` and `when`",
            "write it like `{ along: conc, when: p99_ms > 500 }`",
        );
    }
    match (&settings.max_age, settings.max_age()) {
        (Some(text), None) => fail("max-age", &format!("`{text}` is no duration"), "write it like `30d`"),
        _ => Ok(()),
    }
}

fn check_globs(settings: &Settings) -> Result<(), Fault> {
    let mut inputs = vec![("inputs", &settings.inputs), ("ignore", &settings.ignore)];
    let mut outputs = vec![("outputs", &settings.outputs), ("optional-outputs", &settings.optional_outputs)];
    for (field, _, step) in steps(settings) {
        inputs.push((field, &step.inputs));
        outputs.extend([(field, &step.outputs), (field, &step.optional_outputs)]);
    }
    inputs.extend(settings.servers().map(|(field, serve)| (field, &serve.inputs)));
    let rules = || settings.overrides.iter();
    outputs.extend(
        rules()
            .flat_map(|rule| rule.outputs.iter().chain(&rule.optional_outputs))
            .map(|list| ("overrides", list)),
    );

    let check = |(field, patterns): (&'static str, &List), may_be_outside: bool| {
        for (pattern, _) in patterns.iter().map(|pattern| sign(pattern)) {
            if !(may_be_outside && path::is_outside(pattern) || path::is_contained(pattern)) {
                return Err((
                    field,
                    format!("`{pattern}` lies outside the workspace"),
                    "give a path below it",
                ));
            }
            if let Err(error) = path::Glob::new(&super::substitute(pattern, |_| Some("x".into()))).compile() {
                return Err((
                    field,
                    format!("`{pattern}` is no glob: {}", error.kind()),
                    "escape it with `\\`",
                ));
            }
        }
        Ok(())
    };
    let of_analysis = [&settings.analysis.recipes, &settings.analysis.chosen].map(|list| ("analysis", list));
    outputs.iter().chain(&of_analysis).try_for_each(|&list| check(list, false))?;
    let added = rules().map(|rule| ("overrides", &rule.inputs));
    inputs.iter().copied().chain(added).try_for_each(|list| check(list, true))?;

    // An override's `inputs` follow the others, and so may start with `!`.
    let keys = rules().flat_map(|rule| &rule.when.key).map(|list| ("overrides", list));
    for (field, patterns) in outputs.into_iter().chain(inputs).chain(keys) {
        if let Some(first) = patterns.first().filter(|first| first.starts_with('!')) {
            let hint = "put it after the patterns that it makes exceptions to";
            return Err((field, format!("`{first}` has nothing to take away from"), hint));
        }
    }
    Ok(())
}

fn check_variables(Settings { env, pass_env, hash_env, overrides, .. }: &Settings) -> Result<(), Fault> {
    let varied = overrides.iter().flat_map(|rule| rule.env.keys()).map(|name| ("overrides", name));
    let passed =
        pass_env.iter().map(|name| ("pass-env", name)).chain(hash_env.iter().map(|name| ("hash-env", name)));
    let mut all = env.keys().map(|name| ("env", name)).chain(varied).chain(passed);
    if let Some((field, name)) = all.find(|(_, name)| !is_variable_name(name)) {
        return Err((field, format!("`{name}` is no variable name"), "use letters, digits and `_`"));
    }
    if let Some(name) = pass_env.iter().find(|name| env.contains_key(*name)) {
        return Err(("pass-env", format!("`{name}` is in both `env` and `pass-env`"), "keep it in one"));
    }
    match hash_env.iter().find(|name| env.contains_key(*name) || pass_env.contains(name)) {
        Some(name) => Err(("hash-env", format!("`{name}` is in `env` or `pass-env` too"), "keep it in one")),
        None => Ok(()),
    }
}
