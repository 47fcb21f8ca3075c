"""The keys of the Lease that an agent writes about its offer, and the scheduler reads."""

PREFIX = "slackwater-offer-"
LABEL = "slackwater.io/offer"
# Annotations, each a list with commas: of names, of name=amount, and of names.
RESOURCES, AMOUNTS, HELD = "slackwater.io/resources", "slackwater.io/offered", "slackwater.io/held"
