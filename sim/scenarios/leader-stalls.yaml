version: 1
name: leader-stalls
description: The leader keeps up its heartbeats and orders nothing, and is replaced.
steps:
  - {do: pin-leader}
  - {do: compromise, on: leader, with: stall}
  - {do: await, until: fired}
  - {do: await, until: progress}
  - {do: await, until: deleted}
