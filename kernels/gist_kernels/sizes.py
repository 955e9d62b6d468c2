"""Integer helpers for tile sizes."""


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def ceil_div(value: int, divisor: int) -> int:
    return (value + divisor - 1) // divisor
