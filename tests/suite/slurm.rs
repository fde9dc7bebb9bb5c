use std::collections::HashSet;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{ALL, Lab, MASTER, SETTINGS, files_under, key, server, until};
use crate::run::{FLAKE, GATE, before_teal};

/// `red` runs on the two `alpha` nodes, and `teal` on the `beta` one.
fn cluster(sizes: [&str; 2]) -> Lab {
    let lab = Lab::new().with("SLURM_CONF", server("SLURM_CONF"));
    let on = |name, sizes, label| {
        key(name, sizes).replace("  scenarios", &format!("  runner: {label}\n  scenarios"))
    };
    lab.write(MASTER, &(on("red", sizes[0], "a") + &on("teal", sizes[1], "b")));
    lab.append(SETTINGS, "slurm:\n  a: [--constraint=alpha]\n  b: [--constraint=beta]\n");
    lab
}

fn queue(lab: &Lab) -> String {
    lab.bash("squeue --noheader --format %i").exits(0).out
}

#[test]
#[ignore = "needs Slurm"]
fn jobs_run_on_their_labels_nodes_and_no_secret_is_written() {
    let lab = cluster(["1, 2", "1"]).with("API_TOKEN", "very-secret-value");
    before_teal(&lab, &format!("{FLAKE}echo \"$SLURMD_NODENAME $API_TOKEN\"\n"));
    lab.ix("run").exits(2);
    lab.runs("--all --retries 1", ALL).says("flaky");
    lab.ix("log teal").says("b1 ***");
    assert!(
        files_under(&lab.root)
            .iter()
            .all(|file| !String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("very-secret"))
    );
    lab.runs("--all", "");
}

#[test]
#[ignore = "needs Slurm"]
fn a_refused_submission_fails_its_job_alone() {
    let lab = cluster(["1", "1"]);
    lab.replace(SETTINGS, "=beta", "=nowhere");
    lab.ix("run --all").exits(1).says("feature");
    assert_eq!(lab.ran(), "red1");
}

#[test]
#[ignore = "needs Slurm"]
fn a_signal_cancels_its_own_jobs_and_no_others() {
    let lab = cluster(["1", "1"]);
    before_teal(&lab, GATE);
    let other = lab.bash("sbatch --parsable --output /dev/null --wrap 'sleep 300'").exits(0).out;
    let mut run = lab.spawn("run teal");
    until(|| lab.outside("started").exists());
    kill(Pid::from_raw(run.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
    until(|| queue(&lab) == other);
    lab.bash(&format!("scancel {other}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_sweep_survives_a_kill_a_controller_restart_and_a_lost_node() {
    let sizes = |count: usize| (1..=count).map(|size| size.to_string()).collect::<Vec<_>>().join(", ");
    let lab = cluster([&sizes(130), &sizes(70)]);
    lab.replace("jobs/lib.sh", "report() {", "report() {\n  sleep 0.5");
    let reach = |count| {
        until(|| std::fs::read_to_string(lab.outside("ran")).unwrap_or_default().lines().count() >= count)
    };

    let mut first = lab.spawn("run --all");
    reach(30);
    first.kill().and_then(|()| first.wait()).unwrap();
    let mut second = lab.spawn("run --all");
    reach(70);
    lab.bash("scontrol shutdown slurmctld").exits(0);
    reach(110);
    lab.bash("scontrol update nodename=a2 state=down reason=test").exits(0);
    let status = second.wait().unwrap();
    lab.bash("scontrol update nodename=a2 state=resume").exits(0);
    assert!(status.success());

    let ran = lab.ran();
    let (executions, distinct) = (ran.split(' ').count(), ran.split(' ').collect::<HashSet<_>>().len());
    let stored = lab.ix("cache ls --json").exits(0).out.matches("\"provenance\"").count();
    println!("{executions} executions reached their end, of {distinct} jobs; {stored} results");
    // The lost node's four jobs may have got that far before they were killed.
    assert!((distinct, stored) == (200, 200) && executions <= 204);
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_reaches_the_time_limit_has_failed_though_it_exits_0() {
    let lab = cluster(["1", "1"]);
    lab.replace(SETTINGS, "=beta", "=beta, --time=1");
    lab.append("jobs/teal.sh", &format!("trap 'exit 0' TERM\n{GATE}"));
    lab.ix("run teal").exits(1).says("it reached Slurm's time limit");
    assert_eq!((lab.ran(), lab.planned("teal", "action")), ("teal1".to_owned(), "run".to_owned()));
    lab.ix("log teal --out fetched").exits(0);
    assert_eq!(lab.json("fetched/result.json")["speed"], 7);
}

#[test]
#[ignore = "needs Slurm"]
fn a_preempted_job_is_submitted_again_and_is_not_flaky() {
    let lab = cluster(["1", "1"]);
    before_teal(&lab, GATE);
    let mut run = lab.spawn("run teal");
    until(|| lab.outside("started").exists());
    lab.bash("srun --partition urgent --nodelist b1 --cpus-per-task 4 touch ~/gate").exits(0);
    assert!(run.wait().unwrap().success());
    assert_eq!(lab.ran(), "teal1");
    let attempts = lab.ix("log teal --attempts").omits("flaky").out;
    let ends: Vec<_> = attempts.lines().map(|line| line.rsplit(": ").next().unwrap()).collect();
    assert_eq!(ends, ["passed", "it was preempted"]);
}

#[test]
#[ignore = "needs Slurm"]
fn both_samples_of_a_pair_run_on_one_node() {
    let lab = cluster(["1, 2", "1"]);
    let script = |gain| {
        format!("source jobs/lib.sh\necho \"$SLURMD_NODENAME\" >>\"$OUTSIDE/nodes$SIZE\"\nreport {gain}\n")
    };
    lab.write("jobs/red.sh", &script(1000));
    lab.commit();
    lab.write("jobs/red.sh", &script(500));
    lab.ix("compare red --measure --check")
        .exits(1)
        .starts("Worse: speed of red is 50% lower at both points.");
    for file in ["../nodes1", "../nodes2"] {
        // The first two samples screen the point.
        let nodes = Vec::from_iter(lab.read(file).lines().skip(2).map(str::to_owned));
        assert!(nodes.len() == 8 && nodes.chunks(2).all(|pair| pair[0] == pair[1]), "{nodes:?}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn what_a_job_and_its_tasks_read_on_a_node_counts() {
    let lab = cluster(["1", "1"]);
    lab.bash("echo .venv >.gitignore; mkdir -p .venv/bin; echo 1 | tee ~/model ~/task .venv/package")
        .exits(0);
    before_teal(
        &lab,
        "cat ~/model ~/$(echo ecapskrow | rev)/.venv/package; srun sh -c 'cat ~/$(echo ksat | rev)'\n",
    );
    lab.bash("ln -s $PWD ~/workspace").exits(0);
    lab.runs("teal", "teal1");
    for file in ["../model", "../task", ".venv/package"] {
        lab.runs("teal", "");
        lab.write(file, "2");
        lab.runs("teal", "teal1");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn points_run_in_their_servers_allocation_and_a_stalled_one_fails() {
    let lab = cluster(["1", "1, 2, 3"]);
    crate::serve::add_server(&lab);
    lab.append(SETTINGS, "stall: 3s\n");
    lab.append("jobs/teal.sh", "echo \"$SLURM_JOB_ID\" >>\"$OUTSIDE/ids\"\n((SIZE != 2)) || sleep 100\n");
    lab.ix("run teal").exits(1).says("teal/size2: its log and files did not grow");
    // Slurm signals every process of a job, so the server's own trap may not get to its end.
    assert_eq!(crate::serve::events(&lab).replace(" end", ""), "start reset 1 reset 2 start reset 3");
    let ids = lab.read("../ids");
    let ids = Vec::from_iter(ids.lines());
    assert!(ids[0] == ids[1] && ids[1] != ids[2], "{ids:?}");
    assert_eq!((lab.planned("teal", "action"), queue(&lab)), ("reuse run reuse".to_owned(), String::new()));
    lab.ix("log teal/size3").says("loaded teal");
}
