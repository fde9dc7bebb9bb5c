//! What results are behind by, and the cheap ways to settle it.

use crate::lab::{LOG, Lab, MASTER, SETTINGS, key};

/// `red` at five sizes and `teal` at one, all measured on main.
fn measured() -> Lab {
    let lab = Lab::new();
    lab.write(MASTER, &(key("red", "1, 2, 3, 4, 5") + &key("teal", "1")));
    lab.append(SETTINGS, "defer-landed: true\nmetrics: { speed: { better: lower } }\n");
    lab.commit();
    lab.runs("", "red1 red2 red3 red4 red5 teal1");
    lab
}

/// Lands a line at the end of the library, and gives the commit's short hash.
fn land(lab: &Lab, line: &str) -> String {
    lab.append("jobs/lib.sh", &format!("{line}\n"));
    lab.commit()[..9].to_owned()
}

/// Makes the jobs for which a condition holds twice as slow, in a way that analysis cannot see.
fn slow_where(condition: &str) -> String {
    format!(
        "awk 'BEGIN {{ s = ENVIRON[\"SIZE\"]; exit !({condition}) }}' && trap 'sed -i s/[0-9]/2\\&/ result.json' EXIT; true"
    )
}

fn behind_by(lab: &Lab, job: &str) -> Vec<String> {
    let plan: serde_json::Value =
        serde_json::from_str(&lab.ix(&format!("plan {job} --format json")).exits(0).out).unwrap();
    let (commits, is_behind) = (plan["jobs"][0]["behind-by"].as_array().unwrap(), &plan["jobs"][0]["behind"]);
    assert_eq!((&plan["jobs"][0]["action"], is_behind), (&"reuse".into(), &(!commits.is_empty()).into()));
    commits.iter().map(|commit| commit.as_str().unwrap()[..9].to_owned()).collect()
}

#[test]
fn the_backlog_names_each_commit_with_its_edit_and_only_the_jobs_that_meet_it() {
    let lab = measured();
    let both = land(&lab, "uname -s");
    land(&lab, "unused() { id; }");
    let red = land(&lab, "if [[ $NAME == red ]]; then sync; fi");
    assert_eq!(
        [behind_by(&lab, "red"), behind_by(&lab, "teal")],
        [vec![both.clone(), red.clone()], vec![both.clone()]]
    );
    let date = lab.git("log -1 --format=%cs");
    assert_eq!(
        lab.ix("plan --behind").exits(0).out,
        format!(
            "{both} {date} Change\n  6 jobs of red, teal\n  now runs uname -s\n{red} {date} Change\n  5 jobs of red\n  now runs sync\n\n\
            6 jobs are behind, by 2 changes. `ixbuild plan --spot-check` shows the few that could speak for the rest.\n"
        )
    );
    lab.ix("plan --behind --format markdown").says("now runs sync");
    lab.ix("report --out ../report.html").exits(0);
    assert!(lab.read("../report.html").contains("now runs sync"));
}

#[test]
fn landed_commits_are_waived_in_any_order_and_for_the_named_keys_alone() {
    let lab = measured();
    let [first, second] = ["uname", "id"].map(|line| land(&lab, line));
    lab.git("switch -qc waive");
    lab.ix(&format!("changelog add -m Neutral --perf-neutral --commit {second}")).exits(0);
    lab.ix("check --base main").exits(0).says(&format!("waives the landed commit {second}")).says("+id");
    assert_eq!(behind_by(&lab, "red"), [&*first]);
    lab.ix(&format!("changelog add teal -m Neutral --perf-neutral --commit {first}")).exits(0);
    lab.commit();
    lab.git("switch -q main && git merge -q --squash waive && git commit -qm Waive");
    assert_eq!([behind_by(&lab, "red"), behind_by(&lab, "teal")], [vec![first.clone()], vec![]]);
    let audit = lab.ix("audit").out;
    assert!(audit.contains(&first) && !audit.contains(&second), "{audit}");
    let third = land(&lab, "sync");
    assert_eq!(behind_by(&lab, "teal"), [third]);
}

#[test]
fn a_deferral_in_a_commit_of_its_own_is_waived_and_every_sample_counts() {
    let lab = Lab::new();
    lab.append(SETTINGS, "repeat: 2\n");
    lab.commit();
    lab.runs("teal", "teal1 teal1");
    lab.git("switch -qc topic");
    land(&lab, "uname");
    lab.ix("changelog add -m Later --defer").exits(0);
    let entry = lab.commit()[..9].to_owned();
    lab.git("switch -q main && git merge -q --ff-only topic");
    assert_eq!(behind_by(&lab, "teal"), [&*entry]);
    lab.ix(&format!("changelog add -m Neutral --perf-neutral --commit {entry}")).exits(0);
    lab.runs("teal --catch-up", "");
}

