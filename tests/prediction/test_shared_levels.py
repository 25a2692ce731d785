"""New labels in columns whose Dims index one variable."""

import numpy as np
import pandas as pd
import pytest

import pymcx as pm
from tests.helpers.fits import assert_normal, fit_of, predict

GAMES = pd.DataFrame({"home": pd.Categorical(list("abca")), "away": pd.Categorical(list("bcac")), "won": [1, 0, 1, 1]})
WAYS = {
    "Dims": lambda skill, home, away: skill[home] - skill[away],
    "codes": lambda skill, home, away: (2 * skill)[home.codes] / 2 - skill[away.codes],
    "unrecorded": lambda skill, home, away: skill[home] - skill[away] + 0 * pd.Series(home.codes).to_numpy(),
}
pytestmark = pytest.mark.filterwarnings("ignore::pymcx.NewLabelsWarning")


def league(way=WAYS["Dims"]):
    @pm.inline(**GAMES)
    def model(cfg):
        home, away = pm.Dim(cfg.home), pm.Dim(cfg.away)
        lead = pm.Deterministic(way(pm.Normal(0, 1, dims=home, name="skill"), home, away), name="lead")
        pm.Bernoulli(logits=lead, name="won", observed=cfg.won)

    return model, fit_of(model, skill=[1, 2, 4])


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(
    ("home", "away", "mean", "variance"),
    [("ya", "by", [-2, 1], 1), ("ab", "zz", [1, 2], 1), ("yy", "ac", [-1, -4], 1), ("ya", "zz", [0, 1], [2, 1])],
)
def test_a_new_team_may_be_in_either_column(way, home, away, mean, variance):
    assert_normal(predict(*league(way), {"home": list(home), "away": list(away)})["lead"], mean, np.sqrt(variance))


def test_a_predictor_tells_two_new_teams_from_one():
    predictor = pm.Predictor(*league())
    with pytest.warns(pm.NewLabelsWarning, match="'y', 'z'"):
        assert_normal(predictor({"home": "y", "away": "z"}, seed=1)["lead"], 0, np.sqrt(2))
    assert not predictor({"home": "y", "away": "y"}, seed=1)["lead"].any()
    assert_normal(predictor({"home": "a", "away": "z"}, seed=1)["lead"], 1, 1)
    assert (predictor({"home": "a", "away": "c"}, seed=1)["lead"] == -3).all()
