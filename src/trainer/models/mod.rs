//! The networks, with random weights.
//!
//! tch's own VGG and DenseNet accept only 224-pixel images, so those two are built here.

mod densenet;
mod script;
mod vgg;

use anyhow::Result;
use tch::nn::{ModuleT, Path};
use tch::vision::{efficientnet, mobilenet, resnet, squeezenet};
use tch::{Tensor, TrainableCModule};

pub enum Model {
    BuiltIn(Box<dyn ModuleT>),
    Script(TrainableCModule),
}

impl Model {
    /// Registers the parameters under `root`.
    pub fn build(name: &str, root: Path, classes: i64) -> Result<Self> {
        match built_in(name, &root, classes) {
            Some(network) => Ok(Self::BuiltIn(network)),
            None => script::load(name, root).map(Self::Script),
        }
    }

    /// A row of scores for each image.
    pub fn forward(&self, images: &Tensor) -> Result<Tensor> {
        match self {
            Self::BuiltIn(network) => Ok(network.forward_t(images, true)),
            Self::Script(module) => script::forward(module, images),
        }
    }

    pub fn is_script(&self) -> bool {
        matches!(self, Self::Script(_))
    }
}

fn built_in(name: &str, root: &Path, classes: i64) -> Option<Box<dyn ModuleT>> {
    let normalised = name.ends_with("_bn");
    Some(match name {
        "resnet18" => Box::new(resnet::resnet18(root, classes)),
        "resnet34" => Box::new(resnet::resnet34(root, classes)),
        "resnet50" => Box::new(resnet::resnet50(root, classes)),
        "resnet101" => Box::new(resnet::resnet101(root, classes)),
        "resnet152" => Box::new(resnet::resnet152(root, classes)),
        "vgg11" | "vgg11_bn" => Box::new(vgg::build(root, [1, 1, 2, 2, 2], normalised, classes)),
        "vgg13" | "vgg13_bn" => Box::new(vgg::build(root, [2, 2, 2, 2, 2], normalised, classes)),
        "vgg16" | "vgg16_bn" => Box::new(vgg::build(root, [2, 2, 3, 3, 3], normalised, classes)),
        "vgg19" | "vgg19_bn" => Box::new(vgg::build(root, [2, 2, 4, 4, 4], normalised, classes)),
        "densenet121" => Box::new(densenet::build(root, 32, [6, 12, 24, 16], classes)),
        "densenet161" => Box::new(densenet::build(root, 48, [6, 12, 36, 24], classes)),
        "densenet169" => Box::new(densenet::build(root, 32, [6, 12, 32, 32], classes)),
        "densenet201" => Box::new(densenet::build(root, 32, [6, 12, 48, 32], classes)),
        "efficientnet_b0" => Box::new(efficientnet::b0(root, classes)),
        "efficientnet_b1" => Box::new(efficientnet::b1(root, classes)),
        "efficientnet_b2" => Box::new(efficientnet::b2(root, classes)),
        "efficientnet_b3" => Box::new(efficientnet::b3(root, classes)),
        "efficientnet_b4" => Box::new(efficientnet::b4(root, classes)),
        "efficientnet_b5" => Box::new(efficientnet::b5(root, classes)),
        "efficientnet_b6" => Box::new(efficientnet::b6(root, classes)),
        "efficientnet_b7" => Box::new(efficientnet::b7(root, classes)),
        "mobilenet_v2" => Box::new(mobilenet::v2(root, classes)),
        "squeezenet1_0" => Box::new(squeezenet::v1_0(root, classes)),
        "squeezenet1_1" => Box::new(squeezenet::v1_1(root, classes)),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use tch::Device;
    use tch::nn::VarStore;

    #[test]
    fn parameter_counts_are_torchvisions() {
        for (name, expected) in [("vgg11_bn", 132_868_840), ("densenet121", 7_978_856), ("resnet50", 25_557_032)] {
            let store = VarStore::new(Device::Cpu);
            super::built_in(name, &store.root(), 1000).unwrap();
            assert_eq!(store.trainable_variables().iter().map(tch::Tensor::numel).sum::<usize>(), expected, "{name}");
        }
    }
}
