"""Starts worker processes that use a fixed number of threads and end with their parent."""

import os
import signal
import threading
import time
from typing import Any

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",  # numpy on macOS
    "RAYON_NUM_THREADS",  # Hugging Face's tokenizers
)
_SECONDS_BETWEEN_CHECKS = 0.5


def start_process_pool(processes: int, threads: int) -> Any:
    """Returns a loky executor. Its processes start when it gets its first task.

    Unlike `multiprocessing`, loky neither forks nor runs the user's script again, so it is safe
    after CUDA has started and needs no `if __name__ == "__main__"` guard.

    Args:
        processes: The number of worker processes.
        threads: The number of threads that numerical libraries may use in each process.
    """
    import loky

    environment = dict.fromkeys(_THREAD_VARIABLES, str(threads))
    # loky restarts a worker whose memory has grown, which importing torch would trigger.
    environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
    return loky.ProcessPoolExecutor(
        processes, initializer=_set_up_worker, initargs=(os.getpid(),), env=environment
    )


def _set_up_worker(parent_id: int) -> None:
    """Leaves Ctrl-C to the parent, and starts watching the parent."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # A killed process would leak the default semaphore.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """Ends this process when its parent has ended, even if the parent was killed."""
    import psutil

    try:
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_SECONDS_BETWEEN_CHECKS)
    except psutil.NoSuchProcess:
        pass
    os._exit(1)
