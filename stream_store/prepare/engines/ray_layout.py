"""How many actors a Ray cluster gets, and what each reserves."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream_store._util.errors import StreamStoreError


class Layout(NamedTuple):
    """The number of actors, and the CPUs and GPUs of each."""

    actors: int
    cpus: int
    gpus: int


def lay_out(nodes: Sequence[Mapping[str, float]], wants_gpu: bool, asked: int | None) -> Layout:
    """Sizes the actors so that all of them fit on the nodes at once."""
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    cores = [cpus for cpus, _ in sizes if cpus]
    all_gpus = sum(gpus for _, gpus in sizes) if wants_gpu else 0
    actors = asked or all_gpus or len(cores)
    if not cores or actors > (all_gpus or sum(cores)):
        raise StreamStoreError(
            f"ray_actors is {actors}, but the cluster has {all_gpus} usable GPUs and "
            f"{sum(cores)} CPUs."
        )
    if not all_gpus:
        per_node = -(-actors // len(cores))
        return Layout(actors, max(min(cores) // per_node, 1), 0)
    # An actor's CPUs must be on the node that has its GPU.
    for each in range(max(cores), 0, -1):
        if sum(min(gpus, cpus // each) for cpus, gpus in sizes) >= actors:
            return Layout(actors, each, 1)
    return Layout(actors, 0, 1)  # fewer CPUs than GPUs, so they are shared
