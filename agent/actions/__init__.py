"""What is done besides writing knobs: the offer, evictions, alarms and events.

The loop only decides. Every call to the API server or to systemd is made on another thread.
"""
