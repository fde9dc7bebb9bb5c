//! The store's format, version 1: records and their names. Later releases must keep reading both.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{JobId, JobKind, Params, Scenario, Step};
use ixbuild_core::manifest::{Fingerprint, Part};
use ixbuild_core::text::{count, duration, some_of};
use ixbuild_core::tree::content_id;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

/// One attempt at a job. It never changes once written.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    pub format: u32,
    pub scope: String,
    pub job: JobId,
    pub key: String,
    pub kind: JobKind,
    pub scenario: Scenario,
    #[serde(default, skip_serializing_if = "Step::is_measurement")]
    pub step: Step,
    pub params: Params,
    pub fingerprint: Fingerprint,
    pub manifest: StoredManifest,
    /// A blob that lists the job's small input files and its settings, which are blobs too.
    pub sources: Digest,
    /// A blob that holds its [`Circumstances`]. Release 0.1.0 wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub circumstances: Option<Digest>,
    /// A blob that holds its observed inputs, if its reads were watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built: Option<Built>,
    /// For a build whose outputs name the folder that it ran in, as an rpath does: that folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound_to: Option<PathBuf>,
    /// For a build that made programs: a digest of its outputs without their symbols, debug information and build ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Digest>,
    /// For a build: a blob that lists the files which it wrote and which are no outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_products: Option<Digest>,
    #[serde(default, skip_serializing_if = "Mode::is_default")]
    pub mode: Mode,
    /// A blob that lists the changelog entries which stood when it was measured.
    pub seen: Digest,
    /// For a failure, what it wrote before it ended.
    pub outputs: Vec<StoredFile>,
    /// Those of a failure's files that no glob asked for. They may be private, so they are never shared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unshared: Vec<String>,
    pub log: Option<Digest>,
    /// What the command of a timed job used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// What its server printed while it started, and during this job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_log: Option<Digest>,
    /// Why the attempt is no result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// For a run of `accept` on stored outputs: why it did not pass. That is an answer, and so a result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejection: Option<String>,
    /// What was masked in its outputs, withheld or left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The highest [`RecordName::rank`] among the job's attempts when this one started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<i64>,
    /// The results that it sets aside: those that were valid when `--force` or an import made it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<MeasurementId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pair: Option<Pair>,
    pub provenance: Provenance,
}

/// The resources that a command and the processes which it waited for have used.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Usage {
    pub wall_seconds: f64,
    /// User and system time together.
    pub cpu_seconds: f64,
    /// The largest resident set of any one process.
    pub peak_bytes: u64,
}

/// A short form of [`RecordName::measurement`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MeasurementId(u64);

impl From<&RecordName> for MeasurementId {
    fn from(name: &RecordName) -> Self {
        Self(name.measurement() as u64)
    }
}

/// Marks a sample that was taken right before or after one of the other side of a change.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Pair {
    /// The same for all pairs that one `compare --measure` took of one job.
    pub series: u64,
    /// Counts the pairs of the series from 0. Both samples of a pair have the same number.
    pub number: usize,
    pub is_base: bool,
}

/// What a measurement had of its build. The record's own `observed` holds the reads of both.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Built {
    /// The build's [`Record::program`] or, if it has none, the [digest](Record::outputs_digest) of its outputs.
    pub outputs: Digest,
    /// A blob that holds the observed inputs of the measurement alone.
    pub observed: Option<Digest>,
}

/// What a job had in its folder.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    #[strum(to_string = "with only its hashed inputs")]
    HashedInputs,
    #[strum(to_string = "in a copy of the whole tree")]
    WholeTree,
    #[strum(to_string = "in the work tree")]
    InPlace,
}

impl Mode {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// What a later release needs, beside the commit and the kept sources, to derive a record's fingerprint anew.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Circumstances {
    /// The workspace's path from the top of its repository.
    pub workspace: String,
    /// The digests of the inputs that are too large to keep, or that git ignores and so may be private.
    pub unkept: BTreeMap<String, Digest>,
}

