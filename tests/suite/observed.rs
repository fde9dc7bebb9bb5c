//! What a job sees, and how what it read counts.

use crate::lab::{Lab, MASTER, SETTINGS, key, until};

/// One job, whose script is `code`.
pub fn job(code: &str) -> Lab {
    let lab = Lab::new();
    lab.write(MASTER, &key("teal", "1"));
    lab.write("jobs/teal.sh", &format!("echo teal1 >>\"$OUTSIDE/ran\"\nexec >result.json\n{code}\n"));
    lab.write("perf-changelog.yaml", "- { config-keys: [teal], description: [First], pr-link: XXX }\n");
    lab
}

/// It reads `tuning`, by a name that no analysis finds.
fn tuned() -> Lab {
    let lab = job("python3 -c 'print(open(\"gninut\"[::-1]).read())'");
    lab.write("tuning", "1");
    lab.commit();
    lab
}

/// Asserts which jobs run, and gives the output.
#[track_caller]
pub fn output(lab: &Lab, options: &str, ran: &str) -> String {
    lab.runs(&format!("{options} --out ../out"), ran);
    lab.read("../out/teal/size1/result.json").trim().to_owned()
}

#[test]
fn a_file_that_it_read_counts_and_one_that_it_did_not_does_not() {
    for options in ["", "--in-place"] {
        let lab = tuned();
        lab.write("notes.txt", "one");
        assert_eq!(output(&lab, options, "teal1"), "1");
        lab.write("notes.txt", "two");
        assert_eq!(output(&lab, options, ""), "1");
        lab.write("tuning", "2");
        let mode = if options.is_empty() { "in a copy of the whole tree" } else { "in the work tree" };
        lab.ix("why teal").says("tuning, which it read, changed").says("not committed yet").says(mode);
        assert_eq!(output(&lab, options, "teal1"), "2");
        lab.write("tuning", "1");
        assert_eq!(output(&lab, options, ""), "1");
    }
}

#[test]
fn a_change_of_an_observed_input_is_declared_or_waived_like_any_other() {
    let lab = tuned();
    lab.runs("", "teal1");
    lab.git("switch -qc topic");
    lab.write("tuning", "2");
    assert_eq!(lab.planned("--base main", "action"), "hold");
    assert_eq!(lab.findings("--base main", "undeclared-change").len(), 1);
    lab.ix("changelog add -m Tidy --perf-neutral").exits(0);
    lab.ix("check --base main").exits(0);
    lab.commit();
    lab.git("switch -q main && git merge -q topic");
    assert_eq!(output(&lab, "", ""), "1");
    lab.write("tuning", "3");
    assert_eq!(output(&lab, "", "teal1"), "3");
}

#[test]
fn observed_inputs_travel_with_a_shared_result() {
    let lab = tuned();
    lab.bash("mkdir ../shared").exits(0);
    let lab = lab.with("IXBUILD_REMOTE", lab.outside("shared")).with("IXBUILD_SCOPE", "trusted");
    lab.runs("", "teal1");
    let other = lab.cloned("other");
    assert_eq!(other.planned("", "action"), "reuse");
    other.write("tuning", "2");
    assert_eq!(other.planned("", "action"), "run");
}

#[test]
fn a_result_that_was_not_observed_does_not_stand_in_for_a_stale_one() {
    let lab = job("cat \"$(echo gninut | rev)\" || echo none");
    lab.bash("echo tuning >.gitignore; echo 1 >tuning").exits(0);
    lab.replace(MASTER, "name: teal", "name: teal\n  runner: box");
    let lab = lab.with("RUNNER_NAME", "box_0");
    lab.write("configs/runners.yaml", "box: [box_0]\n");
    lab.append(SETTINGS, "observe: false\n");
    assert_eq!(output(&lab, "teal", "teal1"), "none");
    lab.ix("why teal").says("with only its hashed inputs");
    lab.replace(SETTINGS, "observe: false\n", "");
    assert_eq!(output(&lab, "teal --force", "teal1"), "1");
    lab.write("tuning", "2");
    assert_eq!(output(&lab, "teal", "teal1"), "2");
}

#[test]
fn listing_a_folder_reads_its_names() {
    let lab = job("python3 count.py");
    lab.write("count.py", "import os\nprint(sum(name.endswith('vsc'[::-1]) for name in os.listdir()))\n");
    lab.write("a.csv", "");
    assert_eq!(output(&lab, "", "teal1"), "1");
    lab.write("a.csv", "edited");
    lab.runs("", "");
    lab.write("b.csv", "");
    assert_eq!(output(&lab, "", "teal1"), "2");
}

