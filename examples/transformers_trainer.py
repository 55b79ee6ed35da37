"""Transformers' Trainer, with gradient accumulation and checkpoint rotation.

stallcheck run examples/transformers_trainer.py
"""

from __future__ import annotations

import photos
import torch
from transformers import ResNetConfig, ResNetForImageClassification, Trainer, TrainingArguments


def collate(samples: list[tuple[torch.Tensor, int]]) -> dict[str, torch.Tensor]:
    images, labels = zip(*samples)
    return {"pixel_values": torch.stack(images), "labels": torch.tensor(labels)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = ResNetForImageClassification(ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], num_labels=10))
    arguments = TrainingArguments(
        "checkpoints",
        num_train_epochs=100,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        save_steps=10,
        save_total_limit=1,
        remove_unused_columns=False,
    )
    Trainer(model, arguments, data_collator=collate, train_dataset=photos.dataset()).train()
