"""Notices a trainer that reads batches in a way that would lose or repeat rows.

Trainers do not tell a dataset about themselves, so they are recognised by the calls under way.
"""

import inspect
import sys
import weakref
from typing import Any

from stream_store._util.errors import StreamStoreError

_ACCELERATE = "accelerate.data_loader"
_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_PLAIN_LOADER = "torch.utils.data.dataloader"
_STATEFUL_LOADER = "torchdata.stateful_dataloader.stateful_dataloader"
REMEDY = "Give it `stream_store.StreamLoader(stream, batch_size)` itself, in no DataLoader."

_LOADERS: "weakref.WeakKeyDictionary[Any, dict[str, Any]]" = weakref.WeakKeyDictionary()


def process_group() -> tuple[int, int] | None:
    """This process's rank and the world size, if torch has a process group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def check_trainer(fingerprint: str, world_size: int, position: int, sized: bool) -> str | None:
    """Refuses a wrong way. Returns the name of a trainer that will read a batch ahead, if any."""
    if not any(name in sys.modules for name in (_ACCELERATE, *_FIT_LOOPS)):
        return None
    callers, (_, processes) = _callers(), process_group() or (0, 1)
    stateful = _STATEFUL_LOADER in callers or hasattr(callers.get(_PLAIN_LOADER), "state_dict")
    if _ACCELERATE in callers:
        if processes > 1:
            raise StreamStoreError(
                "Accelerate reads a prepared DataLoader on one process and joins its batches, "
                f"which loses rows or multiplies the batch size. {REMEDY}"
            )
        return None if stateful else "Accelerate"
    loop = _fit_loop(callers)
    if loop is None:
        return None
    if processes > 1 and world_size == 1:
        raise StreamStoreError(
            f"each of Lightning's {processes} processes would train on every row. {REMEDY}"
        )
    if _PLAIN_LOADER in callers and not stateful and not position and _in_mid_epoch(loop):
        raise StreamStoreError(
            "Lightning cannot resume a DataLoader, so it would replay the stream's start and "
            f"never reach its end. {REMEDY} To go on from this checkpoint, first load "
            "`stream.batches(batch_size).state_dict(batches_trained)` into it."
        )
    if fingerprint in str(getattr(loop, "_combined_loader_states_to_load", "")):
        _check_state_is_used(loop)
    return None if sized else "Lightning"


def is_reloaded(loader: object, fingerprint: str) -> bool:
    """Whether Lightning is asking, and has been training on this stream with another loader."""
    loop = _fit_loop(_callers()) if any(name in sys.modules for name in _FIT_LOOPS) else None
    if loop is None:
        return False
    first = _LOADERS.setdefault(loop, {}).setdefault(fingerprint, weakref.ref(loader))
    return first() is not loader and loop.trainer.global_step > 0


def _fit_loop(callers: dict[str, Any]) -> Any:
    return next((callers[name] for name in _FIT_LOOPS if name in callers), None)


def _callers() -> dict[str, Any]:
    """Each module that has a call under way, with the object whose method that is."""
    found, frame = {}, inspect.currentframe()
    while frame:
        name = frame.f_globals.get("__name__", "")
        found[name] = frame.f_locals.get("self") if name in (*_FIT_LOOPS, _PLAIN_LOADER) else None
        frame = frame.f_back
    return found


def _in_mid_epoch(loop: Any) -> bool:
    progress = loop.epoch_loop.batch_progress
    return bool(loop.trainer.ckpt_path and progress.current.ready and not progress.is_last_batch)


def _check_state_is_used(loop: Any) -> None:
    """After what it takes for an epoch's end, Lightning ignores a loader's state, or stops."""
    epochs = loop.epoch_progress.current.processed
    no_epoch_left = loop.max_epochs is not None and 0 <= loop.max_epochs <= epochs
    if _in_mid_epoch(loop) if no_epoch_left else not loop.restarting:
        outcome = "skip the rest of the stream" if no_epoch_left else "replay the stream's start"
        raise StreamStoreError(
            f"this checkpoint was saved at what Lightning takes for an epoch's end, so it would "
            f"{outcome}. To go on where it stopped, give the Trainer max_epochs={epochs + 1} and "
            "also a max_steps, which may be as large as you like."
        )
