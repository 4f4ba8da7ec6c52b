"""Trains a PyTorch classifier on the states of scikit-learn's digits.

    python examples/train_digits.py [ADDRESS [DEVICE]]

With the device cuda, the states go from the server to the model without leaving the GPU.
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split

import ketstream
from ketstream.torch import EncodedLoader

QUBITS = 6


class Classifier(torch.nn.Module):  # type: ignore[misc]
    """A learned unitary, then a measurement, then a linear read-out of its probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = torch.nn.Parameter(torch.zeros(2**QUBITS, 2**QUBITS, dtype=torch.cfloat))
        self.read_out = torch.nn.Linear(2**QUBITS, 10)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        unitary = torch.matrix_exp(self.generator - self.generator.mH)
        probabilities = torch.view_as_real(states @ unitary).square().sum(-1)
        return self.read_out(probabilities * 2**QUBITS)


def main(address: str = "local", device: str = "cpu") -> None:
    torch.manual_seed(0)
    digits = TensorDataset(*map(torch.tensor, load_digits(return_X_y=True)))
    model = Classifier().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with ketstream.Client(address) as client:
        train, test = (
            EncodedLoader(
                DataLoader(part, batch_size=64, shuffle=True),
                client,
                "amplitude",
                QUBITS,
                dtype="complex64",
                device=device,
            )
            for part in random_split(digits, [0.8, 0.2])
        )
        for epoch in range(5):
            for states, labels in train:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(states), labels.to(device)).backward()
                optimizer.step()
            with torch.no_grad():
                right = [model(states).argmax(1).cpu() == labels for states, labels in test]
            print(f"epoch {epoch}: accuracy {torch.cat(right).double().mean():.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
