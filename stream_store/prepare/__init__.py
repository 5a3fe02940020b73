"""Builds feature sets from source files. This package needs the `pipeline` extra."""
