use std::path::Path;

use crate::lab::{Lab, SETTINGS};

/// Whether an edit counts and, if it does, the widest thing that counts with it though the job does not use it.
#[derive(Debug, PartialEq)]
pub enum Reach {
    Missed,
    Exact,
    /// A function that is never called.
    WithUnusedCode,
    /// A file beside the edited one.
    WithFolder,
    /// A file in another folder.
    WithWorkspace,
}

/// Replaces `old` by `new` in `file`, and then edits decoys, to tell a precise analysis of `teal` from a widened one.
#[track_caller]
fn reach_in(lab: &Lab, script: &str, [file, old, new]: [&str; 3]) -> Reach {
    const UNUSED: &str = "decoy() { env echo DECOY; }";
    // A `#!` or `#SBATCH` line must stay at the top.
    let script =
        if script.starts_with('#') { format!("{script}\n{UNUSED}") } else { format!("{UNUSED}\n{script}") };
    let beside = Path::new(file).with_file_name("decoy.dat").display().to_string();
    lab.write("jobs/teal.sh", &script);
    lab.write(&beside, "DECOY");
    lab.write("far/decoy.dat", "DECOY");
    let before = lab.planned("teal", "fingerprint");
    lab.replace(file, old, new);
    let edited = lab.planned("teal", "fingerprint");
    if edited == before {
        return Reach::Missed;
    }
    for (decoy, reach) in [
        ("far/decoy.dat", Reach::WithWorkspace),
        (&beside, Reach::WithFolder),
        ("jobs/teal.sh", Reach::WithUnusedCode),
    ] {
        lab.replace(decoy, "DECOY", "OTHER");
        if lab.planned("teal", "fingerprint") != edited {
            return reach;
        }
    }
    Reach::Exact
}

#[track_caller]
pub fn reach(script: &str, files: &[(&str, &str)], edit: [&str; 3]) -> Reach {
    let lab = Lab::new();
    files.iter().for_each(|(path, text)| lab.write(path, text));
    reach_in(&lab, script, edit)
}

/// Whether an edit makes `teal` stale. It must not do so by widening.
#[track_caller]
pub fn reaches(script: &str, files: &[(&str, &str)], edit: [&str; 3]) -> bool {
    let reach = reach(script, files, edit);
    assert!(matches!(reach, Reach::Missed | Reach::Exact), "{reach:?}: {script}");
    reach == Reach::Exact
}

#[test]
fn what_a_job_cannot_reach_does_not_count() {
    let scripts = [
        "echo a # OLD",
        "if [[ $SIZE == 2 ]]; then env echo OLD; fi",
        "unused() { env echo OLD; }",
        "case $NAME in red) env echo OLD ;; esac",
        "exit 0\nenv echo OLD",
        "[[ -n $X ]] && env echo OLD\nfor try in 1 2; do tool && break; [ $try = 2 ] && exit 1; done",
        "[[ -n $X ]] && env echo OLD\ntool && exit 0\nexit 1",
        "for size in 2 3; do [ $size = $SIZE ] && env echo OLD; done",
        "down() { [ -z \"$1\" ] || down \"$(pgrep -P $1)\"; }\nunused() { env echo OLD; }\ndown $$",
        "IFS=, read -r one two <<<\"a,$NAME\"\n[[ $two == teal ]] || env echo OLD",
        "unset \"$(hostname)\"\nif [[ $NAME == red ]]; then env echo OLD; fi",
    ];
    for script in scripts {
        assert!(!reaches(script, &[], ["jobs/teal.sh", "OLD", "NEW"]), "{script}");
    }
}

