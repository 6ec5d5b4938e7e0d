"""The page, in headless Chromium."""

import csv
import io
import json
from dataclasses import replace

import pytest

import tilelang
from benchmarks.advice import kernels
from samples import matmul
from tests.profiler.browser import Browser, find_chromium
from tilelang.reports.advice import RULES, settings

HOSTILE = '=1+1</title></script><!--<img src=x onerror="document.title=`broken`">'
PAINTED = """(() => {
  const canvas = document.getElementById("%s");
  const plot = canvas.getContext("2d").getImageData(150, 20, canvas.width - 150, canvas.height - 20);
  const words = new Uint32Array(plot.data.buffer);
  return words.filter(Boolean).length / words.length;
})()"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if find_chromium() is None:
        pytest.skip("there is no chromium on PATH to open the page in")
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def profile():
    return kernels.matmul(M=768, K=512, stages=1).estimate()


@pytest.fixture
def opened(browser, tmp_path):
    def open_page(text, *arguments, **keywords):
        (tmp_path / "page.html").write_text(text, encoding="utf-8")
        browser.open(tmp_path / "page.html", *arguments, **keywords)
        return browser

    yield open_page
    assert browser.errors() == []
    assert [url for url in browser.requests() if not url.startswith(("file:", "about:", "blob:"))] == []


def text_of(page, selector):
    return page.value(f"[...document.querySelectorAll({json.dumps(selector)})].map((each) => each.textContent)")


def test_the_page_shows_every_part_and_follows_the_mouse(opened, profile):
    page = opened(profile.to_html(), height=1400)
    assert profile.advice[0].message in text_of(page, "#advice li")[0]
    assert min(page.value(PAINTED % canvas) for canvas in ("timeline", "memory")) > 0.1
    assert len(text_of(page, "#balance g")) == 24 and text_of(page, "#roofline circle")
    buffers = text_of(page, "#buffers tr")
    assert any("L0A" in row and "scratch" in row for row in buffers) and buffers[1].endswith("declared")
    page.value(
        "[...document.querySelectorAll('#stages button')].find((each) => each.textContent.includes('-sync ')).click()"
    )
    assert any("set_flag" in line for line in text_of(page, "#diff .added"))

    x, y = page.value("""(() => {
      const row = shownTracks().findIndex((track) => track.pipe === "fix"), at = shownTracks()[row].stop - 1;
      const box = byId("timeline").getBoundingClientRect();
      return [box.left + xOf(slices.start[at] + slices.length[at] / 2), box.top + AXIS + (row + 0.5) * rowHeight()];
    })()""")
    page.mouse("mouseMoved", x, y)
    assert "T.copy(c, C[row, column])" in text_of(page, "#tip")[0]
    page.click(x, y)
    assert [line.split("  ")[-1] for line in text_of(page, "#source .selected")] == ["T.copy(c, C[row, column])"]
    assert any("fixpipe" in line for line in text_of(page, "#listing .selected"))

    whole = page.value("view.to - view.from")
    page.mouse("mouseWheel", x, y, deltaX=0, deltaY=-50, modifiers=2)
    page.settle()
    assert page.value("view.to - view.from") < 0.7 * whole


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_in_both_schemes(opened, profile, scheme):
    page = opened(profile.to_html(), scheme)
    colours = {name: sum(json.loads(f"[{colour[4:-1]}]")) / 3 for name, colour in page.value("palette()").items()}
    assert (colours["card"] > 200, colours["card"] < 60) == (scheme == "light", scheme == "dark")
    assert min(abs(colours[name] - colours["card"]) for name in ("ink", "muted", "compute", "load", "store")) > 90
    page.value("byId('theme').click()")
    assert page.value("palette().card") == ("rgb(29, 33, 40)" if scheme == "light" else "rgb(255, 255, 255)")


@pytest.fixture
def hostile(tmp_path):
    """A kernel whose name, file name and source text are all markup."""
    source = tmp_path / "<img src=x>.py"
    source.write_text(f"fill  # {HOSTILE}\n")
    lines = [
        ".aic 1",
        ".kernel k",
        ".platform A2",
        f".source s {json.dumps(str(source))}",
        ".launch blocks=1, vector=f",
    ]
    (tmp_path / "k.aic").write_text("\n".join([*lines, ".func f vector", "vdup.f32 ub[0], 0.0, repeat=255 @s:1"]))
    loaded = tilelang.load(tmp_path / "k.aic")
    return tilelang.JITKernel(replace(loaded.listing, name=HOSTILE), loaded.platform, loaded.checks).estimate()


def test_names_and_source_stay_text_in_the_page(opened, hostile):
    page = opened(hostile.to_html())
    assert page.value("[document.title, document.images.length]") == [f"Profile of {HOSTILE}", 0]
    assert text_of(page, "h1")[0].startswith(HOSTILE) and HOSTILE in text_of(page, "#source")[0]


def test_a_name_is_no_formula_in_the_table(hostile):
    (row,) = csv.DictReader(io.StringIO(hostile.to_csv()))
    assert row["Op Name"] == row["OP Type"] == f"'{HOSTILE}"


def test_a_notebook_gets_the_page_in_a_frame(opened, hostile):
    page = opened(f"<!doctype html><meta charset=utf-8>{hostile._repr_html_()}", until="frames.length")
    assert page.value("document.querySelector('iframe').srcdoc") == hostile.to_html()
    assert page.value("document.images.length") == 0


def test_a_million_events_are_all_there_and_drawn_by_the_pixel(opened, monkeypatch):
    monkeypatch.setattr("tilelang.reports.advice.RULES", RULES[:1])
    monkeypatch.setattr(settings, "overruling", lambda case: None)
    profile = matmul.matmul(1536, 1024, 3072, 32, 32, 64).estimate()
    page = opened(profile.to_html())
    assert len(profile.detail.events) > 1_000_000 and page.value("slices.start.length") > 1_000_000
    rectangles = page.value("""(() => {
      let count = 0;
      const { prototype } = CanvasRenderingContext2D, fill = prototype.fillRect;
      prototype.fillRect = function (...box) { count++; fill.apply(this, box); };
      draw();
      return count;
    })()""")
    assert rectangles < 30_000 and page.value(PAINTED % "timeline") > 0.1
