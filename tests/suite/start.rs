//! A project's first minutes: one settings file, timed commands, and what `init` proposes.

use crate::lab::{LOG, Lab, MASTER, SETTINGS};

fn with_settings(text: &str) -> Lab {
    let lab = Lab::empty();
    lab.write("ixbuild.yaml", text);
    lab
}

/// A repository that knows nothing of ixbuild, on a branch that rewrites `work.sh`.
fn edited(before: &str, after: &str) -> Lab {
    let lab = Lab::empty();
    lab.write("work.sh", before);
    lab.start_git();
    lab.git("switch -qc topic");
    lab.write("work.sh", after);
    lab.ix("init -- bash work.sh").exits(0);
    lab
}

#[test]
fn a_timed_command_is_judged_against_a_base_that_has_no_settings() {
    let lab = edited("sleep 0.02\n", "sleep 0.3\n");
    assert_eq!(lab.read("ixbuild.yaml"), "command: bash work.sh\nkeys:\n  work: {}\n");
    lab.ix("compare --measure --check").exits(1).starts("Worse: work is ").omits("cpu_seconds");
    lab.ix("init -- true").exits(2).says("set `command` in ixbuild.yaml");
}

#[test]
fn a_base_from_before_the_benchmark_gets_that_and_an_environment_that_git_does_not_ignore() {
    let lab = Lab::empty();
    lab.write("library.sh", "cost=10\n");
    lab.start_git();
    lab.write("library.sh", "cost=20\n");
    lab.write("benchmarks/run.sh", "source library.sh; source env/factor; source benchmarks/print.sh\n");
    lab.write("benchmarks/print.sh", "echo \"BenchmarkSum 1 $((cost * factor)) ns/op\"\n");
    lab.write("env/pyvenv.cfg", "");
    lab.write("env/factor", "factor=100\n");
    lab.ix("init -- bash ./benchmarks/run.sh").exits(0);
    lab.ix("compare --measure --check").exits(1).says("100% slower").says("The base lacks benchmarks,");
}

#[test]
fn all_bash_of_a_timed_job_counts_but_its_comments() {
    let idle = "f() { :; }\nfor ((i = 0; i < 1000; i++)); do f; done\nfor i in {1..1000}; do x=1; done\necho a\ntrue\n";
    let change = |old, new| {
        edited(idle, &idle.replace(old, new)).ix("compare").exits(0).out.contains("has no result.")
    };
    for (old, new) in [
        ("< 1000", "< 9000"),
        ("..1000", "..9000"),
        ("{ :; }", "{ :; :; }"),
        ("x=1", "x=$((1))"),
        ("echo a", "echo b"),
    ] {
        assert!(change(old, new), "{new}");
    }
    assert!(!change("echo a", "echo a # b"));
}

#[test]
fn memory_and_cpu_time_are_those_of_the_commands_processes() {
    let lab =
        with_settings("command: python3 -c \"b = b'x' * 200_000_000; sum(range(20_000_000))\"; sleep 0.3\n");
    lab.ix("run").exits(0);
    lab.ix("export --out ../out").exits(0);
    let row = lab.json("../out/results.json")["points"][0]["rows"][0].take();
    let [wall, cpu, peak] =
        ["wall_seconds", "cpu_seconds", "peak_mb"].map(|name| row[name].as_f64().unwrap());
    assert!(cpu > 0.05 && wall > cpu + 0.25 && (200.0..260.0).contains(&peak), "{row}");
    lab.write("../old/bench/job/time.txt", "1\n");
    lab.start_git();
    lab.ix("import ../old --measured HEAD").exits(1).says("can only be timed");
    lab.ix("why bench").exits(0).omits("ixbuild,");
}

#[test]
fn a_timed_job_keeps_its_own_preload_and_exit_code() {
    let lab = with_settings(
        "command: echo \"<$LD_PRELOAD|${IXBUILD_HELD_PRELOAD-}>\"; exit 7\nenv: { LD_PRELOAD: libm.so.6 }\n",
    );
    lab.ix("run").exits(1).says("exit 7").says("<libm.so.6|>");
}

