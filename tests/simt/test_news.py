"""The graph of what warps have heard, against a vector clock for each."""

import random

import pytest

from backend_sim.simt import news


@pytest.mark.parametrize("kept", [1 << 14, 32])
def test_it_knows_what_a_vector_clock_does_and_more_only_of_the_forgotten(monkeypatch, kept):
    monkeypatch.setattr(news, "KEPT_NODES", kept)
    rng, warps, answers = random.Random(0), range(12), []
    graph, nodes, clocks, made = news.News(len(warps)), [0 for _ in warps], [[0 for _ in warps] for _ in warps], []
    for now in range(1, 1500):
        one, other = rng.sample(warps, 2)
        if rng.random() < 0.5:
            nodes[one], clocks[one][one] = news.with_fact(graph, now, nodes[one], one, now), now
        else:
            nodes[one] = news.union(graph, now, nodes[one], nodes[other])
            clocks[one] = list(map(max, clocks[one], clocks[other]))
        made += [now] * (graph.newest - len(made))
        asker = rng.choice([one, 0])
        for source in rng.sample(warps, 3):
            time = rng.randint(max(now - 90, 0), now)
            answer, exact = news.has_heard(graph, nodes[asker], source, time), time < clocks[asker][source]
            assert answer == exact or (answer and len(made) > kept and time < made[-kept])
            answers.append(answer)
    assert 0.2 < sum(answers) / len(answers) < 0.8
