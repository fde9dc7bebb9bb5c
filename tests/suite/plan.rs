use crate::lab::{ALL, LOG, Lab, MASTER, SETTINGS};

fn measured() -> Lab {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab
}

#[test]
fn a_second_run_reuses_everything_and_an_edit_reruns_only_its_users() {
    let lab = measured();
    lab.runs("", "").prints("0 ran, 3 reused, in [duration]. Reuse saved [duration].");
    lab.replace("jobs/teal.sh", "report 7", "report 8");
    lab.ix("why teal")
        .exits(0)
        .starts("teal/size1: run\n  jobs/teal.sh changed\n")
        .says("\n    | -report 7\n    | +report 8\n");
    lab.runs("", "teal1");
}

#[test]
fn a_renamed_key_and_a_moved_workspace_keep_their_results() {
    let mut lab = measured();
    lab.replace(MASTER, "red:", "crimson:");
    std::fs::rename(&lab.root, lab.outside("moved")).unwrap();
    lab.root = lab.outside("moved");
    lab.runs("", "");
}

#[test]
fn in_a_range_only_declared_jobs_run() {
    let lab = measured();
    lab.replace("jobs/lib.sh", "SIZE *", "2 * SIZE *");
    lab.entry("teal", "");
    assert_eq!(lab.planned("--base main", "action"), "hold hold run");
    lab.runs("--base main", "teal1");
    lab.runs("--base main --undeclared", "red1 red2");
}

#[test]
fn append_only_declares_only_the_new_points() {
    let lab = Lab::new();
    lab.replace(MASTER, "[1, 2]", "[1, 2, 3]");
    lab.entry("red", "append-only: true,");
    lab.runs("--base main", "red3");
}

#[test]
fn a_refresh_voids_earlier_results_and_its_own_survive_a_squash() {
    let lab = measured();
    lab.git("switch -qc topic");
    lab.entry("red", "");
    lab.commit();
    lab.runs("", "red1 red2");
    lab.replace(LOG, "pr-link: XXX", "pr-link: https://example.test/o/r/pull/2");
    lab.commit();
    lab.git("switch -q main && git merge -q --squash topic");
    lab.commit();
    lab.runs("", "");
}

#[test]
fn since_sees_a_refresh_that_a_later_commit_would_hide() {
    let lab = measured();
    lab.entry("red", "");
    lab.commit();
    lab.replace(MASTER, "[1, 2]", "[1, 2, 3]");
    lab.commit();
    lab.runs("--since HEAD~2", "red1 red2 red3");
}

#[test]
fn waivers_chain_but_not_across_an_unwaived_change() {
    let lab = measured();
    for line in ["env echo one\n", "env echo two\n"] {
        lab.append("jobs/red.sh", line);
        lab.entry("red", "perf-neutral: true,");
        lab.commit();
        lab.runs("", "");
    }
    lab.append("jobs/red.sh", "env echo three\n");
    lab.commit();
    lab.append("jobs/red.sh", "env echo four\n");
    lab.entry("red", "perf-neutral: true,");
    lab.commit();
    lab.runs("", "red1 red2");
}

#[test]
fn a_waiver_never_covers_a_parameter() {
    let lab = measured();
    lab.replace(MASTER, "name: teal", "name: teal\n  image: a/b:2");
    lab.entry("teal", "perf-neutral: true,");
    lab.runs("", "teal1");
}

#[test]
fn outside_git_any_newer_entry_is_a_refresh() {
    let lab = measured();
    std::fs::remove_dir_all(lab.root.join(".git")).unwrap();
    lab.runs("", "");
    lab.entry("teal", "");
    lab.runs("", "teal1");
}

#[test]
fn linked_work_trees_alternates_and_packed_refs_are_read() {
    let lab = Lab::new();
    lab.git("gc -q && git worktree add -q ../linked && git clone -q --shared . ../shared");
    for folder in ["linked", "shared"] {
        lab.append(&format!("../{folder}/jobs/teal.sh"), "env echo\n");
        assert_eq!(lab.planned(&format!("-C ../{folder} --base main"), "key"), "teal");
    }
}

#[test]
fn a_shallow_clone_gets_the_fetch_command() {
    let lab = Lab::new();
    lab.commit();
    lab.git("clone -q --depth 1 file://$PWD ../shallow");
    lab.ix("-C ../shallow plan --base HEAD~1").refuses(
        "
        error: this clone is shallow, and lacks the revision `HEAD~1`
        hint: run `git fetch --unshallow origin`; in GitHub Actions, check out with `fetch-depth: 0`",
    );
}