#[test]
fn results_that_a_harness_prints_are_judged_in_place_of_the_time() {
    let go = |time: u32| format!("echo 'BenchmarkSum-8 1000 {time} ns/op'\n");
    let json = |time: u32| {
        format!(
            "echo starting; echo '{{\n\"context\": {{}}, \"benchmarks\": [{{\"name\": \"Sum\", \"real_time\": {time}}}]}}'\n"
        )
    };
    let both = |time: u32| go(100) + &format!("echo 'test Sum ... bench: {time} ns/iter (+/- 1)'\n");
    let beside_json = |time: u32| json(100) + &go(time);
    for print in [&go as &dyn Fn(u32) -> String, &json, &both, &beside_json] {
        edited(&print(100), &print(200))
            .ix("compare --measure --check")
            .exits(1)
            .says("Sum")
            .says("100% slower");
    }
    edited(&go(100), &(go(100) + "sleep 0.1\n")).ix("compare --measure --check").exits(0);
    with_settings("command: \"echo '--- FAIL: BenchmarkSum'\"\n")
        .ix("run")
        .exits(1)
        .says("nothing in its log succeeded");
}

#[test]
fn a_program_that_was_built_by_hand_does_not_clear_an_edit_of_its_source() {
    let lab = with_settings("command: ./program\n");
    lab.write("main.c", "int main(void) { return 0; }\n");
    lab.write(".gitignore", "program\n");
    lab.bash("cc main.c -o program").exits(0);
    lab.start_git();
    lab.write("NOTES.md", "");
    lab.ix("compare --measure --check").exits(0).says("Skipped 1 job").says("NOTES.md");
    lab.replace("main.c", "return", "for (volatile int i = 0; i < 1000; i++);\nreturn");
    lab.ix("compare --measure --check").exits(3).says("program is not built for each side");
    lab.append("ixbuild.yaml", "inputs: [program]\n");
    lab.git("commit -qm Given ixbuild.yaml");
    lab.ix("compare --measure --check").exits(0);
}

#[test]
fn a_program_that_both_sides_share_is_found_wherever_it_lies() {
    let unrelated_build = "build: { command: cc main.c -o other, outputs: [other] }\n";
    for (program, ignored, more, edited) in [
        ("program", "", "", "main.c"),
        (".build/program", ".build", "", "main.c"),
        ("program", "program", "", "Makefile"),
        ("program", "program", unrelated_build, "main.c"),
        ("program", "program", "inputs: ['*']\n", "main.c"),
        ("linked/program", "linked", "", "main.c"),
    ] {
        let lab = Lab::empty();
        lab.write("main.c", "int main(void) { return 0; }\n");
        lab.write("Makefile", "");
        lab.write(".gitignore", ignored);
        lab.start_git();
        lab.write("ixbuild.yaml", &format!("command: ./{program}\n{more}"));
        lab.append(edited, "\n");
        lab.bash("mkdir .build ~/built; if grep linked .gitignore; then ln -s ~/built linked; fi").exits(0);
        // The branch's first result must not come to stand for the base.
        for level in [0, 2] {
            lab.bash(&format!("cc -O{level} main.c -o {program}")).exits(0);
            let ran = lab.ix("compare --measure --check");
            assert_ne!(ran.code, 0, "{program} {edited} {more}");
            ran.says("is not built for each side");
        }
    }
}

#[test]
fn a_product_counts_for_its_own_language_and_only_if_the_job_does_not_make_it() {
    let lab = with_settings("command: cat dist/main.js; cc main.c -o program; ./program\n");
    lab.write("main.c", "int main(void) { return 0; }\n");
    lab.write(".gitignore", "dist\nprogram\n");
    lab.write("dist/main.js", "");
    lab.bash("cc main.c -o program").exits(0);
    lab.start_git();
    lab.write("test.c", "");
    lab.ix("compare --measure --check").exits(0).says("Skipped 1 job");
    lab.write("main.ts", "");
    lab.ix("compare --measure --check").exits(3).says("dist/main.js is not built");
}

