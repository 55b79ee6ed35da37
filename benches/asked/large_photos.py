"""Photos of 1440x1080 through the usual torchvision transforms."""

import rig
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

augment = [transforms.Resize((224, 224)), transforms.ColorJitter(0.2, 0.2), transforms.ToTensor()]
data = datasets.ImageFolder("photos", transforms.Compose(augment))
learner = rig.Learner(rig.Sleeper(40))
while True:
    for images, _ in DataLoader(data, batch_size=16, shuffle=True, num_workers=2):
        learner.step(images)
