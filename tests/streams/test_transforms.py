import functools
import json
import math

import numpy as np
import pytest
import torch
from helpers import random_rows
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.functional import rotate

from stream_store import StreamStoreError
from stream_store.streams.transforms.base import Transform
from stream_store.streams.transforms.gather import Gather
from stream_store.streams.transforms.permutation import Permutation
from stream_store.streams.transforms.rotation import Rotation
from stream_store.streams.transforms.turn import Turn


def torchvision_vector_rotation(x, degrees):
    width = x.shape[1]
    side = math.ceil(math.sqrt(width))
    grid = torch.nn.functional.pad(torch.from_numpy(x), (0, side * side - width))
    return rotate(grid.view(-1, 1, side, side), degrees).flatten(1)[:, :width].numpy()


@pytest.mark.parametrize("width", [1, 2, 25, 64, 160, 384, 512, 768, 784, 1024, 2048])
def test_vector_rotations_equal_torchvisions(width):
    x, _ = random_rows(3, (width,))
    for degrees in range(5, 45, 5):
        expected = torchvision_vector_rotation(x, degrees)
        np.testing.assert_array_equal(Rotation(degrees)(x), expected, strict=True)


@pytest.mark.parametrize("shape", [(64, 16, 16), (2, 7, 7), (3, 6, 10)])
def test_map_rotations_equal_torchvisions(shape):
    x, _ = random_rows(2, shape)
    for degrees in range(30, 360, 30):
        expected = rotate(torch.from_numpy(x), degrees).numpy()
        np.testing.assert_array_equal(Rotation(degrees)(x), expected, strict=True)


def test_rotations_equal_the_authors_release(mirror):
    path = mirror.parent / "papers/authors_release.json"
    if not path.exists():
        pytest.skip("the authors' column maps are not beside the mirror")
    maps = json.loads(path.read_text())["source_index_768"]
    for degrees in (5, 35):
        sources = Rotation(degrees)(np.arange(1, 769)[None])[0] - 1
        assert sources.tolist() == maps[f"rot_{degrees}"]


def test_the_zero_fill_has_no_sign():
    assert not np.signbit(Rotation(40)(-np.ones((1, 784)))[0, 0])


def test_a_permutation_moves_columns_or_whole_channels():
    permute = Permutation(7)
    order = permute(np.arange(64)[None])[0].astype(int)
    assert sorted(order) == list(range(64)) != order.tolist()
    maps, _ = random_rows(3, (64, 4, 4))
    np.testing.assert_array_equal(permute(maps), maps[:, order])


@pytest.mark.parametrize(
    ("shape", "angles"), [((9,), range(5, 45, 5)), ((2, 3, 3), range(30, 360, 30))]
)
def test_angles_are_the_papers(store, shape, angles):
    store.add("s", random_rows(4, shape), random_rows(4, shape))
    stream = store.stream(["s"], permutations=0, rotations=len(angles))
    assert sorted(task.transform.value for task in stream) == list(angles)
    with pytest.raises(StreamStoreError, match=f"only {len(angles)} angles"):
        store.stream(["s"], rotations=len(angles) + 1)


SEEDS = st.integers(0, 99)
GATHERS = st.builds(Permutation, SEEDS) | st.builds(Rotation, st.integers(1, 359))
TURNS = st.builds(Turn, SEEDS, totals=st.tuples(*[st.integers(0, 10**8)] * 16))
SHAPES = st.sampled_from([(23,), (64,), (5, 4, 4), (2, 3, 6)])


@given(st.lists(GATHERS | TURNS, min_size=1, max_size=5), SHAPES)
def test_a_chain_gives_its_transforms_in_turn_for_numpy_and_torch(transforms, shape):
    expected = x = random_rows(4, shape)[0]
    for transform in transforms:
        expected = transform(expected)
    chain = functools.reduce(Transform.then, transforms)
    np.testing.assert_array_equal(chain(x), expected)
    tensors = chain.operation(shape).to("cpu").read(torch.from_numpy(x), torch.arange(4))
    np.testing.assert_array_equal(tensors, expected)


@given(st.lists(GATHERS, min_size=2, max_size=5), SHAPES)
def test_a_chain_of_gathers_is_one_gather(transforms, shape):
    assert type(functools.reduce(Transform.then, transforms).operation(shape)) is Gather
