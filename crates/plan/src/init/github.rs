//! The GitHub Actions workflows: one for `local` jobs, or a pipeline for a fleet.

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::LOCAL;
use ixbuild_sweep::snapshot::Snapshot;

use super::Files;

const ON_ONE_RUNNER: [(&str, &str); 1] = [("workflows/ixbuild.yml", include_str!("github/local.yml"))];

const ON_A_FLEET: [(&str, &str); 13] = [
    ("workflows/ixbuild-sweep.yml", include_str!("github/sweep.yml")),
    ("workflows/ixbuild-check.yml", include_str!("github/check.yml")),
    ("workflows/ixbuild-reuse.yml", include_str!("github/reuse.yml")),
    ("workflows/ixbuild-main.yml", include_str!("github/main.yml")),
    ("workflows/ixbuild-jobs.yml", include_str!("github/jobs.yml")),
    ("workflows/ixbuild-binary.yml", include_str!("github/binary.yml")),
    ("ixbuild/action.yml", include_str!("github/action.yml")),
    ("ixbuild/authorised.sh", include_str!("github/authorised.sh")),
    ("ixbuild/comment.sh", include_str!("github/comment.sh")),
    ("ixbuild/labels.sh", include_str!("github/labels.sh")),
    ("ixbuild/preview.sh", include_str!("github/preview.sh")),
    ("ixbuild/promote.sh", include_str!("github/promote.sh")),
    ("ixbuild/require-store.sh", include_str!("github/require-store.sh")),
];

/// The files that send results to a preset's dashboard.
const DASHBOARD: [(&str, &str); 2] = [
    ("workflows/ixbuild-publish.yml", include_str!("github/publish.yml")),
    ("ixbuild/dashboard.sh", include_str!("github/dashboard.sh")),
];

pub struct Workflows {
    pub files: Files,
    pub is_fleet: bool,
}

/// `source` is the git URL and the commit that the workflows build ixbuild from.
pub fn workflows(head: &Snapshot, source: Option<(&str, &str)>, wants_fleet: bool) -> Result<Workflows> {
    let repo = head.tree.repo();
    let repo = repo.ok_or_else(|| Error::input("workflows need a git repository", "run `git init` first"))?;
    let prefix = Some(repo.prefix()).filter(|prefix| !prefix.is_empty()).unwrap_or(".");
    let mut values = vec![("WORKSPACE_FOLDER", ".", prefix)];
    if let Some((url, commit)) = source {
        values.push(("IXBUILD_GIT", "${{ vars.IXBUILD_GIT }}", url));
        values.push(("IXBUILD_REV", "${{ vars.IXBUILD_REV }}", commit));
    }
    if let Some((.., value)) = values.iter().find(|(.., value)| value.contains("${{")) {
        return Err(Error::input(format!("GitHub would read `{value}` as an expression"), "rename it"));
    }
    let (preset, folder) = (head.config.preset, repo.folder().join(".github"));
    let secret = format!("secrets.{}", preset.hub_token_secret());
    let fill = |text: &str| {
        values.iter().fold(text.replace("secrets.HF_TOKEN", &secret), |text, (name, old, new)| {
            text.replace(&format!("{name}: {old}"), &format!("{name}: {}", serde_json::Value::from(*new)))
        })
    };
    let is_fleet = wants_fleet
        || folder.join(ON_A_FLEET[0].0).exists()
        || head.default_jobs().into_iter().any(|job| head.job(job).runner() != LOCAL);
    let files = match is_fleet {
        true => [&ON_A_FLEET[..], if preset.has_dashboard() { &DASHBOARD } else { &[] }].concat(),
        false => ON_ONE_RUNNER.to_vec(),
    };
    Ok(Workflows {
        files: files.iter().map(|(path, text)| (folder.join(path), fill(text))).collect(),
        is_fleet,
    })
}
