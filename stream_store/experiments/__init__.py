"""Many runs: seeds, grid searches and comparisons, the executors for them, and stored results.

An `Experiment` is plain data: one method on some seeds of one stream. `tune` scores the points of
grids on validation rows, and `run_seeds` runs the seeds. Both pass their jobs to an executor.

`tune` stores its scores in `trials/`, and `run_seeds` stores its runs in `runs/`. `evaluate` is
`run_seeds` with the serial executor. `compare` and the DVC stage call `tune` and then `run_seeds`,
in this process, in worker processes or on Ray.
"""
