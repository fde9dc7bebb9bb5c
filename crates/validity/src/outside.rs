//! Waivers and deferrals of changes outside the workspace, such as a security update of the C library.
//!
//! Git holds neither version of such a file, so nothing is replayed. An entry pins the file's value before and after,
//! and a result is carried if the pins lead from the value that it read to the one that the file has now.

use std::sync::Arc;

use ixbuild_config::changelog::{Entry, Pin};
use ixbuild_core::digest::Digest;
use ixbuild_core::job::Job;
use ixbuild_core::manifest::Difference;
use ixbuild_core::tree::content_id;

use crate::carry::Carried;

/// The pin of a difference, if it is in an outside file.
pub fn pin_of(Difference { entry, was, now }: &Difference) -> Option<Pin> {
    let id = |value: &Option<Arc<str>>| {
        value.as_ref().map_or("none".to_owned(), |own| content_id(Digest::of(&**own), false))
    };
    let is_outside_file = entry.section.is_of_host() && entry.name.starts_with('/');
    is_outside_file.then(|| Pin { path: entry.name.to_string(), before: id(was), after: id(now) })
}

/// The entries that lead from one difference's old value to its new one, oldest first, and what they leave of it.
pub fn follow(entries: &[Entry], job: &Job, mut rest: Pin) -> (Vec<Carried>, Pin) {
    let mut carried = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let Some(cover) = entry.cover.filter(|_| rest.before != rest.after) else { continue };
        let pin = entry.pins.iter().find(|pin| pin.path == rest.path && pin.before == rest.before);
        if let Some(pin) = pin.filter(|_| entry.covers(job, true)) {
            rest.before.clone_from(&pin.after);
            carried.push(Carried::Entry(cover, position));
        }
    }
    (carried, rest)
}

/// The entries that cover all of these differences, if some do.
pub fn cover<'d>(
    entries: &[Entry],
    job: &Job,
    differences: impl IntoIterator<Item = &'d Difference>,
) -> Option<Vec<Carried>> {
    let mut all = indexmap::IndexSet::new();
    for difference in differences {
        let (carried, rest) = follow(entries, job, pin_of(difference)?);
        if rest.before != rest.after {
            return None;
        }
        all.extend(carried);
    }
    Some(Vec::from_iter(all))
}
