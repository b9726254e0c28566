"""How much of a float model's answers survives quantizing, against ai-edge-quantizer and ONNX Runtime.

Every quantizer gets the same samples, and is judged on other photos or sentences. Name some models to run
only those.
"""

import importlib.util
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tabulate import tabulate

import byoc
from benchmarks.timing import DATA
from byoc import cache, zoo
from byoc.inputs import read_samples
from byoc.quantize import Agreement, quantize_and_explain, share_in_8_bits
from byoc.quantize.agreement import real_results
from byoc.quantize.calibration import quickest

Samples = Sequence[Sequence[np.ndarray]]
Model = Callable[..., Sequence[np.ndarray]]

# It pins an older LiteRT than the tests need, so it is installed apart, in byoc's cache.
AI_EDGE_QUANTIZER = "ai-edge-quantizer==0.10.0"
AI_EDGE_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe
model, samples, out = sys.argv[2:]
((key, signature),) = Interpreter(model).get_signature_list().items()
peer = quantizer.Quantizer(model, recipe.static_wi8_ai8())
ranges = peer.calibrate({key: [{signature["inputs"][0]: each} for each in np.load(samples)]}, num_threads=1)
peer.quantize(ranges).export_model(out)
"""
TOKENS = 32
CALIBRATION_SENTENCES = [
    "The train to the coast leaves at half past six.",
    "She planted tomatoes along the south wall, where the sun stays longest.",
    "How do I reset my password?",
    "Prices rose by 3.2 percent in March, the central bank said on Tuesday.",
    "A dog ran after the ball.",
    "The compiler turns each layer of the network into a loop over its pixels.",
    "Nobody expected the film to be so funny, least of all its director.",
    "Take two tablets with water after meals.",
]
OTHER_SENTENCES = [
    "Heavy snow closed the mountain pass for three days.",
    "What is the capital of Australia?",
    "He tuned the old piano before the guests arrived, and played until midnight.",
    "Bees carry pollen from flower to flower.",
    "The court ruled that the contract was void because neither party had signed it.",
    "Thanks, that fixed it!",
    "Our team lost the final by a single goal in extra time.",
    "Stir the flour into the melted butter, then add the milk a little at a time.",
]


def photos() -> tuple[list[Path], list[Path]]:
    """Six photos to calibrate on and eight to judge on. No scene is in both."""
    learn, image = (
        Path(importlib.util.find_spec(package).origin).parent / folder
        for package, folder in (("sklearn", "datasets/images"), ("skimage", "data"))
    )
    calibration = [*sorted(zoo.photo("coffee").parent.iterdir()), learn / "china.jpg", image / "camera.png"]
    others = [learn / "flower.jpg", image / "motorcycle_left.png", image / "coins.png"]
    return calibration, [*sorted((DATA / "images").iterdir()), *others]


def ai_edge_quantizer(path: Path, samples: Samples, folder: Path) -> list[Model]:
    def install(target: Path) -> None:
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-qq", "-t", target, AI_EDGE_QUANTIZER], check=True
        )

    packages = cache.entry("peers", cache.digest(AI_EDGE_QUANTIZER, sys.version), install)
    np.save(folder / "samples.npy", [array for (array,) in samples])
    files = packages, path, folder / "samples.npy", folder / "peer.tflite"
    subprocess.run([sys.executable, "-c", AI_EDGE_SCRIPT, *files], check=True, capture_output=True)
    return [real_results(byoc.load(folder / "peer.tflite"), quickest)]


def onnx_runtime(path: Path, samples: Samples, folder: Path) -> list[Model]:
    """Per channel, with each of its ways to choose ranges."""
    import onnxruntime
    from onnxruntime import quantization

    name, options = byoc.load(path).inputs[0].name, onnxruntime.SessionOptions()
    # Without this, its kernels for x86 without VNNI saturate, which would count against its quantizer.
    options.add_session_config_entry("session.x64quantprecision", "1")

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.feeds = ({name: array} for (array,) in samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    def quantized(method: str) -> Model:
        out, way = folder / f"{method}.onnx", quantization.CalibrationMethod[method]
        quantization.quantize_static(path, out, Reader(), per_channel=True, calibrate_method=way)
        session = onnxruntime.InferenceSession(out, options)
        return lambda array: session.run(None, {name: array})

    return [quantized(method) for method in ("MinMax", "Entropy", "Percentile")]


def decibels(right: Sequence[np.ndarray], model: Model, samples: Samples) -> float:
    agreement = Agreement("")
    for expected, arrays in zip(right, samples, strict=True):
        agreement.add(expected, model(*arrays)[0])
    return agreement.signal_to_noise_db


def ours(graph: byoc.Graph, samples: Samples, judge: Callable[[Model], float], digits: int) -> list[str]:
    """The cells for all-int8 and for the default."""
    cells = []
    for activations in ("int8", "auto"):
        start = time.process_time()
        result = quantize_and_explain(graph, samples, activations=activations)
        seconds, score = time.process_time() - start, judge(real_results(result.graph, quickest))
        cells.append(f"{score:.{digits}f} ({share_in_8_bits(result.graph):.1%})")
    return [*cells, str(len(result.widened)), f"{seconds:.0f}"]


def classifier(file: str, peer: Callable[[Path, Samples, Path], list[Model]]) -> list[str]:
    graph = byoc.load(path := DATA / "models" / file)
    read = [read_samples(graph, files, "imagenet") for files in photos()]
    graph = replace(graph, metadata={**graph.metadata, **read[0].pixel_metadata()})
    calibration, others = ([sample.arrays for sample in each] for each in read)
    run = quickest(graph)
    right = [run(*arrays)[0] for arrays in others]
    with tempfile.TemporaryDirectory() as folder:
        best = max(decibels(right, each, others) for each in peer(path, calibration, Path(folder)))
    return [f"{best:.1f}", *ours(graph, calibration, lambda model: decibels(right, model, others), 1)]


def token_inputs(sentence: str, vocabulary: dict[str, int]) -> dict[str, list[int]]:
    """BERT's inputs for plain English: each word is cut into the longest pieces that the vocabulary has."""
    pieces = ["[CLS]"]
    for word in re.findall(r"\w+|\S", sentence.lower()):
        while word != "##":
            pieces.append(next(word[:end] for end in range(len(word), 0, -1) if word[:end] in vocabulary))
            word = "##" + word.removeprefix(pieces[-1])
    ids = [vocabulary[piece] for piece in (*pieces, "[SEP]")]
    padding = [0] * (TOKENS - len(ids))
    return {
        "input_ids": ids + padding,
        "attention_mask": [1] * len(ids) + padding,
        "token_type_ids": [0] * TOKENS,
    }


