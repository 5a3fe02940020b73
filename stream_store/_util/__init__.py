"""Plumbing that every layer may use. Nothing here knows of stores, streams or learners."""
