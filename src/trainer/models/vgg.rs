//! VGG, with torchvision's adaptive pooling before the classifier.

use tch::nn::{self, ConvConfig, Path, SequentialT};

const WIDTHS: [i64; 5] = [64, 128, 256, 512, 512];
const POOLED_SIDE: i64 = 7;
const HIDDEN: i64 = 4096;

/// `depths` is the number of convolutions at each width.
pub fn build(root: &Path, depths: [usize; 5], batch_norm: bool, classes: i64) -> SequentialT {
    let (mut network, mut channels) = (nn::seq_t(), 3);
    for (width, depth) in WIDTHS.into_iter().zip(depths) {
        for _ in 0..depth {
            let padded = ConvConfig { padding: 1, ..ConvConfig::default() };
            let layer = root / network.len();
            network = network.add(nn::conv2d(&layer / "conv", channels, width, 3, padded));
            if batch_norm {
                network = network.add(nn::batch_norm2d(&layer / "norm", width, Default::default()));
            }
            network = network.add_fn(|x| x.shallow_clone().relu_());
            channels = width;
        }
        network = network.add_fn(|x| x.max_pool2d_default(2));
    }
    network = network.add_fn(|x| x.adaptive_avg_pool2d([POOLED_SIDE; 2]).flat_view());
    for inputs in [channels * POOLED_SIDE * POOLED_SIDE, HIDDEN] {
        let layer = nn::linear(root / network.len(), inputs, HIDDEN, Default::default());
        network = network.add(layer).add_fn_t(|x, training| x.relu().dropout(0.5, training));
    }
    network.add(nn::linear(root / "classifier", HIDDEN, classes, Default::default()))
}
