"""Task streams. A stream is a small description from which every batch can be computed."""
