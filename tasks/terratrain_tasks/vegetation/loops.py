"""Loops along a cell's series, where numpy would make dozens of passes over memory.

They share a file because numba's cache notices changes to a function's own file only.
"""

import numpy as np
from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy")
_ONE = np.float32(1)


@compiled
def fill_outlook(
    values: np.ndarray,
    runs: np.ndarray,
    season: np.ndarray,
    reach: int,
    first: int,
    outlook: np.ndarray,
) -> None:
    """outlook[step - first, channel] from one cell's values[step, variable]. See `series`."""
    width, flat = values.shape[1], values.reshape(-1)
    low, high = max(first - reach, 0), min(first + len(outlook) + reach, len(season))
    slots = 0
    for run in range(len(runs)):
        slots = max(slots, runs[run, 2] + runs[run, 1] - runs[run, 0])
    totals, counts = np.zeros(slots * width, np.float32), np.zeros(slots * width, np.float32)
    normals = np.zeros((high - low) * width, np.float32)
    doubts = np.zeros((high - low) * width, np.float32)
    for run in range(len(runs)):
        start, stop, slot = runs[run, 0], min(runs[run, 1], high), runs[run, 2]
        if start >= high:
            break
        if stop > low:
            step = max(start, low)
            at = (slot + step - start) * width
            total, count = totals[at:], counts[at:]
            normal, doubt = normals[(step - low) * width :], doubts[(step - low) * width :]
            for i in range((stop - step) * width):
                normal[i], doubt[i] = total[i] / max(count[i], _ONE), _ONE / (_ONE + count[i])
        total, count = totals[slot * width :], counts[slot * width :]
        year = flat[start * width : stop * width]
        for i in range(len(year)):
            is_seen = year[i] == year[i]
            total[i] += year[i] if is_seen else np.float32(0)
            count[i] += np.float32(is_seen)

    for row in range(len(outlook)):
        step, at = first + row, np.uint64((first + row - low) * width)
        outlook[row, 0], outlook[row, 1] = season[step, 0], season[step, 1]
        for gap in range(1, 3):
            bend = np.float32(0)
            if gap <= reach and low <= step - gap and step + gap < high:
                before, after = at - np.uint64(gap * width), at + np.uint64(gap * width)
                if doubts[before] < 1 and doubts[at] < 1 and doubts[after] < 1:
                    bend = (normals[before] + normals[after]) * np.float32(0.5) - normals[at]
            outlook[row, 1 + gap] = bend
        for variable in range(width):
            outlook[row, 4 + 2 * variable] = normals[at + np.uint64(variable)]
            outlook[row, 5 + 2 * variable] = doubts[at + np.uint64(variable)]


@compiled
def _copy_rows(source: np.ndarray, first: int, rows: np.ndarray) -> None:
    """From row `first` on. Rows past an end give the one at that end."""
    if first >= 0 and first + len(rows) <= len(source):
        given, wanted = source[first:].reshape(-1), rows.reshape(-1)
        for i in range(len(wanted)):
            wanted[i] = given[i]
        return
    for row in range(len(rows)):
        for i in range(rows.shape[1]):
            rows[row, i] = source[min(max(first + row, 0), len(source) - 1), i]


@compiled
def fill_windows(
    series: np.ndarray,
    runs: np.ndarray,
    season: np.ndarray,
    reach: int,
    known_leads: np.ndarray,
    shares: np.ndarray,
    cells: np.ndarray,
    firsts: np.ndarray,
    leads: np.ndarray,
    scored_from: np.ndarray,
    scored_end: int,
    values: np.ndarray,
    outlook: np.ndarray,
    ahead: np.ndarray,
    truth: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Fill the four arrays from `values` on, and scale each window's weight by its scored steps."""
    steps, context = series.shape[1], values.shape[1]
    whole = np.zeros((context + len(known_leads) + reach, outlook.shape[2]), np.float32)
    for n in range(len(cells)):
        own, first = series[cells[n]], firsts[n]
        low = high = first
        for k in range(leads.shape[1]):
            known = first + known_leads[leads[n, k]]
            low, high = min(low, known), max(high, known)
        low, high = max(low, 0), min(high + context, steps)
        span = whole[: high - low]
        fill_outlook(own, runs, season, reach, low, span)
        _copy_rows(own, first, values[n])
        _copy_rows(span, first - low, outlook[n])
        for k in range(leads.shape[1]):
            _copy_rows(span, first - low + known_leads[leads[n, k]], ahead[n, k])
            came = first + leads[n, k]
            _copy_rows(own, came, truth[n, k])
            for row in range(context):
                if not scored_from[n] <= came + row < scored_end:
                    for variable in range(own.shape[1]):
                        truth[n, k, row, variable] = np.nan
        scored = 0.0
        for variable in range(own.shape[1]):
            count = 0
            for row in range(context):
                count += truth[n, 0, row, variable] == truth[n, 0, row, variable]
            scored += count * shares[variable]
        weight[n] *= scored


@compiled
def fill_history(
    values: np.ndarray,
    normals: np.ndarray,
    memory: float,
    last: np.ndarray,
    level: np.ndarray,
    anomaly: np.ndarray,
    unrest: np.ndarray,
) -> None:
    """Fill the last four arrays. All are [cell, step]. See `Linear`."""
    for cell in range(len(values)):
        latest, total, count, all_sizes, recent_sizes, recent_count = np.nan, 0.0, 0, 0.0, 0.0, 0.0
        mean, usual = np.nan, 1e-6
        for step in range(values.shape[1]):
            value, normal = values[cell, step], normals[cell, step]
            recent_sizes, recent_count = recent_sizes * memory, recent_count * memory
            anomaly[cell, step] = np.nan
            if value == value:
                latest, total, count = value, total + value, count + 1
                share = 1 / count
                mean = total * share
                anomaly[cell, step] = found = value - (normal if normal == normal else mean)
                all_sizes, recent_sizes = all_sizes + abs(found), recent_sizes + abs(found)
                usual, recent_count = all_sizes * share + 1e-6, recent_count + 1
            last[cell, step], level[cell, step] = latest, mean
            ratio = (recent_sizes + usual) / ((recent_count + 1) * usual)
            unrest[cell, step] = min(max(ratio, 1 / 3), 3.0)


@njit(cache=True, fastmath={"reassoc"})
def fill_sums(series: np.ndarray, year: int, sums: np.ndarray) -> None:
    """sums[variable] of series[variable, cell, step]: the negatives, the count, sum and squares of
    the values, and the count and squares of their changes over a year."""
    for variable in range(series.shape[0]):
        negatives = count = total = squares = changes = change_squares = 0.0
        for cell in range(series.shape[1]):
            own = series[variable, cell]
            for step in range(len(own)):
                is_seen = own[step] == own[step]
                value = np.float64(own[step]) if is_seen else 0.0
                negatives, count = negatives + (value < 0), count + is_seen
                total, squares = total + value, squares + value * value
            later = own[year:]
            for step in range(len(later)):
                change = np.float64(later[step]) - own[step]
                changes += change == change
                change_squares += change * change if change == change else 0.0
        found = negatives, count, total, squares, changes, change_squares
        for column in range(len(found)):
            sums[variable, column] = found[column]
