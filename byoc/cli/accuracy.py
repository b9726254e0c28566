"""What `byoc run` says about a folder of labelled samples."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from byoc.cli.output import note, print_table, say
from byoc.errors import InputError
from byoc.inputs import Labels, Samples
from byoc.inputs.labelled import RightClasses, right_classes
from byoc.text import plural

if TYPE_CHECKING:
    from byoc.explore.accuracy import Accuracy


def labelled(samples: Samples, labels: Sequence[Labels | None]) -> RightClasses | None:
    """The samples' right classes if their subfolders name them. Other subfolders are only a way to sort."""
    try:
        right = right_classes(samples, labels)
    except InputError as error:
        note(f"no accuracy is measured: {error}")
        return None
    if right and right.by_number:
        note("the subfolders are taken as the numbers of classes, counted from 0")
    if right and samples.graph.state:
        note("the model keeps state, which is reset before each labelled sample")
    return right


def print_accuracy(accuracy: "Accuracy") -> None:
    say(f"Accuracy of output {accuracy.output} on {plural(accuracy.samples, 'sample')}:")
    both = {"the hardware's own": accuracy.hits, "TFLite's": accuracy.tflite_hits}
    rows = [
        [name, *(f"{count / accuracy.samples:.1%} ({count:,})" for count in (hits.top_1, hits.top_5))]
        for name, hits in (both if accuracy.tflite_hits else {"TFLite's": accuracy.hits}).items()
        if hits
    ]
    print_table(["arithmetic", "top-1", "top-5"], rows, numeric={1, 2})
