"""Validates params.yaml and lists the stages that the chosen streams need."""

from stream_store import stages

if __name__ == "__main__":
    stages.run(stages.plan)
