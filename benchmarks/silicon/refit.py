"""Run `tilelang calibrate` on the published runs of one chip, and copy the constants into its built-in file."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from isa_spec.platform import load_platform
from isa_spec.platform_file import PlatformFile
from tilelang import cli

_HERE = Path(__file__).parent
STARTS = {path.stem: path for path in sorted(_HERE.glob("start/*.toml"))}


def with_entry(text: str, name: str, entry: str) -> str:
    """A platform file's text, with the line of one key replaced."""
    table, _, key = name.rpartition(".")
    text, count = re.subn(
        rf"(^\[{re.escape(table)}\]\n(?:\w.*\n)*?){key} = .*", rf"\g<1>{key} = {entry}", text, count=1, flags=re.M
    )
    if not count:
        raise ValueError(f"the file has no line for {name}")
    return text


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.silicon.refit", description=__doc__)
    parser.add_argument("chip", choices=STARTS)
    parser.add_argument("--write", action="store_true", help="change the built-in file; without it, only report")
    options, further = parser.parse_known_args(arguments)
    start = STARTS[options.chip]
    names = list(PlatformFile(start).entries)
    with TemporaryDirectory() as folder:
        result = Path(folder, "fitted.toml")
        command = ["calibrate", _HERE / "measurements.csv", "--platform", start, "--fit", ",".join(names), "-o", result]
        with suppress(SystemExit):
            cli.main([*map(str, command), *further])
        if not result.exists():
            sys.exit(1)
        fitted = load_platform(result)
    if options.write:
        path = load_platform(options.chip).files[0]
        text = path.read_text(encoding="utf-8")
        for name in names:
            text = with_entry(text, name, fitted.entry(name))
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
