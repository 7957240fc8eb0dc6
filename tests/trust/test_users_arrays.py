"""Arrays as users have them give the plain function's result."""

import array
import pickle

import numpy as np
import pytest

import hotloop
import support

VALUES = np.arange(12.0).reshape(3, 4) - 4


def reads(a):
    return np.exp(a) * a + 1, np.sum(a), np.maximum(a, 0), np.asarray(a)[::-1], len(a)


def writes(a):
    a[1:] = a[:-1]
    a *= 2
    return a


def loops(a):
    total = 0.0
    for i in range(len(a)):
        total = total + a[i] * i
    return total


def mapped(folder, mode):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", VALUES)
    return np.load(path, mmap_mode=mode)


def read_only():
    return np.frombuffer(VALUES.tobytes()).reshape(3, 4)


def pandas():
    return pytest.importorskip("pandas")


def xarray():
    return pytest.importorskip("xarray")


# Whether generated code has to run on each, and how to make it.
KINDS = {
    "read-only": (True, lambda _: read_only()),
    "broadcast": (True, lambda _: np.broadcast_to(VALUES[0], (3, 4))),
    "Fortran": (True, lambda _: np.asfortranarray(VALUES)),
    "unpickled": (True, lambda _: pickle.loads(pickle.dumps(VALUES))),
    "field": (True, lambda _: np.rec.fromarrays([VALUES, VALUES]).view(np.ndarray)["f1"]),
    "view of a map": (True, lambda folder: np.asarray(mapped(folder, "r+"))),
    "map": (False, lambda folder: mapped(folder, "r+")),
    "read-only map": (False, lambda folder: mapped(folder, "r")),
    "big-endian": (False, lambda _: VALUES.astype(">f8")),
    "unaligned": (False, lambda _: np.frombuffer(bytearray(b"-" + VALUES.tobytes()), offset=1)),
    "float16": (False, lambda _: VALUES.astype("f2")),
    "masked": (False, lambda _: np.ma.masked_less(VALUES, 0)),
    "list": (False, lambda _: VALUES[0].tolist()),
    "nested list": (False, lambda _: VALUES.tolist()),
    "long list": (False, lambda _: list(range(300))),
    "array.array": (False, lambda _: array.array("d", VALUES[0])),
    "Series": (False, lambda _: pandas().Series([1, np.nan, 3.0], index=[2, 0, 1], name="x")),
    "DataFrame": (False, lambda _: pandas().DataFrame(VALUES.copy(), columns=[3, 2, 1, 0])),
    "column's values": (True, lambda _: pandas().DataFrame(VALUES)[1].to_numpy()),
    "DataArray": (False, lambda _: xarray().DataArray(VALUES.copy(), dims=["y", "x"])),
}


def described(value):
    """A value's type, labels and numbers."""
    if isinstance(value, tuple):
        return list(map(described, value))
    with np.printoptions(precision=12):
        return type(value), getattr(value, "dtype", None), repr(value)


def outcome(function, argument):
    try:
        result = function(argument)
    except Exception as error:
        return type(error), str(error), described(argument)
    return described(result), result is argument, described(argument)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_plain_result(kind, tmp_path):
    compiles, make = KINDS[kind]
    for function in (reads, writes, loops):
        jitted = support.native(function)
        assert outcome(jitted, make(tmp_path)) == outcome(function, make(tmp_path))
        if compiles and function is not writes:
            assert jitted.stats().native_calls, jitted.explain()


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize("rows", [1, 3])
def test_looking_at_broadcast_arrays_gives_no_warning(rows):
    a, _ = np.broadcast_arrays(VALUES[0], VALUES[:rows])
    assert outcome(support.native(support.fresh(reads)), a) == outcome(reads, a)


def test_more_than_two_to_the_31_elements():
    def f(a, wide):
        a[-1] = 3
        a[2**31 + 1] += 2
        return a.argmax(), a[2**31 - 5 :].sum(), a[:: 2**30 + 3] + 1, wide.sum(), wide[-1, -1]

    a = np.zeros(2**31 + 7, np.uint8)  # Pages that are only read take no memory.
    wide = np.broadcast_to(np.arange(3, dtype=np.uint8)[:, None], (3, 2**30))
    jitted = support.native(f, strict=True)
    last, tail, sparse, total, corner = jitted(a, wide)
    assert (last, tail, sparse.tolist(), total, corner) == (2**31 + 6, 5, [1, 1, 4], 3 * 2**30, 2)
    assert jitted.stats().native_calls == 1


def test_the_reason_for_a_data_frame_is_its_type():
    frame, jitted = pandas().DataFrame(VALUES), hotloop.jit(lambda x: x + 1, mode="sync")
    assert jitted(frame).equals(frame + 1)
    assert "a DataFrame as an array" in jitted.explain()
    assert "-packages" not in jitted.explain()


def test_a_gradient_says_which_array_it_cannot_take():
    unaligned = np.frombuffer(bytes(33), offset=1)
    for given, kind in ((unaligned, "an unaligned array"), (pandas().Series([1.0]), "a Series")):
        with pytest.raises(hotloop.CompileError, match=f"{kind}.*pass a plain array"):
            hotloop.grad(np.sum)(given)
