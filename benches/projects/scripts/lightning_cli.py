"""A LightningCLI project: a small classifier on a folder of photos."""

import lightning as L
import torch
from lightning.pytorch.cli import LightningCLI
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


class Photos(L.LightningDataModule):
    def __init__(self, root: str, num_workers: int = 0, persistent_workers: bool = False):
        super().__init__()
        self.save_hyperparameters()

    def train_dataloader(self):
        steps = [transforms.RandomResizedCrop(64), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        return DataLoader(
            datasets.ImageFolder(self.hparams.root, transforms.Compose(steps)),
            batch_size=16,
            shuffle=True,
            num_workers=self.hparams.num_workers,
            persistent_workers=self.hparams.persistent_workers,
        )


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        blocks = [(nn.Conv2d(a, b, 3, 2), nn.BatchNorm2d(b), nn.ReLU()) for a, b in [(3, 32), (32, 64), (64, 128)]]
        layers = [layer for block in blocks for layer in block]
        self.net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 4))

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def on_train_epoch_end(self):
        print("epoch done")

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    LightningCLI(Classifier, Photos)