#[test]
fn a_waiver_of_a_commit_does_not_bring_back_what_that_commit_declared() {
    let lab = measured();
    lab.entry("teal", "");
    let commit = land(&lab, "uname");
    lab.ix(&format!("changelog add -m Neutral --perf-neutral --commit {commit}")).exits(0);
    lab.runs("--catch-up", "teal1");
}

#[test]
fn a_commit_that_has_not_landed_cannot_be_waived() {
    let lab = measured();
    lab.git("switch -qc topic");
    let commit = land(&lab, "uname");
    let refusal = "no first-parent commit of the base branch";
    lab.ix(&format!("changelog add -m Neutral --perf-neutral --commit {commit}")).exits(2).says(refusal);
    lab.entry("red", &format!("perf-neutral: true, commit: '{commit}',"));
    lab.ix("check --base main").exits(1).says(refusal);
    lab.runs("red/size1", "red1");
}

#[test]
fn one_spot_check_serves_several_commits_and_its_waiver_names_the_jobs() {
    let lab = measured();
    let [first, second] = ["uname", "id"].map(|line| land(&lab, line));
    lab.ix("plan --spot-check").says("red/size1").says("red/size5");
    for ran in ["red1 red5", ""] {
        lab.runs("--spot-check", ran)
            .says("no move past 5% in 2 jobs")
            .says(&format!("--perf-neutral --commit {second}"));
    }
    assert_eq!(behind_by(&lab, "red/size2").len(), 2);
    lab.ix(&format!("changelog add -m Checked --perf-neutral --commit {first} --commit {second}")).exits(0);
    assert_eq!(lab.read(LOG).matches("checked:\n    - red/size1\n    - red/size5\n").count(), 2);
    lab.runs("--catch-up", "");
    lab.runs("--spot-check", "").says("nothing to check");
}

#[test]
fn a_move_is_narrowed_down_to_its_commit_and_then_cannot_be_waived() {
    let lab = measured();
    let commits = ["uname", "id", &slow_where("s > 3"), "sync"].map(|line| land(&lab, line));
    for middle in [1, 2] {
        let command = format!("red/size5 --spot-check --head {}", commits[middle]);
        lab.ix("run --spot-check").exits(1).says("suspect, with").says(&format!("ixbuild run {command}"));
        lab.ran();
        lab.ix(&format!("run {command}"));
        assert_eq!(lab.ran(), "red5");
    }
    let said = lab.ix("run --spot-check").exits(1).says("moved: red/size5: speed +400.0%").out;
    assert_eq!((said.matches("no move past").count(), lab.ran()), (3, String::new()), "{said}");
    lab.ix(&format!("changelog add -m Neutral --perf-neutral --commit {}", commits[2]))
        .exits(2)
        .says("was seen to move red/size5");
    lab.ix(&format!("changelog add teal -m Neutral --perf-neutral --commit {}", commits[2])).exits(0);
}

#[test]
fn each_distinct_change_of_a_command_is_sampled_and_a_gain_is_a_move() {
    let lab = measured();
    land(&lab, "sync; if [[ $NAME == teal ]]; then trap 'echo {\\\"speed\\\": 1} >result.json' EXIT; fi");
    lab.ix("run --spot-check").exits(1).says("moved: teal/size1: speed -85.7%");
}

#[test]
fn catching_up_starts_with_the_curve_that_moved() {
    let lab = measured();
    lab.replace(MASTER, "size: [1]", "size: [1, 2, 3, 4, 5]");
    lab.commit();
    lab.runs("", "teal2 teal3 teal4 teal5");
    lab.append("jobs/red.sh", "uname\n");
    lab.commit();
    lab.replace("jobs/teal.sh", "7", "9");
    lab.commit();
    lab.ix("run --spot-check").exits(1);
    lab.ran();
    assert!(lab.ix("plan --catch-up --max-jobs 3").out.starts_with("run: "));
    lab.runs("--catch-up --max-jobs 3", "teal2 teal3 teal4");
}

#[test]
fn a_spot_check_that_the_budget_cuts_short_or_that_fails_clears_nothing() {
    let lab = measured();
    land(&lab, "uname");
    lab.ix("run --spot-check --max-jobs 1").exits(3).says("inconclusive").says("leaves out 1");
    assert_eq!(lab.ran().split(' ').count(), 1);
    land(&lab, "((SIZE < 5)) || exit 1");
    lab.ix("run --spot-check").exits(1).says("red/size5: failed (exit 1)");
}

