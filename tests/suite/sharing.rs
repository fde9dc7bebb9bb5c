//! Jobs that differ in their numbers or their recipe's name share an evaluation, and none may tell.

use fastrand::Rng;
use ixbuild_sweep::snapshot::Workspace;

use crate::analysis::{Reach, reach, reaches};
use crate::lab::{Lab, MASTER, SETTINGS, key};

/// The fingerprints of all jobs, which must be those that each has when it is analysed alone.
#[track_caller]
fn is_the_same_alone(lab: &Lab, script: &str) -> Vec<String> {
    let workspace = Workspace::find(&lab.root, false).unwrap();
    let together = workspace.present(workspace.tree.clone()).unwrap();
    let jobs = together.default_jobs();
    together.resolve(&jobs).unwrap();
    let check = |job| {
        let alone = workspace.present(workspace.tree.clone()).unwrap();
        alone.resolve(&[job]).unwrap();
        let (alone, shared) = (alone.resolved(job), together.resolved(job));
        assert_eq!(alone.fingerprint, shared.fingerprint, "{job:?} of:\n{script}");
        assert_eq!(alone.dependencies.paths, shared.dependencies.paths, "{job:?} of:\n{script}");
        assert_eq!(alone.dependencies.missing, shared.dependencies.missing, "{job:?} of:\n{script}");
        shared.fingerprint.to_string()
    };
    jobs.into_iter().map(check).collect()
}

/// One job for each recipe. `c` and `d` start scripts, `link` leads to `a`, and `gone` is absent.
const RECIPES: [&str; 7] =
    ["a.yaml", "b.yaml", "c.yaml", "d.yaml", "link.yaml", "gone.yaml", "b.yaml:override_x"];

fn lab_of_recipes() -> Lab {
    let lab = Lab::empty();
    lab.write(SETTINGS, "command: bash main.sh\n");
    let recipes = RECIPES.map(|recipe| format!("'r/{recipe}'")).join(", ");
    lab.write(MASTER, &format!("k:\n  scenarios:\n    matrix:\n      - {{ recipe: [{recipes}] }}\n"));
    lab.write("broken.sh", "if (");
    lab.write("r/a.yaml", "n: 1\n");
    lab.write("r/b.yaml", "base: { n: 1 }\noverride_x: { m: 1 }\n");
    for name in ["c", "d"] {
        lab.write(&format!("r/{name}.yaml"), &format!("command: bash s/{name}.sh\n"));
    }
    for name in ["a", "c", "d"] {
        lab.write(&format!("s/{name}.sh"), "env echo 1\n");
    }
    lab.bash("ln -s a.yaml r/link.yaml").exits(0);
    lab
}

#[test]
fn a_job_depends_on_its_own_recipe_and_on_what_that_leads_to() {
    let cases = [
        ("tool $RECIPE", "r/a.yaml", "a.yaml link.yaml"),
        ("tool --file=$PWD/$RECIPE", "s/d.sh", "d.yaml"),
        ("cat <$RECIPE", "r/a.yaml", "a.yaml link.yaml"),
        ("cp $RECIPE own.yaml; tool own.yaml", "s/c.sh", "c.yaml"),
        ("cd r && tool ${RECIPE#r/}", "r/a.yaml", "a.yaml link.yaml"),
        ("name=${RECIPE##*/}; source s/${name%.yaml}.sh", "s/a.sh", "a.yaml"),
        ("[[ -f ${RECIPE%%:*} ]] || env echo 1", "main.sh", "gone.yaml"),
        ("case $RECIPE in */d*) env echo 1 ;; esac", "main.sh", "d.yaml"),
    ];
    for (script, edited, expected) in cases {
        let lab = lab_of_recipes();
        lab.write("main.sh", script);
        let before = is_the_same_alone(&lab, script);
        lab.replace(edited, " 1", " 2");
        let after = is_the_same_alone(&lab, script);
        let stale: Vec<_> =
            (0..RECIPES.len()).filter(|&at| before[at] != after[at]).map(|at| RECIPES[at]).collect();
        assert_eq!(stale.join(" "), expected, "{script}");
    }
}

#[test]
fn no_use_of_a_recipe_carries_over_to_another_job() {
    let lines = [
        "tool $file",
        "tool -f $RECIPE",
        "cat $file",
        "[[ -f $file ]] || exit 1",
        "[[ -L $file ]] && env echo link",
        "[[ $file == r/b* ]] && env echo b",
        "file=${file%%:*}",
        "file=${file/r\\//copy/}",
        "file=$PWD/$file",
        "file=$(basename $file)",
        "file=$(realpath $file)",
        "tool && file=r/c.yaml",
        "bash s/$(basename $file .yaml).sh",
        "cd r",
        "cp -r r copy",
        "cp $file own.yaml; file=own.yaml",
        "echo >$file",
        "rm -f $file",
        "sed -i s/1/2/ $file",
        "export OTHER=$file; python3 -c pass",
        "IFS=: read -r file _ <<<$file",
        "[ -n \"$SLURM_JOB_ID\" ] || bash broken.sh",
        "srun bash -c \"tool $file\"",
        "for file in $file r/a.yaml; do tool $file; done",
    ];
    let lab = lab_of_recipes();
    for seed in 0..std::env::var("TEST_SEEDS").map_or(100, |seeds| seeds.parse().unwrap()) {
        let mut random = Rng::with_seed(seed);
        let picked: Vec<_> = (0..5).map(|_| lines[random.usize(..lines.len())]).collect();
        let script = format!("file=$RECIPE\n{}\n", picked.join("\n"));
        lab.write("main.sh", &script);
        is_the_same_alone(&lab, &script);
    }
}

