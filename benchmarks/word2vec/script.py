"""A user's script, for either library's class: LIBRARY INPUT CORPUS VECTORS KEYWORDS_AS_JSON.

INPUT is `file` for `corpus_file`, which is gensim's fastest, `list` or `generator`.
"""

import json
import sys

if __name__ == "__main__":
    library, source, corpus, vectors, keywords = sys.argv[1:]
    if library == "gensim":
        from gensim.models import Word2Vec
    else:
        from voidps.word2vec import Word2Vec

    with open(corpus) as lines:
        if source == "file":
            given = {"corpus_file": corpus}
        elif source == "list":
            given = {"sentences": [line.split() for line in lines]}
        else:
            given = {"sentences": (line.split() for line in lines)}
        model = Word2Vec(**given, **json.loads(keywords))
    model.wv.save_word2vec_format(vectors, binary=True)
