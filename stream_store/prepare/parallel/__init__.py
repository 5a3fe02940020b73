"""Runs the CPU's part of extraction, such as decoding and tokenising, in several processes."""
