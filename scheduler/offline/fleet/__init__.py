"""The fleet at a glance: the reports of `slackwater get`, as `--json` prints them."""
