"""Reads a profile's JSON back."""

import json
import math
from pathlib import Path
from typing import Any

from tilelang.errors import ArgumentError
from tilelang.runtime.profile import FORMAT_VERSION

_HINT = "`tilelang profile --json` and `tilelang exec --profile` write them"


def read_profile(path: Path) -> dict[str, Any]:
    """It has a known `format` and a duration. Whoever reads other keys must allow for their absence."""
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not a profile: it is not JSON ({error}); {_HINT}") from None
    if isinstance(data, dict) and "error" in data:
        raise ArgumentError(f"{path} is from a run that failed: {str(data['error']).partition(chr(10))[0]}")
    if not isinstance(data, dict) or not is_amount(data.get("format")):
        raise ArgumentError(f'{path} is not a profile: its "format" is no number; {_HINT}')
    if data["format"] not in range(1, FORMAT_VERSION + 1):
        raise ArgumentError(f"{path} has format {data['format']}, and this release reads up to {FORMAT_VERSION}")
    if not is_amount(data.get("duration_us")):
        raise ArgumentError(f"{path}: duration_us must be a number of 0 or more, not {data.get('duration_us')!r:.40}")
    return data


def is_amount(value: object) -> bool:
    return (
        isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63 and math.isfinite(value)
    )
