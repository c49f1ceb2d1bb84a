"""Word2vec beside gensim: speed, quality, traffic and memory."""
