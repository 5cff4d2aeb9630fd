"""A wavelet's approximation as a sparse matrix, which can be applied a few columns at a time."""

import numpy as np
import pywt
from scipy import sparse

from terratrain.errors import unknown


def approximation(
    length: int, wavelet: str, level: int, periodic: bool = True, centred: bool = False
) -> sparse.csc_array:
    """From `length` values to ceil(length / 2^level) coefficients.

    Periodic, it is PyWavelets' periodization. Otherwise the ends are mirrored, so that one edge
    of a region does not leak into the other. For Haar the two are the same.

    A lopsided wavelet, such as db4, draws a coefficient from beside its own block. `centred` moves
    the filter back over the block, by whole values.
    """
    if wavelet not in (known := pywt.wavelist(kind="discrete")):
        raise unknown("wavelet", wavelet, known)
    taps = np.array(pywt.Wavelet(wavelet).dec_lo)
    middle = np.average(np.arange(len(taps)), weights=taps)
    first = int(middle + 1.001) if centred else len(taps) // 2  # a tie goes one way
    matrix = sparse.eye_array(length, format="csc")
    for _ in range(level):
        half = -(-length // 2)
        rows, tap = np.indices((half, len(taps))).reshape(2, -1)
        columns = 2 * rows + first - tap
        if periodic:
            columns = np.minimum(columns % (2 * half), length - 1)  # an odd length repeats its end
        else:
            columns = np.minimum(columns % (2 * length), (-1 - columns) % (2 * length))
        matrix = sparse.csc_array((taps[tap], (rows, columns)), (half, length)) @ matrix
        length = half
    return matrix