#[test]
fn where_python_looks_only_the_names_that_it_sought_count() {
    let lab = job("python3 py/main.py");
    lab.write("py/main.py", "import json\nprint(1)\n");
    lab.runs("", "teal1");
    lab.bash("touch py/notes.md py/plot.py README.md").exits(0);
    lab.runs("", "");
    lab.write("py/json.py", "");
    lab.runs("", "teal1");
}

#[test]
fn what_a_submodule_ignores_counts_too() {
    let lab = job("cat lib/$(echo tliub | rev)");
    lab.bash(
        "git init -q lib; cd lib; echo built >.gitignore; git add .; git commit -qm Start; echo 1 >built",
    )
    .exits(0);
    lab.commit();
    assert_eq!(output(&lab, "", "teal1"), "1");
    lab.runs("", "");
    lab.write("lib/built", "2");
    assert_eq!(output(&lab, "", "teal1"), "2");
}

#[test]
fn the_rest_of_the_repository_is_reached_and_counts() {
    let lab = job("cat $(echo gninut/nommoc/.. | rev) || echo none");
    lab.bash("mkdir bench common; mv configs jobs perf-changelog.yaml bench; echo 1 >common/tuning").exits(0);
    lab.commit();
    assert_eq!(output(&lab, "-C bench -j 2", "teal1"), "1");
    lab.write("common/tuning", "2");
    assert_eq!(output(&lab, "-C bench -j 2", "teal1"), "2");
    assert_eq!(output(&lab, "-C bench --head HEAD", ""), "1");
    lab.ix("run -C bench --head HEAD --force").exits(1).says("it read ../common/tuning from the work tree");
}

#[test]
fn an_input_that_looked_like_an_output_counts_once_it_is_in_git() {
    let lab = job("cat $(echo nosj.gifnoc | rev) || echo none");
    lab.replace(SETTINGS, "[result.json]", "['*.json']");
    lab.write("config.json", "1");
    assert_eq!(output(&lab, "", "teal1"), "none");
    lab.commit();
    assert_eq!(output(&lab, "", "teal1"), "1");
}

#[test]
fn a_job_in_place_may_rewrite_its_own_log() {
    let lab = job("python3 -c 'open(\"bench.log\", \"a\").write(\"x\"); print(1)'");
    lab.write(".gitignore", "bench.log\n");
    (0..2).for_each(|_| _ = lab.runs("--in-place", "teal1"));
    lab.append(SETTINGS, "ignore: [bench.log]\n");
    lab.runs("--in-place --force", "teal1");
    lab.runs("--in-place", "");
}

#[test]
fn a_leftover_build_product_is_built_again() {
    let lab = job("make -s");
    lab.write("Makefile", "all: bench\n\tcat bench\nbench: source\n\tcp source bench\n");
    lab.bash("echo bench >.gitignore; echo new >source").exits(0);
    lab.commit();
    assert_eq!(output(&lab, "", "teal1"), "new");
    lab.bash("echo leftover >bench; touch -d tomorrow bench").exits(0);
    assert_eq!(output(&lab, "--force", "teal1"), "new");
}

#[test]
fn nothing_that_a_job_did_to_its_folder_reaches_the_next() {
    let lab = job("cat $(echo gninut | rev); ls | grep -c stray || true; touch stray; echo 9 >tuning");
    lab.write("tuning", "1\n");
    assert_eq!(output(&lab, "", "teal1"), "1\n0");
    assert_eq!(output(&lab, "--force", "teal1"), "1\n0");
    assert_eq!(lab.read("tuning"), "1\n");
}

#[test]
fn an_editable_install_leads_to_the_jobs_own_copy() {
    let lab = job(".venv/bin/python -c '__import__(\"enigne\"[::-1])'");
    lab.bash("mkdir lib; echo 'print(1)' >lib/engine.py; echo .venv >.gitignore; python3 -m venv --without-pip .venv").exits(0);
    lab.bash("echo $PWD/lib >$(echo .venv/lib/*/site-packages)/engine.pth").exits(0);
    lab.commit();
    assert_eq!(output(&lab, "", "teal1"), "1");
    lab.write("lib/engine.py", "print(2)\n");
    assert_eq!(output(&lab, "", "teal1"), "2");
    assert_eq!(output(&lab, "--head HEAD --force", "teal1"), "1");
}