#[test]
fn each_number_of_a_list_is_known() {
    let lab = Lab::empty();
    lab.write(SETTINGS, "command: bash main.sh\n");
    lab.write(MASTER, "k:\n  scenarios:\n    matrix:\n      - { sizes: ['1 2', '1 4', '4 8'] }\n");
    let script = "for size in $SIZES; do ((size == 4)) && env echo OLD; done\ncat ${SIZES// /x}.txt\n";
    lab.write("main.sh", script);
    lab.write("1x2.txt", "OLD");
    for (file, expected) in [("main.sh", [false, true, true]), ("1x2.txt", [true, false, false])] {
        let before = is_the_same_alone(&lab, script);
        lab.replace(file, "OLD", "NEW");
        let after = is_the_same_alone(&lab, script);
        assert_eq!([0, 1, 2].map(|at| before[at] != after[at]), expected, "{file}");
    }
}

#[test]
fn a_job_has_the_same_fingerprint_alone_and_among_others() {
    let lab = Lab::new();
    lab.write(MASTER, &key("red", "1, 2, 3, 8, 16, 17, 64"));
    lab.write("data/8.txt", "");
    let script = "half=$((SIZE / 2))\nif ((half > 4)); then env echo many; fi\n[ -f data/$half.txt ] && env echo listed\n\
        case $SIZE in *4) env echo four ;; esac\nfor ((i = 0; i < SIZE % 3; i++)); do env echo round; done\n";
    lab.write("jobs/red.sh", script);
    is_the_same_alone(&lab, script);
}

#[test]
fn a_path_with_a_number_is_found_as_a_literal_one_is() {
    let cases = [
        ("cat ignored_$SIZE.txt", "ignored_1.txt"),
        ("[[ -f link/t_$SIZE.env ]] && source link/t_$SIZE.env", "d_1/t_1.env"),
        ("cat \"link/t_$API_TOKEN.env\"", "d_1/t_1.env"),
        ("cat $SIZE/$SIZE.txt", "1/1.txt"),
        ("cd d_$SIZE; python3 -m m", "d_1/m.py"),
        ("cat \"$API_TOKEN/$SIZE.txt\"", "d_1/1.txt"),
    ];
    for (script, file) in cases {
        let lab = Lab::new();
        lab.bash("mkdir d_1; ln -s d_1 link; echo 'ignored_*' >.gitignore").exits(0);
        lab.write("jobs/teal.sh", script);
        lab.write(file, "run 1\n");
        let before = lab.planned("teal", "fingerprint");
        lab.write(file, "run 2\n");
        assert_ne!(lab.planned("teal", "fingerprint"), before, "{script}");
    }
}

#[test]
fn a_script_that_the_job_edits_under_another_spelling_is_not_trusted() {
    let script = "sed -i s/n/y/ f_1.sh; source ./f_$SIZE.sh; if [[ $V == y ]]; then env echo OLD; fi";
    assert_eq!(reach(script, &[("f_1.sh", "V=n")], ["jobs/teal.sh", "OLD", "NEW"]), Reach::WithUnusedCode);
}

#[test]
fn a_copy_or_a_mount_is_found_under_either_spelling() {
    let scripts = [
        "cp -r sub c_$SIZE; source c_1/inner.sh",
        "cp -r sub c_1; source c_$SIZE/inner.sh",
        "docker run -v $PWD/sub:/m_$SIZE image bash -c \"source /m_$SIZE/inner.sh\"",
    ];
    for script in scripts {
        let found = reach(script, &[("sub/inner.sh", "env echo OLD")], ["sub/inner.sh", "OLD", "NEW"]);
        assert_eq!(found, Reach::WithFolder, "{script}");
    }
}

#[test]
fn a_script_that_a_program_may_rewrite_under_a_numbered_name_is_not_trusted() {
    for first in ["generate d_1x/f_$SIZE.sh", "tar -xf a.tar -C d_${SIZE}x"] {
        let script = format!("{first}; source d_1x/f_1.sh; if [[ $V == y ]]; then env echo OLD; fi");
        let found = reach(&script, &[("d_1x/f_1.sh", "V=n")], ["jobs/teal.sh", "OLD", "NEW"]);
        assert_eq!(found, Reach::WithUnusedCode, "{first}");
    }
}

#[test]
fn a_numbered_file_is_tested_for_and_written_beside_as_a_literal_one_is() {
    let files = [("d_1/keep", "")];
    assert!(!reaches("[[ -f d_$SIZE/keep ]] || env echo OLD", &files, ["jobs/teal.sh", "OLD", "NEW"]));
    let lab = Lab::new();
    lab.write("d_1/keep", "");
    lab.write("jobs/teal.sh", "set -e; echo >d_$SIZE/log; source jobs/lib.sh; report 7");
    lab.runs("teal", "teal1");
}
