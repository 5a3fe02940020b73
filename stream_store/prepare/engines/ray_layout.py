"""How many actors a Ray cluster gets, what each reserves, and which device it uses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream_store._util.errors import StreamStoreError


class ActorLayout(NamedTuple):
    """The number of actors, and the CPUs and GPUs of each."""

    actors: int
    cpus: int
    gpus: int


def choose_device(nodes: Sequence[Mapping[str, float]], asked: str, platform: str) -> str:
    """Returns the device that every actor uses: "cuda", "mps" or "cpu".

    Ray shows an actor only the GPU that it was given, so "cuda" needs no index.

    Args:
        nodes: The resources of each node of the cluster.
        asked: The user's `device` setting.
        platform: The value of `sys.platform`. Ray counts Apple's GPU too, which has no CUDA.

    Raises:
        StreamStoreError: If the cluster cannot provide the device that was asked for.
    """
    if asked in ("cpu", "mps"):
        return asked
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    available = "cpu" if not gpus else "mps" if platform == "darwin" else "cuda"
    if asked == "auto":
        return available
    if available != "cuda":
        raise StreamStoreError(
            f"device is {asked!r}, but the Ray cluster has no CUDA GPU. Use 'auto' or 'cpu'."
        )
    if asked != "cuda" and (asked, gpus) != ("cuda:0", 1):
        raise StreamStoreError(
            f"device is {asked!r}, but Ray chooses the GPU of each actor itself. Use 'cuda', and "
            "set CUDA_VISIBLE_DEVICES where the cluster starts to limit which GPUs it has."
        )
    return "cuda"


def lay_out(
    nodes: Sequence[Mapping[str, float]], wants_gpu: bool, asked: int | None
) -> ActorLayout:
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
        return ActorLayout(actors, max(min(cores) // per_node, 1), 0)
    # An actor's CPUs must be on the node that has its GPU.
    for each in range(max(cores), 0, -1):
        if sum(min(gpus, cpus // each) for cpus, gpus in sizes) >= actors:
            return ActorLayout(actors, each, 1)
    return ActorLayout(actors, 0, 1)  # fewer CPUs than GPUs, so they are shared
