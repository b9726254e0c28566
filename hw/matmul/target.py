"""Tells byoc the tile that matmul.sv multiplies. byoc cuts convolutions and dense layers into such tiles."""

import numpy as np

from byoc import rtl
from byoc.backend import parameter


class Matmul(rtl.MatmulTarget):
    columns: int = parameter(8, "of the matrix of weights", minimum=1, maximum=64)
    depth: int = parameter(8, "products in each sum", minimum=1, maximum=64)
    depth_step = None  # Every tile has the whole depth,
    rows, row_step = 256, 1  # but any number of rows up to this.
    data_type = weight_type = "int8"

    @property
    def peak_macs_per_cycle(self):
        return self.depth * self.columns

    def design(self):
        return rtl.Design(
            "matmul.sv",
            parameters={"DEPTH": self.depth, "COLUMNS": self.columns},
            buses={"weights": rtl.Stream(), "rows": rtl.Stream(), "sums": rtl.Stream()},
        )

    def multiply(self, device, data, weights):
        """Return `data @ weights`, for data [tiles, rows, depth] and weights [tiles, depth, columns]."""
        with device.repeat(len(data)):
            device.weights.send(weights)
            device.rows.send(data)
        return device.sums.receive((*data.shape[:2], self.columns), np.int32)
