//! How the files count that a job reads outside the workspace. `~` is the folder beside it.

use crate::lab::{Lab, MASTER, SETTINGS, key, until};
use crate::observed::{job, output};

/// Two jobs, whose script is `code`.
fn two_jobs(code: &str) -> Lab {
    let lab = job("");
    lab.write(MASTER, &key("teal", "1, 2"));
    lab.write("jobs/teal.sh", &format!("echo teal$SIZE >>~/ran\nexec >result.json\n{code}\n"));
    lab
}

/// Its job prints `~/model`, and has done so once.
fn measured_with_a_model() -> Lab {
    let lab = job("cat ~/model");
    lab.write("../model", "old");
    lab.commit();
    assert_eq!(output(&lab, "", "teal1"), "old");
    lab
}

#[test]
fn a_model_counts_by_its_content_and_deleting_it_loses_nothing() {
    let lab = measured_with_a_model();
    lab.bash("touch ~/model; echo other >~/unread").exits(0);
    lab.runs("", "");
    lab.write("../model", "new");
    lab.ix("why teal").says("/model, which it read, changed");
    assert_eq!(output(&lab, "", "teal1"), "new");
    lab.bash("rm ~/model").exits(0);
    assert_eq!(output(&lab, "", ""), "new");
    lab.write("../model", "old");
    assert_eq!(output(&lab, "", ""), "old");
}

#[test]
fn a_large_file_counts_by_its_size_and_times() {
    let lab = job("head -c 3 ~/model");
    lab.bash("printf old >~/model; truncate -s 1T ~/model").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "old");
    lab.runs("", "");
    lab.bash("touch -r ~/model ~/then; printf new | dd of=$HOME/model conv=notrunc; touch -r ~/then ~/model")
        .exits(0);
    assert_eq!(output(&lab, "", "teal1"), "new");
}

#[test]
fn a_link_in_the_workspace_counts_by_its_place_on_the_path() {
    let lab = job("tool");
    lab.write(".gitignore", "/venv\n");
    lab.bash("mkdir -p venv/bin ~/other; ln -s /bin/pwd venv/bin/tool; ln -s /bin/uname ~/other/tool")
        .exits(0);
    let run = |folder| lab.bash(&format!("PATH={folder}:$PATH ixbuild run teal")).exits(0);
    run("$PWD/venv/bin").says("1 ran");
    run("$PWD/venv/bin").says("0 ran");
    run("~/other").says("1 ran");
}

#[test]
fn a_link_that_is_pointed_elsewhere_counts() {
    let lab = job("cat data/weights; cat $(realpath ~/latest)/config");
    lab.bash("mkdir ~/a ~/b; ln -s a ~/latest; ln -s ~/latest data; for v in a b; do echo $v | tee ~/$v/{weights,config}; done")
        .exits(0);
    assert_eq!(output(&lab, "", "teal1"), "a\na");
    lab.bash("ln -sfn b ~/latest").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "b\nb");
}

#[test]
fn what_was_sought_in_vain_or_listed_counts_and_the_last_look_decides() {
    let lab = job(
        "cat ~/tuning 2>/dev/null || echo none; ls ~/shards; touch ~/waits; until [ -e ~/go ]; do sleep 0.02; done",
    );
    lab.bash("mkdir ~/shards; touch ~/shards/a").exits(0);
    let mut run = lab.spawn("run");
    until(|| lab.outside("waits").exists());
    lab.write("../go", "");
    assert!(run.wait().unwrap().success());
    lab.ran();
    assert_eq!(output(&lab, "", ""), "none\na");
    lab.write("../tuning", "fast\n");
    lab.ix("why teal").says("/tuning, which it looked for in vain, now exists");
    assert_eq!(output(&lab, "", "teal1"), "fast\na");
    lab.write("../shards/b", "");
    assert_eq!(output(&lab, "", "teal1"), "fast\na\nb");
}

#[test]
fn a_cache_that_jobs_share_makes_none_stale_and_a_download_counts_by_what_was_left() {
    let lab = two_jobs(
        "mkdir -p ~/cache; ls ~/cache >/dev/null; [ -e ~/cache/model ] || echo old >~/cache/model\n\
         cat ~/cache/index >/dev/null 2>&1 || true; echo $SIZE | tee ~/cache/$SIZE >>~/cache/index; cat ~/cache/model",
    );
    lab.runs("", "teal1 teal2");
    lab.runs("", "");
    lab.write("../cache/model", "new");
    assert_eq!(output(&lab, "", "teal1 teal2"), "new");
    lab.bash("rm -r ~/cache").exits(0);
    lab.runs("", "");
}

