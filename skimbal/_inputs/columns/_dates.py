"""Dates and times of day that are written as text.

A text is cut into its date and its clock. There are few distinct dates, so each is parsed once.
"""

import contextlib
import datetime
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from dateutil import parser

DAY = 86_400
_EPOCH = datetime.datetime(1970, 1, 1)
_CLOCK = re.compile(
    r"(?:T|\bat |(?<=\d{4}):|(?<![\d:]))(?P<hour>\d{1,2})"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?=\s?[AaPp]\.?[Mm]\b))"
    r"(?:\s?(?P<half>[AaPp])\.?[Mm]\b\.?)?"
    r"(?:\s?(?P<zone>Z\b|[A-Z]{1,3}T\b|UTC))?"
    r"(?:\s?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?!\d))?"
)
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_THREE_NUMBERS = re.compile(r"(?:[A-Za-z]{3,9},? )?(\d{1,4})([-/. ]) ?(\d{1,2})\2 ?(\d{1,4})\.?")
_ISO_DATE, _ANY_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]"), "2000-01-01"
_YEAR = r"(?:19|20)\d\d"
# Dates in digits that have only one reading, with their formats.
_EVIDENT = {
    re.compile(rf"{_YEAR}\d{{4}}"): "%Y%m%d",
    re.compile(r"\d{4}-\d\d"): "%Y-%m",
    re.compile(rf"{_YEAR}/\d\d"): "%Y/%m",
    re.compile(rf"\d\d?/{_YEAR}"): "%m/%Y",
    re.compile(r"\d{4}年\d\d?月\d\d?日"): "%Y年%m月%d日",
}
# Clocks without colons: in ISO 8601's compact form, and with points after a date.
_BARE_CLOCK = re.compile(r"(?:(?<=\d{8})T|(?<=\d) (?=\d\d\.\d\d\.))(\d\d)\.?(\d\d)\.?(\d\d)")
_MONTH_NAME = re.compile(r"(?i)(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)")
# Hours east of UTC. Under any other abbreviation, the clock is read as it is written.
_ZONES = {
    "EDT": -4,
    "EST": -5,
    "CDT": -5,
    "CST": -6,
    "MDT": -6,
    "MST": -7,
    "PDT": -7,
    "PST": -8,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "AEST": 10,
    "AEDT": 11,
}
_ORDERS = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
_LONGEST = 60


class Stamp(NamedTuple):
    """A text, cut into its parts."""

    date: str
    #: Seconds since midnight, or of a duration; None if there is no clock.
    clock: float | None = None
    #: Seconds east of UTC; None if there is no zone.
    offset: float | None = None


def split_stamp(text: str) -> Stamp:
    """Take the clock and the zone out of a text. What is left may be a date."""
    if _ISO_DATE.match(text):  # the usual case, in which few distinct clocks follow the dates
        date, clock, offset = _split_after_any_date(text[len(_ANY_DATE) :])
        return Stamp(date.replace(_ANY_DATE, text[: len(_ANY_DATE)], 1), clock, offset)
    return _split(text)


@lru_cache(maxsize=2**12)
def _split_after_any_date(rest: str) -> Stamp:
    return _split(_ANY_DATE + rest)


def _split(text: str) -> Stamp:
    if duration := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = (float(part or 0) for part in duration.groups())
        return Stamp("", days * DAY + hours * 3600 + minutes * 60 + seconds)
    if len(text) > _LONGEST:
        return Stamp(text)
    text = _BARE_CLOCK.sub(r" \1:\2:\3", text)
    match = _CLOCK.search(text)
    if match is None:
        return Stamp(text)
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    if hour > 24 or minute > 59:
        return Stamp(text)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] in "Pp")
    clock = hour * 3600 + minute * 60 + float((match["second"] or "0").replace(",", "."))
    offset = None
    if match["sign"]:
        offset = int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60
        offset *= -1 if match["sign"] == "-" else 1
    elif match["zone"]:
        offset = _ZONES.get(match["zone"], 0) * 3600
    date = f"{text[: match.start()]} {text[match.end() :]}".strip(" ,:")
    return Stamp(date, clock, offset)


