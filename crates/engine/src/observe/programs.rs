//! Which of this machine's programs and packages a job used.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ixbuild_core::job::Env;
use ixbuild_core::manifest::Section;

use super::events::Events;
use super::host::{Host, is_executable, is_python};

/// Variables that list folders of packages.
const PACKAGE_PATHS: [&str; 2] = ["PYTHONPATH", "NODE_PATH"];

/// The absolute paths in some shell code, which may be programs or folders of them.
pub fn named_paths(code: &str, home: &str) -> Vec<PathBuf> {
    let code = ["${HOME}", "$HOME", "~"]
        .iter()
        .fold(code.replace('"', ""), |code, name| code.replace(&format!("{name}/"), &format!("{home}/")));
    let words = code.split(|char: char| char.is_whitespace() || "'=:;|&<>()`".contains(char));
    words
        .map(|word| word.trim_start_matches("#!"))
        .filter(|word| word.starts_with('/'))
        .map(PathBuf::from)
        .collect()
}

/// The programs that a job may start, found before it does.
pub struct Candidates {
    /// Each as it would be named, with the file that it leads to.
    programs: Vec<(PathBuf, PathBuf)>,
    /// What to watch for them.
    pub watched: BTreeSet<PathBuf>,
}

impl Candidates {
    pub fn new(host: &Host, env: &Env, named: &[PathBuf]) -> Self {
        let own = std::env::split_paths(env.get("PATH").map_or("", String::as_str))
            .filter(|folder| folder.is_absolute());
        let added = named
            .iter()
            .map(|path| if path.ends_with("activate") { path.with_file_name("") } else { path.clone() });
        let (mut programs, mut watched) = (Vec::new(), BTreeSet::new());
        for folder in own.chain(added.filter(|folder| folder.ends_with("bin"))) {
            let Some(real) = folder.canonicalize().ok().filter(|real| watched.insert(real.clone())) else {
                continue;
            };
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                let target = if is_link {
                    entry.path().canonicalize().ok()
                } else {
                    Some(real.join(entry.file_name()))
                };
                programs.extend(target.map(|target| (entry.path(), target)));
            }
        }
        programs.extend(
            named
                .iter()
                .filter(|file| is_executable(file))
                .filter_map(|file| Some((file.clone(), file.canonicalize().ok()?))),
        );
        let elsewhere = programs
            .iter()
            .map(|(_, target)| target)
            .filter(|target| target.parent().is_none_or(|folder| !watched.contains(folder)));
        let mut more: Vec<_> = elsewhere.filter(|target| target.is_file()).cloned().collect();
        // Python lists these folders when it starts.
        more.extend(
            programs.iter().filter(|(file, _)| is_python(file)).flat_map(|(file, _)| host.sites(file)),
        );
        watched.extend(more);
        Self { programs, watched }
    }

    /// The entries, without their values, for what the events show to have been used. `folder` is the job's.
    pub fn used(
        &self,
        host: &Host,
        events: &Events,
        env: &Env,
        folder: &Path,
        has_own_python: bool,
    ) -> BTreeSet<(Section, String)> {
        let is_used = |target: &PathBuf| events.paths.contains_key(target) || events.running.contains(target);
        let mut programs: Vec<_> = self
            .programs
            .iter()
            .filter(|(_, target)| is_used(target))
            .map(|(file, _)| file.clone())
            .collect();
        let targets: HashSet<_> = self.programs.iter().map(|(_, target)| target).collect();
        programs.extend(events.running.iter().filter(|file| !targets.contains(file)).cloned());
        let interpreters: Vec<_> = programs.iter().filter_map(|file| interpreter(file)).collect();
        let (own, mut entries) = (std::env::current_exe().ok(), BTreeSet::new());
        for file in programs.iter().chain(&interpreters).filter(|file| is_executable(file)) {
            let Some(real) = file.canonicalize().ok().filter(|real| Some(real) != own.as_ref()) else {
                continue;
            };
            let (short, is_inside) =
                (file.file_name().unwrap_or_default().to_string_lossy(), file.starts_with(folder));
            let in_path = host.program(&short);
            let sites = if is_python(file) && !is_inside { host.sites(file) } else { Vec::new() };
            let has_packages = sites.iter().any(|site| {
                events.paths.contains_key(site) || !has_own_python && !self.watched.contains(site)
            });
            let is_found = |found: &PathBuf| {
                found.canonicalize().is_ok_and(|own| own == real)
                    && (!has_packages || host.sites(found) == sites)
            };
            let name = match &in_path {
                Some(_)
                    if is_inside
                        && env.get("PATH").is_some_and(|path| {
                            std::env::split_paths(path).any(|own| file.parent() == Some(&own))
                        }) =>
                {
                    short
                }
                _ if is_inside => continue,
                // A virtual environment in the workspace links to it, so what `PATH` finds does not matter.
                Some(_) if is_python(file) && has_own_python && !has_packages => real.to_string_lossy(),
                Some(found) if is_found(found) => short,
                _ => file.to_string_lossy(),
            };
            let finds_none_yet = is_python(file) && !has_own_python && !is_inside && sites.is_empty();
            if has_packages || finds_none_yet {
                entries.insert((Section::Packages, name.to_string()));
            }
            entries.insert((Section::Program, name.into_owned()));
        }
        let listed = PACKAGE_PATHS.iter().filter_map(|name| env.get(*name)).flat_map(std::env::split_paths);
        let outside = listed.filter(|path| {
            path.is_absolute() && path.is_dir() && !path.starts_with(folder) && !host.is_in_workspace(path)
        });
        entries.extend(outside.map(|path| (Section::Packages, path.to_string_lossy().into_owned())));
        entries
    }
}

/// What a script's `#!` line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    Some(String::from_utf8_lossy(start.strip_prefix(b"#!")?).split_whitespace().next()?.into())
}
