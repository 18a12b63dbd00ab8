"""The order of the search, on times that are given."""

import math

from onnx2trt_layers.tuning.search import Candidate, Search


def move(*nodes, form="fast"):
    return Candidate(frozenset((("convolution", node), form) for node in nodes))


def best_of(moves, time_of, rounds=math.inf):
    """Gives the forms of the best candidate, and the search. A time of None is a failure."""
    calls = []

    def time_all(candidates, more_follows):
        calls.append(candidates)
        times = {each: time_of({node: f for (_, node), f in each.forms}) for each in candidates}
        return {each: time for each, time in times.items() if time is not None}

    search = Search(lambda base: moves, time_all, lambda: len(calls) < rounds)
    best = search.best_from(Candidate())
    assert len({each for call in calls for each in call}) == sum(map(len, calls))
    return {node: form for (_, node), form in best.forms}, search


def test_gains_are_combined_and_losses_left_out():
    costs = {"a": -0.1, "b": 0.2, "c": -0.05, "d": -0.001}
    forms, search = best_of(list(map(move, costs)), lambda f: 1 + sum(map(costs.get, f)))
    assert forms.keys() == {"a", "c"}
    assert search.is_complete


def test_forms_that_gain_alone_and_lose_together():
    def time_of(forms):
        return 1.3 if {"a", "b"} <= forms.keys() else 1 - 0.1 * len(forms) - 0.01 * ("b" in forms)

    assert best_of(list(map(move, "abc")), time_of)[0].keys() == {"b", "c"}


def test_a_node_takes_the_best_of_its_forms():
    times = {"one": 0.9, "two": 0.8, "three": 0.95}
    forms, _ = best_of([move("a", form=form) for form in times], lambda forms: times[forms["a"]])
    assert forms == {"a": "two"}


def test_the_default_stays_if_all_else_fails_or_is_slower():
    assert best_of(list(map(move, "ab")), lambda forms: None if "a" in forms else 1.1)[0] == {}


def test_it_stops_when_time_is_up():
    forms, search = best_of([move("a")], lambda forms: 0.5, rounds=0)
    assert (forms, search.is_complete) == ({}, False)
