"""Looks at streams and their runs: the audit, learning-gaps and the report."""
