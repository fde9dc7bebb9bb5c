//! `ixbuild print`: files for other tools.

use std::io::Write;

use clap::{Args, CommandFactory, ValueEnum};
use ixbuild_config::settings::Settings;

use crate::{Cli, Done};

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
