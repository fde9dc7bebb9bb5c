//! How often a spot check misses an edit that moves some jobs and not others. `docs/fleets/backlog.md` quotes these rates.
//!
//! Each trial draws a sweep and ten deferred edits, chooses the jobs, and asks of each edit whether one of the jobs that it
//! moves was chosen. A move is taken to be larger than the noise. `cargo test spot_check_misses -- --nocapture` prints the rates.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const TRIALS: u64 = 300;
const EDITS: usize = 10;
const RUNNERS: [&str; 4] = ["a", "b", "c", "d"];
const LOADS: [i64; 8] = [1, 2, 4, 8, 16, 32, 64, 128];

/// Which of the jobs that an edit reaches it moves.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Moves {
    All,
    OneRunner,
    /// One key, for which the edit changes a command in a way of its own.
    OneKeyVisibly,
    /// Those at or above one load.
    HeavyLoads,
    /// Each with a chance of one in two.
    Half,
    /// One key, for a reason that lies inside a program.
    OneKeyInvisibly,
    /// Those at one load in the middle.
    OneLoad,
}

/// With the largest share of such edits that may be missed.
const KINDS: [(Moves, f64); 7] = [
    (Moves::All, 0.0),
    (Moves::OneRunner, 0.0),
    (Moves::OneKeyVisibly, 0.0),
    (Moves::HeavyLoads, 0.05),
    (Moves::Half, 0.03),
    (Moves::OneKeyInvisibly, 0.65),
    (Moves::OneLoad, 0.75),
];

/// 40 keys of 4 to 8 loads, on four runners.
fn sweep<'k>(rng: &mut Rng, keys: &'k [String]) -> Vec<Candidate<'k>> {
    let mut jobs = Vec::new();
    for curve in keys {
        let (runner, gpus) = (RUNNERS[rng.usize(..RUNNERS.len())], f64::from(1 << rng.u32(..4)));
        let (first, last) = (rng.usize(..3), rng.usize(5..8));
        let job =
            |&load: &i64| Candidate { curve, runner, load, is_timed: true, cost: gpus * (10 + load) as f64 };
        jobs.extend(LOADS[first..=last].iter().map(job));
    }
    jobs
}

#[test]
fn spot_check_misses_only_what_it_cannot_see() {
    let keys = Vec::from_iter((0..40).map(|key| key.to_string()));
    let (mut planted, mut missed, mut shares) = ([0; KINDS.len()], [0; KINDS.len()], [0.0; 2]);
    for seed in 0..TRIALS {
        let rng = &mut Rng::with_seed(seed);
        let (jobs, mut all_needs, mut edits) = (sweep(rng, &keys), Vec::new(), Vec::new());
        for _ in 0..EDITS {
            // An edit reaches every key, or a random quarter of them.
            let (kind, reaches_all) = (rng.usize(..KINDS.len()), rng.bool());
            let reached_keys =
                BTreeSet::from_iter(keys.iter().filter(|_| reaches_all || rng.usize(..4) == 0));
            let reached = Vec::from_iter(
                (0..jobs.len()).filter(|&job| reached_keys.iter().any(|key| *key == jobs[job].curve)),
            );
            let Some(one) = rng.choice(&reached).map(|&job| &jobs[job]) else { continue };
            let load = LOADS[rng.usize(3..6)];
            let moved = BTreeSet::from_iter(reached.iter().copied().filter(|&job| match KINDS[kind].0 {
                Moves::All => true,
                Moves::OneRunner => jobs[job].runner == one.runner,
                Moves::OneKeyVisibly | Moves::OneKeyInvisibly => jobs[job].curve == one.curve,
                Moves::HeavyLoads => jobs[job].load >= one.load,
                Moves::Half => rng.bool(),
                Moves::OneLoad => jobs[job].load == load,
            }));
            let shows = |job: &usize| KINDS[kind].0 == Moves::OneKeyVisibly && moved.contains(job);
            let facets = |job: usize| (job, BTreeSet::from_iter(shows(&job).then(|| "its own".to_owned())));
            all_needs.extend(needs(&jobs, reached.into_iter().map(facets)));
            edits.push((kind, moved));
        }
        let chosen = choose(&jobs, &all_needs);
        assert!(all_needs.iter().all(|need| need.iter().any(|job| chosen.contains(job))), "seed {seed}");
        shares[0] += chosen.len() as f64 / jobs.len() as f64;
        shares[1] += chosen.iter().map(|&job| jobs[job].cost).sum::<f64>()
            / jobs.iter().map(|job| job.cost).sum::<f64>();
        for (kind, moved) in edits {
            planted[kind] += 1;
            missed[kind] += i32::from(!chosen.iter().any(|job| moved.contains(job)));
        }
    }
    let [of_jobs, of_cost] = shares.map(|sum| 100.0 * sum / TRIALS as f64);
    println!("It measures {of_jobs:.1}% of the jobs, at {of_cost:.1}% of their cost.");
    let rates = Vec::from_iter(
        missed.into_iter().zip(planted).map(|(missed, all)| f64::from(missed) / f64::from(all)),
    );
    for (((kind, _), rate), all) in KINDS.into_iter().zip(&rates).zip(planted) {
        println!("{kind:?}: {:.1}% of {all} missed", 100.0 * rate);
    }
    assert!(KINDS.iter().zip(rates).all(|((_, most), rate)| rate <= *most));
}
