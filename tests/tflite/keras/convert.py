"""Make the .tflite files beside this script with the real converter.

They were made with TensorFlow 2.22 and Keras 3.16, which byoc does not depend on:

    python -m venv /tmp/tf && /tmp/tf/bin/pip install tensorflow-cpu && /tmp/tf/bin/python convert.py
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def classifier():
    """Batch norm after ReLU cannot fold into the convolution, and Flatten has a free batch."""
    return keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Conv2D(8, 3, padding="same", activation="relu"),
            layers.BatchNormalization(),
            layers.MaxPooling2D(),
            layers.SeparableConv2D(16, 3, strides=2, padding="same", activation="relu"),
            layers.Flatten(),
            layers.Dense(12, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(5, activation="softmax"),
        ]
    )


def segmenter():
    image = keras.Input((16, 16, 3))
    skip = layers.PReLU(shared_axes=[1, 2])(layers.Conv2D(8, 3, padding="same")(image))
    deep = layers.Conv2D(16, 3, strides=2, activation="hard_swish")(layers.ZeroPadding2D()(skip))
    deep = layers.LeakyReLU(0.1)(layers.Conv2D(16, 3, dilation_rate=2, padding="same")(deep))
    gate = layers.Conv2D(16, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(deep))
    deep = deep * gate
    up = layers.Conv2DTranspose(8, 3, strides=2, padding="same", activation="swish")(deep)
    joined = layers.Concatenate()([skip, up, layers.UpSampling2D(interpolation="bilinear")(deep)])
    return keras.Model(image, layers.Conv2D(3, 1)(layers.UpSampling2D()(layers.Cropping2D(2)(joined))))


def listener():
    sound = keras.Input((32, 8))
    frames = layers.AveragePooling1D(2)(layers.Conv1D(16, 3, padding="causal", activation="tanh")(sound))
    frames = layers.LayerNormalization()(frames + layers.MultiHeadAttention(2, 8)(frames, frames))
    frames = layers.Dense(16, activation="gelu")(frames)
    return keras.Model(sound, layers.Dense(4)(layers.GlobalMaxPooling1D()(frames)))


def convert(model, kind):
    rng = np.random.default_rng(0)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if kind != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "int16"):
        samples = rng.random((32, 1, *model.input_shape[1:]), np.float32)
        converter.representative_dataset = lambda: ([sample] for sample in samples)
    if kind == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    return converter.convert()


if __name__ == "__main__":
    for make, kinds in {
        classifier: ["float32", "float16", "dynamic", "int8", "int16"],
        segmenter: ["float32", "int8"],
        listener: ["float32", "int8"],
    }.items():
        keras.utils.set_random_seed(0)
        model = make()
        # Fresh biases and batch norms change nothing, and the converter would drop them.
        model.set_weights([each + np.random.uniform(-0.1, 0.1, each.shape) for each in model.get_weights()])
        for kind in kinds:
            Path(__file__).with_name(f"{make.__name__}_{kind}.tflite").write_bytes(convert(model, kind))