#[test]
fn the_real_work_tree_counts_when_an_outside_environment_leads_there() {
    let lab = job("python3 -c '__import__(\"enigne\"[::-1]); import dependency'");
    lab.bash("mkdir lib; echo 'print(1)' >lib/engine.py; python3 -m venv --without-pip ../env").exits(0);
    let site = lab.bash("echo $OUTSIDE/env/lib/*/site-packages").out.trim().to_owned();
    lab.bash(&format!("echo $PWD/lib >{site}/engine.pth; echo 'print(7)' >{site}/dependency.py; echo __pycache__ >.gitignore")).exits(0);
    lab.commit();
    let lab =
        lab.with("PATH", format!("{}:{}", lab.outside("env/bin").display(), lab.bash("echo -n $PATH").out));
    assert_eq!(output(&lab, "", "teal1"), "1\n7");
    lab.runs("", "");
    lab.write("lib/engine.py", "print(22)\n");
    assert_eq!(output(&lab, "", "teal1"), "22\n7");
    lab.write(&format!("{site}/dependency.py"), "print(88)\n");
    lab.ix("why teal").says("dependency.py, which it ran or loaded, changed");
    assert_eq!(output(&lab, "", "teal1"), "22\n88");
    lab.ix("run --head HEAD --force").exits(1).says("it read lib/engine.py from the work tree");
}

#[test]
fn work_in_the_tree_during_a_job_is_not_taken_for_the_jobs() {
    let lab = job("until [ -e \"$OUTSIDE/go\" ]; do sleep 0.05; done; echo 1");
    lab.write("notes.txt", "one");
    lab.commit();
    let mut run = lab.spawn("run");
    until(|| lab.outside("ran").exists());
    lab.bash("cat notes.txt; echo two >notes.txt; git status; touch ../go").exits(0);
    assert!(run.wait().unwrap().success());
    lab.ran();
    lab.write("notes.txt", "three");
    lab.runs("", "");
}

#[test]
fn a_program_that_comes_first_in_path_counts() {
    let lab = job("tool");
    let lab =
        lab.with("PATH", format!("{}:{}", lab.outside("first").display(), lab.bash("echo -n $PATH").out));
    let install = |folder, word| {
        lab.bash(&format!("mkdir -p ../{folder}; echo 'echo {word}' >../{folder}/tool; chmod +x ../*/tool"))
            .exits(0)
    };
    install("bin", "old");
    assert_eq!(output(&lab, "", "teal1"), "old");
    install("first", "new");
    lab.ix("why teal").says("where PATH finds tool: ~/bin -> ~/first");
    assert_eq!(output(&lab, "", "teal1"), "new");
}

#[test]
fn ignore_keeps_files_from_the_job_and_the_fingerprint() {
    let lab = job("find . -name '*.md'");
    lab.append(SETTINGS, "ignore: [docs, '**/*.md', '!kept.md']\n");
    lab.bash("mkdir docs; touch docs/a.md README.md kept.md").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "./kept.md");
    lab.bash("echo edited | tee docs/a.md docs/new README.md").exits(0);
    lab.runs("", "");
}

#[test]
fn a_command_stops_at_its_first_failure_and_an_empty_output_fails() {
    let lab = job("true");
    lab.ix("run").exits(1).says("its output result.json is empty");
    for command in ["false; echo 1 >result.json", "false | echo 1 >result.json"] {
        lab.write(SETTINGS, &format!("command: {command}\noutputs: [result.json]\n"));
        lab.ix("run").exits(1).says("exit 1");
    }
}

#[test]
fn a_large_input_is_hashed_once_and_an_edit_that_hides_its_traces_is_seen() {
    let lab = job("head -c 3 big.bin");
    lab.bash(
        "echo big.bin >.gitignore; printf old >big.bin; truncate -s 20M big.bin; touch -d 2020-01-01 big.bin",
    )
    .exits(0);
    assert_eq!(output(&lab, "", "teal1"), "old");
    assert!(lab.root.join(".ixcache/digests").exists());
    lab.runs("", "");
    lab.bash("printf new | dd of=big.bin conv=notrunc; touch -d 2020-01-01 big.bin").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "new");
}

#[test]
fn names_that_are_not_utf8_are_told_apart() {
    let lab = job("cat data/*");
    lab.bash("mkdir data; echo 1 >data/$'\\xe9'; echo 2 >data/$'\\xe8'").exits(0);
    lab.commit();
    assert_eq!(output(&lab, "", "teal1"), "2\n1");
    lab.runs("--head HEAD", "");
    lab.bash("echo 3 >data/$'\\xe9'").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "2\n3");
}

#[test]
fn a_file_that_was_sought_or_only_measured_counts() {
    let lab =
        job("python3 -c 'import os; n = \"gninut\"[::-1]; print(os.path.exists(n) and os.path.getsize(n))'");
    assert_eq!(output(&lab, "", "teal1"), "False");
    for (text, size) in [("a", "1"), ("ab", "2")] {
        lab.write("tuning", text);
        assert_eq!(output(&lab, "", "teal1"), size);
    }
}

