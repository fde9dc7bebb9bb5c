//! Settings for a command, or for the benchmarks that a project already has.
//!
//! Each harness is told to measure briefly. `compare --measure` repeats it on both sides in turns, which says more than
//! one long run of each.

mod cargo;

use std::collections::BTreeSet;

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::is_variable_name;
use ixbuild_core::text::shell_word;
use ixbuild_core::tree::{Tree, path};
use regex::Regex;

/// Jobs get few of the caller's variables, and these say where a toolchain keeps its files.
const RUST_VARIABLES: &str = "pass-env: [CARGO_HOME, RUSTUP_HOME]\n";
const GO_VARIABLES: &str = "pass-env: [GOROOT, GOPATH, GOCACHE, GOMODCACHE, GOPROXY]\n";

/// Text as a YAML scalar, which is quoted only where it has to be. `in_braces` is for a flow mapping.
fn scalar(text: &str, in_braces: bool) -> String {
    let is_plain = serde_yaml::to_string(text).is_ok_and(|yaml| yaml.trim_end() == text)
        && !(in_braces && text.contains([',', '[', ']', '{', '}']));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// A key's name and its parameters.
type Key = (String, Parameters);
type Parameters = Vec<(&'static str, String)>;

fn keys(keys: &[Key]) -> String {
    let line = |(name, parameters): &Key| {
        let fields = Vec::from_iter(
            parameters.iter().map(|(name, value)| format!(" {name}: {}", scalar(value, true))),
        );
        // A name that starts with `.` or `x-` would be taken for an anchor's, and wildcards are refused.
        let name = name.trim_start_matches('.');
        let name = name.strip_prefix("x-").map_or(name.to_owned(), |rest| format!("x_{rest}"));
        let gap = if fields.is_empty() { "" } else { " " };
        format!("  {}: {{{}{gap}}}\n", scalar(&name.replace(['*', '?'], "_"), false), fields.join(","))
    };
    format!("keys:\n{}", String::from_iter(keys.iter().map(line)))
}

/// Gives each key its short name, or its long one where two would have the same.
fn named(all: Vec<([String; 2], Parameters)>) -> Vec<Key> {
    let is_shared = |short: &String| all.iter().filter(|([other, _], _)| other == short).count() > 1;
    let name =
        |[short, long]: &[String; 2]| if is_shared(short) { long.replace('/', "-") } else { short.clone() };
    all.iter().map(|(names, parameters)| (name(names), parameters.clone())).collect()
}

fn stem(file: &str) -> &str {
    path::name(file).split('.').find(|part| !part.is_empty()).unwrap_or("bench")
}

/// A single word is taken as bash, so that `init -- 'make && ./bench'` works.
pub fn of_command(tree: &Tree, words: &[String]) -> String {
    let is_file =
        |word: &&str| tree.resolve(word).node.is_some_and(|node| node.kind == ixbuild_core::tree::Kind::File);
    let is_assignment = |word: &str| word.split_once('=').is_some_and(|(name, _)| is_variable_name(name));
    // Bash takes a word for an assignment only if its name is not quoted.
    let quoted = |word: &String| match word.split_once('=').filter(|_| is_assignment(word)) {
        Some((name, value)) => format!("{name}={}", shell_word(value)),
        None => shell_word(word).to_string(),
    };
    let command = match words {
        [code] if !is_file(&code.as_str()) => code.clone(),
        _ => Vec::from_iter(words.iter().map(quoted)).join(" "),
    };
    let words = || words.iter().flat_map(|word| word.split_whitespace());
    let name = stem(words().find(is_file).or(words().find(|word| !is_assignment(word))).unwrap_or_default());
    let variables = words().find_map(|word| match word {
        "cargo" => Some(RUST_VARIABLES),
        "go" => Some(GO_VARIABLES),
        _ => None,
    });
    let key = keys(&[(name.to_owned(), Vec::new())]);
    format!("command: {}\n{}{key}", scalar(&command, false), variables.unwrap_or_default())
}

/// `None` if the project has no benchmarks of a kind that is known here.
pub fn of_project(tree: &Tree) -> Result<Option<String>> {
    [cargo::settings, go, pytest].into_iter().find_map(|propose| propose(tree).transpose()).transpose()
}

/// The project's own files whose paths end so, and whose text matches a pattern.
fn files_with<'t>(tree: &'t Tree, ending: &str, pattern: &str) -> Result<Vec<&'t str>> {
    let pattern = Regex::new(pattern).expect("the pattern is valid");
    let is_own = |file: &str| {
        !file
            .split('/')
            .any(|name| name.starts_with('.') || ["vendor", "testdata", "site-packages"].contains(&name))
    };
    let mut found = Vec::new();
    for file in
        tree.files().iter().filter(|file| !file.ignored && file.path.ends_with(ending) && is_own(&file.path))
    {
        if file.kind == ixbuild_core::tree::Kind::File
            && pattern.is_match(&String::from_utf8_lossy(&tree.read(&file.path)?.unwrap_or_default()))
        {
            found.push(&*file.path);
        }
    }
    Ok(found)
}

