"""Takes the checksum of one dataset of your own."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.scan)
