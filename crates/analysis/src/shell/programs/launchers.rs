//! Programs that start another command: wrappers such as `env`, Slurm's commands, and container engines.
//!
//! If an option is misread, its value is taken for an unknown program, which still finds the real command
//! among its arguments and follows it with every variable unknown.

use ixbuild_core::job::is_variable_name;
use ixbuild_core::text::is_among;

use super::{Call, Effect, prints_unknown, reads_own_folder};
use crate::resolve::Access;
use crate::value::{HOST, Symbols, Text, bare, hole, is_choice, is_known, is_many};

const SLURM_VALUED: &str = "-A -C -D -G -J -N -c -e -n -o -p -q -t -w -x --account --chdir --comment \
    --constraint --container-image --container-mounts --container-name \
    --container-workdir --cpus-per-task --error --exclude --export --gpus \
    --gpus-per-node --gres --job-name --jobid --mem --mpi --nodelist --nodes --ntasks \
    --ntasks-per-node --output --partition --qos --time --wrap";
const DOCKER_FLAGS: &str = "-d -i -t -it -ti -dit -itd -P --detach --init --interactive --privileged --read-only \
    --rm --tty";

/// An option and its value. The option is not `certain` if it came out of a field that may not be there.
struct Flag {
    name: String,
    value: Text,
    certain: bool,
}

/// Splits a launcher's options from its command.
fn split_flags<'f>(
    symbols: &Symbols,
    arguments: &'f [Text],
    takes_value: &dyn Fn(&str) -> bool,
) -> (Vec<Flag>, &'f [Text]) {
    let mut flags = Vec::new();
    let mut rest = arguments;
    while let Some((field, after)) = rest.split_first() {
        let text = &*bare(field);
        if is_many(field) && !text.starts_with('-') {
            // Options that a variable may hold, or the command itself.
            let versions = symbols.versions(&text.into());
            let is_options = |version: &Text| {
                version.trim_start().starts_with(['-', HOST])
                    || version.trim().is_empty()
                    || version.contains(':')
            };
            let options_follow =
                after.iter().find(|field| !is_many(field)).is_some_and(|field| field.starts_with('-'));
            if after.is_empty()
                || !(versions.iter().all(is_options)
                    || options_follow && versions.iter().any(|version| version.starts_with('-')))
            {
                break;
            }
            for version in versions {
                let words: Vec<Text> = version.split_ascii_whitespace().map(Text::from).collect();
                let (inner, _) = split_flags(symbols, &words, takes_value);
                flags.extend(inner.into_iter().map(|flag| Flag { certain: false, ..flag }));
                flags.push(Flag { name: String::new(), value: version, certain: false });
            }
            rest = after;
            continue;
        }
        if !text.starts_with('-') {
            break;
        }
        rest = after;
        let (name, value) = match (text.split_once('='), rest.split_first()) {
            (Some((name, value)), _) if text.starts_with("--") => (name, value.into()),
            (_, Some((value, after))) if takes_value(text) => {
                rest = after;
                (text, bare(value))
            }
            _ if text.starts_with("--") || !text.is_char_boundary(2) => (text, "".into()),
            _ => (&text[..2], text[2..].into()),
        };
        flags.push(Flag { name: name.to_owned(), value, certain: true });
    }
    (flags, rest)
}

