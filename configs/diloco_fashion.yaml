# DiLoCo on Fashion-MNIST: the script of fashion.yaml, with one exchange every 20 steps.
workers: 4
script: ../examples/fashion_numpy.py
args: [--optimizer, adam, --epochs, 3]
output: ../runs/diloco_fashion
drivers:
  averaging:
    frequency: 20
    strategy: {name: outer_nesterov, lr: 0.7, momentum: 0.9}
