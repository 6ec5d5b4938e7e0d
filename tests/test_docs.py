"""The manual keeps up with the code."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from compiler.pipeline import PIPELINE
from tilelang.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_of(page):
    """Blocks marked `python` or `sh` run. Fragments are marked `py` or `shell`, and are only shown."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [(kind, text) for kind, text in blocks if kind == "python" or re.search(r"^tilelang ", text, re.M)]


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    """A page's Python blocks share their names. One that starts with `# NAME.py` is saved under that name too."""
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for number, (kind, text) in enumerate(examples_of(page)):
        if kind == "python":
            script = tmp_path / (re.findall(r"\A# (\w+\.py)\n", text) or [f"example_{number}.py"])[0]
            script.write_text(text)
            names = runpy.run_path(str(script), names)
            continue
        for line in re.findall(r"^tilelang (.*)", text.replace("\\\n", " "), re.M):
            result = CliRunner().invoke(app, shlex.split(line, comments=True))
            assert result.exit_code == int("# exits with 1" in line), f"tilelang {line}\n{result.output}"


def test_the_page_on_passes_lists_the_pipeline():
    rows = re.findall(r"^\| `([a-z-]+)` \|.*\|(.*)\|$", (ROOT / "docs/passes.md").read_text(), re.M)
    assert [(name, text.strip() or None) for name, text in rows] == [(p.name, p.when_disabled) for p in PIPELINE]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_that_exist(page):
    def leads_somewhere(file, anchor):
        path = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.exists() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        return path.exists() and (not anchor or anchor in anchors)

    links = re.findall(r"\]\(([\w./-]+\.\w+)?(?:#([\w-]+))?\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []
