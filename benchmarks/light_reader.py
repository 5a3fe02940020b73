"""Reproduces the Banking77 table of the closed-form learners from an empty environment and a URL.

    stream-store extract banking77 --encoder minilm --root STORE
    python benchmarks/light_reader.py STORE

It shares the table, serves it on loopback, and runs the reader's two commands: `pip install`
and `compare --from`. It needs Linux, and exits with 1 if a target is missed.
"""

import contextlib
import functools
import json
import os
import resource
import subprocess
import threading
import venv
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from generated_features import add_blobs
from harness import REPOSITORY, Parser, timed
from projects import run_command

from stream_store import Store

LEARNERS = ("ncm", "slda(shrinkage=0.0001,0.001,0.01,0.1)", "fecam", "klda", "ranpac")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(QuietHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def share_table(bench):
    """Does the author's part, and returns the shared folder and the seconds that `compare` took."""
    root, paper, shared = bench.arguments.store, bench.folder / "paper", bench.folder / "shared"
    stream = ["Banking77=banking77-inc11", "--seeds", bench.arguments.seeds]
    if bench.tiny:
        root = bench.folder / "data"
        add_blobs(Store(root), "banking77-minilm", 22, 5, 2, 8, 1)
    learners = [f"--learner={name}" for name in bench.pick(LEARNERS, tiny=LEARNERS[:1])]
    places = ["--root", root, "--folder", bench.folder / "runs", "--output", paper]
    seconds, _ = timed(run_command, bench, "compare", *stream, *learners, "--test-every=0", *places)
    run_command(bench, "share", paper, shared, "--root", root)
    return shared, seconds


def child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def as_new_reader(bench, url):
    """Installs the `light` extra in a new environment, runs it, and returns the comparison."""
    folder, cpu_before = bench.folder / "environment", child_cpu_seconds()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["XDG_CACHE_HOME"] = str(bench.folder / "cache")
    run = functools.partial(subprocess.check_output, cwd=bench.folder, env=variables)
    creating, _ = timed(venv.create, folder, with_pip=True)
    install = [folder / "bin/pip", "install", "--no-cache-dir", f"{REPOSITORY}[light]"]
    installing, _ = timed(run, install)
    compare = [folder / "bin/stream-store", "compare", "--from", url, "--json"]
    comparing, printed = timed(run, compare)
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    seconds, cpu = creating + installing + comparing, child_cpu_seconds() - cpu_before
    bench.record(install_seconds=creating + installing, compare_seconds=comparing, cpu_seconds=cpu)
    bench.name_values(seconds=seconds, megabytes=megabytes)
    bench.target("installed, 600 MB", megabytes, "<", 600, f"{megabytes:.0f} MB")
    text = f"{seconds:.0f} s, of which comparing {comparing:.0f} s; {cpu:.0f} s of CPU time"
    bench.target("from nothing to the table, 180 s", seconds, "<", 180, text)
    has_torch = any(folder.glob("lib/*/site-packages/torch"))
    bench.target("torch is installed", has_torch, "==", False, str(has_torch))
    return json.loads(printed), comparing


def reader(bench):
    shared, author_seconds = share_table(bench)
    if bench.tiny:  # It installs nothing, and so uses this environment.
        seconds, printed = timed(run_command, bench, "compare", "--from", shared, "--json")
        found = json.loads(printed)
    else:
        with serving(shared) as url:
            found, seconds = as_new_reader(bench, url)
    print(f"the reader's time for `compare` over the author's: {seconds / author_seconds:.2f}")
    checks = found["checks"]
    matching = sum(each["status"] == "matches" for each in checks)
    largest = max(each["difference"] or 0 for each in checks)
    bench.record(author_seconds=author_seconds, reader_seconds=seconds, largest_difference=largest)
    bench.name_values(matching=matching, scores=len(checks))
    text = f"{matching} of {len(checks)}; the largest difference is {largest:.2g}"
    bench.target("scores that match", matching, "==", len(checks), text)


def main(argv=None):
    parser = Parser(__file__, __doc__, [reader], {"store": "A store with banking77-minilm."})
    parser.add_sized("--seeds", "0-2", tiny="0")
    parser.run(argv)


if __name__ == "__main__":
    main()
