//! The observed inputs of one job that lie outside the workspace.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ixbuild_core::limits;
use ixbuild_core::manifest::{ManifestEntry, Section};
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_trace::{Access, Kind, Reader, Version};
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::host::{Host, is_executable, on_disk, outside_globs};
use crate::mounts::place_of;
use crate::observer::{WatchSpec, is_created};
use crate::usage::{self, Usage, Usages};
use crate::writes::Fact;
use crate::{NOTHING, UNSETTLED};

/// File endings of libraries, modules and scripts. Other files are data.
const CODE: [&str; 12] =
    [".py", ".pyc", ".so", ".jar", ".class", ".js", ".mjs", ".cjs", ".pm", ".rb", ".sh", ".bash"];
/// Folders in which every program puts files, so that their listings say nothing.
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

fn access(kind: Kind, path: PathBuf) -> Access {
    let version = path.metadata().ok().map(|found| Version::from(&found));
    Access { kind, reader: Reader::Other, process: ixbuild_trace::UNKNOWN_PROCESS, path, version }
}

/// The accesses that stand for the outside globs of `inputs`, as the files are now.
pub fn declared(globs: &[String]) -> Vec<Access> {
    let (covered, mut accesses) = (Globs::new(globs), Vec::new());
    for glob in globs.iter().filter(|glob| !glob.starts_with('!')) {
        let fixed = path::fixed_part(glob);
        let depth = match glob.contains("**") || !path::is_glob(path::name(glob)) {
            true => usize::MAX,
            false => glob.matches('/').count() - fixed.matches('/').count(),
        };
        let start = on_disk(if fixed.is_empty() { "/" } else { &fixed });
        if !start.exists() {
            accesses.push(access(Kind::Missing, start.clone()));
        }
        let mut walk = WalkDir::new(start).follow_links(true).into_iter();
        while let Some(entry) = walk.next() {
            let Ok(entry) = entry else { continue };
            let (is_folder, is_covered) =
                (entry.file_type().is_dir(), covered.covers(&path::from_os(entry.path())));
            if is_folder && !is_covered && entry.depth() >= depth {
                walk.skip_current_dir();
            } else if is_folder || is_covered {
                accesses.push(access(if is_folder { Kind::Listed } else { Kind::Read }, entry.into_path()));
            }
        }
    }
    accesses
}

/// The accesses that stand for the paths in a job's variables: each file, and the files at the top of each folder.
pub fn named(values: &[String]) -> Vec<Access> {
    let found = values.iter().flat_map(|value| {
        WalkDir::new(value).max_depth(1).follow_links(true).into_iter().flatten().take(limits::SEARCHED_FILES)
    });
    let files = found.filter(|entry| entry.file_type().is_file());
    files.map(|entry| access(Kind::Named, entry.into_path())).collect()
}

