//! The verdict on a change: its three outcomes, its base, measuring in pairs, and history.

use serde_json::{Value, json};

use crate::lab::{ALL, LOG, Lab, MASTER, SETTINGS};

pub const FIVE: &str = "repeat: 5\nmetrics:\n  ms: { path: runs.0.ms, better: lower, tolerance: 5% }\n";

pub fn timed(settings: &str) -> Lab {
    let lab = Lab::new();
    // The scripts of these tests keep count in files outside, which the tests reset.
    lab.append(SETTINGS, &format!("ignore: ['~/ran', '~/order', '~/speed']\n{settings}"));
    lab
}

/// Has each run of `teal` report the next of these times.
fn set_times(lab: &Lab, times: &str) {
    let script = r#"echo teal1 >>"$OUTSIDE/ran"; echo "{\"runs\": [{\"ms\": ${times[$(wc -l <"$OUTSIDE/ran") - 1]}}]}" >result.json"#;
    lab.write("jobs/teal.sh", &format!("times=({times})\n{script}\n"));
}

pub fn measure(lab: &Lab, times: &str) {
    set_times(lab, times);
    lab.runs("teal", &vec!["teal1"; times.split(' ').count()].join(" "));
}

#[test]
fn a_change_is_worse_inconclusive_or_not_worse() {
    let lab = timed(FIVE);
    measure(&lab, "100 101 99 100 102");
    lab.commit();
    for (times, code, headline) in [
        ("99 101 100 102 160", 0, "Not worse at 1 point. Noise could hide a move of up to 6.1%."),
        ("104 104 104 104 104", 0, "Not worse at 1 point. Noise could hide a move of up to"),
        ("70 71 69 70 100", 0, "Not worse: teal takes 30% less time."),
        ("85 140 115 95 130", 3, "Inconclusive: teal may be 15% slower."),
        ("60 80 100 120 140", 3, "Inconclusive: teal is too noisy to judge."),
        ("300 302 304 900 950", 1, "Worse: teal is 204% slower."),
        ("130 131 129 132 100", 1, "Worse: teal is 30% slower."),
    ] {
        measure(&lab, times);
        lab.ix("compare teal --check").exits(code).starts(headline);
        assert_eq!(lab.ix("compare teal --format json").exits(0).json()["passed"], code == 0);
    }
    lab.ix("compare teal").exits(0).says("130 [100, 132]").says("+30.0%");
    lab.ix("compare teal --format markdown")
        .exits(0)
        .starts("## Worse: teal is 30% slower")
        .says("| teal/size1 | ms |");
    lab.ix("report teal --out ../page.html").exits(0);
    assert!(lab.read("../page.html").contains(">Worse: teal is 30% slower.</p>"));
}

#[test]
fn one_tick_of_a_coarse_timer_is_inconclusive() {
    let lab = timed(FIVE);
    measure(&lab, "10 10 10 10 11");
    lab.commit();
    measure(&lab, "10 11 11 11 11");
    lab.ix("compare teal --check").exits(3).starts("Inconclusive: teal may be 10% slower.");
}

/// All jobs are measured on main, and then a branch starts.
fn branched(settings: &str) -> Lab {
    let lab = timed(settings);
    lab.commit();
    lab.runs("", ALL);
    lab.git("switch -qc topic");
    lab
}

#[test]
fn the_verdict_names_benchmarks_and_stays_whatever_a_report_plots() {
    let lab = Lab::new();
    lab.replace("jobs/lib.sh", "{\\\"speed", "{\\\"peak_mb\\\": 3, \\\"speed");
    lab.commit();
    lab.runs("", ALL);
    lab.replace("jobs/red.sh", "10", "5");
    lab.runs("", "red1 red2");
    let headline = "Worse: speed of red is 50% lower at both points.";
    lab.ix("compare --check").exits(1).starts(headline);
    lab.ix("report --y peak_mb --out ../page.html").exits(0);
    assert!(lab.read("../page.html").contains(headline));
}

