//! Programs, and what each does with the workspace. To add one, give it a line in [`Machine::known_program`].
//!
//! For a program with no line, see [`super::foreign`].

use super::Machine;
use super::builtins::split_options;
use super::command::Lookup;
use super::files::Target;
use super::paths::Usage;
use super::state::Status;
use super::symbols::{self, COMPUTED, HOST, OUTSIDE, Text, WORD, WORKSPACE, bare, hole};
use crate::found::{GIT_FILES, GIT_TOP, How, NoteKind};
use crate::{mentions, unpinned};
use ixbuild_core::tree::{Kind, Node, path};

pub(super) fn is_shell(name: &str) -> bool {
    matches!(name, "bash" | "sh" | "dash")
}

pub(super) fn is_python(name: &str) -> bool {
    name.strip_prefix("python")
        .is_some_and(|version| version.chars().all(|char| char.is_ascii_digit() || char == '.'))
}

fn operands(arguments: &[Text]) -> impl Iterator<Item = &Text> {
    arguments.iter().filter(|argument| !bare(argument).starts_with('-'))
}

fn has_flag(arguments: &[Text], letter: char) -> bool {
    arguments
        .iter()
        .any(|argument| argument.starts_with('-') && !argument.starts_with("--") && argument.contains(letter))
}

