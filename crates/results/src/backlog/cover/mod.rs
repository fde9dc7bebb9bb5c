//! Picks few and cheap jobs that between them meet every need of a spot check. This is weighted set cover, solved greedily.

#[cfg(test)]
mod simulation;

use std::collections::{BTreeSet, HashMap};

/// What the choice knows of a job. Jobs are numbered in the order of their configs.
pub struct Candidate<'a> {
    pub curve: &'a str,
    pub runner: &'a str,
    pub load: i64,
    /// It measures speed, and is no eval.
    pub is_timed: bool,
    pub cost: f64,
}

/// What a spot check of one change needs, given its jobs with their [facets](super::facets). Each need is a list of jobs, of
/// which any one will do.
pub fn needs(
    jobs: &[Candidate],
    reached: impl Iterator<Item = (usize, BTreeSet<String>)>,
) -> BTreeSet<Vec<usize>> {
    let mut classes = HashMap::<_, Vec<usize>>::new();
    for (job, facets) in reached {
        for facet in facets.into_iter().map(Some).chain([None]) {
            classes.entry((jobs[job].runner, facet)).or_default().push(job);
        }
    }
    // An eval cannot show what an edit does to speed.
    for class in classes.values_mut().filter(|class| class.iter().any(|&job| jobs[job].is_timed)) {
        class.retain(|&job| jobs[job].is_timed);
    }
    classes.values().flat_map(|class| light_and_heavy(jobs, class)).collect()
}

/// Of jobs that meet an edit in the same way: those of which one must be measured at a light load, and at a heavy one.
///
/// A light one is the first point of its curve, and a heavy one the last. Where loads are equal, the configs' order decides.
fn light_and_heavy(jobs: &[Candidate], class: &[usize]) -> Vec<Vec<usize>> {
    let mut sorted = class.to_vec();
    sorted.sort_by_key(|&job| (jobs[job].load, job));
    let mut ends = HashMap::<&str, [usize; 2]>::new();
    sorted.iter().for_each(|&job| ends.entry(jobs[job].curve).or_insert([job; 2])[1] = job);
    let (lower, upper) = sorted.split_at(sorted.len() / 2);
    let at_end = |half: &[usize], end: usize| {
        Vec::from_iter(half.iter().copied().filter(|&job| ends[jobs[job].curve][end] == job))
    };
    let (light, mut heavy) = (at_end(lower, 0), at_end(upper, 1));
    // The only point of a curve is not heavy, if there are real curves.
    let is_of_a_curve = |job: &usize| ends[jobs[*job].curve][0] != *job;
    if heavy.iter().any(is_of_a_curve) {
        heavy.retain(is_of_a_curve);
    }
    [light, heavy].into_iter().filter(|need| !need.is_empty()).collect()
}

/// Jobs that meet all of these needs, most useful first.
pub fn choose(jobs: &[Candidate], needs: &[Vec<usize>]) -> Vec<usize> {
    let mut open = Vec::from_iter(BTreeSet::from_iter(needs.iter().map(Vec::as_slice)));
    let (all, mut chosen) = (open.clone(), Vec::new());
    loop {
        let mut gains = vec![0.0; jobs.len()];
        // A need that few jobs can meet weighs more, since those jobs will have to run and may meet others too.
        open.iter().for_each(|need| need.iter().for_each(|&job| gains[job] += 1.0 / need.len() as f64));
        let worth = |job: &usize| gains[*job] / jobs[*job].cost;
        let useful = (0..jobs.len()).rev().filter(|&job| gains[job] > 0.0);
        let Some(best) = useful.max_by(|one, other| worth(one).total_cmp(&worth(other))) else { break };
        open.retain(|need| !need.contains(&best));
        chosen.push(best);
    }
    // Later choices may have made an earlier one needless.
    let mut dearest_first = chosen.clone();
    dearest_first.sort_by(|one, other| jobs[*other].cost.total_cmp(&jobs[*one].cost));
    for job in dearest_first {
        let has_other = |need: &&[usize]| need.iter().any(|other| *other != job && chosen.contains(other));
        if all.iter().filter(|need| need.contains(&job)).all(has_other) {
            chosen.retain(|&other| other != job);
        }
    }
    chosen
}
