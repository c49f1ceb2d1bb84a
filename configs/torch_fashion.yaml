# Four PyTorch workers learn Fashion-MNIST (Debian's package dataset-fashion-mnist).
workers: 4
script: ../examples/torch_fashion.py
args: [--epochs, 3, --optimizer, adam]
output: ../runs/torch_fashion
drivers:
  streaming:
