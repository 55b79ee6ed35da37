"""Transformers' Trainer on a small BERT, set up from the command line as its own examples are."""

import torch
from transformers import BertConfig, BertForSequenceClassification, HfArgumentParser, Trainer, TrainingArguments


def sentences(count):
    return [{"input_ids": torch.randint(2000, (64,)), "labels": index % 2} for index in range(count)]


if __name__ == "__main__":
    (arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
    config = BertConfig(
        vocab_size=2000, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512
    )
    model = BertForSequenceClassification(config)
    Trainer(model, arguments, train_dataset=sentences(8000), eval_dataset=sentences(800)).train()
