//! `ixbuild lock`.

use std::collections::BTreeMap;
use std::io::Write;

use clap::Args;

use super::output::{self, cell};
use super::{Done, Session};
use crate::config::pins;
use crate::error::{Context, Error};
use crate::text::count;
use crate::yaml::Document;
use crate::{edit, registry};

/// Pin each image tag to the digest that its registry gives now
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild lock --dry-run
  ixbuild lock 'dsr1-*'

IXBUILD_REGISTRY_LOGINS holds logins for private images, as in 'host=user:password host2=...'.")]
pub struct Lock {
    /// Pin only the images of these keys
    #[arg(value_name = "KEY|GLOB")]
    names: Vec<String>,
    /// Say what would go stale, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Lock {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let span = session.span(None, None)?;
        let head = &span.head;
        let mut users: BTreeMap<&str, usize> = BTreeMap::new();
        head.default_jobs()
            .into_iter()
            .filter_map(|job| head.job(job).image())
            .for_each(|image| *users.entry(image).or_default() += 1);
        let mut images: Vec<_> =
            span.named(&self.names)?.into_iter().filter_map(|job| head.job(job).image()).collect();
        images.retain(|image| pins::own_digest(image).is_none() && !image.starts_with(['/', '.']));
        images.sort_unstable();
        images.dedup();

        let mut pins = head.config.pins.clone();
        // A key with an error lists no jobs, and its image must keep its pin.
        let is_whole = self.names.is_empty() && head.config.keys.iter().all(|key| key.faults.is_empty());
        pins.images.retain(|image, _| !is_whole || users.contains_key(image.as_str()));
        let (mut rows, mut stale, mut failed) = (Vec::new(), 0, false);
        for (&image, digest) in images
            .iter()
            .zip(registry::digests(&images, session.variable("IXBUILD_REGISTRY_LOGINS").unwrap_or_default())?)
        {
            let Ok(digest) = digest.inspect_err(super::report) else {
                failed = true;
                continue;
            };
            let was = pins.images.insert(image.to_owned(), digest.clone());
            if was.as_ref() != Some(&digest) {
                let jobs = users.get(image).copied().unwrap_or(0);
                stale += jobs;
                rows.push(vec![
                    if was.is_some() { "moved" } else { "pinned" }.to_owned(),
                    cell(image),
                    cell(crate::text::clip(&digest, 20)),
                    count(jobs, "job"),
                ]);
            }
        }
        let text = pins.to_text();
        // What a registry says must not leave a file that cannot be read back.
        pins::Pins::read(&Document::parse(pins::PATH, text.as_bytes()).map_err(Error::from)?)
            .map_err(Error::from)?;
        writeln!(
            out,
            "{} {} stale: {} of {} changed.",
            count(stale, "job"),
            if self.dry_run { "would go" } else { "will be" },
            rows.len(),
            count(images.len(), "pin")
        )?;
        output::table(out, rows)?;
        if !self.dry_run && pins != head.config.pins {
            let file = head.tree.folder().join(pins::PATH);
            std::fs::create_dir_all(file.parent().expect("it lies in configs/"))
                .context(|| format!("cannot write {}", pins::PATH))?;
            edit::write(&file, &text)?;
        }
        Ok(failed.into())
    }
}