fn or_dot(folder: &str) -> String {
    if folder.is_empty() { "." } else { folder }.to_owned()
}

fn go(tree: &Tree) -> Result<Option<String>> {
    let files = files_with(tree, "_test.go", r"(?m)^func Benchmark\w*\(\w+ \*testing\.B\)")?;
    let top = tree.folder().file_name().unwrap_or_default().to_string_lossy();
    let key = |folder: &str| {
        let names = if folder.is_empty() { [&*top; 2] } else { [path::name(folder), folder] };
        (names.map(str::to_owned), vec![("package", or_dot(folder))])
    };
    let all = named(BTreeSet::from_iter(files.into_iter().map(path::parent)).into_iter().map(key).collect());
    // The usual pattern, `.`, would be taken for the package's folder, so that every edit there would count.
    let settings = "\
build:
  command: cd \"$PACKAGE\" && go test -c -o bench.test
  by: [package]
  outputs: [$PACKAGE/bench.test]
command: cd \"$PACKAGE\" && ./bench.test -test.run '^$' -test.bench Benchmark -test.benchtime 100ms
";
    if !all.is_empty() && files_with(tree, "go.mod", "module")?.is_empty() {
        return Err(Error::input(
            "the Go benchmarks here are in no module",
            "run `go mod init`, and commit go.mod",
        ));
    }
    Ok((!all.is_empty()).then(|| format!("{settings}{GO_VARIABLES}{}", keys(&all))))
}

/// Whether a Python package has compiled parts, going by the tools that build it.
fn has_extension_modules(tree: &Tree) -> Result<bool> {
    let tools = r"(?i)maturin|scikit.build|mesonpy|setuptools.rust|cythonize|ext.modules";
    let has = |file| Ok::<_, Error>(files_with(tree, file, tools)?.contains(&file));
    Ok(has("pyproject.toml")? || has("setup.py")?)
}

fn pytest(tree: &Tree) -> Result<Option<String>> {
    let files = files_with(tree, ".py", r"def \w+\([^)]*\bbenchmark\b|mark\.benchmark\b")?;
    let has_tests = files_with(tree, ".py", r"(?m)^\s*(async )?def test")?;
    let key = |file: &str| {
        let short = stem(file).strip_prefix("test_").unwrap_or(stem(file));
        ([short, file.trim_end_matches(".py")].map(str::to_owned), vec![("file", file.to_owned())])
    };
    let all = named(files.into_iter().filter(|file| has_tests.contains(file)).map(key).collect());
    let is_environment = |folder: &&str| tree.folder().join(folder).join("pyvenv.cfg").exists();
    let environment = [".venv", "venv", "env"].into_iter().find(is_environment).unwrap_or(".venv");
    let path = format!("PATH={environment}/bin:$PATH");
    // Each side must import its own code, and not a copy that is installed.
    let (build, pytest, packages) = if has_extension_modules(tree)? {
        // `python3 -m` and the usual import mode would find the sources, which are not built, first.
        let command = format!("{path} python3 -m pip install --no-deps --target site .");
        // What pip has built in the work tree would be packed again, for both sides.
        let folder = if tree.node("build").is_none_or(|folder| folder.ignored) { "build, " } else { "" };
        let ignore = format!("ignore: [{folder}'**/*.so', '!{environment}']");
        let build = format!("build:\n  command: {command}\n  outputs: [site]\n{ignore}\n");
        (build, "pytest --import-mode=importlib", "site".to_owned())
    } else {
        let holds_packages = |folder: &&str| {
            tree.node(folder).is_some_and(|node| !node.ignored)
                && tree.node(&path::join(folder, "__init__.py")).is_none()
        };
        let folders = Vec::from_iter(["src", "lib", "python"].into_iter().filter(holds_packages));
        (String::new(), "python3 -m pytest", folders.join(":"))
    };
    let env = if packages.is_empty() { packages } else { format!("env: {{ PYTHONPATH: {packages} }}\n") };
    // The project's own options may turn benchmarks off, or add coverage.
    let settings = format!(
        "\
{build}command: >-
  {path} {pytest} \"$FILE\" -o addopts= --benchmark-only
  --benchmark-json result.json --benchmark-max-time 0.1 --benchmark-min-time 0.001
outputs: [result.json]
{env}"
    );
    Ok((!all.is_empty()).then(|| settings + &keys(&all)))
}
