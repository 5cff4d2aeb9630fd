"""How far a field of dunes moved between frames: the wind's direction and strength, observed."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import fft

_POOL = 2
_FINEST_CELLS = 3  # finer relief outruns the dunes, or is noise
_FARTHEST_SHARE = 0.25  # of the field's side
_DAMPING = 0.02  # along straight ridges no motion shows, so none is assumed


def shifts(windows: Sequence[np.ndarray], wraps: tuple[bool, bool]) -> np.ndarray:
    """From each frame to the next, in cells along y and x: the peak of their cross-correlation.

    `windows` are parts of one raster, each (frames, y, x), of one size and without gaps.
    """
    pairs = [_cross_spectra(window, wraps) for window in windows]
    cross, shape = sum(spectra for spectra, _ in pairs), pairs[0][1]
    waves = 2 * np.pi * fft.fftfreq(shape[0]), 2 * np.pi * fft.rfftfreq(shape[1])
    keep = np.outer(*(np.exp(-((k * _FINEST_CELLS / _POOL) ** 2)) for k in waves))
    cross = cross * keep.astype(np.float32)
    lags = [fft.fftfreq(n) for n in shape]
    # Trains of dunes match again a wavelength on, so the nearer of two peaks wins.
    nearness = np.outer(*(np.maximum(1 - (lag / _FARTHEST_SHARE) ** 2, 0) for lag in lags))
    peaks = (fft.irfft2(cross, shape) * nearness).reshape(len(cross), -1).argmax(axis=1)
    at = np.unravel_index(peaks, shape)
    start = np.stack([lags[axis][at[axis]] * shape[axis] for axis in (0, 1)], axis=1)
    cross[..., 1:] *= 2  # the half of the spectrum that is not stored
    return _POOL * _climb(cross, waves, start)


def _cross_spectra(
    frames: np.ndarray, wraps: tuple[bool, bool]
) -> tuple[np.ndarray, tuple[int, int]]:
    rows, columns = (n // _POOL * _POOL for n in frames.shape[1:])
    corners = (frames[:, y:rows:_POOL, x:columns:_POOL] for y, x in np.ndindex(_POOL, _POOL))
    coarse = reduce(np.add, corners)
    coarse = coarse - coarse.mean(axis=(1, 2), keepdims=True)
    shape = coarse.shape[1:]
    if not all(wraps):
        tapers = (np.ones(n) if w else _taper(n) for n, w in zip(shape, wraps, strict=True))
        coarse = coarse * np.outer(*tapers).astype(np.float32)
    spectra = fft.rfft2(coarse)
    return spectra[1:] * spectra[:-1].conj(), shape


def _taper(length: int) -> np.ndarray:
    """An open edge would match itself at no shift."""
    to_edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return np.sin(np.pi / 2 * np.minimum(to_edge / (0.3 * length), 1)) ** 2


def _climb(cross: np.ndarray, waves: tuple[np.ndarray, np.ndarray], at: np.ndarray) -> np.ndarray:
    """Newton's method on the correlation between whole cells, which its spectrum gives exactly."""
    for _ in range(3):
        along_y, along_x = (
            (np.exp(1j * at[:, axis, None] * k)[:, None] * (1j * k) ** np.arange(3)[:, None])
            for axis, k in enumerate(waves)
        )
        d = (along_y.astype(np.complex64) @ cross @ along_x.astype(np.complex64).mT).real
        curvature = -np.stack([d[:, 2, 0], d[:, 1, 1], d[:, 1, 1], d[:, 0, 2]], 1).reshape(-1, 2, 2)
        damping = _DAMPING * np.abs(curvature).max(axis=(1, 2), keepdims=True) + 1e-20
        slope = np.stack([d[:, 1, 0], d[:, 0, 1]], axis=1)[..., None]
        at = at + np.linalg.solve(curvature + damping * np.eye(2), slope)[..., 0].clip(-1, 1)
    return at
