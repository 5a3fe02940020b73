"""Builds feature sets from source files. This package needs the `pipeline` extra.

`extraction` opens the dataset, checks the encoder, and divides the rows that must be encoded into
groups of shards. An `Encoder` has two halves. Its `prepare` holds no weights, and runs in a
`WorkerPool`. Its `submit` queues the model's work on the device. A `DeviceLoop` joins the two for
one device, in a thread or in a Ray actor. Groups depend only on the rows' positions, so a resumed
build has the same batches as an uninterrupted one.
"""
