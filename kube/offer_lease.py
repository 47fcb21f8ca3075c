"""The keys of the Lease that an agent writes about its offer, and the scheduler reads."""

PREFIX = "slackwater-offer-"
LABEL = "slackwater.io/offer"
# Annotations, each a list with commas: of names, of name=amount, and of names.
RESOURCES, AMOUNTS, HELD = "slackwater.io/resources", "slackwater.io/offered", "slackwater.io/held"
# JSON. It repeats the Lease's renewTime, since an older agent would renew and leave it standing.
QUALITY = "slackwater.io/quality"
HEALTH = "slackwater.io/health"  # JSON too, and with renewTime likewise. It is for `get nodes`.
LATELY_S = 1800  # How long an eviction counts in the quality.
