//! A manifest: everything that a job depends on, as named entries.
//!
//! The fingerprint and the explanation of a change both come from the same entries, so no job is ever stale
//! for a reason that cannot be shown. No entry holds a key name, an absolute path or a time.
//! `docs/concepts/fingerprints.md` tabulates what goes in.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::job::Step;
use crate::text;

/// Changes whenever the same inputs would give other entries. `ixbuild_validity::upgrade` carries results across.
pub const VERSION: u32 = 4;
/// The name of the entry for the job's effects.
pub const COMMAND: &str = "(command)";
/// What follows `FILE:` in the name of the entry for a shell library less its functions.
pub const MODULE_BODY: &str = "(body)";
/// The names of the entries for all of a job's hashed variables as it gets them, and for a workflow's launch step.
pub const ENVIRONMENT: &str = "(environment)";
pub const LAUNCH_STEP: &str = "launch step";
/// What the name of the entry for a variable of `hash-env` starts with.
pub const HASHED_VARIABLE: &str = "the caller's ";
/// The name of the entry for a label's node families. A job has it only if they make it reach different code.
pub const FAMILIES: &str = "launchers";
/// The names of a job's [`Section::Step`] entries. Those of its build's and its server's settings start with these.
pub const BUILD: &str = "build";
pub const SERVE: &str = "serve";
pub const MEASUREMENT: &str = "measurement";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub Digest);

impl fmt::Display for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Section {
    Parameter,
    Setting,
    Env,
    Image,
    Hardware,
    /// For a job with a build or a server: a digest of the files that one of its steps reaches.
    Step,
    /// Observed, in version 3: a program of this machine, by its name in `PATH` or by its absolute path.
    Program,
    /// Observed, in version 3: all that is installed for such a program, or in one folder.
    Packages,
    /// Observed outside the workspace: a program, library or module, by its content.
    Code,
    /// The same for any other file that was read.
    Data,
    /// The same for a file that the job wrote and read, as it left it.
    Generated,
    /// The same for a path that was only looked up: that nothing is there, its size and time, or where it leads.
    Status,
    /// The same for the names in a folder.
    Names,
    /// The same for a module that Python sought in one folder: the forms in which it is there.
    Modules,
    /// Observed: the folder in which the caller's `PATH` finds a program's name.
    Found,
    /// The same for `LD_LIBRARY_PATH` and a library.
    FoundLibrary,
    /// Observed: the model and driver of the GPUs that the job was given.
    Gpu,
    /// A remark: the home folder of the user who ran the job.
    Home,
    /// A remark: the machine on which a job ran that is not `local`.
    Machine,
    /// A remark: a program that was run, and whose accesses were not seen.
    Unfollowed,
    /// A remark: every process of the step with this name was followed.
    Complete,
    /// A remark: the job used this program or library of the workspace as it was given, and git does not hold it.
    Prebuilt,
    /// A remark: the job used this file, which analysis had only guessed.
    Used,
    /// What the job's shell code does.
    Effects,
    /// The commands reached at a script's top level. Beside an entry for effects it is not hashed, and only says where
    /// those come from.
    Script,
    /// The same for a shell function, wherever it is defined.
    Function,
    /// The words of a shell function, or of a top level, that a script may run which is only read as text.
    Library,
    Python,
    Recipe,
    File,
    Link,
    Submodule,
    /// A path that must exist, whatever it holds.
    Present,
    /// A path that was tested for and does not exist.
    Absent,
    /// Observed: a file, link or submodule, by its bytes.
    Observed,
    /// Observed: the names in a folder.
    Listing,
    /// Observed, in version 3: the names in a folder that Python could import.
    Importable,
    /// Observed: whether a path that was looked up is a file, a folder or nothing.
    Exists,
    /// Observed: the forms in which a folder has a module that Python sought there.
    Module,
    /// Observed: an untracked file that the job did not get, because it looked like one of its outputs.
    Withheld,
}

impl Section {
    /// Whether an edit of a file can change it, and so a waiver can cover it.
    pub fn is_file(self) -> bool {
        self >= Self::Effects
    }

    fn is_source_of_effects(self) -> bool {
        matches!(self, Self::Script | Self::Function)
    }

