//! Keys and rows from the repository's own program. This is the only code of the repository that planning runs.

use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};

use ixbuild_config::settings;
use ixbuild_core::diagnostic::{Diagnostic, Source};
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::Params;
use ixbuild_core::limits;
use ixbuild_core::tree::Tree;
use ixbuild_core::tree::checkout::{Checkout, Contents};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::keys::{self, Key, Product};

const SHAPE: &str = r#"it must print {"KEY": [row, ...]}, where each row is an object"#;

pub fn needs_consent(command: &str) -> Error {
    Error::input(
        format!("the settings make jobs with `{command}`, which runs this repository's code"),
        "if you trust that code, pass --allow-generator or set IXBUILD_ALLOW_GENERATOR=1",
    )
}

pub fn keys(tree: &Tree, command: &str) -> Result<Vec<Key>> {
    let rows: indexmap::IndexMap<String, Vec<Params>> = run(tree, command, &[], SHAPE)?;
    let mut keys: Vec<_> = rows.into_iter().map(|(name, rows)| key(tree, name, rows)).collect();
    keys::refuse_excess(&mut keys)?;
    Ok(keys)
}

/// Runs a command in the work tree, or in a temporary copy of a commit, and reads the JSON that it prints. `shape` says
/// what that must be.
pub fn run<T: DeserializeOwned>(tree: &Tree, command: &str, input: &[u8], shape: &str) -> Result<T> {
    let running = || format!("cannot run the generator `{command}`");
    let copy = tree.commit().map(|_| tempfile::tempdir().context(running)).transpose()?;
    if let Some(copy) = &copy {
        let files = tree.files().iter().filter(|node| node.kind != ixbuild_core::tree::Kind::Submodule);
        Checkout { tree, folder: copy.path(), copied_bytes: u64::MAX, committed: None }
            .write(files, Contents::default())?;
    }
    let (mut errors, mut given) =
        (tempfile::tempfile().context(running)?, tempfile::tempfile().context(running)?);
    given.write_all(input).and_then(|()| given.rewind()).context(running)?;
    // Rows must follow from the tree alone, and the caller's secrets are not the generator's business.
    let kept = ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut child = Command::new("bash")
        .args(["-c", command])
        .current_dir(copy.as_ref().map_or(tree.folder(), |copy| copy.path()))
        .env_clear()
        .envs(kept)
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .stdin(given)
        .stdout(Stdio::piped())
        .stderr(errors.try_clone().context(running)?)
        .spawn()
        .context(running)?;
    let mut printed = Vec::new();
    let limit = 4 * limits::CONFIG_BYTES;
    let output = child.stdout.take().expect("it is piped");
    output.take(limit as u64 + 1).read_to_end(&mut printed).context(running)?;
    if printed.len() > limit {
        child.kill().and_then(|()| child.wait()).context(running)?;
        let message = format!("the generator printed more than the limit of {} MiB", limit >> 20);
        return Err(Error::input(message, shape));
    }
    let status = child.wait().context(running)?;
    if !status.success() {
        let mut said = Vec::new();
        errors.rewind().and_then(|()| errors.read_to_end(&mut said)).context(running)?;
        let said = String::from_utf8_lossy(&said[said.len().saturating_sub(2000)..]);
        let message = format!("the generator failed ({status})\n{}", said.trim_end());
        return Err(Error::input(message, format!("mend `{command}`")));
    }
    serde_json::from_slice(&printed)
        .map_err(|error| Error::input(format!("the generator's output cannot be read: {error}"), shape))
}

fn key(tree: &Tree, name: String, rows: Vec<Params>) -> Key {
    let path = settings::path(tree);
    let bytes = tree.read(path).ok().flatten().unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let line = text.lines().position(|line| line.starts_with("generator")).unwrap_or(0) + 1;
    let span = Source::new(path, text).at(line as u32, 0);
    let misnamed = rows
        .iter()
        .find_map(|row| row.keys().find_map(|field| keys::misnamed(field, row.keys().map(String::as_str))));
    let diagnostic = |message| {
        Diagnostic::new(format!("{message} in key `{name}`")).at(span.clone()).hint("rename the field")
    };
    let faults = misnamed.map(diagnostic).into_iter().collect();
    // Short values name a job, so that its id stays the same when rows come and go.
    let names_job = |value: &Value| !value.is_object() && ixbuild_core::job::text_of(value).len() <= 24;
    let product = |row: Params| {
        let naming = row.iter().filter(|(_, value)| names_job(value));
        let axes = naming.map(|(name, value)| (name.clone(), vec![value.clone()]));
        Product { axes: axes.collect(), fixed: row }
    };
    Key {
        name: name.as_str().into(),
        span,
        faults,
        sweep: Default::default(),
        products: rows.into_iter().map(product).collect(),
        exclusions: Vec::new(),
        jobs: Default::default(),
        by_id: Default::default(),
    }
}
