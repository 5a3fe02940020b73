"""The one loop that knows the truth, and all that is measured with it."""