/// The parts that many jobs share are blobs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredManifest {
    pub version: u32,
    pub own: Part,
    pub setup: Digest,
    pub files: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept: Option<Digest>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    pub path: String,
    pub blob: Digest,
    pub size: u64,
    pub executable: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Provenance {
    pub commit: Option<String>,
    /// The base branch's commit under it, which outlives a pull request's own. Release 0.1.0 wrote none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The tree differed from that commit.
    pub dirty: bool,
    pub finished: Timestamp,
    pub seconds: f64,
    pub machine: String,
    pub run: String,
    pub attempt: u32,
    /// It passed after an earlier attempt had failed.
    pub flaky: bool,
    /// It was cancelled or lost its node, which says nothing about the job.
    pub interrupted: bool,
    /// It was measured by another tool, and matched to the job afterwards.
    pub imported: bool,
    /// The scope that it was copied from.
    pub promoted_from: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerUse>,
    /// The files and folders that its commit took from the work tree, by `--with`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lent: Vec<String>,
}

/// A GPU that a job was given, and how that fared while the job ran.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct GpuUse {
    pub id: String,
    /// Its model and driver.
    pub hardware: Option<String>,
    pub power_limit_watts: Option<u32>,
    /// The lowest and the highest clock that it had while something computed on it.
    pub clock_mhz: Option<[u32; 2]>,
    /// Why its clock was held down.
    pub throttling: BTreeSet<String>,
    /// The processes on it that may or may not have been the job's.
    pub unknown_processes: BTreeSet<String>,
}

/// The server that a job measured.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ServerUse {
    pub id: JobId,
    /// The same for all jobs that one start of it served.
    pub start: String,
    pub startup_seconds: f64,
    /// How many jobs it had served before this one.
    pub points_before: usize,
}

impl fmt::Display for GpuUse {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let list = |what: &str, items: &BTreeSet<String>| {
            (!items.is_empty()).then(|| format!("{what} {}", some_of(items, 3)))
        };
        let facts = [
            self.hardware.clone(),
            self.clock_mhz.map(|[least, most]| format!("{least} to {most} MHz")),
            self.power_limit_watts.map(|watts| format!("limited to {watts} W")),
            list("throttled by", &self.throttling),
            list("cannot tell the owner of", &self.unknown_processes),
        ];
        write!(out, "GPU {}", self.id.trim_start_matches("GPU-"))?;
        facts.into_iter().flatten().try_for_each(|fact| write!(out, "; {fact}"))
    }
}

impl fmt::Display for ServerUse {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (startup, before) = (duration(self.startup_seconds), count(self.points_before, "job"));
        write!(out, "{} started in {startup}, and had served {before} before", self.id)
    }
}

impl fmt::Display for Provenance {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.finished.strftime("%Y-%m-%d %H:%M UTC"))?;
        if !self.machine.is_empty() {
            write!(out, " on {}", self.machine)?;
        }
        if !self.imported {
            write!(out, " in {}", duration(self.seconds))?;
        }
        write!(out, ", run {}, attempt {}", self.run, self.attempt)?;
        if let Some(commit) = &self.commit {
            write!(
                out,
                ", commit {}{}",
                commit.get(..9).unwrap_or(commit),
                if self.dirty { " with uncommitted changes" } else { "" }
            )?;
        }
        let marks = [(self.flaky, "flaky"), (self.imported, "imported")].into_iter().filter(|(is, _)| *is);
        marks.into_iter().try_for_each(|(_, mark)| write!(out, ", {mark}"))?;
        self.promoted_from.as_ref().map_or(Ok(()), |scope| write!(out, ", promoted from {scope}"))
    }
}

