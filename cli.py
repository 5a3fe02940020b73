"""Runs the `stream-store` command from a checkout: `python cli.py --help`."""

from stream_store.commands import app

if __name__ == "__main__":
    app(prog_name="stream-store")
