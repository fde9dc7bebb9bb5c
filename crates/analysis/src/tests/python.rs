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

#[test]
fn a_module_counts_by_its_body_and_the_definitions_that_are_named() {
    for (main, marks) in [
        ("import helper", "BODY DERIVED"),
        ("from helper import used as go\ngo()", "BODY INNER DERIVED"),
        ("from helper import *\nPlain().method()", "BODY PLAIN DERIVED"),
        ("import helper\nhelper.spare()", "BODY SPARE DERIVED OTHER"),
        ("import helper\ndef never(): helper.used()", "BODY DERIVED"),
        ("import helper\nregister(helper.used)", "BODY USED_DOC INNER DERIVED"),
        ("import timeit, helper\ntimeit.timeit('helper.inner()')", "BODY INNER DERIVED"),
    ] {
        assert_eq!(counted("python3 run.py", main), marks, "{main}");
    }
}

#[test]
fn reflection_counts_all_of_it() {
    for main in [
        "import helper\ngetattr(helper, input())()",
        "import helper as h\nrun(h)",
        "import helper\nhelper.__dict__[input()]()",
        "from helper import *\nglobals()[input()]()",
        "import sys, helper\nsys.modules[input()]",
        "import importlib\nimportlib.import_module('helper')",
        "import fire\nfrom helper import used\nfire.Fire()",
    ] {
        assert_eq!(counted("python3 run.py", main), MARKS.join(" "), "{main}");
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
        ("name = TABLE[input()]\nimport_module(name)", MARKS.join(" ")),
        ("TABLE['a'] = input()\nimport_module(TABLE['a'])", MARKS.join(" ")),
    ] {
        assert_eq!(counted("python3 run.py", &format!("{start}{rest}")), marks, "{rest}");
    }
}

#[test]
fn a_definition_that_can_fail_or_runs_code_counts_though_nothing_uses_it() {
    let digest = |more: &str| {
        let module = format!("import os\nfrom functools import lru_cache\nfrom own import cache\n{more}");
        analyse([("main.sh", "python3 run.py"), ("run.py", &*module)], &Arc::default()).part.digest()
    };
    for (definition, counts) in [
        ("@lru_cache(8)\ndef f(x: list[int] | None = None, y: os.PathLike = os) -> str: pass", false),
        ("def f(x: List[int]): pass", true),
        ("class C: X = os.environ['A']", true),
        ("@lru_cache(size())\ndef f(): pass", true),
        ("@cache\ndef f(): pass", true),
    ] {
        assert_eq!(digest(definition) != digest(""), counts, "{definition}");
    }
    assert_ne!(digest("print(f'{os=}')"), digest("print(f'{os = }')"));
}

#[test]
fn a_module_that_is_handed_on_gives_away_what_it_imports_with_a_star() {
    let digest = |own: &str| {
        let main = "import api\ngetattr(api, input())()";
        let files = [
            ("main.sh", "python3 run.py"),
            ("run.py", main),
            ("api.py", "from own import *"),
            ("own.py", own),
        ];
        analyse(files, &Arc::default()).part.digest()
    };
    assert_ne!(digest("def go(): return 1"), digest("def go(): return 2"));
}

#[test]
fn a_table_of_subcommands_is_followed_by_the_first_argument() {
    let table = "import sys\nfrom importlib import import_module\nTABLE = {'a': 'other', 'b': 'helper'}\n";
    let through_main =
        "def main(argv):\n  if not argv: return\n  import_module(TABLE[argv[0]])\nmain(sys.argv[1:])";
    let all = MARKS.join(" ");
    for (command, rest, marks) in [
        ("python3 -m run a", "import_module(TABLE[sys.argv[1]])", "OTHER"),
        ("python3 -m run a \"$X\"", through_main, "OTHER"),
        ("python3 -m run -v a", through_main, &all),
        ("python3 -m run \"$(date)\"", through_main, &all),
        ("python3 -m run a; python3 -m run b", through_main, &all),
        ("python3 -m run a", &format!("{through_main}\nmain(['b'])"), &all),
        ("python3 -m run a", &format!("{through_main}\nos.system(f'python3 {{__file__}} b')"), &all),
        ("python3 -m run a b", "sys.argv.pop(1)\nimport_module(TABLE[sys.argv[1]])", &all),
        ("python3 -m run a b", "import_module(TABLE[sys.argv[2]])", &all),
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

#[test]
fn only_a_name_that_an_import_binds_can_hand_a_package_on() {
    let counts = |init: &str, main: &str| {
        let digest = |own: &str| {
            let files = [
                ("main.sh", "python3 run.py"),
                ("run.py", main),
                ("top/__init__.py", init),
                ("top/pkg/own.py", own),
            ];
            analyse(files, &Arc::default()).part.digest()
        };
        digest("def used(): pass\ndef spare(): return 1") != digest("def used(): pass\ndef spare(): return 2")
    };
    assert!(!counts("", "from top.pkg.own import used\nprint(settings.pkg)"));
    assert!(counts("", "from top.pkg.own import used\nimport top\nprint(top.pkg)"));
    assert!(counts("", "from top.pkg.own import used\nfrom top import *\nprint(pkg)"));
    assert!(counts("from .pkg.own import used\nregister(pkg)", "from top import used"));
}
