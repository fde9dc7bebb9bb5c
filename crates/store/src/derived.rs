//! What this release has made of results with an older fingerprint version.
//!
//! Records never change, so each finding is a file of its own in `derived/`. Its name holds the measurement and
//! the new fingerprint, so that a plan still needs only listings.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::manifest::{Fingerprint, Manifest, VERSION};
use serde::{Deserialize, Serialize};

use super::{Loaded, Namespace, RecordName, Unreadable};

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

/// One finding, and the namespace that holds its file.
#[derive(Clone)]
pub struct Derivation {
    pub derived: Derived,
    measurement: u128,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Stored(Arc<Namespace>),
    /// It has just been made, and the store may be read-only.
    Held(Arc<[u8]>),
}

impl Derivation {
    pub fn new(of: &RecordName, outcome: &Result<Manifest, Obstacle>) -> Self {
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

    /// A namespace's findings, by [`RecordName::measurement`].
    pub fn all(namespace: &Arc<Namespace>) -> Result<HashMap<u128, Vec<Self>>> {
        let suffix = format!("_v{VERSION}.json");
        let parse = |name: &String| {
            let (measurement, value) = name.strip_suffix(&suffix)?.split_once('_')?;
            let derived = match value.strip_prefix("none_") {
                Some(digest) => Derived::Obstacle(digest.parse().ok()?),
                None => Derived::Fingerprint(Fingerprint(value.parse().ok()?)),
            };
            let measurement = u128::from_str_radix(measurement, 16).ok()?;
            Some(Self { derived, measurement, content: Content::Stored(namespace.clone()) })
        };
        let mut all: HashMap<_, Vec<_>> = HashMap::new();
        for found in namespace.names_in(FOLDER)?.iter().filter_map(parse) {
            all.entry(found.measurement).or_default().push(found);
        }
        Ok(all)
    }

    fn path(&self, namespace: &Namespace) -> String {
        let value = match self.derived {
            Derived::Fingerprint(fingerprint) => fingerprint.to_string(),
            Derived::Obstacle(digest) => format!("none_{digest}"),
        };
        namespace.folder(format_args!("{FOLDER}/{:032x}_{value}_v{VERSION}.json", self.measurement))
    }

    fn bytes(&self) -> Loaded<Arc<[u8]>> {
        match &self.content {
            Content::Stored(namespace) => {
                namespace.bytes(&self.path(namespace), "its derived fingerprint").map(Arc::from)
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

    pub fn is_on(&self, namespace: &Namespace) -> bool {
        let Content::Stored(holder) = &self.content else { return false };
        (holder.is_local, &holder.scope) == (namespace.is_local, &namespace.scope)
    }

    /// Writes it to a namespace, and gives it as it is there.
    pub fn put(&self, namespace: &Arc<Namespace>) -> Loaded<Self> {
        namespace.write(&self.path(namespace), &*self.bytes()?)?;
        Ok(Self { content: Content::Stored(namespace.clone()), ..self.clone() })
    }

    pub(super) fn delete(&self, namespace: &Namespace) -> Result<()> {
        namespace.remove(&self.path(namespace))
    }
}

fn altered() -> Unreadable {
    Unreadable::Damaged("its derived fingerprint is altered".to_owned())
}
