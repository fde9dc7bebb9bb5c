//! The top-level `--help`, whose commands are grouped by task. clap itself lists them under one heading.

use clap::Command;

const GROUPS: [(&str, &[&str]); 5] = [
    ("Every day", &["init", "compare", "run", "plan", "why"]),
    ("Results", &["history", "bisect", "report", "export"]),
    ("Looking into jobs", &["log", "shell", "graph", "check"]),
    ("Changelogs and fleets", &["changelog", "audit", "reuse-sweep-run", "import", "lock", "matrix"]),
    ("Upkeep", &["cache", "print"]),
];

pub fn grouped(top: Command) -> Command {
    let group = |(title, names): &(&str, &[&str])| {
        let listed = names.iter().map(|name| top.find_subcommand(name).expect("each name is a command's"));
        let listed = listed.enumerate().map(|(position, command)| command.clone().display_order(position));
        let alone =
            Command::new("group").subcommands(listed).disable_help_subcommand(true).max_term_width(100);
        let heading = top.get_styles().get_header();
        format!(
            "{heading}{title}:{heading:#}\n{}\n",
            alone.help_template("{subcommands}").render_help().ansi()
        )
    };
    let (groups, heading) = (String::from_iter(GROUPS.iter().map(group)), *top.get_styles().get_header());
    top.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_in_one_group() {
        let top = crate::Cli::command();
        let mut commands = Vec::from_iter(top.get_subcommands().map(clap::Command::get_name));
        let mut grouped = super::GROUPS.map(|(_, names)| names).concat();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, commands);
    }
}
