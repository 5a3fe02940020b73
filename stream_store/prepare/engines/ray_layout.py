"""Chooses the number of Ray actors, the resources that each reserves, and their device."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream_store._util.errors import StreamStoreError


class ActorLayout(NamedTuple):
    """The number of actors, and the CPUs and GPUs of each."""

    actors: int
    cpus: int
    gpus: int


def choose_device(nodes: Sequence[Mapping[str, float]], requested: str, platform: str) -> str:
    """Returns the device that every actor uses: "cuda", "mps" or "cpu".

    Ray shows an actor only the GPU that it was given, so "cuda" needs no index.

    Args:
        nodes: The resources of each node of the cluster.
        requested: The user's `device` setting.
        platform: The value of `sys.platform`. Ray counts Apple's GPU too, which has no CUDA.

    Raises:
        StreamStoreError: If the cluster cannot provide the device that was asked for.
    """
    if requested in ("cpu", "mps"):
        return requested
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    gpu_device = "mps" if platform == "darwin" else "cuda"
    available = gpu_device if gpus else "cpu"
    if requested == "auto":
        return available
    if available != "cuda":
        raise StreamStoreError(
            f"device is {requested!r}, but the Ray cluster has no CUDA GPU. Use 'auto' or 'cpu'."
        )
    if requested != "cuda" and (requested, gpus) != ("cuda:0", 1):
        raise StreamStoreError(
            f"device is {requested!r}, but Ray chooses the GPU of each actor. Use 'cuda', and "
            "set CUDA_VISIBLE_DEVICES where the cluster starts to limit which GPUs it has."
        )
    return "cuda"


def choose_actor_layout(
    nodes: Sequence[Mapping[str, float]], wants_gpu: bool, requested: int | None
) -> ActorLayout:
    """Returns a layout in which all actors fit on the nodes at the same time.

    Unless a number of actors is `requested`, there is one for each GPU, or else for each node.
    """
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    cores = [cpus for cpus, _ in sizes if cpus]
    all_gpus = sum(gpus for _, gpus in sizes) if wants_gpu else 0
    actors = requested or all_gpus or len(cores)
    if not cores or actors > (all_gpus or sum(cores)):
        raise StreamStoreError(
            f"ray_actors is {actors}, but the cluster has {all_gpus} usable GPUs and "
            f"{sum(cores)} CPUs."
        )
    if not all_gpus:
        per_node = math.ceil(actors / len(cores))
        return ActorLayout(actors, max(min(cores) // per_node, 1), 0)
    # An actor's CPUs must be on the node that has its GPU.
    for actor_cpus in range(max(cores), 0, -1):
        if sum(min(gpus, cpus // actor_cpus) for cpus, gpus in sizes) >= actors:
            return ActorLayout(actors, actor_cpus, 1)
    return ActorLayout(actors, 0, 1)  # There are fewer CPUs than GPUs, so no CPU is reserved.
