//! Programs that start another command: `env` and its kin, Slurm's, and container engines.
//!
//! If an option is misread, its value is taken for an unknown program, which still finds the real command
//! among its arguments and follows it with every variable in doubt.

use std::rc::Rc;

use super::Machine;
use super::command::Lookup;
use super::paths::Usage;
use super::state::{Status, Variable};
use super::symbols::{self, HOST, Join, OUTSIDE, Text, Truth, WORKSPACE, bare, hole, is_many};
use ixbuild_core::tree::Kind;

const SLURM_VALUED: &[&str] = &[
    "-A",
    "-C",
    "-D",
    "-G",
    "-J",
    "-N",
    "-c",
    "-e",
    "-n",
    "-o",
    "-p",
    "-q",
    "-t",
    "-w",
    "-x",
    "--account",
    "--chdir",
    "--comment",
    "--constraint",
    "--container-image",
    "--container-mounts",
    "--container-name",
    "--container-workdir",
    "--cpus-per-task",
    "--error",
    "--exclude",
    "--export",
    "--gpus",
    "--gpus-per-node",
    "--gres",
    "--job-name",
    "--jobid",
    "--mem",
    "--mpi",
    "--nodelist",
    "--nodes",
    "--ntasks",
    "--ntasks-per-node",
    "--output",
    "--partition",
    "--qos",
    "--time",
    "--wrap",
];
const DOCKER_FLAGS: &[&str] = &[
    "-d",
    "-i",
    "-t",
    "-it",
    "-ti",
    "-dit",
    "-itd",
    "-P",
    "--detach",
    "--init",
    "--interactive",
    "--privileged",
    "--read-only",
    "--rm",
    "--tty",
];

/// An option and its value. It is not `certain` if it came out of a field that may not be there.
struct Flag {
    name: String,
    value: Text,
    certain: bool,
}

