"""Many runs: seeds, grid searches and comparisons, the executors for them, and stored results.

An `Experiment` is plain data: one method on some seeds of one stream. `tune` scores the points of
grids on validation rows, and `run_seeds` runs the seeds. Both pass their jobs to an executor.
"""
