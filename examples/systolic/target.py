from byoc import rtl
from byoc.backend import parameter


class Systolic(rtl.MatmulTarget):
    rows: int = parameter(8, "of the array", minimum=1, maximum=64)
    columns: int = parameter(8, "of the array", minimum=1, maximum=64)
    depth = 4096
    data_type = weight_type = "int8"
    layout = "dr,dc->rc"  # Each beat is one step along the depth, for all rows and all columns.
    peak_macs_per_cycle = property(lambda self: self.rows * self.columns)

    def design(self):
        buses = {"operands": rtl.Stream(), "sums": rtl.Stream()}
        return rtl.Design("systolic.sv", parameters={"ROWS": self.rows, "COLUMNS": self.columns}, buses=buses)

    def multiply(self, device, data, weights):
        with device.repeat(len(data)):
            device.operands.send(data=data, weights=weights)
        return device.sums.receive((len(data), self.rows, self.columns), "int32")
