//! `cache gc` drops only what it can prove needless.

use crate::lab::{ALL, LOG, Lab, MASTER, SETTINGS};
use crate::share::on_folder;

const NOW: &str = "cache gc --older-than 0";

/// Measures `teal` with this factor in its script.
fn measure(lab: &Lab, factor: u32) {
    lab.write("jobs/teal.sh", &format!("source jobs/lib.sh\nreport {factor}\n"));
    lab.runs("teal", "teal1");
}

#[test]
fn recent_results_go_only_when_an_option_says_so() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.append("jobs/red.sh", "env echo\n");
    lab.commit();
    lab.runs("", "red1 red2");
    lab.ix("cache gc").exits(0).prints(
        "
        Dropped 0 results and 0 failed or damaged attempts (0 B), and kept 5 results ([size]).
          3 results that a branch, work tree or stash needs
          2 results that nothing needs, within the limits (--older-than, --max-size)",
    );
    lab.ix("cache gc --max-size 1 --dry-run").exits(0).prints(
        "
        unscoped/results: red/size1 from [time]
        unscoped/results: red/size2 from [time]
        Would drop 2 results and 0 failed or damaged attempts ([size]), and keep 3 results ([size]).
          3 results that a branch, work tree or stash needs",
    );
    lab.ix("cache gc --max-size 1").exits(0).prints(
        "
        Dropped 2 results and 0 failed or damaged attempts ([size]), and kept 3 results ([size]).
          3 results that a branch, work tree or stash needs",
    );
    lab.runs("", "");
    lab.git("checkout -q HEAD~1");
    lab.runs("", "red1 red2");
}

#[test]
fn branches_work_trees_and_stashes_keep_their_results() {
    let lab = Lab::new();
    measure(&lab, 1);
    lab.git("switch -qc topic");
    measure(&lab, 2);
    lab.commit();
    lab.git("switch -q main && git worktree add -q --detach ../side");
    measure(&lab.in_folder("side"), 3);
    lab.write("jobs/extra.sh", "report 4\n");
    lab.write("jobs/teal.sh", "source jobs/lib.sh\nsource jobs/extra.sh\n");
    lab.runs("teal", "teal1");
    lab.git("stash -qu");
    lab.git("switch -q --orphan pages && git commit -q --allow-empty -m Pages && git switch -q main");

    lab.ix(NOW).exits(0).prints(
        "
        Dropped 1 result and 0 failed or damaged attempts ([size]), and kept 3 results ([size]).
          3 results that a branch, work tree or stash needs",
    );
    lab.in_folder("side").runs("teal", "");
    for change in ["switch -q topic", "switch -q main && git stash apply -q"] {
        lab.git(change);
        lab.runs("teal", "");
    }
    lab.ix(&format!("{NOW} --ignore 'top*' --ignore '*/side'")).exits(0).says("Dropped 2 results");
    // The other work tree's `.ixcache` does not bring its result back.
    lab.in_folder("side").runs("teal", "teal1");
}

#[test]
fn it_stops_at_a_branch_that_it_cannot_read() {
    let lab = Lab::new();
    lab.git("switch -qc topic");
    measure(&lab, 2);
    lab.write(LOG, "- [broken\n");
    lab.commit();
    lab.git("switch -q main");
    lab.ix(NOW).refuses("
        error: cannot tell which results `topic` needs: malformed YAML: did not find expected ',' or ']' while parsing a flow sequence from line 1 (perf-changelog.yaml:2:1)
        hint: mend it, or pass `--ignore topic`; nothing was dropped");
    lab.ix(&format!("{NOW} --ignore topic")).exits(0).says("Dropped 1 result ");
}

#[test]
fn results_outlast_a_typo_in_their_key() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.replace(MASTER, "name: teal", "name: tael");
    lab.commit();
    lab.ix(NOW).exits(0).says("Dropped 0 results");
}

#[test]
fn unsent_results_stay() {
    let lab = Lab::new().with("IXBUILD_SCOPE", "pr-1");
    let sharing = on_folder(lab.clone());
    measure(&sharing, 1);
    measure(&lab, 2);
    lab.git("checkout -q .");
    lab.ix(NOW).exits(0).prints(
        "
        Dropped 0 results and 0 failed or damaged attempts (0 B), and kept 2 results ([size]).
          2 results that the shared store is not known to have (`cache push`, or --unsent)",
    );
    sharing.ix(NOW).exits(0).prints(
        "
        Dropped 1 result and 0 failed or damaged attempts ([size]), and kept 1 result ([size]).
          1 result that the shared store is not known to have (`cache push`, or --unsent)",
    );
    lab.ix(&format!("{NOW} --unsent")).exits(0).says("Dropped 1 result ");
}

#[test]
fn results_stay_while_an_ignored_input_is_missing() {
    let lab = Lab::new();
    lab.append(SETTINGS, "inputs: [model.bin]\n");
    lab.write(".gitignore", "model.bin\n");
    lab.write("model.bin", "weights");
    lab.commit();
    lab.runs("", ALL);
    lab.git("clean -qfdx");
    lab.ix(NOW).exits(0).prints(
        "
        Dropped 0 results and 0 failed or damaged attempts (0 B), and kept 3 results ([size]).
          3 results that cannot be judged on this machine (--unjudged)",
    );
    lab.ix(&format!("{NOW} --unjudged")).exits(0).says("Dropped 3 results");
}

#[test]
fn results_of_other_hardware_stay() {
    let lab = Lab::new();
    lab.bash("taskset -c 0 ixbuild run").exits(0);
    lab.ix(NOW).exits(0).says("Dropped 0 results");
}

#[test]
fn a_clone_that_is_behind_drops_nothing_newer_from_the_shared_store() {
    let lab = on_folder(Lab::new()).with("IXBUILD_SCOPE", "trusted");
    lab.runs("teal", "teal1");
    let behind = lab.cloned("behind");
    lab.replace("jobs/teal.sh", "7", "8");
    lab.commit();
    lab.runs("teal", "teal1");
    behind.ix(&format!("{NOW} --shared")).exits(0).says("Dropped 0 results");
    lab.ix(&format!("{NOW} --shared")).exits(0).says("Dropped 1 result ");
    lab.cloned("later").runs("teal", "");
}

#[test]
fn a_result_that_another_branch_needs_stays_though_git_lacks_its_input() {
    for ignored in ["", "model.bin\n"] {
        let lab = Lab::new();
        lab.git("switch -qc topic");
        lab.append("jobs/teal.sh", "cat model.bin\n");
        lab.write(".gitignore", ignored);
        lab.commit();
        lab.write("model.bin", "weights");
        lab.runs("teal", "teal1");
        lab.git("switch -q main");
        lab.ix("cache gc --older-than 0").exits(0);
        lab.git("switch -q topic");
        lab.runs("teal", "");
    }
}
