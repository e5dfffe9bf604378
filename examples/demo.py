"""Rate a real league whose teams played very different schedules."""

import loglin as ll

games = ll.datasets.ice_hockey()
fit = ll.models.league(win=2, draw=1, advantage="at_home").fit(games)

print("NCAA men's ice hockey, 2009/10. Source:", games.attrs["source"], end="\n\n")
print(fit.summary(), end="\n\n")
print(fit.table().drop(columns=["expected_points", "group"]).round(2).to_string())
