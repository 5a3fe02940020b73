"""Runs the learners listed under `experiments`, for `dvc metrics` and `dvc plots`."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.experiments)
