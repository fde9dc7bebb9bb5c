use crate::lab::{ALL, Lab, MASTER, files_under, key, until};
use crate::run::{GATE, before_teal};
use crate::share::on_folder;

#[test]
fn damage_to_any_stored_file_is_a_miss_or_harmless() {
    let lab = Lab::new();
    lab.runs("teal", "teal1");
    lab.bash("cp -a .git/ixbuild ../sound").exits(0);
    for file in files_under(&lab.root.join(".git/ixbuild")) {
        for damage in ["echo garbage >\"$FILE\"", "rm \"$FILE\""] {
            lab.with("FILE", &file)
                .bash(&format!("rm -rf .ixcache .git/ixbuild out; cp -a ../sound .git/ixbuild; {damage}"))
                .exits(0);
            lab.ix("run teal --out out").exits(0);
            assert_eq!(lab.json("out/teal/size1/result.json")["speed"], 7, "{damage} {file:?}");
        }
    }
}

#[test]
fn verify_finds_a_damaged_output() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.ix("cache verify").exits(0);
    lab.bash("grep -rl '\"speed\": 7' .git/ixbuild | xargs sed -i s/7/8/").exits(0);
    lab.ix("cache verify").exits(1).prints("
        teal/size1 in scope unscoped: result.json is altered; it is set aside, and `ixbuild run` measures it again
        2 results sound, 1 damaged.");
    lab.runs("", "teal1");
}

#[test]
fn writers_a_reader_and_gc_can_race() {
    let lab = Lab::new();
    lab.runs("", ALL);
    let repeat = |command: &str| format!("for i in 1 2 3 4 5 6; do {command}; done &");
    let racers = [
        "ixbuild run --force",
        "ixbuild run --force",
        "ixbuild cache gc --max-size 1",
        "ixbuild run --out out; grep -q 20 out/red/size2/result.json",
    ];
    lab.bash(&format!("{} wait -n; wait -n; wait -n; wait -n", racers.map(repeat).join(" "))).exits(0);
    lab.ran();
    lab.ix("cache verify").exits(0);
    lab.runs("", "");
}

#[test]
fn a_kill_at_any_moment_loses_no_stored_result_and_serves_no_wrong_one() {
    let lab = Lab::new();
    const JOBS: usize = 40;
    let sizes: Vec<_> = (1..=JOBS).map(|size| size.to_string()).collect();
    lab.write(MASTER, &key("red", &sizes.join(", ")));
    let (mut stored, mut interrupted) = (0, 0);
    // Each kill falls a little later after a job has run, while ixbuild is storing it or starting the next.
    for step in 0..30 {
        let mut run = lab.spawn("run");
        until(|| !lab.ran().is_empty() || run.try_wait().unwrap().is_some());
        std::thread::sleep(std::time::Duration::from_micros(step * 300));
        run.kill().and_then(|()| run.wait()).unwrap();
        let now = lab.planned("", "action").matches("reuse").count();
        assert!(now >= std::mem::replace(&mut stored, now));
        interrupted += usize::from(now < JOBS);
    }
    assert!(stored > 0 && interrupted > 0, "no kill fell in the middle of a run");
    lab.ix("run --out out").exits(0);
    (1..=JOBS).for_each(|size| {
        assert_eq!(lab.json(&format!("out/red/size{size}/result.json"))["speed"], size * 10)
    });
}

#[test]
fn a_store_that_cannot_be_written_stops_the_run_before_any_job() {
    let lab = Lab::new();
    lab.write(".git/ixbuild/v1/_unscoped/blobs/blake3", "");
    lab.ix("run")
        .refuses("error: cannot write to the store at [tmp]/work/.git/ixbuild: File exists (os error 17)");
    assert_eq!(lab.ran(), "");
}

#[test]
fn results_survive_git_clean_and_are_shared_by_work_trees() {
    let lab = Lab::new();
    lab.git("worktree add -q ../side");
    let side = lab.in_folder("side");
    side.runs("red", "red1 red2");
    lab.git("worktree remove ../side");
    lab.runs("", "teal1");
    lab.git("clean -qffdx");
    lab.runs("", "");
    // `.ixcache` shows them again, and is a whole store by itself.
    let other = lab.cloned("other");
    lab.bash("cp -r .ixcache ../other").exits(0);
    other.ix("plan").exits(0).prints(
        "
        reuse: has a valid result
          key   jobs  runner
          red      2  local
          teal     1  local

        3 jobs in 2 keys: 3 reused.",
    );
    other.git("clean -qffdx");
    other.runs("--out out", "");
}

#[test]
fn a_running_job_survives_git_clean() {
    let lab = Lab::new();
    before_teal(&lab, GATE);
    lab.commit();
    let mut run = lab.spawn("run teal");
    until(|| lab.outside("started").exists());
    lab.git("clean -qfdx");
    assert_eq!(lab.git("status --porcelain"), "");
    lab.write("../gate", "");
    assert!(run.wait().unwrap().success());
    assert_eq!(lab.planned("teal", "action"), "reuse");
}

#[test]
fn workspaces_of_one_repository_keep_their_results_apart_and_take_them_along() {
    let lab = Lab::new();
    lab.bash(
        "mkdir one; git mv configs jobs perf-changelog.yaml one; cp -r one two; echo echo >>two/jobs/lib.sh",
    )
    .exits(0);
    lab.commit();
    lab.runs("-C one", ALL);
    lab.ix("-C two cache gc --older-than 0").exits(0).says("Dropped 0 results");
    lab.git("mv one three");
    lab.runs("-C three", "");
}

#[test]
fn results_that_came_with_a_commit_do_not_outlast_it() {
    let lab = Lab::new();
    let fork = lab.cloned("fork");
    fork.runs("", ALL);
    fork.git("add -f .ixcache/v1 && git commit -qm Results");
    lab.git("fetch -q ../fork && git switch -q --detach FETCH_HEAD");
    lab.ix("plan").exits(0);
    lab.git("switch -q main");
    assert_eq!(lab.planned("", "action"), "run run run");
}

#[test]
fn a_cleaned_clone_keeps_only_what_the_shared_store_lacks() {
    let lab = Lab::new().with("IXBUILD_SCOPE", "pr-1");
    let sharing = on_folder(lab.clone());
    sharing.runs("red", "red1 red2");
    lab.with("IXBUILD_SCOPE", "pr-2").runs("teal", "teal1");
    lab.git("clean -qffdx");
    sharing.runs("red", "");
    assert_eq!(lab.planned("", "action"), "run run run");
    assert_eq!(lab.with("IXBUILD_SCOPE", "pr-2").planned("teal", "action"), "reuse");
}

/// The workflows upload `.ixcache/v1` when a result could not be sent.
#[test]
fn an_uploaded_store_can_be_sent_on_from_another_clone() {
    let lab = Lab::new().with("IXBUILD_SCOPE", "pr-7");
    lab.runs("red", "red1 red2");
    lab.git("clean -qffdx");
    lab.runs("teal", "teal1");
    let other = on_folder(lab.cloned("other"));
    lab.bash("mkdir ../other/.ixcache; cp -r .ixcache/v1 ../other/.ixcache").exits(0);
    other.ix("cache push").exits(0).prints("Sent 3 results.");
    other.cloned("third").runs("--out out", "");
}

#[test]
fn a_group_may_write_in_all_of_a_shared_folder() {
    let lab = on_folder(Lab::new()).with("IXBUILD_SCOPE", "pr-1");
    lab.bash("umask 077; mkdir -p ../remote/v1/pr-1/results; chmod 2770 ../remote; ixbuild run").exits(0);
    let closed =
        lab.bash("find ../remote -type d ! -perm -2070 -o -type f ! -perm -060 -o -perm /007").exits(0);
    assert_eq!(closed.out, "");
}

#[test]
fn a_run_without_a_scope_says_that_it_uploads_nothing() {
    on_folder(Lab::new()).runs("", ALL).shows("3 ran, 0 reused, in [duration].", "note: IXBUILD_SCOPE is not set, so nothing is uploaded to IXBUILD_REMOTE, and these results stay on this machine");
}
