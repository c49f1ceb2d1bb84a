# Two Lightning workers learn Fashion-MNIST (Debian's package dataset-fashion-mnist).
workers: 2
script: ../examples/lightning_fashion.py
output: ../runs/lightning_fashion
drivers:
  streaming:
