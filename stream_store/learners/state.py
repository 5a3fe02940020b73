"""Gives an object's learnt values as a dict, so that they can be saved and restored."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

State = dict[str, Any]  # Its values are arrays, numbers, texts, and lists and dicts of those.


class Stateful:
    """An object whose state is the attributes that `state_attributes` lists.

    The keys of the state are those names without a leading underscore. Saved classifiers contain
    the keys, so they must not change.
    """

    state_attributes: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        """Returns everything that has been learnt. The arrays are not copied."""
        values = {name.lstrip("_"): getattr(self, name) for name in self.state_attributes}
        return {k: v.state_dict() if isinstance(v, Stateful) else v for k, v in values.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replaces everything that has been learnt by a copy of another object's state.

        Args:
            state: The result of `state_dict` for an object with the same constructor arguments.
        """
        for name in self.state_attributes:
            current, value = getattr(self, name, None), state[name.lstrip("_")]
            if isinstance(current, Stateful):
                current.load_state_dict(value)
            elif isinstance(current, np.ndarray) and np.isfortran(current):
                setattr(self, name, np.array(value, order="F"))
            else:
                setattr(self, name, value.copy() if isinstance(value, np.ndarray | list) else value)
