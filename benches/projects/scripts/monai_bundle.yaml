# A MONAI bundle's training configuration: a 3D U-Net on random crops of compressed NIfTI volumes.
imports: [$import glob]
root: volumes
num_workers: 0
persistent_workers: false
images: $sorted(glob.glob(@root + '/image*'))
network:
  _target_: UNet
  spatial_dims: 3
  in_channels: 1
  out_channels: 2
  channels: [8, 16, 32]
  strides: [2, 2]
dataset:
  _target_: Dataset
  data: "$[{'image': path, 'label': path.replace('/image', '/label')} for path in @images]"
  transform:
    _target_: Compose
    transforms:
      - { _target_: LoadImaged, keys: [image, label], ensure_channel_first: true }
      - { _target_: ScaleIntensityd, keys: image }
      - { _target_: RandSpatialCropd, keys: [image, label], roi_size: 32 }
      - { _target_: RandFlipd, keys: [image, label], prob: 0.5 }
trainer:
  _target_: SupervisedTrainer
  device: cpu
  max_epochs: 10000
  network: "@network"
  train_data_loader:
    _target_: DataLoader
    dataset: "@dataset"
    batch_size: 2
    shuffle: true
    num_workers: "@num_workers"
    persistent_workers: "@persistent_workers"
  optimizer: { _target_: torch.optim.Adam, params: $@network.parameters() }
  loss_function: { _target_: DiceLoss, to_onehot_y: true, softmax: true }
  train_handlers:
    - { _target_: StatsHandler, output_transform: "$monai.handlers.from_engine(['loss'], first=True)" }
run: [$@trainer.run()]
