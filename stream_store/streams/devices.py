"""Batches as torch tensors. Features that fit stay on the device, and are gathered there."""

import functools
from collections.abc import Callable
from typing import Any

from stream_store._util.devices import to_device
from stream_store._util.seeding import Indices
from stream_store.store.shards import ShardedArray
from stream_store.streams.gathers import Gather, Turn

Pair = tuple[Any, Any]  # numpy arrays, or tensors on the chosen device

DEVICE_SHARE = 0.5  # of the free memory, for one split; the model needs the rest


def resident_gather(
    array: ShardedArray, gather: Gather, device: Any
) -> Callable[[Indices], Any] | None:
    """Gathers rows on the device, or is None if the array does not fit there."""
    import torch

    if device not in array.on_devices:
        if array.record.shape[0] * array.record.row_bytes > _room(device):
            return None
        table, start = torch.empty(array.record.shape, dtype=torch.float32, device=device), 0
        for block in array.blocks():
            table[start : start + len(block)] = torch.from_numpy(block)
            start += len(block)
        array.on_devices[device] = table
    if isinstance(gather, Turn):
        weights = (to_device(each, device) for each in (gather.partners, gather.own, gather.other))
        return functools.partial(_turned, array.on_devices[device], *weights)
    channels, cells = (
        None if order is None else to_device(order, device)
        for order in (gather.channels, gather.cells)
    )
    return functools.partial(_gathered, array.on_devices[device], channels, cells, gather.spare)


def _gathered(table: Any, channels: Any, cells: Any, spare: int | None, rows: Indices) -> Any:
    x = table.index_select(0, to_device(rows, table.device))
    if channels is not None:
        x = x.index_select(1, channels)
    if cells is None:
        return x
    grids = x.view(-1, len(cells))
    if spare is not None:
        grids[:, spare] = 0
    return grids.index_select(1, cells).view(x.shape)


def _turned(table: Any, partners: Any, own: Any, other: Any, rows: Indices) -> Any:
    x = table.index_select(0, to_device(rows, table.device))
    return x * own + x.index_select(1, partners) * other


def _room(device: Any) -> float:
    import torch

    if device.type == "cuda":
        return DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        free = torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
        return DEVICE_SHARE * free
    return 0  # on the CPU the mapped files are already there, and tensors share numpy's memory
