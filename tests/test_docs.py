"""The manual keeps up with the code."""

import re
import runpy
from pathlib import Path

import pytest

from compiler.pipeline import PIPELINE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_example_runs(tmp_path, capsys):
    script = tmp_path / "example.py"
    script.write_text(re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.S)[0])
    runpy.run_path(str(script))
    assert "us simulated" in capsys.readouterr().out


def test_the_page_on_passes_lists_the_pipeline():
    rows = re.findall(r"^\| `([a-z-]+)` \|.*\|(.*)\|$", (ROOT / "docs/passes.md").read_text(), re.M)
    assert [(name, text.strip() or None) for name, text in rows] == [(p.name, p.when_disabled) for p in PIPELINE]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_that_exist(page):
    targets = re.findall(r"\]\(([\w./-]+\.md)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
