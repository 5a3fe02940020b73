"""One run: the loop that trains a learner on a stream, and the metrics that it measures."""
