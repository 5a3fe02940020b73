"""Feature sets as a stream reads them: some of their layers, or several sets side by side.

`layers` and `concat` apply before `standardise`, `pad` and a task's transform.

`layers` counts the model's blocks, so `[-1]` is the model's last block, which need not be the last
one stored. `0-3` means four blocks. It is an error to list a block twice, to list one that is not
stored, or to give any `layers` for a set that stores none. Equal choices have equal fingerprints:
with 12 blocks, `[-1]` is recorded as `[11]`, and listing every stored layer is the same as leaving
`layers` unset. With several sets, `layers` applies to each.

Only the chosen columns are copied from a shard, but the whole shard is fetched and hashed. If the
chosen layers fit in 512 MB and the whole split does not, they are kept in memory.

`concat` joins sets of vectors in the order given. Tasks name the result as in `pets-vit+pets-dino`,
and `cite` credits the dataset once and every model. The sets must agree in all of these, and an
error names the first difference:

- the numbers of training and test rows;
- the row IDs, labels, domains and times, and the names of the classes and domains;
- the hashes of the encoded inputs or, if a set has none, the provenance of its source.

`Store.add` records neither inputs nor a source. Two such sets are joined if everything else agrees,
so you must give their rows in the same order. They cannot be joined to an extracted set.
"""

import copy
import weakref
from collections.abc import Sequence
from typing import Literal

from stream_store._util.errors import StreamStoreError
from stream_store._util.seeding import digest
from stream_store.store.joined import JoinedArray
from stream_store.store.layers import LayerColumns, StoredLayers
from stream_store.store.reader import FeatureSet, Split
from stream_store.store.same_rows import require_same_rows
from stream_store.store.shards import ShardedArray

RequestedLayers = Literal["all"] | tuple[int, ...] | None


class FeatureView(FeatureSet):
    """The chosen layers of one or more stored sets of the same rows, side by side.

    It copies nothing. Its labels, names of classes and provenance are those of the first set.

    Attributes:
        sets: The stored sets.
    """

    def __init__(self, sets: tuple[FeatureSet, ...], layers: RequestedLayers) -> None:
        require_same_rows(sets)
        vars(self).update(vars(sets[0]))
        columns = [_layer_columns(features, layers) for features in sets]
        self.sets = sets
        self.name = "+".join(features.name for features in sets)
        self.train = _split_view([features.train for features in sets], columns)
        self.test = _split_view([features.test for features in sets], columns)
        self.shape = self.train.x.shape[1:]
        self.fingerprint = digest([[features.fingerprint for features in sets], layers])

    def verify(self) -> list[str]:
        """Hashes every file of the stored sets, and describes each damaged one."""
        return [problem for features in self.sets for problem in features.verify()]


# The seeds of one stream share a view, and with it the checked shards and any copy on a device.
_VIEWS: weakref.WeakValueDictionary[object, FeatureView] = weakref.WeakValueDictionary()


def views_of(
    sets: Sequence[FeatureSet], layers: RequestedLayers, concat: bool
) -> tuple[FeatureSet, ...]:
    """Applies the stream options `layers` and `concat`. With neither, it returns the sets."""
    if not layers and not concat:
        return tuple(sets)
    groups = [tuple(sets)] if concat else [(features,) for features in sets]
    views = []
    for group in groups:
        view = _VIEWS.get((group, layers)) or FeatureView(group, layers)
        _VIEWS[group, layers] = view
        views.append(view)
    return tuple(views)


def stored_sets(features: FeatureSet) -> tuple[FeatureSet, ...]:
    """Returns the stored sets behind a view. For a stored set, it returns only that set."""
    return features.sets if isinstance(features, FeatureView) else (features,)


def chosen_blocks(features: FeatureSet, requested: RequestedLayers) -> tuple[int, ...]:
    """Returns the requested blocks of a stored set, counted from 0, or () if it has no layers."""
    stored = StoredLayers.of(features.provenance)
    if stored and requested in ("all", None):
        return stored.blocks
    if stored and isinstance(requested, tuple):
        return stored.resolve(requested, features.name)
    if requested is None:
        return ()
    raise StreamStoreError(
        f"layers: {features.name} stores no layers, only one output of shape {features.shape}. "
        "Extract it with the encoder option `layers`, or leave `layers` out of the stream."
    )


def canonical_layers(
    sets: Sequence[FeatureSet], requested: RequestedLayers
) -> tuple[int, ...] | None:
    """Validates the `layers` option for every set, and returns it in a canonical form.

    A choice of all stored layers becomes None. Other blocks are counted from 0, unless the sets'
    models differ in depth, so that a negative number means a different block in each.
    """
    chosen = [chosen_blocks(features, requested) for features in sets]
    stored = [chosen_blocks(features, None) for features in sets]
    if not isinstance(requested, tuple) or chosen == stored:
        return None
    if len(set(chosen)) == 1:
        return chosen[0]
    return tuple(sorted(requested, key=lambda number: (number < 0, number)))


def _layer_columns(features: FeatureSet, requested: RequestedLayers) -> LayerColumns | None:
    """Returns the columns to read from a set, or None to read all of them."""
    stored, chosen = chosen_blocks(features, None), chosen_blocks(features, requested)
    if chosen == stored:
        return None
    if len(features.shape) != 1 or features.shape[0] % len(stored):
        raise StreamStoreError(
            f"layers: {features.name} lists {len(stored)} layers, but its rows of shape "
            f"{features.shape} cannot be divided into that many vectors. Extract it again."
        )
    positions = tuple(map(stored.index, chosen))
    return LayerColumns(positions, len(stored), features.shape[0] // len(stored))


def _split_view(splits: list[Split], columns: list[LayerColumns | None]) -> Split:
    """Returns the first split, with the chosen columns of all the splits as its features."""
    arrays = []
    for split, layers in zip(splits, columns, strict=True):
        x = split.columns["x"]
        arrays.append(ShardedArray(x.files.folder, x.record, layers) if layers else x)
    view = copy.copy(splits[0])
    view.x = arrays[0] if len(arrays) == 1 else JoinedArray(arrays)
    # Without the stored features, nothing can read them in place of `x` by mistake.
    view.columns = {name: array for name, array in view.columns.items() if name != "x"}
    return view