pub fn wrapper(call: &Call) -> Vec<Effect> {
    let name = &**call.name;
    let valued = match name {
        "env" => "-u -C",
        "sudo" => "-u -g",
        "timeout" => "-s -k",
        "nice" => "-n",
        "time" => "-f -o",
        "stdbuf" => "-i -o -e",
        _ => "",
    };
    let (flags, rest) = split_flags(call.symbols, call.arguments, &|option| is_among(valued, option));
    let rest = rest.get(usize::from(name == "timeout")..).unwrap_or_default();
    let is_setting = |field: &&Text| matches!(name, "env" | "sudo") && field.contains('=');
    let (settings, command) = rest.split_at(rest.iter().take_while(is_setting).count());
    if command.is_empty() {
        return [Effect::ReadsEnvironment].into_iter().chain(prints_unknown(call)).collect();
    }
    let mut effects = Vec::new();
    for Flag { name: option, value, .. } in flags {
        match (name, option.as_str()) {
            ("env", "-u") if value.is_plain() => effects.push(Effect::Unsets(value)),
            ("env", "-C" | "--chdir") => effects.push(Effect::ChangesFolder(value)),
            ("env", _) | (_, "") => effects.extend([Effect::NamesInCode(value), Effect::HavocsVariables]),
            ("time", "-o") => effects.push(Effect::Writes(value)),
            _ => {}
        }
    }
    // Which variables `sudo` keeps is the host's choice.
    if name == "sudo" {
        effects.push(Effect::HavocsVariables);
    }
    effects
        .extend(settings.iter().map(|setting| Effect::Exports { setting: setting.clone(), certain: true }));
    effects.extend([Effect::Runs(command.to_vec()), Effect::MayAbort]);
    vec![Effect::Spawns(effects)]
}

pub fn slurm(call: &Call) -> Vec<Effect> {
    let (flags, command) =
        split_flags(call.symbols, call.arguments, &|option| is_among(SLURM_VALUED, option));
    let (mut effects, mut folder, mut code, mut is_contained) = (Vec::new(), None, None, false);
    for Flag { name, value, .. } in flags {
        match name.as_str() {
            "--container-image" | "--container-name" => is_contained = true,
            "--container-workdir" => folder = Some(value),
            "--container-mounts" => {
                let lists = call.symbols.versions(&value);
                let specs = lists.iter().flat_map(|list| list.split(','));
                effects.extend(specs.map(|spec| Effect::Mounts(spec.to_owned())));
            }
            "-D" | "--chdir" => effects.push(Effect::ChangesFolder(value)),
            "--wrap" => code = Some(value),
            "--export" => effects.extend(slurm_exports(call.symbols, &value)),
            "-o" | "-e" | "--output" | "--error" => {
                effects.extend([Effect::Writes(value), Effect::KeepsOutput])
            }
            "" if !is_known(&value) => {
                effects.extend([Effect::Names(value, Access::Named), Effect::KeepsOutput])
            }
            _ => effects.push(Effect::Names(value, Access::Named)),
        }
    }
    if is_contained {
        effects.push(Effect::EntersContainer { folder, lasts: false });
    }
    // Slurm's tasks may run side by side, and a batch script runs later, from a copy.
    effects.push(Effect::WritesUnknown);
    let is_batch = &**call.name == "sbatch";
    if is_batch {
        effects.extend([Effect::Prints(hole(HOST)), Effect::PrintsElsewhere, Effect::KeepsOutput]);
    }
    effects.push(match (code, command) {
        (Some(code), _) => Effect::RunsCode(code),
        _ if !is_batch => Effect::Runs(command.to_vec()),
        (_, []) => Effect::RunsShell { name: "bash".into(), arguments: Vec::new() },
        (_, [script, arguments @ ..]) => {
            Effect::RunsBatchScript { script: script.clone(), arguments: arguments.to_vec() }
        }
    });
    effects.push(Effect::MayAbort);
    vec![Effect::Spawns(effects)]
}

fn slurm_exports(symbols: &Symbols, list: &str) -> Vec<Effect> {
    let items: Vec<_> = list.split(',').collect();
    let hides_items = |item: &&str| {
        symbols.any(item, &|char| char == ',') || !item.contains('=') && item.contains(is_choice)
    };
    // Without `ALL`, the task gets a login's variables in place of these.
    let havoc = (!items.contains(&"ALL") || items.iter().any(hides_items)).then_some(Effect::HavocsVariables);
    // `sbatch` lets a variable that is set already win over one given here.
    let settings = items.into_iter().filter(|item| item.contains('='));
    let exports = settings.map(|item| Effect::Exports { setting: item.into(), certain: false });
    havoc.into_iter().chain(exports).collect()
}

