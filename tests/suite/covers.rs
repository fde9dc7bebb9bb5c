//! Waivers, deferrals, and results that are behind.

use crate::lab::{ALL, LOG, Lab, MASTER, SETTINGS, key};

const LIBRARY: &str = "jobs/lib.sh";
const PRUNE: &str = "branch -qD topic && git reflog expire --expire=now --all && git gc -q --prune=now";

fn measured() -> Lab {
    let lab = Lab::new();
    lab.git("config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'");
    lab.write(".git/info/attributes", "perf-changelog.yaml merge=ixbuild\n");
    lab.runs("", ALL);
    lab
}

fn add(lab: &Lab, flags: &str) -> String {
    let added = lab.ix(&format!("changelog add -m 'Change {}' {flags}", lab.read(LOG).len())).exits(0).out;
    lab.commit();
    added
}

fn prepend(lab: &Lab, path: &str, text: &str) {
    lab.write(path, &format!("{text}{}", lab.read(path)));
}

fn squash(lab: &Lab) {
    lab.git("switch -q main && git merge -q --squash topic");
    lab.commit();
    lab.git(PRUNE);
}

/// `fresh`, `behind` or `stale`, for each job.
#[track_caller]
pub fn states(lab: &Lab, arguments: &str) -> String {
    let state = |job: &serde_json::Value| match (job["action"] == "reuse", job["behind"] == true) {
        (false, _) => "stale",
        (true, true) => "behind",
        (true, false) => "fresh",
    };
    lab.jobs(arguments).iter().map(state).collect::<Vec<_>>().join(" ")
}

/// The branch `topic` adds the key `blue`, with a function at the library's end, and measures it.
fn propose_blue(lab: &Lab) {
    lab.git("switch -qc topic");
    lab.append(MASTER, &key("blue", "1"));
    lab.append(LIBRARY, "tune() { export MODE=blue; }\n");
    lab.write("jobs/blue.sh", "source jobs/lib.sh\ntune\nreport 3\n");
    add(lab, "");
    lab.runs("--base main", "blue1");
    lab.git("switch -q main");
}

#[test]
fn a_waiver_names_its_edit_and_the_reviewer_sees_it() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.append(LIBRARY, "export QUIET=1\n");
    let added = add(&lab, "--perf-neutral");
    assert!(added.contains("- \"*\"") && added.contains("covers:\n    jobs/lib.sh: "), "{added}");
    for format in ["terminal", "markdown", "github", "json"] {
        lab.ix(&format!("check --base main --format {format}"))
            .exits(0)
            .says("jobs/lib.sh: edited, +1 -0")
            .says("5 +export QUIET=1");
    }
    assert_eq!(states(&lab, ""), "fresh fresh fresh");
}

#[test]
fn a_later_edit_outdates_a_waiver_until_it_is_written_again() {
    let lab = measured();
    lab.git("switch -qc topic");
    for (round, line) in ["export QUIET=1\n", "export LOUD=0\n"].into_iter().enumerate() {
        lab.append(LIBRARY, line);
        assert_eq!(lab.findings("--base main", "outdated-entry").len(), round);
        assert_eq!(states(&lab, ""), "stale stale stale");
        lab.ix("check --base main").exits(1);
        add(&lab, "--perf-neutral");
        lab.ix("check --base main").exits(0).omits("outdated");
    }
    squash(&lab);
    lab.runs("", "");
}

#[test]
fn a_range_that_has_landed_may_hold_a_chain_of_waivers() {
    let lab = measured();
    for number in 1..=3 {
        lab.append(LIBRARY, &format!("export QUIET{number}=1\n"));
        add(&lab, "--perf-neutral");
    }
    assert!(lab.jobs("--since HEAD~3").iter().all(|job| job["waived"] == true));
    lab.ix("audit --since HEAD~3").exits(0).omits("jobs/lib.sh");
    lab.runs("--since HEAD~3", "").says("3 reused");
    let unmeasured = lab.cloned("unmeasured");
    unmeasured.ix("plan --since HEAD~3").says("waived, with no result to carry").omits("no entry declares");
}