#[test]
fn what_is_unknown_counts() {
    let scripts = [
        "if [[ $API_TOKEN == a ]]; then env echo OLD; fi",
        "#!/bin/OLD\necho",
        "#SBATCH --gres=OLD\necho",
        "[ -n \"$FROM_IMAGE\" ] || exit 1\nenv echo OLD",
        "for round in 1 2; do [[ -n $X ]] || exit 1; [[ -n $Y ]] || exit 1; env echo OLD; done",
        "if [[ -z $X ]]; then exit 1; elif [[ $X == a ]]; then env echo OLD; fi",
        "f() { [[ -n $X ]] || return 1; env echo OLD; }\nf || exit 1",
        ": \"${X:?}\"; if [[ $X == a ]]; then env echo OLD; fi",
        "readonly a=1; read a <<<x || env echo OLD",
        "V_1=y; eval \"x=\\$V_$SIZE\"; if [[ $x == y ]]; then env echo OLD; fi",
        "eval \"V_$SIZE=y\"; if [[ $V_1 == y ]]; then env echo OLD; fi",
        "n=; eval \"for i in {0..$SIZE}; do n=x\\$n; done\"; if [[ $n == xx ]]; then env echo OLD; fi",
        "echo >$SIZE.txt; if [[ -f 1.txt ]]; then env echo OLD; fi",
        "mkdir new; if [[ -f new/../jobs/lib.sh ]]; then env echo OLD; fi",
        "read -r one two <<<\"a $API_TOKEN\"\n[[ $two == teal ]] && env echo OLD",
        "down() { if [ $1 = 0 ]; then env echo OLD; else down $(($1 - 1)); fi; }\ndown 50",
        "unset \"$(hostname)\"\nif [[ $NAME != teal ]]; then env echo OLD; fi",
    ];
    for script in scripts {
        assert!(reaches(script, &[], ["jobs/teal.sh", "OLD", "NEW"]), "{script}");
    }
}

#[test]
fn code_that_cannot_be_followed_widens_no_further_than_its_script() {
    let scripts = [
        "maybe() { env echo OLD; }\neval \"$(hostname)\"",
        "run_a() { env echo OLD; }\n\"run_$API_TOKEN\"",
        "# OLD\ncat \"$0\"",
        "# OLD\nif (",
        "eval \"x=\\$V_$(nproc)\"; if [[ -z $x ]]; then env echo OLD; fi",
    ];
    for script in scripts {
        assert_eq!(reach(script, &[], ["jobs/teal.sh", "OLD", "NEW"]), Reach::WithUnusedCode, "{script}");
    }
}

#[test]
fn files_are_followed_through_folders_launchers_and_mounts() {
    let scripts = [
        "cd sub && bash inner.sh",
        "source \"$(dirname \"$0\")/../sub/inner.sh\"",
        "srun --export=ALL bash sub/inner.sh",
        "docker run -v \"$PWD:/w\" -w /w image bash sub/inner.sh",
        "mkdir build; cd build; bash ../sub/inner.sh",
        "mkdir build_$SIZE; bash build_$SIZE/../sub/inner.sh",
        "for file in sub/*.sh; do bash \"$file\"; done",
    ];
    let (files, edit) = ([("sub/inner.sh", "env echo OLD")], ["sub/inner.sh", "OLD", "NEW"]);
    for script in scripts {
        assert!(reaches(script, &files, edit), "{script}");
    }
    assert_eq!(reach("cp -r sub copy && bash copy/inner.sh", &files, edit), Reach::WithFolder);
}

#[test]
fn python_counts_with_its_imports_and_without_its_comments() {
    let files =
        [("py/main.py", "import used\n"), ("py/used.py", "x = 1  # note\n"), ("py/other.py", "x = 1\n")];
    assert!(reaches("python3 py/main.py", &files, ["py/used.py", "1", "2"]));
    assert!(reaches("cd py; python3 -m timeit -s 'import used' used.x", &files, ["py/used.py", "1", "2"]));
    assert!(!reaches("python3 py/main.py", &files, ["py/used.py", "note", "remark"]));
    assert!(!reaches("python3 py/main.py", &files, ["py/other.py", "1", "2"]));
}

#[test]
fn a_recipe_counts_by_its_shared_part_and_one_variant() {
    let files = [("r.yaml", "base: {a: 1} # note\noverride_x: {b: 2}\noverride_y: {c: 3}\n")];
    for (old, counts) in [("1", true), ("2", true), ("3", false), ("note", false)] {
        assert_eq!(reaches("launch r.yaml:override_x", &files, ["r.yaml", old, "9"]), counts, "{old}");
    }
}

