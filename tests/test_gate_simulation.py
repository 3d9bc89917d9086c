from pathlib import Path

import numpy as np


def test_simulation_is_seeded_and_separates_equal_from_worse_candidates(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from benchmarks.gate_simulation import Simulation

    labels = np.arange(800) % 4
    features = 2.5 * np.eye(4, 24)[labels] + np.random.default_rng(0).normal(size=(800, 24))

    def count_states():
        simulation = Simulation(features, labels, seed=0)
        scenarios = {item.name: item for item in simulation.generate_scenarios(head_count=30)}
        names = ("Equally good retrain", "10 points worse: less data", "First model, random labels")
        return [simulation.count_states(scenarios[name], 400, 10) for name in names]

    equal, worse, random = count_states()
    assert [equal, worse, random] == count_states()
    assert equal["refused"] <= 2 and worse["pushed"] == 0 and random["refused"] >= 8
