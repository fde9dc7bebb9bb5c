//! Metrics, the verdict on a change, and their history.

use serde_json::{Value, json};

use crate::lab::{Lab, MASTER, SETTINGS};

fn timed(settings: &str) -> Lab {
    let lab = Lab::new();
    lab.append(SETTINGS, settings);
    lab
}

/// Has each run of `teal` report the next of these times.
fn set_times(lab: &Lab, times: &str) {
    let script = r#"echo teal1 >>"$OUTSIDE/ran"; echo "{\"runs\": [{\"ms\": ${times[$(wc -l <"$OUTSIDE/ran") - 1]}}]}" >result.json"#;
    lab.write("jobs/teal.sh", &format!("times=({times})\n{script}\n"));
}

fn measure(lab: &Lab, times: &str) {
    set_times(lab, times);
    lab.runs("teal", &vec!["teal1"; times.split(' ').count()].join(" "));
}

const FIVE: &str = "repeat: 5\nmetrics:\n  ms: { path: runs.0.ms, better: lower, tolerance: 5% }\n";

#[test]
fn only_a_move_past_both_tolerance_and_noise_is_judged() {
    let lab = timed(FIVE);
    measure(&lab, "100 101 99 100 102");
    lab.commit();
    for (times, code, headline) in [
        ("99 101 100 102 160", 0, "Nothing got worse: 1 within noise or tolerance."),
        ("104 104 104 104 104", 0, "Nothing got worse: 1 within noise or tolerance."),
        ("85 140 115 95 130", 0, "Nothing got worse: 1 within noise or tolerance."),
        ("70 71 69 70 100", 0, "Nothing got worse: 1 better."),
        ("300 302 304 900 950", 1, "1 worse."),
        ("1000 2000 3000 4000 5000", 1, "1 worse."),
        ("130 131 129 132 100", 1, "1 worse."),
    ] {
        measure(&lab, times);
        assert_eq!(lab.ix("compare --check").exits(code).out.lines().next(), Some(headline), "{times}");
    }
    lab.ix("compare").exits(0).says("130 [100, 132]").says("+30.0%");
    lab.ix("compare --format markdown").exits(0).says("## 1 worse\n").says("| teal/size1 | ms |");
    lab.ix("report --out ../page.html").exits(0);
    assert!(lab.read("../page.html").contains(": 1 worse.</p>"));
}

#[test]
fn one_tick_of_a_coarse_timer_is_noise() {
    let lab = timed(FIVE);
    measure(&lab, "10 10 10 10 11");
    lab.commit();
    measure(&lab, "10 11 11 11 11");
    lab.ix("compare --check").exits(0).says("Noise hides 1 move");
}

/// What `compare --check` says once `teal` has written one thing and then another.
fn compared(outputs: &str, scripts: [&str; 2]) -> crate::lab::Ran {
    let lab = Lab::new();
    lab.replace(SETTINGS, "result.json", outputs);
    for script in scripts {
        lab.commit();
        lab.write("jobs/teal.sh", script);
        lab.ix("run teal").exits(0);
    }
    lab.ix("compare teal --check")
}

#[test]
fn rows_are_matched_by_what_they_are_of_and_not_by_position() {
    let csv = |lines: &str| format!("printf '%s\\n' {lines} >t.csv");
    let of = |before, after| compared("t.csv", [&csv(before), &csv(after)]);
    of("size,ms 8,80 16,160", "size,ms 1,10 8,160 16,320").exits(1).says("2 worse, 1 new").says("size 16");
    of("algo,input,ms a,x,1.50 a,y,10 b,x,100", "algo,input,ms b,x,100 a,y,10 a,x,1.50")
        .exits(0)
        .says("3 within noise");
    of("name,ms a,1", "name,ms b,5 a,1").exits(0).says("1 new, 1 within noise");
    of("name,ms a,1 b,2", "name,ms a,1").exits(1).says("1 without a result");
}

