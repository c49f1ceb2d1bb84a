"""gensim's whole job as a command, on its fastest input path: CORPUS VECTORS SETTINGS_AS_JSON."""

import json
import sys

from gensim.models import Word2Vec

if __name__ == "__main__":
    corpus, vectors, settings = sys.argv[1:]
    model = Word2Vec(corpus_file=corpus, **json.loads(settings))
    model.wv.save_word2vec_format(vectors, binary=True)