#[test]
fn a_slowdown_that_is_meant_passes_and_is_still_shown() {
    let lab = branched("");
    lab.replace("jobs/lib.sh", "SIZE * $1", "SIZE * $1 / 2");
    lab.entry("red, teal", "");
    lab.runs("", ALL);
    lab.write("../event.json", r#"{"pull_request": {"labels": [{"name": "bug"}, {"name": "slower-ok"}]}}"#);
    let both = "Accepted: speed of teal is 57% lower; speed of red is 50% lower at both points.";
    lab.with("GITHUB_EVENT_PATH", lab.outside("event.json")).ix("compare --check").exits(0).starts(both);
    lab.with("CI_MERGE_REQUEST_LABELS", "bug,slower-ok").ix("compare --check").exits(0).starts(both);
    lab.replace(LOG, "[red, teal],", "[red, teal], slower: true,");
    lab.runs("", "");
    lab.ix("compare --check").exits(0).starts(both);
    lab.replace(LOG, "[red, teal], slower", "[red], slower");
    lab.ix("compare --check").exits(1).starts("Worse: speed of teal is 57% lower. Accepted: speed of red");
    lab.append("jobs/red.sh", "exit 3\n");
    lab.ix("run red").exits(1);
    lab.ix("compare red --check").exits(1);
}

#[test]
fn a_failed_job_reads_as_failed_everywhere() {
    let lab = branched("");
    lab.append("jobs/teal.sh", "exit 3\n");
    lab.ix("run").exits(1);
    lab.ix("compare --check").exits(1).starts("Worse: teal failed (exit 3).").omits("--undeclared");
    lab.ix("compare --format markdown").exits(0).starts("## Worse: teal failed (exit 3)");
    lab.ix("export --out ../out").exits(1).says("teal/size1: it failed (exit 3)");
    lab.ix("history teal").exits(0).says("teal/size1 failed (exit 3) with today's inputs.");
    assert_eq!(lab.jobs("teal")[0]["reasons"][0], "its last attempt failed (exit 3)");
    lab.ix("report --out ../page.html").exits(0);
    assert!(lab.read("../page.html").contains("<td>failed<td>it failed (exit 3)"));
}

#[test]
fn a_broken_process_fails_the_check_and_a_removed_job_is_named() {
    let lab = timed("process: { command: bash sum.sh }\n");
    lab.write("sum.sh", "true\n");
    lab.commit();
    lab.ix("run").exits(0);
    lab.write("sum.sh", "false\n");
    lab.replace(MASTER, "1, 2", "1");
    lab.ix("compare --check").exits(1).says("red has no result").says("so not compared: red/size2");
    lab.ix("run").exits(1);
    lab.ix("compare teal --check").exits(1).starts("Worse: teal failed in `process` (exit 1).");
}

#[test]
fn a_side_with_no_result_fails_the_check_and_the_base_can_be_measured() {
    let lab = timed("");
    lab.replace("jobs/teal.sh", "7", "8");
    lab.ix("compare teal --check").exits(1).starts("Worse: teal has no result.").says("--undeclared");
    lab.append(SETTINGS, "repeat: 2\n");
    lab.runs("teal", "teal1 teal1");
    lab.ix("compare teal --check").exits(1).starts("Worse: teal has no result on the base.");
    lab.ix("compare teal --check --measure-base").exits(0).starts("Not worse: speed of teal is 14% higher.");
    assert_eq!(lab.ran(), "teal1 teal1");
    lab.replace(MASTER, "[1]", "[1, 2]");
    lab.runs("teal", "teal2 teal2");
    lab.ix("compare teal --check --measure-base").exits(0).says("new:");
    assert_eq!(lab.ran(), "");
}

#[test]
fn a_check_that_could_not_fail_does_not_pass() {
    for (settings, code, message) in [
        ("", 3, "no metric says which way is better"),
        ("metrics: { widgest: { better: lower } }\n", 2, "did you mean `widgets`"),
        (
            "metrics: { widgets: { better: lower }, ms: { path: typo } }\n",
            2,
            "no result has a number named `ms`",
        ),
    ] {
        let lab = timed(settings);
        lab.replace("jobs/lib.sh", "speed", "widgets");
        lab.commit();
        lab.replace("jobs/teal.sh", "7", "1");
        lab.runs("", ALL);
        lab.ix("compare --check --measure-base").exits(code).says(message);
    }
}

/// `teal` reports a speed that lies outside git, and that ixbuild does not see.
fn with_a_driver() -> Lab {
    let lab = timed("");
    lab.write("../speed", "100");
    lab.write("jobs/teal.sh", "source jobs/lib.sh\nreport $(<\"$OUTSIDE/speed\")\n");
    lab.commit();
    lab.runs("", ALL);
    lab.git("switch -qc topic");
    lab
}

#[test]
fn after_a_refresh_the_base_is_the_last_result_from_before() {
    let lab = with_a_driver();
    lab.write("../speed", "50");
    lab.entry("teal", "rerun: true,");
    lab.commit();
    lab.ix("compare --check").exits(1).starts("Worse: teal has no result.");
    lab.ix("compare --check --measure").exits(1).starts("Worse: speed of teal is 50% lower.");
    assert_eq!(lab.ran(), "teal1");
    lab.git("switch -qc more");
    lab.append("jobs/teal.sh", "sleep 0\n");
    lab.commit();
    lab.ix("compare --check --measure").exits(1).starts("Worse: speed of teal is 50% lower.");
    lab.git("switch -q main && git merge -q topic");
    lab.ix("compare --check --since HEAD~1").exits(1).says("its last result from before this: a refresh");
    lab.ix("compare --check").exits(0).starts("Nothing to compare: the change affects no benchmark.");
}

#[test]
fn a_change_outside_git_is_compared_once_and_not_blamed_on_later_branches() {
    let lab = Lab::new();
    lab.write(".gitignore", "model\n");
    lab.write("model", "100");
    lab.write("jobs/teal.sh", "source jobs/lib.sh\nreport $(cat model)\n");
    lab.commit();
    lab.runs("", ALL);
    lab.write("model", "50");
    lab.ix("compare --check").exits(3).says("teal/size1: it has not been measured since model changed.");
    lab.runs("", "teal1");
    lab.ix("compare --check").exits(1).starts("Worse: speed of teal is 50% lower.");
    lab.git("switch -qc later");
    lab.commit();
    lab.ix("compare --check").exits(0);
}

#[test]
fn a_result_that_was_forced_away_is_neither_sample_nor_noise() {
    let lab = with_a_driver();
    lab.write("../speed", "2000");
    lab.runs("teal --force", "teal1");
    lab.append(SETTINGS, "repeat: 2\n");
    lab.runs("teal", "teal1");
    lab.ix("export teal --out ../out").exits(0);
    assert_eq!(lab.json("../out/results.json")["points"][0]["metrics"][0]["low"], 2000.0);
}

#[test]
fn points_that_differ_in_one_parameter_or_only_in_their_key_are_compared() {
    for (master, code, headline) in [
        (
            "red: { name: red, scenarios: { matrix: [{ size: [1, 2], gain: 5 }] } }",
            1,
            "Worse: speed of red is 50% lower at both points.",
        ),
        (
            "red: { name: red, scenarios: { matrix: [{ size: [1, 2], gain: 10, extra: on }] } }",
            0,
            "Not worse at 2 points.",
        ),
        (
            "red: { name: red, scenarios: { matrix: [{ size: [3, 4], gain: 5 }] } }",
            3,
            "Inconclusive: red could not be judged at both points.",
        ),
        (
            "pink: { name: red, scenarios: { matrix: [{ size: [1, 2], gain: 10 }] } }",
            0,
            "Nothing to compare: the change affects no benchmark.",
        ),
        (
            "red: { name: red, scenarios: { matrix: [{ size: [1, 2], gain: [10, 5] }] } }",
            0,
            "Nothing to compare: 2 new points.",
        ),
    ] {
        let lab = Lab::new();
        lab.write(MASTER, "red: { name: red, scenarios: { matrix: [{ size: [1, 2], gain: 10 }] } }");
        lab.replace("jobs/red.sh", "10", "$GAIN");
        lab.commit();
        lab.ix("run").exits(0);
        lab.write(MASTER, master);
        lab.ix("run").exits(0);
        lab.ix("compare --check").exits(code).starts(headline);
    }
}

#[test]
fn a_commit_with_no_settings_gets_todays() {
    let lab = Lab::new();
    lab.git("rm -rq --cached configs perf-changelog.yaml && git commit -qm 'Before the sweep'");
    lab.git("switch -qc topic");
    lab.replace("jobs/teal.sh", "7", "3");
    lab.git("commit -qam Slower");
    lab.ix("compare --measure --check").exits(1).starts("Worse: speed of teal is 57% lower.");
    lab.ran();
    lab.runs("teal --head main", "");
}

#[test]
fn analysis_alone_clears_no_job_whose_reads_are_observed() {
    let lab = Lab::new();
    lab.write("lib/gain", "8");
    lab.write(
        "jobs/teal.sh",
        "source jobs/lib.sh\nreport $(perl -e 'open F, reverse(\"niag/bil\") . \"\"; print <F>')\n",
    );
    lab.commit();
    lab.write("lib/gain", "4");
    lab.ix("compare --check")
        .exits(3)
        .says("it has no result to say whether it reads the files that changed");
    lab.ix("compare --check --measure").exits(1).starts("Worse: speed of teal is 50% lower.");
    assert_eq!(lab.ran().matches("red").count(), 2);
}

/// `teal` costs this much, on a machine that gets 2% slower with each sample. `jitter` is bash for a further percentage.
fn drifting(lab: &Lab, side: &str, cost: u32, jitter: &str) {
    let time = format!("$(({cost} * (100 + 2 * n + {jitter})))");
    let script = format!(
        "echo {side} >>\"$OUTSIDE/order\"; n=$(wc -l <\"$OUTSIDE/order\")\necho \"{{\\\"ms\\\": {time}}}\" >result.json\n"
    );
    lab.write("jobs/teal.sh", &script);
}

fn order(lab: &Lab) -> String {
    let order = lab.read("../order").replace('\n', "");
    lab.write("../order", "");
    order
}

#[test]
fn pairs_see_through_drift_and_end_when_the_point_is_decided() {
    let lab = timed("");
    drifting(&lab, "b", 100, "0");
    lab.commit();
    for (cost, code, headline) in [(100, 0, "Not worse at 1 point."), (140, 1, "Worse: teal is 40% slower.")]
    {
        drifting(&lab, "h", cost, "0");
        lab.ix("compare teal --measure --check").exits(code).starts(headline).says("in 4 pairs");
        assert_eq!(order(&lab), "bhhbbhhb");
        lab.ix("compare teal --check").exits(code).starts(headline);
        lab.runs("teal", "");
    }
    drifting(&lab, "h", 112, "n * n * n % 31 - 15");
    lab.ix("compare teal --measure --check").exits(1);
    assert!(order(&lab).len() > 12);
}

#[test]
fn a_sample_that_fails_in_a_pair_fails_the_check() {
    let lab = Lab::new();
    drifting(&lab, "b", 100, "0");
    lab.commit();
    drifting(&lab, "h", 100, "0");
    lab.append("jobs/teal.sh", "((n < 5))\n");
    lab.ix("compare teal --measure --check").exits(1).starts("Worse: teal failed (exit 1).");
    assert_eq!(order(&lab), "bhhbbh");
}

#[test]
fn a_rebuild_with_the_same_bytes_gets_no_pairs() {
    let lab = timed("build: { command: grep -v '#' source >built, outputs: [built] }\n");
    lab.write("source", "code\n");
    lab.commit();
    lab.runs("", ALL);
    lab.append("source", "# A remark.\n");
    lab.ix("compare --measure --check")
        .exits(0)
        .starts("Nothing to compare: the change affects no benchmark.");
    assert_eq!(lab.ran(), "");
}

#[test]
fn on_a_fleet_only_points_in_doubt_get_pairs_and_only_within_the_budget() {
    let lab = Lab::new().with("RUNNER_NAME", "rig_0");
    lab.write("configs/runners.yaml", "labels: { rig: [rig_0] }\n");
    lab.replace(MASTER, "name: red", "name: red\n  runner: rig\n  gpus: 3600000");
    lab.commit();
    lab.replace("jobs/red.sh", "10", "$((SIZE == 1 ? 10 : 5))");
    lab.runs("red", "red1 red2");
    lab.runs("red --head HEAD", "red2");
    lab.ix("compare red --measure --check --max-gpu-hours 0.001").exits(1).says("No more pairs were taken");
    assert_eq!(lab.ran(), "");
    lab.ix("compare red --measure --check").exits(1).starts("Worse: speed of red is 50% lower.");
    assert!(lab.ran().split(' ').all(|job| job == "red2"));
    lab.ix("compare red --measure --check").exits(1);
    assert_eq!(lab.ran(), "");
}

#[test]
fn history_follows_the_branch_and_credits_steps_to_the_commits_that_made_them() {
    let lab = timed(FIVE);
    let commit = |subject: &str, times| {
        set_times(&lab, times);
        lab.git(&format!("commit -qam '{subject}'"));
    };
    commit("First", "100 101 99 100 102");
    commit("Noise", "101 102 99 101 103");
    commit("Slower", "150 151 149 150 152");
    lab.append("jobs/teal.sh", "# A remark.\n");
    lab.git("commit -qam Remark");
    lab.git("switch -qc other");
    commit("Elsewhere", "1 1 1 1 1");
    for revision in ["main", "other", "main~3", "main~2"] {
        lab.runs(&format!("teal --head {revision}"), "teal1 teal1 teal1 teal1 teal1");
    }
    lab.git("switch -q main");
    let entries = lab.ix("history teal --format json").exits(0).json()["timelines"][0]["entries"].take();
    let found = entries.as_array().unwrap().iter().map(|own| {
        json!([
            own["subject"],
            own["value"],
            own["change"]["verdict"],
            own["changed-by"][0]["subject"],
            own["changed-by"][1]
        ])
    });
    assert_eq!(
        found.collect::<Value>(),
        json!([
            ["First", 100.0, null, null, null],
            ["Noise", 101.0, "within-noise", null, null],
            ["Remark", 150.0, "worse", "Slower", null]
        ])
    );
    lab.ix("history teal/size1 --last 2").exits(0).says("worse  Slower").omits("First").omits("Remark");
    lab.ix("history teal --metric mss").exits(2).says("did you mean `ms`");
    lab.ix("report --out ../page.html").exits(0);
    assert!(lab.read("../page.html").contains("<th>Largest step"));
}

#[test]
fn a_result_from_a_squashed_branch_is_credited_to_the_commit_that_landed_it() {
    let lab = branched("");
    lab.replace("jobs/teal.sh", "7", "3");
    lab.commit();
    lab.runs("", "teal1");
    lab.git("switch -q main && git commit -q --allow-empty -m Between && git merge -q --squash topic && git commit -qm Landed");
    lab.ix("history teal").exits(0).says("worse  Landed");
}
