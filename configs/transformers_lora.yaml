# Two workers train a LoRA adapter for distilgpt2. `args` names the text: put your own file there.
workers: 2
script: ../examples/transformers_lora.py
args: [/usr/share/common-licenses/GPL-3]
output: ../runs/transformers_lora
drivers:
  streaming:
