"""Runs the stages that `plan` has just added, which this `dvc repro` did not start with."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.catch_up)
