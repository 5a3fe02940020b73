"""Finds or downloads one dataset's files, and checks their checksums."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.download)
