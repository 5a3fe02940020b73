"""Trains the small network behind one `convnet` feature set."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.train)
