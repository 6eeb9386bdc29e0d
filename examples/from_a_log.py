"""From a CSV file of past decisions to a better policy, with no simulator."""

import numpy as np
import pandas as pd

import zoo

# This stands for your own file: a thermostat that is set too low, and that people sometimes override.
rng = np.random.default_rng(0)
rows = []
for day in range(150):
    degrees = rng.uniform(16, 24)
    for hour in range(24):
        heats = rng.random() < 0.5 if rng.random() < 0.4 else degrees < 17.5
        comfort = -abs(degrees - 20) - 0.1 * heats
        rows.append((day, hour, round(degrees, 1), rng.integers(30, 70), "heat" if heats else "off", round(comfort, 2)))
        degrees += heats - 0.5 + rng.normal(0, 0.1)
columns = ["Day", "Step", "Temperature", "Humidity", "Action", "Comfort"]
pd.DataFrame(rows, columns=columns).to_csv("heating.csv", sep=";", decimal=",", index=False)

agent = zoo.learn("heating.csv", episode="Day", reward="Comfort")
facts = agent.results["log"]
print(f"A day scored {facts['logged_return']:.1f}, and would score {facts['low']:.1f} to {facts['high']:.1f}.")
print("At 19 degrees:", agent.spaces.action_names[agent.act([19, 50])])
zoo.explain(agent, "heating.html", log="heating.csv")
