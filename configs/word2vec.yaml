# Skip-gram on two shards. Name your own text:
#   voidps run configs/word2vec.yaml --set drivers.skipgram.corpus=/data/corpus.txt
# As it stands, it trains on this project's README, which is enough to watch it work.
shards: 2
workers: 1
output: ../runs/word2vec   # vectors.bin, checkpoints and logs
drivers:
  skipgram:
    corpus: ../README.md
    dimensions: 100
    window: 5
    min_count: 5
    negative: 5
    epochs: 5