#[test]
fn a_stand_in_for_eval_is_shown_as_an_assumption() {
    let lab = Lab::new();
    lab.append(SETTINGS, "analysis:\n  evals: { jobs/teal.sh: 'MODE=$(hostname)' }\n");
    lab.write("jobs/teal.sh", "unused() { env echo A; }\neval \"$(tool)\"\n[[ $MODE == x ]] && env echo B\n");
    lab.commit();
    lab.ix("why teal").exits(0).prints(
        "
        teal/size1: run
          has no result

        About the inputs of teal:
          assumed: `eval` in jobs/teal.sh does no more than `MODE=$(hostname)`",
    );
    lab.replace("jobs/teal.sh", "env echo A", "env echo C");
    assert_eq!(lab.planned("--base main", "key"), "");
    lab.replace("jobs/teal.sh", "env echo B", "env echo C");
    assert_eq!(lab.planned("--base main", "key"), "teal");
}

#[test]
fn a_preferred_script_that_appears_takes_over_from_the_fallback() {
    let lab = Lab::new();
    lab.write(
        "jobs/teal.sh",
        "script=jobs/special.sh\n[ -f $script ] || script=jobs/plain.sh\nbash $script\n",
    );
    lab.write("jobs/plain.sh", &lab.read("jobs/red.sh"));
    lab.runs("teal", "teal1");
    lab.write("jobs/special.sh", &lab.read("jobs/red.sh"));
    lab.runs("teal", "teal1");
    lab.commit();
    lab.append("jobs/plain.sh", "env echo\n");
    lab.runs("teal", "");
    assert_eq!(lab.findings("--base main", "unused-file")[0]["file"], "jobs/plain.sh");
}

#[test]
fn a_moved_script_with_a_broken_include_blocks_its_jobs() {
    let lab = Lab::new();
    lab.write("jobs/teal.sh", "bash jobs/one/inner.sh\n");
    lab.write("jobs/one/inner.sh", "source \"$(dirname \"$0\")/../lib.sh\"\nreport 1\n");
    lab.runs("teal", "teal1");
    lab.bash("mkdir jobs/one/two; mv jobs/one/inner.sh jobs/one/two").exits(0);
    lab.replace("jobs/teal.sh", "one/", "one/two/");
    assert_eq!(lab.planned("", "action"), "run run blocked");
    lab.ix("run teal").exits(1).shows(
        "
        not run: teal/size1: blocked by an error above
        0 ran, 0 reused, 1 not run, in [duration].",
        r#"
        error: jobs/one/lib.sh does not exist
          jobs/one/two/inner.sh:1
          | source "$(dirname "$0")/../lib.sh"
        hint: add the script, or mend the path or the key that selects it"#,
    );
    assert_eq!(lab.findings("", "missing-file")[0]["keys"][0], "teal");
}

#[test]
fn a_submodule_counts_by_its_commit_whether_or_not_it_is_checked_out() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "ls vendor >/dev/null; tool vendor/tool\n");
    lab.git(
        "init -q ../tool && env echo 1 >../tool/f && git -C ../tool add f && git -C ../tool commit -qm One",
    );
    lab.git("-c protocol.file.allow=always submodule add -q ../tool vendor/tool");
    lab.commit();
    let clean = lab.planned("", "fingerprint");
    assert_eq!(lab.cloned("bare").planned("", "fingerprint"), clean);
    lab.write("vendor/tool/f", "2");
    assert_eq!(lab.planned("--base main", "key"), "teal");
    lab.git("-C vendor/tool commit -qam Two");
    assert_eq!(lab.planned("--base main", "key"), "teal");
}

#[test]
fn a_file_that_comes_or_goes_under_a_pattern_is_a_change() {
    let scripts = [
        "for file in data/[a-z]*.txt; do cat \"$file\"; done",
        "for file in d*/*; do echo \"$file\"; done",
        "cat \"data/$API_TOKEN.txt\"",
        "cat \"$API_TOKEN/data/new.txt\"",
        "tool data/",
    ];
    for script in scripts {
        let lab = Lab::new();
        lab.write("jobs/teal.sh", script);
        lab.write("data/old.txt", "");
        lab.commit();
        lab.write("data/new.txt", "");
        assert_eq!(lab.planned("--base main", "key"), "teal", "{script}");
        lab.commit();
        lab.git("rm -q data/new.txt");
        assert_eq!(lab.planned("--base main", "key"), "teal", "{script}");
    }
}