#[test]
fn two_files_with_the_same_field_are_two_points() {
    let script = |ms| format!("echo '{{\"ms\": {ms}}}' >a.json; echo '{{\"ms\": 5}}' >b.json");
    compared("a.json, b.json", [&script(1), &script(10)]).exits(1).says("teal/size1, a.json").says("+900.0%");
}

#[test]
fn a_command_that_has_begun_to_fail_is_not_faster() {
    let script = |seconds, code| {
        format!(
            r#"echo '{{"results": [{{"command": "x", "median": {seconds}, "exit_codes": [{code}]}}]}}' >h.json"#
        )
    };
    compared("h.json", [&script(9, 0), &script(1, 1)]).exits(1).says("without a result");
    compared("h.json", [&script(9, 1), &script(1, 1)]).exits(0).says("1 better");
}

#[test]
fn a_broken_process_fails_the_check_and_a_removed_job_is_named() {
    let lab = timed("process: { command: bash sum.sh }\n");
    lab.write("sum.sh", "true\n");
    lab.commit();
    lab.ix("run").exits(0);
    lab.write("sum.sh", "false\n");
    lab.replace(MASTER, "1, 2", "1");
    lab.ix("compare --check").exits(1).says("2 without a result").says("so not compared: red/size2");
}

#[test]
fn a_row_that_the_newest_sample_lacks_is_exported_with_a_warning() {
    let lab = timed("repeat: 3\n");
    lab.replace(SETTINGS, "result.json", "t.csv");
    let script = "echo >>\"$OUTSIDE/ran\"; printf '%s\\n' name,version,ms b,3.10,100 a,3.1,10 >t.csv\n";
    lab.write(
        "jobs/teal.sh",
        &format!("{script}[[ $(wc -l <\"$OUTSIDE/ran\") != 3 ]] || sed -i /^a/d t.csv\n"),
    );
    lab.ix("run teal").exits(0);
    lab.ix("export teal --out ../out").exits(0).says("of a is in only 2 of its 3 samples");
    let rows =
        json!([{ "name": "b", "version": "3.10", "ms": 100 }, { "name": "a", "version": 3.1, "ms": 10 }]);
    assert_eq!(lab.json("../out/results.json")["points"][0]["rows"], rows);
}

#[test]
fn a_side_with_no_result_fails_the_check_and_the_base_can_be_measured() {
    let lab = timed("");
    lab.replace("jobs/teal.sh", "7", "8");
    lab.ix("compare --check").exits(1).says("1 without a result").says("--undeclared");
    lab.append(SETTINGS, "repeat: 2\n");
    lab.runs("teal", "teal1 teal1");
    lab.ix("compare --check").exits(1).says("--measure-base");
    lab.ix("compare --check --measure-base").exits(0).says("1 better").says("+14.3%");
    assert_eq!(lab.ran(), "teal1 teal1");
    lab.replace(MASTER, "[1]", "[1, 2]");
    lab.runs("teal", "teal2 teal2");
    lab.ix("compare --check --measure-base").exits(0).says("1 new");
    assert_eq!(lab.ran(), "");
}

#[test]
fn a_check_that_could_not_fail_is_refused() {
    for (settings, message) in [
        ("", "no metric says which way is better"),
        ("metrics: { widgest: { better: lower } }\n", "did you mean `widgets`"),
        (
            "metrics: { widgets: { better: lower }, ms: { path: typo } }\n",
            "no result has a number named `ms`",
        ),
    ] {
        let lab = timed(settings);
        lab.replace("jobs/lib.sh", "speed", "widgets");
        lab.commit();
        lab.replace("jobs/teal.sh", "7", "1");
        lab.runs("", crate::lab::ALL);
        lab.ix("compare --check --measure-base").exits(2).says(message);
    }
}

#[test]
fn an_export_holds_medians_and_on_request_every_sample() {
    let lab = timed(FIVE);
    measure(&lab, "5 1 4 2 9");
    lab.ix("export teal --samples --out ../out").exits(0);
    let point = &lab.json("../out/results.json")["points"][0];
    assert_eq!(point["rows"], json!([{ "runs": [{ "ms": 4.0 }] }]));
    assert_eq!(
        ["value", "low", "high", "confidence"].map(|name| &point["metrics"][0][name]),
        [4.0, 1.0, 9.0, 0.9375]
    );
    assert_eq!(point["samples"][1]["rows"][0]["runs"][0]["ms"], 1);
    assert_eq!(lab.json("../out/samples/teal/size1/5/result.json")["runs"][0]["ms"], 9);
    assert!(lab.read("../out/samples.csv").contains("\nteal/size1,,ms,3,4.0,"));
    assert!(lab.read("../out/results.csv").contains(",4.0,"));
}

/// Each metric of `teal`, as its point, name, value and direction.
fn metrics(lab: &Lab) -> Vec<Value> {
    lab.ix("run teal").exits(0);
    lab.ix("export teal --out ../out").exits(0);
    let all = lab.json("../out/results.json")["points"][0]["metrics"].take();
    all.as_array()
        .unwrap()
        .iter()
        .map(|own| json!([own["point"], own["name"], own["value"], own["better"]]))
        .collect()
}

#[test]
fn csv_rows_are_points_however_the_file_was_saved() {
    let lab = Lab::new();
    lab.replace(SETTINGS, "result.json", "times.csv");
    lab.write("jobs/teal.sh", "cp saved times.csv\n");
    lab.write("saved", "\u{feff}when, query, ms\r\n2027-01-01,\"a, b\", 1.5\r\n2027-01-02,join,20\r\n\r\n");
    assert_eq!(metrics(&lab), [json!(["a, b", "ms", 1.5, "lower"]), json!(["join", "ms", 20.0, "lower"])]);
    lab.write("saved", "a,b\n1\n");
    lab.ix("run teal").exits(0);
    lab.ix("export teal --out ../out").exits(0).says("times.csv holds no CSV rows").says("line: 2");
}

