"""One run: the loop that trains a learner on a stream, and the metrics that it measures.

`loop` calls three hooks on a few `Tracker` objects, which test the learner and record a detector's
alarms. A new run option is a field in `options`, and a new score is a line in `scores`. The class
attributes that say how a learner is run are read only by `learners.tags`.
"""