#[test]
fn temporary_files_leave_no_trace() {
    let lab =
        job("d=$(mktemp -d); ls $d/none 2>/dev/null || true; echo 1 >$d/a; mv $d/a $d/b; cat $d/b; rm -r $d");
    lab.append(SETTINGS, "repeat: 2\n");
    lab.runs("", "teal1 teal1");
    lab.runs("", "");
    assert!(!lab.ix("why teal").out.contains("/tmp/tmp."));
}

#[test]
fn a_file_that_changes_under_the_job_leaves_its_result_stale() {
    let lab = job("cat ~/model; touch ~/waits; until [ -e ~/go ]; do sleep 0.02; done");
    lab.write("../model", "old");
    let mut run = lab.spawn("run");
    until(|| lab.outside("waits").exists());
    lab.bash("echo new >~/model; touch ~/go").exits(0);
    assert!(run.wait().unwrap().success());
    lab.ran();
    assert_eq!(output(&lab, "", "teal1"), "new");
}

#[test]
fn only_the_packages_that_python_sought_count() {
    let lab = job(
        "~/env/bin/python -c 'import importlib.util as u, engine; print(engine.V, bool(u.find_spec(\"fast\")))'",
    );
    let site =
        lab.bash("python3 -m venv --without-pip ~/env; echo -n ~/env/lib/*/site-packages").exits(0).out;
    lab.write(&format!("{site}/engine.py"), "V = 1\n");
    assert_eq!(output(&lab, "", "teal1"), "1 False");
    lab.write(&format!("{site}/plots/__init__.py"), "");
    lab.write(
        &format!("{site}/plots-1.dist-info/entry_points.txt"),
        "[console_scripts]\nplot = plots:main\n",
    );
    lab.runs("", "");
    lab.write(&format!("{site}/fast/__init__.py"), "");
    assert_eq!(output(&lab, "", "teal1"), "1 True");
    lab.write(&format!("{site}/hook-1.dist-info/entry_points.txt"), "[engine.plugins]\nhook = hook\n");
    lab.runs("", "teal1");
    lab.bash(&format!("rm {site}/engine.py")).exits(0);
    lab.ix("why teal").says("engine.py, which it ran or loaded, is gone");
}

#[test]
fn another_search_path_leads_to_another_library() {
    let lab = job("~/program");
    let build = "for v in 1 2; do mkdir ~/lib$v; echo \"int v(void) { return $v; }\" | cc -shared -fPIC -xc - -o ~/lib$v/libv.so; done
        echo 'int v(void), printf(const char *, ...); int main() { printf(\"%d\", v()); }' | cc -xc - -o ~/program -L ~/lib1 -lv";
    lab.bash(build).exits(0);
    let [one, two] = ["lib1", "lib2"].map(|folder| lab.with("LD_LIBRARY_PATH", lab.outside(folder)));
    assert_eq!(output(&one, "", "teal1"), "1");
    two.ix("why teal").says("where LD_LIBRARY_PATH finds libv.so: ~/lib1 -> ~/lib2");
    assert_eq!(output(&two, "", "teal1"), "2");
    assert_eq!(output(&one, "", ""), "1");
}

#[test]
fn settings_add_outside_files_and_variables_and_take_files_away() {
    let lab = measured_with_a_model();
    lab.append(SETTINGS, "inputs: ['~/served/*.bin']\nignore: ['~/model']\nhash-env: [THREADS]\n");
    lab.write("../served/a.bin", "1");
    lab.runs("", "teal1");
    lab.bash("echo new >~/model").exits(0);
    lab.runs("", "");
    for edit in ["echo 2 >~/served/a.bin", "touch ~/served/b.bin"] {
        lab.bash(edit).exits(0);
        lab.runs("", "teal1");
    }
    lab.write("jobs/teal.sh", "echo teal1 >>~/ran; echo ${THREADS:-none} >result.json\n");
    assert_eq!(output(&lab, "", "teal1"), "none");
    assert_eq!(output(&lab.with("THREADS", "4"), "", "teal1"), "4");
    assert_eq!(output(&lab, "", ""), "none");
}

#[test]
fn an_outside_change_is_waived_or_deferred_for_exactly_that_version() {
    for (option, state) in [("--perf-neutral", "fresh"), ("--defer", "behind")] {
        let lab = measured_with_a_model();
        lab.write("../model", "patched");
        lab.ix(&format!("changelog add -m Update {option}")).exits(0).says("/model\": ");
        lab.ix("check --base HEAD").exits(0).says("outside the repository");
        lab.commit();
        assert_eq!(crate::covers::states(&lab, "teal"), state);
        assert_eq!(output(&lab, "", ""), "old");

        lab.git("switch -qc topic");
        lab.append("jobs/teal.sh", "env true\n");
        lab.ix("changelog add -m Tidy --perf-neutral").exits(0).omits("/model");
        lab.runs("", "");
        lab.write("../model", "new");
        assert_eq!(output(&lab, "", "teal1"), "new");
    }
}

