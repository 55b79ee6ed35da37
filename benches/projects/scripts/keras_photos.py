"""Keras 3 on a folder of photos, fed by a PyDataset or by tf.data. $KERAS_BACKEND chooses the backend."""

import argparse
from pathlib import Path

import keras
import numpy

SIDE, BATCH = 64, 16


class Photos(keras.utils.PyDataset):
    def __init__(self, files, **options):
        super().__init__(**options)
        self.files = files

    def __len__(self):
        return len(self.files) // BATCH

    def __getitem__(self, index):
        files = self.files[index * BATCH : (index + 1) * BATCH]
        images = [keras.utils.load_img(file, target_size=(SIDE, SIDE), interpolation="bilinear") for file in files]
        return numpy.stack(images).astype("float32"), numpy.array([int(file.parent.name) for file in files])


def pipeline(files, parallel, prefetch, cache):
    import tensorflow as tf

    def load(file, label):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(file), channels=3), (SIDE, SIDE)), label

    data = tf.data.Dataset.from_tensor_slices((list(map(str, files)), [int(file.parent.name) for file in files]))
    data = data.map(load, num_parallel_calls=tf.data.AUTOTUNE if parallel else None)
    data = (data.cache() if cache else data).shuffle(2 * BATCH).batch(BATCH)
    return data.prefetch(tf.data.AUTOTUNE) if prefetch else data


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    for flag in ("--multiprocessing", "--tf-data", "--parallel", "--prefetch", "--cache"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    files = sorted(options.root.glob("*/*.jpg"))
    if options.tf_data:
        data = pipeline(files, options.parallel, options.prefetch, options.cache)
    else:
        data = Photos(files, workers=options.workers, use_multiprocessing=options.multiprocessing)
    layers = [keras.Input((SIDE, SIDE, 3)), keras.layers.Rescaling(1 / 255)]
    layers += [keras.layers.Conv2D(width, 3, 2, activation="relu") for width in (16, 32)]
    model = keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data, epochs=10_000, verbose=2)