#[test]
fn a_shared_program_does_not_hide_a_failure() {
    let lab = with_settings("command: bash work.sh\n");
    lab.write("work.sh", "./program\n");
    lab.write("main.c", "int main(void) { return 0; }\n");
    lab.write(".gitignore", "program\n");
    lab.bash("cc main.c -o program").exits(0);
    lab.start_git();
    lab.append("main.c", "\n");
    lab.append("work.sh", "exit 1\n");
    lab.ix("compare --measure --check").exits(1).starts("Worse: bench failed").omits("The base fails");
}

#[test]
fn an_installed_copy_of_the_project_does_not_clear_an_edit() {
    let lab = with_settings(
        "command: PYTHONPATH=$HOME/site-packages python3 -c 'import words'; cat ~/site-packages/*.so\n",
    );
    lab.write("lib/words.py", "cost = 1\n");
    lab.write("lib/other.py", "");
    lab.write("fast.c", "");
    lab.write("../site-packages/words.py", "cost = 1\n");
    lab.write("../site-packages/fast.so", "");
    lab.write("../site-packages/fast.dist-info/RECORD", "fast.so,,\n");
    lab.start_git();
    lab.write("lib/other.py", "cost = 2\n");
    lab.write("lib/vendored/__init__.py", "");
    lab.write("lib/vendored/words.py", "");
    lab.write("fast.c", "int cost;\n");
    lab.ix("compare --measure --check").exits(0);
    lab.bash(r#"echo "{\"url\": \"file://$PWD\"}" >~/site-packages/fast.dist-info/direct_url.json"#).exits(0);
    lab.ix("compare --measure --check").exits(3).says("site-packages/fast.so is not built");
    lab.write("lib/words.py", "cost = 2\n");
    lab.ix("compare --measure --check").exits(3).says("an installed copy of lib/words.py");
}

#[test]
fn a_base_that_is_lent_moved_code_or_too_little_gives_no_verdict() {
    let lab = Lab::empty();
    lab.write("benchmarks/old.sh", "source library.sh\n");
    lab.write("library.sh", "sleep 0.01\n");
    lab.start_git();
    lab.git("mv library.sh moved.sh");
    lab.write("ixbuild.yaml", "command: bash moved.sh\n");
    lab.ix("compare --measure --check").exits(3).says("the change deletes library.sh");

    lab.git("mv moved.sh library.sh");
    lab.write("benchmarks/new.sh", "source library.sh; source benchmarks/helper.sh\n");
    lab.write("benchmarks/helper.sh", "");
    lab.write("ixbuild.yaml", "command: bash benchmarks/new.sh\n");
    lab.ix("compare --measure --check").exits(0).says("1 new point");
    lab.write("library.sh", "sleep 0.05\n");
    lab.ix("compare --measure --check").exits(3).says("the base cannot run it").says("helper.sh");
}

#[test]
fn an_edit_does_not_pass_because_every_job_of_the_base_is_gone() {
    let lab = with_settings("command: bash work.sh\n");
    lab.write("work.sh", "sleep 0.01\n");
    lab.start_git();
    lab.append("ixbuild.yaml", "keys: { sort: { size: 1 } }\n");
    lab.ix("compare --measure --check").exits(0).says("1 new point");
    lab.write("work.sh", "sleep 0.05\n");
    lab.ix("compare --measure --check").exits(3).says("every job of the base is gone");
}

#[test]
fn a_job_that_fails_on_both_sides_says_so() {
    let lab = edited("cat $(echo data); false\n", "cat $(echo data); false; false\n");
    lab.ix("compare --measure --check").exits(1).says("The base fails too");
}

#[test]
fn a_mean_that_rises_alone_is_not_fine() {
    let print = |median: f64, mean: f64| {
        let row = format!(r#"{{"fullname": "sum", "stats": {{"median": {median}, "mean": {mean}}}}}"#);
        format!(r#"echo '{{"machine_info": {{}}, "benchmarks": [{row}]}}'"#)
    };
    edited(&print(1.0, 1.0), &print(1.0, 1.1)).ix("compare --measure --check").exits(0);
    let lab = edited(&print(1.0, 1.0), &print(0.5, 1.6));
    lab.ix("compare --measure --check").exits(3).says("a mean time is 60% higher");
    lab.append("ixbuild.yaml", "metrics: { mean_seconds: { path: stats.mean } }\n");
    lab.ix("compare --check").exits(1).says("60% slower");
}

#[test]
fn keys_in_the_settings_make_the_same_jobs_as_a_master_config() {
    let lab = Lab::new();
    lab.runs("", "red1 red2 teal1");
    lab.git(&format!("mv {SETTINGS} ixbuild.yaml && git rm -q {MASTER}"));
    lab.append(
        "ixbuild.yaml",
        "keys:\n  red:\n    name: red\n    matrix: { size: [1, 2] }\n  teal: { name: teal, size: 1 }\n",
    );
    lab.ix("check --base main").exits(0);
    lab.runs("", "");
    lab.commit();
    lab.replace("ixbuild.yaml", "{ size: [1, 2] }", "[{ size: [1, 2] }, { size: 3 }]");
    assert_eq!(lab.planned("--base main", "action"), "hold");
    lab.ix("-C jobs run red").exits(0).says("1 ran, 2 reused");
}

#[test]
fn a_waiver_covers_no_parameter_of_the_settings_file() {
    let lab = Lab::new();
    lab.git(&format!("rm -q {MASTER}"));
    lab.append(SETTINGS, "keys: { teal: { name: teal, size: 1 } }\n");
    lab.commit();
    lab.ix("-C configs run").exits(0).says("1 ran");
    lab.git("switch -qc topic");
    lab.replace(SETTINGS, "size: 1", "size: 2");
    lab.entry("teal", "perf-neutral: true,");
    lab.commit();
    assert_eq!(lab.planned("", "action"), "run");
}

#[test]
fn nothing_is_held_where_neither_side_has_a_changelog() {
    let lab = Lab::new();
    lab.git(&format!("rm -q {LOG}"));
    lab.replace("jobs/teal.sh", "7", "8");
    assert_eq!(lab.planned("--base main", "action"), "hold");
    lab.commit();
    lab.replace("jobs/teal.sh", "8", "9");
    lab.ix("check --base main").exits(0);
    lab.runs("--base main", "teal1");
}

#[test]
fn mistakes_in_one_file_are_pointed_at() {
    for (text, message) in [
        ("keys: [a, b]", "`keys` is a list, not a mapping"),
        ("keys: { a: 3 }", "expected a mapping"),
        ("keys: { a: { command: other } }", "set it under `overrides`"),
        ("keys: { a: { size: [1, 2] } }", "`size` is a list outside `matrix`"),
        ("keys: { a: { repeat: 9 } }", "set it under `overrides`"),
        ("keys: { a: { matrix: { b: 1 }, scenarios: { matrix: [{ c: 1 }] } } }", "beside `scenarios`"),
        ("keys: { a: { matrix: [] } }", "there are no jobs"),
        ("keys: { a: {} }\ngenerator: cat rows", "both `keys` and `generator`"),
    ] {
        let ran = with_settings(&format!("command: 'true'\n{text}\n")).ix("check");
        assert_ne!(ran.code, 0, "{text}");
        ran.says(message).says("ixbuild.yaml:2");
    }
    let lab = Lab::new();
    lab.write("ixbuild.yaml", "command: 'true'\n");
    lab.ix("plan").exits(2).says("two settings files");
}

#[test]
fn init_quotes_a_command_and_writes_no_sample_into_a_project() {
    for (words, printed) in [
        ("'echo a: b && echo \"# c\"'", "a: b\n# c\n"),
        ("printf '%s|' 'a b' '$HOME'", "a b|$HOME|"),
        ("A='b c' printenv A", "b c\n"),
    ] {
        let lab = Lab::empty();
        lab.write("main.py", "");
        lab.ix("init").exits(2).says("ixbuild init -- ");
        lab.ix(&format!("init -- {words}")).exits(0);
        lab.ix("run").exits(0);
        assert_eq!(lab.ix("log '*'").exits(0).out, printed);
    }
}

#[test]
fn init_builds_a_python_package_that_has_compiled_parts() {
    let lab = Lab::empty();
    lab.write("test_speed.py", "def test_sum(benchmark): pass\n");
    lab.write("lib/words/__init__.py", "");
    lab.write("venv/pyvenv.cfg", "");
    lab.ix("init").exits(0).says("PATH=venv/bin:").says("PYTHONPATH: lib }").omits("build:");
    lab.write("setup.py", "setup(ext_modules=[])\n");
    lab.bash("rm ixbuild.yaml; ixbuild init").exits(0).says("--target site").says("PYTHONPATH: site }");
    lab.ix("plan").exits(0);
}

#[test]
fn init_writes_no_file_that_would_not_be_read() {
    let lab = Lab::empty();
    lab.write("configs/notes", "");
    lab.ix("-C configs init -- true").exits(2).says("the folder above");
    lab.write("ixbuild.yml", "command: 'true'\n");
    lab.ix("init").exits(2).says("rename it to ixbuild.yaml");
    lab.bash("ls configs").prints("notes");
}

#[test]
#[ignore = "needs Cargo"]
fn init_builds_each_package_of_a_cargo_workspace_with_its_features() {
    let lab = crate::docs::with_rust(Lab::empty());
    lab.write("Cargo.toml", "[workspace]\nmembers = ['a', 'b']\nresolver = '2'\n");
    for (name, more) in [
        ("a", ""),
        ("b", "[features]\nfast = []\n[[bench]]\nname = 'same-name'\nrequired-features = ['fast']\n"),
    ] {
        lab.write(
            &format!("{name}/Cargo.toml"),
            &format!("[package]\nname = '{name}'\nedition = '2021'\n{more}"),
        );
        let bench = "#![feature(test)]\nextern crate test;\n#[bench]\nfn sum(b: &mut test::Bencher) { b.iter(|| 1) }\n";
        lab.write(&format!("{name}/benches/same-name.rs"), bench);
    }
    // The name of this program starts as the benchmark's does.
    lab.write("b/src/bin/same_name-tool.rs", "fn main() {}");
    lab.ix("init").exits(0);
    lab.ix("run").exits(0).says("2 ran");
    lab.ix("log b-same-name").exits(0).says("ns/iter");
}

#[test]
fn a_hosted_runner_serves_only_its_own_label() {
    let lab = with_settings(
        "command: 'true'\nkeys: { a: { matrix: { runner: [ubuntu-latest, ubuntu-22.04, gpu] } } }\n",
    );
    lab.ix("run 'a/*latest*'").exits(1).says("does not serve");
    let hosted = lab.with("RUNNER_ENVIRONMENT", "github-hosted").with("ImageOS", "ubuntu24");
    hosted.ix("run 'a/*latest*'").exits(0).says("1 ran");
    for other in ["'a/*22*'", "'a/*gpu'"] {
        hosted.ix(&format!("run {other}")).exits(1).says("does not serve");
    }
}

#[test]
fn a_trimmed_sweep_is_judged_by_the_points_that_it_measured() {
    let lab = Lab::new();
    lab.write(MASTER, "red: { name: red, size: 1, matrix: { conc: [1, 2, 4] } }\n");
    lab.commit();
    lab.replace("jobs/red.sh", "10", "11");
    lab.ix("changelog add -m Faster").exits(0);
    lab.runs("--base main --trim-conc", "red1");
    lab.ix("compare --trim-conc --measure-base --check").exits(0).says("leaves out 2 jobs");
    assert_eq!(lab.ran(), "red1");
    lab.ix("compare --check").exits(1).says("has no result");
}