impl Machine<'_> {
    /// Runs a program that is named by a path, or found through `PATH`.
    pub(super) fn run_program(&mut self, name: &Text, arguments: &[Text]) {
        if !name.contains('/') {
            for own in self.on_path(name) {
                self.both(|this| this.run_program(&own, arguments), |_| ());
            }
            return self.known_program(name, arguments);
        }
        // These only fetch and start their build tool, which reads its folder.
        if matches!(path::name(name), "gradlew" | "mvnw") {
            self.argument(&".".into(), Usage::Argument);
        }
        let targets = self.targets(name, false);
        self.for_any(&targets, &mut |this, target| match target {
            Target::File { node, name, .. } => match this.interpreter(node).as_deref() {
                Some(shell) if is_shell(shell) => {
                    let options = this.shebang_options(node);
                    this.run_target(target, &options, arguments, shell != "bash")
                }
                Some(interpreter) if is_python(interpreter) => {
                    this.python(&[std::slice::from_ref(name), arguments].concat())
                }
                _ => {
                    this.request(node, How::Bytes);
                    this.unknown_program(name, arguments);
                }
            },
            Target::Missing => this.state.status = Status::Code(127),
            Target::Unknown(name) => this.known_program(&path::name(name).into(), arguments),
        });
    }

    fn shebang(&mut self, node: &Node) -> Option<Vec<Text>> {
        let bytes = self.open(node)?.bytes.as_ref().filter(|bytes| !bytes.contains(&0))?;
        let line = String::from_utf8_lossy(bytes.split(|&byte| byte == b'\n').next()?).into_owned();
        let words = line.strip_prefix("#!").unwrap_or("bash").split_ascii_whitespace().map(path::name);
        Some(words.skip_while(|word| matches!(*word, "env" | "-S")).map(Text::from).collect())
    }

    /// What runs a file. Bash runs text with no `#!` line itself.
    fn interpreter(&mut self, node: &Node) -> Option<Text> {
        self.shebang(node)?.into_iter().next()
    }

    fn shebang_options(&mut self, node: &Node) -> Vec<Text> {
        self.shebang(node).into_iter().flatten().skip(1).collect()
    }

    pub(super) fn is_shell_script(&mut self, node: &Node) -> bool {
        let mut says_so = || {
            self.open(node)
                .and_then(|content| content.bytes.as_ref())
                .is_some_and(|bytes| bytes.starts_with(b"#!"))
                && self.interpreter(node).is_some_and(|name| is_shell(&name))
        };
        node.kind == Kind::File && (mentions::is_shell_name(&node.path) || says_so())
    }

    pub(super) fn known_program(&mut self, name: &Text, arguments: &[Text]) {
        if let Some(what) = unpinned::of(name, arguments) {
            self.note(NoteKind::Unpinned, what);
        }
        let status = match &**name {
            name if is_shell(name) => return self.shell(name, arguments),
            name if is_python(name) => return self.python(arguments),
            "env" | "sudo" | "nohup" | "setsid" | "nice" | "time" | "timeout" | "stdbuf" => {
                return self.wrapper(name, arguments);
            }
            "srun" | "sbatch" => return self.slurm(name, arguments),
            "docker" | "podman" => return self.docker(name, arguments),

            // These leave the workspace alone.
            "sleep" | "sync" | "scancel" | "pkill" => Status::UNKNOWN,
            "nproc" | "whoami" | "hostname" | "id" | "uname"
                if !has_flag(arguments, 'a')
                    && !has_flag(arguments, 'I')
                    && (&**name != "id" || has_flag(arguments, 'u'))
                    && arguments.len() <= 1 =>
            {
                self.printed(&format!("{WORD}\n")).join(Status::UNKNOWN)
            }
            "nproc" | "whoami" | "hostname" | "id" | "uname" | "date" | "seq" | "ps" | "pgrep" | "free"
            | "df" | "squeue" | "sinfo" | "sacct" | "scontrol" | "findmnt" | "which" => {
                self.printed_unknown()
            }
            "echo" | "printf" | "true" | "false" | "test" | "[" | "pwd" | "kill" => {
                self.subshell(super::Shell::Same, |this| {
                    this.run(
                        &[std::slice::from_ref(name), arguments].concat(),
                        Vec::new(),
                        Lookup::NoFunctions,
                    )
                });
                self.state.status
            }
            "dirname" | "basename" | "realpath" | "readlink" => self.path_tool(name, arguments),
            "mktemp" => {
                let outside = operands(arguments)
                    .all(|template| template.starts_with('/') && !template.starts_with(WORKSPACE))
                    && !has_flag(arguments, 'p');
                if !outside {
                    self.disk.stir();
                }
                self.printed(&if outside { format!("{OUTSIDE}\n") } else { format!("{HOST}\n") })
                    .join(Status::UNKNOWN)
            }

            // These change files without reading them.
            "mkdir" | "touch" | "rm" | "rmdir" | "chmod" | "chown" | "tee" => {
                self.change_files(name, arguments)
            }
            "cp" | "mv" | "rsync" | "ln" | "install" => self.copy_files(name, arguments),

            // These read the files that they are given, as text.
            "tr" | "expr" => self.filter(name, &[], arguments),
            "cat" | "head" | "tail" | "wc" | "cut" | "sort" | "uniq" | "paste" | "rev" | "tac" | "base64"
            | "od" | "cmp" | "md5sum" | "sha1sum" | "sha256sum" => self.filter(name, arguments, &[]),
            "grep" | "sed" | "awk" | "jq" => {
                let program = arguments
                    .iter()
                    .position(|argument| !bare(argument).starts_with('-'))
                    .filter(|_| !has_flag(arguments, 'f') && !has_flag(arguments, 'e'));
                let (program, files) = arguments.split_at(program.map_or(0, |at| at + 1));
                self.filter(name, files, program)
            }
            "gzip" | "pigz" | "bzip2" | "xz" | "zstd" | "lz4" | "brotli" | "zip" | "diff" => {
                for file in operands(arguments) {
                    self.read_file(file, Usage::Read);
                    self.argument(file, Usage::Argument);
                    // Packing it removes it, and unpacking it writes the name without its ending.
                    self.disk.given.extend((&**name != "diff").then(|| file.clone()));
                    self.disk.given.extend(file.rsplit_once('.').map(|(stem, _)| Text::from(stem)));
                }
                self.disk.stir();
                self.filter(name, &[], arguments)
            }
            "stat" => {
                operands(arguments).for_each(|path| _ = self.test_file("-e", path));
                self.filter(name, arguments, &[])
            }
            "tar" | "unzip" | "patch" => {
                self.unknown_program(name, arguments);
                let unpacks = match &**name {
                    "tar" => {
                        has_flag(arguments, 'x')
                            || arguments.iter().any(|option| &**option == "--extract")
                            || arguments
                                .first()
                                .is_some_and(|mode| !mode.starts_with('-') && mode.contains('x'))
                    }
                    name => matches!(name, "unzip" | "patch"),
                };
                let folder =
                    arguments.windows(2).find(|pair| matches!(&*pair[0], "-C" | "-d" | "--directory"));
                unpacks.then(|| self.overwrite(&folder.map_or_else(|| ".".into(), |pair| bare(&pair[1]))));
                return;
            }
            "ls" | "du" if !self.process.capturing => {
                operands(arguments).for_each(|path| _ = self.test_file("-e", path));
                Status::UNKNOWN
            }

            // These read their folder without being told to.
            "make" | "cmake" | "ninja" | "cargo" | "go" | "npm" | "npx" | "yarn" | "mvn" | "gradle"
            | "bazel" | "just" | "pytest" | "tox" => {
                return self.unknown_program(name, &[arguments, &[".".into()]].concat());
            }
            "find" if arguments.first().is_none_or(|first| first.starts_with('-')) => {
                return self.filling_program(name, &[&[".".into()], arguments].concat());
            }
            "find" | "xargs" | "parallel" => return self.filling_program(name, arguments),
            "ls" | "du" | "tree" | "rg"
                if operands(arguments).next().is_none()
                    || (&**name == "rg" && operands(arguments).count() == 1) =>
            {
                return self.unknown_program(name, &[arguments, &[".".into()]].concat());
            }
            "git" => {
                // A checkout of a commit pins the clone before it.
                if let [command, .., revision] = arguments
                    && &**command == "checkout"
                {
                    self.found.repin(
                        revision.len() == 40 && revision.chars().all(|char| char.is_ascii_hexdigit()),
                        revision,
                    );
                }
                self.unknown_program(name, arguments);
                match arguments {
                    [command, ..] if &**command == "apply" => self.overwrite(&".".into()),
                    [command, ..] if matches!(&**command, "ls-files" | "grep") => {
                        self.found.assume(GIT_FILES.to_owned());
                        self.argument(&".".into(), Usage::Argument);
                    }
                    // The top of the repository may be the workspace.
                    [_, option] if &**option == "--show-toplevel" && self.process.capturing => {
                        self.found.assume(GIT_TOP.to_owned());
                        let before = self.state.output.strip_suffix(HOST).unwrap_or_default();
                        let top = [before, WORKSPACE, "\n"].concat().into();
                        self.state.output = self.memory.symbols.one_of([self.state.output.clone(), top]);
                    }
                    _ => {}
                }
                return;
            }
            _ if self.state.options.tainted => {
                self.unknown_program(name, arguments);
                return self.unknown_code("");
            }
            "uv" | "poetry" | "pdm" | "pipenv" | "hatch"
                if arguments.first().is_some_and(|first| &**first == "run") =>
            {
                self.project_runner(&arguments[1..]);
                return self.unknown_program(name, arguments);
            }
            _ => {
                self.console_script(name);
                return self.unknown_program(name, arguments);
            }
        };
        self.state.status = status;
    }

    fn path_tool(&mut self, name: &str, arguments: &[Text]) -> Status {
        let (options, [path]) = split_options(arguments, "") else {
            let all = self.join_list(arguments, " ");
            self.print(&hole(self.memory.symbols.derived(&all)));
            return Status::UNKNOWN;
        };
        let resolves = name == "realpath" && options.is_empty()
            || matches!((name, options), ("realpath" | "readlink", [option]) if matches!(&**option, "-f" | "-e" | "-m"));
        let path = self.memory.symbols.any_field(path);
        let path = if resolves { self.named(&path) } else { path };
        let result = self.map_options(&path, |this, text| {
            let trimmed = text.trim_end_matches('/');
            let (folder, last) = trimmed.rsplit_once('/').unwrap_or((".", trimmed));
            let unknown = hole(this.memory.symbols.derived(text));
            match name {
                _ if resolves => {
                    let nodes = this.mention(text, Usage::Tested);
                    let found: Vec<Text> = nodes
                        .iter()
                        .map(|node| format!("{WORKSPACE}/{}", node.path).trim_end_matches('/').into())
                        .collect();
                    let others = (found.is_empty() || !symbols::is_plain(text.trim_start_matches(WORKSPACE)))
                        .then(|| hole(HOST));
                    this.memory.symbols.one_of(found.into_iter().chain(others))
                }
                _ if !options.is_empty()
                    || trimmed.is_empty()
                    || last.contains([HOST, COMPUTED, symbols::ROOT])
                    || folder.is_empty() =>
                {
                    unknown
                }
                "dirname" => folder.into(),
                "basename" => last.into(),
                _ => unknown,
            }
        });
        self.print(&[&result, "\n"].concat());
        if resolves || name == "readlink" { Status::UNKNOWN } else { Status::Code(0) }
    }

    fn change_files(&mut self, name: &str, arguments: &[Text]) -> Status {
        for path in operands(arguments).skip(usize::from(name.starts_with("ch"))) {
            // A file that is there must be in the scratch folder too, or the command would fail.
            for version in self.versions(&bare(path)) {
                self.mention(&version, Usage::Tested);
            }
            let exists = name == "mkdir"
                && self
                    .versions(&bare(path))
                    .iter()
                    .all(|version| !self.nodes(version, Usage::Tested).is_empty());
            if name.starts_with("ch") {
                self.disk.stir();
            } else if !exists {
                self.write_file(path);
            }
        }
        if name == "tee" {
            let input = self.process.input.clone();
            self.scan_code(&input);
            self.print(&input);
        }
        self.process.muddled |= has_flag(arguments, 'v');
        Status::UNKNOWN
    }

    fn copy_files(&mut self, name: &str, arguments: &[Text]) -> Status {
        let paths: Vec<_> = operands(arguments).cloned().collect();
        let plain = |option: &Text| {
            option.starts_with("--")
                && !option.starts_with("--t")
                && (!option.contains('=') || option.starts_with("--exclude"))
                || !option.starts_with("--") && !option.contains(['t', 'm', 'e', 'o', 'g', 'S'])
        };
        let Some((to, sources)) = paths.split_last().filter(|(_, sources)| {
            !sources.is_empty() && arguments.iter().filter(|argument| argument.starts_with('-')).all(plain)
        }) else {
            self.unknown_program(&name.into(), arguments);
            return Status::UNKNOWN;
        };
        let destinations = self.versions(&bare(to));
        for source in sources {
            let mut versions = self.versions(&bare(source));
            // A link's text is read from the folder that the link is in.
            if name == "ln" && !source.starts_with('/') {
                let folders = destinations
                    .iter()
                    .flat_map(|to| [&**to, path::parent(to)])
                    .filter(|folder| !folder.is_empty());
                let beside = |folder: &str| {
                    versions.iter().map(|text| Text::from(path::join(folder, text))).collect::<Vec<_>>()
                };
                versions.extend(folders.flat_map(beside).collect::<Vec<_>>());
            }
            for version in versions {
                let into = !(has_flag(arguments, 'T')
                    || version.ends_with("/.")
                    || name == "rsync" && version.ends_with('/'));
                for node in self.nodes(&version, Usage::Searched) {
                    destinations.iter().for_each(|to| self.copy(&node, to, into));
                }
            }
            if name == "mv" {
                self.write_file(source);
            }
            // A file that it lands on in a folder is replaced.
            self.write_file(&format!("{}/{}", bare(to), path::name(&bare(source))).into());
        }
        let into_folder = destinations
            .iter()
            .all(|to| self.nodes(to, Usage::Tested).iter().any(|node| node.kind == Kind::Folder));
        destinations.iter().for_each(|to| _ = self.mention(to, Usage::Tested));
        if !into_folder
            || has_flag(arguments, 'T')
            || sources.iter().any(|source| source.ends_with(['/', '.']))
                && paths.len() == 2
                && !destinations
                    .iter()
                    .all(|to| self.nodes(to, Usage::Tested).iter().all(|node| node.path.is_empty()))
        {
            self.write_file(to);
        }
        self.disk.stir();
        self.printed_unknown()
    }

    /// A text tool: it reads `files`, or else its input. `program` holds its patterns or its script.
    fn filter(&mut self, name: &str, files: &[Text], program: &[Text]) -> Status {
        let all = [program, files].concat();
        let recursive = name == "grep"
            && (has_flag(&all, 'r')
                || has_flag(&all, 'R')
                || all.iter().any(|option| option.contains("recursive")));
        let mut made_from = String::new();
        for file in operands(files) {
            made_from += &self.read_file(file, if recursive { Usage::Searched } else { Usage::Read });
            if name == "sed"
                && (has_flag(&all, 'i') || all.iter().any(|option| option.starts_with("--in-place")))
            {
                self.write_file(file);
            }
        }
        if recursive && operands(files).count() <= usize::from(program.is_empty()) {
            self.mention(&".".into(), Usage::Searched);
        }
        all.iter()
            .filter(|argument| argument.starts_with('-') && argument.contains(['/', '.']))
            .chain(operands(program))
            .for_each(|text| self.scan(text));
        if matches!(name, "awk" | "sort" | "uniq") {
            self.disk.stir();
        }
        let input = self.process.input.clone();
        if name == "cat" && files.is_empty() {
            return self.printed(&input).join(Status::UNKNOWN);
        }
        // Whatever is made from the repository's own text could name any of its files.
        let own_words = name == "expr"
            && self.memory.symbols.derived(&all.iter().map(|word| &**word).collect::<String>()) == COMPUTED;
        let own_input = !input.is_empty() && self.memory.symbols.derived(&input) == COMPUTED;
        let counts = name == "wc" || name.ends_with("sum");
        self.print(&hole(if (own_words || own_input || made_from.contains(COMPUTED)) && !counts {
            COMPUTED
        } else {
            HOST
        }));
        Status::UNKNOWN
    }
}
