"""Hashes the source or encoder of your own behind one feature set."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.hash_code)
