"""Dropout as a hash, so that backward can draw it again.

With mix the 32-bit finaliser, query row i keeps its j-th weight in head h when the top 24 bits of
mix(mix(mix(i ^ seed[0]) + h) ^ (j * STEP + seed[1])) reach the threshold.
"""

STEP = 0x61C88647


def threshold_and_gain(dropout_p: float) -> tuple[int, float]:
    return round(dropout_p * 2**24), 1 / (1 - dropout_p) if dropout_p < 1 else 0.0
