//! Models of programs. Each is a function from a call to its [effects](Effect), and has a line in [`model`].

mod apply;
mod effect;
mod files;
mod launchers;
mod network;

use self::effect::Effect;
pub use self::files::access_of;
use super::state::ExitStatus;
use crate::mentions::{is_python, is_shell};
use crate::value::{HOST, Symbols, Text, WORD, bare, hole, many};

/// One use of a program.
pub struct Call<'a> {
    name: &'a Text,
    arguments: &'a [Text],
    /// The program's output goes into a variable, a pipe or a file.
    is_captured: bool,
    /// Code that was not followed has run in this shell, so the name may be a function's.
    may_be_function: bool,
    symbols: &'a Symbols,
}

type Model = fn(&Call) -> Vec<Effect>;

fn model(name: &str) -> Model {
    match name {
        // These start another command.
        name if is_shell(name) => {
            |call| vec![Effect::RunsShell { name: call.name.clone(), arguments: call.arguments.to_vec() }]
        }
        name if is_python(name) => |call| vec![Effect::RunsPython(call.arguments.to_vec())],
        "env" | "sudo" | "nohup" | "setsid" | "nice" | "time" | "timeout" | "stdbuf" => launchers::wrapper,
        "srun" | "sbatch" => launchers::slurm,
        "docker" | "podman" => launchers::docker,
        "find" | "xargs" | "parallel" => fills_in_words,
        "uv" | "poetry" | "pdm" | "pipenv" | "hatch" => project_runner,

        // These leave the workspace alone.
        "sleep" | "sync" | "scancel" | "pkill" => |_| vec![Effect::Exits(ExitStatus::UNKNOWN)],
        "nproc" | "whoami" | "hostname" | "id" | "uname" => host_fact,
        "date" | "seq" | "ps" | "pgrep" | "free" | "df" | "squeue" | "sinfo" | "sacct" | "scontrol"
        | "findmnt" | "which" => prints_unknown,
        "echo" | "printf" | "true" | "false" | "test" | "[" | "pwd" | "kill" => {
            |call| vec![Effect::Builtin([std::slice::from_ref(call.name), call.arguments].concat())]
        }
        "dirname" | "basename" | "realpath" | "readlink" => files::path_tool,
        "mktemp" => files::mktemp,

        // These change files without reading them.
        "mkdir" | "touch" | "rm" | "rmdir" | "chmod" | "chown" | "tee" => files::change,
        "cp" | "mv" | "rsync" | "ln" | "install" => files::copy,

        // These read the files that they are given.
        "tr" | "expr" => |call| files::filter(call, &[], call.arguments),
        "cat" | "head" | "tail" | "wc" | "cut" | "sort" | "uniq" | "paste" | "rev" | "tac" | "base64"
        | "od" | "cmp" | "md5sum" | "sha1sum" | "sha256sum" | "sha512sum" | "b2sum" | "cksum" => {
            |call| files::filter(call, call.arguments, &[])
        }
        "grep" | "sed" | "awk" | "jq" => files::scripted_filter,
        "gzip" | "pigz" | "bzip2" | "xz" | "zstd" | "lz4" | "brotli" | "zip" | "diff" => files::pack,
        "stat" => files::stat,
        "tar" | "unzip" | "patch" => files::unpack,
        "ls" | "du" | "tree" | "rg" => files::list,

        // These read their folder without being told to.
        "cmake" | "ninja" | "cargo" | "go" | "npm" | "npx" | "yarn" | "mvn" | "gradle" | "bazel" | "just"
        | "pytest" | "tox" => reads_own_folder,
        "make" => make,

        // These fetch what can move while the repository stands still.
        "git" => network::git,
        "curl" | "wget" => network::download,
        "hf" | "huggingface-cli" => network::hugging_face,
        "pip" | "pip3" | "python -m pip" => {
            |call| network::pip(call).into_iter().chain(unknown(call)).collect()
        }

        _ => unknown,
    }
}

/// Whether a command changes nothing outside its shell, so that in `$(...)` it matters only by what it prints.
pub fn is_query(name: &str, arguments: &[Text]) -> bool {
    match name {
        "echo" | "printf" | "cd" | "pwd" | "dirname" | "basename" | "nproc" | "whoami" | "id" | "uname" => {
            true
        }
        "hostname" => arguments.iter().all(|argument| matches!(&**argument, "-s" | "-f" | "-i" | "-I")),
        "date" => arguments
            .iter()
            .all(|argument| argument.starts_with('+') || argument.starts_with("-I") || &**argument == "-u"),
        _ => false,
    }
}

