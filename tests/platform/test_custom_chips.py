"""Kernels on the chips of samples/chips: the values stay, and the compiler adapts."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from benchmarks import chips
from benchmarks.shapes.suite import Shape
from compiler.passes.sync.drains import fewest_drains
from compiler.passes.sync.order import Link
from isa_spec.errors import ListingError
from isa_spec.machine import Pipe
from isa_spec.platform import PlatformError, load_platform

CHIPS = {path.stem: str(path) for path in (Path(__file__).parents[2] / "samples" / "chips").glob("*.toml")}


SHAPES = [
    Shape("add_row", (1201, 1031)),
    Shape("softmax", (601, 777), "float32"),
    Shape("column_mean", (3001, 515), "float32"),
    Shape("linear_relu", (901, 1100, 130)),
    Shape("matmul", (48, 48, 20_000)),
]


@pytest.mark.parametrize("chip", ["barriers", "small"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values(shape, chip):
    shape.check(CHIPS[chip])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values_in_bands_with_the_most_blocks(shape, tmp_path):
    chip = tmp_path / "chip.toml"
    chip.write_text("format = 1\nextends = 'A2'\nchip.cores = 4\ngm.domains = 2\nlaunch.shared_counter = true")
    first = shape.kernel(str(chip)).source.lower().questions
    most = {each.topic: each.candidates[-1] for each in first if each.topic.startswith("blocks")}
    bands = {each.topic: "in_bands" for each in first if each.topic == "deal"}
    shape.check(str(chip), choices=most | bands)


def rows_kernel(blocks, width, waits_first=False):
    @T.prim_func
    def main(X: T.Tensor((blocks, width), "float32"), Y: T.Tensor((blocks, width), "float32")):
        with T.Kernel(blocks, threads=1, is_npu=True) as cid:
            x = T.alloc_ub((width,), "float32")
            with T.Scope("V"):
                if waits_first:
                    T.wait_flag("mte2", "v", 0)
                T.copy(X[cid, :], x)
                T.set_flag("mte2", "v", 0)
                if not waits_first:
                    T.wait_flag("mte2", "v", 0)
                T.tile.add(x, x, T.float32(cid))
                T.set_flag("v", "s", 0)
                T.wait_flag("v", "s", 0)
                x[0] = -1
                T.set_flag("s", "mte3", 0)
                T.wait_flag("s", "mte3", 0)
                T.copy(x, Y[cid, :])

    return main


@pytest.mark.parametrize("chip", sorted(CHIPS))
@pytest.mark.parametrize("blocks", [101, T.symbolic("n")], ids=["constant", "symbolic"])
def test_every_block_of_an_authors_kernel_runs_once(chip, blocks):
    x = np.random.default_rng(0).integers(0, 100, (101, 2048)).astype(np.float32)
    expected = x + np.arange(101)[:, None]
    expected[:, 0] = -1
    kernel = tilelang.compile(rows_kernel(blocks, 2048), out_idx=[-1], platform=CHIPS[chip], checks="error")
    np.testing.assert_array_equal(kernel(x), expected)
    assert ("_flag" in kernel.get_kernel_source()) == (chip != "barriers")


def test_a_barrier_cannot_stand_for_a_wait_that_precedes_its_set():
    with pytest.raises(tilelang.CompileError, match="test_custom_chips.py.*only barriers"):
        tilelang.compile(rows_kernel(1, 64, waits_first=True), platform=CHIPS["barriers"])


def test_a_listing_with_flags_is_refused_where_there_are_none(tmp_path):
    (tmp_path / "k.aic").write_text(tilelang.compile(rows_kernel(1, 64), platform="A2").get_kernel_source())
    with pytest.raises(ListingError, match="barriers has no flags"):
        tilelang.load(tmp_path / "k.aic", platform=CHIPS["barriers"])


def test_one_drain_serves_all_the_links_that_span_it():
    spans = [(3, 9, 0), (7, 13, 0), (11, 17, 0), (15, 1, 1), (19, 5, 1), (19, 1, 2)]
    links = [Link(Pipe.MTE2, start, Pipe.V, end, distance) for start, end, distance in spans]
    assert sorted(fewest_drains(links)) == [5, 9, 17]


@pytest.mark.parametrize("form", ["whole-tensor", "tile"])
def test_placement_keeps_cores_in_their_own_domain(form):
    def duration(platform, **options):
        if form == "tile":
            return tilelang.compile(rows_kernel(2000, 8192), platform=platform, **options).estimate().duration_us
        return Shape("add", (4096, 4096)).estimate(platform, **options).duration_us

    assert duration(CHIPS["chiplets"]) < 1.1 * duration("910B1")
    assert duration(CHIPS["chiplets"], disable_passes=["place"]) > 2 * duration("910B1")


@pytest.mark.parametrize(
    ("line", "message"),
    [("core.flags = 'maybe'", "core.flags must be true or false"), ("gm.domains = 32", ":3: gm.domains is 32, but")],
)
def test_impossible_chips(tmp_path, line, message):
    (tmp_path / "chip.toml").write_text(f"format = 1\nextends = 'A2'\n{line}\n")
    with pytest.raises(PlatformError, match=message):
        load_platform(tmp_path / "chip.toml")


def test_the_table_compares_only_shapes_that_every_chip_runs(capsys):
    assert chips.relative_times([[1, 2], [3, None], [2, 16]]) == pytest.approx([1, 4])
    chips.main(["A2", CHIPS["barriers"], "--match", "add_row 100x1000", "--json"])
    table = json.loads(capsys.readouterr().out)
    shape = Shape("add_row", (100, 1000))
    assert table["duration_us"] == {
        str(shape): [shape.estimate(each).duration_us for each in ("A2", CHIPS["barriers"])]
    }


def test_no_operand_goes_through_scratch_on_a_chip_with_no_l2():
    assert Shape("matmul", (20_003, 64, 256)).kernel(CHIPS["small"]).listing.launches[0].vector is None
