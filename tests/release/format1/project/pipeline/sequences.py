"""Writes a lock file for each chosen stream and seed."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.sequences)