pub fn entries(spec: &WatchSpec, host: &Host, usages: &Usages, started: i64) -> Vec<ManifestEntry> {
    let lines =
        include_str!("uncounted.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let uncounted = Globs::new(&outside_globs(&Vec::from_iter(lines.map(str::to_owned)), &host.home));
    let (ignored, declared) = (host.ignored(&spec.ignore), Globs::new(&spec.outside_inputs));
    let of_path = |(file, usage): (&PathBuf, &Usage)| {
        let name: Arc<str> = path::from_os(file).into();
        let counts = (declared.covers(&name) || !uncounted.covers(&name)) && !ignored.covers(&name);
        let place = (!spec.is_local).then(|| place_of(file));
        let all =
            if counts { values(host, file, &name, usage, [spec.run_started, started]) } else { Vec::new() };
        all.into_iter().map(move |(section, value)| ManifestEntry {
            file: place.clone(),
            ..ManifestEntry::new(section, name.clone(), value)
        })
    };
    let mut entries: Vec<_> = usages.outside.par_iter().flat_map_iter(of_path).collect();

    let inside = usages.copied.iter().chain(&usages.real);
    let inside = inside.map(|(path, usage)| (path::on_disk(host.tree.folder(), path), usage));
    for (file, usage) in inside.chain(usages.outside.iter().map(|(file, usage)| (file.clone(), usage))) {
        entries.extend(found_by_name(spec, host, &file, usage));
    }
    let remark = |section, name: String| ManifestEntry::new(section, name, "");
    let home = path::from_os(&host.home);
    if host.home.parent().is_some() && entries.iter().any(|entry| path::below(&entry.name, &home).is_some()) {
        entries.push(remark(Section::Home, home));
    }
    entries.extend((!spec.is_local).then(|| remark(Section::Machine, crate::machine::name())));
    entries
}

/// The sections in which an outside path is recorded, each with its value.
fn values(
    host: &Host,
    file: &Path,
    name: &Arc<str>,
    usage: &Usage,
    [run_started, started]: [i64; 2],
) -> Vec<(Section, Arc<str>)> {
    let now = |section| Some((section, host.value(section, name)?));
    let found = file.metadata().ok();
    let has_changed = usage.version.is_some() && usage.version != found.as_ref().map(Version::from);
    let as_used = |section| if has_changed { Some((section, UNSETTLED.into())) } else { now(section) };
    let is_folder = found.as_ref().is_some_and(|found| found.is_dir());
    let is_code = usage.is_code || CODE.iter().any(|ending| name.ends_with(ending));
    let main = match usage {
        Usage { is_read: true, is_written: true, .. } => now(Section::Generated),
        Usage { is_written: true, .. } => None,
        Usage { was_found: Some(false), .. } => Some((Section::Status, NOTHING.into())),
        _ if is_folder => {
            let counts = usage.is_listed && !TEMPORARY_FOLDERS.contains(&&**name);
            // What is newer than the run may be the temporary file of a job that is still going, and will be gone.
            counts.then(|| now(Section::Names)).flatten().map(|(section, all)| {
                let older = host.listing(file, |path| !is_created(path, run_started));
                (section, if older == all { all } else { format!("{all} {older}").into() })
            })
        }
        _ if found.as_ref().is_some_and(|found| !found.is_file()) => None,
        Usage { is_read: true, .. } => {
            let is_installed = is_code && found.is_some() && !host.was_written(Fact::Left, file);
            as_used(if is_installed { Section::Code } else { Section::Data })
        }
        // The job may have checked whether this program or library is installed.
        Usage { was_found: Some(true), .. }
            if (is_code || is_executable(file)) && !host.was_written(Fact::Left, file) =>
        {
            as_used(Section::Code)
        }
        // A build tool may have compared this file's time with that of its product.
        Usage { version: Some(Version { size, .. }), .. } if *size <= limits::SMALL_FILE_BYTES => {
            as_used(Section::Data)
        }
        Usage { version: Some(_), .. } if found.is_some() => as_used(Section::Status),
        _ => None,
    };
    // A module that appeared after Python failed to import it is recorded as missing.
    let has_appeared = |(_, forms): &(Section, Arc<str>)| {
        let mut files = forms.split(' ').map(|form| on_disk(&format!("{name}{form}")));
        usage.was_imported == Some(false)
            && files.any(|file| file.exists() && usage::has_changed(&file, started))
    };
    let module = usage.was_imported.filter(|_| !usage.is_written).and_then(|_| now(Section::Modules));
    let module =
        module.map(|entry| if has_appeared(&entry) { (Section::Modules, NOTHING.into()) } else { entry });
    let link = usage.is_link.then(|| now(Section::Status)).flatten();
    main.into_iter().chain(module).chain(link).collect()
}

/// The entry for a program or library that was looked up by name: the folder in which the search path finds it. With
/// another `PATH`, the same name may lead to another file, though this one is unchanged.
fn found_by_name(spec: &WatchSpec, host: &Host, file: &Path, usage: &Usage) -> Option<ManifestEntry> {
    let name = file.file_name()?.to_str().filter(|_| !usage.is_written)?;
    let is_sought = usage.is_code || usage.was_found == Some(false);
    // A link in the workspace, such as a virtual environment's `python`, is only marked as read.
    let was_looked_up = usage.was_found.is_some() || usage.is_read;
    let section = if is_sought && name.starts_with("lib") && name.contains(".so") {
        Section::FoundLibrary
    } else if was_looked_up && host.programs.iter().any(|folder| Some(&**folder) == file.parent()) {
        Section::Found
    } else {
        return None;
    };
    let value = host.value(section, &name.into())?;
    // The search path is the submitter's, so a node can record it for the submitter only if the folder is shared.
    let machine = crate::machine::name();
    let place = (!spec.is_local)
        .then(|| if *place_of(file) == *machine { &*machine } else { &*spec.submitter }.into());
    Some(ManifestEntry { file: place, ..ManifestEntry::new(section, name, value) })
}
