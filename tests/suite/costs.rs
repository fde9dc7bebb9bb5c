//! What a plan says that it will cost, and what a budget lets a run catch up.

use crate::lab::{ALL, Lab, MASTER, SETTINGS};

/// Each second of one of its jobs is a GPU-hour.
fn with_gpus() -> Lab {
    let lab = Lab::new();
    lab.write(MASTER, &lab.read(MASTER).replace("  scenarios", "  gpus: 3600\n  scenarios"));
    lab.commit();
    lab
}

#[test]
fn a_cost_is_unknown_a_floor_an_estimate_or_measured() {
    let lab = with_gpus();
    let hours =
        |arguments: &str| lab.ix(&format!("plan {arguments} --format json")).json()["gpu-hours"].clone();
    assert_eq!(lab.planned("", "cost"), "unknown unknown unknown");
    assert!(hours("")["spend"].is_null());
    lab.ix("plan").says("GPU-hours: an unknown number to spend.");
    lab.replace(MASTER, "name: teal", "name: teal\n  duration: 2m");
    assert_eq!(
        (hours("teal")["spend"].as_f64(), hours("teal")["basis"].as_str()),
        (Some(120.0), Some("floor"))
    );
    lab.ix("plan").says("at least 120 to spend (unknown for 2 jobs)");
    lab.runs("red/size1", "red1");
    assert_eq!(lab.planned("", "cost"), "measured estimate floor");
    lab.ix("plan red").says("GPU-hours: about ");
    lab.ix("run teal --max-gpu-hours 100").refuses(
        "
        error: the plan may take 120 GPU-hours, above --max-gpu-hours 100
        hint: narrow the selection, or raise the limit",
    );
}

#[test]
fn catching_up_takes_the_whole_curves_that_have_been_behind_longest_and_fit() {
    let lab = with_gpus();
    lab.append(SETTINGS, "defer-landed: true\n");
    let measured = lab.commit();
    lab.cloned("other").runs("--out ../results", ALL);
    // Without its note of origin, an import has no duration.
    lab.bash("rm ../results/.ixbuild.json").exits(0);
    lab.ix(&format!("import ../results --measured {measured}")).exits(0);
    for script in ["jobs/teal.sh", "jobs/red.sh"] {
        lab.append(script, "env echo\n");
        lab.commit();
    }
    lab.ix("run --catch-up --max-gpu-hours 100").refuses(
        "
        error: --max-gpu-hours cannot be checked: teal/size1 has never run here
        hint: bound such jobs with --timeout",
    );
    for (hours, expected) in [(59, "reuse reuse reuse"), (120, "reuse reuse run"), (180, "run run run")] {
        assert_eq!(
            lab.planned(&format!("--catch-up --timeout 60 --max-gpu-hours {hours}"), "action"),
            expected
        );
    }
    lab.runs("--catch-up --max-jobs 2", "teal1");
    lab.runs("--catch-up --max-jobs 1", "");
    lab.runs("--catch-up --max-jobs 2", "red1 red2");
}
