"""Compiled kernels for large problems. Import this package lazily: it loads Numba.

Callers allocate the results, which halves the time to compile. Unsigned indices avoid Numba's
check for negative indices.
"""

import numba

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS
