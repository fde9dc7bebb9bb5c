//! What one real cluster cannot show: other clusters, federations, and a controller that loses requests.

use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{Lab, MASTER, SETTINGS, until};

/// The queue holds one job, as files in the home folder. `squeue` shows it only to those who ask its cluster.
const PROGRAMS: [(&str, &str); 3] = [
    (
        "sbatch",
        r#"env >~/variables; echo "$*" >>~/submitted; echo PENDING >~/state; echo "${!#}" >~/script
        if [[ $* =~ --clusters=([a-z]+) ]]; then echo "${BASH_REMATCH[1]}" >~/cluster; echo "7;${BASH_REMATCH[1]}"; else echo 7; fi"#,
    ),
    (
        "squeue",
        r#"echo >>~/polls; [[ -e ~/script && ! -e ~/hidden ]] || exit 0
        if [[ -e ~/cluster ]]; then [[ $* == *--clusters=*$(<~/cluster)* ]] || exit 0; echo "CLUSTER: $(<~/cluster)"; fi
        echo "7|$(<~/state)|n1|a comment of the site's|$(dirname "$(<~/script)")""#,
    ),
    ("scancel", r#"echo "$*" >>~/cancelled; [[ -e ~/deaf ]] || echo CANCELLED >~/state"#),
];

fn cluster(arguments: &str) -> Lab {
    let lab = Lab::new();
    for (name, code) in PROGRAMS {
        lab.write(&format!("../bin/{name}"), &format!("#!/bin/bash\n{code}\n"));
    }
    lab.bash("chmod +x ../bin/*").exits(0);
    lab.replace(MASTER, "name: teal", "name: teal\n  runner: big\n  gpus: 8");
    lab.append(SETTINGS, &format!("slurm: {{ big: [{arguments}] }}\n"));
    lab.commit();
    lab
}

fn await_polls(lab: &Lab) {
    lab.write("../polls", "");
    until(|| lab.read("../polls").len() >= 3);
}

fn submit(lab: &Lab) -> Child {
    let run = lab.spawn("run teal");
    until(|| lab.outside("script").exists());
    run
}

/// Runs the queued job, after which Slurm lists it in this state.
fn schedule(lab: &Lab, state: &str) {
    lab.bash(&format!("SLURM_JOB_ID=7 bash \"$(<~/script)\"; echo {state} >~/state")).exits(0);
}

#[track_caller]
fn assert_measured_once(lab: &Lab, mut run: Child) {
    assert!(run.wait().unwrap().success());
    assert_eq!((lab.ran().as_str(), lab.read("../submitted").lines().count()), ("teal1", 1));
    assert_eq!(lab.planned("teal", "action"), "reuse");
}

fn interrupt(mut run: Child) {
    kill(Pid::from_raw(run.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
}

#[test]
fn sbatch_gets_the_callers_token_and_account_and_the_jobs_cpus_but_no_unhashed_hardware() {
    let lab =
        cluster("").with("SLURM_JWT", "token").with("SBATCH_ACCOUNT", "us").with("SBATCH_PARTITION", "old");
    lab.replace(MASTER, "gpus: 8", "gpus: 8\n  cpus: 16");
    lab.append("jobs/teal.sh", "[[ -z $(env | grep SLURM_JWT) ]]\n");
    let run = submit(&lab);
    schedule(&lab, "COMPLETED");
    assert_measured_once(&lab, run);
    assert_eq!(
        lab.bash("grep -E '^(SLURM|SBATCH)' ~/variables | sort").out,
        "SBATCH_ACCOUNT=us\nSLURM_JWT=token\n"
    );
    assert!(lab.read("../submitted").contains("--cpus-per-task=16"));
}

#[test]
fn slurm_is_refused_where_the_launchers_allocate_for_themselves() {
    let lab = crate::inferencex::checkout();
    let label = lab.jobs("single")[0]["runner"].take();
    lab.write(SETTINGS, &format!("slurm: {{ {label}: [] }}\n"));
    lab.ix("run single").exits(2).says("two sets of GPUs");
}

#[test]
fn a_job_on_another_cluster_is_watched_and_cancelled_there() {
    let lab = cluster("'--clusters=annex,other'");
    let run = submit(&lab);
    await_polls(&lab);
    interrupt(run);
    assert_eq!(lab.read("../cancelled"), "--clusters=annex 7\n");
}

#[test]
fn a_job_that_a_sibling_runs_is_waited_for() {
    let lab = cluster("");
    let run = submit(&lab);
    lab.write("../state", "REVOKED");
    await_polls(&lab);
    schedule(&lab, "REVOKED");
    assert_measured_once(&lab, run);
}

#[test]
fn a_queued_job_is_adopted_after_a_kill_and_git_clean() {
    let lab = cluster("--clusters=annex");
    let mut first = submit(&lab);
    first.kill().and_then(|()| first.wait()).unwrap();
    lab.git("clean -qfdx");
    let second = lab.spawn("run teal");
    await_polls(&lab);
    schedule(&lab, "COMPLETED");
    assert_measured_once(&lab, second);
}

#[test]
fn a_job_that_finished_unwatched_survives_the_loss_of_its_folder() {
    let lab = cluster("");
    let mut first = submit(&lab);
    first.kill().and_then(|()| first.wait()).unwrap();
    schedule(&lab, "COMPLETED");
    // A second copy in the queue does not run it again.
    lab.bash("bash \"$(<~/script)\"").exits(1);
    lab.git("clean -qffdx");
    assert_measured_once(&lab, lab.spawn("run teal"));
}

#[test]
fn gpus_are_asked_for_beside_other_resources() {
    let cases = [
        ("--gres-flags=enforce-binding", "--gres-flags=enforce-binding --gres=gpu:8 "),
        ("'--gres tmpfs:100G'", "--gres tmpfs:100G --gres=gpu:8,tmpfs:100G "),
        ("'--gres=gpu:h100:4,tmpfs:1G'", "--gres=gpu:h100:4,tmpfs:1G --parsable"),
        ("-G4", "-G4 --parsable"),
    ];
    for (own, expected) in cases {
        let lab = cluster(own);
        interrupt(submit(&lab));
        assert!(lab.read("../submitted").contains(expected), "{}", lab.read("../submitted"));
    }
}

#[test]
#[ignore = "takes twenty seconds"]
fn a_job_that_squeue_never_shows_is_not_submitted_again() {
    let lab = cluster("");
    lab.write("../hidden", "");
    for _ in 0..2 {
        lab.ix("run teal").exits(1).says("Slurm job 7 is not in `squeue`");
    }
    schedule(&lab, "COMPLETED");
    assert_measured_once(&lab, lab.spawn("run teal"));
}

#[test]
#[ignore = "takes a minute"]
fn a_job_whose_cancel_is_not_confirmed_is_adopted_by_the_next_run() {
    let lab = cluster("");
    lab.write("../deaf", "");
    interrupt(submit(&lab));
    let second = lab.spawn("run teal");
    await_polls(&lab);
    schedule(&lab, "COMPLETED");
    assert_measured_once(&lab, second);
}