    /// Whether its value follows from a file's content alone, whichever way a job came to the file.
    pub fn is_content(self) -> bool {
        matches!(self, Self::Python | Self::Recipe | Self::File)
    }

    pub fn is_observed(self) -> bool {
        self >= Self::Observed || self.is_of_host()
    }

    /// Whether it is observed, and about something other than the files of the repository.
    pub fn is_of_host(self) -> bool {
        (Self::Program..=Self::Used).contains(&self)
    }

    /// Whether it only says how the job was observed, and so has no value that could change.
    pub fn is_remark(self) -> bool {
        (Self::Home..=Self::Used).contains(&self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub section: Section,
    pub name: Arc<str>,
    pub value: Arc<str>,
    /// The file that holds it, where that is not its name. For an outside path of a job that is not `local`: the machine
    /// or the shared file system that holds it. It is not hashed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
    /// Analysis counts the file only because it is one of many that the job may use. It is not hashed.
    #[serde(default, rename = "guess", skip_serializing_if = "std::ops::Not::not")]
    pub is_guess: bool,
}

impl ManifestEntry {
    pub fn new(section: Section, name: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> Self {
        Self { section, name: name.into(), value: value.into(), file: None, is_guess: false }
    }

    fn key(&self) -> (Section, &str) {
        (self.section, &self.name)
    }

    /// The workspace path that it stands for.
    pub fn path(&self) -> Option<&str> {
        match self.section {
            Section::Function => self.file.as_deref(),
            section => (section.is_file() && &*self.name != COMMAND)
                .then(|| self.file.as_deref().unwrap_or(&self.name)),
        }
    }
}

/// An entry's value for content with this digest.
pub fn value(digest: Digest, executable: bool) -> Arc<str> {
    (digest.short(32) + if executable { "+x" } else { "" }).into()
}

/// Entries in order, with their digest. Jobs that take the same path through their scripts share one.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<ManifestEntry>")]
pub struct Part {
    entries: Vec<ManifestEntry>,
    digest: Digest,
}

impl From<Vec<ManifestEntry>> for Part {
    fn from(mut entries: Vec<ManifestEntry>) -> Self {
        entries.sort_by(|one, other| {
            (one.key(), &one.value, one.is_guess).cmp(&(other.key(), &other.value, other.is_guess))
        });
        entries.dedup_by(|one, other| one.key() == other.key() && one.value == other.value);
        let part = Self { entries, digest: Digest::default() };
        let hashed = part.hashed().flat_map(|entry| [entry.section.into(), &*entry.name, &*entry.value]);
        Self { digest: Digest::of_parts(hashed), ..part }
    }
}

impl Serialize for Part {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.entries.serialize(out)
    }
}

impl Part {
    /// From the entries and the digest of another.
    pub fn known(entries: Vec<ManifestEntry>, digest: Digest) -> Self {
        Self { entries, digest }
    }

    pub fn entries(&self) -> &[ManifestEntry] {
        &self.entries
    }

    fn hashed(&self) -> impl Iterator<Item = &ManifestEntry> {
        let has_effects = !self.section(Section::Effects).is_empty();
        self.entries.iter().filter(move |entry| !(has_effects && entry.section.is_source_of_effects()))
    }

    pub fn section(&self, section: Section) -> &[ManifestEntry] {
        let rest = &self.entries[self.entries.partition_point(|entry| entry.section < section)..];
        &rest[..rest.partition_point(|entry| entry.section == section)]
    }

    pub fn get(&self, section: Section, name: &str) -> Option<&ManifestEntry> {
        self.entries
            .binary_search_by(|entry| entry.key().cmp(&(section, name)))
            .ok()
            .map(|at| &self.entries[at])
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Whether no entry that both have differs. Two runs on the same files need not be seen to read all the same ones,
    /// nor write the same.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees = |ours: &ManifestEntry| {
            other
                .get(ours.section, &ours.name)
                .is_none_or(|theirs| theirs.value == ours.value || theirs.file != ours.file)
        };
        self.digest == other.digest
            || self.entries.iter().filter(|entry| entry.section != Section::Generated).all(agrees)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The [`VERSION`] whose rules made the entries.
    pub version: u32,
    /// The job's own parameters and image pin.
    pub own: Part,
    /// Its settings, variables and hardware.
    pub setup: Arc<Part>,
    /// The code and files that it can reach.
    pub files: Arc<Part>,
    /// A digest of the job's `accept` and of what that reaches. It is not part of the fingerprint, since an edited `accept`
    /// can be run on the stored outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept: Option<Digest>,
}

impl Manifest {
    pub fn parts(&self) -> [&Part; 3] {
        [&self.own, &self.setup, &self.files]
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let [own, setup, files] = self.parts().map(Part::digest);
        Fingerprint(Digest::of_parts([
            &self.version.to_le_bytes(),
            own.as_ref(),
            setup.as_ref(),
            files.as_ref(),
        ]))
    }

    pub fn entries(&self) -> impl Iterator<Item = &ManifestEntry> {
        self.parts().into_iter().flat_map(Part::entries)
    }

    /// Whether two jobs would be the same if their builds gave the same outputs.
    pub fn differs_only_in_build(&self, other: &Self) -> bool {
        let counts = |entry: &&ManifestEntry| {
            !(matches!(entry.section, Section::Step | Section::Setting) && entry.name.starts_with(BUILD))
        };
        (self.version, self.setup.digest) == (other.version, other.setup.digest)
            && self.own.entries.iter().filter(counts).eq(other.own.entries.iter().filter(counts))
    }

    /// Whether two jobs differ only in files that analysis guessed, and that a result of either was seen not to use.
    /// For example, `PYTHONPATH=src pytest` may import any module of `src`, and `observed` says which it did.
    pub fn differs_only_in_unused(&self, other: &Self, observed: &Part) -> bool {
        let is_complete = |step: Step| observed.get(Section::Complete, step.into()).is_some();
        let is_used = |path: &str| {
            [Section::Used, Section::Observed].iter().any(|&section| observed.get(section, path).is_some())
        };
        let counts = |entry: &&ManifestEntry| {
            entry.section != Section::Step && (!entry.is_guess || entry.path().is_none_or(is_used))
        };
        let [ours, theirs] = [self, other].map(|manifest| {
            let entries = manifest.parts().into_iter().flat_map(Part::hashed).filter(counts);
            entries.map(|entry| (entry.key(), &entry.value))
        });
        is_complete(Step::Measure)
            && (is_complete(Step::Build) || self.own.get(Section::Step, BUILD).is_none())
            && (is_complete(Step::Serve) || self.own.get(Section::Step, SERVE).is_none())
            && self.version == other.version
            && ours.eq(theirs)
    }

    /// How this manifest differs from an earlier one; empty only if their fingerprints are equal.
    pub fn since(&self, earlier: &Self) -> Vec<Difference> {
        let mut differences = Vec::new();
        for (old, new) in
            earlier.parts().into_iter().zip(self.parts()).filter(|(old, new)| old.digest != new.digest)
        {
            let (mut old, mut new) = (old.entries.iter().peekable(), new.entries.iter().peekable());
            loop {
                let order = match (old.peek(), new.peek()) {
                    (None, None) => break,
                    (Some(_), None) => Ordering::Less,
                    (None, Some(_)) => Ordering::Greater,
                    (Some(was), Some(now)) => was.key().cmp(&now.key()),
                };
                let (was, now) = (old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge()));
                if let Some(entry) =
                    now.or(was).filter(|_| was.map(|entry| &entry.value) != now.map(|entry| &entry.value))
                {
                    let value = |entry: &ManifestEntry| entry.value.clone();
                    differences.push(Difference {
                        entry: entry.clone(),
                        was: was.map(value),
                        now: now.map(value),
                    });
                }
            }
        }
        // Scripts that differ are no reason while their effects are the same.
        let has_effects = self.files.get(Section::Effects, COMMAND).is_some();
        if has_effects && !differences.iter().any(|difference| difference.entry.section == Section::Effects) {
            differences.retain(|difference| !difference.entry.section.is_source_of_effects());
        }
        if differences.iter().any(|difference| difference.entry.section != Section::Step) {
            differences.retain(|difference| difference.entry.section != Section::Step);
        }
        // The effects only echo what is behind them, and what came or went follows from what changed.
        if differences.len() > 1 {
            differences.retain(|difference| &*difference.entry.name != COMMAND);
        }
        // The environment is made of parameters and settings.
        if differences.iter().filter(|difference| difference.entry.section <= Section::Image).count() > 1 {
            differences.retain(|difference| &*difference.entry.name != ENVIRONMENT);
        }
        differences.sort_by_key(|difference| {
            difference.entry.section.is_file() && (difference.was.is_none() || difference.now.is_none())
        });
        differences
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub entry: ManifestEntry,
    pub was: Option<Arc<str>>,
    pub now: Option<Arc<str>>,
}

impl Difference {
    /// Whether it is in what the job's shell code does.
    pub fn is_of_effects(&self) -> bool {
        self.entry.section == Section::Effects || self.entry.section.is_source_of_effects()
    }

    /// What changed, without how: a parameter's name, or a file's path.
    pub fn cause(&self) -> String {
        match (self.entry.path(), self.entry.section) {
            (Some(path), _) => path.to_owned(),
            (None, section) if section.is_of_host() && self.entry.name.starts_with('/') => {
                self.entry.name.to_string()
            }
            (None, Section::Parameter) => self.entry.name.to_string(),
            (None, section) => format!("{section} {}", self.entry.name),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ManifestEntry { section, name, file, .. } = &self.entry;
        let how = if self.now.is_some() { "changed" } else { "is gone" };
        match section {
            Section::Env if &**name == ENVIRONMENT => {
                return out.write_str("its variables changed, by a default or an export of the workflow");
            }
            Section::Effects => return out.write_str("what its scripts do changed"),
            Section::Step => return write!(out, "what its {name} reaches changed"),
            Section::Program => return write!(out, "the program {name} {how}"),
            Section::Packages => return write!(out, "the installed packages of {name} changed"),
            Section::Observed | Section::Data | Section::Generated => {
                return write!(out, "{name}, which it read, {how}");
            }
            Section::Code => return write!(out, "{name}, which it ran or loaded, {how}"),
            Section::Exists | Section::Status => {
                return match (self.was.as_deref(), self.now.as_deref()) {
                    (Some("none"), _) => write!(out, "{name}, which it looked for in vain, now exists"),
                    (_, Some("none")) => write!(out, "{name}, which it looked at, is gone"),
                    _ => write!(out, "{name}, which it looked at, changed"),
                };
            }
            Section::Module | Section::Modules => {
                return write!(out, "what Python finds for the module {name} changed");
            }
            Section::Found | Section::FoundLibrary => {
                let list = if *section == Section::Found { "PATH" } else { "LD_LIBRARY_PATH" };
                let change = text::change(self.was.as_deref(), self.now.as_deref());
                return write!(out, "where {list} finds {name}: {change}");
            }
            Section::Gpu => {
                return write!(out, "{name}: {}", text::change(self.was.as_deref(), self.now.as_deref()));
            }
            Section::Withheld => {
                return write!(out, "{name}, which it ran without, is no longer taken for an output");
            }
            Section::Listing | Section::Names => {
                return write!(out, "the names in {name}/, which it listed, changed");
            }
            Section::Importable => {
                return write!(out, "the modules in {name}/, where Python looked, changed");
            }
            _ => {}
        }
        if !section.is_file() {
            return write!(
                out,
                "{}: {}",
                self.cause(),
                text::change(self.was.as_deref(), self.now.as_deref())
            );
        }
        let verb = match (section, &self.was, &self.now) {
            (Section::Absent, None, _) => "is now tested for, and absent",
            (Section::Absent, ..) => "now exists, or is no longer tested for",
            (_, None, _) => "is now reached",
            (_, _, None) => "is no longer reached",
            (_, Some(was), Some(now)) if was.trim_end_matches("+x") == now.trim_end_matches("+x") => {
                "changed its executable bit"
            }
            _ => "changed",
        };
        match (section, file) {
            (Section::Python | Section::Library, Some(file)) => {
                match name.rsplit(':').next().filter(|&unit| unit != MODULE_BODY) {
                    Some(definition) => write!(out, "{definition} in {file} {verb}"),
                    None => write!(out, "{file} {verb}"),
                }
            }
            (Section::Function, Some(file)) => write!(out, "function {name} in {file} {verb}"),
            (Section::Function | Section::Link | Section::Submodule, _) => {
                write!(out, "{section} {name} {verb}")
            }
            _ => write!(out, "{name} {verb}"),
        }
    }
}
