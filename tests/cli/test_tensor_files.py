"""The files of -i and -o."""

import io
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from isa_spec.dtypes import DType
from tilelang.cli import tensor_files
from tilelang.errors import ArgumentError

X = np.arange(12, dtype=np.float32).reshape(3, 4)
SUFFIXES = [".npy", ".npz", ".safetensors", ".bin"]


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize(
    "name, write",
    [
        ("x.npy", lambda path: np.save(path, X.astype(">f4"))),
        ("x.npy", lambda path: np.save(path, np.asfortranarray(X))),
        ("X.NPY", lambda path: Path(path).write_bytes(npy(X))),
        ("x.npz", lambda path: np.savez(path, X)),
        ("x.npz", lambda path: np.savez_compressed(path, other=X + 1, X=np.asfortranarray(X.astype(">f4")))),
        ("x.safetensors", lambda path: safetensors.numpy.save_file({"X": X, "other": np.zeros(1, np.complex64)}, path)),
        ("x.bin", lambda path: X.astype("<f4").tofile(path)),
    ],
)
def test_an_input_reads_rightly_however_it_was_saved(tilelang, name, write):
    write(name)
    tilelang(f"run copy.aic -i X={name} -o Y=y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), X, strict=True)


def test_outputs_open_in_the_formats_own_readers(tilelang):
    np.save("x.npy", X)
    tilelang("run copy.aic -i X=x.npy -o Y=both.npz -o X=./both.npz")
    tilelang("run copy.aic -i X=x.npy -o Y=y.safetensors -o X=x.bin")
    with np.load("both.npz") as both:
        found = [both["X"], both["Y"], safetensors.numpy.load_file("y.safetensors")["Y"]]
    for array in [*found, np.fromfile("x.bin", "<f4").reshape(3, 4)]:
        np.testing.assert_array_equal(array, X, strict=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype is not DType.I4])
def test_every_dtype_and_rank_survives_a_file(tmp_path, suffix, dtype):
    path = tmp_path / f"t{suffix}"
    for shape in [(), (0, 4), (2, 3)]:
        array = (np.arange(np.prod(shape, dtype=int)) + 1).astype(dtype.numpy).reshape(shape)
        path.write_bytes(tensor_files.encode(path, {"t": array}))
        read = tensor_files.read_tensor(path, "t", dtype)
        assert (read.dtype, read.tobytes()) == (array.dtype, array.tobytes())
        assert read.shape == ((array.size,) if suffix == ".bin" else shape)


def test_a_file_of_the_wrong_size_is_refused_though_the_kernel_checks_no_shapes(tilelang):
    np.save("x.npy", X)
    assert "X must have shape (256,), but x.npy has (3, 4)" in tilelang("run scale.py -i X=x.npy", status=2).err
    assert tilelang("run scale.py -D N=12 -i X=x.npy --json").json["findings"][0]["kind"] == "shape"


def test_an_empty_input_runs(tilelang):
    np.save("x.npy", X[:0])
    assert tilelang("run copy.aic -i X=x.npy --json").json["outputs"]["Y"]["shape"] == [0, 4]


@pytest.mark.parametrize(
    "name, contents, message",
    [
        ("x.npy", npy(X.astype(float)), "X must have dtype float32, but x.npy holds float64"),
        ("x.npy", npy(X.T.copy()), "X is declared with shape (3, 4), where n = 3, but has shape (4, 3)"),
        ("x.npy", npy(np.array([{}])), "pickled"),
        ("x.npy", pickle.dumps(X), "not a NumPy file"),
        ("x.npy", npy(X)[:-4], "cannot be read"),
        ("x.npy", npy(X) + npy(X), "more bytes"),
        ("x.npy", npy(X).replace(b"(3, 4), }" + b" " * 14, b"(300000000000000, 4), }"), "too big"),
        ("x.npy", b"", "empty"),
        ("x.npz", b"PK\x03\x04", "cannot be read"),
        ("x.safetensors", b"nonsense", "cannot be read"),
        ("x.bin", bytes(44), "takes 48 bytes, but x.bin has 44"),
        ("x.bin", bytes(47), "47 bytes"),
        ("x.bin", npy(X), "is a NumPy file"),
        ("x.csv", b"1,2", "must end in one of .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused(tilelang, name, contents, message):
    Path(name).write_bytes(contents)
    assert message in tilelang(f"run copy.aic -D n=3 -i X={name}", status=2).err


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damaged_bytes_give_an_array_or_a_message(tmp_path, suffix):
    path, chance = tmp_path / f"x{suffix}", random.Random(0)
    clean, refused = tensor_files.encode(path, {"X": X}), 0
    for _ in range(300):
        damaged = bytearray(clean)
        at = chance.randrange(len(clean))
        damaged[at : at + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        path.write_bytes(damaged)
        try:
            assert tensor_files.read_tensor(path, "X", DType.F32).dtype == np.float32
        except ArgumentError as error:
            assert path.name in str(error)
            refused += 1
    assert refused > 100
