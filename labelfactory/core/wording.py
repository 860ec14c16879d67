"""Small help with sentences."""


def counted(count: int, noun: str) -> str:
    """Such as '1 box' or '2,000 boxes'."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("x", "ch")) else "s")


def duration(seconds: float) -> str:
    """Roughly, such as '2 minutes' or '5 hours'."""
    minutes = max(1, round(seconds / 60))
    return counted(minutes, "minute") if minutes < 100 else counted(round(minutes / 60), "hour")
