//! Settings for the benchmark targets of a Cargo package or workspace.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::tree::{Tree, path};
use serde::Deserialize;

use super::{Key, RUST_VARIABLES, keys, named, or_dot};

/// The parts of what `cargo metadata` prints that matter here.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    req: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Target {
    name: String,
    kind: Vec<String>,
    #[serde(rename = "src_path")]
    source: PathBuf,
    #[serde(default)]
    required_features: Vec<String>,
}

impl Package {
    fn benches(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.kind == ["bench"])
    }

    /// The arguments that keep a benchmark's harness brief.
    fn options(&self, source: &str) -> &'static str {
        let criterion = self.dependencies.iter().find(|dependency| dependency.name.contains("criterion"));
        match criterion.filter(|_| source.contains("criterion")) {
            // Before 0.4, Criterion has no `--quick`. Only that overrides the times which a benchmark sets for itself.
            Some(old) if old.name == "criterion" && old.req.trim_start_matches(['^', '~', '=']) < "0.4" => {
                "--noplot --warm-up-time 1 --measurement-time 1 --sample-size 10 --nresamples 1001"
            }
            Some(_) => "--noplot --quick --significance-level 0.2",
            None if source.contains("divan") => "--min-time 0.1 --max-time 0.3",
            None => "",
        }
    }
}

/// Writes a value into a command if all keys have the same one, and else leaves it to each key.
fn inline(all: &mut [Key], parameter: &str, text: String) -> String {
    let values = all.iter().flat_map(|(_, parameters)| parameters).filter(|(name, _)| *name == parameter);
    let values = BTreeSet::from_iter(values.map(|(_, value)| value.clone()));
    let Some(value) = values.first().filter(|_| values.len() == 1) else { return text };
    all.iter_mut().for_each(|(_, parameters)| parameters.retain(|(name, _)| *name != parameter));
    let gap = if value.is_empty() { "" } else { " " };
    text.replace(&format!(" ${}", parameter.to_uppercase()), &format!("{gap}{value}"))
}

pub fn settings(tree: &Tree) -> Result<Option<String>> {
    if tree.node("Cargo.toml").is_none() {
        return Ok(None);
    }
    let mut command = Command::new("cargo");
    command.args(["metadata", "--no-deps", "--format-version", "1"]).current_dir(tree.folder());
    let output = command.output().context(|| "cannot run `cargo metadata`".to_owned())?;
    let Ok(Metadata { packages }) = serde_json::from_slice(&output.stdout) else {
        let message =
            format!("`cargo metadata` failed\n{}", String::from_utf8_lossy(&output.stderr).trim_end());
        return Err(Error::input(message, "mend that, or give a command: `ixbuild init -- COMMAND`"));
    };
    let relative = |file: &PathBuf| file.strip_prefix(tree.folder()).ok().map(path::from_os);
    let (mut all, mut needs_nightly) = (Vec::new(), false);
    for package in &packages {
        let Some(manifest) = relative(&package.manifest_path) else { continue };
        let features =
            BTreeSet::from_iter(package.benches().flat_map(|bench| bench.required_features.clone()));
        let features = Vec::from_iter(features).join(",");
        for bench in package.benches() {
            let source = relative(&bench.source).map(|file| tree.read(&file)).transpose()?.flatten();
            let source = String::from_utf8_lossy(&source.unwrap_or_default()).into_owned();
            needs_nightly |= source.contains("#![feature(");
            let parameters = vec![
                ("package", or_dot(path::parent(&manifest))),
                (
                    "features",
                    if features.is_empty() { String::new() } else { format!("--features={features}") },
                ),
                ("bench", bench.name.replace('-', "_")),
                ("options", package.options(&source).to_owned()),
            ];
            all.push(([bench.name.clone(), format!("{}/{}", package.name, bench.name)], parameters));
        }
    }
    let mut all = named(all);
    let is_one_package = all.iter().all(|(_, parameters)| parameters[0].1 == ".");
    let build = inline(&mut all, "features", "cargo bench --bench '*' $FEATURES --no-run".to_owned());
    let run = inline(&mut all, "options", "programs/$BENCH-* --bench $OPTIONS".to_owned());
    let (cd, folder, by) = match (is_one_package, build.contains("$FEATURES")) {
        (true, _) => ("", "", ""),
        (false, false) => ("cd \"$PACKAGE\" && ", "$PACKAGE/", "  by: [package]\n"),
        (false, true) => ("cd \"$PACKAGE\" && ", "$PACKAGE/", "  by: [package, features]\n"),
    };
    all.iter_mut()
        .for_each(|(_, parameters)| parameters.retain(|(name, _)| *name != "package" || !is_one_package));
    // Rust's own harness is unstable, and this lets a stable compiler build it.
    let bootstrap = if needs_nightly { ", RUSTC_BOOTSTRAP: 1" } else { "" };
    // Cargo puts a hash in the name of each program, and tells it only in its messages.
    let settings = format!(
        r#"build:
  command: {cd}{build} --message-format json-render-diagnostics |
    grep -Po '"kind":\["bench"].*"executable":"\K[^"]+' | xargs -d '\n' install -Dt bench-programs
{by}  outputs: [{folder}bench-programs]
  keep: [target]
command: {cd}bench-{run}
env: {{ CRITERION_HOME: target/criterion{bootstrap} }}
{RUST_VARIABLES}"#
    );
    Ok((!all.is_empty()).then(|| settings + &keys(&all)))
}
