# Three workers learn scikit-learn's handwritten digits. `make demo` runs this.
workers: 3
script: ../examples/digits.py
args: [--epochs, 30]
output: ../runs/digits
drivers:
  streaming:
