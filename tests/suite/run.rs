use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{ALL, Lab, MASTER, SETTINGS, until};

pub const GATE: &str = "touch \"$OUTSIDE/started\"\nuntil [ -e \"$OUTSIDE/gate\" ]; do sleep 0.05; done\n";
pub const FLAKE: &str = "[ -e \"$OUTSIDE/flaked\" ] || { touch \"$OUTSIDE/flaked\"; exit 1; }\n";

pub fn before_teal(lab: &Lab, code: &str) {
    lab.replace("jobs/teal.sh", "report", &format!("{code}report"));
}

#[test]
fn no_failure_is_served() {
    let lab = Lab::new();
    lab.append(SETTINGS, "accept: \"! grep -q 'successes.: 0' result.json\"\n");
    for script in
        ["echo '{\"half' >result.json; kill -KILL $$", "true", "echo '{\"successes\": 0}' >result.json"]
    {
        lab.write("jobs/teal.sh", script);
        lab.ix("run teal").exits(1);
        assert_eq!(lab.planned("teal", "action"), "run", "{script}");
    }
}

#[test]
fn a_job_has_its_own_folder_and_only_its_own_variables() {
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", "name: teal\n  note: $(touch pasted)");
    lab.write("jobs/teal.sh", "echo \"$NOTE ${STRAY-withheld}\" >result.json; pwd >\"$OUTSIDE/folder\"");
    lab.with("STRAY", "leaked").ix("run teal --out out").exits(0);
    assert_eq!(lab.read("out/teal/size1/result.json"), "$(touch pasted) withheld\n");
    assert_ne!(lab.read("../folder").trim(), lab.root.to_str().unwrap());
}

#[test]
fn an_edit_during_a_run_does_not_reach_the_store() {
    for (flag, code) in [("", 0), ("--in-place", 1)] {
        let lab = Lab::new();
        before_teal(&lab, GATE);
        let mut run = lab.spawn(&format!("run teal {flag}"));
        until(|| lab.outside("started").exists());
        lab.replace("jobs/lib.sh", "SIZE *", "9 * SIZE *");
        lab.write("../gate", "");
        assert_eq!(run.wait().unwrap().code(), Some(code));
        assert_eq!(lab.planned("teal", "action"), "run");
    }
}

#[test]
fn a_signal_ends_the_whole_process_tree_and_cleanup_runs() {
    let lab = Lab::new();
    lab.append(SETTINGS, "cleanup: touch \"$OUTSIDE/cleaned\"\n");
    before_teal(&lab, &format!("setsid sleep 600 & echo $! >\"$OUTSIDE/pid\"\n{GATE}"));
    let mut run = lab.spawn("run teal");
    until(|| lab.outside("started").exists());
    kill(Pid::from_raw(run.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(143));
    assert!(lab.outside("cleaned").exists());
    assert!(!std::path::Path::new(&format!("/proc/{}/exe", lab.read("../pid").trim())).exists());
}

#[test]
fn a_job_that_passes_after_failing_is_flaky() {
    let lab = Lab::new();
    before_teal(&lab, FLAKE);
    lab.runs("teal --retries 1", "teal1").prints(
        "
        flaky: teal/size1
        1 ran, 0 reused, in [duration].",
    );
    assert_eq!(lab.ix("log teal --attempts").exits(0).out.matches("attempt ").count(), 2);
    lab.runs("teal --force", "teal1").omits("flaky");
}

#[test]
fn a_timeout_fails_the_job() {
    let lab = Lab::new();
    before_teal(&lab, GATE);
    lab.ix("run teal --timeout 0.3").exits(1).prints(
        "
        failed: teal/size1: it timed out
        0 ran, 0 reused, 1 failed, in [duration]. `ixbuild log JOB` shows a whole log.",
    );
    assert_eq!(lab.ran(), "");
}

#[test]
fn a_failed_canary_or_a_budget_starts_nothing_else() {
    let lab = Lab::new();
    lab.ix("run --max-jobs 2").exits(2);
    lab.replace("jobs/lib.sh", "  echo \"{", "  exit 1\n  echo \"{");
    lab.ix("run --canary --jobs 3").exits(1);
    assert_eq!(lab.ran().split(' ').count(), 1);
}

#[test]
fn a_job_runs_only_where_its_label_is_served() {
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", "name: teal\n  runner: big");
    lab.write("configs/runners.yaml", "labels:\n  big: [big_0]\n");
    lab.ix("run teal").exits(1).prints("
        not run: teal/size1: this machine does not serve `big`: RUNNER_NAME is none of its nodes, and no `slurm` setting maps it
        0 ran, 0 reused, 1 not run, in [duration].");
    lab.with("RUNNER_NAME", "big_0").ix("run").exits(1);
    assert_eq!(lab.ran(), "red1 red2");
    lab.with("RUNNER_NAME", "big_0").runs("teal", "teal1");
}

#[test]
fn two_runs_on_one_store_start_each_job_once() {
    let lab = Lab::new();
    before_teal(&lab, GATE);
    let runs = [lab.spawn("run"), lab.spawn("run")];
    until(|| lab.outside("started").exists());
    lab.write("../gate", "");
    runs.into_iter().for_each(|mut run| assert!(run.wait().unwrap().success()));
    assert_eq!(lab.ran(), ALL);
}

#[test]
fn a_matrix_job_refuses_another_fingerprint() {
    let lab = Lab::new();
    let planned = lab.planned("teal", "fingerprint");
    lab.append("jobs/teal.sh", "env echo\n");
    lab.ix(&format!("run teal/size1 --expect {planned}")).refuses("
        error: teal/size1 has the fingerprint [id], not the planned [id]
        hint: check out the commit that was planned, with the same ixbuild; a `local` job must be planned where it runs");
}

#[test]
fn out_replaces_a_jobs_earlier_outputs_and_keeps_other_files() {
    let lab = Lab::new();
    lab.replace(SETTINGS, "[result.json]", "[result.json, old.txt]");
    lab.append("jobs/teal.sh", "echo x >old.txt\n");
    lab.write("out/teal/size1/notes/mine.txt", "mine");
    lab.runs("teal --out out", "teal1");
    lab.replace(SETTINGS, ", old.txt", "");
    lab.runs("teal --out out", "teal1");
    let files = || lab.bash("cd out/teal/size1; find . -type f | sort").out;
    assert_eq!(files(), "./notes/mine.txt\n./result.json\n");
    lab.append("jobs/teal.sh", "false\n");
    lab.ix("run teal --out out").exits(1);
    assert_eq!(files(), "./notes/mine.txt\n");
}

/// An allocator may turn huge pages off for its process, and every job would inherit that and be measured without them.
#[test]
fn a_job_has_huge_pages_as_its_caller_does() {
    let (lab, look) = (Lab::new(), "sed -n /^THP_enabled/p /proc/self/status");
    before_teal(&lab, &format!("{look} >\"$OUTSIDE/pages\"\n"));
    lab.runs("teal", "teal1");
    assert_eq!(lab.read("../pages"), lab.bash(look).exits(0).out);
}
