"""The simulated GPU must refuse what CUDA refuses, and must leave no trace in other tests.

The tests that are marked `gpu` also run on a real GPU, which checks the simulation's rules.
"""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from simulated_cuda import SimulatedCuda
from torch import nn

FAULTS = {
    "adding a host tensor": (lambda x: x + torch.ones(3), "same device"),
    "joining a host tensor": (lambda x: torch.cat([x, torch.ones(1, 3)]), "same device"),
    "a model left on the host": (lambda x: nn.Linear(3, 2)(x), "same device"),
    "an input left on the host": (lambda x: nn.Linear(3, 2).cuda()(x.cpu()), "same device"),
    "host positions": (lambda x: x.index_select(0, torch.arange(2)), "same device"),
    "adding into a host scalar": (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
    "indexing the host": (lambda x: torch.ones(9)[x.long()], "indices should be"),
    "numpy()": (lambda x: x[0].numpy(), "to numpy"),
    "np.asarray": (lambda x: np.asarray(x.T), "to numpy"),
    "multiplying by an array": (lambda x: x * np.ones(3), "to numpy"),
    "pinning": (lambda x: x.pin_memory(), "cannot pin"),
    "a host generator": (lambda x: x.normal_(generator=torch.Generator()), "for generator"),
    "a missing GPU": (lambda x: x.to("cuda:99"), "invalid device ordinal"),
}
WAITS = {
    "item": lambda x: x.sum().item(),
    "float": lambda x: float(x[0, 0]),
    "bool": lambda x: bool(x.any()),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "nonzero": lambda x: x.nonzero(),
    "where": lambda x: torch.where(x > 0),
    "mask": lambda x: x[x > 0],
    "host indices": lambda x: x[[1, 0]],
    "blocking upload": lambda x: torch.ones(3).pin_memory().to(x.device),
    "tensor from a list": lambda x: torch.tensor([1, 2], device=x.device),
    "blocking copy": lambda x: torch.empty(2, 3, pin_memory=True).copy_(x),
}


def on_gpu():
    return torch.arange(6.0, device="cuda").reshape(2, 3)


def without_waiting(x):
    pinned = torch.empty(2, 3, pin_memory=True)
    pinned.numpy()[:] = 2
    y = torch.from_numpy(pinned.numpy()[1:]).to("cuda", non_blocking=True) * x + torch.tensor(1.0)
    y[y > 9] = 0
    y = torch.where(y > 0, y, -1)[torch.arange(2, device="cuda")]
    return pinned.copy_(y, non_blocking=True)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, mode):
    run, message = FAULTS[fault]
    with mode(), pytest.raises((RuntimeError, TypeError), match=message):
        run(on_gpu())


@pytest.mark.gpu
def test_results_stay_on_the_device_and_leave_their_sources_alone():
    x, host = on_gpu(), torch.ones(3)
    results = [x.T, x.half(), x.max(1).indices, x.new_zeros(2), x.new_tensor([1]), copy.deepcopy(x)]
    results += [torch.ones_like(x), host.to(x), host.type_as(x), host.cuda().zero_()]
    results += [torch.as_tensor(host, device="cuda"), torch.as_tensor(x), x[torch.tensor([0])]]
    assert {each.device for each in results} == {torch.device("cuda:0")}
    assert not any(each.is_cuda for each in (host, x.cpu(), torch.ones_like(x, device="cpu")))
    assert host.tolist() == [1, 1, 1]


@pytest.mark.gpu
def test_training_gives_the_weights_that_the_cpu_gives():
    here = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    there = copy.deepcopy(here).cuda()
    for model, x in ((here, on_gpu().cpu()), (there, on_gpu())):
        optimiser = torch.optim.Adam(model.parameters(), 0.1)
        (gradient,) = torch.autograd.grad(model(x).sum(), model[0].weight)
        model(x).square().sum().backward()
        optimiser.step()
        assert gradient.device == model[0].weight.grad.device == x.device
    torch.testing.assert_close(there[0].weight.cpu(), here[0].weight)


@pytest.mark.gpu
def test_autocast_applies_only_to_its_own_device():
    x = on_gpu()
    with torch.autocast("cuda", torch.float16):
        product = x @ x.T
        assert product.dtype == torch.float16
        assert product.softmax(1).dtype == (x.cpu() @ x.cpu().T).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert (x @ x.T).dtype == torch.float32


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_is_counted_once_with_its_location(simulated_cuda, name):
    WAITS[name](on_gpu())
    (wait,) = simulated_cuda.waits
    assert wait.location == f"{__file__}:{WAITS[name].__code__.co_firstlineno}"


def test_queued_work_is_not_counted_as_waiting(simulated_cuda):
    assert without_waiting(on_gpu()).tolist() == [[1, 3, 5], [7, 9, -1]]
    assert simulated_cuda.waits == []
    torch.ones(3).to("cuda", non_blocking=True)  # Its memory is not pinned.
    torch.cuda.synchronize()
    torch.cuda.Event().synchronize()
    operations = [wait.operation for wait in simulated_cuda.waits]
    assert operations == ["upload", "synchronize", "synchronize"]


def test_each_thread_has_the_rules_and_its_own_current_gpu(simulated_cuda):
    simulated_cuda.gpu_count = 2
    with torch.cuda.device(1), ThreadPoolExecutor(1) as pool:
        first, second = pool.submit(on_gpu).result(), on_gpu()
        assert (first.device.index, second.device.index) == (0, 1)
        with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
            pool.submit(torch.add, first, second).result()
    assert torch.cuda.current_device() == 0


def test_a_full_gpu_cannot_load_a_model(simulated_cuda):
    simulated_cuda.gpu_count = 2
    simulated_cuda.set_free_memory(0, 0)
    with pytest.raises(torch.OutOfMemoryError):
        nn.Linear(3, 2).to("cuda:0")
    model = nn.Linear(3, 2).to("cuda:1")
    assert torch.cuda.mem_get_info(0)[0] == 0
    assert simulated_cuda.memory_used(model.weight.device) == 4 * (3 * 2 + 2)


def test_memory_is_held_until_the_last_view_is_deleted(simulated_cuda):
    simulated_cuda.set_free_memory(0, 1000)
    view = torch.zeros(200, device="cuda")[:150]
    assert torch.cuda.mem_get_info()[0] == 200
    with pytest.raises(torch.OutOfMemoryError):
        view + 1
    del view
    assert torch.cuda.mem_get_info()[0] == 1000


def test_nothing_is_left_behind_even_in_a_thread_that_lives_on():
    from transformers.utils import is_torch_cuda_available

    def state():
        patched = (dict(vars(torch.cuda)), torch.compile, threading.Thread.start)
        return patched, torch._C._len_torch_function_stack(), is_torch_cuda_available()

    before = state()
    with ThreadPoolExecutor(1) as pool:
        with SimulatedCuda():
            x = pool.submit(on_gpu).result()
            assert is_torch_cuda_available()
        assert pool.submit(lambda: x.device.type).result() == "cpu"
    assert state() == before
