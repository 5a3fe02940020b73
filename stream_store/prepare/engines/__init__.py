"""Engines decide where shards are made: in this process, or on a Ray cluster."""

from stream_store.prepare.engines.base import Engine, ExtractionJob


def start_engine(job: ExtractionJob) -> Engine:
    """Starts and returns the engine that the job's settings name."""
    if job.execution.engine == "ray":
        from stream_store.prepare.engines.on_ray import RayEngine

        return RayEngine(job)
    from stream_store.prepare.engines.local import LocalEngine

    return LocalEngine(job)