#[test]
fn paths_lead_into_arrays_and_through_names_with_dots() {
    let lab = timed("metrics:\n  last: { path: runs.-1.p99.9 }\n  wall: { path: runs.0.times }\n");
    lab.write("jobs/teal.sh", r#"echo '{"runs": [{"times": [3, 1, 2]}, {"p99.9": "7"}]}' >result.json"#);
    assert_eq!(metrics(&lab), [json!([null, "last", 7.0, null]), json!([null, "wall", 2.0, null])]);
}

/// lm-evaluation-harness 0.4.13 wrote the file, for its `dummy` model on a task of four questions.
#[test]
fn eval_scores_need_no_settings() {
    let lab = Lab::new();
    lab.write("scores.json", include_str!("../lm-eval.json"));
    lab.write("jobs/teal.sh", "cp scores.json result.json\n");
    assert_eq!(metrics(&lab), [json!(["echo", "exact_match,none", 0.75, "higher"])]);
}

#[test]
#[ignore = "needs hyperfine, Google Benchmark and pytest-benchmark"]
fn the_files_of_benchmark_programs_need_no_settings() {
    let lab = Lab::new();
    lab.write(
        "nap.cc",
        "#include <benchmark/benchmark.h>\n#include <unistd.h>\n\
         void nap(benchmark::State& state) { for (auto _ : state) usleep(20000); }\n\
         void broken(benchmark::State& state) { state.SkipWithError(\"no\"); }\n\
         BENCHMARK(nap)->Iterations(1)->Unit(benchmark::kMillisecond); BENCHMARK(broken); BENCHMARK_MAIN();\n",
    );
    lab.write(
        "test_nap.py",
        "import time\ndef test_nap(benchmark):\n    benchmark.pedantic(time.sleep, (0.02,), rounds=3)\n",
    );
    let google =
        "c++ nap.cc -o nap -lbenchmark -lpthread; ./nap --benchmark_format=json --benchmark_repetitions=3";
    for (script, points) in [
        ("hyperfine --runs 3 --export-json result.json 'sleep 0.02'", json!([null])),
        (
            "hyperfine --runs 2 --export-json result.json -n a 'sleep 0.02' -n b 'sleep 0.03'",
            json!(["a", "b"]),
        ),
        (&format!("{google} >result.json"), json!(["nap/iterations:1"])),
        (
            &format!("{google} --benchmark_report_aggregates_only=true >result.json"),
            json!(["nap/iterations:1"]),
        ),
        (
            "/usr/bin/python3 -m pytest --benchmark-json result.json test_nap.py",
            json!(["test_nap.py::test_nap"]),
        ),
    ] {
        lab.write("jobs/teal.sh", script);
        let found = metrics(&lab);
        assert_eq!(found.iter().map(|own| own[0].clone()).collect::<Value>(), points, "{script}");
        let is_a_nap = |own: &Value| {
            own[1] == "seconds" && (0.01..5.0).contains(&own[2].as_f64().unwrap()) && own[3] == "lower"
        };
        assert!(found.iter().all(is_a_nap), "{found:?}");
    }
    lab.append(SETTINGS, "metrics: { rounds: { path: stats.rounds } }\n");
    assert_eq!(metrics(&lab), [json!(["test_nap.py::test_nap", "rounds", 3.0, null])]);
}

#[test]
#[ignore = "needs hyperfine"]
fn the_make_and_hyperfine_example_does_what_its_page_says() {
    let lab = Lab::empty().with("EXAMPLE", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/make-hyperfine"));
    lab.bash("cp -r \"$EXAMPLE\"/. .").exits(0);
    let page = lab.read("README.md");
    let ran = lab.bash(page.split("```").nth(1).unwrap().trim_start_matches("sh")).exits(0);
    let totals = ran.out.lines().filter_map(|line| Some(line.split_once(" reused, in")?.0));
    assert_eq!(Vec::from_iter(totals), ["5 ran, 0", "0 ran, 5", "5 ran, 0"]);
    assert_eq!(ran.out.matches("Built: 2.").count(), 3);
    assert!(lab.read("../report.html").contains("count (log scale)"));
}

#[test]
fn history_follows_the_branch_and_marks_its_steps() {
    let lab = timed(FIVE);
    let commit = |subject: &str, times| {
        set_times(&lab, times);
        lab.git(&format!("commit -qam '{subject}'"));
    };
    commit("First", "100 101 99 100 102");
    commit("Noise", "101 102 99 101 103");
    commit("Slower", "150 151 149 150 152");
    lab.git("switch -qc other");
    commit("Elsewhere", "1 1 1 1 1");
    for revision in ["main", "other", "main~2", "main~1"] {
        lab.runs(&format!("teal --head {revision}"), "teal1 teal1 teal1 teal1 teal1");
    }
    lab.git("switch -q main");
    let entries = lab.ix("history teal --format json").exits(0).json()["timelines"][0]["entries"].take();
    let found = entries
        .as_array()
        .unwrap()
        .iter()
        .map(|own| json!([own["subject"], own["value"], own["change"]["verdict"]]));
    assert_eq!(
        found.collect::<Value>(),
        json!([["First", 100.0, null], ["Noise", 101.0, "within-noise"], ["Slower", 150.0, "worse"]])
    );
    lab.ix("history teal/size1 --last 2").exits(0).says("+48.5%  worse").omits("First");
    lab.ix("history teal --metric mss").exits(2).says("did you mean `ms`");
    lab.ix("report --out ../page.html").exits(0);
    assert!(lab.read("../page.html").contains("History, with 1 step"));
}
