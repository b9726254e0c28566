"""Targets in plain Python, for tests of everything around a target."""

from byoc.backend import Pattern, Target, op, parameter
from byoc.ops import interpret


def python_target(name, *takes, spoil=None):
    """A target class that interprets whole regions, and charges each layer a cycle per output element.

    It takes patterns, or any node of an operator. `spoil(match, result)` may change a result.
    """

    def compile(self, region):
        def kernel(inputs, meter):
            known = dict(zip(region.inputs, inputs, strict=True))
            for match in region.matches:
                results = interpret(match.graph, *(known[value] for value in match.graph.inputs))
                known.update(
                    zip(match.root.outputs, [spoil(match, results[0])] if spoil else results, strict=True)
                )
                read = sum(value.type.nbytes for value in match.graph.inputs)
                cycles = -(-results[0].size // self.lanes)
                meter.charge(match.layer, cycles=cycles, bytes_read=read, bytes_written=results[0].nbytes)
            return [known[value] for value in region.outputs]

        return kernel

    patterns = [each if isinstance(each, Pattern) else Pattern(each.name, op(each)) for each in takes]
    members = {"name": name, "patterns": patterns, "compile": compile, "lanes": parameter(1, minimum=1)}
    return type("PythonTarget", (Target,), {**members, "__annotations__": {"lanes": int}})
