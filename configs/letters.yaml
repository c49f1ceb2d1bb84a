# Four PyTorch workers train a character transformer from scratch (Debian's package dict-gcide).
workers: 4
script: ../examples/torch_letters.py
args: [--steps, 1000]
output: ../runs/letters
drivers:
  streaming:
