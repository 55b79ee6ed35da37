//! DenseNet, with torchvision's adaptive pooling before the classifier.

use tch::Tensor;
use tch::nn::{self, Conv2D, ConvConfig, Path, SequentialT};

/// Each layer adds `growth` channels, and `depths` is the number of layers in each block.
pub fn build(root: &Path, growth: i64, depths: [usize; 4], classes: i64) -> SequentialT {
    let mut channels = 2 * growth;
    let mut network = nn::seq_t()
        .add(convolution(root / "stem", 3, channels, 7, 2))
        .add(activation(root / "stem_norm", channels))
        .add_fn(|x| x.max_pool2d([3; 2], [2; 2], [1; 2], [1; 2], false));
    for (block, depth) in depths.into_iter().enumerate() {
        if block > 0 {
            let transition = unit(root / network.len(), channels, channels / 2, 1);
            network = network.add(transition).add_fn(|x| x.avg_pool2d([2; 2], [2; 2], [0; 2], false, true, None));
            channels /= 2;
        }
        for _ in 0..depth {
            let layer = root / network.len();
            let narrow = unit(&layer / "narrow", channels, 4 * growth, 1);
            let grow = unit(&layer / "grow", 4 * growth, growth, 3);
            network = network.add_fn_t(move |x, training| {
                Tensor::cat(&[x, &x.apply_t(&narrow, training).apply_t(&grow, training)], 1)
            });
            channels += growth;
        }
    }
    network
        .add(activation(root / "last_norm", channels))
        .add_fn(|x| x.adaptive_avg_pool2d([1; 2]).flat_view())
        .add(nn::linear(root / "classifier", channels, classes, Default::default()))
}

fn unit(path: Path, inputs: i64, outputs: i64, kernel: i64) -> SequentialT {
    activation(&path / "norm", inputs).add(convolution(&path / "conv", inputs, outputs, kernel, 1))
}

fn activation(path: Path, channels: i64) -> SequentialT {
    nn::seq_t().add(nn::batch_norm2d(path, channels, Default::default())).add_fn(|x| x.shallow_clone().relu_())
}

fn convolution(path: Path, inputs: i64, outputs: i64, kernel: i64, stride: i64) -> Conv2D {
    nn::conv2d(
        path,
        inputs,
        outputs,
        kernel,
        ConvConfig { stride, padding: kernel / 2, bias: false, ..Default::default() },
    )
}