class _FixedCentury(parser.parserinfo):
    """Reads two-digit years as ``strptime`` does, whatever today's date is."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if year >= 100 or century_specified:
            return year
        return year + (1900 if year >= 69 else 2000)


_PARSER = parser.parser(_FixedCentury())


def parse_dates(dates: Iterable[str], order: str | None) -> dict[str, float]:
    """Return the seconds since 1970 of each distinct date, or NaN."""
    return {date: _parse_date(date, order) for date in dict.fromkeys(dates)}


def _parse_date(date: str, order: str | None) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        return (_to_datetime(date, order) - _EPOCH).total_seconds()
    return np.nan


def _to_datetime(date: str, order: str | None) -> datetime.datetime:
    if numbers := _THREE_NUMBERS.fullmatch(date):
        parts = numbers[1], numbers[3], numbers[4]
        order = "ymd" if len(parts[0]) == 4 else order or "dmy"
        year = "%Y" if len(parts[order.index("y")]) == 4 else "%y"
        pattern = " ".join({"d": "%d", "m": "%m", "y": year}[letter] for letter in order)
        return datetime.datetime.strptime(" ".join(parts), pattern)
    for shape, pattern in _EVIDENT.items():
        if shape.fullmatch(date):
            return datetime.datetime.strptime(date, pattern)
    digits = re.findall(r"\d+", date) if len(date) <= _LONGEST else []
    has_year = len(digits) == 2 or (len(digits) == 1 and re.fullmatch(_YEAR, digits[0]))
    if not has_year or not _MONTH_NAME.search(date):
        raise ValueError(f"{date!r} is no date.")
    return _PARSER.parse(date, default=_EPOCH, ignoretz=True)


def needs_order(date: str) -> bool:
    """Say whether a date is three numbers that do not start with a whole year."""
    numbers = _THREE_NUMBERS.fullmatch(date)
    return numbers is not None and len(numbers[1]) < 4


def are_versions(dates: list[str]) -> bool:
    """Say whether texts are like "4.2.10": dotted and unpadded, and never a month's last days."""
    dotted = [date for date in dates if re.fullmatch(r"\d\d?\.\d\d?\.\d\d?", date)]
    firsts = [int(date.partition(".")[0]) for date in dotted]
    unpadded = any(len(date) < len("dd.mm.yy") for date in dotted)
    return unpadded and len(dotted) > len(dates) / 2 and not {28, 29, 30} & set(firsts)


def rank_orders(dates: list[str]) -> list[str]:
    """Return the order of day, month and year that reads the most dates, and then its rivals.

    A rival reads as many dates differently, or reads a good many that the best cannot.
    """
    read = {order: np.array([*parse_dates(dates, order).values()]) for order in _ORDERS}
    known = {order: ~np.isnan(seconds) for order, seconds in read.items()}
    best = max(_ORDERS, key=lambda order: known[order].sum())
    rivals = []
    for order in _ORDERS:
        if order == best or not known[order].any():
            continue
        ties = known[order].sum() == known[best].sum()
        if order == "ymd" and _span(read[order]) > _span(read[best]):
            continue  # it takes the days for years, and so scatters the dates over decades
        differs = not np.array_equal(read[order], read[best], equal_nan=True)
        if (ties and differs) or (known[order] & ~known[best]).mean() > 0.02:
            rivals.append(order)
    return [best, *rivals]


def ambiguity_error(name: object, dates: list[str], orders: list[str]) -> ValueError:
    """Return the error for dates that can be read in several orders."""
    first, second = (parse_dates(dates, order) for order in orders[:2])
    example = next(date for date in dates if first[date] != second[date])
    choices = " or ".join(words for order, words in _ORDERS.items() if order in orders)
    return ValueError(
        f"Column {name!r} has dates such as {example!r}, which could be {choices}. Convert it "
        "with pandas.to_datetime and a format; or, if they are no dates, fit with "
        f"column_types={{{name!r}: 'category'}}."
    )


def _span(seconds: np.ndarray) -> float:
    return float(np.nanmax(seconds) - np.nanmin(seconds))
