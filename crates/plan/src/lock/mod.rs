//! Brings the image pins up to date.

#[cfg(feature = "registry")]
pub mod registry;

use std::collections::BTreeMap;

use ixbuild_config::pins::{self, Pins};
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::yaml::Document;

use crate::edit;
use ixbuild_sweep::snapshot::Snapshot;
use ixbuild_validity::Revisions;

#[cfg(feature = "registry")]
use self::registry::digests;

#[cfg(not(feature = "registry"))]
fn digests(_images: &[&str], _logins: &str) -> Result<Vec<Result<String>>> {
    Err(Error::input("this ixbuild cannot ask a registry", "build it with the feature `registry`"))
}

/// An image whose pin is new or has moved.
pub struct PinChange<'a> {
    pub image: &'a str,
    pub digest: String,
    pub was_pinned: bool,
    /// How many jobs the change makes stale.
    pub jobs: usize,
}

pub struct PinUpdate<'a> {
    head: &'a Snapshot<'a>,
    pins: Pins,
    /// How many images were asked for.
    pub images: usize,
    pub changes: Vec<PinChange<'a>>,
    /// The errors of images that could not be resolved. These images keep their pins.
    pub failures: Vec<Error>,
}

impl<'a> PinUpdate<'a> {
    /// Asks the registries for the digests of the named keys' images, or of all images.
    pub fn new(revisions: &'a Revisions<'a>, names: &[String], logins: &str) -> Result<Self> {
        let head = &revisions.head;
        let mut users: BTreeMap<&str, usize> = BTreeMap::new();
        for image in head.default_jobs().into_iter().filter_map(|job| head.job(job).image()) {
            *users.entry(image).or_default() += 1;
        }
        let tag = |job| {
            let image = head.job(job).image();
            image.filter(|image| pins::own_digest(image).is_none() && !image.starts_with(['/', '.']))
        };
        let (jobs, mut images): (Vec<_>, Vec<_>) =
            revisions.named(names)?.into_iter().filter_map(|job| Some((job, tag(job)?))).unzip();
        if head.config.preset.has_own_launchers() {
            head.resolve(&jobs)?;
            jobs.iter()
                .zip(&images)
                .try_for_each(|(&job, image)| head.check_pin(image, head.resolved(job)))?;
        }
        images.sort_unstable();
        images.dedup();

        let mut pins = head.config.pins.clone();
        // A key with an error lists no jobs, and its image must keep its pin.
        let is_whole = names.is_empty() && head.config.keys.iter().all(|key| key.faults.is_empty());
        pins.images.retain(|image, _| !is_whole || users.contains_key(image.as_str()));
        let (mut changes, mut failures) = (Vec::new(), Vec::new());
        for (&image, digest) in images.iter().zip(digests(&images, logins)?) {
            match digest.map(|digest| (pins.images.insert(image.to_owned(), digest.clone()), digest)) {
                Ok((was, digest)) if was.as_ref() == Some(&digest) => {}
                Ok((was, digest)) => {
                    let jobs = users.get(image).copied().unwrap_or(0);
                    changes.push(PinChange { image, digest, was_pinned: was.is_some(), jobs });
                }
                Err(error) => failures.push(error),
            }
        }
        // What a registry says must not leave a file that cannot be read back.
        Pins::read(&Document::parse(pins::PATH, pins.to_text().as_bytes())?)?;
        Ok(Self { head, pins, images: images.len(), changes, failures })
    }

    pub fn write(&self) -> Result<()> {
        if self.pins == self.head.config.pins {
            return Ok(());
        }
        let file = self.head.tree.folder().join(pins::PATH);
        std::fs::create_dir_all(file.parent().expect("it lies in configs/"))
            .context(|| format!("cannot write {}", pins::PATH))?;
        edit::write(&file, &self.pins.to_text())
    }
}
