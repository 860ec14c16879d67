"""Small help with sentences."""


def counted(count: int, noun: str) -> str:
    """Such as '1 box' or '2,000 boxes'."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("x") else "s")
