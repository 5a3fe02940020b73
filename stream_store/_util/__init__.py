"""General utilities that every layer may use. They know nothing of stores, streams or learners."""