#[test]
fn noise_that_could_hide_a_move_is_inconclusive() {
    let lab = Lab::new();
    lab.append(
        SETTINGS,
        "defer-landed: true\nrepeat: 3\nmetrics: { speed: { better: lower } }\nignore: ['/**/count']\n",
    );
    lab.write(
        "jobs/teal.sh",
        "source jobs/lib.sh\necho >>$OUTSIDE/count\nreport $((100 + $(wc -l <$OUTSIDE/count) % 3 * 40))\n",
    );
    lab.commit();
    lab.runs("teal", "teal1 teal1 teal1");
    land(&lab, "uname");
    lab.ix("run teal --spot-check").exits(3).says("inconclusive: teal/size1: speed +0.0%, with noise of");
}

#[test]
fn a_pull_requests_undeclared_edits_are_spot_checked() {
    let lab = measured();
    lab.replace(SETTINGS, "defer-landed: true\n", "");
    lab.commit();
    lab.git("switch -qc topic");
    land(&lab, "uname");
    lab.runs("--base main --spot-check", "red1 red5")
        .says("This change\n  no move past")
        .says("--perf-neutral --base main");
    lab.runs("--base main --spot-check", "");
    lab.ix("changelog add -m Checked --perf-neutral").says("checked:\n    - red/size1");
    lab.ix("check --base main").exits(0).says("spot-checked: red/size1, red/size5");
    lab.git("checkout -q .");
    land(&lab, &slow_where("s > 3"));
    lab.ix("run --base main --spot-check").exits(1).says("moved: red/size5");
    lab.replace(SETTINGS, "bash jobs", "bash -e jobs");
    lab.ix("run --base main --spot-check").exits(3).says("Not checked");
}

/// `red` has the label `offload: none`, and a branch corrects it.
fn corrected(script: &str) -> Lab {
    let lab = Lab::new();
    lab.replace(MASTER, "name: red", "name: red\n  offload: none");
    lab.append("jobs/red.sh", script);
    lab.append(SETTINGS, "process: { command: 'echo $OFFLOAD >label.txt', outputs: [label.txt] }\n");
    lab.commit();
    lab.runs("", "red1 red2 teal1");
    lab.git("switch -qc topic");
    lab.replace(MASTER, "offload: none", "offload: dram");
    lab
}

#[test]
fn relabelled_results_are_processed_again_and_no_longer_count_under_the_old_label() {
    let lab = corrected("");
    lab.ix("changelog add -m Label --relabel offload").exits(0).says("offload: \"none -> dram\"");
    lab.commit();
    lab.ix("check --base main").exits(0).says("relabels the results of 2 jobs").says("offload: none -> dram");
    lab.runs("--out ../out", "");
    assert_eq!(lab.read("../out/red/size1/label.txt"), "dram\n");
    lab.git("switch -q main && git merge -q --squash topic && git commit -qm Label");
    let commit = land(&lab, "uname");
    lab.ix(&format!("changelog add -m Neutral --perf-neutral --base {commit}^")).exits(0);
    lab.git("commit -qa --amend -m Waived");
    lab.runs("", "");
    lab.git("reset -q --hard HEAD^");
    lab.replace(MASTER, "offload: dram", "offload: none");
    lab.runs("", "red1 red2");
    lab.runs("", "");
}

#[test]
fn a_value_that_the_job_acts_on_cannot_be_relabelled_even_by_hand() {
    let lab = corrected("env true --offload $OFFLOAD\n");
    lab.ix("changelog add -m Label --relabel offload")
        .exits(2)
        .says("its scripts act on the value, as in `env true --offload dram`");
    lab.ix("changelog add -m Label --relabel image").exits(2).says("`image` says what runs");
    lab.ix("changelog add -m Label --relabel size").exits(2).says("no job of this change differs");
    let honest = corrected("");
    honest.ix("changelog add -m Label --relabel offload").exits(0);
    lab.write(LOG, &honest.read(LOG));
    lab.ix("check --base main").exits(1);
    lab.runs("", "red1 red2");
}

