"""Training loops as the manual gives them, which note the rows that they train on.

    python trainer_scripts.py STOP RESUME TRAINER...

Each trainer runs until it has trained on STOP batches of the stream, and saves a checkpoint.
"""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from stream_store import Store, StreamLoader, StreamStoreError
from stream_store._util.messages import redirect_warnings

BATCH = 12


def stream(endless=False):
    length = {"endless": True} if endless else {"tasks": 4}
    return Store("data").stream("a,c", online=True, **length)


def plain(stop, resume, seen):
    model, loader = DistributedDataParallel(torch.nn.Linear(24, 1)), StreamLoader(stream(), BATCH)
    if resume:
        loader.load_state_dict(torch.load("plain.pt"))
    for x, y in loader:
        model(x).sum().backward()
        seen.append(y.tolist())
        if loader.state_dict()["batch"] == stop:
            if dist.get_rank() == 0:
                torch.save(loader.state_dict(), "plain.pt")
            break


def stateful(stop, resume, seen, workers=0):
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(StreamLoader(stream(), BATCH), batch_size=None, num_workers=workers)
    if resume:
        loader.load_state_dict(torch.load(f"stateful-{workers}.pt"))
    for _, y in loader:
        seen.append(y.tolist())
        if len(seen) == stop and not resume:
            if dist.get_rank() == 0:
                torch.save(loader.state_dict(), f"stateful-{workers}.pt")
            break


def stateful_workers(stop, resume, seen):
    stateful(stop, resume, seen, workers=3)


def accelerate(stop, resume, seen):
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), torch.nn.Linear(24, 1)
    optimiser, loader = torch.optim.SGD(model.parameters(), 0), StreamLoader(stream(), BATCH)
    model, optimiser, loader = accelerator.prepare(model, optimiser, loader)
    accelerator.register_for_checkpointing(loader)
    if resume:
        accelerator.load_state("accelerate")
    for x, y in loader:
        accelerator.backward(model(x).sum())
        optimiser.step()
        seen.append(y.tolist())
        if loader.state_dict()["batch"] == stop:
            accelerator.save_state("accelerate")
            break


def lightning_model(seen):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(24, 1)

        def training_step(self, batch, _):
            seen.append(batch[1].tolist())
            return self.linear(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    return Model()


def lightning_trainer(folder, steps=-1, epochs=1, **options):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    return lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        max_steps=steps,
        callbacks=[ModelCheckpoint(folder, every_n_train_steps=1, save_last=True)],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def lightning(stop, resume, seen, endless=False):
    folder = f"lightning-{endless}"
    trainer = lightning_trainer(folder, stop, devices=dist.get_world_size(), strategy="ddp")
    checkpoint = f"{folder}/last.ckpt" if resume else None
    trainer.fit(lightning_model(seen), StreamLoader(stream(endless), BATCH), ckpt_path=checkpoint)


def lightning_endless(stop, resume, seen):
    lightning(stop, resume, seen, endless=True)


def forked():
    """Two fits, whose processes Lightning forks after the loader has been made."""
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader = StatefulDataLoader(StreamLoader(stream(), BATCH), batch_size=None, num_workers=1)
    for _ in range(2):
        lightning_trainer("forked", 3, devices=2, strategy="ddp_fork").fit(
            lightning_model([]), loader
        )
        print("one fit is done", flush=True)


def wrong_ways(stop, resume, seen):
    """Records errors and warning codes in place of rows."""
    from accelerate import Accelerator

    prepared = Accelerator(cpu=True).prepare(
        DataLoader(StreamLoader(stream(), BATCH), batch_size=None)
    )
    try:
        if dist.get_rank() == 0:  # Only rank 0 reads, and the others would wait for it.
            next(iter(prepared))
    except StreamStoreError as error:
        seen.append(str(error))
    loader = StreamLoader(stream(), BATCH)
    next(iter(DataLoader(loader, batch_size=None, num_workers=1)))
    try:
        loader.state_dict()
    except StreamStoreError as error:
        seen.append(str(error))
    trainer = lightning_trainer("wrong", 1, devices=dist.get_world_size(), strategy="ddp")
    with redirect_warnings(lambda warning: seen.append(warning.code)):
        trainer.fit(lightning_model([]), stream().batches(BATCH, device="cpu"))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    stop, resume, found = int(sys.argv[1]), sys.argv[2] == "resume", {}
    for name in sys.argv[3:]:
        globals()[name](stop, resume, found.setdefault(name, []))
    Path(f"{sys.argv[2]}-{os.environ['RANK']}.json").write_text(json.dumps(found))
    dist.destroy_process_group()
