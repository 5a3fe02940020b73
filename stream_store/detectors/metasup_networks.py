"""Two classifiers of a window of statistics. Both return the logit that a task has just begun.

The attribute names are the keys of the weights in saved detector files, so they must not change.
"""

import torch
from torch import Tensor, nn

from stream_store._util.seeded_torch import Dropout

ATTENTION_HEADS = 4


class Transformer(nn.Module):
    """An embedding, positions, one layer of self-attention and a head on the last position."""

    def __init__(self, width: int, hidden: int, window: int, dropout: Dropout) -> None:
        super().__init__()
        self.embedding = nn.Linear(width, hidden)
        self.positions = nn.Parameter(0.1 * torch.randn(window, hidden))
        self.attention = nn.MultiheadAttention(hidden, ATTENTION_HEADS, batch_first=True)
        self.head = nn.Sequential(nn.ReLU(), dropout, nn.Linear(hidden, 1))

    def forward(self, windows: Tensor) -> Tensor:
        """Returns one logit for each window in a tensor of (windows, batches, width)."""
        tokens = torch.relu(self.embedding(windows) + self.positions)
        last = tokens[:, -1:]  # The head reads only the output of the last position.
        attended, _ = self.attention(last, tokens, tokens, need_weights=False)
        return self.head(last + attended).flatten()


class LSTM(nn.Module):
    """One LSTM layer, and a head on its last output."""

    def __init__(self, width: int, hidden: int, dropout: Dropout) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, hidden, batch_first=True)
        self.head = nn.Sequential(dropout, nn.Linear(hidden, 1))

    def forward(self, windows: Tensor) -> Tensor:
        """Returns one logit for each window in a tensor of (windows, batches, width)."""
        return self.head(self.lstm(windows)[0][:, -1]).flatten()
