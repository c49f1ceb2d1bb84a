# Five workers, each with only a few of the ten digits, in a share of a different size.
workers: 5
script: ../examples/federated_digits.py
args: [--steps, 800]
output: ../runs/federated_digits
drivers:
  averaging:
    frequency: 10
    strategy: federated