#[test]
fn a_script_counts_whole_once_another_program_reads_it() {
    let lab = job("source settings; python3 -c 'print(open(\"sgnittes\"[::-1]).read())'");
    lab.write("settings", "UNUSED=1");
    lab.runs("", "teal1");
    lab.write("settings", "UNUSED=2");
    assert_eq!(output(&lab, "", "teal1"), "UNUSED=2");
}

#[test]
fn a_guess_gives_way_to_what_was_imported_until_a_waiver_carries_the_result() {
    let lab = job("python3 main.py");
    lab.write(
        "main.py",
        "import importlib, os\nprint(importlib.import_module('kernels.' + os.environ['NAME']).V)\n",
    );
    lab.bash("mkdir kernels; echo 'V = 1' | tee kernels/{teal,red}.py").exits(0);
    lab.commit();
    lab.git("switch -qc topic");
    lab.write("kernels/red.py", "V = 2\n");
    lab.ix("check --base main").exits(1);
    lab.git("stash -q");
    lab.runs("", "teal1");
    lab.git("stash pop -q");
    lab.write("kernels/new.py", "");
    lab.append("kernels/teal.py", "# A comment.\n");
    lab.ix("check --base main").exits(0);
    lab.runs("", "");
    lab.commit();
    lab.git("switch -q main && git merge -q topic && git switch -qc next");

    lab.write("kernels/teal.py", "from .red import V\nV -= 1\n");
    assert_eq!(lab.planned("", "action"), "run");
    lab.ix("changelog add -m Tidy --perf-neutral").exits(0);
    assert_eq!(output(&lab, "", ""), "1");
    lab.write("kernels/red.py", "V = 4\n");
    assert_eq!(output(&lab, "", "teal1"), "3");
}

#[test]
fn a_job_can_ask_git_and_depends_only_on_what_it_takes_from_there() {
    let lab = job("git describe --tags --dirty; git branch --show-current; git tag theirs");
    lab.write("notes.txt", "one");
    lab.commit();
    lab.git("tag v1");
    assert_eq!(output(&lab, "", "teal1"), "v1\nmain");
    assert_eq!(lab.git("tag").trim(), "v1");
    lab.write("notes.txt", "two");
    lab.runs("", "");
    assert_eq!(output(&lab, "--force", "teal1"), "v1-dirty\nmain");

    lab.write("jobs/teal.sh", "echo teal1 >>~/ran; git show HEAD:$(echo txt.seton | rev) >result.json\n");
    for text in ["three", "four"] {
        lab.write("notes.txt", text);
        lab.commit();
        assert_eq!(output(&lab, "", "teal1"), text);
    }
    lab.runs("", "");
}

#[test]
fn later_jobs_get_the_planned_tree_whatever_happens_to_the_work_tree() {
    let lab = job(
        "cat $(echo gninut | rev) $(echo tfard | rev); touch ~/waits; until [ -e ~/go ]; do sleep 0.02; done",
    );
    lab.write("tuning", "old ");
    lab.commit();
    lab.write("draft", "planned");
    lab.append(SETTINGS, "repeat: 2\n");
    let mut run = lab.spawn("run --out ../out");
    until(|| lab.outside("waits").exists());
    lab.bash("echo newer >tuning; rm draft; git commit -qam Meanwhile; touch ~/go").exits(0);
    assert!(run.wait().unwrap().success());
    assert_eq!(lab.read("../out/teal/size1/result.json"), "old planned");
    lab.ran();
    lab.write("draft", "");
    assert_eq!(output(&lab, "", "teal1 teal1"), "newer");
}

#[test]
fn a_declared_input_is_given_though_it_looks_like_an_output() {
    let lab = job("cat tuning.json");
    lab.replace(SETTINGS, "[result.json]", "['*.json']\ninputs: [tuning.json]");
    lab.bash("echo tuning.json >.gitignore; echo 1 >tuning.json").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "1");
}

#[test]
fn a_job_with_hashed_inputs_is_told_what_it_lacked() {
    let lab = job("python3 -c 'import os; print(os.path.exists(\"gninut\"[::-1]))'");
    lab.append(SETTINGS, "observe: false\n");
    lab.write("tuning", "1");
    lab.runs("", "teal1").says("it looked for tuning in vain");
    lab.runs("", "");
}

#[test]
fn a_build_holds_on_any_number_of_cores() {
    let lab = job("cat program");
    lab.append(SETTINGS, "build: { command: echo built >>~/ran; echo 1 >program, outputs: [program] }\n");
    lab.runs("", "built teal1");
    lab.bash(&format!("taskset -c 0 {} run", env!("CARGO_BIN_EXE_ixbuild"))).exits(0);
    assert_eq!(lab.ran(), "teal1");
}