pub fn docker(call: &Call) -> Vec<Effect> {
    let call =
        &Call { arguments: &call.arguments[usize::from(call.first() == Some("container"))..], ..*call };
    match call.first() {
        Some("run" | "create") => vec![Effect::Spawns(docker_run(call.symbols, &call.arguments[1..]))],
        Some("ps" | "rm" | "stop" | "kill" | "pull" | "info" | "logs" | "inspect" | "network" | "wait") => {
            prints_unknown(call)
        }
        Some("exec") => {
            let (flags, _) = split_flags(call.symbols, &call.arguments[1..], &|option| {
                is_among("-e -u -w --env --user --workdir", option)
            });
            let folder =
                flags.into_iter().find(|flag| is_among("-w --workdir", &flag.name)).map(|flag| flag.value);
            vec![Effect::Spawns(vec![Effect::ReentersContainer { folder }, call.opaque()])]
        }
        Some("compose") => reads_own_folder(call),
        _ => vec![call.opaque()],
    }
}

fn docker_run(symbols: &Symbols, arguments: &[Text]) -> Vec<Effect> {
    let takes_value =
        |option: &str| !is_among(DOCKER_FLAGS, option) && (option.starts_with("--") || option.len() == 2);
    let (flags, rest) = split_flags(symbols, arguments, &takes_value);
    // `docker logs` can fetch what a container has printed, for as long as that exists.
    let has = |name: &str| arguments[..arguments.len() - rest.len()].iter().any(|word| &**word == name);
    let is_detached = flags.iter().any(|flag| {
        flag.name == "--detach" || flag.name == "-d" || flag.name == "-i" && flag.value.contains('d')
    });
    let (mut effects, mut variables) =
        (Vec::from_iter((is_detached || !has("--rm")).then_some(Effect::KeepsOutput)), Vec::new());
    let (mut folder, mut command, mut has_unknown_variables) = (None, Vec::new(), false);
    for Flag { name, value, certain } in flags {
        match name.as_str() {
            "-v" | "--volume" => {
                effects.extend(symbols.versions(&value).iter().map(|spec| Effect::Mounts(spec.to_string())))
            }
            "--mount" => {
                let field = |names: &[&str]| {
                    let mut fields = value.split(',').filter_map(|pair| pair.split_once('='));
                    fields.find(|(name, _)| names.contains(name)).map_or("", |(_, value)| value)
                };
                let (from, to) = (field(&["src", "source"]), field(&["dst", "destination", "target"]));
                effects.push(Effect::Mounts(format!("{from}:{to}")));
            }
            "-w" | "--workdir" => folder = Some(value),
            "--entrypoint" => command = Vec::from_iter(Some(value).filter(|program| !program.is_empty())),
            "-e" | "--env" if is_variable_name(&value) => {
                variables.push(Effect::Inherits { name: value, certain })
            }
            "-e" | "--env" => variables.push(Effect::Exports { setting: value, certain }),
            "--env-file" | "" => {
                has_unknown_variables |= name == "--env-file" || value.trim_start().starts_with(HOST);
                effects.push(Effect::Names(value, Access::Named));
            }
            _ => {}
        }
    }
    effects.push(Effect::ClearsVariables);
    if has_unknown_variables {
        effects.push(Effect::HavocsVariables);
    }
    effects.extend(variables);
    effects.push(Effect::EntersContainer { folder, lasts: true });
    command.extend(rest.iter().skip(1).cloned());
    let names_program = command.first().is_some_and(|first| !bare(first).starts_with('-'));
    effects.push(if names_program { Effect::Runs(command) } else { Effect::RunsEntryPoint(command) });
    effects.extend([Effect::MayFail, Effect::MayAbort]);
    effects
}
