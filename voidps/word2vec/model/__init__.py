"""`Word2Vec`, with the face of gensim's class. It may import all the rest of `word2vec`."""