/// The job `red` goes on with a copy of the library.
fn fork_library(lab: &Lab) {
    lab.write("jobs/copy.sh", &lab.read(LIBRARY));
    lab.replace("jobs/red.sh", "lib.sh", "copy.sh");
    add(lab, "--perf-neutral");
}

#[test]
fn a_waived_move_of_code_hides_no_earlier_edit_of_it() {
    for (flags, state) in [("--defer", "behind behind"), ("", "stale stale")] {
        let lab = measured();
        lab.replace(LIBRARY, "SIZE * $1", "SIZE * $1 * 2");
        add(&lab, flags);
        fork_library(&lab);
        assert_eq!(states(&lab, "red"), state);
    }
}

#[test]
fn an_edit_in_flight_follows_a_renamed_file_but_not_a_copy() {
    let rename = |lab: &Lab| {
        lab.bash("git mv jobs/lib.sh jobs/common.sh && sed -i s/lib.sh/common.sh/ jobs/{red,teal}.sh")
            .exits(0);
        add(lab, "--perf-neutral");
    };
    for (land, state) in [(rename as fn(&Lab), "fresh fresh"), (fork_library, "stale stale")] {
        let lab = Lab::new();
        lab.git("config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'");
        lab.write(".git/info/attributes", "perf-changelog.yaml merge=ixbuild\n");
        lab.git("switch -qc topic");
        lab.replace(LIBRARY, "SIZE * $1", "SIZE * $1 * 2");
        add(&lab, "");
        lab.runs("", ALL);
        lab.git("switch -q main");
        land(&lab);
        squash(&lab);
        assert_eq!(states(&lab, "red"), state);
    }
}

#[test]
fn a_waiver_does_not_cover_its_edit_again_after_a_revert() {
    let lab = measured();
    for (old, new, flags) in [("$1", "$1 * 2", "--perf-neutral"), ("$1 * 2", "$1", ""), ("$1", "$1 * 2", "")]
    {
        lab.replace(LIBRARY, old, new);
        add(&lab, flags);
    }
    lab.runs("", ALL);
}

#[test]
fn an_entry_outweighs_its_branchs_waiver_after_a_fast_forward_too() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.append(LIBRARY, "export QUIET=1\n");
    add(&lab, "--perf-neutral");
    lab.ix("changelog add -m Rather --defer").exits(2).says("jobs/lib.sh is waived by this entry already");
    add(&lab, "red");
    assert_eq!(states(&lab, ""), "stale stale fresh");
    lab.git("switch -q main && git merge -q --ff-only topic");
    assert_eq!(states(&lab, ""), "stale stale fresh");
}

#[test]
fn no_result_is_carried_past_a_change_of_what_a_later_one_read() {
    let lab = Lab::new();
    lab.write("data/one", "3");
    lab.write(
        "jobs/teal.sh",
        "source jobs/lib.sh\nreport \"$(python3 -c 'print(open(\"eno/atad\"[::-1]).read())')\"\n",
    );
    let first = lab.commit();
    lab.write("../old/teal/size1/result.json", "{\"speed\": 3}");
    lab.ix(&format!("import ../old --measured {first}")).exits(0);
    lab.append(LIBRARY, "export QUIET=1\n");
    add(&lab, "--perf-neutral");
    lab.runs("teal --force", "teal1");
    lab.write("data/one", "99");
    assert_eq!(states(&lab, "teal"), "stale");

    lab.git("checkout -q data && git mv data/one data/two");
    lab.replace("jobs/teal.sh", "eno", "owt");
    lab.ix("changelog add -m Move --perf-neutral").exits(2).says("--perf-neutral cannot cover teal");
}

#[test]
fn outputs_that_are_behind_are_marked_and_cannot_be_imported_as_fresh() {
    let lab = measured();
    lab.replace("jobs/teal.sh", "7", "8");
    add(&lab, "--defer");
    lab.runs("--out ../out", "");
    assert!(lab.read("../out/teal/size1.behind").starts_with("behind, deferred by"));
    lab.cloned("other").ix("import ../out --measured HEAD").exits(1).says("took 2, refused 1");
    lab.runs("--catch-up --max-jobs 0", "").says("The curve teal stays behind: with it, the plan runs 1 job");
    lab.runs("--catch-up --out ../out", "teal1");
    assert!(!lab.outside("out/teal/size1.behind").exists());
}

