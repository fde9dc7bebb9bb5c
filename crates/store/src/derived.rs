//! What this release has made of results with an older fingerprint version.
//!
//! Records never change, so each finding is a file of its own in `derived/`. Its name holds the measurement and
//! the new fingerprint, so that a plan still needs only listings.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Result};
use ixbuild_core::manifest::{Fingerprint, Manifest, VERSION};
use serde::{Deserialize, Serialize};

use super::{Loaded, Name, Shelf, Unreadable};

const FOLDER: &str = "derived";

/// Why a fingerprint could not be derived, and what would have to change for another try to be worthwhile.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Obstacle {
    pub why: String,
    /// The store was damaged, and may be mended at any time, so this is not worth keeping.
    pub passing: bool,
    /// A commit that the clone lacked.
    pub commit: Option<String>,
    /// Files of the work tree, each with the digest that it had, if it existed.
    pub files: BTreeMap<String, Option<Digest>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Derived {
    Fingerprint(Fingerprint),
    /// By the digest of the [`Obstacle`].
    Obstacle(Digest),
}

/// One finding, and the shelf that holds its file.
#[derive(Clone)]
pub struct Derivation {
    pub derived: Derived,
    measurement: u128,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Stored(Arc<Shelf>),
    /// It has just been made, and the store may be read-only.
    Held(Arc<[u8]>),
}

impl Derivation {
    pub fn new(of: &Name, outcome: &Result<Manifest, Obstacle>) -> Self {
        let bytes = match outcome {
            Ok(manifest) => serde_json::to_vec(manifest),
            Err(obstacle) => serde_json::to_vec(obstacle),
        };
        let bytes = bytes.expect("the store's values serialise");
        let derived = match outcome {
            Ok(manifest) => Derived::Fingerprint(manifest.fingerprint()),
            Err(_) => Derived::Obstacle(Digest::of(&bytes)),
        };
        Self { derived, measurement: of.measurement(), content: Content::Held(bytes.into()) }
    }

    /// A shelf's findings, by [`Name::measurement`].
    pub fn all(shelf: &Arc<Shelf>) -> Result<HashMap<u128, Vec<Self>>> {
        let suffix = format!("_v{VERSION}.json");
        let parse = |name: &String| {
            let (measurement, value) = name.strip_suffix(&suffix)?.split_once('_')?;
            let derived = match value.strip_prefix("none_") {
                Some(digest) => Derived::Obstacle(digest.parse().ok()?),
                None => Derived::Fingerprint(Fingerprint(value.parse().ok()?)),
            };
            let measurement = u128::from_str_radix(measurement, 16).ok()?;
            Some(Self { derived, measurement, content: Content::Stored(shelf.clone()) })
        };
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        for found in
            shelf.backend.list(&shelf.folder(FOLDER)).context(shelf.failed("list"))?.iter().filter_map(parse)
        {
            all.entry(found.measurement).or_default().push(found);
        }
        Ok(all)
    }

    fn path(&self, shelf: &Shelf) -> String {
        let value = match self.derived {
            Derived::Fingerprint(fingerprint) => fingerprint.to_string(),
            Derived::Obstacle(digest) => format!("none_{digest}"),
        };
        shelf.folder(format_args!("{FOLDER}/{:032x}_{value}_v{VERSION}.json", self.measurement))
    }

    fn bytes(&self) -> Loaded<Arc<[u8]>> {
        match &self.content {
            Content::Stored(shelf) => {
                shelf.bytes(&self.path(shelf), "its derived fingerprint").map(Arc::from)
            }
            Content::Held(bytes) => Ok(bytes.clone()),
        }
    }

    pub fn manifest(&self) -> Loaded<Manifest> {
        let manifest = serde_json::from_slice::<Manifest>(&self.bytes()?).ok();
        manifest
            .filter(|manifest| self.derived == Derived::Fingerprint(manifest.fingerprint()))
            .ok_or_else(altered)
    }

    pub fn obstacle(&self) -> Loaded<Obstacle> {
        serde_json::from_slice(&self.bytes()?).map_err(|_| altered())
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.content, Content::Stored(_))
    }

    pub fn is_on(&self, shelf: &Shelf) -> bool {
        matches!(&self.content, Content::Stored(own) if (own.is_local, &own.scope) == (shelf.is_local, &shelf.scope))
    }

    /// Writes it to a shelf, and gives it as it is there.
    pub fn put(&self, shelf: &Arc<Shelf>) -> Loaded<Self> {
        shelf.backend.put(&self.path(shelf), &mut &*self.bytes()?).context(shelf.failed("write to"))?;
        Ok(Self { content: Content::Stored(shelf.clone()), ..self.clone() })
    }

    pub(super) fn delete(&self, shelf: &Shelf) -> Result<()> {
        shelf.backend.delete(&self.path(shelf)).context(shelf.failed("write to"))
    }
}

fn altered() -> Unreadable {
    Unreadable::Damaged("its derived fingerprint is altered".to_owned())
}
