//! The files that people write: settings, runners, image pins and the changelog. Each is read with the place of every
//! value, so that a message can point at it.

pub mod changelog;
pub mod fields;
pub mod pins;
pub mod runners;
pub mod sbatch;
pub mod settings;
pub mod steps;
mod typed;
mod validate;
pub mod workflow;

use ixbuild_core::diagnostic::{Diagnostic, Span};
use ixbuild_core::error::Result;
use ixbuild_core::job::Scenario;
use ixbuild_core::tree::{Tree, path};
use ixbuild_core::yaml::{Kind, Node};
use strum::VariantNames;

use self::changelog::Changelog;
use self::fields::Checker;

/// Where the settings file has a value with this text.
pub fn span_in_settings(tree: &Tree, text: &str) -> Option<Span> {
    fn find<'a>(node: &'a Node, text: &str) -> Option<&'a Node> {
        match &node.kind {
            Kind::List(items) => items.iter().find_map(|item| find(item, text)),
            Kind::Map(fields) => fields.iter().find_map(|field| find(&field.value, text)),
            Kind::Plain(scalar) | Kind::Text(scalar) => (scalar == text).then_some(node),
        }
    }
    let document = settings::document(tree).ok()??;
    Some(document.at(find(&document.root, text)?))
}

/// The files, existing or not, that say how jobs run, as against which jobs there are.
pub fn setting_files(folder: &str) -> [String; 4] {
    [settings::AT_TOP, settings::IN_CONFIGS, pins::PATH, &path::join(folder, "runners.yaml")]
        .map(str::to_owned)
}

pub fn load_changelog(tree: &Tree, past: bool) -> Result<Changelog> {
    match tree.read(changelog::PATH)? {
        None => Ok(Changelog::default()),
        Some(bytes) if past => Ok(Changelog::salvage(changelog::PATH, &bytes)),
        Some(bytes) => Ok(Changelog::parse(changelog::PATH, &bytes)?),
    }
}

pub fn unknown_scenario(checker: &Checker, name: &str, span: Span) -> Diagnostic {
    let known = format!("use `{}`", Scenario::VARIANTS.join("`, `"));
    checker.diagnostic(span, &format!("unknown scenario `{name}`")).suggest(
        name,
        Scenario::VARIANTS.iter().copied(),
        &known,
    )
}

/// Replaces `$NAME` and `${NAME}` in a pattern of the settings. An unknown name stands for nothing.
pub fn substitute(pattern: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let mut pieces = pattern.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end =
            piece.find(|char: char| !char.is_ascii_alphanumeric() && char != '_').unwrap_or(piece.len());
        match piece.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or(piece.split_at(end))
        {
            ("", _) => text.extend(["$", piece]),
            (name, rest) => text.extend([&value_of(name).unwrap_or_default(), rest]),
        }
    }
    text
}

/// The variables that a pattern names and `env` lacks.
pub fn unset_variables(pattern: &str, env: &ixbuild_core::job::Env) -> Vec<String> {
    let mut unset = Vec::new();
    substitute(pattern, |name| {
        if !env.contains_key(name) {
            unset.push(name.to_owned());
        }
        None
    });
    unset
}
