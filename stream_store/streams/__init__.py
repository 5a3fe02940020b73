"""Task streams. A stream is a small description from which every batch can be computed.

A `Recipe` selects a `Scenario`, which divides each feature set into parts and makes a `Schedule`.
The schedule maps a task's number to its rows and its `Transform`. `Timeline` lays the tasks end to
end, `RowOrder` maps a position to a row, and `Batching` divides that one order among ranks. None of
these depends on what was read before, which is why a stream can resume anywhere.

The shards are mapped side by side into one array, so a batch costs one `take` for the rows and one
for the columns. Rows that come from a URL, or are scattered, are copied together one window at a
time. A `Transform` gives an `Operation`, whose `apply` serves both numpy and torch. `a.then(b)`
composes two transforms, and merges neighbouring gathers into one.
"""
