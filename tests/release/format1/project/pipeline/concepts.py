"""Maps classes to concepts, for each table that a chosen stream uses."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.concepts)