#[test]
fn relabelling_one_row_leaves_the_others_and_later_points_alone() {
    let lab = Lab::new();
    let rows = |first, second| {
        format!(
            "red:\n  name: red\n  scenarios:\n    matrix:\n      - {{ size: 1, offload: {first} }}\n      - {{ size: 2, offload: {second} }}\n"
        )
    };
    lab.write(MASTER, &rows("none", "none"));
    lab.commit();
    lab.runs("", "red1 red2");
    lab.git("switch -qc topic");
    lab.write(MASTER, &rows("dram", "none"));
    lab.ix("changelog add -m Label --relabel offload").exits(0);
    lab.ix("check --base main").exits(0);
    lab.runs("", "");
    lab.write(MASTER, &rows("dram", "dram"));
    lab.runs("", "red2");
}

#[test]
fn relabelled_results_are_evidence_for_a_spot_check() {
    let lab = corrected("");
    lab.append(SETTINGS, "defer-landed: true\n");
    lab.ix("changelog add -m Label --relabel offload").exits(0);
    lab.commit();
    lab.git("switch -q main && git merge -q --squash topic && git commit -qm Label");
    land(&lab, &slow_where("s > 1"));
    lab.ix("run --spot-check").exits(1).says("moved");
    lab.ran();
    lab.ix("run --spot-check").exits(1);
    assert_eq!(lab.ran(), "");
}

#[test]
fn a_value_that_a_program_of_the_job_names_cannot_be_relabelled() {
    let lab = corrected("[[ ! -e jobs/tune.py ]] || python3 jobs/tune.py\n");
    lab.git("stash -q && git switch -q main");
    lab.write("jobs/tune.py", "import os\nprint(os.environ['OFFLOAD'])\n");
    lab.commit();
    lab.git("switch -qc other && git stash pop -q");
    lab.ix("changelog add -m Label --relabel offload").exits(2).says("jobs/tune.py names OFFLOAD");
}

#[test]
fn no_waiver_covers_all_that_lies_between_a_result_and_a_move_or_failure() {
    let lab = measured();
    let [first, second] = [&slow_where("s > 3"), "id"].map(|line| land(&lab, line));
    lab.ix("run --spot-check").exits(1);
    let waive = "changelog add -m Neutral --perf-neutral";
    lab.ix(&format!("{waive} --commit {first} --commit {second}"))
        .exits(2)
        .says("was seen to move red/size5");

    let lab = measured();
    let broken = land(&lab, "exit 1");
    lab.replace("jobs/lib.sh", "report() {", "id\nreport() {");
    lab.commit();
    lab.ix(&format!("run red/size5 --spot-check --head {broken}")).exits(1);
    lab.ix("run --spot-check").exits(1).says("moved: red/size5: failed");
    lab.ix(&format!("{waive} --commit {broken}")).exits(2).says("was seen to move red/size5");

    let lab = measured();
    lab.git("switch -qc topic");
    land(&lab, &slow_where("s > 3"));
    lab.ix("run --base main --spot-check").exits(1);
    lab.ix(waive).exits(2).says("this change was seen to move red/size5");
}

#[test]
fn small_steps_that_add_up_stay_suspect_when_they_are_narrowed_down() {
    let lab = measured();
    lab.replace("jobs/red.sh", "10", "100");
    lab.commit();
    lab.runs("--catch-up", "red1 red2 red3 red4 red5");
    lab.replace("jobs/red.sh", "100", "104");
    let middle = lab.commit();
    lab.replace("jobs/red.sh", "104", "108");
    lab.commit();
    lab.ix("run --spot-check").exits(1).says("+8.0%");
    lab.ix(&format!("run red --spot-check --head {middle}"));
    lab.ix("run --spot-check").exits(1).says("+8.0%").says("No part of them moves it alone");
}

#[test]
fn an_edit_inside_a_program_is_sampled_for_each_key() {
    let lab = Lab::new();
    lab.append(SETTINGS, "defer-landed: true\n");
    lab.append("jobs/lib.sh", "python3 jobs/engine.py\n");
    lab.write("jobs/engine.py", "print(1)\n");
    lab.commit();
    lab.runs("", "red1 red2 teal1");
    lab.write("jobs/engine.py", "print(2)\n");
    lab.commit();
    lab.ix("run --spot-check");
    assert_eq!(lab.ran(), "red1 red2 teal1");
}

#[test]
fn an_old_commit_that_is_measured_last_does_not_replace_a_later_ones_result() {
    let lab = measured();
    let [old, _] = ["uname", "id"].map(|line| land(&lab, line));
    lab.runs("teal --catch-up", "teal1");
    let last = land(&lab, "sync");
    lab.runs(&format!("teal --catch-up --head {old}"), "teal1");
    assert_eq!(behind_by(&lab, "teal"), [last]);
}
