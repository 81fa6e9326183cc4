"""The examples of the manual and of the public docstrings, with what they print, and the manual's links.

A `text` block that directly follows an example quotes what the example prints. It may leave out whole lines,
and `...` stands for anything within a line, such as a timing or a last digit.
"""

import doctest
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
import typer

import dpipe
import dpipe.sklearn
from dpipe_app.cli.main import app

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
README, EXAMPLE_DATA = ROOT / "README.md", DOCS / "how-to" / "example-data.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
NEED_SERVERS = {DOCS / "how-to" / name for name in ("schedule.md", "cluster.md", "buckets.md", "lake.md")}
# CI itself runs make.
SKIPPED_LINES = re.compile(r"^make .*$", re.MULTILINE)
EXAMPLE = re.compile(
    r"^```(sh|python|toml)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL
)
RUNNERS = {
    "sh": ("example.sh", "bash -euo pipefail example.sh"),
    "python": ("example.py", "python example.py"),
    "toml": ("example.toml", "dpipe schema past.csv --schema example.toml"),
}
# The examples of other docstrings open what these make.
BUILDERS = ("dpipe.groups", "dpipe.wavelets", "dpipe.split")


class Example(NamedTuple):
    language: str
    code: str
    quoted: str


def examples(page):
    return [Example(*found) for found in EXAMPLE.findall(page.read_text("utf-8"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def first_missing(quoted, printed):
    """The first quoted line that is not among the printed ones, in order. Spacing does not count."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for wanted in quoted.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("...")))
        if wanted.strip() not in ("", "...") and not any(re.fullmatch(pattern, line) for line in lines):
            return wanted
    return None


def run(example, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PREFECT_HOME": str(folder.parent / "prefect")}
    name, command = RUNNERS[example.language]
    (folder / name).write_text(SKIPPED_LINES.sub("", example.code), "utf-8")
    return subprocess.run(command.split(), cwd=folder, env=environment, capture_output=True, text=True)


def check_page(page, folder):
    for example in examples(page):
        done = run(example, folder)
        assert done.returncode == 0, f"{example.code}\n{done.stderr}"
        missing = first_missing(example.quoted, done.stdout)
        assert missing is None, f"{example.code}\ndid not print\n{missing}\nbut\n{done.stdout}"
        if example.language == "python" and done.stdout:
            assert example.quoted, f"The page does not quote what this prints:\n{example.code}\n{done.stdout}"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The synthetic tables and the small store that the manual tells its reader to make."""
    (folder := tmp_path_factory.mktemp("desk") / "desk").mkdir()
    check_page(EXAMPLE_DATA, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page not in {EXAMPLE_DATA, *NEED_SERVERS}],
    ids=name_of,
)
def test_a_pages_examples_print_what_it_quotes(page, desk, tmp_path):
    folder = shutil.copytree(desk, tmp_path / "desk")
    if page == README:
        # It starts from a workbook, and makes the store itself.
        shutil.rmtree(folder / "store")
        table = pd.read_csv(folder / "past.csv").drop(columns=["Key", "Patrol"])
        table.to_excel(folder / "past.xlsx", index=False)
    check_page(page, folder)


def test_a_quotation_must_match_whole_lines_in_order():
    printed = "first  line\nscore 91.3%\nlast line\n"
    assert first_missing("first line\n...\nscore 91...%\n", printed) is None
    assert first_missing("score 92...%\n", printed) == "score 92...%"
    assert first_missing("score\n", printed) == "score"
    assert first_missing("last line\nfirst line\n", printed) == "first line"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_commands_have_the_options_shown_and_links_lead_somewhere(page):
    commands = typer.main.get_command(app).commands
    scripts = [example.code.replace("\\\n", "") for example in examples(page) if example.language == "sh"]
    for line in "".join(scripts).splitlines():
        if line.startswith("dpipe "):
            _, name, *words = shlex.split(line, comments=True)
            known = {option for parameter in commands[name].params for option in parameter.opts}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}


def test_pages_that_the_source_names_exist():
    for folder in ("benchmarks", "deploy", "dpipe", "flows", "storage"):
        for path in (path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".yaml")):
            for page in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8")):
                assert (ROOT / page).exists(), f"{path} names {page}"


def public_objects():
    """Each export, and each method and property that an exported class defines, by its public name."""
    for module in (dpipe, dpipe.sklearn):
        for name in module.__all__:
            export = getattr(module, name)
            yield f"{module.__name__}.{name}", export
            for member, value in vars(export).items() if inspect.isclass(export) else ():
                is_code = inspect.isfunction(value) or isinstance(value, property | cached_property)
                if is_code and not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", value


PUBLIC = dict(public_objects())
EXPORTS = [name for name in PUBLIC if name.rpartition(".")[0] not in PUBLIC]


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name != "self" and name[0] != "_"]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_object_documents_its_parameters_and_is_in_the_reference(name):
    documented = PUBLIC[name]
    assert documented.__doc__
    if inspect.isfunction(documented) or (name in EXPORTS and name.startswith("dpipe.sklearn.")):
        entries = re.findall(r"^\s+(\w+): ", documented.__doc__, re.MULTILINE)
        assert set(parameters_of(documented)) <= set(entries)
    if name in EXPORTS:
        assert ">>> " in documented.__doc__
        assert f"::: {name}\n" in (DOCS / "reference" / "python.md").read_text("utf-8")


def check_docstring(name, folder):
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"dpipe": dpipe}, name, None, None)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert not runner.run(test, out=report.append).failed, "".join(report)


@pytest.fixture(scope="module")
def built_desk(desk, tmp_path_factory):
    folder = shutil.copytree(desk, tmp_path_factory.mktemp("built") / "desk")
    for name in BUILDERS:
        check_docstring(name, folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, each in PUBLIC.items() if ">>> " in (each.__doc__ or "") and name not in BUILDERS]
)
def test_a_docstrings_example_prints_what_it_shows(name, built_desk, tmp_path):
    check_docstring(name, shutil.copytree(built_desk, tmp_path / "desk"))
