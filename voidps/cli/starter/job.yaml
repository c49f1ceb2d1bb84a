# Run it with `voidps run job.yaml`. `voidps check job.yaml` shows every setting.
workers: 2
script: train.py
args: [--steps, 300]
output: runs/job

drivers:
  # `gradient_sharing` sends fewer bytes, and `averaging` exchanges whole models now and then.
  streaming:

# For several machines, add these, and start each node with `voidps node job.yaml --role ...`.
# master: 10.0.0.1:7070
# secret_file: job.secret   # written by `voidps keygen job.secret`
