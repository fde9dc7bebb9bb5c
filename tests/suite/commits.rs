//! The daily questions: how it went over some commits, which one did it, and which variant wins.

use crate::lab::{Lab, MASTER, SETTINGS, key};

fn timed() -> Lab {
    let lab = Lab::new();
    lab.append(SETTINGS, "ignore: ['/**/count']\n");
    lab.replace("jobs/lib.sh", "speed", "ms");
    lab.write("NOTES.md", "");
    lab.commit();
    lab
}

/// Commits a version of `teal`, which runs this code and leaves `vN` as its trace. Gives the short hash.
fn version(lab: &Lab, number: usize, code: &str) -> String {
    lab.write("jobs/teal.sh", &format!("source jobs/lib.sh\nNAME=v{number}-\n{code}\n"));
    lab.append("NOTES.md", "More\n");
    lab.commit()[..9].to_owned()
}

/// 32 commits, of which every second changes `teal`.
fn history(lab: &Lab, code: impl Fn(usize) -> String) -> Vec<String> {
    (0..32).map(|commit| version(lab, commit / 2, &code(commit / 2))).collect()
}

fn step_at(culprit: usize) -> impl Fn(usize) -> String {
    move |version| format!("report {}", if version < culprit { 100 } else { 150 })
}

fn versions_run(lab: &Lab) -> usize {
    std::collections::HashSet::<_>::from_iter(lab.ran().split_whitespace().map(str::to_owned)).len()
}

#[test]
fn a_range_measures_each_version_once_within_its_budget_and_goes_on_from_there() {
    let lab = timed();
    let commits = [(0, 100), (0, 100), (1, 200), (1, 200), (2, 200)]
        .map(|(number, ms)| version(&lab, number, &format!("report {ms}")));
    lab.runs("teal --commits HEAD~5.. --max-jobs 2", "v0-1 v1-1")
        .says("4 commits: 2 ran, 2 reused.")
        .says("leaves out 1 commit");
    lab.runs("teal --commits HEAD~5..HEAD", "v2-1").says("5 commits: 1 ran, 4 reused.");
    assert!(
        lab.ix("history teal")
            .out
            .lines()
            .any(|line| line.starts_with(&commits[2]) && line.contains("worse"))
    );
    lab.ix("run tael --commits HEAD~5..").exits(2).says("did you mean `teal`?");
    lab.ix("run --commits HEAD..HEAD~2")
        .refuses("error: HEAD..HEAD~2 holds no commit\nhint: put the older commit first");
}

#[test]
fn old_commits_get_todays_settings_and_the_benchmark_that_is_lent() {
    let lab = Lab::empty();
    lab.write("cost", "0");
    lab.start_git();
    for cost in ["1", "2"] {
        lab.write("cost", cost);
        lab.commit();
    }
    lab.write(SETTINGS, "command: bash bench/run.sh\noutputs: [result.json]\npass-env: [OUTSIDE]\n");
    lab.write(MASTER, &key("teal", "1"));
    lab.write(
        "bench/run.sh",
        "echo \"$(cat cost)\" >>$OUTSIDE/ran\necho \"{\\\"ms\\\": $(cat cost)}\" >result.json\n",
    );
    lab.ix("run --commits HEAD~2..").exits(1).says("bench/run.sh").says("`--with PATH`");
    lab.runs("--commits HEAD~2.. --with bench", "1 2");
    lab.runs("", "");
    lab.ix("bisect HEAD~1.. teal --with bench").exits(0).says("teal is 100% slower");
}

#[test]
fn a_range_measures_what_is_deferred_and_goes_past_a_failure() {
    let lab = timed();
    lab.append(SETTINGS, "defer-landed: true\nobserve: false\n");
    for (number, code) in [(0, "report 1"), (1, "report 1; exit 1"), (1, "report 1; exit 1"), (2, "report 2")]
    {
        version(&lab, number, code);
    }
    lab.ix("run teal --commits HEAD~4..")
        .exits(1)
        .says("teal/size1 failed")
        .says("2 ran, 0 reused, 1 failed");
    assert_eq!(lab.ran(), "v0-1 v1-1 v2-1");
}