#[test]
fn no_other_edit_rides_along_with_a_waiver() {
    // One that only the waived edit makes reachable, and one that takes back half of it.
    for (path, old, new) in [(LIBRARY, "LOG=1", "BATCH=9"), ("jobs/teal.sh", "export MOVED=1\n", "")] {
        let lab = Lab::new();
        lab.append(LIBRARY, "logs() { export LOG=1; }\nexport MOVED=1\n");
        lab.commit();
        lab.runs("teal", "teal1");
        lab.replace(LIBRARY, "export MOVED=1\n", "");
        lab.replace("jobs/teal.sh", "report", "export MOVED=1\nlogs\nreport");
        add(&lab, "--perf-neutral");
        assert_eq!(states(&lab, "teal"), "fresh");
        lab.replace(path, old, new);
        assert_eq!(states(&lab, "teal"), "stale", "{path}");
    }
}

#[test]
fn a_result_from_halfway_through_a_waived_edit_is_not_carried() {
    let lab = Lab::new();
    prepend(&lab, "jobs/teal.sh", "export BATCH=16\n");
    lab.runs("teal", "teal1");
    lab.replace("jobs/teal.sh", "report", "unset BATCH\nreport");
    add(&lab, "--perf-neutral");
    lab.runs("teal", "teal1");
}

#[test]
fn a_waiver_may_build_on_an_edit_that_did_not_concern_the_job() {
    let lab = measured();
    lab.append(LIBRARY, "logs() { export LOG=1; }\n");
    lab.commit();
    lab.replace(LIBRARY, "LOG=1", "LOG=2");
    lab.replace("jobs/teal.sh", "report", "logs\nreport");
    add(&lab, "--perf-neutral");
    lab.runs("", "");
}

#[test]
fn one_command_declares_the_real_part_and_covers_the_rest() {
    for (flags, expected) in [("--perf-neutral jobs/lib.sh", "fresh"), ("--defer jobs/lib.sh", "behind")] {
        let lab = measured();
        lab.git("switch -qc topic");
        lab.append(LIBRARY, "export QUIET=1\n");
        lab.replace("jobs/red.sh", "10", "11");
        add(&lab, flags);
        lab.ix("check --base main").exits(0);
        lab.runs("--base main", "red1 red2");
        squash(&lab);
        assert_eq!(states(&lab, ""), format!("fresh fresh {expected}"));
    }
}

#[test]
fn a_name_after_the_flag_is_a_key_a_path_or_a_mistake() {
    let lab = measured();
    lab.append(LIBRARY, "export QUIET=1\n");
    lab.ix("changelog add -m Tidy --perf-neutral jobs/lob.sh").exits(2).says("jobs/lib.sh");
    lab.ix("-C jobs changelog add -m Tidy --dry-run --defer lib.sh").exits(0).says("jobs/lib.sh: ");
    add(&lab, "--perf-neutral teal");
    assert_eq!(states(&lab, ""), "stale stale fresh");
}

#[test]
fn two_hundred_keys_take_a_few_lines() {
    let lab = Lab::new();
    let keys = (0..200).map(|number| {
        key("teal", "1").replacen("teal:", &format!("{:x}-key:\n  seed: {number}", number * 7919), 1)
    });
    lab.append(MASTER, &keys.collect::<String>());
    lab.commit();
    lab.append(LIBRARY, "export QUIET=1\n");
    lab.ix("changelog add -m Real red").exits(0);
    let added = lab.ix("changelog add -m Tidy --perf-neutral").exits(0).out;
    assert!(added.lines().count() < 10 && added.contains("\"!red\""), "{added}");
    lab.ix("check --base main").exits(0);
}

