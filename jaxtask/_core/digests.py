"""Digests of arrays and bytes. Runs store them, so they must never change."""

import hashlib

import numpy as np


def digest(*arrays: np.ndarray) -> str:
    """A short digest of the arrays' shapes and contents."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(str(array.shape).encode())
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()[:16]


def digest_bytes(content: bytes) -> str:
    """A short digest of bytes, such as a file's content."""
    return digest(np.frombuffer(content, np.uint8))
