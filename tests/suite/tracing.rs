//! Programs behave under observation as they do by hand, and what they read is seen however they were started.

use crate::lab::Lab;
use crate::observed::{job, output};

const READER: &str = r#"#include <stdio.h>
int main(int argc, char **argv) { char word[9]; FILE *file = fopen(argv[1], "r"); fscanf(file, "%8s", word); fclose(file); puts(word); }"#;

fn compile(lab: &Lab, name: &str, source: &str, flags: &str) {
    lab.write(&format!("../{name}.c"), source);
    lab.bash(&format!("mkdir -p ~/bin; cc -w ~/{name}.c -o ~/bin/{name} {flags}")).exits(0);
}

/// Asserts that a script which prints `~/data` runs again when that changes, and only then.
#[track_caller]
fn follows_the_data(lab: &Lab, code: &str) {
    lab.write("jobs/teal.sh", &format!("echo teal1 >>~/ran\nexec >result.json 2>&1\n{code}\n"));
    for word in ["old", "new"] {
        lab.write("../data", word);
        assert_eq!(output(lab, "", "teal1"), word, "{code}");
        lab.runs("", "");
    }
}

#[test]
fn every_way_to_start_a_program_is_followed() {
    let lab = job("");
    for (position, call) in [
        r#"system("cat ~/data")"#,
        r#"FILE *pipe = popen("cat ~/'data'", "r"); char word[9]; fscanf(pipe, "%8s", word); puts(word); pclose(pipe)"#,
        r#"execlp("cat", "cat", argv[1], NULL)"#,
        r#"execle("/bin/cat", "cat", argv[1], NULL, (char *[]){NULL})"#,
        r#"int child; posix_spawnp(&child, "cat", NULL, NULL, argv, (char *[]){NULL}); wait(NULL)"#,
        r#"if (!vfork()) { chdir(getenv("HOME")); execl("/bin/cat", "cat", "data", NULL); } wait(NULL)"#,
    ]
    .into_iter()
    .enumerate()
    {
        let headers = ["spawn", "stdio", "stdlib", "sys/wait", "unistd"].map(|name| format!("#include <{name}.h>\n"));
        let source = format!("{}int main(int argc, char **argv) {{ {call}; return 0; }}", headers.concat());
        compile(&lab, &format!("starts{position}"), &source, "");
        follows_the_data(&lab, &format!("starts{position} ~/data"));
    }
    for code in [
        "env -i /bin/cat ~/data",
        "LD_PRELOAD=libm.so.6 cat ~/data",
        "python3 -c 'import subprocess, os; subprocess.run([\"cat\", \"data\"], cwd=os.environ[\"HOME\"])'",
        "find ~/data -execdir cat {} +",
    ] {
        follows_the_data(&lab, code);
    }
}

#[test]
fn programs_that_cannot_load_the_library_are_followed_too() {
    let lab = job("");
    for (name, flags) in [("static", "-static"), ("checked", "-fsanitize=address")] {
        compile(&lab, name, READER, flags);
        follows_the_data(&lab, &format!("cd ~; {name} data"));
    }
    compile(
        &lab,
        "parent",
        "int system(const char *); int main() { return system(\"cat ~/data\"); }",
        "-static",
    );
    follows_the_data(&lab, "parent");
    lab.ix("why teal").omits("not followed");
}

#[test]
fn the_job_does_not_see_the_library() {
    let code = "env | grep -c 'PRELOAD\\|IXBUILD_OBSERVER'; LD_PRELOAD= printenv LD_PRELOAD; LD_PRELOAD=libm.so.6 printenv LD_PRELOAD
        python3 -c 'import os, sys; os.system(\"echo $0 ${LD_PRELOAD-unset}\"); print(sorted(os.listdir(\"/proc/self/fd\")), len(sys.meta_path))'
        ./none 2>&1 | grep -c 'No such file'; (ulimit -s 64; /bin/true); echo $?";
    let lab = job(code);
    assert_eq!(output(&lab, "", "teal1"), lab.bash(&format!("set +e\n{code}")).out.trim());
}

#[test]
fn a_library_that_is_opened_later_is_found_by_the_callers_run_path_and_counts() {
    let lab = job("host");
    let library = |word| {
        compile(
            &lab,
            "libinner.so",
            &format!("const char *word(void) {{ return \"{word}\"; }}"),
            "-shared -fPIC",
        )
    };
    library("old");
    let flags = "-shared -fPIC -L ~/bin -linner -Wl,-rpath,'$ORIGIN'";
    compile(&lab, "libouter.so", "const char *word(void); const char *outer(void) { return word(); }", flags);
    // It is killed, as a server would be, and so runs no code at its exit.
    let source = r#"#include <dlfcn.h>
        #include <signal.h>
        #include <unistd.h>
        int main() { write(1, ((char *(*)(void))dlsym(dlopen("libouter.so", RTLD_NOW), "outer"))(), 3); raise(SIGKILL); }"#;
    compile(&lab, "host", source, "-ldl -Wl,--enable-new-dtags,-rpath,'$ORIGIN'");
    lab.replace("jobs/teal.sh", "host", "host || true");
    assert_eq!(output(&lab, "", "teal1"), "old");
    library("new");
    assert_eq!(output(&lab, "", "teal1"), "new");
}

#[test]
fn a_timing_loop_is_no_longer_followed_once_it_finds_nothing_new() {
    let lab = job(
        "for _ in {1..40}; do grep -c 'ixbuild-.*\\.so' /proc/self/maps; done | sed -n '1s/^[1-9].*/followed/p;$p'",
    );
    assert_eq!(output(&lab, "", "teal1"), "followed\n0");
}

#[test]
fn what_a_container_is_given_counts() {
    let lab = job("");
    compile(&lab, "docker", READER, "");
    follows_the_data(&lab, "docker ~/data");
    lab.ix("why teal").says("not followed: docker");

    lab.write("jobs/teal.sh", "echo teal1 >>~/ran; docker $(echo gninut | rev) >result.json\n");
    for options in ["", "--in-place"] {
        for word in ["old", "new"] {
            lab.write("tuning", &format!("{word}{}", options.len()));
            assert_eq!(output(&lab, options, "teal1"), format!("{word}{}", options.len()));
        }
    }
    lab.ix("run --in-place --force")
        .says("docker could not be followed, so every file of the workspace counts");
}

#[test]
fn a_workspace_whose_path_the_loader_would_split_is_followed() {
    let lab = job("cat ~/data");
    lab.write("../data", "old");
    lab.commit();
    let other = lab.cloned("clone:2");
    assert_eq!(output(&other, "", "teal1"), "old");
    lab.write("../data", "new");
    assert_eq!(output(&other, "", "teal1"), "new");
}

#[test]
fn what_a_static_program_looks_for_counts() {
    let lab = job("probe ~/flag");
    let source = "#include <sys/stat.h>\nint main(int argc, char **argv) { struct stat found; puts(stat(argv[1], &found) ? \"no\" : \"yes\"); }";
    compile(&lab, "probe", source, "-static -include stdio.h");
    assert_eq!(output(&lab, "", "teal1"), "no");
    lab.write("../flag", "");
    assert_eq!(output(&lab, "", "teal1"), "yes");
}

#[test]
fn a_job_keeps_all_of_a_tight_memory_limit() {
    let lab = job("ulimit -v 100000; numbers=$(seq 100000); echo ${#numbers}");
    assert_eq!(output(&lab, "", "teal1"), "588894");
    lab.ix("why teal").says("not followed: bash");
}

#[test]
fn a_library_that_a_failed_load_lacked_counts() {
    let lab = job(
        "python3 -c 'import ctypes, os; ctypes.CDLL(os.path.expanduser(\"~/bin/libfast.so\"))' && echo fast || echo slow",
    );
    compile(&lab, "libneeded.so", "int needed;", "-shared -fPIC");
    compile(
        &lab,
        "libfast.so",
        "extern int needed; int get(void) { return needed; }",
        "-shared -fPIC -L ~/bin -lneeded",
    );
    let lab = lab.with("LD_LIBRARY_PATH", lab.outside("lib"));
    assert_eq!(output(&lab, "", "teal1"), "slow");
    lab.bash("mkdir ~/lib; cp ~/bin/libneeded.so ~/lib").exits(0);
    assert_eq!(output(&lab, "", "teal1"), "fast");
}
