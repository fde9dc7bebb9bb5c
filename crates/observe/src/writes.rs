//! A record of what jobs have written outside the workspace, which tells a cache that they share from a changed input.
//!
//! The record is a file of hashes that each job appends to. Losing it can only make a result stale.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::Path;

use ixbuild_core::job::Step;
use ixbuild_trace::Version;
use rustc_hash::FxHashSet;

const NAME: &str = "writes";
/// Past this size, the older half is forgotten.
const MOST_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub enum Fact {
    /// A job made something at this path, whatever is there now.
    Created,
    /// A job left this very version of the file.
    Left,
    /// A measurement, and not a build or processing, left this version.
    LeftByMeasurement,
}

#[derive(Default)]
pub struct Writes(FxHashSet<[u8; 8]>);

fn key(fact: Fact, path: &Path, found: &Metadata) -> [u8; 8] {
    let Version { inode, size, modified } = found.into();
    let version = match fact {
        Fact::Created => (0, 0, 0),
        _ if found.is_dir() => (inode, 0, 0),
        _ => (inode, size, modified),
    };
    ixbuild_store::short_hash(format!("{} {version:?} {}", fact as u8, path.display())).to_le_bytes()
}

impl Writes {
    /// `home` is the folder of this machine's store.
    pub fn read(home: &Path) -> Self {
        Self(fs::read(home.join(NAME)).unwrap_or_default().as_chunks().0.iter().copied().collect())
    }

    pub fn contains(&self, fact: Fact, path: &Path) -> bool {
        let holds = || {
            let real = path.canonicalize().ok()?;
            let link = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
            let found = real.metadata().ok()?;
            Some([real, link].iter().any(|path| self.0.contains(&key(fact, path, &found))))
        };
        !self.0.is_empty() && holds() == Some(true)
    }

    /// Adds the paths that one job wrote, each with whether the job created it.
    pub fn append<'p>(
        home: &Path,
        step: Step,
        paths: impl Iterator<Item = (&'p Path, bool)>,
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (path, is_created) in paths {
            let Ok(found) = path.metadata() else { continue };
            let facts = [
                (Fact::Left, true),
                (Fact::Created, is_created),
                (Fact::LeftByMeasurement, step.is_measured()),
            ];
            let holding = facts.into_iter().filter(|(_, holds)| *holds);
            bytes.extend(holding.flat_map(|(fact, _)| key(fact, path, &found)));
        }
        if bytes.is_empty() {
            return Ok(());
        }
        let file = home.join(NAME);
        if file.metadata().is_ok_and(|found| found.len() > MOST_BYTES as u64) {
            fs::write(&file, fs::read(&file)?.get(MOST_BYTES / 2..).unwrap_or_default())?;
        }
        File::options().append(true).create(true).open(file)?.write_all(&bytes)
    }
}
