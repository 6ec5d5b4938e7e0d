"""A profile as one HTML file that needs no network.

Everything about the kernel goes in as JSON, and the scripts put it on the page as text, never as markup.
"""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib.resources import files
from typing import TYPE_CHECKING

from tilelang.reports.page.data import page_data

if TYPE_CHECKING:
    from tilelang.runtime.profile import Profile

_SCRIPTS = ("common.js", "timeline.js", "memory.js", "charts.js", "code.js", "main.js")
_SLICES_IN_A_NOTEBOOK = 100_000
"""A notebook stores its outputs."""


def html_page(profile: Profile, most_slices: int | None = None) -> str:
    def text(name: str) -> str:
        return files(__name__).joinpath(name).read_text(encoding="utf-8")

    script = '"use strict";\n' + "\n".join(map(text, _SCRIPTS))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = json.dumps(page_data(profile, most_slices), separators=(",", ":"), allow_nan=False)
    data = data.replace("<", "\\u003c")  # so that no text can end the element
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>Profile of {html.escape(profile.kernel)}</title>
<style>{text("page.css")}</style>
{text("body.html")}
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</html>
"""


def notebook_frame(profile: Profile) -> str:
    page = html.escape(html_page(profile, _SLICES_IN_A_NOTEBOOK))
    style = "width: 100%; height: 760px; border: 0"
    return f'<iframe sandbox="allow-scripts" title="Profile" style="{style}" srcdoc="{page}"></iframe>'
