//! Reading results: the names of points, units, and the files of known programs.

use serde_json::{Value, json};

use crate::lab::{Lab, Ran, SETTINGS};
use crate::verdict::{FIVE, measure, timed};

/// What `compare --check` says once `teal` has written one text to this file, and then another.
fn compared(file: &str, settings: &str, texts: [&str; 2]) -> Ran {
    let lab = timed(settings);
    lab.replace(SETTINGS, "result.json", file);
    lab.write("jobs/teal.sh", &format!("cp saved {file}\n"));
    for text in texts {
        lab.commit();
        lab.write("saved", text);
        lab.ix("run teal").exits(0);
    }
    lab.ix("compare teal --check")
}

#[test]
fn rows_are_matched_by_their_names() {
    for (before, after, code, headline) in [
        (
            "size,ms 8,80 16,160",
            "size,ms 1,10 8,160 16,320",
            1,
            "Worse: teal (size 8) is 100% slower; teal (size 16) is 100% slower.",
        ),
        (
            "algo,input,ms a,x,1.50 a,y,10 b,x,100",
            "algo,input,ms b,x,100 a,y,10 a,x,1.50",
            0,
            "Not worse at 3 points.",
        ),
        (
            "name,status,ms a,ok,1 b,ok,9",
            "name,status,ms a,ok,1 b,FAILED,2",
            1,
            "Worse: teal (b) has more failures.",
        ),
        ("ms,errors 10,0", "ms,errors 5,500", 1, "Worse: errors of teal is higher."),
        ("ms,elapsed 10,0:50.00", "ms,elapsed 10,1:40.00", 3, "Inconclusive: teal could not be judged."),
        ("time(ms) 800", "time(s) 1.6", 1, "Worse: teal is 100% slower."),
        ("name,ms a,1", "name,ms b,5 a,1", 0, "Not worse at 1 point."),
        ("name,ms a,1 b,2", "name,ms a,1", 1, "Worse: teal (b) has lost ms."),
        ("id,name,ms 1,a,1 2,b,50", "id,name,ms 1,b,50 2,a,1", 0, "Not worse at 2 points."),
        ("run,name,ms x7,a,1 y8,b,50", "run,name,ms z9,a,1 w1,b,50", 0, "Not worse at 2 points."),
        ("ms,rate 1,1 50,2", "ms,rate 50,2 1,1", 0, "Not worse at 2 points."),
        ("rate,ms 0.5,1 1.5,50", "rate,ms 1.5,50 0.5,2", 1, "Worse: teal (rate 0.5) is 100% slower."),
        ("name,ms a,1 a,50", "name,ms a,10 a,50", 3, "Inconclusive: teal could not be judged."),
        (",ms 0,1 1,50", ",ms 0,50 1,1", 3, "Inconclusive: teal could not be judged."),
        (
            "at,ms 20270102-130701,1 20270102-130702,5",
            "at,ms 20270102-130901,1 20270102-130902,5",
            3,
            "Inconclusive: teal could not be judged.",
        ),
    ] {
        let ran = compared("t.csv", "", [&before.replace(' ', "\n"), &after.replace(' ', "\n")]).exits(code);
        assert_eq!(ran.out.lines().next().unwrap().split(" Where").next(), Some(headline), "{after}");
    }
}

#[test]
fn the_settings_say_where_rows_are_and_what_names_them() {
    let document = |order: [usize; 2], ms: [u32; 2]| {
        let suite = |at: usize| json!({ "name": (["io", "cpu"][at]), "cases": [{ "name": "big", "took": { "ms": ms[at] } }] });
        json!({ "suites": order.map(suite) }).to_string()
    };
    let texts = [document([0, 1], [10, 100]), document([1, 0], [20, 100])];
    let with = |rows: &str| compared("r.json", &format!("rows: {rows}\n"), [&texts[0], &texts[1]]);
    with("{ at: suites.*.cases, by: [suites.*.name, name] }")
        .exits(1)
        .starts("Worse: teal (io, big) is 100% slower.");
    with("{ at: suites.*.cases, by: [name] }").exits(3).says("r.json: several rows have the name `big`");
    with("{ at: suite }").exits(3).says("r.json has no rows at `suite`, where `rows.at` points");
    with("{ at: suites, by: nam }").exits(3).says("r.json has no row with `nam`, which `rows.by` names");
    let by_key =
        [r#"{"by": {"a": {"ms": 1}, "b": {"ms": 9}}}"#, r#"{"by": {"b": {"ms": 9}, "a": {"ms": 2}}}"#];
    compared("r.json", "rows: { at: by.* }\n", by_key).exits(1).starts("Worse: teal (a) is 100% slower.");
}

#[test]
fn values_are_compared_in_one_unit() {
    let row = |value: &str, unit: &str| format!(r#"{{"value": {value}, "unit": "{unit}", "size": 5}}"#);
    let of = |before: &str, after: &str| compared("r.json", "", [before, after]);
    of(&row("800", "ms"), &row("1.6", "s")).exits(1).starts("Worse: teal is 100% slower.");
    of(&row("800", "ms"), &row("0.8", "s")).exits(0).omits("warning");
    of(&row("800", "MB/s"), &row("0.4", "GB/s")).exits(1).starts("Worse: value of teal is 50% lower.");
    of(&row("8", "ms"), &row("8", "ops/s"))
        .exits(3)
        .says("value: it has `ms` in one place and `ops/s` in another");
    let cell = |after: &str| {
        compared("t.csv", "", ["case,time_ms\nload,950\n", &format!("case,time_ms\nload,{after}\n")])
    };
    cell("1.9 s").exits(1).starts("Worse: teal is 100% slower.");
    cell("\"1,900.0\"").exits(1).starts("Worse: teal is 100% slower.");
    cell("\"1,900\"")
        .exits(3)
        .says("t.csv:2: time_ms: `1,900` may have a decimal mark or a thousands separator");
    cell("timeout").exits(3).says("t.csv:2: time_ms: `timeout` is no number");
    cell("0").exits(3).says("time_ms fell to 0, which is more likely a fault than a time");
}

#[test]
fn a_number_with_no_sure_direction_is_never_better_and_never_passes_unseen() {
    let of = |name: &str| {
        compared(
            "r.json",
            "",
            [64, 32].map(|value| format!(r#"{{"ms": 5, "{name}": {value}}}"#)).each_ref().map(String::as_str),
        )
    };
    for name in ["tokens_s", "score", "ns_per_day"] {
        of(name).exits(3).says(&format!("{name} moved, and its name does not say which way is better"));
    }
    of("widgets").exits(0).says("warning: these numbers differ and were not judged: widgets (-50%).");
    let nested = [r#"{"ms": 5, "runs": [{"ms": 1}]}"#, r#"{"ms": 5, "runs": [{"ms": 3}]}"#];
    compared("r.json", "", nested).exits(0).says("were not judged: runs.0.ms (+200%).");
}

#[test]
fn files_are_told_apart_by_their_names_less_time_stamps() {
    let lab = Lab::new();
    lab.replace(SETTINGS, "result.json", "'*.json'");
    for (minute, ms) in [(10, 1), (11, 10)] {
        lab.commit();
        let file = |name| format!("{name}_2027-01-02T15-{minute}-14.18.json");
        lab.write(
            "jobs/teal.sh",
            &format!("echo '{{\"ms\": {ms}}}' >{}; echo '{{\"ms\": 5}}' >{}", file("a"), file("b")),
        );
        lab.ix("run teal").exits(0);
    }
    lab.ix("compare teal --check").exits(1).starts("Worse: teal (a_*.json) is 900% slower.");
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

/// A workspace whose job `teal` leaves a copy of a file or folder of `tests/formats`.
fn leaving(name: &str) -> Lab {
    let lab = Lab::new().with("FORMATS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats"));
    lab.bash(&format!("cp -r \"$FORMATS/{name}\" saved")).exits(0);
    lab.replace(SETTINGS, "result.json", name);
    lab.write("jobs/teal.sh", &format!("cp -r saved {name}\n"));
    lab
}

/// `tests/formats/README.md` says which release of each program wrote its file.
#[test]
fn known_programs_give_their_headline_metrics_and_no_others() {
    let mut found = String::new();
    for name in FILES.split(' ') {
        found += &format!("{name}\n");
        let lab = leaving(name);
        lab.ix("run teal").exits(0).omits("note");
        lab.ix("export teal --out ../out").exits(0).omits("warning");
        for own in lab.json("../out/results.json")["points"][0]["metrics"].as_array().unwrap() {
            let [point, name, unit, better] =
                ["point", "name", "unit", "better"].map(|field| own[field].as_str().unwrap_or("-"));
            found +=
                &format!("  {point} | {name} | {:.4e} {unit} | {better}\n", own["value"].as_f64().unwrap());
        }
    }
    assert!(found == include_str!("../formats/expected.txt"), "{found}");
}

const FILES: &str = "vllm.json vllm-goodput.json vllm-partial.json sglang.jsonl aiperf.json aiperf-partial.json guidellm.json \
    guidellm-sweep.json guidellm-0.3.json llama-bench.jsonl llama-bench.csv nvbench.json criterion criterion.txt divan.txt \
    google-benchmark.txt hyperfine.txt pytest-benchmark.txt go-test.txt \
    go-test.jsonl go-test-failures.txt jmh.json lm-eval.json";

#[test]
fn a_file_in_which_nothing_succeeded_fails_its_job() {
    for (name, program) in [("vllm-failed.json", "vLLM"), ("guidellm-failed.json", "GuideLLM")] {
        let (lab, why) = (leaving(name), format!("{program} says that nothing in {name} succeeded"));
        lab.ix("run teal").exits(1).says(&why);
        lab.ix("export teal --out ../out").exits(1).says(&format!("it failed ({why})"));
    }
}

#[test]
fn failures_in_part_are_a_metric() {
    let of = |codes: [&str; 2], seconds: [u8; 2]| {
        let text = |side: usize| {
            format!(
                r#"{{"results": [{{"command": "x", "median": {}, "exit_codes": [{}]}}]}}"#,
                seconds[side], codes[side]
            )
        };
        compared("h.json", "", [&text(0), &text(1)])
    };
    of(["0, 0", "0, 1"], [9, 1]).exits(1).starts("Worse: teal has more failures.");
    of(["1, 0", "0, 1"], [9, 1]).exits(0).starts("Not worse: teal takes 89% less time.");
}

#[test]
fn two_benchmarks_with_one_name_are_not_pooled() {
    let text = |times: [u32; 2]| {
        let entry = |family: usize| json!({ "name": "copy", "family_index": family, "repetition_index": 0, "real_time": times[family], "time_unit": "ns" });
        json!({ "context": {}, "benchmarks": [entry(0), entry(1)] }).to_string()
    };
    compared("g.json", "", [&text([9000, 7]), &text([9000, 70])])
        .exits(3)
        .says("g.json: several rows have the name `copy`");
}

#[test]
fn an_evals_standard_error_is_its_noise() {
    let text = |score: f64| {
        json!({ "results": { "quiz": { "acc,none": score, "acc_stderr,none": 0.01 } } }).to_string()
    };
    for (score, code) in [(0.8, 0), (0.795, 0), (0.775, 3), (0.7, 1)] {
        compared("r.json", "", [&text(0.8), &(text(score) + " ")]).exits(code);
    }
}

#[test]
fn a_run_says_when_its_outputs_hold_no_metric() {
    let lab = Lab::new();
    lab.write("jobs/teal.sh", r#"echo '{"status": "done"}' >result.json"#);
    lab.ix("run")
        .exits(0)
        .says("note: teal/size1: its outputs hold no metric, so `compare` cannot judge that\n");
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

#[test]
fn csv_rows_are_points_however_the_file_was_saved() {
    let lab = Lab::new();
    lab.replace(SETTINGS, "result.json", "times.csv");
    lab.write("jobs/teal.sh", "cp saved times.csv\n");
    lab.write("saved", "\u{feff}when, query, ms\r\n2027-01-01,\"a, b\", 1.5\r\n2027-01-02,join,20\r\n\r\n");
    assert_eq!(metrics(&lab), [json!(["a, b", "ms", 1.5, "lower"]), json!(["join", "ms", 20.0, "lower"])]);
    lab.write("saved", "a,b\n1\n2,3\n");
    lab.ix("run teal").exits(0);
    lab.ix("export teal --out ../out").exits(0).says("times.csv holds no CSV rows").says("line 2 has 1 cell");
}

#[test]
fn paths_lead_into_arrays_and_through_names_with_dots() {
    let lab = timed("metrics:\n  last: { path: runs.-1.p99.9 }\n  wall: { path: runs.0.times }\n");
    lab.write("jobs/teal.sh", r#"echo '{"runs": [{"times": [3, 1, 2]}, {"p99.9": "7"}]}' >result.json"#);
    assert_eq!(metrics(&lab), [json!([null, "last", 7.0, null]), json!([null, "wall", 2.0, "lower"])]);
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
        let (failed, found): (Vec<_>, Vec<_>) = metrics(&lab).into_iter().partition(|own| own[1] == "failed");
        let broken = Vec::from_iter(failed.iter().filter(|own| own[2] != 0.0).map(|own| &own[0]));
        assert_eq!(broken, Vec::from_iter(script.contains("nap.cc").then_some("broken")), "{script}");
        assert_eq!(found.iter().map(|own| own[0].clone()).collect::<Value>(), points, "{script}");
        let is_a_nap = |own: &Value| {
            own[1] == "seconds" && (0.01..5.0).contains(&own[2].as_f64().unwrap()) && own[3] == "lower"
        };
        assert!(found.iter().all(is_a_nap), "{found:?}");
    }
    lab.append(SETTINGS, "metrics: { rounds: { path: stats.rounds } }\n");
    assert_eq!(metrics(&lab), [json!(["test_nap.py::test_nap", "rounds", 3.0, null])]);
}
