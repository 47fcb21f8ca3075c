"""What every part needs: errors, the files that people write, and the HTTP listener."""