#[test]
fn many_changed_files_take_a_few_lines() {
    let lab = job("cat ~/site/*/* | wc -l");
    lab.bash("mkdir -p ~/site/{a,b}; touch ~/site/{a,b}/{1..300}").exits(0);
    lab.runs("", "teal1");
    lab.bash("echo 1 | tee ~/site/*/*").exits(0);
    let why = lab.ix("why teal").says("changed, and 299 more files below");
    assert!(why.out.lines().count() < 20, "{}", why.out);
}

#[test]
fn a_path_that_holds_a_secret_is_not_stored() {
    let lab = job("cat ~/$API_TOKEN 2>/dev/null || echo 1").with("API_TOKEN", "very-secret-value");
    lab.runs("", "teal1");
    lab.bash("! grep -r very-secret .git/ixbuild .ixcache").exits(0);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_nodes_own_files_are_judged_only_on_that_node() {
    let lab = job("cat ~/driver");
    lab.replace(MASTER, "name: teal", "name: teal\n  runner: box");
    lab.write("configs/runners.yaml", "box: [box_0]\n");
    lab.write("../driver", "old");
    lab.with("RUNNER_NAME", "box_0").runs("teal", "teal1");
    lab.write("../driver", "the planner's");
    let elsewhere =
        format!("unshare -Uru sh -c 'hostname planner && {} why teal'", env!("CARGO_BIN_EXE_ixbuild"));
    lab.bash(&elsewhere).exits(0).says("teal/size1: reuse").says("unchecked here");
    lab.ix("why teal").says("/driver, which it read, changed");
}

#[test]
fn a_link_counts_though_the_job_goes_on_without_it_or_removes_it() {
    for code in ["cd ~/latest; cat weights", "ln -s ~/latest own; cat own/weights; rm own"] {
        let lab = job(code);
        lab.bash("mkdir ~/a ~/b; ln -s a ~/latest; echo a >~/a/weights; echo b >~/b/weights").exits(0);
        assert_eq!(output(&lab, "", "teal1"), "a");
        lab.write("../a/weights", "edited");
        assert_eq!(output(&lab, "", "teal1"), "edited");
        lab.bash("ln -sfn b ~/latest").exits(0);
        assert_eq!(output(&lab, "", "teal1"), "b", "{code}");
    }
}

#[test]
fn a_source_that_make_found_up_to_date_counts() {
    // As CMake does, it first tests that the source can be read.
    let lab = job("/usr/bin/test -r ~/project/source\n\
         make -s -f ~/project/Makefile; cat ~/project/program");
    lab.write("../project/Makefile", "$(HOME)/project/program: $(HOME)/project/source\n\tcp $< $@\n");
    lab.bash("echo 16 >~/project/source; make -C ~/project").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "16");
    lab.write("../project/source", "32\n");
    assert_eq!(output(&lab, "", "teal1"), "32");
}

#[test]
fn a_file_that_changes_after_the_job_has_looked_at_it_makes_the_result_stale() {
    let lab = job("[ -s ~/source ]; touch ~/looked; until [ -e ~/edited ]; do sleep 0.05; done; echo 1");
    lab.write("../source", "16");
    lab.bash("(until [ -e ~/looked ]; do sleep 0.05; done; echo 32 >~/source; touch ~/edited) &>/dev/null &")
        .exits(0);
    lab.runs("", "teal1");
    lab.runs("", "teal1");
    lab.runs("", "");
}

#[test]
fn a_look_up_that_fails_for_another_reason_than_absence_leaves_the_result_fresh() {
    let lab = job("cat ~/model; [ -d ~/model/ ] || [ -e ~/none/../model ] || ls ~/empty");
    lab.bash("echo 1 >~/model; mkdir ~/empty").exits(0);
    lab.runs("", "teal1");
    lab.runs("", "");
    lab.write("../empty/new", "");
    assert_eq!(output(&lab, "", "teal1"), "1\nnew");
}

#[test]
fn a_temporary_file_of_another_job_does_not_count_in_a_listing() {
    let lab = Lab::new();
    lab.write("../cache/old", "");
    let wait = |file| format!("until grep -qs . \"$OUTSIDE\"/{file}; do sleep 0.02; done\n");
    lab.append("jobs/teal.sh", &(wait("made") + "ls \"$OUTSIDE/cache\"\n"));
    let stored = "until ixbuild -C \"$OUTSIDE/work\" log teal --attempts; do sleep 0.1; done\n";
    lab.append("jobs/red.sh", &format!("sleep 0.1; touch \"$OUTSIDE/cache/lock\"; echo 1 >\"$OUTSIDE/made\"\n{stored}rm \"$OUTSIDE/cache/lock\"\n"));
    lab.runs("teal red/size1 -j 2", "red1 teal1");
    lab.runs("teal", "");
    lab.write("../cache/new", "");
    lab.runs("teal", "teal1");
}
