//! `ixbuild matrix`.

use std::io::Write;

use clap::{Args, Subcommand};

use super::{Done, Session, output};
use crate::config::changelog::Changelog;
use crate::config::settings::Settings;
use crate::error::Error;
use crate::inferencex::matrix::{FullSweep, TestConfig};
use crate::inferencex::sweep_of_changelog;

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
        let warn = |problem| super::warn(crate::rule::Severity::Warning, &problem);
        let rows = match self.script {
            Script::FullSweep(options) => {
                options.rows(&session.folder, &Settings::around(&session.folder)?, warn)?
            }
            Script::TestConfig(options) => {
                options.rows(&session.folder, &Settings::around(&session.folder)?, warn)?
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
                output::json(
                    out,
                    &options.sweep(&before, &after, &present.config, || {
                        Ok(workspace.base(base, &present.config.settings)?.config)
                    })?,
                )?;
                return Ok(0);
            }
        };
        out.write_all(&serde_json::to_vec(&Vec::leak(rows)).expect("rows serialise"))?;
        writeln!(out)?;
        Ok(0)
    }
}
