"""Columns of dates, times of day and durations, in any container, as seconds."""

import datetime
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from skimbal._inputs._numbers import Column, Distinct

DAY = 86_400
_TYPES = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    pd.Period,
    np.datetime64,
    np.timedelta64,
)
_ISO = r"\d{4}-\d\d(?:-\d\d|$)"
_CLOCK = r"(?:-?\d+ days?,? \+?)?\d+:\d\d(?::\d\d(?:\.\d+)?)?$"
_DATE = (
    r"\d{1,4}[-/. ](?:\d{1,2}|[^\W\d]{3,9})[-/. ]\d{2,4}(?:\D|$)|[^\W\d]{3,9}\.? \d{1,2},? \d{4}"
)
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_WORDS = {
    "naive": "times without a time zone",
    "aware": "times with a time zone",
    "duration": "durations",
}


@dataclass
class Time(Column):
    """Seconds since 1970, in UTC if the times have a zone; or seconds of a duration."""

    kind = "time"

    #: "naive", "aware" or "duration"; a time of day is the duration since midnight.
    scale: str
    #: How text is written.
    pattern: str | None
    #: The cycles whose phases are further features, in seconds.
    periods: list[int]

    @classmethod
    def accept(cls, column: pd.Series, distinct: Distinct | None, extras: bool) -> Self | None:
        if distinct is not None and not holds_times(distinct.values):
            written = distinct.written()
            alike = written[written.str.match(f"{_ISO}|{_CLOCK}|{_DATE}")]
            if not len(alike) or distinct.share(alike, of=written) < 0.9:
                return None
            if _parse_text(alike, None, distinct.name)[0].notna().mean() < 0.9:
                return None
        with warnings.catch_warnings(action="ignore"):  # stray words are named when they are parsed
            values, scale, pattern = read_seconds(column, None)
        span = np.nanmax(values, initial=-np.inf) - np.nanmin(values, initial=np.inf)
        cycles = [p for p in (DAY, 7 * DAY) if extras and scale != "duration" and span > 3 * p]
        return cls(scale or "naive", pattern, cycles)

    @property
    def width(self) -> int:
        return len(self.periods)

    def parse(self, column: pd.Series) -> NDArray:
        values, scale, _ = read_seconds(column, self.pattern)
        if scale not in (None, self.scale):
            raise ValueError(
                f"Column {column.name!r} held {_WORDS[self.scale]} in training; now it has "
                f"{_WORDS[scale]}."
            )
        return values

    def derive(self, column: pd.Series, parsed: NDArray) -> NDArray:
        return parsed[:, None] % np.array(self.periods)


def holds_times(column: pd.Series) -> bool:
    """Say whether a column has a type for times, or starts with an object of one."""
    if column.dtype.kind != "O":
        return column.dtype.kind in "mM"
    return any(isinstance(value, _TYPES) for value in column.dropna()[:1])


def read_seconds(column: pd.Series, pattern: str | None) -> tuple[NDArray, str | None, str | None]:
    """Return seconds, their scale unless all are missing, and the pattern that text had."""
    if column.isna().all():
        return np.full(len(column), np.nan), None, None
    if column.dtype.kind in "mM":
        zoned = "aware" if getattr(column.dtype, "tz", None) else "naive"
        return _seconds(column).to_numpy(), "duration" if column.dtype.kind == "m" else zoned, None
    if column.dtype.kind != "O":
        raise ValueError(f"Column {column.name!r} held times in training; now it has numbers.")
    distinct = Distinct.of(column)
    distinct.values = distinct.values.map(lambda v: v.start_time if isinstance(v, pd.Period) else v)
    seconds, scale, pattern = _parse_text(distinct.written(), pattern, distinct.name)
    return distinct.expand(seconds, "times"), scale, pattern


def _parse_text(
    text: pd.Series, pattern: str | None, name: str
) -> tuple[pd.Series, str | None, str | None]:
    if text.str.match(_CLOCK).mean() > 0.5:
        whole = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        return _seconds(pd.to_timedelta(whole, errors="coerce")), "duration", None
    if text.str.match(_ISO).mean() > 0.5 or not text.str.match(_DATE).any():
        pattern = None
    else:
        pattern = pattern or _guess_pattern(text[text.str.match(_DATE)], name)
    seconds = _seconds(pd.to_datetime(text, format=pattern or "ISO8601", utc=True, errors="coerce"))
    zoned = set(text[seconds.notna()].str.contains(_ZONE))
    if len(zoned) > 1:
        raise ValueError(f"Column {name} mixes times with and without a time zone.")
    return seconds, ("aware" if zoned.pop() else "naive") if zoned else None, pattern


def _guess_pattern(text: pd.Series, name: str) -> str | None:
    """Return the pattern that reads the most dates, unless another reads as many differently."""
    with warnings.catch_warnings(action="ignore"):  # pandas warns when it cannot follow dayfirst
        guesses = {guess_datetime_format(t, first) for t in text[:8] for first in (False, True)}
    guesses = {guess for guess in guesses if guess and not guess.startswith(("%Y/%d", "%Y.%d"))}
    if short := text.str.extract(r"^\d{1,2}([-/.])\d{1,2}\1\d\d$")[0].dropna()[:1].tolist():
        guesses |= {short[0].join(order) for order in (("%d", "%m", "%y"), ("%m", "%d", "%y"))}
    read = {g: pd.to_datetime(text, format=g, utc=True, errors="coerce") for g in sorted(guesses)}
    best = max(read, key=lambda guess: read[guess].count(), default=None)
    for other in read.values():
        if other.count() == read[best].count() and not other.equals(read[best]):
            raise ValueError(
                f"Column {name} has dates such as {text[other != read[best]].iloc[0]!r}, which "
                "could be day-first or month-first. Convert it with pandas.to_datetime."
            )
    return best


def _seconds(times: pd.Series) -> pd.Series:
    if times.dtype.kind == "M":
        times = times - pd.Timestamp("1970-01-01", tz="UTC" if times.dt.tz else None).as_unit("s")
    return times.dt.total_seconds().astype(float)
