"""Word2vec's step in plain NumPy and float64, to hold the kernels against."""

import numpy as np

TILE = 6


def windows_of(step):
    """Each window's input rows and their rates, and its tiles of (rows, rates, signs)."""
    for p in range(len(step.context_at) - 1):
        inputs = slice(step.context_at[p], step.context_at[p + 1])
        tiles = [
            (step.targets[t : t + TILE], step.target_rates[t : t + TILE], step.signs[t : t + TILE])
            for t in range(step.target_at[p], step.target_at[p + 1], TILE)
        ]
        yield step.contexts[inputs], step.context_rates[inputs], tiles


def hidden(inputs, rows, cbow):
    return inputs[rows].mean(axis=0, keepdims=True) if cbow else inputs[rows]


def dots(inputs, outputs, step, cbow):
    """One matrix of hidden vectors by targets for each tile."""
    return [
        hidden(inputs, rows, cbow) @ outputs[targets].T
        for rows, _, tiles in windows_of(step)
        for targets, _, _ in tiles
    ]


def train(inputs, outputs, step, cbow):
    """All dots come first, as in a frame. Then the windows are applied in order."""
    products = iter(dots(inputs, outputs, step, cbow))
    for rows, rates, tiles in windows_of(step):
        h = hidden(inputs, rows, cbow)
        gain = np.zeros_like(h)
        for targets, target_rates, signs in tiles:
            g = ((signs > 0) - 1 / (1 + np.exp(-next(products)))) * (signs != 0)
            gain += g @ outputs[targets]
            np.add.at(outputs, targets, target_rates[:, None] * (g.T @ h))
        np.add.at(inputs, rows, rates[:, None] * gain)


def train_passage(inputs, outputs, passage, drawn, alphas, cbow, group):
    """Each window meets the rows as the one before left them."""
    targets, target_at, signs = drawn
    rates = np.linspace(*alphas, len(passage.before), endpoint=False)
    for p, (before, after, alpha) in enumerate(
        zip(passage.before, passage.after, rates, strict=True)
    ):
        at = passage.first + p
        contexts = np.r_[passage.text[at - before : at], passage.text[at + 1 : at + 1 + after]]
        mean, gain = hidden(inputs, contexts, cbow), 0
        for t in range(target_at[p], target_at[p + 1], TILE):
            tile, sign = targets[t : t + TILE], signs[t : t + TILE]
            for start in range(0, 1 if cbow else len(contexts), group):
                rows = contexts[start : start + group]
                h = mean if cbow else inputs[rows]
                margins = sign * (h @ outputs[tile].T)
                g = alpha * sign * np.clip(margins + 7, 0, 1) / (1 + np.exp(margins))
                if cbow:
                    gain += g @ outputs[tile]
                else:
                    inputs[rows] += g @ outputs[tile]
                np.add.at(outputs, tile, g.T @ h)
        inputs[contexts] += gain
