"""Transforms of a task's features, one in each module. `Transform.then` composes them."""
