use crate::lab::{Lab, MASTER, SETTINGS};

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
fn the_projects_own_sweep_runs_and_is_then_reused() {
    let lab = Lab::empty().with("PROJECT", env!("CARGO_MANIFEST_DIR"));
    lab.bash("cp -r \"$PROJECT\"/{configs,benchmarks,perf-changelog.yaml} .").exits(0);
    lab.ix("check").exits(0);
    lab.ix("run gunzip-text gzip-numbers/conc1-level1 --out out").exits(0).says("4 ran");
    assert!(lab.json("out/gzip-numbers/conc1-level1/result.json")["mb_per_second"].as_f64().unwrap() > 0.0);
    lab.ix("run gunzip-text").exits(0).says("0 ran, 3 reused");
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
