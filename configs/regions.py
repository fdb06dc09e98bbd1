"""The functions that regions.yaml times, written as models write them."""

import torch
import torch.nn.functional as F


def message_passing(features, source, destination, weight):
    """A graph layer: each node sums its neighbours' features, weighted by edge."""
    messages = features[source] * weight
    return torch.zeros_like(features).index_add_(0, destination, messages)


def expert_combine(hidden, answers, token, routing_weight):
    """A mixture of experts: one expert's answers, weighted, are added to their tokens."""
    hidden.index_add_(0, token, answers * routing_weight.unsqueeze(-1))
    return hidden


def scaled_embedding(table, tokens):
    """A transformer's input: embeddings times the square root of their width."""
    return F.embedding(tokens, table) * table.shape[1] ** 0.5


def rope_kv_write(cache, keys, rotations, positions):
    """Keys (batch, sequence, heads, width) are rotated by position, then written to the cache."""
    pairs = torch.view_as_complex(keys.reshape(*keys.shape[:-1], -1, 2))
    turns = torch.view_as_complex(rotations)[positions]
    rotated = torch.view_as_real(pairs * turns[:, None]).flatten(-2)
    cache[:, :, positions] = rotated.transpose(1, 2)
    return cache