def minilm() -> list[str]:
    """The least cosine between a sentence's embeddings, which are the mean over its tokens."""
    tokenizer, path = (
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))
        for file in ("tokenizer.json", "onnx/model.onnx")
    )
    vocabulary = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    graph = byoc.load(path, shapes=dict.fromkeys(token_inputs("", vocabulary), (1, TOKENS)))
    calibration, others = (
        [
            [
                np.array([token_inputs(sentence, vocabulary)[value.name]], value.dtype)
                for value in graph.inputs
            ]
            for sentence in sentences
        ]
        for sentences in (CALIBRATION_SENTENCES, OTHER_SENTENCES)
    )

    def embeddings(model: Model) -> np.ndarray:
        sums = np.array([arrays[1][0] @ model(*arrays)[0][0] for arrays in others])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    right = embeddings(quickest(graph))
    return ["", *ours(graph, calibration, lambda model: (embeddings(model) * right).sum(1).min(), 3)]


MODELS = {
    "deit-tiny": lambda: classifier("deit_tiny_float.tflite", ai_edge_quantizer),
    "mobilenet-v3-small": lambda: classifier("mobilenet_v3_small_float.tflite", ai_edge_quantizer),
    "mobilenet-v4-small": lambda: classifier("mobilenet_v4_small.onnx", onnx_runtime),
    "minilm": minilm,
}

if __name__ == "__main__":
    rows = []
    for name in sys.argv[1:] or MODELS:
        rows.append([name, *MODELS[name]()])
        print(*rows[-1], file=sys.stderr)
    print("Signal to noise in dB, or MiniLM's least cosine, with the share of MACs in 8 bits:")
    headings = ["model", "peer", "all int8", "default", "layers widened", "CPU seconds"]
    print(tabulate(rows, headings, disable_numparse=True))
