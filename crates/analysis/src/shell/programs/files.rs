//! Programs that read, write and name files.

use ixbuild_core::tree::path;

use super::effect::{PathPart, Replacing};
use super::{Call, Effect, has_flag, likely_success, operands, prints_unknown, reads_own_folder, unknown};
use crate::resolve::Access;
use crate::shell::builtins::split_options;
use crate::shell::state::ExitStatus;
use crate::value::{COMPUTED, HOST, OUTSIDE, Text, WORKSPACE, bare, hole};

pub fn path_tool(call: &Call) -> Vec<Effect> {
    let (options, [path]) = split_options(call.arguments, "") else {
        let all: String = call.arguments.iter().map(|argument| &**argument).collect();
        return vec![Effect::Prints(hole(call.symbols.derived(&all))), Effect::Exits(ExitStatus::UNKNOWN)];
    };
    let part = match (&**call.name, options) {
        ("realpath", []) => PathPart::Resolved,
        ("realpath" | "readlink", [option]) if matches!(&**option, "-f" | "-e" | "-m") => PathPart::Resolved,
        ("dirname", []) => PathPart::Folder,
        ("basename", []) => PathPart::Name,
        _ => PathPart::Unknown,
    };
    let may_fail = part == PathPart::Resolved || &**call.name == "readlink";
    let status = if may_fail { ExitStatus::UNKNOWN } else { ExitStatus::Code(0) };
    vec![Effect::PrintsPath(part, path.clone()), Effect::Exits(status)]
}

pub fn mktemp(call: &Call) -> Vec<Effect> {
    let is_outside = |template: &Text| template.starts_with('/') && !template.starts_with(WORKSPACE);
    match call.operands().all(is_outside) && !call.has_flag('p') {
        true => vec![Effect::Prints(format!("{OUTSIDE}\n").into()), likely_success()],
        false => vec![Effect::WritesUnknown, Effect::Prints(format!("{HOST}\n").into()), likely_success()],
    }
}

pub fn change(call: &Call) -> Vec<Effect> {
    let (mut effects, sets_mode) = (Vec::new(), call.name.starts_with("ch"));
    for path in call.operands().skip(sets_mode.into()) {
        effects.push(Effect::Touches(path.clone()));
        effects.push(match &**call.name {
            _ if sets_mode => Effect::WritesUnknown,
            "mkdir" => Effect::MakesFolder(path.clone()),
            _ => Effect::Writes(path.clone()),
        });
    }
    if &**call.name == "tee" {
        effects.extend([Effect::SavesInput, Effect::PrintsInput]);
    }
    if call.has_flag('v') {
        effects.push(Effect::PrintsMore);
    }
    effects.push(Effect::Exits(ExitStatus::UNKNOWN));
    effects
}

pub fn copy(call: &Call) -> Vec<Effect> {
    let (name, paths) = (&**call.name, Vec::from_iter(call.operands()));
    // The other options take a value, which would pass for a path.
    let is_plain = |option: &Text| match option.strip_prefix("--") {
        Some(long) => !long.starts_with('t') && (!long.contains('=') || long.starts_with("exclude")),
        None => !option.contains(['t', 'm', 'e', 'o', 'g', 'S']),
    };
    let is_understood = call.arguments.iter().filter(|argument| argument.starts_with('-')).all(is_plain);
    let Some((&to, sources @ [_, ..])) = paths.split_last().filter(|_| is_understood) else {
        return vec![call.opaque(), Effect::Exits(ExitStatus::UNKNOWN)];
    };
    let (destinations, mut effects) = (call.symbols.versions(&bare(to)), Vec::new());
    for &source in sources {
        let mut versions = call.symbols.versions(&bare(source));
        // A link's text is read from the folder that the link is in.
        if name == "ln" && !source.starts_with('/') {
            let folders = destinations.iter().flat_map(|to| [&**to, path::parent(to)]);
            let folders = folders.filter(|folder| !folder.is_empty());
            let beside = |folder: &str| {
                Vec::from_iter(versions.iter().map(|text| Text::from(path::join(folder, text))))
            };
            versions.extend(folders.flat_map(beside).collect::<Vec<_>>());
        }
        for from in versions {
            let into =
                !(call.has_flag('T') || from.ends_with("/.") || name == "rsync" && from.ends_with('/'));
            effects.push(Effect::Copies { from, to: destinations.clone(), into });
        }
        if name == "mv" {
            effects.push(Effect::Writes(source.clone()));
        }
        // If the destination is a folder, the file of the same name in it is replaced.
        effects.push(Effect::Writes(format!("{}/{}", bare(to), path::name(&bare(source))).into()));
    }
    let when = match sources {
        _ if call.has_flag('T') => Replacing::Always,
        [only] if only.ends_with(['/', '.']) => Replacing::UnlessWorkspace,
        _ => Replacing::UnlessFolder,
    };
    effects.extend([Effect::Replaces { path: to.clone(), when }, Effect::WritesUnknown]);
    effects.extend(prints_unknown(call));
    effects
}

