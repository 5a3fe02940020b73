"""Encodes one dataset into one feature set."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.extract)
