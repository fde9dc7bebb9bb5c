//! `ixbuild init`.

use std::io::Write;

use clap::Args;
use ixbuild_plan::init::{self, Start, Workflows};

use crate::{Done, Session};

/// Write ixbuild.yaml for this project's benchmarks or for a command, or write GitHub workflows
///
/// It recognises Cargo's benchmarks, Go's and pytest-benchmark's. In an empty folder it writes a sample sweep, and in an
/// InferenceX checkout the preset's settings. It overwrites nothing.
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild init
  ixbuild init -- python3 bench.py
  ixbuild init --github --git URL --rev COMMIT")]
pub struct Init {
    /// The command to time. A single quoted word may be any bash
    #[arg(last = true, conflicts_with = "github")]
    command: Vec<String>,
    /// Write a GitHub Actions workflow or, if some jobs are not `local`, a pipeline for a fleet
    #[arg(long)]
    github: bool,
    /// Write the pipeline for a fleet even if all jobs are `local`
    #[arg(long, requires = "github")]
    fleet: bool,
    /// The git URL that the workflows build ixbuild from. Without it, a fork's pull request cannot be checked
    #[arg(long, value_name = "URL", requires_all = ["github", "rev"])]
    git: Option<String>,
    /// The full hash of the commit to build
    #[arg(long, value_name = "COMMIT", requires = "git", value_parser = parse_hash)]
    rev: Option<String>,
}

/// A name could move, and the Actions cache would keep its first build.
fn parse_hash(text: &str) -> Result<String, &'static str> {
    let is_hash = text.len() >= 40 && text.chars().all(|char| char.is_ascii_hexdigit());
    is_hash.then(|| text.to_owned()).ok_or("give a commit's full hash")
}

impl Init {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let mut shown = None;
        let (files, next) = if self.github {
            let source = self.git.as_deref().zip(self.rev.as_deref());
            let Workflows { files, is_fleet } =
                init::workflows(&session.revisions(None, None)?.head, source, self.fleet)?;
            let next = match (is_fleet, source) {
                (true, _) => "set the variables and secrets that docs/fleets/github.md lists.",
                (false, Some(_)) => {
                    "add the steps that install your benchmarks' tools, where its comment says, and commit it."
                }
                (false, None) => {
                    "in that file, set IXBUILD_GIT and IXBUILD_REV to ixbuild's git URL and commit, and install your benchmarks' tools."
                }
            };
            (files, next)
        } else {
            match init::workspace(&session.folder, &self.command)? {
                Start::Proposed(file, text) => {
                    shown = Some(text.clone());
                    (vec![(file, text)], "edit your code, and run `ixbuild compare --measure`.")
                }
                Start::Other(files) => (files, "ixbuild plan"),
            }
        };
        for (file, text) in files {
            let name = file.strip_prefix(&session.folder).unwrap_or(&file).display();
            if init::create(&file, &text)? {
                writeln!(out, "wrote {name}")?;
            } else {
                writeln!(out, "kept  {name} as it is; remove it to have it written again")?;
            }
        }
        if let Some(settings) = shown {
            writeln!(out, "\n{}", String::from_iter(settings.lines().map(|line| format!("    {line}\n"))))?;
        }
        writeln!(out, "Next: {next}")?;
        Ok(0)
    }
}
