//! `ixbuild init`, and the commands that print files for other tools.

use std::io::Write;

use clap::{Args, CommandFactory, ValueEnum};
use ixbuild_config::settings::Settings;
use ixbuild_plan::init;

use crate::{Cli, Done, Session};

/// Write settings for an InferenceX checkout, or a small sweep in a new folder. Nothing is overwritten
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild init
  ixbuild init --github --git URL --rev COMMIT")]
pub struct Init {
    /// Write GitHub Actions workflows for this workspace
    #[arg(long)]
    github: bool,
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
        let (files, next) = if self.github {
            let source = self.git.as_deref().zip(self.rev.as_deref());
            let files = init::workflows(&session.workspace()?.tree, source)?;
            (files, "set the variables and secrets that docs/ci.md lists.")
        } else {
            (init::workspace(&session.folder)?, "ixbuild plan")
        };
        for (file, text) in files {
            let verb = if init::create(&file, &text)? { "wrote" } else { "kept " };
            writeln!(out, "{verb} {}", file.strip_prefix(&session.folder).unwrap_or(&file).display())?;
        }
        writeln!(out, "Next: {next}")?;
        Ok(0)
    }
}

/// Print shell completions, the manual page, or the settings' JSON Schema
#[derive(Args)]
#[command(after_help = "Examples:
  source <(ixbuild print bash)
  ixbuild print man | man -l -
  ixbuild print schema > ixbuild.schema.json")]
pub struct Print {
    what: Printed,
}

#[derive(Clone, Copy, ValueEnum)]
enum Printed {
    Bash,
    Zsh,
    Fish,
    Man,
    Schema,
}

impl Print {
    pub fn run(self, out: &mut dyn Write) -> Done {
        let mut text = Vec::new();
        let mut complete = |shell| clap_complete::generate(shell, &mut Cli::command(), "ixbuild", &mut text);
        match self.what {
            Printed::Bash => complete(clap_complete::Shell::Bash),
            Printed::Zsh => complete(clap_complete::Shell::Zsh),
            Printed::Fish => complete(clap_complete::Shell::Fish),
            Printed::Man => manual(&mut text)?,
            Printed::Schema => writeln!(text, "{:#}", schemars::schema_for!(Settings).as_value())?,
        }
        out.write_all(&text)?;
        Ok(0)
    }
}

/// One page for all commands.
fn manual(out: &mut Vec<u8>) -> std::io::Result<()> {
    let mut top = Cli::command().disable_help_subcommand(true);
    top.build();
    let page = clap_mangen::Man::new(top.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    let mut pending = vec![&top];
    while let Some(command) = pending.pop() {
        let (page, mut sections) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render_description_section(&mut sections)?;
        page.render_synopsis_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        page.render_extra_section(&mut sections)?;
        let title = command.get_bin_name().unwrap_or(command.get_name()).to_uppercase();
        write!(out, ".SH {title}\n{}", String::from_utf8_lossy(&sections).replace(".SH ", ".SS "))?;
        pending.extend(Vec::from_iter(command.get_subcommands()).into_iter().rev());
    }
    Ok(())
}
