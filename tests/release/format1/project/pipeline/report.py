"""Writes one page on the chosen streams and their runs."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.report)