#[test]
fn a_faulty_pin_is_pointed_at_and_carries_nothing() {
    for covers in ["{ jobs/red.sh: nonsense }", "{}", "{ jobs/../../x: none -> none }"] {
        let lab = measured();
        lab.append("jobs/red.sh", "env echo\n");
        lab.entry("red", &format!("perf-neutral: true, covers: {covers},"));
        lab.ix("check --base main").exits(1).says("perf-changelog.yaml:8").says("`covers`");
        assert_eq!(states(&lab, "red"), "stale stale");
    }
}

#[test]
fn a_waiver_without_pins_covers_only_its_own_commit() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.append("jobs/red.sh", "env echo\n");
    lab.entry("'*'", "perf-neutral: true,");
    lab.commit();
    lab.append("jobs/teal.sh", "env echo\n");
    lab.commit();
    lab.ix("check --base main").exits(1).says("jobs/teal.sh changed");
    lab.git("switch -q main && git merge -q --no-ff --no-edit topic");
    assert_eq!(states(&lab, ""), "fresh fresh stale");
}

#[test]
fn results_in_flight_survive_an_edit_at_the_same_place() {
    for (flags, expected) in [("--perf-neutral", "fresh"), ("--defer", "behind")] {
        let lab = measured();
        propose_blue(&lab);
        lab.append(LIBRARY, "export QUIET=1\n");
        add(&lab, flags);
        lab.git("switch -q topic");
        lab.bash("git merge main").exits(1);
        lab.bash("sed -i '/^[<=>]\\{7\\}/d' jobs/lib.sh").exits(0);
        lab.commit();
        assert_eq!(states(&lab, "--base main"), expected);
        lab.git("switch -qc later");
        lab.replace(LIBRARY, "MODE=blue", "MODE=navy");
        assert_eq!(states(&lab, "--base main"), "stale");
        lab.git("checkout -q . && git switch -q topic && git branch -qD later");
        squash(&lab);
        assert_eq!(states(&lab, "blue"), expected);
    }
}

#[test]
fn a_waiver_says_nothing_of_a_new_key_if_some_job_was_declared_for_the_same_edit() {
    let lab = measured();
    propose_blue(&lab);
    prepend(&lab, LIBRARY, "export BATCH=2\n");
    lab.ix("changelog add -m Real red").exits(0);
    add(&lab, "--perf-neutral");
    squash(&lab);
    assert_eq!(states(&lab, ""), "stale stale fresh stale");
}

#[test]
fn a_branch_can_waive_its_own_tidying_after_it_was_measured() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.replace("jobs/teal.sh", "7", "8");
    add(&lab, "");
    lab.runs("--base main", "teal1");
    prepend(&lab, "jobs/teal.sh", "export QUIET=1\n");
    add(&lab, "--perf-neutral --base HEAD");
    lab.ix("check --base main").exits(0).says("jobs/teal.sh: since a commit of this branch");
    squash(&lab);
    lab.runs("", "");
}

#[test]
fn a_waiver_covers_a_workflow_and_the_list_of_inputs_but_no_command() {
    let lab = Lab::new();
    lab.write("flow.yml", "env:\n  QUIET: '0'\n");
    lab.write("data.txt", "1\n");
    lab.append(SETTINGS, "overrides: [{ workflow-env: { file: flow.yml } }]\n");
    lab.commit();
    lab.runs("teal", "teal1");
    lab.replace("flow.yml", "'0'", "'1'");
    lab.append(SETTINGS, "inputs: [data.txt]\n");
    add(&lab, "--perf-neutral");
    lab.runs("teal", "");
    lab.replace(SETTINGS, "bash jobs", "bash -e jobs");
    lab.ix("changelog add -m Tidy --perf-neutral").exits(2).says("cannot cover");
    lab.entry("'*'", "perf-neutral: true,");
    lab.runs("teal", "teal1");
}

#[test]
fn a_workspace_in_a_folder_can_waive_an_edit_above_it() {
    let lab = Lab::new();
    lab.write("flow.yml", "env:\n  QUIET: '0'\n");
    lab.append(SETTINGS, "overrides: [{ workflow-env: { file: flow.yml } }]\n");
    lab.bash("mkdir sub; mv configs jobs perf-changelog.yaml sub").exits(0);
    lab.commit();
    lab.runs("-C sub teal", "teal1");
    lab.replace("flow.yml", "'0'", "'1'");
    lab.ix("-C sub changelog add -m Tidy --defer").exits(0).says("\"../flow.yml\": ");
    lab.commit();
    assert_eq!(states(&lab, "-C sub teal"), "behind");
}