#[test]
fn a_folder_that_is_copied_from_an_unknown_place_counts() {
    let files = [("a/b/data/file", "OLD")];
    let script = "cp -r \"$(tool)/data\" copy; cat copy/*";
    assert_eq!(reach(script, &files, ["a/b/data/file", "OLD", "NEW"]), Reach::WithFolder);
}

#[test]
fn a_variable_in_scanned_text_may_hold_a_folder() {
    let files = [("outer.txt", "bash sub/${X}_a.sh"), ("sub/deep/one_a.sh", "env echo OLD")];
    assert!(reaches("tool outer.txt", &files, ["sub/deep/one_a.sh", "OLD", "NEW"]));
}

#[test]
fn a_deleted_file_that_a_job_only_came_across_is_a_change() {
    let cases = [
        ("cat *.yaml", "perf-changelog.yaml"),
        ("python3 p/run.py", "p/__init__.py"),
        ("cp -r src/. .", "src/result.json"),
    ];
    for (script, file) in cases {
        let lab = Lab::new();
        lab.bash("mkdir p src; echo 'from . import x' >p/run.py; touch p/__init__.py src/{a,result.json}")
            .exits(0);
        lab.write("jobs/teal.sh", script);
        lab.commit();
        lab.git(&format!("rm -q {file}"));
        assert_eq!(lab.planned("--base main", "key"), "teal", "{script}");
    }
}

#[test]
fn a_file_test_allows_for_what_the_job_has_done() {
    let scripts = [
        "mkdir -p ./out/tp$SIZE/logs; [ -d ./out/tp$SIZE/ ] && env echo OLD",
        "mkdir -p out/1/logs; [ -d ./out ] && env echo OLD",
        "echo >$(printf r%d.txt $SIZE); [ -f r1.txt ] && env echo OLD",
        "for i in $(seq 2); do rm -f $i.dat; done; [ -f $SIZE.dat ] || env echo OLD",
        "gzip $SIZE.dat; [ -f 1.dat ] || env echo OLD",
        "touch link/new; [ -f sub/new ] && env echo OLD",
        "touch sub/new; [ -f link/new ] && env echo OLD",
        "echo V=y >link/v=1.sh; source sub/v=1.sh; [ $V = y ] && env echo OLD",
        "echo V=y >sub/v=1.sh; source link/v=1.sh; [ $V = y ] && env echo OLD",
        "generate $PWD/sub/v=1.sh; source sub/v=1.sh; [ $V = y ] && env echo OLD",
    ];
    for script in scripts {
        let lab = Lab::new();
        lab.bash("mkdir sub; ln -s sub link; echo V=n >sub/v=1.sh; touch 1.dat").exits(0);
        // A script that the job has written is not known, so it may call any function.
        let expected = if script.contains("source") { Reach::WithUnusedCode } else { Reach::Exact };
        assert_eq!(reach_in(&lab, script, ["jobs/teal.sh", "OLD", "NEW"]), expected, "{script}");
    }
}

#[test]
fn a_variable_that_changes_case_names_its_file() {
    assert!(reaches("declare -l name=B.txt; cat $name", &[("b.txt", "OLD")], ["b.txt", "OLD", "NEW"]));
    assert!(reaches("declare -c name=b.TXT; cat $name", &[("B.txt", "OLD")], ["B.txt", "OLD", "NEW"]));
}

#[test]
fn an_image_may_export_any_name_that_a_script_assigns() {
    let in_image = "docker run -v \"$PWD:/w\" -w /w image bash sub/inner.sh";
    for name in ["NCCL_ALGO", "OMPI_MCA_btl", "npm_config_jobs"] {
        let (assignment, default) = (format!("{name}=OLD\nbench"), format!("{name}=${{{name}:-OLD}}\nbench"));
        let counts =
            |script, inner| reaches(script, &[("sub/inner.sh", inner)], ["sub/inner.sh", "OLD", "NEW"]);
        assert!(counts(in_image, &assignment), "{name}");
        assert!(!counts(in_image, &default), "{name}");
        assert!(!counts("bash sub/inner.sh", &assignment), "{name}");
    }
}