impl Record {
    /// The blobs that it names itself.
    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        [self.manifest.setup, self.manifest.files, self.sources, self.seen]
            .into_iter()
            .chain(self.circumstances)
            .chain(self.observed)
            .chain(self.built.and_then(|built| built.observed))
            .chain(self.by_products)
            .chain(self.log)
            .chain(self.server_log)
            .chain(self.outputs.iter().map(|file| file.blob))
    }

    /// Whether its outputs work for the workspace that has this `.ixcache`.
    pub fn is_usable_in(&self, store_folder: &Path) -> bool {
        self.bound_to.as_ref().is_none_or(|folder| folder.starts_with(store_folder.join(crate::build_slot())))
    }

    /// The same for two records with the same files.
    pub fn outputs_digest(&self) -> Digest {
        let file = |file: &StoredFile| [file.path.clone(), content_id(file.blob, file.executable)];
        Digest::of_parts(self.outputs.iter().flat_map(file))
    }

    pub fn encode(&self) -> (RecordName, Vec<u8>) {
        let bytes = serde_json::to_vec(self).expect("a record serialises");
        let finished_ms = self.provenance.finished.as_millisecond();
        let name = RecordName {
            fingerprint: self.fingerprint,
            version: self.manifest.version,
            job: short_hash(self.job.as_str()),
            finished_ms,
            rank: self.follows.map_or(finished_ms, |earlier| finished_ms.max(earlier.saturating_add(1))),
            duration_ms: (self.provenance.seconds * 1000.0) as u64,
            run: short_hash(&self.provenance.run),
            seen: self.seen,
            check: short_hash(&bytes),
            is_observed: self.observed.is_some(),
        };
        (name, bytes)
    }
}

/// A short digest for a name.
pub fn short_hash(text: impl AsRef<[u8]>) -> u64 {
    Digest::of(text).as_u128() as u64
}

/// A record's file name. It holds all that planning needs but observed inputs, so most plans are made from
/// listings alone.
///
/// Names of fingerprint version 1 end at `check`. Release 0.1.0 passes over longer ones, and so leaves later
/// records alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RecordName {
    pub fingerprint: Fingerprint,
    /// The [version](ixbuild_core::manifest::VERSION) of that fingerprint.
    pub version: u32,
    /// The [`short_hash`] of the job id.
    pub job: u64,
    pub finished_ms: i64,
    /// Orders attempts. It is a hybrid logical clock: the time, but above the rank of every attempt that was
    /// known when this one started, so that a wrong clock cannot put an older one first.
    pub rank: i64,
    pub duration_ms: u64,
    /// The [`short_hash`] of the run id.
    pub run: u64,
    pub seen: Digest,
    /// The [`short_hash`] of the record's bytes.
    pub check: u64,
    /// Its record names observed inputs, which a plan must read.
    pub is_observed: bool,
}

impl RecordName {
    pub fn seconds(&self) -> f64 {
        self.duration_ms as f64 / 1000.0
    }

    /// Whether both are copies of one measurement, as a promoted result is.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        (self.finished_ms, self.run, self.fingerprint) == (other.finished_ms, other.run, other.fingerprint)
    }

    /// The same for every copy of one measurement, promoted ones too.
    pub fn measurement(&self) -> u128 {
        let parts: [&[u8]; 3] =
            [self.fingerprint.0.as_ref(), &self.finished_ms.to_le_bytes(), &self.run.to_le_bytes()];
        Digest::of_parts(parts).as_u128()
    }
}

impl fmt::Display for RecordName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { fingerprint, version, job, finished_ms, rank, duration_ms, run, seen, check, is_observed } =
            self;
        write!(out, "{fingerprint}_{job:016x}_{finished_ms}_{duration_ms}_{run:016x}_{seen}_{check:016x}")?;
        if *version > 1 {
            write!(out, "_{rank}_v{version}")?;
        }
        out.write_str(if *is_observed { "_o.json" } else { ".json" })
    }
}

impl FromStr for RecordName {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parse = || {
            let stem = text.strip_suffix(".json")?;
            let mut fields = stem.strip_suffix("_o").unwrap_or(stem).split('_');
            let hex = |field: Option<&str>| u64::from_str_radix(field?, 16).ok();
            let mut name = Self {
                fingerprint: Fingerprint(fields.next()?.parse().ok()?),
                job: hex(fields.next())?,
                finished_ms: fields.next()?.parse().ok()?,
                duration_ms: fields.next()?.parse().ok()?,
                run: hex(fields.next())?,
                seen: fields.next()?.parse().ok()?,
                check: hex(fields.next())?,
                version: 1,
                rank: 0,
                is_observed: stem.ends_with("_o"),
            };
            name.rank = name.finished_ms;
            if let Some(rank) = fields.next() {
                name.rank = rank.parse().ok()?;
                name.version =
                    fields.next()?.strip_prefix('v')?.parse().ok().filter(|&version| version > 1)?;
            }
            fields.next().is_none().then_some(name)
        };
        parse().ok_or(())
    }
}
