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


def paths_at(code, start):
    """The path at `start`, or each path of its tree: `a::{b::c, d}` has a::b::c and a::d."""
    stem = re.compile(r"\s*((?:\w+::)*)(\w*)").match(code, start)
    names = re.findall(r"\w+", stem[0])
    if stem[2] or code[stem.end()] != "{":
        return [names]
    paths, depth = [], 0
    for mark in re.compile(r"[{},]").finditer(code, stem.end(), end_of_item(code, stem.end())):
        depth += (mark[0] == "{") - (mark[0] == "}")
        if depth == 1 and mark[0] != "}":
            paths += [names + rest for rest in paths_at(code, mark.end()) if rest]
    return paths


def submodules(file):
    directory = file.parent if file.name in ("mod.rs", "lib.rs") else file.with_suffix("")
    moved = re.findall(r'#\[path = "(.*)"\]\n(?:pub )?mod (\w+);', file.read_text())
    files = {}
    for name in re.findall(r"\bmod (\w+);", production_code(file)):
        single = directory / f"{name}.rs"
        files[name] = single if single.exists() else directory / name / "mod.rs"
    return files | {name: file.parent / path for path, name in moved}


def paths_used(file, module):
    """What a module and its submodules use, as paths from the crate's root."""
    code = production_code(file)
    paths = []
    for found in re.finditer(r"(?<!::)\b(?:crate::|(?:super::)+)", code):
        base = [] if found[0] == "crate::" else module[: -found[0].count("super")]
        paths += [base + path for path in paths_at(code, found.end())]
    for name, child in submodules(file).items():
        paths += paths_used(child, [*module, name])
    return paths


def imports(file, module):
    """Each submodule of `module`, with the siblings that it uses, also by way of their parent."""
    files, code = submodules(file), production_code(file)
    homes = {name: name for name in files}
    for found in re.finditer(r"\buse (?:self::)?", code):
        for path in paths_at(code, found.end()):
            if path and path[0] in files:
                homes.setdefault(path[-1], path[0])
    graph, depth = {}, len(module)
    for name, child in files.items():
        paths = paths_used(child, [*module, name])
        used = {path[depth] for path in paths if path[:depth] == module and path[depth:]}
        graph[name] = {homes[it] for it in used if it in homes} - {name}
    return graph


def assert_no_circles_within(file, module):
    graphlib.TopologicalSorter(imports(file, module)).prepare()
    for name, child in submodules(file).items():
        assert_no_circles_within(child, [*module, name])


def test_no_rust_modules_import_each_other():
    graphlib.TopologicalSorter(imports(ROOT / "src/lib.rs", [])).prepare()


@pytest.mark.parametrize("folder", ["dispatch", "front", "monitor", "routes", "supervisor"])
def test_no_siblings_in_a_folder_import_each_other(folder):
    assert_no_circles_within(ROOT / "src" / folder / "mod.rs", [folder])


@pytest.mark.parametrize(
    "way_back",
    [
        "use super::one::X;",
        "use super::{Own, X};",
        "use crate::{a::{Own, deep::{one::X}}, b};",
        "fn f() { super::super::deep::one::f() }",
    ],
)
def test_a_cycle_is_found_deep_in_a_folder(tmp_path, way_back):
    (tmp_path / "deep").mkdir()
    for name, code in {
        "mod.rs": "mod deep;",
        "deep/mod.rs": "mod one;\nmod two;\npub use self::one::{X, Y};\nstruct Own;",
        "deep/one.rs": "use super::two::Z;",
        "deep/two.rs": "use super::Own;\nuse crate::one::X;",
    }.items():
        (tmp_path / name).write_text(code)
    assert_no_circles_within(tmp_path / "mod.rs", ["a"])
    (tmp_path / "deep/two.rs").write_text(way_back)
    with pytest.raises(graphlib.CycleError):
        assert_no_circles_within(tmp_path / "mod.rs", ["a"])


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
    found = imports(tmp_path / "lib.rs", [])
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
