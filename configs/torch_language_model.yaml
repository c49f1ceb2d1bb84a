# Two workers fine-tune distilgpt2. The first of `args` is the text: put your own file there.
workers: 2
script: ../examples/torch_language_model.py
args: [/usr/share/common-licenses/GPL-3, --epochs, 3]
output: ../runs/torch_language_model
drivers:
  streaming:
