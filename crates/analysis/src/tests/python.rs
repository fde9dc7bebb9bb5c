//! Which parts of a Python module count.

use super::*;

const HELPER: &str = r#""""MODULE"""
import os
LIMIT = "BODY"
def used():
    """USED_DOC"""
    return inner()
def inner(): return "INNER"
def spare():
    import other
    return "SPARE"
class Plain:
    def method(self): return "PLAIN"
class Derived(os.PathLike):
    def method(self): return "DERIVED"
"#;
const MARKS: [&str; 8] = ["MODULE", "BODY", "USED_DOC", "INNER", "SPARE", "PLAIN", "DERIVED", "OTHER"];

/// The marks in `helper.py` and `other.py` whose edit changes a job that runs this command, beside this `run.py`.
fn counted(command: &str, main: &str) -> String {
    let digest = |mark: &str| {
        let [helper, other] = [HELPER, "X = 'OTHER'"].map(|text| text.replace(mark, "EDITED"));
        let files = [("main.sh", command), ("run.py", main), ("helper.py", &helper), ("other.py", &other)];
        analyse(files, &Arc::default()).part.digest()
    };
    Vec::from_iter(MARKS.into_iter().filter(|mark| digest(mark) != digest("nothing"))).join(" ")
}

const CODE: &str = "BODY INNER SPARE PLAIN DERIVED OTHER";

#[test]
fn a_module_counts_whole_and_its_docstrings_where_they_may_be_read() {
    for (main, marks) in [
        ("import helper\nhelper.used()", CODE),
        ("import helper\nregister(helper.used)", "BODY USED_DOC INNER SPARE PLAIN DERIVED OTHER"),
        ("import helper\nprint(helper.__doc__)", &MARKS.join(" ")),
        ("import fire\nfrom helper import used\nfire.Fire()", &MARKS.join(" ")),
    ] {
        assert_eq!(counted("python3 run.py", main), marks, "{main}");
    }
    for command in ["python3 -c 'import helper; helper.used()'", "pytest helper.py"] {
        assert_eq!(counted(command, ""), MARKS.join(" "), "{command}");
    }
}

#[test]
fn a_table_of_modules_is_followed_by_its_key_if_that_is_known() {
    let start = "from importlib import import_module\nTABLE = {'a': 'other', 'b': 'helper'}\n";
    for (rest, marks) in [
        ("import_module(TABLE['a'])", "OTHER".to_owned()),
        ("run([python, '-m', TABLE['a']])", "OTHER".to_owned()),
        ("name = TABLE[input()]\nimport_module(name)", CODE.to_owned()),
        ("TABLE['a'] = input()\nimport_module(TABLE['a'])", CODE.to_owned()),
    ] {
        assert_eq!(counted("python3 run.py", &format!("{start}{rest}")), marks, "{rest}");
    }
}

#[test]
fn a_table_of_subcommands_is_followed_by_the_first_argument() {
    let table = "import sys\nfrom importlib import import_module\nTABLE = {'a': 'other', 'b': 'helper'}\n";
    let through_main =
        "def main(argv):\n  if not argv: return\n  import_module(TABLE[argv[0]])\nmain(sys.argv[1:])";
    for (command, rest, marks) in [
        ("python3 -m run a", "import_module(TABLE[sys.argv[1]])", "OTHER"),
        ("python3 -m run a \"$X\"", through_main, "OTHER"),
        ("python3 -m run -v a", through_main, CODE),
        ("python3 -m run \"$(date)\"", through_main, CODE),
        ("python3 -m run a; python3 -m run b", through_main, CODE),
        ("python3 -m run a", &format!("{through_main}\nmain(['b'])"), CODE),
        ("python3 -m run a", &format!("{through_main}\nos.system(f'python3 {{__file__}} b')"), CODE),
        ("python3 -m run a b", "sys.argv.pop(1)\nimport_module(TABLE[sys.argv[1]])", CODE),
        ("python3 -m run a b", "import_module(TABLE[sys.argv[2]])", CODE),
    ] {
        assert_eq!(counted(command, &format!("{table}{rest}")), marks, "{command}: {rest}");
    }
}

#[test]
fn names_that_are_partly_computed_still_lead_to_their_modules() {
    let inputs = |main: &str| {
        let files = ["pkg/__init__.py", "pkg/a.py", "pkg/sub/b.py", "apart/c.py"].map(|path| (path, ""));
        let analysis = analyse(
            files.into_iter().chain([("main.sh", "python3 run.py"), ("run.py", main)]),
            &Arc::default(),
        );
        Vec::from_iter(
            analysis.inputs().into_iter().filter(|path| path.contains('/') && !path.contains("init")),
        )
        .join(" ")
    };
    for (main, expected) in [
        (
            "T = {'k': 'pkg.a:A'}\nwhere, _, name = T[input()].partition(':')\nimport_module(where)",
            "pkg/a.py",
        ),
        ("run([python, '-m', f'pkg.{input()}'])", "pkg/a.py pkg/sub/b.py"),
        ("run([python, '-m', f'pkg.a{input()}'])", "pkg/a.py"),
        ("run(['git', 'commit', '-m', input()])", ""),
        ("run([sys.executable, '-u', '-m', input()])", "apart/c.py pkg/a.py pkg/sub/b.py"),
        ("run([sys.executable, __file__, 'other'])", "apart/c.py pkg/a.py pkg/sub/b.py"),
        ("helper = folder.with_name('c.py')\nspec_from_file_location('x', helper)", "apart/c.py"),
    ] {
        assert_eq!(inputs(main), expected, "{main}");
    }
}
