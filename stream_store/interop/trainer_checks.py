"""Finds ways in which Lightning or Accelerate would lose or repeat the rows of a `StreamLoader`.

The checks read only public state: Accelerate's `GradientState`, and a Lightning `Trainer` that the
user has passed in.

These mistakes with a `StreamLoader` are errors:

- Several processes run without a process group.
- A stream that has ended is iterated again.
- A second loop starts, without loading a state, after workers or `ddp_spawn` have read copies of
  the loader.
- Accelerate prepares a `DataLoader` around it. With only one process, `state_dict` warns instead,
  and that state is refused.

These checks need `trainer=`, which `ddp_spawn` processes and spawned workers do not receive:

- It is an error if Lightning gets a new loader in each epoch. Without `trainer=`, there is the
  warning `stream-restarted`, unless `DataLoader` workers do the reading.
- It is an error if Lightning resumes without the loader's state. That happens if the loader is
  inside a plain `DataLoader`, or if `max_steps` had stopped the run.
- There is the warning `lightning-skips-rest` if Lightning resumes with no epoch left.

Using `Stream.batches` in a process group without `rank` and `world_size` gives the warning
`ranks-not-set`. Its other problems are not detected: Accelerate drops the other ranks' rows, a
trainer that reads ahead saves a state that skips a batch, and Lightning restarts a plain
`DataLoader`.

A Lightning checkpoint from `on_train_batch_start` or from an exception counts the current batch as
trained. The progress bar of an endless stream runs to 10**12, because Lightning would read ahead of
a loader that has no length. With gradient accumulation, Accelerate does not know which batch is the
last, so an incomplete final group takes no optimiser step.
"""

import sys
from typing import Any

from stream_store._util.errors import StreamStoreError
from stream_store._util.messages import warn

USE_DIRECTLY = "Pass it `stream_store.StreamLoader(stream, batch_size)` without a DataLoader."


def accelerate_reads_ahead(loader: object, process_count: int) -> bool:
    """Returns whether Accelerate is reading `loader` one batch ahead of the training step.

    It does that for a `DataLoader` that it has prepared, unless that is a stateful one.

    Raises:
        StreamStoreError: If such a `DataLoader` is used by several processes.
    """
    state = sys.modules.get("accelerate.state")
    prepared = state.GradientState().active_dataloader if state else None
    if prepared is None or prepared.dataset is not loader:
        return False
    if process_count > 1:
        raise StreamStoreError(
            "Accelerate reads a prepared DataLoader on one process and joins its batches, which "
            f"loses rows or multiplies the batch size. {USE_DIRECTLY}"
        )
    return not prepared.use_stateful_dataloader


def check_lightning_is_at_step_zero(trainer: Any) -> None:
    """Refuses to give the stream's first batch to a trainer that has already taken steps."""
    if trainer.global_step > 0:
        raise StreamStoreError(
            f"Lightning has taken {trainer.global_step} steps, but this loader is at the start of "
            "the stream, so rows would be repeated. Use the same StreamLoader in every epoch, and "
            "do not wrap it in a plain DataLoader. If the checkpoint was saved after `max_steps` "
            f"had stopped the run: {_resuming_advice(trainer)}"
        )


def warn_if_lightning_skips_remaining_batches(trainer: Any, batch_count: int) -> None:
    """Warns if a resumed trainer has no epoch left, although the stream seems unfinished."""
    no_epoch_left = (
        trainer.max_epochs is not None and 0 <= trainer.max_epochs <= trainer.current_epoch
    )
    batches_trained = trainer.global_step * trainer.accumulate_grad_batches
    if trainer.ckpt_path and no_epoch_left and batches_trained < batch_count:
        summary = (
            f"Lightning treats this checkpoint as the end of its last epoch, so it will not train. "
            f"It has taken {trainer.global_step} steps of a stream with {batch_count:,} batches."
        )
        warn("lightning-skips-rest", summary, f"To continue: {_resuming_advice(trainer)}")


def warn_if_lightning_may_repeat_rows() -> None:
    """Warns if Lightning is in use. Call it when a new loader restarts an unfinished stream."""
    if "lightning" in sys.modules or "pytorch_lightning" in sys.modules:
        warn(
            "stream-restarted",
            "A new StreamLoader starts at the beginning of a stream that another one left "
            "unfinished. Within one training run, that repeats rows.",
            "Have `train_dataloader` return the same loader every time. Pass `trainer=` to "
            "StreamLoader for an exact check in place of this warning.",
        )


def _resuming_advice(trainer: Any) -> str:
    return (
        f"give the Trainer max_epochs={trainer.current_epoch + 1} and also a max_steps, which may "
        "be as large as you like."
    )
