//! Configs, workflows and results are read as people and programs write them.

use crate::lab::{ALL, Lab, MASTER, SETTINGS};

fn csv(lab: &Lab, result: &str) -> String {
    lab.append("jobs/teal.sh", &format!("printf '{result}' >result.json\n"));
    lab.runs("teal", "teal1");
    lab.ix("export teal --out ../out").exits(0);
    let columns = |line: &str| line.split(',').skip(1).take(4).collect::<Vec<_>>().join(",");
    lab.read("../out/results.csv").lines().map(columns).collect::<Vec<_>>().join(" ")
}

#[test]
fn results_may_hold_nan_several_lines_and_a_parameters_name() {
    let lab = Lab::new();
    assert_eq!(csv(&lab, r#"{"a": -Infinity, "b": "NaN", "c": NaN}"#), "name,size,a,b teal,1,,NaN");
    assert_eq!(csv(&lab, r#"{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n"#), "name,size,a,b teal,1,1,2 teal,1,3,4");
    assert_eq!(csv(&lab, r#"{"size": 37.5, "b": 2}"#), "name,param.size,size,b teal,1,37.5,2");
}

#[test]
fn a_point_with_no_readable_value_leaves_its_curve_partial() {
    for result in ["Killed", "{}", r#"{"a": NaN}"#] {
        let lab = Lab::new();
        lab.append("jobs/teal.sh", &format!("echo '{result}' >result.json\n"));
        lab.runs("teal", "teal1");
        lab.ix("export teal --out ../out").exits(1).says("result.json holds no");
    }
}

#[test]
fn matrix_values_reach_the_job_as_typed_and_once() {
    let lab = Lab::new();
    lab.replace(MASTER, "size: [1] }", "size: [on, off, no, True, on] }\n      - { size: [off] }");
    lab.write("jobs/teal.sh", "echo $SIZE | tee -a $OUTSIDE/ran >result.json\n");
    assert_eq!(lab.jobs("teal").len(), 4);
    lab.runs("teal", "True no off on");
}

#[test]
fn a_master_may_end_in_yml_and_other_configs_are_refused_so() {
    let lab = Lab::new();
    lab.git(&format!("mv {MASTER} configs/lab-master.yml"));
    lab.runs("", ALL);
    for file in ["perf-changelog", "configs/ixbuild"] {
        lab.git(&format!("mv {file}.yaml {file}.yml"));
        lab.ix("plan").refuses(&format!(
            "error: {file}.yml is not read under that name\nhint: rename it to {file}.yaml"
        ));
    }
}

#[test]
fn patterns_that_match_nothing_and_missing_variants_are_found() {
    let lab = Lab::new();
    lab.append(
        SETTINGS,
        "inputs: [jobs/*.sh, 'dta/**']\noverrides: [{ when: { key: [tael, red] }, env: { A: 1 } }]\n",
    );
    let found = lab.findings("", "unused-pattern");
    assert_eq!(found.iter().map(|own| own["line"].as_u64().unwrap()).collect::<Vec<_>>(), [4, 5]);
    lab.write("r.yaml", "base: {}\noverride_fast: {}\n");
    lab.append("jobs/teal.sh", "serve r.yaml:override_fats\n");
    lab.ix("check").exits(1).prints(
        "
        error[missing-file]: r.yaml has no variant `override_fats`
          configs/lab-master.yaml:6:1
          | teal:
          | ^^^^
        hint: did you mean `override_fast`?
        keys: teal

        warning[unused-pattern]: the input `dta/**` matches no file
          configs/ixbuild.yaml:4:21
          | inputs: [jobs/*.sh, 'dta/**']
          |                     ^^^^^^^^
        hint: mend or remove it

        warning[unused-pattern]: the override for `tael` picks no job
          configs/ixbuild.yaml:5:29
          | overrides: [{ when: { key: [tael, red] }, env: { A: 1 } }]
          |                             ^^^^
        hint: did you mean `teal`?

        1 error, 2 warnings, 0 notes.",
    );
}

#[test]
fn a_workflows_launch_step_and_defaults_count() {
    let lab = Lab::new();
    lab.append(SETTINGS, "overrides: [{ workflow-env: { file: w.yml, step: launch.sh } }]\n");
    lab.write(
        "w.yml",
        "on: { workflow_call: { inputs: { algo: { default: tree } } } }\njobs:\n  j:\n    steps:\n      - env: { ALGO: '${{ inputs.algo }}' }\n        run: |\n          echo starting\n          bash launch.sh\n          upload\n",
    );
    lab.append("jobs/teal.sh", "echo $ALGO $RING >result.json\n");
    lab.runs("teal", "teal1");
    for (old, new, expected) in [
        ("echo starting", "echo go", None),
        ("upload", "upload all", None),
        ("default: tree", "default: ring", Some("ring\n")),
        ("echo go", "export RING=2", Some("ring 2\n")),
        ("export RING=2", "export RING=2\n          echo go; ulimit -n 99", Some("ring 2\n")),
        ("bash launch", "numactl -N0 bash launch", Some("ring 2\n")),
    ] {
        lab.replace("w.yml", old, new);
        lab.runs("teal --out ../out", expected.map_or("", |_| "teal1"));
        expected.inspect(|text| assert_eq!(lab.read("../out/teal/size1/result.json"), *text));
    }
}

#[test]
fn a_projects_commands_and_sources_are_foreseen() {
    for command in ["python3 -m pkg", "bench", "uv run bench"] {
        let lab = Lab::new();
        lab.write("pyproject.toml", "[project.scripts]\nbench = 'pkg.__main__:main'\n");
        lab.write("src/pkg/__main__.py", "print(1)\n");
        lab.write("jobs/teal.sh", command);
        lab.commit();
        lab.write("src/pkg/__main__.py", "print(2)\n");
        assert_eq!(lab.planned("--base main", "key"), "teal", "{command}");
    }
}

#[test]
fn a_script_that_python_starts_is_evaluated() {
    let lab = Lab::new();
    lab.write("jobs/teal.sh", "python3 drive.py");
    lab.write("drive.py", "import subprocess\nsubprocess.run(['bash', 'inner.sh'])\n");
    lab.write("inner.sh", "d=data\ncd $d\ncat one\n");
    lab.write("data/one", "1");
    lab.commit();
    lab.write("data/one", "2");
    assert_eq!(lab.planned("--base main", "key"), "teal");
}

#[test]
fn indenting_a_batch_directive_is_a_change() {
    let lab = Lab::new();
    lab.write("jobs/teal.sh", "#SBATCH --exclusive\ntrue\n");
    lab.commit();
    lab.replace("jobs/teal.sh", "#SBATCH", " #SBATCH");
    assert_eq!(lab.planned("--base main", "key"), "teal");
}
