"""Feature sets on disk: layout, manifest, reader and writer."""