#[test]
fn bisect_names_the_commit_and_its_edit_and_never_pays_twice() {
    let lab = timed();
    let commits = history(&lab, step_at(11));
    let command = format!("bisect {}..HEAD teal", commits[0]);
    lab.ix(&format!("{command} --max-jobs 4")).exits(3).says("So far it points to");
    let headline = format!("At {}, teal is 50% slower.", commits[22]);
    lab.ix(&command).exits(0).starts(&headline).says("- report 100").says("+ report 150").says("in 4 pairs");
    assert_eq!(versions_run(&lab), 6);
    assert_eq!(
        lab.ix(&format!("{command} --format json")).exits(0).json()["commits"][0]["id"].as_str().unwrap()
            [..9],
        commits[22]
    );
    assert_eq!((lab.ran(), lab.git("status --porcelain")), (String::new(), String::new()));
    lab.ix(&format!("bisect {}..HEAD teal", commits[24])).exits(1).starts("Nothing moved");
    lab.ix(&format!("bisect {}..HEAD red", commits[0])).exits(1).says("the same inputs at both ends");
    lab.ix(&format!("{command} --metric mss")).exits(2).says("no result has a number named `mss`");
}

#[test]
fn bisect_steps_over_failures_and_names_the_range_that_they_hide() {
    let lab = timed();
    let commits =
        history(&lab, |version| format!("{}; {}", step_at(8)(version), !(7..=8).contains(&version)));
    let command = format!("bisect {}..HEAD teal", commits[0]);
    let said = lab
        .ix(&command)
        .exits(0)
        .starts(&format!("Within {}..{}, teal is 50% slower.", commits[13], commits[18]));
    assert!(
        [14, 16, 18].iter().all(|&commit| said.out.contains(&format!("\n{}", commits[commit]))),
        "{}",
        said.out
    );
    lab.ran();
    lab.ix(&command).exits(0);
    assert_eq!(lab.ran(), "");
}

#[test]
fn bisect_is_not_misled_by_a_machine_that_has_slowed_down_since_some_results() {
    let lab = timed();
    // The file is ignored, so it stands for the machine's mood.
    lab.write("../count", "1");
    let commits = history(&lab, |version| {
        format!("report $(({} * $(cat $OUTSIDE/count)))", if version < 3 { 100 } else { 130 })
    });
    lab.ix(&format!("run teal --commits {}^..{}", commits[0], commits[19])).exits(0);
    lab.write("../count", "2");
    lab.ix(&format!("bisect {}..HEAD teal", commits[0]))
        .exits(0)
        .starts(&format!("At {}, teal is 30% slower.", commits[6]));
}

#[test]
fn bisect_finds_a_commit_that_was_waived_and_follows_the_job_that_moved() {
    let lab = timed();
    let start = lab.git("rev-parse HEAD");
    lab.runs("", "red1 red2 teal1");
    lab.git("switch -qc topic");
    lab.replace("jobs/red.sh", "10", "$((SIZE == 2 ? 20 : 10))");
    lab.ix("changelog add -m Neutral --perf-neutral").exits(0);
    let waived = lab.commit();
    version(&lab, 0, "report 7");
    lab.git("switch -q main && git merge -q topic");
    lab.ix(&format!("bisect {start}..HEAD '*'"))
        .exits(0)
        .starts(&format!("At {}, red is 100% slower", &waived[..9]))
        .says("red/size2");
}

