"""Tells byoc how to sum products on cfu.sv. byoc cuts convolutions and dense layers into such sums."""

import numpy as np

from byoc import rtl

RESTART, MULTIPLY = 0, 1


class Cfu(rtl.MatmulTarget):
    # A tile is one row of data and one column of weights, in whole words of four bytes.
    rows, columns, depth, depth_step = 1, 1, 4096, 4
    data_type = weight_type = "int8"
    layout = "rd,cd->rc"
    peak_macs_per_cycle = 2

    def design(self):
        return rtl.Design("cfu.sv", top="Cfu", buses={"cmd": rtl.Stream(), "rsp": rtl.Stream()})

    def multiply(self, device, data, weights, data_zero_point):
        # Each tile is a RESTART, and then a MULTIPLY for each word.
        inputs_0 = np.insert(data.view(np.int32), 0, data_zero_point, axis=2)
        inputs_1 = np.insert(weights.view(np.int32), 0, 0, axis=2)
        functions = np.full(inputs_0.shape, MULTIPLY, np.uint16)
        functions[..., 0] = RESTART
        # As a processor does, wait for each response before the next command.
        with device.repeat(functions.size) as responses:
            device.cmd.send(
                payload_function_id=functions.ravel(),
                payload_inputs_0=inputs_0.ravel(),
                payload_inputs_1=inputs_1.ravel(),
            )
            device.rsp.receive((), np.int32)
        return responses[0].reshape(functions.shape)[..., -1]
