# Keys that were added to version 1 of the format. Never edit this file.
pipelines:
  feed:
    timeout: 2s
    idle: 1m
    attempt_timeout: 500ms
    attempt_idle: 0s
