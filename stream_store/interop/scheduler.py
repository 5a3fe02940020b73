"""The Stream paper's `TaskScheduler`, with its authors' task order and transforms for a seed.

Build the matching recipe first: `s-num` for "snum", `s-num-vector` for "snumv", `s-vis` for "svis",
`s-modal-paper` for "smodal", `pmnist` for "pmnist", and `split-cifar100` for "splitcifar". The
authors' angles differ from those of the paper and of `Store.stream`.

`TaskScheduler` differs from the authors' code in these ways:

- It trains on the training split, whereas their code gives the evaluation split.
- Its batches are seeded.
- Inside the loop, `task_name` and `get_dataloader` refer to the current task, and not the next.
- "splitcifar" gives each of its ten splits once, untransformed, in a seeded order.
- `input_dim` is the shape of the features, and IMDb's labels are 0 to 7.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import override

from stream_store._util import seeding
from stream_store._util.errors import StreamStoreError, check_integer, require_torch, unknown_choice
from stream_store.api import Store
from stream_store.store.reader import FeatureSet
from stream_store.streams.task_split import TaskSplit
from stream_store.streams.transforms.base import Transform
from stream_store.streams.transforms.permutation import Permutation
from stream_store.streams.transforms.rotation import Rotation

# For each of the authors' streams: our recipe, and their names for its datasets.
_STREAMS = {
    "snum": ("s-num", ("MNIST", "SVHN")),
    "snumv": ("s-num-vector", ("MNIST", "SVHN")),
    "svis": ("s-vis", ("CIFAR10", "CImagenet")),
    "smodal": ("s-modal-paper", ("DomainNetReal", "DomainNetSketch", "Imdb", "Amazon")),
    "pmnist": ("pmnist", ("MNIST",)),
    "splitcifar": ("split-cifar100", tuple(f"CIFAR100-{number}" for number in range(10))),
}
HEAD_SIZE = 10


@dataclass(frozen=True)
class _TorchPermutation(Permutation):
    """A permutation that is drawn by torch, as in the authors' code."""

    @override
    def _order(self, size: int) -> seeding.Indices:
        import torch

        return torch.randperm(size, generator=torch.Generator().manual_seed(self.value)).numpy()


