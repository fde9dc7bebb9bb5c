//! Handing GPUs and ports to local jobs. `nvml.c` stands in for NVIDIA's library.

use std::collections::HashSet;

use crate::lab::{Lab, MASTER, SETTINGS, finish, until};

/// A machine with some GPUs, and a job of `teal` for each of these numbers of GPUs.
pub fn machine(gpus: usize, widths: &str) -> Lab {
    let lab = Lab::new();
    let row = |(gpus, size)| format!("      - {{ size: {size}, gpus: {gpus} }}\n");
    lab.write(
        MASTER,
        &format!(
            "teal:\n  name: teal\n  scenarios:\n    matrix:\n{}",
            String::from_iter(widths.split(' ').zip(1..).map(row))
        ),
    );
    lab.write("../nvml.c", include_str!("nvml.c"));
    lab.write("../gpus/driver", "550.1");
    lab.write("../gpus/model", "Test GPU");
    (0..gpus).for_each(|index| lab.write(&format!("../gpus/{index}"), ""));
    lab.bash("mkdir ../lib; cc -w -shared -fPIC ../nvml.c -o ../lib/libnvidia-ml.so.1").exits(0);
    lab.with("LD_LIBRARY_PATH", lab.outside("lib")).with("GPUS", lab.outside("gpus"))
}

/// Fails if another job has one of its GPUs, and waits until `$OUTSIDE/go` exists.
const HOLD: &str = r#"for gpu in ${CUDA_VISIBLE_DEVICES//,/ }; do mkdir "$OUTSIDE/held-$gpu"; done
echo "$PORT" >>"$OUTSIDE/ports"
until [[ -e $OUTSIDE/go ]]; do sleep 0.02; done
for gpu in ${CUDA_VISIBLE_DEVICES//,/ }; do rmdir "$OUTSIDE/held-$gpu"; done
"#;

fn before_report(lab: &Lab, code: &str) {
    lab.write("jobs/teal.sh", &format!("set -e\n{code}\nsource jobs/lib.sh\nreport 7\n"));
    lab.append(
        SETTINGS,
        &format!("ignore: ['{}/**']\n", lab.outside("").display().to_string().trim_end_matches('/')),
    );
}

fn held(lab: &Lab) -> usize {
    (0..8).filter(|gpu| lab.outside(&format!("held-{gpu}")).exists()).count()
}

#[test]
fn jobs_are_packed_into_the_gpus_and_get_ports_of_their_own() {
    let lab = machine(4, "1 1 2 4 2 1");
    before_report(&lab, HOLD);
    let mut run = lab.spawn("run -j 8");
    until(|| held(&lab) == 4);
    lab.write("../go", "");
    assert!(run.wait().unwrap().success());
    assert_eq!(
        HashSet::<_>::from_iter(lab.read("../ports").lines().map(|port| port.parse::<u16>().unwrap())).len(),
        6
    );
    lab.ran();
    lab.with("CUDA_VISIBLE_DEVICES", "3").runs("", "");
}

#[test]
fn two_runs_never_share_a_gpu() {
    let lab = machine(1, "1");
    before_report(&lab, HOLD);
    lab.commit();
    let (mut first, other) = (lab.spawn("run"), lab.cloned("other"));
    until(|| held(&lab) == 1);
    let second = other.bash(
        "ixbuild run 2>../said & until grep -q 'GPU 0, which another run holds' ../said; do sleep 0.02; done
         touch ../go; wait $!",
    );
    second.exits(0);
    assert!(first.wait().unwrap().success());
    assert_eq!(lab.ran(), "teal1 teal1");
}

#[test]
fn the_callers_variable_is_the_pool_and_a_job_that_cannot_fit_is_refused() {
    let lab = machine(4, "0 2 3");
    before_report(&lab, r#"echo "$SIZE $CUDA_VISIBLE_DEVICES" >>"$OUTSIDE/given""#);
    lab.with("CUDA_VISIBLE_DEVICES", "GPU-3,1").ix("run").exits(1).says(
        "not run: teal/gpus3-size3: it needs 3 GPUs, and this run may use 2 (CUDA_VISIBLE_DEVICES: GPU-3, 1)",
    );
    assert_eq!(lab.read("../given"), "2 GPU-3,1\n1 GPU-3,1\n");
}

#[test]
fn a_busy_gpu_is_waited_for_and_a_disturbed_sample_is_taken_again() {
    let lab = machine(1, "1");
    before_report(
        &lab,
        r#"echo $$ >>"$OUTSIDE/gpus/0"; touch "$OUTSIDE/started"; until [[ -e $OUTSIDE/go ]]; do sleep 0.02; done"#,
    );
    let script = r#"said() { until grep -q "$1" ../said; do sleep 0.02; done; }
        sleep 100 & neighbour=$!; echo $! >>../gpus/0
        ixbuild run 2>../said & run=$!
        said "waiting.*GPU 0, on which process $neighbour (sleep) computes"
        [[ ! -e ../started ]]; kill $neighbour
        until [[ -e ../started ]]; do sleep 0.02; done
        sleep 100 & neighbour=$!; echo $! >>../gpus/0
        said "retry.*it was disturbed on GPU 0, on which process $neighbour"
        touch ../go; kill $neighbour; wait $run"#;
    finish(lab.command("timeout").args(["100", "bash", "-ec", script])).exits(0);
    assert_eq!(lab.ran(), "teal1");
    lab.ix("log teal").says("Test GPU, driver 550.1").says("limited to 700 W; throttled by power cap");
}

#[test]
fn the_model_and_the_driver_are_hardware() {
    let lab = machine(1, "1 1");
    lab.with("LD_LIBRARY_PATH", "").runs("teal/gpus1-size1", "teal1");
    lab.ix("why teal/gpus1-size1").says("its GPUs: none known -> Test GPU");
    lab.runs("", "teal1 teal2");
    lab.write("../gpus/driver", "560.2");
    lab.ix("why teal/gpus1-size2").says("its GPUs: Test GPU, driver 550.1 -> Test GPU, driver 560.2");
    lab.runs("", "teal1 teal2");
}
