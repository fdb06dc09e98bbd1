"""What a config may ask for. Each limit is far above real use, and stops a slip from hanging."""

FILE_BYTES = 4 * 2**20
"""About 20,000 cases written out one by one."""

VALUES = 1_000_000
"""In one file, each alias counted at its full size. A file of `FILE_BYTES` holds about as many."""

NESTING = 32
"""A config needs 6 levels."""

INCLUDE_DEPTH = 16

CASES = 20_000
"""After `params` and `dtypes`. At a second each, five hours."""

CELLS = 200_000

RANK = 32
"""Twice the rank of the largest tensor-network case."""

THREADS = 4096

TIMEOUT_SECONDS = 7 * 24 * 3600

INTEGER = 2**62
"""Sizes, strides and byte counts must leave room in the 64-bit integers of tensor libraries."""

EXPRESSION_CHARACTERS = 200

RANDOM_BYTES = (500, 10**12)
"""The smallest leaves room for three c128 operands with two axes each."""
