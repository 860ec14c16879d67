"""Telling that memory has run out. Every command reads this, so it does without torch."""


def is_out_of_memory(error: Exception) -> bool:
    # MPS and the CPU allocator raise a plain RuntimeError.
    said = f"{type(error).__name__} {error}".lower()
    return isinstance(error, MemoryError) or any(
        sign in said for sign in ("outofmemoryerror", "out of memory", "allocate memory")
    )
