# pip install ./examples/plugin && voidps run examples/plugin/job.yaml
workers: 2
shards: 2
script: train.py
drivers:
  logistic:
    features: 5000