/// A text tool: it reads `files`, or else its input. `program` holds its patterns or its script.
pub fn filter(call: &Call, files: &[Text], program: &[Text]) -> Vec<Effect> {
    let (name, all, mut effects) = (&**call.name, [program, files].concat(), Vec::new());
    let is_recursive = name == "grep"
        && (has_flag(&all, 'r')
            || has_flag(&all, 'R')
            || all.iter().any(|option| option.contains("recursive")));
    let is_in_place =
        name == "sed" && (has_flag(&all, 'i') || all.iter().any(|option| option.starts_with("--in-place")));
    let access = if is_recursive { Access::Searched } else { access_of(name, &all) };
    for file in operands(files) {
        effects.push(Effect::Filters(file.clone(), access));
        if is_in_place {
            effects.push(Effect::Writes(file.clone()));
        }
    }
    if is_recursive && operands(files).count() <= usize::from(program.is_empty()) {
        effects.push(Effect::Searches(".".into()));
    }
    let options = all.iter().filter(|argument| argument.starts_with('-') && argument.contains(['/', '.']));
    effects.extend(options.chain(operands(program)).cloned().map(Effect::NamesInText));
    if matches!(name, "awk" | "sort" | "uniq") {
        effects.push(Effect::WritesUnknown);
    }
    let words = || all.iter().map(|word| &**word).collect::<String>();
    effects.extend(match name {
        "cat" if files.is_empty() => vec![Effect::PrintsInput, likely_success()],
        _ if only_measures(name) => prints_unknown(call),
        _ => {
            let from_repository = name == "expr" && call.symbols.derived(&words()) == COMPUTED;
            vec![Effect::PrintsDerived { from_repository }, Effect::Exits(ExitStatus::UNKNOWN)]
        }
    });
    effects
}

/// A text tool such as `sed`, whose first operand is its script unless an option gives that.
pub fn scripted_filter(call: &Call) -> Vec<Effect> {
    // How many of the following words are an option's own, and no file to read.
    let values = |option: &str| match (&**call.name, option) {
        ("jq", "--arg" | "--argjson") => 2,
        ("jq", "--indent") | ("awk", "-v" | "-F") | ("grep", "-m" | "-A" | "-B" | "-C") => 1,
        _ => 0,
    };
    let (mut program, mut files, mut rest) = (Vec::new(), Vec::new(), call.arguments);
    let mut has_script = call.has_flag('f') || call.has_flag('e') && &**call.name != "jq";
    while let Some(word) = rest.first() {
        let is_option = bare(word).starts_with('-');
        let (words, after) = rest.split_at(rest.len().min(1 + values(word)));
        let is_program = words.len() > 1 || !has_script;
        if is_program { &mut program } else { &mut files }.extend_from_slice(words);
        has_script |= !is_option;
        rest = after;
    }
    filter(call, &files, &program)
}

/// Whether all that a program makes of what it reads is a number.
fn only_measures(name: &str) -> bool {
    matches!(name, "wc" | "cksum" | "md5sum" | "sha1sum" | "sha256sum" | "sha512sum" | "b2sum")
}

/// How a program reads its files and its input. With `--check`, a list of checksums names more files.
pub fn access_of(name: &str, arguments: &[Text]) -> Access {
    let checks =
        name != "wc" && has_flag(arguments, 'c') || arguments.iter().any(|word| word.starts_with("--"));
    if only_measures(name) && !checks { Access::Measured } else { Access::Read }
}

pub fn pack(call: &Call) -> Vec<Effect> {
    let mut effects = Vec::new();
    for file in call.operands() {
        effects.extend([Effect::Reads(file.clone()), Effect::Names(file.clone(), Access::Argument)]);
        // Packing it removes it, and unpacking it writes the name without its ending.
        if &**call.name != "diff" {
            effects.push(Effect::MayEdit(file.clone()));
        }
        effects.extend(file.rsplit_once('.').map(|(stem, _)| Effect::MayEdit(stem.into())));
    }
    effects.push(Effect::WritesUnknown);
    effects.extend(filter(call, &[], call.arguments));
    effects
}

pub fn stat(call: &Call) -> Vec<Effect> {
    call.operands().cloned().map(Effect::Tests).chain(filter(call, call.arguments, &[])).collect()
}

pub fn unpack(call: &Call) -> Vec<Effect> {
    let extracts = &**call.name != "tar"
        || call.has_flag('x')
        || call.arguments.iter().any(|option| &**option == "--extract")
        || call.first().is_some_and(|mode| !mode.starts_with('-') && mode.contains('x'));
    let option = call.arguments.windows(2).find(|pair| matches!(&*pair[0], "-C" | "-d" | "--directory"));
    let folder = option.map_or_else(|| ".".into(), |pair| bare(&pair[1]));
    if extracts { vec![call.opaque(), Effect::Overwrites(folder)] } else { vec![call.opaque()] }
}

pub fn list(call: &Call) -> Vec<Effect> {
    match (&**call.name, call.operands().count()) {
        ("ls" | "du", _) if !call.is_captured => {
            call.operands().cloned().map(Effect::Tests).chain([Effect::Exits(ExitStatus::UNKNOWN)]).collect()
        }
        (_, 0) | ("rg", 1) => reads_own_folder(call),
        _ => unknown(call),
    }
}
