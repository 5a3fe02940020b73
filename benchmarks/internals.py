"""The parts of the package that several benchmarks need, but that are not public."""


def load_encoder(kind, content, device="cpu", compiled=False, **options):
    """Returns an encoder with its model in memory. `content` is "images", "texts" or "audio"."""
    # Internal: the public API cannot load or run a model apart from a whole build.
    from stream_store.prepare.encoders import encoder_settings
    from stream_store.prepare.encoders.base import Target

    return encoder_settings({"kind": kind, **options}, kind).load(Target(content, device, compiled))


def replayed_f1_scores(detector, recordings):
    """Returns a trained detector's F1 on each recording of statistics."""
    # Internal: `evaluate` would train the learner again for every detector.
    from stream_store.experiments.heuristics import replayed_f1

    return [replayed_f1(detector, [recording]) for recording in recordings]
