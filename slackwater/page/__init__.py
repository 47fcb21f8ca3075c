"""One HTML file with no script and nothing to fetch, for `report` and `backtest`."""