impl Call<'_> {
    fn operands(&self) -> impl Iterator<Item = &Text> {
        operands(self.arguments)
    }

    fn has_flag(&self, letter: char) -> bool {
        has_flag(self.arguments, letter)
    }

    fn first(&self) -> Option<&str> {
        self.arguments.first().map(|first| &**first)
    }

    fn opaque(&self) -> Effect {
        Effect::Opaque { name: self.name.clone(), arguments: self.arguments.to_vec() }
    }
}

fn operands(arguments: &[Text]) -> impl Iterator<Item = &Text> {
    arguments.iter().filter(|argument| !bare(argument).starts_with('-'))
}

pub(super) fn has_flag(arguments: &[Text], letter: char) -> bool {
    arguments
        .iter()
        .any(|argument| argument.starts_with('-') && !argument.starts_with("--") && argument.contains(letter))
}

/// The status of a program whose output is modelled, but which may still fail.
fn likely_success() -> Effect {
    Effect::Exits(ExitStatus::Code(0).join(ExitStatus::UNKNOWN))
}

fn unknown(call: &Call) -> Vec<Effect> {
    match call.may_be_function {
        true => vec![call.opaque(), Effect::MayBeFunction],
        false => vec![Effect::MayBeConsoleScript(call.name.clone()), call.opaque()],
    }
}

fn prints_unknown(_: &Call) -> Vec<Effect> {
    vec![Effect::Prints(hole(HOST)), Effect::Exits(ExitStatus::UNKNOWN)]
}

fn host_fact(call: &Call) -> Vec<Effect> {
    let is_one_word = !call.has_flag('a')
        && !call.has_flag('I')
        && (&**call.name != "id" || call.has_flag('u'))
        && call.arguments.len() <= 1;
    if is_one_word {
        vec![Effect::Prints(format!("{WORD}\n").into()), likely_success()]
    } else {
        prints_unknown(call)
    }
}

/// `make` reads the current folder or, with `-C DIR`, that one.
fn make(call: &Call) -> Vec<Effect> {
    let is_move = |word: &Text| word.starts_with("-C") || word.starts_with("--dir");
    let moves = call.arguments.iter().filter(|word| is_move(word)).count();
    let enters_folder = call.arguments.windows(2).any(|pair| &*pair[0] == "-C" && pair[1].is_plain());
    if moves == 1 && enters_folder { vec![call.opaque()] } else { reads_own_folder(call) }
}

fn reads_own_folder(call: &Call) -> Vec<Effect> {
    vec![Effect::Opaque { name: call.name.clone(), arguments: [call.arguments, &[".".into()]].concat() }]
}

/// Python project tools such as `uv run` and `poetry run`.
fn project_runner(call: &Call) -> Vec<Effect> {
    let mut effects = Vec::from_iter(network::pip(call).filter(|_| &**call.name == "uv"));
    if call.may_be_function || call.first() != Some("run") {
        effects.extend(unknown(call));
    } else {
        let commands = call.arguments[1..].iter().filter(|word| word.is_plain()).cloned();
        effects.push(Effect::ReadsLockFiles);
        effects.extend(commands.map(Effect::MayBeConsoleScript).chain([call.opaque()]));
    }
    effects
}

/// `xargs`, `find` and `parallel` put words of their own in the command that they are given.
fn fills_in_words(call: &Call) -> Vec<Effect> {
    let (name, starts_here) =
        (call.name, &**call.name == "find" && call.first().is_none_or(|first| first.starts_with('-')));
    let arguments: Vec<Text> =
        Vec::from_iter(starts_here.then(|| ".".into()).into_iter().chain(call.arguments.iter().cloned()));
    // A later `-i` is the command's own, and `find` has `-iname`.
    let options = arguments.iter().take_while(|word| &**name != "find" && word.starts_with('-')).count();
    let given = arguments.iter().enumerate().find_map(|(index, option)| match &**option {
        "-I" => arguments.get(index + 1).cloned(),
        option => {
            let short = || option.strip_prefix("-i").filter(|_| index < options);
            option.strip_prefix("-I").or(option.strip_prefix("--replace=")).or_else(short).map(Text::from)
        }
    });
    let (placeholder, word) =
        (given.filter(|given| !given.is_empty()).unwrap_or_else(|| "{}".into()), hole(HOST));
    let fill = |argument: &Text| match &**argument {
        ";" | "+" | ":::" => many(&word),
        _ => argument.replace(&*placeholder, &word).into(),
    };
    let filled: Vec<_> = arguments.iter().map(fill).chain([many(&word)]).collect();
    vec![Effect::Opaque { name: name.clone(), arguments: filled }]
}
