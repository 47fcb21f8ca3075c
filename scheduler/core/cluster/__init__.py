"""Everything that a decision depends on, indexed and kept up to date."""
