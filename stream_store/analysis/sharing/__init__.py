"""Writes everything behind a table as a static folder, and runs its comparison again."""
