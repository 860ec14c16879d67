"""Times, rates and percentages as people type them. Times and rates are read into exact fractions."""

import re
from fractions import Fraction

from labelfactory.core.errors import InputError

_NUMBER = r"\d{1,12}(?:\.\d{0,20})?|\.\d{1,20}"
_CLOCK = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:\.\d{1,20})?)")
_UNITS = re.compile(rf"(?:({_NUMBER})h)?(?:({_NUMBER})m(?:in)?)?(?:({_NUMBER})(?:s|sec)?)?")
_RATE = re.compile(rf"({_NUMBER})(?:/([1-9]\d{{0,11}}))?")


def parse_time(text: str) -> Fraction:
    """Read `83.5`, `83,5`, `1:23.5`, `0:01:23.5` or `1m23.5s` as seconds."""
    plain = _with_decimal_point(text)
    if re.fullmatch(rf"(?:{_NUMBER})e(?:-\d\d?|\+?0?\d)", plain):  # As a spreadsheet's scientific format saves it.
        return Fraction(plain)
    match = _CLOCK.fullmatch(plain) or _UNITS.fullmatch(plain)
    if not plain or not match:
        raise InputError(f"'{text}' is not a time. Write seconds (83.5), a clock time (1:23.5) or units (1m23.5s).")
    hours, minutes, seconds = (Fraction(part or 0) for part in match.groups())
    return hours * 3600 + minutes * 60 + seconds


def parse_rate(text: str) -> Fraction:
    """Read `2`, `0.5`, `0,5` or `30000/1001` as frames a second."""
    match = _RATE.fullmatch(_with_decimal_point(text))
    if not match or not Fraction(match[1]):
        raise InputError(f"'{text}' is not a frame rate. Write a number above 0, such as 2, 0.5 or 30000/1001.")
    return Fraction(match[1]) / int(match[2] or 1)


def share_of_percent(option: str, typed: str, low: float, high: float) -> float:
    """Read `12`, `12%` or `0.12`. A bare number below 1, or below `low`, is a share."""
    try:
        number = float(typed.replace(",", ".").strip().removesuffix("%"))
    except ValueError:
        number = -1
    percent = 100 * number if "%" not in typed and number < max(low, 1) else number
    if not low <= percent <= high:
        raise InputError(f"{option} is a percentage from {low:g} to {high:g}, not '{typed}'.")
    return round(percent / 100, 8)


def _with_decimal_point(text: str) -> str:
    plain = text.strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}s?", plain):
        raise InputError(
            f"'{text}' could have a decimal comma or a thousands comma. Write it with a point, or no comma."
        )
    return re.sub(r"(?<=[a-z]) +| +(?=[a-z])", "", plain).replace(",", ".")
