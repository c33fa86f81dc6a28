"""Fits the model that tells the days of a delivery from its kilograms and kilometres."""

import joblib
import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

parcels = np.random.default_rng(1).uniform([0, 0], [30, 2000], (2000, 2))
days = 1 + parcels[:, 0] / 10 + parcels[:, 1] / 400
joblib.dump(HistGradientBoostingRegressor(max_iter=30).fit(parcels, days), "delivery.joblib")
