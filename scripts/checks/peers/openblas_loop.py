"""Prints NumPy's median GFLOP/s on square float32 products: openblas_loop.py SIDE PRODUCTS."""

import statistics
import sys
import timeit

import numpy


def main() -> None:
    side, products = map(int, sys.argv[1:])
    if "openblas" not in str(numpy.show_config("dicts")).lower():
        sys.exit("this NumPy does not use OpenBLAS; run scripts/peers/install")
    left, right, product = numpy.random.default_rng(0).random((3, side, side), dtype=numpy.float32)
    warmups = 5
    seconds = timeit.repeat(
        lambda: numpy.matmul(left, right, out=product), number=1, repeat=warmups + products
    )
    print(2 * side**3 / statistics.median(seconds[warmups:]) / 1e9)


main()
