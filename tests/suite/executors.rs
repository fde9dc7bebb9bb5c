//! The contract that both job runners keep: the supervisor on this machine, and the batch script in Slurm.

use crate::lab::{Lab, MASTER, SETTINGS};

/// An `sbatch` that runs the batch script at once, and a queue that says it has ended.
const PROGRAMS: [(&str, &str); 2] = [
    ("sbatch", r#"echo "${!#}" >~/script; SLURM_JOB_ID=7 LEAKED=1 bash "${!#}"; echo 7"#),
    ("squeue", r#"[[ ! -e ~/script ]] || echo "7|COMPLETED|n1||$(dirname "$(<~/script)")""#),
];

/// Checks a workspace whose `teal` runs this script, once for each runner.
fn on_both(settings: &str, script: &str, check: fn(&Lab)) {
    for runner in ["local", "cluster"] {
        println!("on {runner}");
        let lab = Lab::new().with("LEAKED", "1").with("API_TOKEN", "hunter2-hunter2");
        for (name, code) in PROGRAMS {
            lab.write(&format!("../bin/{name}"), &format!("#!/bin/bash\n{code}\n"));
        }
        lab.bash("chmod +x ../bin/*").exits(0);
        lab.replace(MASTER, "name: teal", &format!("name: teal\n  runner: {runner}"));
        let common = "outputs: ['res*.json']\npass-env: [OUTSIDE, API_TOKEN]\nslurm: { cluster: [] }";
        lab.write(SETTINGS, &format!("command: source jobs/teal.sh\n{common}\n{settings}\n"));
        lab.write("jobs/teal.sh", script);
        lab.commit();
        check(&lab);
    }
}

#[track_caller]
fn result(lab: &Lab) -> String {
    lab.ix("run teal --out out").exits(0);
    lab.read("out/teal/size1/result.json")
}

#[track_caller]
fn assert_fails(lab: &Lab, arguments: &str, why: &str) {
    lab.ix(&format!("run teal {arguments}")).exits(1).says(why);
    assert_eq!(lab.planned("teal", "action"), "run");
}

#[test]
fn a_job_gets_its_own_variables_and_no_input() {
    let script = r#"echo "$SIZE ${LEAKED:-unset} ${#API_TOKEN} [$(cat)]" >result.json"#;
    on_both("", script, |lab| assert_eq!(result(lab), "1 unset 15 []\n"));
}

#[test]
fn a_failure_inside_a_pipeline_fails_the_job() {
    on_both("", "echo 1 >result.json\n(exit 3) | cat\ntrue", |lab| assert_fails(lab, "", "exit 3"));
}

#[test]
fn a_missing_output_fails_the_job() {
    on_both("", "true", |lab| assert_fails(lab, "", "it wrote no res*.json"));
}

#[test]
fn a_job_gets_its_builds_outputs_and_each_sample_is_processed() {
    let steps = "build: { command: 'mkdir out; echo \"echo 4\" >out/engine; chmod +x out/engine', outputs: [out] }\n\
                 process: { command: tr 4 5 <result.json >five.json, outputs: [five.json] }\nrepeat: 2";
    on_both(steps, "out/engine >result.json", |lab| {
        lab.ix("run teal").exits(0).says("Built: 1. Processed: 2.");
        assert_eq!((&*result(lab), &*lab.read("out/teal/size1/five.json")), ("4\n", "5\n"));
    });
}

#[test]
fn accept_can_refuse_a_result() {
    on_both("accept: grep -q 2 result.json", "echo 1 >result.json", |lab| {
        assert_fails(lab, "", "`accept` refused its outputs (exit 1)")
    });
}

#[test]
fn a_job_is_stopped_at_its_timeout_and_cleaned_up_after() {
    on_both("cleanup: echo cleaned >>$OUTSIDE/ran", "echo 1 >result.json\nsleep 600", |lab| {
        assert_fails(lab, "--timeout 1s", "it timed out");
        assert_eq!(lab.ran(), "cleaned");
    });
}

#[test]
fn nothing_that_cleanup_does_changes_the_result() {
    for cleanup in ["rm result.json", "echo 2 >>result.json", "echo 2 >result.json; exit 1"] {
        for script in ["echo 1 >result.json", "echo 1 >raw; ln -s raw result.json"] {
            on_both(&format!("cleanup: {cleanup}"), script, |lab| assert_eq!(result(lab), "1\n"));
        }
    }
}

#[test]
fn a_secret_is_masked_in_the_log() {
    on_both("", "echo \"token $API_TOKEN\"\necho 1 >result.json", |lab| {
        result(lab);
        lab.ix("log teal").exits(0).says("token ***").omits("hunter2");
    });
}

#[test]
fn no_process_outlives_its_job() {
    on_both("", "sleep 600 &\necho $! >result.json", |lab| {
        let state = std::fs::read_to_string(format!("/proc/{}/stat", result(lab).trim()));
        assert!(state.ok().is_none_or(|state| state.contains(") Z ")));
    });
}
