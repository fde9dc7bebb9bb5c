//! The values of two kinds of entry that only results of fingerprint version 3 have: a program found by its name, and
//! all packages installed for a Python interpreter.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::manifest::Section;
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::host::{Host, is_executable};
use crate::view::{BYTECODE, is_module};

/// An installer's notes of where and how it installed a package.
const INSTALLERS_NOTES: [&str; 4] = ["RECORD", "INSTALLER", "REQUESTED", "uv_cache.json"];

pub fn value(host: &Host, section: Section, name: &str) -> Option<Arc<str>> {
    let digest =
        if section == Section::Program { host.program_digest(name) } else { host.packages_digest(name) };
    digest.map(|digest| ixbuild_core::manifest::value(digest, false))
}

fn is_python(program: &Path) -> bool {
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    matches!(
        name.trim_end_matches('t').trim_end_matches(|char: char| char.is_ascii_digit() || char == '.'),
        "python" | "pypy"
    )
}

/// The virtual environment that a program belongs to.
fn environment_of(program: &Path) -> Option<&Path> {
    program.parent()?.parent().filter(|folder| folder.join("pyvenv.cfg").is_file())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The text of each file in a `site-packages` folder that adds other folders to Python's path.
fn path_files(site: &Path) -> impl Iterator<Item = String> + use<> {
    let adds = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".pth") || name.ends_with(".egg-link") || name.starts_with("__editable__")
    };
    entries(site).filter(adds).filter_map(|file| fs::read_to_string(file).ok())
}

impl Host {
    /// The file that a name or an absolute path stands for, with no link followed.
    fn program(&self, name: &str) -> Option<PathBuf> {
        let in_path = self.programs.iter().filter(|_| !name.contains('/')).map(|folder| folder.join(name));
        in_path.chain(name.starts_with('/').then(|| name.into())).find(|file| is_executable(file))
    }

    /// The folders in which a Python interpreter finds installed packages, less those in the workspace.
    fn sites(&self, python: &Path) -> Vec<PathBuf> {
        let Ok(real) = python.canonicalize() else { return Vec::new() };
        let environment = environment_of(python);
        let settings = environment.and_then(|folder| fs::read_to_string(folder.join("pyvenv.cfg")).ok());
        let includes_system =
            |line: &str| line.starts_with("include-system-site-packages") && line.contains("true");
        let uses_system = settings.is_none_or(|settings| settings.lines().any(includes_system));
        let system = real.parent().and_then(Path::parent).filter(|_| uses_system);
        let shared = system
            .into_iter()
            .flat_map(|prefix| [prefix.to_owned(), prefix.join("local"), self.home.join(".local")]);
        let version = real.file_name().unwrap_or_default().to_string_lossy();
        let matches_version = |folder: &PathBuf| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            is_python(folder) && (!version.contains('.') || !name.contains('.') || name == version)
        };
        let prefixes = environment.map(Path::to_owned).into_iter().chain(shared);
        let libraries = prefixes.flat_map(|prefix| ["lib", "lib64"].map(|name| prefix.join(name)));
        let sites = libraries
            .flat_map(|library| entries(&library))
            .filter(matches_version)
            .flat_map(|folder| ["site-packages", "dist-packages"].map(|name| folder.join(name)));
        let found: BTreeSet<_> = sites.filter_map(|site| site.canonicalize().ok()).collect();
        found.into_iter().filter(|site| !site.starts_with(self.tree.folder())).collect()
    }

    /// Hashes a program with its path in the workspace, since each virtual environment links to the same interpreter.
    fn program_digest(&self, name: &str) -> Option<Digest> {
        let file = self.program(name)?;
        let place = file.strip_prefix(self.tree.folder()).unwrap_or(Path::new(""));
        // A workspace file's content is recorded apart, from the job's folder.
        let is_inside = file.canonicalize().ok()?.starts_with(self.tree.folder());
        let content =
            if is_inside { Digest::default() } else { self.tree.digests().of_file(&file).ok()?.digest };
        Some(Digest::of_parts([content.as_ref(), place.as_os_str().as_encoded_bytes()]))
    }

    /// Hashes all packages of an interpreter, or those in one folder.
    fn packages_digest(&self, name: &str) -> Option<Digest> {
        let is_folder = Path::new(name).is_dir() && name.starts_with('/');
        let sites = if is_folder { vec![name.into()] } else { self.sites(&self.program(name)?) };
        let mut files = Vec::new();
        for site in &sites {
            let texts: Vec<_> = path_files(site).collect();
            let named = texts.iter().flat_map(|text| text.split(['\n', '\'', '"'])).map(Path::new);
            let added = named.filter(|folder| {
                folder.is_absolute() && folder.parent().is_some() && !folder.starts_with(self.tree.folder())
            });
            // An editable install's folder holds all of its project, of which only modules and packages are installed.
            for (folder, modules_only) in
                [(&**site, false)].into_iter().chain(added.map(|folder| (folder, true)))
            {
                let is_wanted = |entry: &walkdir::DirEntry| {
                    let name = entry.file_name().to_string_lossy();
                    let is_module_or_package = || {
                        let mut folders = entry.path().ancestors().skip(1).take(entry.depth() + 1);
                        entry.file_type().is_dir()
                            || is_module(&name)
                            || folders.any(|above| above.join("__init__.py").exists())
                    };
                    let is_skipped = name == BYTECODE
                        || INSTALLERS_NOTES.contains(&&*name)
                        || modules_only && (name.starts_with('.') || !is_module_or_package());
                    entry.depth() == 0 || !is_skipped
                };
                let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
                let found =
                    walk.filter_entry(is_wanted).flatten().filter(|entry| entry.file_type().is_file());
                files.extend(found.map(|entry| (folder.as_os_str().len(), entry.into_path())));
            }
        }
        let describe = |(skipped, file): &(usize, PathBuf)| {
            let digest = self.tree.digests().of_file(file).map(|summary| summary.digest).unwrap_or_default();
            Digest::of_parts([&file.as_os_str().as_encoded_bytes()[*skipped..], digest.as_ref()])
        };
        Some(Digest::of_parts(files.par_iter().map(describe).collect::<Vec<_>>()))
    }
}