impl Machine<'_> {
    /// Splits a launcher's options from its command.
    fn flags<'f>(
        &mut self,
        arguments: &'f [Text],
        takes_value: &dyn Fn(&str) -> bool,
    ) -> (Vec<Flag>, &'f [Text]) {
        let mut flags = Vec::new();
        let mut rest = arguments;
        while let Some((field, after)) = rest.split_first() {
            let text = &*bare(field);
            if is_many(field) && !text.starts_with('-') {
                // Options that a variable may hold, or the command itself.
                let versions = self.versions(&text.into());
                let is_options = |version: &Text| {
                    version.trim_start().starts_with(['-', HOST])
                        || version.trim().is_empty()
                        || version.contains(':')
                };
                let options_follow =
                    after.iter().find(|field| !is_many(field)).is_some_and(|field| field.starts_with('-'));
                if after.is_empty()
                    || !(versions.iter().all(is_options)
                        || options_follow && versions.iter().any(|version| version.starts_with('-')))
                {
                    break;
                }
                for version in versions {
                    let words: Vec<Text> = version.split_ascii_whitespace().map(Text::from).collect();
                    flags.extend(
                        self.flags(&words, takes_value)
                            .0
                            .into_iter()
                            .map(|flag| Flag { certain: false, ..flag }),
                    );
                    flags.push(Flag { name: String::new(), value: version, certain: false });
                }
                rest = after;
                continue;
            }
            if !text.starts_with('-') {
                break;
            }
            rest = after;
            let (name, value) =
                match (text.split_once('=').filter(|_| text.starts_with("--")), rest.split_first()) {
                    (Some((name, value)), _) => (name, value.into()),
                    (None, Some((value, after))) if takes_value(text) => {
                        rest = after;
                        (text, bare(value))
                    }
                    _ if text.starts_with("--") || !text.is_char_boundary(2) => (text, "".into()),
                    _ => (&text[..2], text[2..].into()),
                };
            flags.push(Flag { name: name.to_owned(), value: self.named(&value), certain: true });
        }
        (flags, rest)
    }

    pub(super) fn wrapper(&mut self, name: &str, arguments: &[Text]) {
        let valued: &[&str] = match name {
            "env" => &["-u", "-C"],
            "sudo" => &["-u", "-g"],
            "timeout" => &["-s", "-k"],
            "nice" => &["-n"],
            "time" => &["-f", "-o"],
            "stdbuf" => &["-i", "-o", "-e"],
            _ => &[],
        };
        let (flags, rest) = self.flags(arguments, &|option| valued.contains(&option));
        let rest = rest.get(usize::from(name == "timeout")..).unwrap_or_default();
        let (settings, command) = rest.split_at(
            rest.iter().take_while(|field| matches!(name, "env" | "sudo") && field.contains('=')).count(),
        );
        if command.is_empty() {
            self.scan_environment();
            self.state.status = self.printed_unknown();
            return;
        }
        self.spawn(|this| {
            for flag in &flags {
                match (name, flag.name.as_str()) {
                    ("env", "-u") if flag.value.is_plain() => this.unset_variable(&flag.value),
                    ("env", "-C" | "--chdir") => this.state.folder = this.folder_at(&flag.value).0,
                    ("env", _) | (_, "") => {
                        this.scan_code(&flag.value);
                        this.memory.doubt(&mut this.state);
                    }
                    ("time", "-o") => this.write_file(&flag.value),
                    _ => {}
                }
            }
            // Which variables `sudo` keeps is the host's choice.
            if name == "sudo" {
                this.memory.doubt(&mut this.state);
            }
            settings.iter().for_each(|setting| this.pass_variable(setting, true));
            this.run(command, Vec::new(), Lookup::Programs);
            this.may_abort();
        });
    }

    /// Exports `NAME=value`.
    fn pass_variable(&mut self, setting: &Text, certain: bool) {
        let before = (!certain).then(|| self.state.clone());
        if let Some(setting) = self.setting_in(&bare(setting)) {
            let name = setting.name.clone();
            self.apply(setting);
            self.export(&name);
        }
        if let Some(before) = before {
            self.memory.join(&mut self.state, before, Join::Arms);
        }
    }

    /// Mounts `HOST:INSIDE[:OPTIONS]`. A program inside may read all of it without naming it.
    fn mount(&mut self, spec: &str, mounts: &mut Vec<(String, String)>) {
        let mut parts = spec.split(':');
        let (from, to) = (parts.next().unwrap_or_default(), parts.next());
        for node in self
            .nodes(&from.into(), Usage::Argument)
            .iter()
            .filter(|node| !node.path.is_empty() || node.kind != Kind::Folder)
        {
            self.count_node(node, from, Usage::Argument);
        }
        let to = to.unwrap_or(from).trim_end_matches('/');
        if to.starts_with('/') {
            mounts.extend(
                self.absolute(from)
                    .into_iter()
                    .map(|host| (to.to_owned(), host.trim_end_matches(['/', '.']).to_owned())),
            );
        }
    }

    fn enter_container(&mut self, mounts: Vec<(String, String)>, folder: Option<Text>) {
        // Without a folder given, the image chooses one, and that may be where the workspace is mounted.
        let mounted = mounts
            .iter()
            .filter(|(_, host)| host.starts_with(WORKSPACE))
            .map(|(inside, _)| inside.as_str().into());
        let any = mounted.chain([OUTSIDE.into()]).collect::<Vec<_>>();
        self.state.folder = folder.unwrap_or_else(|| self.memory.symbols.one_of(any));
        self.process.mounts = Rc::new(mounts.into());
    }

    pub(super) fn slurm(&mut self, name: &str, arguments: &[Text]) {
        let (flags, command) = self.flags(arguments, &|option| SLURM_VALUED.contains(&option));
        self.spawn(|this| {
            let (mut mounts, mut folder, mut code, mut contained) = (Vec::new(), None, None, false);
            for flag in &flags {
                match flag.name.as_str() {
                    "--container-image" | "--container-name" => contained = true,
                    "--container-workdir" => folder = Some(flag.value.clone()),
                    "--container-mounts" => this
                        .versions(&flag.value)
                        .iter()
                        .flat_map(|list| list.split(','))
                        .for_each(|spec| this.mount(spec, &mut mounts)),
                    "-D" | "--chdir" => this.state.folder = this.folder_at(&flag.value).0,
                    "--wrap" => code = Some(flag.value.clone()),
                    "--export" => this.slurm_export(flag),
                    "-o" | "-e" | "--output" | "--error" => this.write_file(&flag.value),
                    _ => this.argument(&flag.value, Usage::Named),
                }
            }
            if contained {
                this.enter_container(mounts, folder);
            }
            // Its tasks may run side by side, and a batch script runs later, from a copy.
            this.disk.stir();
            // What a batch script prints goes to a file.
            if name == "sbatch" {
                this.print(&hole(HOST));
                this.process.capturing = false;
            }
            match (name, code, command.split_first()) {
                (_, Some(code), _) => this.shell_of_code(&code, &[], false),
                ("sbatch", _, None) => this.shell("bash", &[]),
                ("sbatch", _, Some((script, arguments))) => {
                    let script = this.memory.symbols.any_field(script);
                    let targets = this.targets(&script, true);
                    this.for_any(&targets, &mut |this, target| this.run_batch(target, arguments));
                }
                _ => this.run(command, Vec::new(), Lookup::Programs),
            }
            this.may_abort();
        });
    }

    /// `#SBATCH` lines can set the folder, the container and the variables too, which is not modelled.
    fn run_batch(&mut self, target: &super::files::Target, arguments: &[Text]) {
        if let super::files::Target::File { node, .. } = target {
            let bytes = self.open(node).and_then(|content| content.bytes.clone()).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let words = text
                .lines()
                .filter_map(|line| line.strip_prefix("#SBATCH"))
                .flat_map(str::split_ascii_whitespace);
            if words.into_iter().any(|word| {
                ["--export", "--chdir", "-D", "--container"].iter().any(|option| word.starts_with(option))
            }) {
                self.memory.doubt(&mut self.state);
                self.state.folder = self.memory.symbols.join(&self.state.folder, &hole(HOST), Join::Arms);
            }
        }
        self.run_target(target, &[], arguments, false);
    }

    fn slurm_export(&mut self, flag: &Flag) {
        let items: Vec<_> = flag.value.split(',').collect();
        let symbols = &self.memory.symbols;
        let hides_items = |item: &&str| {
            symbols.any(item, &|char| char == ',') || !item.contains('=') && item.contains(symbols::is_choice)
        };
        // Without `ALL`, the task gets a login's variables in place of these.
        if !items.contains(&"ALL") || items.iter().any(hides_items) {
            self.memory.doubt(&mut self.state);
        }
        for item in items.into_iter().filter(|item| item.contains('=')) {
            // `sbatch` lets a variable that is set already win over one given here.
            self.pass_variable(&item.into(), false);
        }
    }

    pub(super) fn docker(&mut self, name: &Text, arguments: &[Text]) {
        let arguments =
            &arguments[usize::from(arguments.first().is_some_and(|first| &**first == "container"))..];
        match arguments.first().map(|command| &**command) {
            Some("run" | "create") => self.docker_run(&arguments[1..]),
            Some(
                "ps" | "rm" | "stop" | "kill" | "pull" | "info" | "logs" | "inspect" | "network" | "wait",
            ) => self.state.status = self.printed_unknown(),
            // It enters a container that was set up before, so its paths could start anywhere.
            Some("exec") => self.spawn(|this| {
                this.state.folder = hole(HOST);
                this.process.mounts = Rc::new(this.disk.mounts.clone().into());
                this.unknown_program(name, arguments);
            }),
            Some("compose") => self.unknown_program(name, &[arguments, &[".".into()]].concat()),
            _ => self.unknown_program(name, arguments),
        }
    }

    fn docker_run(&mut self, arguments: &[Text]) {
        let takes_value =
            |option: &str| !DOCKER_FLAGS.contains(&option) && (option.starts_with("--") || option.len() == 2);
        let (flags, rest) = self.flags(arguments, &takes_value);
        let outer = self.state.clone();
        self.spawn(|this| {
            let (mut mounts, mut folder, mut command, mut settings) =
                (Vec::new(), None, Vec::new(), Vec::new());
            let mut in_doubt = false;
            for flag in &flags {
                match flag.name.as_str() {
                    "-v" | "--volume" => {
                        this.versions(&flag.value).iter().for_each(|spec| this.mount(spec, &mut mounts))
                    }
                    "--mount" => {
                        let field = |names: &[&str]| {
                            flag.value
                                .split(',')
                                .filter_map(|pair| pair.split_once('='))
                                .find(|(name, _)| names.contains(name))
                                .map_or("", |(_, value)| value)
                        };
                        this.mount(
                            &format!(
                                "{}:{}",
                                field(&["src", "source"]),
                                field(&["dst", "destination", "target"])
                            ),
                            &mut mounts,
                        );
                    }
                    "-w" | "--workdir" => folder = Some(flag.value.clone()),
                    "--entrypoint" => {
                        command =
                            Vec::from_iter(Some(flag.value.clone()).filter(|program| !program.is_empty()))
                    }
                    "-e" | "--env" => settings.push(flag),
                    "--env-file" | "" => {
                        in_doubt |= flag.name == "--env-file" || flag.value.trim_start().starts_with(HOST);
                        this.argument(&flag.value, Usage::Named);
                    }
                    _ => {}
                }
            }
            this.state.clear_variables();
            if in_doubt {
                this.memory.doubt(&mut this.state);
            }
            for Flag { value, certain, .. } in settings {
                if ixbuild_core::job::is_variable_name(value) {
                    let slot = this.memory.slot(value);
                    let given = this.memory.get(&outer, slot);
                    let passed = if given.exported == Truth::Yes && *certain {
                        given
                    } else if given.exported == Truth::No {
                        Variable::unset()
                    } else {
                        this.memory.join_variables(&given, &Variable::unset(), Join::Arms)
                    };
                    this.memory.put(
                        &mut this.state,
                        slot,
                        Variable { exported: Truth::Yes, read_only: false, ..passed },
                    );
                } else {
                    this.pass_variable(value, *certain);
                }
            }
            this.disk.mounts.extend(mounts.iter().cloned());
            let whole = mounts.iter().any(|(_, host)| host == WORKSPACE);
            this.enter_container(mounts, folder);
            command.extend(rest.iter().skip(1).cloned());
            match command.first() {
                // The image's own entry point takes these, and can read all that is mounted.
                first if first.is_none_or(|first| bare(first).starts_with('-')) => {
                    command.extend(whole.then(|| WORKSPACE.into()));
                    this.unknown_program(&hole(HOST), &command);
                }
                _ => this.run(&command, Vec::new(), Lookup::Programs),
            }
            this.state.status = this.state.status.join(Status::UNKNOWN);
            this.may_abort();
        });
    }
}
