"""Random divergent programs against an interpreter that runs their source thread by thread."""

import pytest

from tests.simt.programs import check


@pytest.mark.parametrize("seed", range(6))
def test_a_random_program_matches_the_interpreter(seed, tmp_path):
    assert check(seed, tmp_path).findings == []
