import ctypes

import numpy as np

from byoc.cpu.running.tables import ARRAY_DATA, TUPLE_ITEMS


def test_the_driver_finds_arrays_where_cpython_and_numpy_keep_them():
    def word(address):
        return ctypes.c_size_t.from_address(address).value

    arrays = (np.zeros(3), np.zeros((4, 5), np.int8)[2:], np.frombuffer(b"read only", np.uint8))
    for index, array in enumerate(arrays):
        item = word(id(arrays) + TUPLE_ITEMS + 8 * index)
        assert item == id(array)
        assert word(item + ARRAY_DATA) == array.ctypes.data
