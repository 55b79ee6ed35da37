"""Graph classification with PyTorch Geometric, with each graph's positional encoding made on the fly."""

import argparse

import torch
import torch_geometric.transforms as T
from torch_geometric.datasets import FakeDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, global_mean_pool


class Stored(torch.utils.data.Dataset):
    """The encodings are computed once, and the rest for each sample as before."""

    def __init__(self, graphs):
        self.graphs, self.normalise = graphs, T.NormalizeFeatures()
        self.encodings = [graph.x[:, -16:] for graph in graphs]
        graphs.transform = None

    def __len__(self):
        return len(self.graphs)

    def __getitem__(self, index):
        graph = self.normalise(self.graphs[index])
        graph.x = torch.cat([graph.x, self.encodings[index]], dim=1)
        return graph


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--persistent", action="store_true")
    parser.add_argument("--precompute", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    transform = T.Compose([T.NormalizeFeatures(), T.AddRandomWalkPE(16, attr_name=None)])
    graphs = FakeDataset(640, avg_num_nodes=60, avg_degree=4, num_channels=16, num_classes=4, transform=transform)
    loader = DataLoader(
        Stored(graphs) if options.precompute else graphs,
        batch_size=32,
        shuffle=True,
        num_workers=options.workers,
        persistent_workers=options.persistent,
    )
    model = GCN(32, 64, num_layers=3, out_channels=4)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(10_000):
        for batch in loader:
            optimizer.zero_grad()
            scores = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
            loss = torch.nn.functional.cross_entropy(scores, batch.y)
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
