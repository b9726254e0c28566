import byoc
from byoc.explore.check.replay import find_layer
from byoc.text import short_names


def test_a_layer_is_found_by_the_short_name_that_tables_show(shared_data):
    program = byoc.compile(byoc.load(shared_data / "models" / "kws_ref_model.tflite"), ["vadd"])
    names = short_names(node.layer for node in program.graph.nodes)
    offloaded = {node.layer for node in program.graph.nodes if node.op.name == "bias_add"}
    assert any(names[layer] != layer for layer in offloaded)
    assert all(find_layer(program, names[layer]) == layer for layer in offloaded)
