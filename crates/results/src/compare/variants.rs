//! Sets the variants of one commit side by side: the values of a parameter, or keys.

use indexmap::{IndexMap, IndexSet};
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, digest_of, text_of};
use ixbuild_core::rows::flat;
use ixbuild_core::text::some_of;
use ixbuild_sweep::snapshot::{JobRef, Snapshot};

/// What `--by` takes for keys.
pub const KEY: &str = "key";

/// The jobs that have one value, each with its counterpart at the first value.
pub struct Variant {
    pub name: String,
    /// The counterpart comes first.
    pub jobs: Vec<[JobRef; 2]>,
}

pub struct Variants {
    /// The name of the first value, which the others are held against.
    pub baseline: String,
    pub others: Vec<Variant>,
    /// The jobs that have no counterpart.
    pub unmatched: Vec<JobRef>,
}

/// Groups jobs by their value of `by`. If that varies within a key, counterparts are of one key and agree on all other
/// parameters. If it only varies between keys, they have the same point, which is the part of an id after the key.
pub fn of(head: &Snapshot, jobs: &[JobRef], by: &str) -> Result<Variants> {
    let value = |job: &Job| match flat(&job.params).get(by) {
        _ if by == KEY => Some(job.key.to_string()),
        value => Some(text_of(value?).into_owned()),
    };
    let valued =
        Vec::from_iter(jobs.iter().filter_map(|&job| Some((job, head.job(job), value(head.job(job))?))));
    let values = IndexSet::<_>::from_iter(valued.iter().map(|(.., value)| value));
    if values.len() < 2 {
        return Err(nothing_varies(head, jobs, by));
    }
    let varies_within_keys =
        valued.windows(2).any(|two| two[0].1.key == two[1].1.key && two[0].2 != two[1].2);
    let place = |job: &Job| match varies_within_keys {
        true => format!("{} {} {}", job.kind, job.key, digest_of(&flat(&job.params), &[by])),
        false => format!("{} {}", job.kind, job.id.point()),
    };
    let mut firsts = IndexMap::new();
    for (reference, job, _) in valued.iter().filter(|(.., value)| value == values[0]) {
        if let Some(other) = firsts.insert(place(job), *reference) {
            let message = format!("{} and {} both have {by} {}", head.job(other).id, job.id, values[0]);
            return Err(Error::input(message, "name the keys to compare, or use `--by key`"));
        }
    }
    let name = |value: &String| if by == KEY { value.clone() } else { format!("{by} {value}") };
    let (mut others, mut unmatched) =
        (IndexMap::<_, Vec<_>>::new(), IndexSet::<_>::from_iter(jobs.iter().copied()));
    for (reference, job, value) in valued.iter().filter(|(.., value)| value != values[0]) {
        if let Some(&first) = firsts.get(&place(job)) {
            others.entry(value).or_default().push([first, *reference]);
            unmatched.swap_remove(&first);
            unmatched.swap_remove(reference);
        }
    }
    if others.is_empty() {
        let message = format!("no job has a counterpart with {}", name(values[0]));
        let hint = if varies_within_keys {
            "two jobs of a key must differ in nothing else"
        } else {
            "the keys need the same points"
        };
        return Err(Error::input(message, hint));
    }
    unmatched.sort();
    let others = others.into_iter().map(|(value, jobs)| Variant { name: name(value), jobs }).collect();
    Ok(Variants { baseline: name(values[0]), others, unmatched: unmatched.into_iter().collect() })
}

fn nothing_varies(head: &Snapshot, jobs: &[JobRef], by: &str) -> Error {
    let mut values = IndexMap::<_, IndexSet<_>>::new();
    for job in jobs.iter().map(|&job| head.job(job)) {
        values.entry(KEY.to_owned()).or_default().insert(job.key.to_string());
        for (name, value) in flat(&job.params) {
            values.entry(name).or_default().insert(text_of(&value).into_owned());
        }
    }
    let varying =
        Vec::from_iter(values.iter().filter(|(_, all)| all.len() > 1).map(|(name, _)| name.as_str()));
    let hint = match varying.is_empty() {
        true => "select more than one job".to_owned(),
        false => format!("they differ in {}", some_of(&varying, 12)),
    };
    Diagnostic::new(format!("the selected jobs do not differ in `{by}`")).suggest(by, varying, &hint).into()
}
