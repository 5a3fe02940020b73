"""From source files to feature sets. Needs the `pipeline` extra."""
