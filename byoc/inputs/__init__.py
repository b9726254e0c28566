"""What users feed a model and read from it: photos, arrays, labels and saved outputs."""

from byoc.inputs.arrays import check_destination, save_outputs, seeded_inputs
from byoc.inputs.labels import Labels, Prediction, class_count, output_labels, read_labels, top_classes
from byoc.inputs.pixels import Pixels
from byoc.inputs.samples import Sample, Samples, read_input, read_samples
