version: 1
name: outage
description: A broker answers nothing, and is replaced.
steps:
  - {do: compromise, on: follower, with: outage}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
