"""Talking to Kubernetes: `api` has the verbs, `watch` follows objects, `fields` reads them."""
