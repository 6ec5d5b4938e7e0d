"""The compile cache."""

import os
import pickle
from dataclasses import replace

import numpy as np
import pytest

import tilelang
from backend_sim.native import cache as store
from isa_spec.instructions import OPCODES
from isa_spec.listing import Function, Instruction
from isa_spec.machine import Core
from tests.host.kernels import compiled_add
from tilelang import cache
from tilelang.engine.driver import Source


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """An empty cache in `tmp_path`, and a list that grows whenever the pipeline runs."""
    monkeypatch.setattr(cache, "_in_memory", {})
    monkeypatch.setattr(cache, "_enabled", True)
    monkeypatch.setattr(cache, "_chosen_root", None)
    tilelang.set_cache_dir(tmp_path)
    seen, real = [], Source.compile
    monkeypatch.setattr(Source, "compile", lambda source: seen.append(source) or real(source))
    return seen


def as_a_new_process():
    cache._in_memory.clear()


def test_a_kernel_is_compiled_once(compilations, tmp_path):
    first = compiled_add()
    compiled_add(checks="error")
    as_a_new_process()
    stored = compiled_add()
    assert len(compilations) == 1 and tilelang.get_cache_dir() == str(tmp_path)
    assert stored.get_kernel_source() == first.get_kernel_source()
    ones = np.ones((8, 64), np.float32)
    np.testing.assert_array_equal(stored(ones, ones), 2 * ones)


def test_every_form_of_every_instruction_can_be_stored(compilations):
    forms = [(opcode, form) for opcode in OPCODES.values() for each in opcode.forms.values() for form in each]
    function = Function("f", Core.VECTOR, (), tuple(Instruction(opcode, form, ()) for opcode, form in forms))
    listing = replace(compiled_add().listing, functions=(function,))
    cache._write("entry", listing)
    assert cache._read("entry") == listing


def test_all_that_affects_the_listing_is_in_the_key(compilations, monkeypatch, tmp_path):
    chip = tmp_path / "chip.toml"
    variations = [{}, {"out_idx": None}, {"pass_configs": {}}, {"platform": "A5"}, {"opt_level": 0}]
    variations.append({"disable_passes": "double-buffer"})
    for settings in variations:
        compiled_add(**settings)
    compiled_add(16)
    for cores in (4, 8):
        chip.write_text(f'format = 1\nextends = "A3"\n[chip]\ncores = {cores}\n')
        compiled_add(platform=chip)
    monkeypatch.setattr(cache, "_compiler_digest", lambda: "edited")
    compiled_add()
    assert len(compilations) == len(variations) + 4


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"main", b"mein")]
)
def test_a_damaged_entry_is_rebuilt(compilations, tmp_path, damage):
    source = compiled_add().get_kernel_source()
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        as_a_new_process()
        assert compiled_add().get_kernel_source() == source
    assert len(compilations) == 2


def test_an_entry_can_hold_nothing_but_a_listing(compilations, tmp_path):
    compiled_add()
    (entry,) = (tmp_path / "kernels").iterdir()
    store.write(entry.name, pickle.dumps(os.getcwd), lambda: entry.parent)
    as_a_new_process()
    assert compiled_add().name == "main" and len(compilations) == 2


def test_clear_cache_deletes_only_its_own_entries(compilations, tmp_path):
    compiled_add()
    (tmp_path / "native").mkdir()
    others = {tmp_path / "notes.txt", tmp_path / "kernels/mine.listing", tmp_path / "native/library.o"}
    for path in others:
        path.touch()
    tilelang.cache.clear_cache()
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == others
    compiled_add()
    assert len(compilations) == 2


def test_a_disabled_cache_neither_reads_nor_writes(compilations, tmp_path):
    compiled_add()
    tilelang.disable_cache()
    compiled_add()
    compiled_add(16)
    assert not tilelang.is_cache_enabled()
    assert len(compilations) == 3 and len(list((tmp_path / "kernels").iterdir())) == 1


def test_a_folder_that_cannot_be_made_costs_only_time(compilations, tmp_path):
    (tmp_path / "file").touch()
    tilelang.set_cache_dir(tmp_path / "file/cache")
    assert compiled_add().name == "main"
    tilelang.cache.clear_cache()
