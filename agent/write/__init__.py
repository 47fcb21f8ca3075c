"""From wants to writes: claims, the journal, the writer, and undoing it all."""
