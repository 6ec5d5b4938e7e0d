"""What a report needs beyond a `Timing`. No ordinary run imports this package.

A `Recording` keeps a call's traces. It times them again with a log, which gives the `Events`, or with something
changed. `accounts` and `critical_path` work from the events alone.
"""
