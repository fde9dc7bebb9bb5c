//! `ixbuild matrix`.

use std::io::Write;

use clap::{Args, Subcommand};
use ixbuild_config::changelog::Changelog;
use ixbuild_core::diagnostic::Severity;
use ixbuild_core::error::Error;
use ixbuild_inferencex::matrix::{FullSweep, Shared, TestConfig};
use ixbuild_inferencex::sweep_of_changelog;
use ixbuild_sweep::keys::Key;
use ixbuild_sweep::load;

use crate::{Done, Session, output};

/// Print the JSON that InferenceX's sweep scripts print, for the same flags
#[derive(Args)]
#[command(
    after_help = "Example:\n  ixbuild matrix full-sweep --config-files configs/nvidia-master.yaml --precision fp8"
)]
pub struct Matrix {
    #[command(subcommand)]
    script: Script,
}

#[derive(Subcommand)]
enum Script {
    /// Every row, less those filtered out
    #[command(
        after_help = "Example:\n  ixbuild matrix full-sweep --config-files configs/*-master.yaml --single-node --max-conc 64"
    )]
    FullSweep(FullSweep),
    /// The rows of some keys
    #[command(
        after_help = "Example:\n  ixbuild matrix test-config --config-files configs/*-master.yaml --config-keys '*-b300-*'"
    )]
    TestConfig(TestConfig),
    /// The rows that new changelog entries declare
    #[command(
        after_help = "Example:\n  ixbuild matrix changelog --changelog-file perf-changelog.yaml --base-ref main --head-ref HEAD"
    )]
    Changelog(sweep_of_changelog::Options),
}

impl Matrix {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let load = |shared: &Shared| {
            let (keys, runners, layout) =
                load::read_files(&session.folder, &shared.config_files, &shared.runner_config)?;
            layout.warning().iter().for_each(|warning| crate::warn(Severity::Warning, warning));
            Ok::<_, Error>((Vec::from_iter(keys.leak().iter().map(Key::for_matrix)), runners))
        };
        let rows = match self.script {
            Script::FullSweep(options) => {
                load(&options.shared).and_then(|(keys, runners)| options.rows(&keys, &runners))?
            }
            Script::TestConfig(options) => {
                load(&options.shared).and_then(|(keys, runners)| options.rows(&keys, &runners))?
            }
            Script::Changelog(options) => {
                let workspace = session.workspace()?;
                let (repo, present) =
                    (workspace.repo("`matrix changelog`")?, workspace.present(workspace.tree.clone())?);
                let (base, head) = (repo.resolve(&options.base_ref)?, repo.resolve(&options.head_ref)?);
                let path = &options.changelog_file;
                let before =
                    Changelog::salvage(path, &workspace.tree.at(base)?.read(path)?.unwrap_or_default());
                let absent = || {
                    Error::input(
                        format!("{path} does not exist at {}", options.head_ref),
                        "commit it, and name it from the workspace",
                    )
                };
                let after = Changelog::parse(path, &workspace.tree.at(head)?.read(path)?.ok_or_else(absent)?)
                    .map_err(Error::from)?;
                let keys = Vec::from_iter(present.config.keys.iter().map(|key| key.for_matrix()));
                let base_keys = || {
                    let keys = workspace.base(base, &present.config)?.config.keys.leak();
                    Ok(keys.iter().map(|key| key.for_matrix()).collect())
                };
                output::json(out, &options.sweep(&before, &after, (&keys, present.sources()), base_keys)?)?;
                return Ok(0);
            }
        };
        out.write_all(&serde_json::to_vec(&Vec::leak(rows)).expect("rows serialise"))?;
        writeln!(out)?;
        Ok(0)
    }
}