class TaskScheduler:
    """The interface of the Stream paper's release, on a store's features.

    Iterating gives each task's (training loader, validation loader), with {"x", "y"} batches.

    Args:
        dataset_root_path: The store.
        dataset: The authors' name for a stream: snum, snumv, svis, smodal, pmnist or splitcifar.
        batch_size: The number of rows in a batch.
        stream_seed: Fixes the tasks' order and transforms, as the authors' code does.
        num_rotations: How many rotations each dataset meets.
        num_perm: How many permutations each dataset meets.

    Attributes:
        task_names: The authors' name for each task, in order.
    """

    def __init__(
        self,
        dataset_root_path: str | os.PathLike[str],
        dataset: str,
        batch_size: int,
        stream_seed: int = 0,
        num_rotations: int = 5,
        num_perm: int = 5,
    ) -> None:
        require_torch()
        if dataset not in _STREAMS:
            raise StreamStoreError(unknown_choice("dataset", dataset, _STREAMS))
        self.batch_size = check_integer("batch_size", batch_size, 1)
        self._seed = check_integer("stream_seed", stream_seed)
        if self._seed >= 2**32:
            raise StreamStoreError("stream_seed must be below 2**32.")
        recipe, names = _STREAMS[dataset]
        self._stream = Store(dataset_root_path).stream(recipe, permutations=0, rotations=0)
        parts = self._stream._schedule.parts  # noqa: SLF001 (its tasks are already shuffled)
        if len(parts) != len(names):
            raise StreamStoreError(
                f"{dataset} has {len(names)} datasets, but the recipe {recipe} gives {len(parts)}."
            )
        random = np.random.RandomState(self._seed)  # numpy never changes this generator.
        transforms = [Transform()]
        if dataset != "splitcifar":
            transforms = self._transforms(random, num_rotations, num_perm)
        tasks = [
            (_task_name(name, part.features, transform), part, transform)
            for name, part in zip(names, parts, strict=True)
            for transform in transforms
        ]
        self._tasks = [tasks[index] for index in random.permutation(len(tasks))]
        self.task_names = [name for name, _, _ in self._tasks]
        self._tasks_returned = 0

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if self._tasks_returned == len(self):
            self._tasks_returned = 0
        return self

    def __next__(self) -> tuple[Any, Any]:
        if self._tasks_returned == len(self):
            raise StopIteration
        self._tasks_returned += 1
        return self.get_dataloader("train"), self.get_dataloader("val")

    @property
    def task_name(self) -> str:
        """The name of the task that was last returned, or of the first task before that."""
        return self.task_names[self._current]

    def get_dataloader(self, split: str, batch_size: int | None = None) -> Any:
        """Returns a `DataLoader` of the current task.

        Args:
            split: "train", "val" or "test". "val" is the test split, as it is in the paper.
            batch_size: Overrides the scheduler's batch size.
        """
        import torch

        if split not in ("train", "val", "test"):
            raise StreamStoreError(unknown_choice("split", split, ["train", "val", "test"]))
        _, part, transform = self._tasks[self._current]
        rows = TaskSplit(part.splits["train" if split == "train" else "test"], transform, None)
        seed = seeding.integer((self._seed, "scheduler", self._current), 63)
        return torch.utils.data.DataLoader(
            _DictDataset(rows),  # type: ignore[arg-type]
            check_integer("batch_size", self.batch_size if batch_size is None else batch_size, 1),
            shuffle=split == "train",
            collate_fn=_collate_dicts,
            generator=torch.Generator().manual_seed(seed),
        )

    def make_backbone_config(self) -> dict[str, Any]:
        """Returns the `name`, `input_dim` and `output_dim` of the authors' network."""
        shape = self._stream.shape
        return {
            "name": "linear" if len(shape) == 1 else "resnet18",
            "input_dim": list(shape),
            "output_dim": max(HEAD_SIZE, self._stream.num_classes),
        }

    @property
    def _current(self) -> int:
        return max(self._tasks_returned - 1, 0)

    def _transforms(self, random: Any, rotations: int, permutations: int) -> list[Transform]:
        """Draws the transforms with the same generators, in the same order, as the authors."""
        import torch

        angles = range(5, 40, 5) if len(self._stream.shape) == 1 else range(0, 360, 30)
        if check_integer("num_rotations", rotations) > len(angles):
            raise StreamStoreError(f"num_rotations is {rotations}, of only {len(angles)} angles.")
        if not check_integer("num_perm", permutations) + rotations:
            raise StreamStoreError("num_rotations and num_perm cannot both be 0.")
        chosen = random.choice(angles, rotations, replace=False).tolist() if rotations else []
        generator = torch.Generator().manual_seed(self._seed)
        seeds = torch.empty(permutations, dtype=torch.int32).random_(generator=generator).tolist()
        rotated = [Rotation(angle) if angle else Transform() for angle in chosen]
        return [*map(_TorchPermutation, seeds), *rotated]


def _task_name(name: str, features: FeatureSet, transform: Transform) -> str:
    source = features.provenance["source"]
    if "layout" in source:  # Other data in a dataset's layout keeps its own name.
        name = source["dataset"].replace("_", "-")
    kind = "perm" if transform.kind == "permutation" else "rot"
    return f"{features.modality}:{name}_{kind}_{transform.value}"


class _DictDataset:
    """A split as a dataset of {"x", "y"} samples."""

    def __init__(self, rows: TaskSplit) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        import torch

        x, y = self._rows[index]
        return {"x": torch.from_numpy(x), "y": int(y)}

    def __getitems__(self, indices: Sequence[int]) -> "_DictSamples":
        return _DictSamples(self._rows.__getitems__(indices))


class _DictSamples(list[dict[str, Any]]):
    """A list of {"x", "y"} samples for any collate function, which also keeps the whole batch."""

    def __init__(self, samples: Any) -> None:
        super().__init__({"x": x, "y": y} for x, y in samples)
        self.samples = samples


def _collate_dicts(batch: Any) -> dict[str, Any]:
    import torch

    return dict(zip("xy", torch.utils.data.default_collate(batch.samples), strict=True))
