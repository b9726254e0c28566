from hypothesis import given
from hypothesis import strategies as st

import byoc
from byoc.ops import layers
from byoc.text import short_names
from byoc.tflite import parse_model, serialize_model
from tests.support import Network
from tests.support.toy_target import Toy

STEPS = st.sampled_from(["net", "0", "1", "a.b.Block_0", "x" * 30, ";", ";2", "#3", "", "conv"])


@given(st.sets(st.lists(STEPS, max_size=8).map("/".join), max_size=12))
def test_short_names_are_short_and_tell_layers_apart(layers):
    names = short_names(sorted(layers))
    assert len(set(names.values())) == len(layers) and all(len(name) <= 54 for name in names.values())


def test_short_names_keep_what_differs():
    root = "timm.models.vit.Transformer/torch.nn.container.Sequential_blocks/timm.models.vit.Block_"
    layers = [f"{root}{block}/timm.layers.norm.LayerNorm_norm1;{part}" for block in (0, 1) for part in (1, 2)]
    assert [*short_names(layers).values()] == [f"blocks/{b}/norm1;{part}" for b in (0, 1) for part in (1, 2)]
    fused = [f"Net/{step}/depthwise/batch_norm/FusedBatchNormV3;Net/other/Conv2D" for step in ("a", "b")]
    assert [*short_names(fused).values()] == ["a/depthwise", "b/depthwise"]
    assert [*short_names(["net/a", "net/b"]).values()] == ["net/a", "net/b"]


def test_a_short_name_outlasts_the_passes_and_pins_the_layer_that_shows_it():
    net, stem = Network(), "model/" + "long" * 12
    padded = layers.pad(net.data(1, 4, 4, 3), widths=((0, 0), (1, 1), (1, 1), (0, 0)), name=f"{stem};pad")
    graph = net.build(net.conv(net.conv(padded, 4, name=f"{stem};first"), 4, name=f"{stem};second"))
    graph = parse_model(serialize_model(graph))
    *_, last = byoc.explain(graph, [Toy()])
    assert f"{stem};pad" not in {row.name for row in byoc.explain(graph)} and last.label.endswith(" (3)")
    pinned = byoc.explain(graph, [Toy()], keep_on_cpu=[last.label])
    assert [row.name for row in pinned if row.offloaded] == [f"{stem};first"]
