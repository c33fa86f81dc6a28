"""Who may import whom, among the Rust modules and among the test suites."""

import graphlib
import re

import pytest

from support import ROOT

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \bb?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'""",
    re.VERBOSE | re.DOTALL,
)


def end_of_item(code, start):
    """Just after the `;` or the closing brace that ends the item at `start`."""
    depth = 0
    for mark in re.compile(r"[][(){};]").finditer(code, start):
        depth += (mark[0] in "[({") - (mark[0] in "])}")
        if depth < 0:
            return mark.start()
        if depth == 0 and mark[0] in ";}":
            return mark.end()
    return len(code)


def production_code(file):
    code = COMMENT_OR_LITERAL.sub("", file.read_text())
    while (start := code.find("#[cfg(test)]")) >= 0:
        code = code[:start] + code[end_of_item(code, start) :]
    return code


def first_names(code, start):
    """Of the path at `start`, or of each path in the group there: `{a::{b, c}, d}` has a and d."""
    if code[start] != "{":
        return re.match(r"\w*", code[start:])[0].split()
    paths = code[start + 1 : end_of_item(code, start) - 1]
    while "{" in paths:
        paths = re.sub(r"\{[^{}]*\}", "", paths)
    return re.findall(r"(?:^|,)\s*(\w+)", paths)


def module_file(directory, name):
    single = directory / f"{name}.rs"
    return single if single.exists() else directory / name / "mod.rs"


def names_used(file, depth=1):
    """The names at the crate's root that a module and its submodules use."""
    code = production_code(file)
    to_root = re.finditer(rf"\bcrate::|(?<!::)\b(?:super::){{{depth}}}", code)
    names = {name for found in to_root for name in first_names(code, found.end())}
    directory = file.parent if file.name == "mod.rs" else file.with_suffix("")
    for child in re.findall(r"\bmod (\w+);", code):
        names |= names_used(module_file(directory, child), depth + 1)
    return names


def imports(lib):
    """Each top-level module, with the others that it uses."""
    declared = re.findall(r'(?:#\[path = "(.*)"\]\n)?(?:pub )?mod (\w+);', lib.read_text())
    files = {
        name: lib.parent / path if path else module_file(lib.parent, name)
        for path, name in declared
    }
    # The root's own names, such as `App`, are the mold's.
    return {
        name: {used if used in files else "mold" for used in names_used(file)} - {name}
        for name, file in files.items()
    }


def test_no_rust_modules_import_each_other():
    graphlib.TopologicalSorter(imports(ROOT / "src/lib.rs")).prepare()


def test_a_cycle_is_found_but_not_in_tests_or_comments(tmp_path):
    (tmp_path / "a").mkdir()
    for name, code in {
        "lib.rs": "mod a;\npub mod b;\nmod c;\n",
        "a/mod.rs": "mod inner;\n#[cfg(test)]\nmod tests;\n",
        "a/inner.rs": "use super::Own;\nuse crate::{a::X, b::{c, Y}};\n",
        "b.rs": "// crate::a\n#[cfg(test)]\nmod tests { use crate::a; const C: char = '}'; }\n"
        "fn f() { crate::c::f() }",
        "c.rs": 'const URL: &str = "http://crate::b"; use super::a::X;\n',
    }.items():
        (tmp_path / name).write_text(code)
    found = imports(tmp_path / "lib.rs")
    assert found == {"a": {"b"}, "b": {"c"}, "c": {"a"}}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(found).prepare()


def test_no_suite_is_imported_from_outside():
    tests = ROOT / "tests"
    suites = {file.parent.name for file in tests.glob("*/test_*.py")}
    files = [*tests.glob("*.py"), *tests.glob("support/**/*.py"), *ROOT.glob("scripts/**/*.py")]
    for file in files + [file for suite in suites for file in tests.glob(f"{suite}/*.py")]:
        paths = re.findall(r"^from \.*([\w.]+) import (\w+)", file.read_text(), re.MULTILINE)
        for module, name in paths:
            suite, *inner = [*module.removeprefix("tests.").split("."), name]
            if suite in suites and (tests / suite / f"{inner[0]}.py").exists():
                assert file.parent.name == suite, f"{file} imports {module}"
