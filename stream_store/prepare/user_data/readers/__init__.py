"""Readers for each file format. They follow a plan, and never guess."""
