"""Spreads the host's share of extraction, such as decoding and tokenising, over processes."""
