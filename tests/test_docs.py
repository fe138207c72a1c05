"""The Python and the daskcluster commands in the README and the docs run, page by page, in an empty folder."""

import re
import shlex
from pathlib import Path

import matplotlib
import pytest

import daskcluster as dc
from daskcluster.cli import command, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These need a cluster or a bucket, which tests/operations provides.
ELSEWHERE = re.compile(r"s3://|tcp://|tls://|--scheduler")
page_ids = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def runnable_blocks(page):
    blocks = re.findall(r"^```(python|console|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, code) for kind, code in blocks if not ELSEWHERE.search(code)]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable_blocks(page)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, code in runnable_blocks(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^(?:\$ )?daskcluster (.*)", code, re.MULTILINE):
            assert main(shlex.split(line, comments=True)) == 0, line


@page_ids
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_and_command_is_documented():
    api, cli = ((ROOT / "docs" / name).read_text() for name in ("api.md", "cli.md"))
    names = [*dc.__all__, *dc.metrics.__all__, *dc.plot.__all__]
    assert [name for name in names if not re.search(rf"\b{name}\b", api)] == []
    assert [name for name in command.commands if f"`{name}`" not in cli] == []
