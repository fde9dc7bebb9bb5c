use crate::lab::{Lab, MASTER, SETTINGS};

fn project(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn init_makes_a_working_sweep_and_overwrites_nothing() {
    let lab = Lab::empty();
    lab.write("perf-changelog.yaml", "# Mine.\n");
    lab.ix("init").exits(0);
    lab.ix("run").exits(0).says("3 ran");
    lab.append(SETTINGS, "# Edited.\n");
    lab.ix("init").exits(0).omits("wrote");
    assert!(lab.read(SETTINGS).ends_with("# Edited.\n") && lab.read("perf-changelog.yaml") == "# Mine.\n");
}

#[test]
fn the_tutorials_commands_work() {
    let tutorial = project("docs/tutorial.md");
    let blocks: Vec<_> =
        tutorial.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let ran = Lab::empty().bash(&blocks.concat()).exits(0);
    let totals: Vec<_> =
        ran.out.lines().filter_map(|line| line.split_once(" reused, in").map(|(totals, _)| totals)).collect();
    assert_eq!(totals, ["3 ran, 0", "0 ran, 3", "0 ran, 3", "1 ran, 3", "4 ran, 0", "0 ran, 4", "4 ran, 0"]);
}

#[test]
fn the_projects_own_sweep_runs_and_is_then_reused() {
    let lab = Lab::empty().with("PROJECT", env!("CARGO_MANIFEST_DIR"));
    lab.bash("cp -r \"$PROJECT\"/{configs,benchmarks,perf-changelog.yaml} .").exits(0);
    lab.ix("check").exits(0);
    lab.ix("run gunzip-text gzip-numbers/conc1-level1 --out out").exits(0).says("4 ran");
    assert!(lab.json("out/gzip-numbers/conc1-level1/result.json")["mb_per_second"].as_f64().unwrap() > 0.0);
    lab.ix("run gunzip-text").exits(0).says("0 ran, 3 reused");
}

#[test]
fn the_shipped_schema_is_the_settings_own() {
    assert_eq!(
        Lab::empty().ix("print schema").exits(0).out,
        project("docs/settings.schema.json"),
        "run `ixbuild print schema`"
    );
}

#[test]
fn a_generator_needs_consent_and_runs_for_the_base_too() {
    let lab = Lab::new();
    lab.git(&format!("rm -q {MASTER}"));
    lab.append(SETTINGS, "generator: bash rows.sh\n");
    lab.write("rows.sh", "echo '{\"red\": [{\"name\": \"red\", \"size\": 1}]}'\n");
    lab.commit();
    lab.replace("rows.sh", "1}", "1}, {\"name\": \"red\", \"size\": 2}");
    lab.ix("plan").exits(2).says("--allow-generator");
    assert_eq!(lab.planned("red --allow-generator --base main", "change"), "unchanged new");
}