#[test]
fn each_value_of_a_declared_variable_has_its_own_fingerprint_and_run_ids_have_none() {
    let lab = Lab::new();
    let settings = lab.read(SETTINGS);
    let mut seen = std::collections::HashSet::new();
    for env in ["{ MODE: '1' }", "{ MODE: '2' }", "{ MODE: '' }", "{}"] {
        lab.write(SETTINGS, &format!("{settings}env: {env}\n"));
        assert!(seen.insert(lab.planned("teal", "fingerprint")), "{env}");
    }
    assert!(
        seen.contains(&lab.with("GITHUB_RUN_ID", "9").with("API_TOKEN", "x").planned("teal", "fingerprint"))
    );
}

#[test]
fn settings_can_expire_results_and_keep_curves_whole() {
    let lab = measured();
    lab.append(SETTINGS, "whole-curves: true\n");
    lab.replace(MASTER, "[1, 2]", "[1, 2, 3]");
    lab.runs("", "red1 red2 red3");
    lab.append(SETTINGS, "max-age: 1ms\n");
    lab.runs("teal", "teal1");
}

#[test]
fn graph_and_why_show_how_a_job_reaches_a_file() {
    let lab = Lab::new();
    lab.append("jobs/lib.sh", "python3 jobs/tool.py\n");
    lab.write("jobs/tool.py", "import helper\n");
    lab.write("jobs/helper.py", "SCALE = 1\n");
    lab.runs("teal", "teal1");
    lab.replace("jobs/helper.py", "1", "2");
    for command in ["graph jobs/helper.py", "why teal"] {
        lab.ix(command).says("via jobs/teal.sh:1 -> jobs/lib.sh:5 -> jobs/tool.py");
    }
}

#[test]
fn why_and_check_say_what_the_job_does_differently() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "seqs=256\nenv true serve --max-num-seqs $seqs\n");
    lab.commit();
    lab.runs("teal", "teal1");
    lab.replace("jobs/teal.sh", "seqs=256", "seqs=8\nexport NCCL_ALGO=Ring");
    for command in ["why teal", "why teal --base main"] {
        lab.ix(command).says("now exports NCCL_ALGO=Ring (jobs/teal.sh:4)");
        lab.ix(command).says("env true serve: --max-num-seqs 256 -> 8 (jobs/teal.sh:5)");
    }
    lab.ix("check --base main").exits(1).prints("
        error[undeclared-change]: jobs/teal.sh changed, and no entry declares 1 job of teal; now exports NCCL_ALGO=Ring; env true serve: --max-num-seqs 256 -> 8
          jobs/teal.sh:3
          | seqs=8
        hint: declare them: ixbuild changelog add -m 'What changed' --base main. Add --perf-neutral if no measurement can move, or --defer to pay later

        1 error, 0 warnings, 0 notes.");
    lab.ix("why teal --effects").exits(0).prints(
        r#"
        teal/size1:
          bash jobs/teal.sh
            with >> $OUTSIDE/ran:  # jobs/lib.sh:2
              echo teal1  # jobs/lib.sh:2
            with > result.json:  # jobs/lib.sh:3
              echo '{"speed": 7}'  # jobs/lib.sh:3
            export NCCL_ALGO=Ring  # jobs/teal.sh:4
            env true serve --max-num-seqs 8  # jobs/teal.sh:5"#,
    );
    lab.ix("why red --effects").refuses(
        "
        error: --effects is for one job, and this names 2 jobs
        hint: name one, such as red/size1",
    );
}

#[test]
fn a_yaml_file_may_end_inside_a_block_scalar() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "cat note.yaml\n");
    lab.write("note.yaml", "text: |\n  no line break");
    lab.replace(SETTINGS, "command: bash jobs/$NAME.sh\n", "");
    lab.append(SETTINGS, "command: |\n  bash jobs/$NAME.sh");
    lab.runs("teal", "teal1");
}

#[test]
fn the_graph_answers_in_both_directions() {
    let lab = Lab::new();
    lab.ix("graph teal").exits(0).prints(
        "
        teal
        ├── runner local
        ├── jobs/lib.sh, via jobs/teal.sh:1
        │   └── report()
        ├── jobs/teal.sh
        └── 1 job: size1",
    );
    lab.ix("graph report --format dot").exits(0).says("digraph").says("red").says("teal");
}