#[test]
fn variants_stand_beside_the_first_value_or_the_first_key_that_is_named() {
    let lab = timed();
    lab.replace(MASTER, "size: [1, 2]", "size: [1, 2], engine: [old, new, same]");
    lab.replace("jobs/red.sh", "report 10", "if [[ $ENGINE == new ]]; then report 15; else report 10; fi");
    lab.ix("compare red --by engine --check").exits(2).says("none of these jobs has a result");
    lab.ix("run").exits(0);
    lab.ix("compare red --by engine --check").exits(1).prints(
        "
        Against engine old:
          Worse: engine new is 50% slower at both points.
          engine same: Not worse at 2 points. Where each side has one sample, the noise is unknown.

        Job                   Metric  engine old  engine new          engine same
        red/engine_old-size1  ms      10          15 (+50.0%, worse)  10 (+0.0%)
        red/engine_old-size2  ms      20          30 (+50.0%, worse)  20 (+0.0%)",
    );
    let paired = lab.ix("compare red --by engine --measure --format json").exits(0).json();
    assert_eq!([0, 1].map(|variant| &paired["variants"][variant]["points"][0]["pairs"]), [4, 4]);
    lab.ix("compare red --by engin").exits(2).says("did you mean `engine`?");

    let lab = timed();
    lab.ix("run").exits(0);
    lab.ix("compare teal red --by key")
        .exits(0)
        .says("Against teal")
        .says("+42.9%")
        .says("With no counterpart: red/size2.");
    lab.ix("compare --by name --format markdown").exits(0).says("| name red | name teal |");
}

/// The commit and the value in each row of `teal`'s history.
fn history_rows(lab: &Lab) -> Vec<(String, String)> {
    let out = lab.ix("history teal").exits(0).out;
    let rows = out
        .lines()
        .skip(2)
        .take_while(|line| !line.is_empty())
        .map(|line| Vec::from_iter(line.split_whitespace()));
    rows.map(|cells| (cells[0].to_owned(), cells[2].to_owned())).collect()
}

#[test]
fn history_gives_a_revert_a_row_at_the_end_and_in_the_middle() {
    let lab = timed();
    let mut expected = Vec::new();
    for (number, ms) in [(0, "100"), (1, "150"), (0, "100"), (2, "101")] {
        expected.push((version(&lab, number, &format!("report {ms}")), ms.to_owned()));
        lab.ix("run teal --commits HEAD~1..").exits(0);
        assert_eq!(history_rows(&lab), expected);
    }
}

#[test]
fn history_keeps_to_the_benchmark_that_was_lent_last_and_to_its_own_line() {
    let lab = timed();
    let commits = [100, 150].map(|ms| version(&lab, 0, &format!("report {ms}")));
    lab.ix("run teal --commits HEAD~2..").exits(0);
    lab.replace("jobs/lib.sh", "SIZE * ", "10 * SIZE * ");
    lab.ix("run teal --commits HEAD~2.. --with jobs/lib.sh").exits(0);
    assert_eq!(
        history_rows(&lab),
        commits.into_iter().zip(["1000", "1500"].map(str::to_owned)).collect::<Vec<_>>()
    );

    let lab = timed();
    lab.git("switch -qc topic");
    [10, 7, 20].into_iter().for_each(|ms| _ = version(&lab, ms, &format!("report {ms}")));
    lab.git("switch -q main && git merge -q --no-ff -m Merge topic");
    lab.ix("bisect HEAD^..HEAD teal").exits(0).says("It is a merge");
    let before = history_rows(&lab);
    lab.ix("bisect HEAD^1..HEAD^2 teal").exits(0);
    assert_eq!(Vec::from_iter(history_rows(&lab).into_iter().map(|row| row.1)).first(), Some(&before[0].1));
    assert!(
        history_rows(&lab).iter().all(|(_, ms)| ms != "10") && history_rows(&lab).last().unwrap().1 == "20"
    );
}

#[test]
fn bisect_does_not_clear_a_job_that_the_ranges_start_lacks() {
    let lab = timed();
    lab.replace(MASTER, "size: [1, 2]", "size: [1, 3]");
    lab.commit();
    lab.ix("bisect HEAD^.. red").exits(3).says("the range's start lacks red/size3");
}
