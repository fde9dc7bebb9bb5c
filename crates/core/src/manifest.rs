//! A manifest: everything that a job depends on, as named entries.
//!
//! The fingerprint and the explanation of a change both come from the same entries, so no job is ever stale
//! for a reason that cannot be shown. No entry holds a key name, an absolute path or a time.
//! `docs/fingerprints.md` tabulates what goes in.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::text;

/// Changes whenever the same inputs would give other entries. The engine's `upgrade` carries results across.
pub const VERSION: u32 = 3;
/// The name of the entry for the job's effects.
pub const COMMAND: &str = "(command)";
/// What follows `FILE:` in the name of the entry for a Python module or shell library less its definitions.
pub const MODULE_BODY: &str = "(body)";
/// The names of the entries for all of a job's hashed variables as it gets them, and for a workflow's launch step.
pub const ENVIRONMENT: &str = "(environment)";
pub const LAUNCH_STEP: &str = "launch step";
/// The name of the entry for a label's node families. A job has it only if they make it reach different code.
pub const FAMILIES: &str = "launchers";
/// The names of a job's [`Section::Step`] entries. Those of its build's settings start with the first.
pub const BUILD: &str = "build";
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
    /// For a job with a build: a digest of the files that one of its steps reaches.
    Step,
    /// Observed: a program of this machine, by its name in `PATH` or by its absolute path.
    Program,
    /// Observed: all that is installed for such a program, or in one folder.
    Packages,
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
    /// Observed: the names in a folder that Python could import.
    Importable,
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

    pub fn is_of_host(self) -> bool {
        matches!(self, Self::Program | Self::Packages)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub section: Section,
    pub name: Arc<str>,
    pub value: Arc<str>,
    /// The file that holds it, where that is not its name. It is shown, but not hashed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
}

impl ManifestEntry {
    pub fn new(section: Section, name: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> Self {
        Self { section, name: name.into(), value: value.into(), file: None }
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
        entries.sort_by(|one, other| one.key().cmp(&other.key()));
        entries.dedup_by(|one, other| one.key() == other.key() && one.value == other.value);
        let has_effects = entries.iter().any(|entry| entry.section == Section::Effects);
        let hashed = entries.iter().filter(|entry| !(has_effects && entry.section.is_source_of_effects()));
        let digest =
            Digest::of_parts(hashed.flat_map(|entry| [entry.section.into(), &*entry.name, &*entry.value]));
        Self { entries, digest }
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

    pub fn get(&self, section: Section, name: &str) -> Option<&ManifestEntry> {
        self.entries
            .binary_search_by(|entry| entry.key().cmp(&(section, name)))
            .ok()
            .map(|at| &self.entries[at])
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Whether no entry that both have differs. Two runs on the same files need not be seen to read all the same ones.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees =
            |own: &ManifestEntry| other.get(own.section, &own.name).is_none_or(|its| its.value == own.value);
        self.digest == other.digest || self.entries.iter().all(agrees)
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
            Section::Observed => return write!(out, "{name}, which it read, {how}"),
            Section::Withheld => {
                return write!(out, "{name}, which it ran without, is no longer taken for an output");
            }
            Section::Listing => return write!(out, "the names in {name}/, which it listed, changed"),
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
