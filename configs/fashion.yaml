# Fashion-MNIST in NumPy on four workers. Debian's dataset-fashion-mnist holds the data.
workers: 4
script: ../examples/fashion_numpy.py
args: [--optimizer, adam, --epochs, 3]
output: ../runs/fashion
drivers:
  streaming:
