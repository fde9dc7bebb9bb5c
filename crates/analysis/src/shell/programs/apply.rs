//! Carries out a program's effects on the interpreter's state.

use std::rc::Rc;

use ixbuild_core::tree::Kind;

use super::effect::{Effect, PathPart, Replacing};
use super::{Call, model};
use crate::resolve::{Access, Target};
use crate::shell::command::Search;
use crate::shell::state::{ExitStatus, State, Variable};
use crate::shell::{Interpreter, Shell};
use crate::value::{COMPUTED, HOST, Join, OUTSIDE, ROOT, Text, Truth, WORKSPACE, bare, hole, is_plain};

/// What earlier effects of one process leave for later ones.
#[derive(Default)]
struct Pending {
    /// The state before the process was spawned.
    parent: Option<State>,
    mounts: Vec<(String, String)>,
    /// The process has filtered a file of the repository.
    has_read_repository: bool,
}

impl Interpreter<'_> {
    /// Runs a program that is not the workspace's own.
    pub(in crate::shell) fn known_program(&mut self, name: &Text, arguments: &[Text]) {
        let (is_captured, may_be_function) = (self.process.capturing, self.state.options.tainted);
        let call = Call { name, arguments, is_captured, may_be_function, symbols: &self.store.symbols };
        let mut pending = Pending::default();
        for effect in model(name)(&call) {
            self.carry_out(effect, &mut pending);
        }
    }

    fn carry_out(&mut self, effect: Effect, pending: &mut Pending) {
        let input = self.process.input.clone();
        match effect {
            Effect::Tests(path) => _ = self.resolver().test_file("-e", &path),
            Effect::Touches(path) => self.resolver().touch(&bare(&path)),
            Effect::Reads(file) => _ = self.resolver().read_file(&file, Access::Read),
            Effect::Filters(file, access) => {
                pending.has_read_repository |= self.resolver().read_file(&file, access).contains(COMPUTED)
            }
            Effect::Searches(folder) => _ = self.resolver().mention(&folder, Access::Searched),
            Effect::Names(argument, access) => self.resolver().argument(&argument, access),
            Effect::NamesInText(text) => self.resolver().scan(&text),
            Effect::NamesInCode(code) => self.resolver().scan_code(&code),
            Effect::ReadsEnvironment => self.scan_environment(),

            Effect::Writes(path) => self.resolver().write_file(&path),
            Effect::MakesFolder(path) => {
                let versions = self.store.symbols.versions(&bare(&path));
                if versions.iter().any(|version| self.resolver().nodes(version, Access::Tested).is_empty()) {
                    self.resolver().write_file(&path);
                }
            }
            Effect::MayEdit(name) => _ = self.fs.given.insert(name),
            Effect::Overwrites(folder) => self.resolver().overwrite(&folder),
            Effect::WritesUnknown => self.fs.note_unknown_writes(),
            Effect::Copies { from, to, into } => {
                for node in self.resolver().nodes(&from, Access::Searched) {
                    to.iter().for_each(|to| self.resolver().copy(&node, to, into));
                }
            }
            Effect::Replaces { path, when } => self.replace(&path, when),

            Effect::Prints(text) => self.print(&text),
            Effect::PrintsInput => self.print(&input),
            Effect::PrintsDerived { from_repository } => {
                // Whatever is made from the repository's own text could name any of its files.
                let is_input_computed = !input.is_empty() && self.store.symbols.derived(&input) == COMPUTED;
                let is_computed = from_repository || is_input_computed || pending.has_read_repository;
                self.print(&hole(if is_computed { COMPUTED } else { HOST }));
            }
            Effect::PrintsPath(part, path) => {
                let path = self.store.symbols.any_field(&path);
                let printed = self.map_options(&path, |this, path| this.part_of(part, path));
                self.print(&[&printed, "\n"].concat());
            }
            Effect::MayPrintWorkspace => {
                let before = self.state.output.strip_suffix(HOST).unwrap_or_default();
                let top = [before, WORKSPACE, "\n"].concat().into();
                self.state.output = self.store.symbols.one_of([self.state.output.clone(), top]);
            }
            Effect::PrintsMore => self.process.is_output_imprecise = true,
            Effect::PrintsElsewhere => self.process.capturing = false,
            Effect::KeepsOutput => self.process.logs = [false; 2],
            Effect::SavesInput => self.resolver().scan_code(&input),

            Effect::Opaque { name, arguments } => self.unknown_program(&name, &arguments),
            Effect::Builtin(fields) => {
                _ = self.subshell(Shell::Same, |this| this.run(&fields, Vec::new(), Search::NoFunctions))
            }
            Effect::Runs(command) => self.run(&command, Vec::new(), Search::Programs),
            Effect::RunsCode(code) => self.shell_with(&[], false, &code, &[]),
            Effect::RunsShell { name, arguments } => self.shell(&name, &arguments),
            Effect::RunsPython(arguments) => self.python(&arguments),
            Effect::RunsBatchScript { script, arguments } => {
                let script = self.store.symbols.any_field(&script);
                let targets = self.resolver().targets(&script, true);
                self.for_any(&targets, &mut |this, target| this.run_batch(target, &arguments));
            }
            Effect::RunsEntryPoint(mut arguments) => {
                if self.process.mounts.list.iter().any(|(_, host)| host == WORKSPACE) {
                    arguments.push(WORKSPACE.into());
                }
                self.unknown_program(&hole(HOST), &arguments);
            }
            Effect::MayBeFunction => self.outside_code(""),
            Effect::MayBeConsoleScript(name) => self.resolver().console_script(&name),
            Effect::ReadsLockFiles => self.resolver().read_lock_files(),

            Effect::Spawns(effects) => {
                let mut pending = Pending { parent: Some(self.state.clone()), ..Pending::default() };
                self.spawn(|this| {
                    effects.into_iter().for_each(|effect| this.carry_out(effect, &mut pending))
                });
            }
            Effect::ChangesFolder(folder) => self.state.folder = self.resolver().folder_at(&folder).0,
            Effect::Exports { setting, certain } => self.pass_variable(&setting, certain),
            Effect::Inherits { name, certain } => {
                self.inherit(pending.parent.as_ref().expect("only a child inherits"), &name, certain);
            }
            Effect::Unsets(name) => self.unset_variable(&name),
            Effect::ClearsVariables => self.state.clear_variables(),
            Effect::HavocsVariables => self.havoc(),
            Effect::Mounts(spec) => pending.mounts.extend(self.mount(&spec)),
            Effect::EntersContainer { folder, lasts } => {
                if lasts {
                    self.fs.mounts.extend_from_slice(&pending.mounts);
                }
                self.enter_container(std::mem::take(&mut pending.mounts), folder);
                if lasts && !self.fs.container_folders.contains(&self.state.folder) {
                    self.fs.container_folders.push(self.state.folder.clone());
                }
            }
            Effect::ReentersContainer { folder } => {
                let earlier = self.fs.container_folders.iter().cloned().chain([OUTSIDE.into()]);
                let folder = folder.unwrap_or_else(|| self.store.symbols.one_of(earlier));
                self.enter_container(self.fs.mounts.clone(), Some(folder));
            }

            Effect::Notes(note) => self.resolver().collected.note_here(note),
            Effect::Assumes(note) => self.collected.note(note),
            Effect::ChecksOut(revision) => self.collected.check_out(&revision),
            Effect::Exits(status) => self.state.status = status,
            Effect::MayFail => self.state.status = self.state.status.join(ExitStatus::UNKNOWN),
            Effect::MayAbort => self.may_abort(),
        }
    }

    fn replace(&mut self, path: &Text, when: Replacing) {
        let destinations = self.store.symbols.versions(&bare(path));
        let found: Vec<_> = destinations.iter().map(|to| self.resolver().nodes(to, Access::Tested)).collect();
        self.resolver().touch(&bare(path));
        let is_folder = found.iter().all(|nodes| nodes.iter().any(|node| node.kind == Kind::Folder));
        let stays = match when {
            Replacing::UnlessFolder => is_folder,
            Replacing::UnlessWorkspace => {
                is_folder && found.iter().flatten().all(|node| node.path.is_empty())
            }
            Replacing::Always => false,
        };
        if !stays {
            self.resolver().write_file(path);
        }
    }

    fn part_of(&mut self, part: PathPart, path: &Text) -> Text {
        let trimmed = path.trim_end_matches('/');
        let (folder, name) = trimmed.rsplit_once('/').unwrap_or((".", trimmed));
        let is_clear = !trimmed.is_empty() && !name.contains([HOST, COMPUTED, ROOT]) && !folder.is_empty();
        match part {
            PathPart::Resolved => {
                let nodes = self.resolver().mention(path, Access::Tested);
                let absolutes = nodes
                    .iter()
                    .map(|node| format!("{WORKSPACE}/{}", node.path).trim_end_matches('/').into());
                let may_be_other = nodes.is_empty() || !is_plain(path.trim_start_matches(WORKSPACE));
                self.store.symbols.one_of(absolutes.chain(may_be_other.then(|| hole(HOST))))
            }
            PathPart::Folder if is_clear => folder.into(),
            PathPart::Name if is_clear => name.into(),
            _ => hole(self.store.symbols.derived(path)),
        }
    }

    fn pass_variable(&mut self, setting: &Text, certain: bool) {
        let before = (!certain).then(|| self.state.clone());
        if let Some(setting) = self.setting_in(&bare(setting)) {
            let name = setting.name.clone();
            self.apply(setting);
            self.export(&name);
        }
        if let Some(before) = before {
            let condition = self.outcome();
            self.store.join(&mut self.state, before, Join::Arms, condition);
        }
    }

    fn inherit(&mut self, parent: &State, name: &Text, certain: bool) {
        let slot = self.store.slot(name);
        let given = self.store.get(parent, slot);
        let passed = match given.exported {
            Truth::Yes if certain => given,
            Truth::No => Variable::unset(),
            _ => self.store.either(&given, &Variable::unset()),
        };
        self.store.put(&mut self.state, slot, Variable { exported: Truth::Yes, read_only: false, ..passed });
    }

    /// Counts a mount's source, all of which a program inside may read. Returns each inner path with the host's.
    fn mount(&mut self, spec: &str) -> Vec<(String, String)> {
        let mut parts = spec.split(':');
        let (from, to) = (parts.next().unwrap_or_default(), parts.next());
        for node in self.resolver().nodes(&from.into(), Access::Argument) {
            if !node.path.is_empty() || node.kind != Kind::Folder {
                self.resolver().count_node(&node, from, Access::Argument);
            }
        }
        let to = to.unwrap_or(from).trim_end_matches('/');
        let hosts = if to.starts_with('/') { self.resolver().absolute(from) } else { Vec::new() };
        hosts.iter().map(|host| (to.to_owned(), host.trim_end_matches(['/', '.']).to_owned())).collect()
    }

    fn enter_container(&mut self, mounts: Vec<(String, String)>, folder: Option<Text>) {
        // Without a folder given, the image chooses one, and that may be where the workspace is mounted.
        let mounted = mounts.iter().filter(|(_, host)| host.starts_with(WORKSPACE));
        let any = mounted.map(|(inside, _)| inside.as_str().into()).chain([OUTSIDE.into()]);
        self.state.folder = folder.unwrap_or_else(|| self.store.symbols.one_of(any));
        self.process.mounts = Rc::new(mounts.into());
        self.inherit_unknown_variables();
    }

    /// `#SBATCH` lines can set the folder, the container and the variables too, which is not modelled.
    fn run_batch(&mut self, target: &Target, arguments: &[Text]) {
        if let Target::File { node, .. } = target {
            let text = String::from_utf8_lossy(self.files.bytes(node).unwrap_or_default());
            let directives = text.lines().filter_map(|line| line.strip_prefix("#SBATCH"));
            let mut words = directives.flat_map(str::split_ascii_whitespace);
            if words.any(|word| {
                ["--export", "--chdir", "-D", "--container"].iter().any(|option| word.starts_with(option))
            }) {
                self.havoc();
                self.state.folder = self.store.symbols.join(&self.state.folder, &hole(HOST), Join::Arms);
            }
        }
        self.run_target(target, &[], arguments, false);
    }
}
