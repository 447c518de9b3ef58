"""Histogram buckets: exact below 32, then sixteen to each doubling, so none is wider than 6.25%."""


def lower_bound(bucket: int) -> int | None:
    """The smallest value in a bucket; None for the negative number that stands for no bucket."""
    if bucket < 32:
        return bucket if bucket >= 0 else None
    return (bucket % 16 + 16) << (bucket // 16 - 1)