#[test]
fn a_carried_result_follows_its_key_through_a_renaming() {
    let lab = measured();
    lab.append(LIBRARY, "export QUIET=1\n");
    add(&lab, "--perf-neutral red");
    lab.replace(MASTER, "red:", "crimson:");
    assert_eq!(states(&lab, "crimson"), "fresh fresh");
}

#[test]
fn every_command_marks_a_result_that_is_behind() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.replace("jobs/teal.sh", "7", "8");
    add(&lab, "--defer");
    let commit = lab.git("rev-parse --short=9 HEAD");
    lab.ix("check --base main").exits(0).says("leaves behind the results of 1 job");
    lab.ix("plan")
        .says("reuse: behind, deferred by")
        .says("3 reused (1 behind)")
        .says("ixbuild run teal --catch-up");
    lab.ix("plan --format markdown").says("behind, deferred by");
    lab.ix("why teal").says(&format!("behind by {commit}")).says("+report 8");
    lab.runs("", "").says("3 reused (1 behind)");
    lab.ix("compare --base main").exits(0).says("behind").omits("0.0%");
    lab.ix("export --out ../export").exits(0).says("Marked as behind: 1 result");
    let points = lab.json("../export/results.json")["points"].clone();
    assert_eq!(
        [&points[0]["behind"], &points[2]["behind"], &points[2]["provenance"]["behind"]],
        [false, true, true]
    );
    assert!(lab.read("../export/results.csv").contains("ixbuild.behind"));
    lab.ix("report --out ../report.html").exits(0);
    assert!(lab.read("../report.html").contains("<td>teal&#x2F;size1<td>behind"));
    lab.git("branch -qD main");
    lab.ix("audit").exits(0).says("teal, behind").says("deferred: jobs/teal.sh changed");
    lab.ix("cache gc --older-than 0")
        .exits(0)
        .says("1 result that a branch, work tree or stash reuses as behind");
    lab.runs("--catch-up", "teal1");
    assert_eq!(states(&lab, ""), "fresh fresh fresh");
}

#[test]
fn an_entry_that_declares_or_refreshes_a_key_ends_its_being_behind() {
    for (flags, expected) in
        [("", "red1 red2 red3"), ("--append-only", "red3"), ("--rerun", "red1 red2 red3")]
    {
        let lab = measured();
        lab.append(LIBRARY, "export QUIET=1\n");
        add(&lab, "--defer");
        lab.replace(MASTER, "[1, 2]", "[1, 2, 3]");
        add(&lab, flags);
        lab.runs("", expected);
    }
}

#[test]
fn defer_landed_defers_only_file_edits_that_have_landed() {
    let lab = measured();
    lab.append(SETTINGS, "defer-landed: true\n");
    lab.commit();
    lab.git("switch -qc topic");
    lab.append(LIBRARY, "export QUIET=1\n");
    lab.replace(MASTER, "name: teal", "name: teal\n  mode: fast");
    let first = lab.commit();
    lab.ix("check --base main").exits(0).says("warning[undeclared-change]").says("behind once it lands");
    assert_eq!(states(&lab, ""), "stale stale stale");
    lab.git("switch -q main && git merge -q topic");
    lab.append(LIBRARY, "unused() { :; }\n");
    let unreached = lab.commit();
    lab.replace("jobs/red.sh", "10", "11");
    let second = lab.commit();
    assert_eq!(states(&lab, ""), "behind behind stale");
    let behind_by = |commit: &str| format!("behind by {}", &commit[..9]);
    lab.ix("why red").says(&behind_by(&first)).says(&behind_by(&second)).omits(&behind_by(&unreached));
}

