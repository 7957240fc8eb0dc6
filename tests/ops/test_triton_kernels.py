"""Triton compiles a fused product's kernels without a GPU."""

import pytest

from hotloop.backends.cuda.products.build import build
from hotloop.backends.cuda.products.layouts import layout_of
from hotloop.backends.cuda.products.source import product_source
from hotloop.backends.cuda.products.tiles import candidates
from hotloop.ops import recipes

pytest.importorskip("triton")
H100_SHARED_BYTES = 232448


def dense(dtype, *shape):
    return recipes.dense(dtype, shape)


X, WEIGHT = dense("bfloat16", 32, 1, 512, 256), dense("bfloat16", 4, 256, 8192)
Y, MASK = dense("bfloat16", 32, 4, 512, 8192), dense("bool", 8192)


@pytest.mark.parametrize(
    "problem", [recipes.forward(Y, None, X, WEIGHT, MASK), recipes.by_x(X, Y, Y, WEIGHT, MASK)]
)
def test_the_first_tile_fits_an_h100(problem):
    tile = candidates(problem, 132, has_copy_engine=True)[0]
    artifact = build(product_source(problem.recipe, layout_of(problem), tile), 90, "")
    assert artifact.code.startswith(b"\x7fELF")
    assert tile.described and artifact.facts["shared"] <= H100_SHARED_BYTES
