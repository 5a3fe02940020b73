"""Task streams: small descriptions from which every batch follows."""
