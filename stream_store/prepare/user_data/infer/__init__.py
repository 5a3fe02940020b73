"""Infers a `ReadPlan` from the user's files and options. No other part of the package guesses.

Where the structure of the data cannot decide, the plan records a guess, with the flag for each
reading. Where even a guess would be unsafe, an error names the flag that is needed.
"""
