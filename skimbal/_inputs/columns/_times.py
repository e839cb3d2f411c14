"""Dates, times of day and durations, as seconds and as places in the day, week, month and year."""

import datetime
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skimbal._inputs.columns._dates import (
    DAY,
    ambiguity_error,
    are_versions,
    needs_order,
    parse_dates,
    rank_orders,
    split_stamp,
)
from skimbal._inputs.columns._reading import Reading
from skimbal._inputs.columns._values import Values

#: The cycles of fixed length, in seconds.
PERIODS = {"day": DAY, "week": 7 * DAY}
#: The calendar repeats after 400 years.
CALENDAR_DAYS = 146_097
# How many days the data must span for each cycle to be told from a trend.
_SHORTEST_SPANS = {"day": 3, "week": 21, "month": 182, "year": 700}
_TYPES = (
    *(datetime.date, datetime.time, datetime.timedelta),
    *(pd.Period, np.datetime64, np.timedelta64),
)
_SCALES = {
    "naive": "times without a time zone",
    "aware": "times with a time zone",
    "duration": "durations",
}
_N_PROBED = 200


class _Instants(NamedTuple):
    seconds: NDArray
    #: Seconds east of UTC.
    offsets: NDArray
    #: A key of ``_SCALES``; None if nothing shows which.
    scale: str | None


@dataclass
class Time(Reading):
    """Seconds since 1970, in UTC if the times have a zone; or seconds of a duration."""

    kind = "time"

    #: "naive", "aware" or "duration"; a time of day is the duration since midnight.
    scale: str
    #: Where day, month and year stand in a date such as 03/04/21; None if training had none.
    order: str | None = None
    #: The cycles whose phases are further values: "day", "week", "month" and "year".
    cycles: list[str] = field(default_factory=list)
    #: Whose clock the cycles follow: a zone's name, "own" for each value's offset, or None for UTC.
    zone: str | None = None

    @classmethod
    def of(cls, values: Values, with_cycles: bool) -> Self:
        """Return the reading of a column of times, or refuse one whose dates are ambiguous."""
        order = _find_order(values)
        seconds, offsets, scale = _instants(values, order)
        time = cls(scale or "naive", order)
        known = ~np.isnan(seconds)
        if not with_cycles or scale == "duration" or not known.any():
            return time
        # A few stand-ins, such as the year 9999, must not make the span look long.
        first, last = np.quantile(seconds[known], [0.02, 0.98], method="nearest")
        seconds, offsets = seconds[known], offsets[known]
        if last - first > _SHORTEST_SPANS["day"] * DAY and scale == "aware":
            time.zone = _choose_clock(values, seconds, offsets)
        local = seconds + offsets if time.zone else seconds
        for cycle, days in _SHORTEST_SPANS.items():
            if last - first > days * DAY and np.ptp(_phase(cycle, local)) > 0:
                time.cycles.append(cycle)
        return time

    @property
    def n_values(self) -> int:
        return 1 + len(self.cycles)

    def read(self, values: Values) -> NDArray:
        seconds, offsets, scale = _instants(values, self.order or _find_order(values))
        if scale not in (None, self.scale):
            raise ValueError(
                f"Column {values.name!r} held {_SCALES[self.scale]} in training; now it has "
                f"{_SCALES[scale]}."
            )
        if self.zone != "own":
            offsets = utc_offsets(seconds, self.zone) if self.zone else np.zeros(len(seconds))
        local = seconds + offsets
        return np.stack([seconds, *(_phase(cycle, local) for cycle in self.cycles)], axis=1)

    def describe(self) -> str:
        notes = ["durations"] if self.scale == "duration" else []
        if self.order:
            notes.append(f"written {'/'.join(self.order)}")
        if self.cycles:
            notes.append(f"cycles: {', '.join(self.cycles)}")
        if self.zone:
            notes.append("each row's own clock" if self.zone == "own" else f"clock of {self.zone}")
        return "; ".join(notes)


def holds_times(column: pd.Series) -> bool:
    """Say whether a column has a type for times, or starts with an object of one."""
    if column.dtype.kind != "O":
        return column.dtype.kind in "mM"
    return any(isinstance(value, _TYPES) for value in column.dropna()[:1])


def looks_like_times(values: Values, among: NDArray) -> bool:
    """Say whether nearly all of some values are dates or clocks, in any order of day and month."""
    if holds_times(values.distinct):
        return True
    texts = np.sort(values.stripped[among & values.written])
    stamps = [split_stamp(text) for text in texts[:: 1 + len(texts) // _N_PROBED]]
    dates = [stamp.date for stamp in stamps if stamp.date]
    if not stamps or are_versions(dates):
        return False
    readings = [parse_dates(dates, order) for order in ("dmy", "mdy", "ymd")]
    n_unread = sum(all(np.isnan(reading[date]) for reading in readings) for date in dates)
    return n_unread <= 0.1 * len(stamps)


def seconds_of(values: Values) -> NDArray:
    """Return the seconds of times of any scale."""
    return _instants(values, None).seconds


@cache
def calendar(cycle: str) -> NDArray:
    """Return the place in its "month" or "year" of each day of the 400 years from 1970 on."""
    days = np.arange(CALENDAR_DAYS).astype("M8[D]")
    months = days.astype("M8[M]")
    day_of_month = (days - months).astype(np.int16)
    if cycle == "month":
        return day_of_month
    return (31 * (months.astype(np.int64) % 12) + day_of_month).astype(np.int16)


def utc_offsets(seconds: NDArray, zone: str) -> NDArray:
    """Return a zone's offset at some instants; before 1970 and after 2100, as it was then."""
    within = np.floor(np.nan_to_num(seconds)).clip(0, 130 * 365 * DAY).astype("M8[s]")
    local = pd.DatetimeIndex(within, tz="UTC").tz_convert(zone).tz_localize(None)
    return (local.to_numpy() - within) / np.timedelta64(1, "s")


def _phase(cycle: str, local: NDArray) -> NDArray:
    if cycle in PERIODS:
        return local % PERIODS[cycle]
    days = (np.nan_to_num(local) // DAY).astype(np.int64) % CALENDAR_DAYS
    return np.where(np.isnan(local), np.nan, calendar(cycle)[days])


def _choose_clock(values: Values, seconds: NDArray, offsets: NDArray) -> str | None:
    """Return a ``Time.zone``. UTC serves for mere dates, and where one offset shifts all phases."""
    if not np.ptp(seconds % DAY):
        return None
    zone = getattr(values.distinct.dtype, "tz", None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    if name is None:
        return "own" if np.ptp(offsets) else None
    in_half_a_year = utc_offsets(seconds + 182 * DAY, name)
    return name if np.ptp(np.r_[offsets, in_half_a_year]) else None


def _find_order(values: Values) -> str | None:
    if values.distinct.dtype.kind != "O":
        return None
    without_year_first = (text for text in values.stripped if not text[:4].isdigit())
    dates = {split_stamp(text).date for text in without_year_first}
    unclear = sorted(filter(needs_order, dates))
    if not unclear:
        return None
    orders = rank_orders(unclear)
    if len(orders) > 1:
        raise ambiguity_error(values.name, unclear, orders)
    return orders[0]


def _instants(values: Values, order: str | None) -> _Instants:
    if values.distinct.dtype.kind in "mM":
        return _from_typed(values.distinct)
    if isinstance(values.distinct.dtype, pd.PeriodDtype):
        return _from_typed(values.distinct.dt.start_time)
    texts = [
        str(cell.start_time) if isinstance(cell, pd.Period) else text
        for cell, text in zip(values.distinct.tolist(), values.stripped, strict=True)
    ]
    stamps = [split_stamp(text) for text in texts]
    midnights = parse_dates((stamp.date for stamp in stamps), order)
    if np.isnan(list(midnights.values())).all():
        clocks = [np.nan if s.clock is None or s.date else s.clock for s in stamps]
        scale = None if np.isnan(clocks).all() else "duration"
        return _Instants(np.array(clocks), np.zeros(len(clocks)), scale)
    local = np.array([midnights[stamp.date] + (stamp.clock or 0) for stamp in stamps])
    offsets = np.array([stamp.offset or 0.0 for stamp in stamps])
    # A date with no clock fits with and without a zone.
    scales = {
        "naive" if stamp.offset is None else "aware"
        for stamp, seconds in zip(stamps, local, strict=True)
        if stamp.clock is not None and not np.isnan(seconds)
    }
    if len(scales) > 1:
        raise ValueError(
            f"Column {values.name!r} mixes times with and without a time zone. Give all of them "
            "one, or none."
        )
    return _Instants(local - offsets, offsets, scales.pop() if scales else None)


def _from_typed(times: pd.Series) -> _Instants:
    scale = "duration" if times.dtype.kind == "m" else "naive"
    clock = utc = times
    if getattr(times.dtype, "tz", None):
        scale, clock, utc = "aware", times.dt.tz_localize(None), times.dt.tz_convert(None)
    seconds = _to_seconds(utc.to_numpy())
    offsets = np.nan_to_num(_to_seconds(clock.to_numpy()) - seconds).round()
    return _Instants(seconds, offsets, None if times.isna().all() else scale)


def _to_seconds(times: NDArray) -> NDArray:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")
