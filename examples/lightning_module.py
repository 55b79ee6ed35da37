"""Lightning, with validation and checkpoint rotation.

stallcheck run examples/lightning_module.py
"""

from __future__ import annotations

import lightning
import photos
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = photos.classifier()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1e-3)


if __name__ == "__main__":
    train = DataLoader(photos.dataset(), batch_size=8, shuffle=True)
    validate = DataLoader(photos.dataset(32), batch_size=16)
    keep_latest = ModelCheckpoint("checkpoints", every_n_train_steps=100, save_last=True, enable_version_counter=False)
    lightning.Trainer(max_epochs=100, devices=1, callbacks=[keep_latest]).fit(Classifier(), train, validate)