#[test]
fn a_pull_request_keeps_its_results_though_it_edits_its_entrys_keys() {
    let lab = measured();
    lab.append(SETTINGS, "defer-landed: true\n");
    lab.commit();
    propose_blue(&lab);
    prepend(&lab, LIBRARY, "export QUIET=1\n");
    lab.commit();
    lab.git("switch -q topic && git merge -q --no-edit main");
    lab.replace(LOG, "    - blue\n", "    - blue\n    - red\n");
    lab.replace("jobs/red.sh", "10", "11");
    lab.runs("--base main", "red1 red2");
}

#[test]
fn another_authors_refresh_is_not_taken_for_a_rewording() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.entry("teal", "rerun: true,");
    lab.commit();
    lab.runs("", "teal1");
    lab.replace(LOG, "[Change", "[Reworded");
    lab.runs("", "");
    lab.commit();
    lab.git("switch -q main");
    lab.append(LOG, "- { config-keys: [teal], rerun: true, description: [New firmware], pr-link: XXX }\n");
    lab.runs("", "teal1");
}

#[test]
fn check_says_when_an_entry_would_become_a_refresh_by_a_rebase() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.replace("jobs/teal.sh", "7", "8");
    lab.commit();
    lab.entry("teal", "");
    lab.ix("check --base main").exits(0).says("add `rerun: false`");
}

#[test]
fn a_label_that_loses_a_family_keeps_the_results_of_the_others() {
    let lab = Lab::new();
    lab.replace(SETTINGS, "bash jobs/$NAME.sh", "bash jobs/${RUNNER_NAME%%_*}.sh");
    lab.write(MASTER, &lab.read(MASTER).replace("  scenarios", "  runner: gpu\n  scenarios"));
    lab.write("configs/runners.yaml", "labels:\n  gpu: [east_0, west_0]\n");
    ["east", "west"].iter().for_each(|site| {
        lab.write(&format!("jobs/{site}.sh"), &format!("export SITE={site}\nbash jobs/$NAME.sh\n"))
    });
    lab.commit();
    lab.with("RUNNER_NAME", "east_0").runs("red", "red1 red2");
    lab.with("RUNNER_NAME", "west_0").runs("teal", "teal1");
    lab.replace("configs/runners.yaml", ", west_0", "");
    lab.git("rm -q jobs/west.sh");
    lab.ix("check --base main").exits(0);
    assert_eq!(states(&lab, ""), "fresh fresh stale");
    lab.append("jobs/east.sh", "env echo\n");
    lab.ix("check --base main").exits(1).says("jobs/east.sh changed");
    assert_eq!(states(&lab, ""), "stale stale stale");
}

#[test]
fn the_real_cause_is_given_once_with_its_line_and_advice_that_works() {
    let lab = Lab::new();
    lab.append(LIBRARY, "if [[ $MODE == fast ]]; then export FAST=1; fi\n");
    lab.commit();
    lab.runs("", ALL);
    lab.replace(MASTER, "name: teal", "name: teal\n  mode: fast");
    lab.replace("jobs/red.sh", "10", "11");
    for command in ["check --base main", "plan --base main", "plan"] {
        lab.ix(command).says("mode: (unset) -> fast").says("line 2: report 10 -> report 11").omits("lib.sh");
    }
    lab.ix("why red --base main").says(": hold").says("ixbuild changelog add");
    lab.runs("--base main", "").says("To declare 3 held jobs: ixbuild changelog add");
    lab.ix("plan --base main --format markdown").omits("throughput").omits("Evals").omits("GPU-hours");

    let unmeasured = Lab::new();
    unmeasured.append("jobs/teal.sh", "env echo\n");
    unmeasured.ix("changelog add -m Tidy --perf-neutral").exits(0);
    unmeasured.ix("plan --base main").says("ixbuild run teal").omits("changelog add");
}

#[test]
fn why_compares_with_the_nearest_result_and_not_the_newest() {
    let lab = measured();
    lab.append(LIBRARY, "export TRIAL=1\n");
    lab.runs("teal", "teal1");
    lab.git("checkout -q jobs");
    lab.replace("jobs/teal.sh", "7", "8");
    lab.ix("why teal").says("jobs/teal.sh changed").omits("lib.sh changed");
}
