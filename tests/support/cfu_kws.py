import numpy as np

from byoc import rtl


class CfuKws(rtl.MatmulTarget):
    rows, columns, depth, depth_step, layout = 1, 1, 4096, 4, "rd,cd->rc"
    data_type = "uint8"  # The unit adds 128 to signed bytes, so it gets these with the top bit flipped.

    def design(self):
        buses = {"cmd": rtl.Stream(), "rsp": rtl.Stream()}
        return rtl.Design("cfu.sv", top="Cfu", root="../../../shared/rtl/cfu-kws", buses=buses)

    def multiply(self, device, data, weights):
        a, b = (np.insert(each.view(np.uint32), 0, 0, axis=2).ravel() for each in (data ^ 128, weights))
        ids = np.resize(np.uint16([0] + [0b1001] * (data.shape[2] // 4)), len(a))  # Clear, then SIMD MACs.
        with device.repeat(len(a)) as responses:
            device.cmd.send(payload_function_id=ids, payload_inputs_0=a, payload_inputs_1=b)
            device.rsp.receive((), np.int32)
        return responses[0].reshape(len(data), -1)[:, -1]
