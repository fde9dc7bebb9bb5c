//! A build's `keep`, and builds that give the same program.

use crate::lab::{Lab, MASTER, SETTINGS, key};

const MAKEFILE: &str = "out/bench: out/main.o out/speed.o\n\tcc $^ -o $@\nout/%.o: %.c\n\tmkdir -p out; echo $< >>$$OUTSIDE/compiled; cc -g -c $< -o $@\n";

/// A program of two sources. The Makefile omits the header that one of them includes.
fn program() -> Lab {
    let lab = Lab::new();
    lab.write(MASTER, &key("teal", "1"));
    lab.append(SETTINGS, "build: { command: make, outputs: [out/bench], keep: [out] }\n");
    lab.write("Makefile", MAKEFILE);
    lab.write(
        "main.c",
        "int printf(const char *, ...), speed(void);\nint main(void) { printf(\"%d\", speed() * 1); }\n",
    );
    lab.write("speed.c", "#include \"speed.h\"\nstatic int inner(void) { return SPEED; }\nint speed(void) { return inner(); }\n");
    lab.write("speed.h", "#define SPEED 7\n");
    lab.write("jobs/teal.sh", "source jobs/lib.sh\nreport $(out/bench)\n");
    lab.commit();
    lab
}

/// Runs the sweep, and gives the result with the sources that were compiled for it.
#[track_caller]
fn build(lab: &Lab, arguments: &str, ran: &str) -> (i64, String) {
    lab.write("../compiled", "");
    lab.runs(&format!("--out ../out {arguments}"), ran);
    (
        lab.json("../out/teal/size1/result.json")["speed"].as_i64().unwrap(),
        lab.read("../compiled").replace('\n', " "),
    )
}

#[test]
fn only_what_changed_is_compiled_and_all_that_was_ever_read_counts() {
    let lab = program();
    assert_eq!(build(&lab, "", "teal1"), (7, "main.c speed.c ".into()));
    lab.replace("main.c", "* 1", "* 2");
    assert_eq!(build(&lab, "", "teal1"), (14, "main.c ".into()));
    lab.replace("main.c", "* 2", "* oops");
    lab.ix("run").exits(1);
    lab.replace("main.c", "* oops", "* 3");
    assert_eq!(build(&lab, "", "teal1"), (21, "main.c ".into()));
    // Make by itself sees no reason to compile anything.
    lab.replace("speed.h", "7", "8");
    assert_eq!(build(&lab, "", "teal1"), (24, "speed.c ".into()));
    assert_eq!(build(&lab, "--force", "teal1"), (24, "main.c speed.c ".into()));
}

#[test]
fn what_was_made_from_a_changed_file_is_made_again_whatever_the_tool_thinks() {
    let lab = program();
    lab.write("main.c", &format!("#include \"speed.h\"\n{}", lab.read("main.c")));
    lab.replace("speed.c", "return SPEED", "return SPEED + FLAG + ASKED + MADE");
    lab.replace("Makefile", "cc -g", "cc -pipe -MD -DFLAG=0 -DASKED=$(shell cat asked) -DMADE=$(MADE)");
    lab.append(
        "Makefile",
        "include out/made\nout/made:\n\tmkdir -p out; cat made | sed s/^/MADE=/ >tmp; mv tmp $@\n",
    );
    lab.write("asked", "0");
    lab.write("made", "0");
    assert_eq!(build(&lab, "", "teal1").0, 7);
    // The header is read again for `main.c`, which must not excuse `speed.c`.
    lab.replace("speed.h", "7", "8");
    lab.replace("main.c", "* 1", "* 2");
    assert_eq!(build(&lab, "", "teal1").0, 16);
    for (file, old, new, speed) in
        [("Makefile", "FLAG=0", "FLAG=1", 18), ("asked", "0", "1", 20), ("made", "0", "1", 22)]
    {
        lab.replace(file, old, new);
        assert_eq!(build(&lab, "", "teal1").0, speed, "{file}");
    }
    lab.replace("main.c", "* 2", "* 3");
    assert_eq!(build(&lab, "", "teal1"), (33, "main.c ".into()));
}

#[test]
fn an_outside_header_that_changes_drops_the_cache() {
    let lab = program();
    lab.write("../site.h", "#define SPEED 7\n");
    lab.write("speed.h", &format!("#include \"{}\"\n", lab.outside("site.h").display()));
    build(&lab, "", "teal1");
    lab.replace("main.c", "* 1", "* 2");
    assert_eq!(build(&lab, "", "teal1"), (14, "main.c ".into()));
    lab.write("../site.h", "#define SPEED 9\n");
    assert_eq!(build(&lab, "", "teal1"), (18, "main.c speed.c ".into()));
}

#[test]
fn a_program_that_differs_only_in_symbols_and_debug_information_is_not_measured_again() {
    let lab = program();
    build(&lab, "", "teal1");
    lab.write(
        "speed.c",
        &format!("/* A comment. */\n{}", lab.read("speed.c").replace("inner", "another_name")),
    );
    assert_eq!(build(&lab, "", ""), (7, "speed.c ".into()));
    lab.replace("Makefile", "-o $@\n", "-o $@; echo appended >>$@\n");
    assert_eq!(build(&lab, "", "teal1").0, 7);
}

fn run_with_cargo(lab: &Lab) {
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    lab.with("TOOLCHAIN", toolchain).bash("PATH=$TOOLCHAIN:$PATH ixbuild run").exits(0);
}

/// The start of a `Cargo.toml`.
fn package(name: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n")
}

#[test]
fn a_new_readme_compiles_only_the_crates_that_cargo_tells_of_it() {
    let lab = Lab::empty();
    let build =
        "build: { command: cargo build --offline 2>>$HOME/log, outputs: [target/debug/top], keep: [target] }";
    lab.write(SETTINGS, &format!("{build}\ncommand: target/debug/top >>$HOME/said\n"));
    lab.write(MASTER, &key("teal", "1"));
    lab.write(".gitignore", "/target\n/Cargo.lock\n");
    lab.write("Cargo.toml", &(package("top") + "[dependencies]\ndeaf.path = 'deaf'\ntold.path = 'told'\n"));
    lab.write("src/main.rs", r#"fn main() { println!("[{}]", told::README) }"#);
    for (name, code) in [("deaf", ""), ("told", r#"pub const README: &str = env!("CARGO_PKG_README");"#)] {
        lab.write(&format!("{name}/Cargo.toml"), &package(name));
        lab.write(&format!("{name}/src/lib.rs"), code);
    }
    lab.start_git();
    let run = || run_with_cargo(&lab);
    run();
    lab.write("told/README.md", "Words.\n");
    lab.commit();
    run();
    assert_eq!(lab.read("../said"), "[]\n[README.md]\n");
    assert_eq!(lab.read("../log").matches("Compiling deaf").count(), 1);
}

#[test]
fn a_file_that_is_included_from_above_compiles_only_its_crate() {
    let lab = Lab::empty();
    let build =
        "build: { command: cargo build --offline 2>>$HOME/log, outputs: [target/debug/top], keep: [target] }";
    lab.write(SETTINGS, &format!("{build}\ncommand: target/debug/top >>$HOME/said\n"));
    lab.write(MASTER, &key("teal", "1"));
    lab.write(".gitignore", "/target\n/Cargo.lock\n");
    lab.write("Cargo.toml", &(package("top") + "[dependencies]\ninner.path = 'inner'\n"));
    lab.write("inner/Cargo.toml", &package("inner"));
    lab.write("inner/src/lib.rs", "");
    // Cargo resolves this path, and does not read the file.
    lab.write("src/main.rs", r#"fn main() { print!(include_str!("../words")) }"#);
    lab.write("words", "old\n");
    lab.start_git();
    let run = || run_with_cargo(&lab);
    run();
    lab.write("words", "new\n");
    run();
    assert_eq!(lab.read("../said"), "old\nnew\n");
    assert_eq!(lab.read("../log").matches("Compiling inner").count(), 1);
}

#[test]
fn a_readme_that_make_sought_beside_cargo_makes_a_clean_build() {
    let lab = Lab::empty();
    let build = "build: { command: cargo build --offline && make, outputs: [found], keep: [target] }";
    lab.write(SETTINGS, &format!("{build}\ncommand: cat found >>$HOME/said\n"));
    lab.write(MASTER, &key("teal", "1"));
    lab.write(".gitignore", "/target\n/Cargo.lock\n/found\n");
    lab.write("Cargo.toml", &(package("top") + "[dependencies]\ninner.path = 'inner'\n"));
    lab.write("inner/Cargo.toml", &package("inner"));
    lab.write("inner/src/lib.rs", "");
    lab.write("src/main.rs", "fn main() {}");
    let look = "if [ -e inner/README.md ]; then echo yes; else echo no; fi >$@";
    lab.write("Makefile", &format!("found: target/found\n\tcp $< $@\ntarget/found:\n\t{look}\n"));
    lab.start_git();
    let run = || run_with_cargo(&lab);
    run();
    // Make does not look in this build, so its look must be remembered from the first.
    lab.write("src/main.rs", "fn main() { println!() }");
    lab.commit();
    run();
    lab.write("inner/README.md", "Words.\n");
    lab.commit();
    run();
    assert_eq!(lab.read("../said"), "no\nyes\n");
}
